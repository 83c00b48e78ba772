//! The logical types, and the datums that they become. A number is the datum that its JSON would be.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use jiff::SignedDuration;
use jiff::civil;

use crate::expr::{Datum, Decimal, Fault, json};
use crate::time::Time;

const NANOS_IN_A_MILLI: i64 = 1_000_000;

/// What an integer or a string of bytes stands for. Each unit is in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Meaning {
    Plain,
    Text,
    Unsigned {
        bits: u32,
    },
    Decimal {
        scale: i32,
    },
    Date,
    TimeOfDay {
        unit: i64,
    },
    Timestamp {
        unit: i64,
        is_utc: bool,
    },
    Uuid,
    /// Months, days and milliseconds, in 4 bytes each.
    Interval,
    HalfFloat,
    /// Text that holds JSON.
    Json,
}

impl Meaning {
    pub const MILLIS: i64 = NANOS_IN_A_MILLI;
    pub const MICROS: i64 = 1000;
    pub const NANOS: i64 = 1;

    #[inline(always)]
    pub fn of_integer(self, number: i64, arena: &Bump) -> Result<Datum<'_>, Fault> {
        let time = |time: Option<Time>| {
            time.map(Datum::Time).ok_or_else(|| {
                Datum::Int(number).fault("is not a time between the years 1 and 9999")
            })
        };
        match self {
            Self::Unsigned { bits } => unsigned(number as u64 & u64::MAX >> (64 - bits), arena),
            Self::Decimal { scale } => decimal(number.into(), scale, arena),
            Self::Date => time(Time::date(number)),
            Self::Timestamp { unit, is_utc } => {
                let millis = number.div_euclid(NANOS_IN_A_MILLI / unit);
                time(if is_utc { Time::instant(millis) } else { Time::unzoned(millis) })
            }
            Self::TimeOfDay { unit } => {
                let since = SignedDuration::from_nanos(number.saturating_mul(unit));
                let time = civil::Time::midnight().checked_add(since);
                let time = time.map_err(|_| Datum::Int(number).fault("is not a time of day"))?;
                Ok(Datum::Text(arena.alloc_str(&time.to_string())))
            }
            _ => Ok(Datum::Int(number)),
        }
    }

    #[inline(always)]
    pub fn of_bytes<'a>(self, bytes: &'a [u8], arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        match self {
            Self::Text => str::from_utf8(bytes)
                .map(Datum::Text)
                .map_err(|_| Fault::new("the text is not UTF-8")),
            Self::Decimal { scale } => decimal_of_bytes(bytes, scale, arena),
            _ => Ok(self.of_rare_bytes(bytes, arena)),
        }
    }

    fn of_rare_bytes<'a>(self, bytes: &'a [u8], arena: &'a Bump) -> Datum<'a> {
        match (self, bytes.len()) {
            (Self::Json, _) if let Ok(text) = str::from_utf8(bytes) => {
                let is_json = serde_json::from_str::<serde_json::Value>(text).is_ok();
                is_json
                    .then(|| json::datum(text.trim(), arena).ok())
                    .flatten()
                    .unwrap_or(Datum::Text(text))
            }
            (Self::Uuid, 16) => Datum::Text(arena.alloc_str(&uuid(bytes))),
            (Self::Interval, 12) => {
                let counts =
                    bytes.as_chunks().0.iter().map(|it| Datum::Int(u32::from_le_bytes(*it).into()));
                let members = ["months", "days", "milliseconds"].into_iter().zip(counts);
                json::written(arena, |out| json::write_object(members, out, Datum::write_json))
            }
            (Self::HalfFloat, 2) => double(half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f64()),
            _ => Datum::Text(arena.alloc_str(&BASE64_STANDARD.encode(bytes))),
        }
    }
}

/// Of 16 bytes.
pub fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}

#[inline]
pub fn double(float: f64) -> Datum<'static> {
    if float.is_finite() { Datum::Float(float) } else { Datum::Null }
}

/// It goes by the shortest digits that stand for `float`, so that 0.1 does not become 0.10000000149.
pub fn single(float: f32, arena: &Bump) -> Datum<'static> {
    double(bumpalo::format!(in arena, "{:e}", float).parse().unwrap_or(float.into()))
}

#[inline]
pub fn unsigned(number: u64, arena: &Bump) -> Result<Datum<'_>, Fault> {
    decimal(number.into(), 0, arena)
}

#[inline(always)]
pub fn decimal(units: i128, scale: i32, arena: &Bump) -> Result<Datum<'_>, Fault> {
    match scale {
        0 if let Ok(whole) = units.try_into() => Ok(Datum::Int(whole)),
        1.. if let Some(exact) = Decimal::new(units, scale as u32) => Ok(Datum::Decimal(exact)),
        _ => spelt_decimal(units, scale, arena),
    }
}

#[cold]
fn spelt_decimal(units: i128, scale: i32, arena: &Bump) -> Result<Datum<'_>, Fault> {
    let (sign, digits) = (if units < 0 { "-" } else { "" }, units.unsigned_abs().to_string());
    let places = scale.unsigned_abs() as usize;
    let text = match scale {
        _ if places > 2 * 38 => return Err(too_many_digits()),
        _ if units == 0 => "0".to_owned(),
        ..=0 => format!("{sign}{digits}{}", "0".repeat(places)),
        _ => {
            let digits = format!("{digits:0>width$}", width = places + 1);
            let (whole, fraction) = digits.split_at(digits.len() - places);
            format!("{sign}{whole}.{fraction}")
        }
    };
    json::datum(arena.alloc_str(&text), arena)
}

/// `bytes` are the units, in two's complement with the high byte first.
#[inline(always)]
pub fn decimal_of_bytes<'a>(bytes: &[u8], scale: i32, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    let units = bytes.iter().try_fold(sign, |units, byte| {
        (units << 8 >> 8 == units).then_some(units << 8 | i128::from(*byte))
    });
    decimal(units.ok_or_else(too_many_digits)?, scale, arena)
}

#[cold]
fn too_many_digits() -> Fault {
    Fault::new("the decimal has more than 38 digits")
}
