//! Numbers, and text that spells one.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// An exact integer or a finite float.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// The mark that starts a fraction. The other one may separate thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decimal {
    Point,
    Comma,
    /// The input has not shown which, so a number must read the same both ways or only one way.
    Either,
}

/// What a piece of text is where a number is needed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spelling {
    Number(Number),
    /// One of the usual ways to say that there is no number, such as `NA`.
    Missing,
    /// A number that 64 bits cannot hold.
    TooLarge,
    /// A number whose value depends on the decimal mark, which is unknown or is the other one.
    Ambiguous,
    Other,
}

impl Number {
    pub fn to_float(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Float(float) => float,
        }
    }

    /// Compares exactly, also an integer that no float can hold.
    pub fn compare(self, other: Self) -> Ordering {
        let floats = self.to_float().partial_cmp(&other.to_float()).unwrap_or(Ordering::Equal);
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(&right),
            (Self::Int(left), Self::Float(right)) => {
                floats.then(i128::from(left).cmp(&(right as i128)))
            }
            (Self::Float(_), Self::Int(_)) => other.compare(self).reverse(),
            (Self::Float(_), Self::Float(_)) => floats,
        }
    }
}

#[inline]
pub fn spelling(text: &str, decimal: Decimal) -> Spelling {
    text.parse().map_or_else(
        |_| uncommon_spelling(text.trim(), decimal),
        |int| Spelling::Number(Number::Int(int)),
    )
}

fn uncommon_spelling(text: &str, decimal: Decimal) -> Spelling {
    if matches!(text, "" | "NA" | "N/A" | "NULL" | "-") {
        return Spelling::Missing;
    }
    let with_point = with_mark(text, '.');
    if decimal == Decimal::Point && with_point != Spelling::Other {
        return with_point;
    }
    match (decimal, with_point, with_mark(text, ',')) {
        (_, Spelling::Other, Spelling::Other) => Spelling::Other,
        // Dots alone are more likely an address, such as 192.168.100.200, than foreign thousands.
        (Decimal::Point, ..) if !text.contains(',') => Spelling::Other,
        (_, point, comma) if point == comma => point,
        (Decimal::Either, only, Spelling::Other) => only,
        (Decimal::Either, Spelling::Other, only) => only,
        (Decimal::Comma, _, comma) if comma != Spelling::Other => comma,
        _ => Spelling::Ambiguous,
    }
}

/// The decimal mark that `text` must have been written with, if it is a number that shows one.
pub fn evidence(text: &str) -> Option<Decimal> {
    match (with_mark(text, '.'), with_mark(text, ',')) {
        (Spelling::Number(_), Spelling::Other) => Some(Decimal::Point),
        // Dots alone say little: 192.168.100.200 is a number too.
        (Spelling::Other, Spelling::Number(_)) if text.contains(',') => Some(Decimal::Comma),
        _ => None,
    }
}

/// `text` in the spelling of Rust and JSON, if it is a number whose decimal mark is `mark`.
pub fn respell(text: &str, mark: char) -> Option<String> {
    let (sign, digits) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => ("-", digits),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (whole, rest) = digits.split_at(digits.find([mark, 'e', 'E']).unwrap_or(digits.len()));
    let whole = match whole.chars().find(|character| !character.is_ascii_digit()) {
        None => whole.to_owned(),
        Some(separator) => ungroup(whole, separator)?,
    };
    let rest = rest.strip_prefix(mark).map_or(("", rest), |fraction| (".", fraction));
    let plain = format!("{sign}{whole}{}{}", rest.0, rest.1);
    (plain_spelling(&plain) != Spelling::Other).then_some(plain)
}

/// The digits of `1,234,567`, or of `12,34,567` as it is written in India.
fn ungroup(whole: &str, separator: char) -> Option<String> {
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let is_grouped = ",. '’\u{a0}\u{202f}\u{2009}".contains(separator)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(|group| group.len() == 3 || (group.len() == 2 && separator == ','))
        && last.len() == 3;
    Some(groups.concat())
        .filter(|digits| is_grouped && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn with_mark(text: &str, mark: char) -> Spelling {
    // Rust's own parser also takes `inf` and `NaN`, which are words here.
    if !text.ends_with(|last: char| last.is_ascii_digit() || last == mark) {
        return Spelling::Other;
    }
    match plain_spelling(text) {
        plain if mark == '.' && plain != Spelling::Other => plain,
        _ => respell(text, mark).map_or(Spelling::Other, |plain| plain_spelling(&plain)),
    }
}

fn plain_spelling(text: &str) -> Spelling {
    match (text.parse(), text.parse::<f64>()) {
        (Ok(int), _) => Spelling::Number(Number::Int(int)),
        (_, Ok(float)) if float.is_finite() && text.contains(['.', 'e', 'E']) => {
            Spelling::Number(Number::Float(float))
        }
        (_, Ok(_)) => Spelling::TooLarge,
        _ => Spelling::Other,
    }
}

#[cfg(test)]
mod tests {
    use Decimal::{Comma, Either, Point};
    use Spelling::{Ambiguous, Missing, Other, TooLarge};

    use super::*;

    #[test]
    fn numbers_are_read_as_people_write_them_and_never_guessed() {
        let (int, float) =
            (|n| Spelling::Number(Number::Int(n)), |n| Spelling::Number(Number::Float(n)));
        let cases = [
            (" +42 ", Point, int(42)),
            ("1e3", Point, float(1000.0)),
            ("1,234", Point, int(1234)),
            ("1,234", Comma, float(1.234)),
            ("1,234", Either, Ambiguous),
            ("1.234", Comma, int(1234)),
            ("0.234", Either, float(0.234)),
            ("1,234,567.5", Point, float(1_234_567.5)),
            ("12,34,567", Point, int(1_234_567)),
            ("-1.234,5", Either, float(-1234.5)),
            ("1\u{a0}234,5", Comma, float(1234.5)),
            ("1'234.5", Point, float(1234.5)),
            ("1 234", Either, int(1234)),
            ("\u{2212}3", Point, int(-3)),
            ("1,5", Point, Ambiguous),
            ("1.5", Comma, Ambiguous),
            ("1,2,3", Point, Other),
            ("192.168.100.200", Point, Other),
            ("01.02.2024", Comma, Other),
            ("inf", Point, Other),
            ("N/A", Point, Missing),
            ("9223372036854775808", Point, TooLarge),
            ("1e999", Point, TooLarge),
        ];
        for (text, decimal, expected) in cases {
            assert_eq!(spelling(text, decimal), expected, "{text} with {decimal:?}");
        }
    }

    #[test]
    fn an_integer_and_a_float_compare_exactly() {
        let just_past = Number::Int((1 << 53) + 1);
        assert_eq!(just_past.compare(Number::Float((1u64 << 53) as f64)), Ordering::Greater);
        assert_eq!(Number::Int(i64::MAX).compare(Number::Float(i64::MAX as f64)), Ordering::Less);
    }
}
