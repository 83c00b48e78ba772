//! Deserializes a user's type from a record whose fields are all text, as in CSV. A cell becomes a
//! number or a boolean where the type asks for one.

use serde::Deserialize;
use serde::de::value::MapDeserializer;
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Map, Value};

use crate::expr::{Datum, DecimalMark, Number};

/// `record` is a JSON object of text, nulls, and pairs of text and its decimal mark.
pub fn deserialize<T: DeserializeOwned>(record: &str) -> Result<T, Error> {
    let cells: Map<String, Value> = serde_json::from_str(record)?;
    let cells = cells.iter().map(|(name, cell)| (name.as_str(), Cell::new(cell)));
    T::deserialize(MapDeserializer::new(cells))
}

struct Cell<'a>(&'a str, DecimalMark);

impl<'a> Cell<'a> {
    fn new(cell: &'a Value) -> Self {
        let text = cell.as_str().or_else(|| cell[0].as_str()).unwrap_or("");
        let mark = cell.get(1).and_then(|mark| DecimalMark::deserialize(mark).ok());
        Self(text, mark.unwrap_or(DecimalMark::Point))
    }
}

impl<'a> IntoDeserializer<'a, Error> for Cell<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! as_number {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            match (Datum::Numeral(self.0, self.1).to_number(), self.0.parse()) {
                (Ok(Some(Number::Int(int))), _) => visitor.visit_i64(int),
                (Ok(Some(number)), _) => visitor.visit_f64(number.to_float()),
                (_, Ok(large)) => visitor.visit_u64(large),
                (Err(fault), _) if self.1 != DecimalMark::Point => Err(de::Error::custom(fault)),
                _ => visitor.visit_borrowed_str(self.0),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for Cell<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            _ => Err(de::Error::invalid_value(de::Unexpected::Str(self.0), &visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    as_number! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Row {
        code: String,
        seats: u32,
        delay: Option<f64>,
        full: bool,
    }

    #[test]
    fn cells_take_the_type_that_is_asked_for() {
        let row = r#"{"code":"007","seats":"180","delay":null,"full":"TRUE"}"#;
        let expected = Row { code: "007".into(), seats: 180, delay: None, full: true };
        assert_eq!(super::deserialize::<Row>(row).unwrap(), expected);

        let error = super::deserialize::<Row>(&row.replace("180", "many")).unwrap_err();
        assert!(error.to_string().contains("\"many\", expected u32"), "{error}");
    }
}
