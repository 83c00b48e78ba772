//! Exact decimals, such as amounts of money.
//!
//! The crates for this hold 28 digits and round what does not fit, or allocate. A sum must know when it
//! is no longer exact, and must cost no more than adding two integers.

use std::cmp::Ordering;
use std::fmt;

use crate::binary::{Corrupt, Put, Reader};

pub const MAX_SCALE: u32 = 38;
const SCALE_BITS: u8 = 0x3f;
/// Only in the stored form: the units take 16 bytes.
const IS_WIDE: u8 = 0x40;
/// Its scale was asked for, as by `CAST`, so its text keeps the zeros at the end.
const IS_FIXED: u8 = 0x80;

const POWERS: [i128; MAX_SCALE as usize + 1] = {
    let (mut powers, mut at) = ([1; MAX_SCALE as usize + 1], 1);
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// So many units of 10^-scale: 12.50 is 1250 at scale 2. There is room for 35 digits.
///
/// It is an `i128` whose low byte is the scale, in two halves so as not to align what holds it to 16.
/// Each operation gives `None` if its exact result does not fit.
#[derive(Clone, Copy, PartialEq)]
pub struct Decimal([u64; 2]);

#[derive(Clone, Copy)]
pub enum Rounding {
    HalfAway,
    Floor,
    Ceiling,
}

impl Decimal {
    #[inline]
    pub fn new(units: i128, scale: u32) -> Option<Self> {
        (units << 8 >> 8 == units && scale <= MAX_SCALE).then(|| Self::pack(units, scale as u8))
    }

    #[inline]
    fn pack(units: i128, low_byte: u8) -> Self {
        let bits = (units << 8) as u128 | u128::from(low_byte);
        Self([bits as u64, (bits >> 64) as u64])
    }

    #[inline]
    pub fn units(self) -> i128 {
        (u128::from(self.0[0]) | u128::from(self.0[1]) << 64) as i128 >> 8
    }

    #[inline]
    pub fn scale(self) -> u32 {
        (self.0[0] as u8 & SCALE_BITS).into()
    }

    pub fn is_fixed(self) -> bool {
        self.0[0] as u8 & IS_FIXED != 0
    }

    pub fn fixed(self) -> Self {
        Self([self.0[0] | u64::from(IS_FIXED), self.0[1]])
    }

    /// A result is fixed if an operand is.
    #[inline]
    fn made_from(self, a: Self, b: Self) -> Self {
        Self([self.0[0] | (a.0[0] | b.0[0]) & u64::from(IS_FIXED), self.0[1]])
    }

    /// Reads digits with a sign or a point, and no exponent.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let (is_negative, digits) = match text.as_bytes() {
            [b'-', digits @ ..] => (true, digits),
            [b'+', digits @ ..] | digits => (false, digits),
        };
        // Up to 19 digits cannot overflow a `u64`, and nearly every number is that short.
        let (units, scale) = if digits.len() <= 19 {
            scan(digits, |units: u64, digit| Some(units * 10 + u64::from(digit)))
                .map(|(units, scale)| (i128::from(units), scale))?
        } else {
            return Self::parse_long(digits, is_negative);
        };
        Some(Self::pack(if is_negative { -units } else { units }, scale as u8))
    }

    #[cold]
    fn parse_long(digits: &[u8], is_negative: bool) -> Option<Self> {
        let read = |digits| {
            let push = |units: i128, digit| units.checked_mul(10)?.checked_add(i128::from(digit));
            let (units, scale) = scan(digits, push)?;
            Self::new(if is_negative { -units } else { units }, scale.try_into().ok()?)
        };
        let zeros = digits.iter().rev().take_while(|digit| **digit == b'0').count();
        read(digits)
            .or_else(|| read(&digits[..digits.len() - zeros]).filter(|_| digits.contains(&b'.')))
    }

    /// The decimal that `float` prints as.
    pub fn of_float(float: f64) -> Option<Self> {
        Self::parse(&float.to_string())
    }

    /// The nearest float.
    #[inline]
    pub fn to_float(self) -> f64 {
        // Both are then exact as floats, so the division rounds once.
        match i64::try_from(self.units()) {
            Ok(units) if units.unsigned_abs() < 1 << 53 && self.scale() <= 18 => {
                units as f64 / POWERS[self.scale() as usize] as i64 as f64
            }
            _ => self.to_string().parse().expect("a decimal spells a float"),
        }
    }

    /// Without the zeros at the end of its fraction.
    pub fn trimmed(self) -> Self {
        let (mut units, mut scale) = (self.units(), self.scale());
        while scale > 0 && units % 10 == 0 {
            (units, scale) = (units / 10, scale - 1);
        }
        Self::pack(units, scale as u8)
    }

    pub fn signum(self) -> i64 {
        self.units().signum() as i64
    }

    /// Whether it has at most this many digits, those of its fraction included.
    pub fn has_at_most(self, digits: u32) -> bool {
        self.units().abs() < POWERS[digits as usize]
    }

    /// Its whole part.
    #[inline]
    pub fn to_integer(self) -> i128 {
        if self.scale() == 0 { self.units() } else { self.units() / POWERS[self.scale() as usize] }
    }

    #[inline]
    fn units_at(self, scale: u32) -> Option<i128> {
        match scale - self.scale() {
            0 => Some(self.units()),
            more => self.units().checked_mul(POWERS[more as usize]),
        }
    }

    /// Applies `operation` to the units of both at one scale. Zeros at the end go if they are in the way.
    #[inline]
    fn aligned(self, other: Self, operation: impl Fn(i128, i128) -> Option<i128>) -> Option<Self> {
        let exact = |a: Self, b: Self| {
            let scale = a.scale().max(b.scale());
            Self::new(operation(a.units_at(scale)?, b.units_at(scale)?)?, scale)
        };
        Some(
            exact(self, other)
                .or_else(|| exact(self.trimmed(), other.trimmed()))?
                .made_from(self, other),
        )
    }

    #[inline]
    pub fn plus(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_add)
    }

    pub fn minus(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_sub)
    }

    pub fn remainder(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_rem)
    }

    pub fn times(self, other: Self) -> Option<Self> {
        let exact =
            |a: Self, b: Self| Self::new(a.units().checked_mul(b.units())?, a.scale() + b.scale());
        Some(
            exact(self, other)
                .or_else(|| exact(self.trimmed(), other.trimmed()))?
                .made_from(self, other),
        )
    }

    /// With at most `places` digits after the point. With -2, it is a multiple of 100.
    pub fn rounded(self, places: i64, rounding: Rounding) -> Option<Self> {
        let dropped = i64::from(self.scale()).saturating_sub(places);
        if dropped <= 0 {
            return Some(self);
        }
        let unit = POWERS[dropped.min(MAX_SCALE.into()) as usize];
        let (kept, rest) = (self.units() / unit, self.units() % unit);
        let kept = kept
            + match rounding {
                Rounding::HalfAway if rest.abs() >= unit / 2 => rest.signum(),
                Rounding::Floor => rest.signum().min(0),
                Rounding::Ceiling => rest.signum().max(0),
                _ => 0,
            };
        let zeros = places.clamp(-i64::from(MAX_SCALE), 0).unsigned_abs();
        let rounded = Self::new(kept.checked_mul(POWERS[zeros as usize])?, places.max(0) as u32)?;
        Some(rounded.made_from(self, self))
    }

    /// With exactly `scale` digits after the point.
    pub fn rescaled(self, scale: u32) -> Option<Self> {
        Self::new(self.rounded(scale.into(), Rounding::HalfAway)?.units_at(scale)?, scale)
    }

    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        let scale = self.scale().max(other.scale());
        // Only one is scaled up, and if that overflows it is the further from zero.
        match (self.units_at(scale), other.units_at(scale)) {
            (Some(ours), Some(theirs)) => ours.cmp(&theirs),
            (None, _) => self.signum().cmp(&0),
            (_, None) => 0.cmp(&other.signum()),
        }
    }

    /// The low byte, and then the units.
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        match i64::try_from(self.units()) {
            Ok(units) => {
                out.push(self.0[0] as u8);
                out.put_signed(units);
            }
            Err(_) => {
                out.push(self.0[0] as u8 | IS_WIDE);
                out.extend_from_slice(&self.units().to_le_bytes());
            }
        }
    }

    #[inline]
    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        let low_byte = reader.byte()?;
        let units = if low_byte & IS_WIDE == 0 {
            reader.signed()?.into()
        } else {
            i128::from_le_bytes(reader.array()?)
        };
        Some(Self::pack(units, low_byte & !IS_WIDE))
            .filter(|it| it.scale() <= MAX_SCALE)
            .ok_or(Corrupt)
    }
}

/// Folds the digits on both sides of an optional point, and counts those after it.
#[inline]
fn scan<T: Default>(digits: &[u8], push: impl Fn(T, u8) -> Option<T>) -> Option<(T, usize)> {
    let (mut units, mut point) = (T::default(), None);
    for (at, byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => units = push(units, byte - b'0')?,
            b'.' if point.is_none() => point = Some(at),
            _ => return None,
        }
    }
    let has_digits = digits.len() > usize::from(point.is_some());
    has_digits.then(|| (units, point.map_or(0, |at| digits.len() - at - 1)))
}

impl From<i64> for Decimal {
    #[inline]
    fn from(int: i64) -> Self {
        Self::pack(int.into(), 0)
    }
}

/// With all of its digits, as a JSON number.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut buffer, scale) = (itoa::Buffer::new(), self.scale() as usize);
        let digits = buffer.format(self.units().unsigned_abs());
        let sign = if self.units() < 0 { "-" } else { "" };
        match digits.split_at(digits.len().saturating_sub(scale)) {
            (whole, "") => write!(f, "{sign}{whole}"),
            ("", fraction) => write!(f, "{sign}0.{fraction:0>scale$}"),
            (whole, fraction) => write!(f, "{sign}{whole}.{fraction}"),
        }
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(text: &str) -> Decimal {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn every_digit_comes_back_from_text_and_from_the_store() {
        let (most, least) = (format!("-{}.99", "9".repeat(33)), format!("0.{}1", "0".repeat(37)));
        for text in [
            "0.00",
            "12.50",
            "-0.05",
            "7",
            "9999999999999999999",
            "92233720368547758.08",
            &most,
            &least,
        ] {
            let mut bytes = Vec::new();
            decimal(text).encode(&mut bytes);
            assert_eq!(Decimal::decode(&mut Reader::new(&bytes)).unwrap().to_string(), text);
            assert_eq!(decimal(text).to_float(), text.parse::<f64>().unwrap());
        }
        for wrong in
            ["", ".", "-", "1.2.3", "1e3", &"9".repeat(37), &format!("1{}", "0".repeat(40))]
        {
            assert_eq!(Decimal::parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn zeros_at_the_end_give_way_and_other_digits_never_do() {
        let one = decimal(&format!("1.{}", "0".repeat(30)));
        assert_eq!(one.times(one), Some(decimal("1")));
        assert_eq!(one.plus(decimal("1000000000.5")), Some(decimal("1000000001.5")));
        assert_eq!(decimal(&format!("2.5{}", "0".repeat(60))), decimal("2.5"));
        let (small, large) = (decimal(&format!("0.{}1", "0".repeat(37))), decimal("-1000.5"));
        assert_eq!((small.plus(large), small.times(small)), (None, None));
        assert_eq!(
            (small.compare(large), large.compare(small)),
            (Ordering::Greater, Ordering::Less)
        );
    }
}
