//! Finds the columns of some rows, and for each the narrowest type that holds all of its values exactly.

use std::io;

use bumpalo::Bump;
use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::civil::Date;

use crate::expr::{Datum, Number, json};
use crate::job::StatePlan;

/// The most digits of a decimal column.
pub const PRECISION: u32 = 38;
/// Each takes a buffer, so rows whose members are data must not make one for each.
const MAX_COLUMNS: usize = 10_000;

/// What is known of a column apart from its values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hint {
    None,
    /// It stays text, however it looks.
    Text,
    /// Its numbers are floats, though JSON may spell them as decimals.
    Float,
    /// Its values are the cells of a CSV file, so text that is a number in its usual spelling is that number.
    Cells,
}

/// The fields of a state's value, or `value` if it is bare. A table's, or a Rust job's, are not known.
pub fn hints_for(state: &StatePlan) -> Vec<(Option<String>, Hint)> {
    let Some(all) = state.aggregates().filter(|_| !state.is_table()) else { return Vec::new() };
    let names = all.names().map(|name| Some(name.to_owned())).chain([None]);
    names
        .zip(all.float_fields())
        .map(|(name, is_float)| (name, if is_float { Hint::Float } else { Hint::None }))
        .collect()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    /// It has only had NULLs.
    Unknown,
    Bool,
    Integer,
    Decimal {
        /// Before the point.
        digits: u32,
        scale: u32,
    },
    Float,
    Timestamp,
    Date,
    Text,
    Json,
}

pub fn timestamp(text: &str) -> Option<Timestamp> {
    text.parse()
        .ok()
        .filter(|it: &Timestamp| text.ends_with('Z') && it.subsec_nanosecond() % 1_000_000 == 0)
}

pub fn date(text: &str) -> Option<Date> {
    text.parse().ok().filter(|_| text.len() == 10)
}

/// Text is one if it has only digits and perhaps a sign and a point, and no leading zero that would be lost.
pub fn number(datum: Datum) -> Option<Number> {
    let Datum::Text(text) = datum else { return datum.as_number() };
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_plain =
        is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'));
    Number::parse_exact(text).filter(|it| is_plain && (it.exact().is_some() || text.contains('.')))
}

impl Type {
    fn of(datum: Datum, hint: Hint) -> Self {
        let is_number = !matches!(datum, Datum::Text(_)) || hint == Hint::Cells;
        match (datum, number(datum).filter(|_| is_number)) {
            (Datum::Null, _) => Self::Unknown,
            _ if hint == Hint::Text => Self::Text,
            (_, Some(_)) if hint == Hint::Float => Self::Float,
            (_, Some(Number::Int(_))) => Self::Integer,
            (_, Some(Number::Decimal(it))) => {
                let digits = it.units().unsigned_abs().checked_ilog10().map_or(0, |log| log + 1);
                Self::Decimal { digits: digits.saturating_sub(it.scale()), scale: it.scale() }
            }
            (_, Some(Number::Float(_))) => Self::Float,
            (Datum::Bool(_), _) => Self::Bool,
            (Datum::Text(text), _) if timestamp(text).is_some() => Self::Timestamp,
            (Datum::Text(text), _) if date(text).is_some() => Self::Date,
            (Datum::Json(_), _) => Self::Json,
            _ => Self::Text,
        }
    }

    fn with(self, other: Self) -> Self {
        let digits = |it| match it {
            Self::Integer => Some((19, 0)),
            Self::Decimal { digits, scale } => Some((digits, scale)),
            _ => None,
        };
        match ((self, other), digits(self), digits(other)) {
            ((Self::Unknown, it) | (it, Self::Unknown), ..) => it,
            _ if self == other => self,
            (_, Some(one), Some(other)) => match (one.0.max(other.0), one.1.max(other.1)) {
                (digits, scale) if digits + scale <= PRECISION => Self::Decimal { digits, scale },
                _ => Self::Float,
            },
            ((Self::Float, _), _, Some(_)) | ((_, Self::Float), Some(_), _) => Self::Float,
            _ => Self::Text,
        }
    }
}

/// By name, in the order that they were first met.
pub struct Columns(IndexMap<String, (Hint, Type), foldhash::fast::RandomState>);

impl Columns {
    pub fn new(known: Vec<(String, Hint)>) -> Self {
        let start = |hint| if hint == Hint::Float { Type::Float } else { Type::Unknown };
        Self(known.into_iter().map(|(name, hint)| (name, (hint, start(hint)))).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, Type)> {
        self.0.iter().map(|(name, (_, kind))| (name.as_str(), *kind))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Widens a column's type to hold `datum`, and returns its index. Most often that is the cell's `place` in its row.
    pub fn note(
        &mut self,
        (name, place): (&str, usize),
        datum: Datum,
        hint: Hint,
    ) -> io::Result<usize> {
        let is_in_place = self.0.get_index(place).is_some_and(|(it, _)| it == name);
        let index = match is_in_place.then_some(place).or_else(|| self.0.get_index_of(name)) {
            Some(index) => index,
            None if self.len() < MAX_COLUMNS => {
                self.0.insert_full(name.to_owned(), (hint, Type::Unknown)).0
            }
            None => {
                return Err(io::Error::other(format!(
                    "the rows have over {MAX_COLUMNS} columns; use JSON Lines"
                )));
            }
        };
        let (hint, kind) = &mut self.0[index];
        *kind = kind.with(Type::of(datum, *hint));
        Ok(index)
    }
}

pub fn datum<'a>(json: &'a str, arena: &'a Bump) -> Datum<'a> {
    json::datum(json, arena).unwrap_or(Datum::Json(json))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_has_the_narrowest_type_that_holds_all_of_its_values() {
        let kind = |hint, values: &[&str]| {
            values
                .iter()
                .map(|it| Type::of(datum(it, &Bump::new()), hint))
                .fold(Type::Unknown, Type::with)
        };
        assert_eq!(
            kind(Hint::None, &["1", "null", "12.50"]),
            Type::Decimal { digits: 19, scale: 2 }
        );
        assert_eq!(kind(Hint::None, &["1.5", "1e300"]), Type::Float);
        assert_eq!(kind(Hint::Float, &["1.5"]), Type::Float);
        assert_eq!(kind(Hint::None, &["1", "true"]), Type::Text);
        assert_eq!(kind(Hint::None, &[r#""2024-03-05T14:00:00Z""#]), Type::Timestamp);
        assert_eq!(kind(Hint::Text, &[r#""2024-03-05""#]), Type::Text);
        assert_eq!(kind(Hint::Cells, &[r#""7""#, r#""-8""#]), Type::Integer);
        assert_eq!(kind(Hint::Cells, &[r#""-3.10""#]), Type::Decimal { digits: 1, scale: 2 });
        assert_eq!(kind(Hint::Cells, &[r#""7""#, r#""007""#]), Type::Text);
    }
}
