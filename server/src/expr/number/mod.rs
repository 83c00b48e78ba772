//! Numbers, and text that spells one.

mod amount;
mod decimal;

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use amount::{Amount, Doubt, GROUPING_MARKS};
pub use decimal::{Decimal, MAX_SCALE, Rounding};

/// An exact integer, an exact decimal or a finite float.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i64),
    Decimal(Decimal),
    Float(f64),
}

/// The mark that starts a fraction. The other one may separate thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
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
    /// An amount that has no one value.
    InDoubt(Doubt),
    Other,
}

impl Number {
    #[inline]
    pub fn to_float(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Decimal(decimal) => decimal.to_float(),
            Self::Float(float) => float,
        }
    }

    /// `None` for a float.
    #[inline]
    pub fn exact(self) -> Option<Decimal> {
        match self {
            Self::Int(int) => Some(int.into()),
            Self::Decimal(decimal) => Some(decimal),
            Self::Float(_) => None,
        }
    }

    /// A float with a fraction counts as the decimal that it prints as, so `1e-1` is `0.1`.
    pub fn to_decimal(self) -> Option<Decimal> {
        match self {
            Self::Float(float) if float.fract() == 0.0 => Decimal::new(float as i128, 0),
            Self::Float(float) => Decimal::of_float(float),
            exact => exact.exact(),
        }
    }

    /// Compares exactly, also numbers that no float tells apart.
    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        if let Some((left, right)) = self.exact().zip(other.exact()) {
            return left.compare(right);
        }
        let floats = self.to_float().partial_cmp(&other.to_float()).unwrap_or(Ordering::Equal);
        if floats.is_ne() || matches!((self, other), (Self::Float(_), Self::Float(_))) {
            return floats;
        }
        self.to_decimal()
            .zip(other.to_decimal())
            .map_or(floats, |(left, right)| left.compare(right))
    }

    /// The same, except that `1` comes before `1.0`, `1.00` and `1e0`, and `-0e0` before `0e0`. So which
    /// of them `min` or `max` keeps does not depend on the order of arrival.
    #[inline]
    pub fn total_order(self, other: Self) -> Ordering {
        let form = |number| match number {
            Self::Int(_) => (0, 0, false),
            Self::Decimal(decimal) => (1, decimal.scale(), decimal.is_fixed()),
            Self::Float(float) => (2, 0, float.is_sign_positive()),
        };
        self.compare(other).then_with(|| form(self).cmp(&form(other)))
    }

    /// It must have been read without a sign. Zero gets none.
    fn negated(self) -> Self {
        match self {
            Self::Int(int) => Self::Int(int.wrapping_neg()),
            Self::Decimal(it) => Decimal::from(0).minus(it).map_or(self, Self::Decimal),
            Self::Float(float) => Self::Float(0.0 - float),
        }
    }

    /// An integer or a decimal as programs write them, which is nearly every number.
    #[inline]
    pub fn parse_exact(text: &str) -> Option<Self> {
        let decimal = Decimal::parse(text)?;
        if decimal.scale() > 0 {
            return Some(Self::Decimal(decimal));
        }
        // `12.` is no integer, and is not shown as one.
        if text.contains('.') {
            return Some(Self::Decimal(decimal.rescaled(1).unwrap_or(decimal)));
        }
        decimal.to_integer().try_into().ok().map(Self::Int)
    }
}

/// What `text` is in input whose decimal mark is `decimal`.
#[inline]
pub fn spelling(text: &str, decimal: DecimalMark) -> Spelling {
    spelling_with(text, Some(decimal))
}

/// With no `decimal`, the mark is a point unless a currency puts that in doubt.
#[inline]
pub(super) fn spelling_with(text: &str, decimal: Option<DecimalMark>) -> Spelling {
    match Number::parse_exact(text) {
        Some(number @ Number::Int(_)) => Spelling::Number(number),
        Some(number) if decimal.is_none_or(|it| it == DecimalMark::Point) => {
            Spelling::Number(number)
        }
        _ => uncommon_spelling(text.trim(), decimal),
    }
}

fn uncommon_spelling(text: &str, decimal: Option<DecimalMark>) -> Spelling {
    // A float that is not finite is NULL, as it is in JSON.
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    if matches!(text, "NA" | "N/A" | "NULL")
        || matches!(unsigned, "" | "NaN" | "nan" | "inf" | "Inf" | "Infinity")
    {
        return Spelling::Missing;
    }
    match bare_spelling(text, decimal.unwrap_or(DecimalMark::Point)) {
        Spelling::Other if let Some(amount) = Amount::of(text) => value_of(&amount, decimal),
        bare => bare,
    }
}

fn value_of(amount: &Amount, decimal: Option<DecimalMark>) -> Spelling {
    let Amount { digits, is_negative, currency, doubt } = *amount;
    let is_mark_in_doubt = || currency.is_some_and(|it| it.puts_mark_in_doubt(digits));
    let decimal = decimal.unwrap_or_else(|| {
        if is_mark_in_doubt() { DecimalMark::Either } else { DecimalMark::Point }
    });
    match (bare_spelling(digits, decimal), doubt) {
        (Spelling::Other, _) if currency.is_none() => Spelling::Other,
        // Beside a currency, 1.234.567 is no address.
        (Spelling::Other, _) if with_mark(digits, ',') != Spelling::Other => Spelling::Ambiguous,
        (Spelling::Other, _) if digits.contains(',') => Spelling::InDoubt(Doubt::Grouping),
        (Spelling::Other, _) => Spelling::Other,
        (_, Some(doubt)) => Spelling::InDoubt(doubt),
        (Spelling::Number(number), None) if is_negative => Spelling::Number(number.negated()),
        (spelling, None) => spelling,
    }
}

/// What `text` is if only a leading sign may stand beside its digits.
pub(super) fn bare_spelling(text: &str, decimal: DecimalMark) -> Spelling {
    let with_point = with_mark(text, '.');
    if decimal == DecimalMark::Point && with_point != Spelling::Other {
        return with_point;
    }
    match (decimal, with_point, with_mark(text, ',')) {
        (_, Spelling::Other, Spelling::Other) => Spelling::Other,
        // Dots alone are more likely an address, such as 192.168.100.200, than foreign thousands.
        (DecimalMark::Point, ..) if !text.contains(',') => Spelling::Other,
        (_, point, comma) if point == comma => point,
        (DecimalMark::Either, only, Spelling::Other)
        | (DecimalMark::Either, Spelling::Other, only) => only,
        (DecimalMark::Comma, _, comma) if comma != Spelling::Other => comma,
        _ => Spelling::Ambiguous,
    }
}

/// The decimal mark that `text` must have been written with, if it is a number that shows one.
pub fn evidence(text: &str) -> Option<DecimalMark> {
    let text = Amount::of(text).map_or(text, |amount| amount.digits);
    match (with_mark(text, '.'), with_mark(text, ',')) {
        (Spelling::Number(_), Spelling::Other) => Some(DecimalMark::Point),
        // Dots alone say little: 192.168.100.200 is a number too.
        (Spelling::Other, Spelling::Number(_)) if text.contains(',') => Some(DecimalMark::Comma),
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
    if !GROUPING_MARKS.contains(separator) {
        return None;
    }
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(|group| group.len() == 3 || (group.len() == 2 && separator == ','))
        && last.len() == 3;
    Some(groups.concat())
        .filter(|digits| is_grouped && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn with_mark(text: &str, mark: char) -> Spelling {
    // Rust's own parser also takes `inf` and `NaN`, which are no numbers here.
    if !text.ends_with(|last: char| last.is_ascii_digit() || last == mark) {
        return Spelling::Other;
    }
    match plain_spelling(text) {
        plain if mark == '.' && plain != Spelling::Other => plain,
        _ => respell(text, mark).map_or(Spelling::Other, |plain| plain_spelling(&plain)),
    }
}

fn plain_spelling(text: &str) -> Spelling {
    if let Some(number) = Number::parse_exact(text) {
        return Spelling::Number(number);
    }
    match text.parse::<f64>() {
        Ok(float) if float.is_finite() && text.contains(['.', 'e', 'E']) => {
            Spelling::Number(Number::Float(float))
        }
        Ok(_) => Spelling::TooLarge,
        _ => Spelling::Other,
    }
}

#[cfg(test)]
mod tests {
    use DecimalMark::{Comma, Either, Point};
    use Spelling::{Ambiguous, Missing, Other, TooLarge};

    use super::*;

    #[test]
    fn numbers_are_read_as_people_write_them_and_never_guessed() {
        let int = |n| Spelling::Number(Number::Int(n));
        let exact = |text| Spelling::Number(Number::Decimal(Decimal::parse(text).unwrap()));
        let cases = [
            (" +42 ", Point, int(42)),
            ("1e3", Point, Spelling::Number(Number::Float(1000.0))),
            ("1,234", Point, int(1234)),
            ("1,234", Comma, exact("1.234")),
            ("1,234", Either, Ambiguous),
            ("1.234", Comma, int(1234)),
            ("0.234", Either, exact("0.234")),
            ("1,234,567.5", Point, exact("1234567.5")),
            ("12,34,567", Point, int(1_234_567)),
            ("-1.234,5", Either, exact("-1234.5")),
            ("1\u{a0}234,5", Comma, exact("1234.5")),
            ("1'234.5", Point, exact("1234.5")),
            ("1 234", Either, int(1234)),
            ("\u{2212}3", Point, int(-3)),
            ("1,5", Point, Ambiguous),
            ("1.5", Comma, Ambiguous),
            ("1,2,3", Point, Other),
            ("192.168.100.200", Point, Other),
            ("01.02.2024", Comma, Other),
            ("-inf", Point, Missing),
            ("Nan", Point, Other),
            ("N/A", Point, Missing),
            ("9223372036854775808", Point, TooLarge),
            ("1e999", Point, TooLarge),
        ];
        for (text, decimal, expected) in cases {
            assert_eq!(spelling(text, decimal), expected, "{text} with {decimal:?}");
        }
    }

    #[test]
    fn amounts_are_read_as_banks_and_spreadsheets_write_them() {
        let value = |text| match spelling_with(text, None) {
            Spelling::Number(number) => Ok(number.to_float()),
            other => Err(other),
        };
        #[rustfmt::skip]
        let values: [(f64, &[&str]); 5] = [
            (1234.5, &[
                "$1,234.50", " $  1,234.50 ", "US$1234.5", "1,234.50 USD", "EUR1234,5", "$1,234.50 CAD",
                "1.234,50\u{a0}€", "€ 1.234,50", "1\u{202f}234,50 zł", "R$ 1.234,50", "CHF 1'234.50",
                "Rs.1,234.50", "1.234,50 kr.", "1234.50+", "+£1,234.50", "1\u{a0}234,50\u{a0}$\u{a0}CAD",
            ]),
            (-1234.5, &[
                "-$1,234.50", "$-1,234.50", "($1,234.50)", "$ (1,234.50)", "(1,234.50)", "1,234.50-",
                "\u{2212}$1,234.50", "\u{2013}1234.5", "- 1234.5", "1.234,50- €", "(1.234,50) €",
                "CHF-1'234.50", "\u{200f}\u{200e}-1,234.50\u{a0}\u{200f}₪",
            ]),
            (1200.0, &["€1,200", "1,200 EUR", "USD1200", "1200円", "Fr. 1'200.–", "1.200,- €"]),
            (0.5, &["$.50", "0,50 €", "$0.500"]),
            (0.0, &["$ -", "- €", "(0.00)"]),
        ];
        for (expected, text) in
            values.iter().flat_map(|(it, all)| all.iter().map(move |text| (it, text)))
        {
            assert_eq!(value(text), Ok(*expected), "{text}");
        }
        let refused: [(Spelling, &[&str]); 7] = [
            (Ambiguous, &["€1.200", "1,659 €", "$1,20", "$1.234.567", "(1,5)"]),
            (Spelling::InDoubt(Doubt::Percentage), &["12%", "-1.5 %"]),
            (Spelling::InDoubt(Doubt::CreditOrDebit), &["100.00 CR", "$5DR"]),
            (Spelling::InDoubt(Doubt::Abbreviated), &["$1.2M", "£5k"]),
            (Spelling::InDoubt(Doubt::TwoSigns), &["(-5)", "-5-"]),
            (Spelling::InDoubt(Doubt::Grouping), &["$1,20.00"]),
            (
                Other,
                &[
                    "TOP10",
                    "R2",
                    "ABC 5",
                    "65+",
                    "5k",
                    "(5",
                    "$5 off",
                    "$5-$9",
                    "$5 €",
                    "50¢",
                    "$",
                    "(555) 123",
                ],
            ),
        ];
        for (expected, text) in
            refused.iter().flat_map(|(it, all)| all.iter().map(move |text| (it, text)))
        {
            assert_eq!(value(text), Err(*expected), "{text}");
        }
        assert_eq!(spelling("€1.200", Comma), Spelling::Number(Number::Int(1200)));
        assert_eq!(
            spelling("€1.200", Point),
            Spelling::Number(Number::parse_exact("1.200").unwrap())
        );
    }

    #[test]
    fn an_integer_and_a_float_compare_exactly() {
        let just_past = Number::Int((1 << 53) + 1);
        assert_eq!(just_past.compare(Number::Float((1u64 << 53) as f64)), Ordering::Greater);
        assert_eq!(Number::Int(i64::MAX).compare(Number::Float(i64::MAX as f64)), Ordering::Less);
    }
}
