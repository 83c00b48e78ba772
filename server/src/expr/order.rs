//! The order of texts. Every cell of CSV is text, so texts that spell numbers or times are ordered as
//! what they spell.

use std::cmp::Ordering;

use super::number::Spelling;
use super::{Datum, Fault};
use crate::time::written::{Unread, Written};

/// How `<` and its relatives order two texts. `None` is NULL.
pub(super) fn compare(
    (left, a): (Datum, &str),
    (right, b): (Datum, &str),
) -> Result<Option<Ordering>, Fault> {
    // Empty text is left out, so that `name > ''` asks whether there is a name.
    if a.is_empty() || b.is_empty() {
        return Ok(Some(a.cmp(b)));
    }
    let spelling = left.spelling();
    match (spelling, if spelling == Spelling::Other { spelling } else { right.spelling() }) {
        (Spelling::Number(a), Spelling::Number(b)) => return Ok(Some(a.compare(b))),
        (Spelling::Other, _) | (_, Spelling::Other)
            if let Some(fault) = failed_number(a, right).or_else(|| failed_number(b, left)) =>
        {
            return Err(fault);
        }
        (Spelling::Other, _) | (_, Spelling::Other) | (Spelling::Missing, Spelling::Missing) => {}
        _ if let Some((a, b)) = magnitude(a).zip(magnitude(b)) => return Ok(Some(a.cmp(&b))),
        _ => return left.to_number().and(right.to_number()).map(|_| None),
    }
    let is_date = |read: Result<Written, Unread>| read.err().is_none_or(Unread::is_date_in_doubt);
    match (Written::read(a), Written::read(b)) {
        (Ok(a), Ok(b)) => Ok(Some(a.compare(b))),
        (Err(Unread::NoDate(a)), Err(Unread::NoDate(b))) => Ok(Some(a.cmp(&b))),
        (first, second) if is_date(first) && is_date(second) => {
            Err(date_in_doubt(if first.is_err() { a } else { b }))
        }
        (Ok(_), _) if right.spelling() == Spelling::Missing => Ok(None),
        (_, Ok(_)) if spelling == Spelling::Missing => Ok(None),
        _ => Ok(Some(a.cmp(b))),
    }
}

/// A word is ordered bytewise against digits, since both may be ids. But beside a number, text such
/// as `#DIV/0!` or `n/a` stands for one that is missing, and full-width digits for one that is unread.
fn failed_number(text: &str, other: Datum) -> Option<Fault> {
    const WORDS: [&str; 10] =
        ["n/a", "null", "none", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"];
    let is_failed = WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
        || (!text.is_ascii() && text.chars().all(|it| it.is_numeric() || "-.,－．，".contains(it)));
    (is_failed && matches!(other.spelling(), Spelling::Number(_)))
        .then(|| Datum::Text(text).fault("is not a number"))
}

/// Orders runs of digits of any length, such as ids past 64 bits.
fn magnitude(text: &str) -> Option<(usize, &str)> {
    let digits = text.trim_start_matches('0');
    digits.bytes().all(|byte| byte.is_ascii_digit()).then_some((digits.len(), digits))
}

#[cold]
fn date_in_doubt(text: &str) -> Fault {
    Datum::Text(text).fault(
        "could be more than one date, so it has no order; put its year first with split_part, or \
         set 'format' in [time] and use first or last",
    )
}

/// What `min` and `max` keep of `datum`: the number that it spells, or else its text or time.
pub fn extreme_of(datum: Datum) -> Result<Datum, Fault> {
    if let Datum::Time(_) = datum {
        return Ok(datum);
    }
    let (Datum::Text(text) | Datum::Numeral(text, _), Spelling::Other) = (datum, datum.spelling())
    else {
        return Ok(datum.to_number()?.map_or(Datum::Null, Datum::from));
    };
    let is_in_doubt = Written::read(text).is_err_and(Unread::is_date_in_doubt);
    if is_in_doubt { Err(date_in_doubt(text)) } else { Ok(Datum::Text(text)) }
}

/// Where text that is no number stands for `min`, `max` and top-N. A time that has no offset is
/// taken for UTC, so that the order is total.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextRank<T> {
    /// Nanoseconds since the epoch.
    Time(i128),
    /// Nanoseconds since midnight.
    TimeOfDay(i64),
    Other(T),
}

impl<T: AsRef<str>> TextRank<T> {
    pub fn of(text: T) -> Self {
        match Written::read(text.as_ref()) {
            Ok(time) => Self::Time(time.nanos()),
            Err(Unread::NoDate(nanos)) => Self::TimeOfDay(nanos),
            Err(_) => Self::Other(text),
        }
    }
}

/// The order of what [`extreme_of`] gives: numbers, then times, then other text.
#[inline]
pub fn rank(left: Datum, right: Datum) -> Ordering {
    fn text_rank(datum: Datum<'_>) -> Option<TextRank<&str>> {
        match datum {
            Datum::Text(text) => Some(TextRank::of(text)),
            Datum::Time(time) => Some(TextRank::Time(i128::from(time.millis()) * 1_000_000)),
            _ => None,
        }
    }
    match left.as_number().zip(right.as_number()) {
        Some((left, right)) => left.compare(right),
        None => text_rank(left).cmp(&text_rank(right)),
    }
}

/// The same, for `min` and `max`. Only values that are shown alike tie, so the order of arrival never
/// shows.
#[inline]
pub fn of_extremes(left: Datum, right: Datum) -> Ordering {
    if let Some((left, right)) = left.as_number().zip(right.as_number()) {
        return left.total_order(right);
    }
    rank(left, right).then_with(|| {
        let arena = bumpalo::Bump::new();
        left.to_text(&arena).cmp(&right.to_text(&arena))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_come_before_other_text_and_no_two_texts_tie() {
        let ascending = [
            "0001-01-01T00:00:00Z",
            "5 March 2024",
            "12.03.2024",
            "2025-01-01T10:00:00Z",
            "2025-01-01T12:00:00+02:00",
            "2025-01-01T10:00:00.0000001Z",
            "2025-01-01 10:30",
            "2025-01-01T11:00:00Z",
            "9999-12-31T23:59:59Z",
            "9:30",
            "10:15",
            "1:00 PM",
            "2025-01-01T11:30 or so",
            "never",
        ];
        for (index, left) in ascending.iter().enumerate() {
            for (other, right) in ascending.iter().enumerate() {
                assert_eq!(
                    of_extremes(Datum::Text(left), Datum::Text(right)),
                    index.cmp(&other),
                    "{left} and {right}"
                );
            }
        }
    }
}
