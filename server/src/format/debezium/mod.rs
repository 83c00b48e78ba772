//! Debezium's envelope: a record that says what has happened to one row of a table.
//!
//! It is opened as JSON, whatever format it came in. Kafka Connect's JSON converter may have put it in
//! `payload`, beside a `schema`.

mod columns;

use bumpalo::Bump;
pub use columns::{Column, Columns};
use memchr::memmem;

use super::value::ValueDecoder;
use crate::expr::{Datum, Fault, Part, Path, Segment, json};

/// How a column is spelt that has not changed and was too large for the database to send: as text, as bytes,
/// and as a list of either.
const UNAVAILABLE: [&str; 3] = [
    r#""__debezium_unavailable_value""#,
    r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    "95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101",
];
const MEMBERS: [&str; 5] = ["schema", "payload", "op", "before", "after"];

/// Each row is a JSON object.
#[derive(Debug, PartialEq)]
pub enum Change<'a> {
    Upsert(&'a str),
    /// Its row may have only the key.
    Delete(&'a str),
    Truncate,
    /// A tombstone with no key, or a message that is about no row.
    None,
}

pub struct Envelope {
    decoder: ValueDecoder,
    stated: Columns,
    /// The last schema that a record had, and the columns by that and by the job.
    schema: String,
    columns: Columns,
}

impl Envelope {
    /// The `stated` columns are those that the job names.
    pub fn new(stated: &Columns) -> Self {
        let member = |name: &str| Part::At(Path(vec![Segment::Name(name.to_owned())]));
        let decoder = ValueDecoder::new(&MEMBERS.map(member).into_iter().zip(0..).collect());
        Self { decoder, stated: stated.clone(), schema: String::new(), columns: stated.clone() }
    }

    fn members<'a>(&self, object: &'a str, arena: &'a Bump) -> Result<[Datum<'a>; 5], Fault> {
        let mut members = [Datum::Null; MEMBERS.len()];
        self.decoder.decode(Some(object), &mut members, arena).map(|()| members)
    }

    pub fn open<'a>(&mut self, record: &'a str, arena: &'a Bump) -> Result<Change<'a>, Fault> {
        let mut members = self.members(record, arena)?;
        if let [Datum::Json(schema), ..] = members
            && schema != self.schema
        {
            self.columns = Columns::in_schema(schema).and(&self.stated);
            schema.clone_into(&mut self.schema);
        }
        if let [_, Datum::Json(payload), Datum::Null, ..] = members {
            members = self.members(payload, arena)?;
        }
        let row = |name: &str, row| match row {
            Datum::Json(row) if row.starts_with('{') => self.columns.decode(row, arena),
            _ => Err(Fault::new(format!("the change has no row in '{name}'"))),
        };
        match members {
            [.., Datum::Text("c" | "r" | "u"), _, after] => row("after", after).map(Change::Upsert),
            [.., Datum::Text("d"), before, _] => row("before", before).map(Change::Delete),
            [.., Datum::Text("t"), _, _] => Ok(Change::Truncate),
            [.., Datum::Text("m"), _, _] => Ok(Change::None),
            [.., Datum::Null, _, _] if is_tombstone(record) => Ok(Change::None),
            [.., Datum::Null, _, _] => {
                Err(Fault::new("the record has no 'op', so it is not in Debezium's envelope"))
            }
            [.., other, _, _] => {
                Err(other.fault("is not one of Debezium's operations: c, r, u, d and t"))
            }
        }
    }

    /// The columns in a message's key, which is a JSON object.
    pub fn open_key<'a>(&self, key: &'a str, arena: &'a Bump) -> Result<&'a str, Fault> {
        match self.members(key, arena)? {
            [Datum::Json(schema), Datum::Json(key), ..] => {
                Columns::in_schema(schema).and(&self.stated).decode(key, arena)
            }
            _ => self.columns.decode(key, arena),
        }
    }
}

fn is_tombstone(record: &str) -> bool {
    json::members(record).iter().any(|(name, value)| name == "payload" && *value == "null")
}

/// `row` with each unavailable column as `old` has it, or else NULL. `None` if it has no such column.
pub fn fill_unavailable(row: &str, old: Option<&str>) -> Option<String> {
    let has_marker = |marker: &str| memmem::find(row.as_bytes(), marker.as_bytes()).is_some();
    if !UNAVAILABLE.into_iter().any(has_marker) {
        return None;
    }
    let (members, old, mut filled) =
        (json::members(row), json::members(old.unwrap_or_default()), Vec::new());
    let members = members.iter().map(|(name, value)| {
        let inner = value.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(value);
        let earlier = || old.iter().find(|(it, _)| it == name).map_or("null", |(_, value)| value);
        (name.as_str(), if UNAVAILABLE.contains(&inner) { earlier() } else { *value })
    });
    json::write_object(members, &mut filled, |value, out| out.extend(value.as_bytes()));
    String::from_utf8(filled).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(columns: &[(&str, &str)], record: &str) -> Result<String, Fault> {
        let stated =
            columns.iter().map(|(name, it)| ((*name).to_owned(), Column::named(it).unwrap()));
        Envelope::new(&stated.collect()).open(record, &Bump::new()).map(|change| match change {
            Change::Upsert(row) => row.to_owned(),
            Change::Delete(row) => format!("-{row}"),
            other => format!("{other:?}"),
        })
    }

    #[test]
    fn columns_become_values_by_the_schema_or_by_the_job() {
        let row = r#"{"price":"BOI=","day":19787,"at":1709647620123456,"free":{"scale":1,"value":"/w=="}}"#;
        let expected =
            r#"{"price":12.50,"day":"2024-03-05","at":"2024-03-05T14:07:00.123Z","free":-0.1}"#;
        let stated = [("price", "decimal(10, 2)"), ("day", "date"), ("at", "timestamp_us")];
        assert_eq!(opened(&stated, &format!(r#"{{"op":"c","after":{row}}}"#)).unwrap(), expected);
        let schema = r#"{"fields":[{"field":"after","fields":[
            {"field":"price","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
            {"field":"day","name":"io.debezium.time.Date"},{"field":"at","name":"io.debezium.time.MicroTimestamp"}]}]}"#;
        let record = format!(r#"{{"schema":{schema},"payload":{{"op":"d","before":{row}}}}}"#);
        assert_eq!(opened(&[], &record).unwrap(), format!("-{expected}"));
    }

    #[test]
    fn what_is_no_change_is_told_from_what_is_no_envelope() {
        assert_eq!(opened(&[], r#"{"schema":null,"payload":null}"#).unwrap(), "None");
        assert_eq!(opened(&[], r#"{"op":"t"}"#).unwrap(), "Truncate");
        for (record, hint) in [
            (r#"{"id":1}"#, "no 'op'"),
            (r#"{"op":"x"}"#, "not one of"),
            (r#"{"op":"d"}"#, "'before'"),
        ] {
            assert!(opened(&[], record).unwrap_err().to_string().contains(hint), "{record}");
        }
    }

    #[test]
    fn an_unavailable_column_keeps_its_old_value() {
        let row = UNAVAILABLE.map(|it| it.to_owned());
        let row = format!(r#"{{"a":{},"b":{},"c":[{}],"d":2}}"#, row[0], row[1], row[2]);
        assert_eq!(
            fill_unavailable(&row, Some(r#"{"a":"x","c":[1],"d":1}"#)).unwrap(),
            r#"{"a":"x","b":null,"c":[1],"d":2}"#
        );
        assert_eq!(fill_unavailable(r#"{"a":"x"}"#, None), None);
    }
}
