//! Arithmetic, comparison and casts.

use std::cmp::Ordering;

use bumpalo::Bump;

use super::number::Spelling;
use super::{Datum, Fault, Number, order};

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
        let (Some(a), Some(b)) = (left.to_number()?, right.to_number()?) else {
            return Ok(Datum::Null);
        };
        let (x, y) = (a.to_float(), b.to_float());
        let finite = |float: f64| float.is_finite().then_some(Datum::Float(float));
        let result = match (self, a, b) {
            (Self::Divide | Self::Remainder, ..) if y == 0.0 => Some(Datum::Null),
            (Self::Add, Int(a), Int(b)) => a.checked_add(b).map(Datum::Int),
            (Self::Subtract, Int(a), Int(b)) => a.checked_sub(b).map(Datum::Int),
            (Self::Multiply, Int(a), Int(b)) => a.checked_mul(b).map(Datum::Int),
            (Self::Remainder, Int(a), Int(b)) => Some(Datum::Int(a.wrapping_rem(b))),
            (Self::Add, ..) => finite(x + y),
            (Self::Subtract, ..) => finite(x - y),
            (Self::Multiply, ..) => finite(x * y),
            (Self::Divide, ..) => finite(x / y),
            (Self::Remainder, ..) => finite(x % y),
        };
        result.ok_or_else(|| {
            let arena = Bump::new();
            let [a, b] = [a, b].map(|it| Datum::from(it).to_text(&arena).unwrap_or_default());
            Fault::new(format!("arithmetic on {a} and {b} would overflow 64 bits"))
        })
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
    pub fn apply(self, left: Datum, right: Datum) -> Result<Option<bool>, Fault> {
        Ok(self.order(left, right)?.map(|order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }))
    }

    fn order(self, left: Datum, right: Datum) -> Result<Option<Ordering>, Fault> {
        use Datum::{Json, Null, Numeral, Text};
        match (left, right) {
            (Null, _) | (_, Null) => return Ok(None),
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

/// What `CAST` can make.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    Float,
    Text,
    Boolean,
}

impl Type {
    pub const NAMES: [(&str, Self); 12] = [
        ("integer", Self::Integer),
        ("int", Self::Integer),
        ("bigint", Self::Integer),
        ("double", Self::Float),
        ("real", Self::Float),
        ("float", Self::Float),
        ("double precision", Self::Float),
        ("text", Self::Text),
        ("varchar", Self::Text),
        ("string", Self::Text),
        ("boolean", Self::Boolean),
        ("bool", Self::Boolean),
    ];

    pub fn cast<'a>(self, datum: Datum<'a>, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let cast = match self {
            Self::Integer => integer(datum)?.map(Datum::Int),
            Self::Float => datum.to_number()?.map(|number| Datum::Float(number.to_float())),
            Self::Text => datum.to_text(arena).map(Datum::Text),
            Self::Boolean => datum.to_truth()?.map(Datum::Bool),
        };
        Ok(cast.unwrap_or(Datum::Null))
    }
}

/// `datum` without its fraction. `None` is NULL.
pub fn integer(datum: Datum) -> Result<Option<i64>, Fault> {
    let whole = |number| match number {
        Number::Int(int) => Ok(int),
        Number::Float(float) => {
            i64::try_from(float as i128).map_err(|_| datum.fault("does not fit in 64 bits"))
        }
    };
    datum.to_number()?.map(whole).transpose()
}
