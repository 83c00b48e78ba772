//! Sums with no rounding at all, so that taking an input out leaves what would have been without it.
//!
//! A float counts as the decimal of its shortest digits. Only a result is rounded.

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, ToPrimitive};

use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Decimal, Number};

#[derive(Debug, Clone, Default)]
pub struct ExactSums {
    pub count: u64,
    /// How many of the inputs are floats.
    floats: u64,
    /// The most decimal places that any other has had.
    places: u32,
    sum: BigDecimal,
    /// Only for a variance.
    squares: BigDecimal,
}

impl ExactSums {
    /// Below 0, `times` takes `input` out.
    pub fn add(&mut self, input: Number, times: i64, with_squares: bool) {
        let exact = match input {
            Number::Int(int) => BigDecimal::from(int),
            Number::Decimal(decimal) => {
                self.places = self.places.max(decimal.scale());
                BigDecimal::new(decimal.units().into(), decimal.scale().into())
            }
            Number::Float(float) => {
                self.floats = self.floats.saturating_add_signed(times);
                format!("{float:e}").parse().expect("a float's digits are a decimal")
            }
        };
        self.count = self.count.saturating_add_signed(times);
        let add = |sum: &mut BigDecimal, more: BigDecimal| match times {
            1 => *sum += more,
            -1 => *sum -= more,
            _ => *sum += more * BigDecimal::from(times),
        };
        if with_squares {
            add(&mut self.squares, exact.square());
        }
        add(&mut self.sum, exact);
    }

    pub fn merge(&mut self, other: &Self) {
        (self.count, self.floats) = (self.count + other.count, self.floats + other.floats);
        self.places = self.places.max(other.places);
        self.sum += &other.sum;
        self.squares += &other.squares;
    }

    /// It is a float if any input is, or if it has more digits than a decimal holds.
    pub fn sum(&self) -> Option<Number> {
        let exact = |sum: BigDecimal| {
            let (units, scale) = sum.as_bigint_and_scale();
            let whole = units.to_i64().filter(|_| scale == 0).map(Number::Int);
            whole.or_else(|| {
                Decimal::new(units.to_i128()?, scale.try_into().ok()?).map(Number::Decimal)
            })
        };
        let shortest =
            || self.sum.with_scale(self.sum.normalized().fractional_digit_count().max(0));
        let exact = (self.floats == 0)
            .then(|| exact(self.sum.with_scale(self.places.into())).or_else(|| exact(shortest())));
        exact.flatten().or_else(|| float_of(&self.sum).map(Number::Float))
    }

    pub fn mean(&self) -> Option<f64> {
        Some(float_of(&self.sum)? / self.count as f64)
    }

    pub fn sample_variance(&self) -> Option<f64> {
        let count = Some(self.count).filter(|count| *count > 1)?;
        let spread = &self.squares * BigDecimal::from(count) - self.sum.square();
        Some(float_of(&spread)? / (count as f64 * (count - 1) as f64))
    }

    pub fn heap_bytes(&self) -> usize {
        [&self.sum, &self.squares]
            .iter()
            .map(|it| it.as_bigint_and_scale().0.bits() as usize / 8 + 16)
            .sum()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        [self.count, self.floats, self.places.into()]
            .into_iter()
            .for_each(|it| out.put_unsigned(it));
        for (units, scale) in [&self.sum, &self.squares].map(BigDecimal::as_bigint_and_scale) {
            out.put_bytes(&units.to_signed_bytes_le());
            out.put_signed(scale);
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        let (count, floats, places) =
            (reader.unsigned()?, reader.unsigned()?, reader.unsigned()? as u32);
        let mut decimal =
            || Ok(BigDecimal::new(BigInt::from_signed_bytes_le(reader.bytes()?), reader.signed()?));
        Ok(Self { count, floats, places, sum: decimal()?, squares: decimal()? })
    }
}

/// The nearest float, whatever zeros the decimal ends in.
fn float_of(decimal: &BigDecimal) -> Option<f64> {
    let (units, scale) = decimal.as_bigint_and_scale();
    format!("{units}e{}", -scale).parse().ok().filter(|it: &f64| it.is_finite())
}
