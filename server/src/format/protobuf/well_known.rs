//! The messages that stand for one value.

use bumpalo::Bump;
use jiff::civil::{Date, date};

use crate::expr::{Datum, Decimal, Fault};
use crate::format::binary::{self, Meaning};

const NANOS_IN_A_SECOND: i128 = 1_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WellKnown {
    /// It is its only field: a wrapper such as `Int64Value`, or a `Struct`, a `ListValue` or a `FieldMask`.
    Wrapper,
    /// It is whichever of its fields is set.
    Value,
    /// Its units are bytes in the first field, and its scale is the third.
    Decimal,
    /// Its fields are integers.
    Counted(Counted),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Counted {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
}

impl WellKnown {
    pub fn named(full_name: &str) -> Option<Self> {
        Some(match full_name.rsplit_once('.')? {
            ("google.protobuf", "Timestamp") => Self::Counted(Counted::Timestamp),
            ("google.protobuf", "Duration") => Self::Counted(Counted::Duration),
            ("google.type", "Date") => Self::Counted(Counted::Date),
            ("google.type", "TimeOfDay") => Self::Counted(Counted::TimeOfDay),
            ("google.protobuf", "Value") => Self::Value,
            ("confluent.type", "Decimal") => Self::Decimal,
            ("google.type", "Decimal")
            | (
                "google.protobuf",
                "Struct" | "ListValue" | "FieldMask" | "DoubleValue" | "FloatValue" | "Int64Value"
                | "UInt64Value" | "Int32Value" | "UInt32Value" | "BoolValue" | "StringValue"
                | "BytesValue",
            ) => Self::Wrapper,
            _ => return None,
        })
    }
}

impl Counted {
    /// `fields` are the first four. All but the seconds of a timestamp or a duration have 32 bits.
    pub fn of(self, fields: [i64; 4], arena: &Bump) -> Result<Datum<'_>, Fault> {
        let [first, second, third, fourth] = fields.map(|it| i64::from(it as i32));
        let nanos = i128::from(fields[0]) * NANOS_IN_A_SECOND + i128::from(second);
        match self {
            Self::Timestamp => {
                let millis = fields[0]
                    .saturating_mul(1000)
                    .saturating_add(second.div_euclid(Meaning::MILLIS));
                Meaning::Timestamp { unit: Meaning::MILLIS, is_utc: true }.of_integer(millis, arena)
            }
            Self::Duration => match Decimal::new(nanos, 9).map(Decimal::trimmed) {
                Some(seconds) if seconds.scale() > 0 => Ok(Datum::Decimal(seconds)),
                _ => binary::decimal(nanos / NANOS_IN_A_SECOND, 0, arena),
            },
            Self::Date if fields == [0; 4] => Ok(Datum::Null),
            Self::Date => {
                let days = || {
                    let day = Date::new(
                        first.try_into().ok()?,
                        second.try_into().ok()?,
                        third.try_into().ok()?,
                    );
                    Some(day.ok()?.duration_since(date(1970, 1, 1)).as_hours() / 24)
                };
                let days = days()
                    .ok_or_else(|| Fault::new(format!("{first}-{second}-{third} is not a date")))?;
                Meaning::Date.of_integer(days, arena)
            }
            Self::TimeOfDay => {
                let seconds = first * 3600 + second * 60 + third;
                let nanos = seconds.saturating_mul(NANOS_IN_A_SECOND as i64).saturating_add(fourth);
                Meaning::TimeOfDay { unit: Meaning::NANOS }.of_integer(nanos, arena)
            }
        }
    }
}
