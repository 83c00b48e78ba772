//! Arithmetic and comparison.

use std::cmp::Ordering;

use bumpalo::Bump;

use super::number::Spelling;
use super::time_reader::time_of;
use super::{Datum, Fault, Number, order};
use crate::time::{DatePart, Interval};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn apply(self, left: Datum, right: Datum) -> Result<Datum<'static>, Fault> {
        use Number::Int;
        if let Some(result) = self.of_dates(left, right) {
            return Ok(result);
        }
        let (Some(a), Some(b)) = (left.to_number()?, right.to_number()?) else {
            return Ok(Datum::Null);
        };
        let result = match (self, a, b) {
            (Self::Divide | Self::Remainder, ..) if b.to_float() == 0.0 => Some(Datum::Null),
            (Self::Add, Int(a), Int(b)) => a.checked_add(b).map(Datum::Int),
            (Self::Subtract, Int(a), Int(b)) => a.checked_sub(b).map(Datum::Int),
            (Self::Multiply, Int(a), Int(b)) => a.checked_mul(b).map(Datum::Int),
            (Self::Remainder, Int(a), Int(b)) => Some(Datum::Int(a.wrapping_rem(b))),
            _ => self.of_decimals(a, b).or_else(|| self.of_floats(a.to_float(), b.to_float())),
        };
        result.ok_or_else(|| {
            let arena = Bump::new();
            let [a, b] = [a, b].map(|it| Datum::from(it).to_text(&arena).unwrap_or_default());
            Fault::new(format!("arithmetic on {a} and {b} would overflow 64 bits"))
        })
    }

    fn of_decimals(self, a: Number, b: Number) -> Option<Datum<'static>> {
        let (a, b) = a.exact().zip(b.exact())?;
        let result = match self {
            Self::Add => a.plus(b),
            Self::Subtract => a.minus(b),
            Self::Multiply => a.times(b),
            Self::Remainder => a.remainder(b),
            Self::Divide => None,
        };
        result.map(Datum::Decimal)
    }

    fn of_floats(self, a: f64, b: f64) -> Option<Datum<'static>> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        result.is_finite().then_some(Datum::Float(result))
    }

    /// Dates are counted in days. `None` if this is not such arithmetic.
    #[inline]
    fn of_dates(self, left: Datum, right: Datum) -> Option<Datum<'static>> {
        let (date, other, sign) = match (self, left, right) {
            (Self::Add, Datum::Time(date), other) | (Self::Add, other, Datum::Time(date)) => {
                (date, other, 1)
            }
            (Self::Subtract, Datum::Time(date), other) => (date, other, -1),
            (Self::Subtract, Datum::Null, Datum::Time(_)) => return Some(Datum::Null),
            _ => return None,
        };
        match (other, other.spelling()) {
            _ if !date.is_date() => None,
            (Datum::Time(start), _) if start.is_date() && sign < 0 => {
                Some(Datum::Int(start.until(date, DatePart::Day)))
            }
            (_, Spelling::Missing) => Some(Datum::Null),
            (_, Spelling::Number(Number::Int(days))) => date
                .plus(Interval::of(days as f64, DatePart::Day)?, sign)?
                .to_date()
                .map(Datum::Time),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// `None` is NULL.
    #[inline]
    pub fn apply(self, left: Datum, right: Datum) -> Result<Option<bool>, Fault> {
        let order = match (left, right) {
            (Datum::Int(left), Datum::Int(right)) => Some(left.cmp(&right)),
            _ => self.order(left, right)?,
        };
        Ok(order.map(|order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }))
    }

    fn order(self, left: Datum, right: Datum) -> Result<Option<Ordering>, Fault> {
        use Datum::{Json, Null, Numeral, Text, Time};
        match (left, right) {
            (Null, _) | (_, Null) => return Ok(None),
            (Time(_), _) | (_, Time(_)) => {
                return Ok(time_of(left)?.zip(time_of(right)?).map(|(a, b)| a.compare(b)));
            }
            (Text(a) | Numeral(a, _) | Json(a), Text(b) | Numeral(b, _) | Json(b)) => {
                // Equality stays exact, since `007` and `7` may be two ids.
                return match self {
                    Self::Equal | Self::NotEqual => Ok(Some(a.cmp(b))),
                    _ => order::compare((left, a), (right, b)),
                };
            }
            _ => {}
        }
        if let (Some(a), Some(b)) = (left.spelled_truth(), right.spelled_truth()) {
            return Ok(Some(a.cmp(&b)));
        }
        match (left.spelling(), right.spelling()) {
            (Spelling::Number(a), Spelling::Number(b)) => Ok(Some(a.compare(b))),
            // A word is not equal to a number, but whether it is greater has no honest answer.
            (Spelling::Other | Spelling::TooLarge, _)
            | (_, Spelling::Other | Spelling::TooLarge)
                if matches!(self, Self::Equal | Self::NotEqual) =>
            {
                Ok(Some(Ordering::Greater))
            }
            _ => left.to_number().and(right.to_number()).map(|_| None),
        }
    }
}
