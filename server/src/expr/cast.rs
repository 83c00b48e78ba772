//! `CAST`, and the types that it makes.

use bumpalo::Bump;

use super::number::MAX_SCALE;
use super::time_reader::time_of;
use super::{Datum, Decimal, Fault, Number};
use crate::text::{self, Invalid, Quoted};
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Float,
    Text,
    Boolean,
    Timestamp,
    /// A timestamp that is an instant, even if it was written with no offset.
    Instant,
    Date,
}

const NAMES: [(&str, Type); 18] = [
    ("integer", Type::Integer),
    ("int", Type::Integer),
    ("bigint", Type::Integer),
    ("decimal", Type::Decimal { precision: 18, scale: 3 }),
    ("numeric", Type::Decimal { precision: 18, scale: 3 }),
    ("double", Type::Float),
    ("real", Type::Float),
    ("float", Type::Float),
    ("double precision", Type::Float),
    ("text", Type::Text),
    ("varchar", Type::Text),
    ("string", Type::Text),
    ("boolean", Type::Boolean),
    ("bool", Type::Boolean),
    ("timestamp", Type::Timestamp),
    ("datetime", Type::Timestamp),
    ("timestamptz", Type::Instant),
    ("date", Type::Date),
];

impl Type {
    pub fn named(name: &str) -> Result<Self, Invalid> {
        let name = name.to_lowercase();
        let sizes =
            ["decimal(", "numeric("].iter().find_map(|it| name.strip_prefix(it)?.strip_suffix(')'));
        let Some(sizes) = sizes else {
            let unknown = || text::unknown("type", &name, &NAMES.map(|(name, _)| name));
            return Ok(NAMES.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?.1);
        };
        let (precision, scale) = sizes.split_once(',').unwrap_or((sizes, "0"));
        match (precision.trim().parse(), scale.trim().parse()) {
            (Ok(precision @ 1..=MAX_SCALE), Ok(scale)) if scale <= precision => {
                Ok(Self::Decimal { precision, scale })
            }
            _ => Err(format!(
                "{} must have from 1 to {MAX_SCALE} digits, and at most that many after the point",
                Quoted(&name)
            )
            .into()),
        }
    }

    pub fn cast<'a>(self, datum: Datum<'a>, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let cast = match self {
            Self::Integer => integer(datum)?.map(Datum::Int),
            Self::Decimal { precision, scale } => decimal(datum, precision, scale)?,
            Self::Float => datum.to_number()?.map(|number| Datum::Float(number.to_float())),
            Self::Text => datum.to_text(arena).map(Datum::Text),
            Self::Boolean => datum.to_truth()?.map(Datum::Bool),
            Self::Timestamp => time_of(datum)?.map(Time::to_timestamp).map(Datum::Time),
            Self::Instant => time_of(datum)?.map(Time::to_utc).map(Datum::Time),
            Self::Date => time_of(datum)?.and_then(Time::to_date).map(Datum::Time),
        };
        Ok(cast.unwrap_or(Datum::Null))
    }
}

/// `datum` without its fraction. `None` is NULL.
pub fn integer(datum: Datum) -> Result<Option<i64>, Fault> {
    let whole = |number| match number {
        Number::Int(int) => Ok(int),
        Number::Decimal(decimal) => i64::try_from(decimal.to_integer()),
        Number::Float(float) => i64::try_from(float as i128),
    };
    datum.to_number()?.map(whole).transpose().map_err(|_| datum.fault("does not fit in 64 bits"))
}

fn decimal(datum: Datum, precision: u32, scale: u32) -> Result<Option<Datum<'static>>, Fault> {
    // An integer past 64 bits is a number only here.
    let long =
        if let Datum::Text(text) | Datum::Json(text) = datum { Decimal::parse(text) } else { None };
    let Some(number) =
        long.map_or_else(|| datum.to_number(), |it| Ok(Some(Number::Decimal(it))))?
    else {
        return Ok(None);
    };
    let places = scale as usize;
    let exact =
        number.to_decimal().or_else(|| Decimal::parse(&format!("{:.places$}", number.to_float())));
    // If there is no room for all of the zeros that were asked for, it goes without.
    let cast = exact.map(|exact| exact.rescaled(scale).map_or(exact, Decimal::fixed));
    let fits = |it: &Decimal| it.has_at_most(precision - scale + it.scale().min(scale));
    let problem = || format!("does not fit in decimal({precision}, {scale})");
    Ok(Some(Datum::Decimal(cast.filter(fits).ok_or_else(|| datum.fault(&problem()))?)))
}
