//! The order of a top-N.

use std::cmp::Ordering;

use crate::expr::number::{self, Spelling};
use crate::expr::order::TextRank;
use crate::expr::{Datum, Decimal, DecimalMark, Number};

#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub enum Rank {
    Number(ByValue),
    Text(TextRank<String>),
    Null,
}

#[derive(Debug, Clone)]
pub struct ByValue(Number);

impl PartialEq for ByValue {
    fn eq(&self, other: &Self) -> bool {
        self.0.compare(other.0).is_eq()
    }
}

impl PartialOrd for ByValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.0.compare(other.0))
    }
}

impl Rank {
    /// `None` for an object or a list. As for `min` and `max`, text that spells a number or a time is one.
    pub fn of(json: &str) -> Option<Self> {
        let number = |text: &str| {
            let float = || text.parse().ok().filter(|it: &f64| it.is_finite()).map(Number::Float);
            Decimal::parse(text)
                .map(Number::Decimal)
                .or_else(float)
                .map(|it| Self::Number(ByValue(it)))
        };
        match json {
            "null" => Some(Self::Null),
            "false" => number("0"),
            "true" => number("1"),
            _ => number(json).or_else(|| {
                let text: String = serde_json::from_str(json).ok()?;
                Some(number(&text).unwrap_or_else(|| Self::of_text(text)))
            }),
        }
    }

    /// What [`Self::of`] gives for the JSON of `datum`, where an object or a list is NULL.
    #[inline]
    pub(super) fn of_datum(datum: Datum) -> Self {
        if let Some(number) = datum.as_number() {
            return Self::Number(ByValue(number));
        }
        let mut json = Vec::new();
        datum.write_json(&mut json);
        str::from_utf8(&json).ok().and_then(Self::of).unwrap_or(Self::Null)
    }

    /// `Less` if it comes before `other` in an answer. NULL is always last.
    #[inline]
    pub(super) fn order(&self, other: &Self, is_ascending: bool) -> Ordering {
        let ascending = self.partial_cmp(other).unwrap_or(Ordering::Equal);
        let has_null = matches!(self, Self::Null) || matches!(other, Self::Null);
        if is_ascending || has_null { ascending } else { ascending.reverse() }
    }

    fn of_text(text: String) -> Self {
        // A stored value does not say which decimal mark its input had.
        let spelling = match Datum::Text(&text).to_number() {
            Ok(number) => number.map_or(Spelling::Missing, Spelling::Number),
            Err(_) => number::spelling(&text, DecimalMark::Either),
        };
        match spelling {
            Spelling::Number(number) => Self::Number(ByValue(number)),
            Spelling::Missing => Self::Null,
            _ => Self::Text(TextRank::of(text)),
        }
    }
}

/// Sorts as the answer does.
#[derive(Clone, PartialEq)]
pub struct SortKey {
    pub rank: Rank,
    pub is_ascending: bool,
    pub key: String,
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.order(&other.rank, self.is_ascending).then_with(|| self.key.cmp(&other.key))
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Eq for SortKey {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rank_exactly_and_before_text() {
        let ascending = [
            "-1e3",
            "false",
            "0.5",
            "\"9\"",
            "10",
            "9007199254740992",
            "9007199254740993",
            "\"2025-01-01T12:00:00+02:00\"",
            "\"2025-01-01T11:00:00Z\"",
            "\"a\"",
            "null",
        ];
        let ranks = ascending.map(|json| Rank::of(json).unwrap());
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
        assert_eq!(Rank::of("\"NaN\""), Some(Rank::Null));
        assert_eq!(Rank::of("[1]").or(Rank::of("{}")), None);
    }
}
