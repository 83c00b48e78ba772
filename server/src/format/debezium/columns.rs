//! The logical types of a table's columns, which Debezium sends as integers, base64 or text.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use serde::Deserialize;

use crate::expr::{Datum, Fault, json};
use crate::format::binary::Meaning;
use crate::text::{self, Invalid, Quoted};

/// Each as a job names it, with the names that Kafka Connect's schemas have for it.
const TYPES: [(&str, &[&str], Column); 8] = {
    const fn timestamp(unit: i64) -> Column {
        Column(Meaning::Timestamp { unit, is_utc: true })
    }
    const fn time(unit: i64) -> Column {
        Column(Meaning::TimeOfDay { unit })
    }
    [
        (
            "date",
            &["io.debezium.time.Date", "org.apache.kafka.connect.data.Date"],
            Column(Meaning::Date),
        ),
        (
            "timestamp_ms",
            &["io.debezium.time.Timestamp", "org.apache.kafka.connect.data.Timestamp"],
            timestamp(Meaning::MILLIS),
        ),
        ("timestamp_us", &["io.debezium.time.MicroTimestamp"], timestamp(Meaning::MICROS)),
        ("timestamp_ns", &["io.debezium.time.NanoTimestamp"], timestamp(Meaning::NANOS)),
        (
            "time_ms",
            &["io.debezium.time.Time", "org.apache.kafka.connect.data.Time"],
            time(Meaning::MILLIS),
        ),
        ("time_us", &["io.debezium.time.MicroTime"], time(Meaning::MICROS)),
        ("time_ns", &["io.debezium.time.NanoTime"], time(Meaning::NANOS)),
        ("json", &["io.debezium.data.Json"], Column(Meaning::Json)),
    ]
};
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Column(pub Meaning);

impl Column {
    /// By its name in a job file.
    pub fn named(name: &str) -> Result<Self, Invalid> {
        let lower = name.trim().to_lowercase();
        if let Some(arguments) = lower.strip_prefix("decimal(").and_then(|it| it.strip_suffix(')'))
        {
            let scale = arguments.split_once(',').and_then(|(_, scale)| scale.trim().parse().ok());
            let scale =
                scale.ok_or("a decimal has a precision and a scale, as in \"decimal(10, 2)\"")?;
            return Ok(Self(Meaning::Decimal { scale }));
        }
        let names = Vec::from_iter(TYPES.iter().map(|it| it.0).chain(["decimal(10, 2)"]));
        let found = TYPES.iter().find(|it| it.0 == lower).map(|it| it.2);
        found.ok_or_else(|| text::unknown("column type", name, &names).into())
    }

    /// By its name in a schema of Kafka Connect's, unless it is a decimal.
    pub fn of_connect(name: &str) -> Option<Self> {
        TYPES.iter().find(|it| it.1.contains(&name)).map(|it| it.2)
    }

    /// A value that is in another form, such as a time of `infinity`, stays as it is.
    fn decode<'a>(self, value: Datum<'a>, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        Ok(match (self.0, value) {
            (decimal @ Meaning::Decimal { .. }, Datum::Text(text)) => {
                let bytes = BASE64_STANDARD
                    .decode(text)
                    .map_err(|_| value.fault("is not a decimal in base64"))?;
                decimal.of_bytes(arena.alloc_slice_copy(&bytes), arena)?
            }
            (Meaning::Decimal { .. }, _) => value,
            (Meaning::Json, Datum::Text(text)) => Meaning::Json.of_bytes(text.as_bytes(), arena)?,
            (time, Datum::Int(number)) => time.of_integer(number, arena).unwrap_or(value),
            _ => value,
        })
    }
}

/// By name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Columns(BTreeMap<String, Column>);

impl FromIterator<(String, Column)> for Columns {
    fn from_iter<I: IntoIterator<Item = (String, Column)>>(columns: I) -> Self {
        Self(columns.into_iter().collect())
    }
}

/// A schema of Kafka Connect's, or a field of one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Described {
    field: String,
    name: Option<String>,
    parameters: BTreeMap<String, String>,
    fields: Vec<Described>,
}

/// A decimal of a column that has no fixed scale.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scaled<'a> {
    scale: i32,
    value: &'a str,
}

impl Columns {
    /// Those of the schema of an envelope, or of a key.
    pub(super) fn in_schema(schema: &str) -> Self {
        let schema: Described = serde_json::from_str(schema).unwrap_or_default();
        let row = schema
            .fields
            .iter()
            .find(|it| it.field == "after" && !it.fields.is_empty())
            .unwrap_or(&schema);
        let column = |Described { field, name, parameters, .. }: &Described| {
            let column = match name.as_deref()? {
                DECIMAL => {
                    Column(Meaning::Decimal { scale: parameters.get("scale")?.parse().ok()? })
                }
                other => Column::of_connect(other)?,
            };
            Some((field.clone(), column))
        };
        row.fields.iter().filter_map(column).collect()
    }

    /// With `stated` in the place of any of the same name.
    pub(super) fn and(mut self, stated: &Self) -> Self {
        self.0.extend(stated.0.clone());
        self
    }

    /// `row` with each column as its value.
    pub(super) fn decode<'a>(&self, row: &'a str, arena: &'a Bump) -> Result<&'a str, Fault> {
        if self.0.is_empty() && !row.contains(r#""scale""#) {
            return Ok(row);
        }
        let (members, mut decoded) = (json::members(row), Vec::new());
        for (name, text) in &members {
            let scaled =
                text.starts_with('{').then(|| serde_json::from_str::<Scaled>(text).ok()).flatten();
            let value = match (scaled, self.0.get(name)) {
                (Some(Scaled { scale, value }), _) => Column(Meaning::Decimal { scale })
                    .decode(Datum::Text(value), arena)
                    .or(Ok(Datum::Json(text))),
                (None, Some(column)) => {
                    json::datum(text, arena).and_then(|it| column.decode(it, arena))
                }
                (None, None) => Ok(Datum::Json(text)),
            };
            let blame = |fault| Fault::new(format!("in the column {}: {fault}", Quoted(name)));
            decoded.push((name.as_str(), value.map_err(blame)?));
        }
        let object =
            json::written(arena, |out| json::write_object(decoded, out, Datum::write_json));
        Ok(object.to_text(arena).unwrap_or(row))
    }
}
