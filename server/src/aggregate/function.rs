//! What each aggregate does with its inputs.

use std::cmp::Ordering;

use super::accumulator::{Accumulator, Pick, Wide};
use crate::binary::Corrupt;
use crate::expr::{Datum, Fault, Number};
use crate::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    Last,
}

impl Function {
    /// Checks an argument and reduces it to what [`Self::add`] needs. `None` skips the event.
    #[inline]
    pub fn prepare(self, argument: Datum<'_>) -> Result<Option<Datum<'_>>, Fault> {
        let input = match self {
            Self::Count => return Ok((argument != Datum::Null).then_some(Datum::Null)),
            Self::Sum | Self::Avg => return Ok(argument.to_number()?.map(Datum::from)),
            Self::Min | Self::Max => argument.to_number_or_text()?,
            Self::Last => argument,
        };
        Ok(Some(input).filter(|input| *input != Datum::Null))
    }

    pub fn can_overflow(self) -> bool {
        matches!(self, Self::Sum | Self::Avg)
    }

    #[inline]
    pub fn overflows(self, accumulator: &Accumulator, input: Datum) -> bool {
        let next = match self {
            Self::Sum => add_sums(accumulator, &sum_of(input)),
            Self::Avg => add_to_mean(accumulator, float_of(input), 1),
            _ => return false,
        };
        match next {
            Accumulator::WholeSum(sum) => i64::try_from(sum.get()).is_err(),
            Accumulator::FloatSum { sum, .. } | Accumulator::Mean { sum, .. } => !sum.is_finite(),
            _ => false,
        }
    }

    #[inline]
    pub fn add(self, accumulator: &mut Accumulator, input: Datum, time: Millis) {
        match (self, accumulator) {
            (Self::Count, Accumulator::Count(count)) => *count += 1,
            (Self::Count, empty) => *empty = Accumulator::Count(1),
            (Self::Sum, sum) => *sum = add_sums(sum, &sum_of(input)),
            (Self::Avg, mean) => *mean = add_to_mean(mean, float_of(input), 1),
            (Self::Min, least) => keep_extreme(least, input, Ordering::Less),
            (Self::Max, most) => keep_extreme(most, input, Ordering::Greater),
            (Self::Last, Accumulator::Pick(pick)) if time < pick.time => {}
            (Self::Last, Accumulator::Pick(pick)) => pick.set(input, time),
            (Self::Last, empty) => *empty = Accumulator::Pick(Box::new(Pick::new(input, time))),
        }
    }

    pub fn write_json(self, accumulator: &Accumulator, out: &mut Vec<u8>) -> Result<(), Corrupt> {
        let mut digits = itoa::Buffer::new();
        let result = match accumulator {
            Accumulator::Empty if self == Self::Count => Datum::Int(0),
            Accumulator::Empty => Datum::Null,
            Accumulator::Count(count) => Datum::Json(digits.format(*count)),
            Accumulator::WholeSum(sum) => Datum::Json(digits.format(sum.get())),
            Accumulator::FloatSum { sum, error } => Datum::Float(sum + error),
            Accumulator::Mean { sum, count } => Datum::Float(sum / *count as f64),
            Accumulator::Number(number) => Datum::from(*number),
            Accumulator::Text(text) => Datum::Text(text),
            Accumulator::Pick(pick) => pick.datum()?,
            Accumulator::Opaque(_) => return Err(Corrupt),
        };
        result.write_json(out);
        Ok(())
    }
}

/// An input that [`Function::prepare`] has made a number.
#[inline]
fn number_of(input: Datum) -> Number {
    match input {
        Datum::Int(int) => Number::Int(int),
        Datum::Float(float) => Number::Float(float),
        _ => unreachable!("the router logs only numbers for this aggregate"),
    }
}

#[inline]
fn float_of(input: Datum) -> f64 {
    number_of(input).to_float()
}

#[inline]
fn sum_of(input: Datum) -> Accumulator {
    match number_of(input) {
        Number::Int(int) => Accumulator::WholeSum(Wide::new(int.into())),
        Number::Float(sum) => Accumulator::FloatSum { sum, error: 0.0 },
    }
}

/// Integers stay exact. Floats use Neumaier's compensation, so a long run of cents does not drift.
#[inline]
fn add_sums(left: &Accumulator, right: &Accumulator) -> Accumulator {
    let floats = |accumulator: &Accumulator| match *accumulator {
        Accumulator::WholeSum(sum) => (sum.get() as f64, 0.0),
        Accumulator::FloatSum { sum, error } => (sum, error),
        _ => (0.0, 0.0),
    };
    match (left, right) {
        (Accumulator::WholeSum(left), Accumulator::WholeSum(right)) => {
            Accumulator::WholeSum(Wide::new(left.get() + right.get()))
        }
        (Accumulator::Empty, Accumulator::WholeSum(only)) => Accumulator::WholeSum(*only),
        _ => {
            let ((a, a_error), (b, b_error)) = (floats(left), floats(right));
            let sum = a + b;
            let lost = if a.abs() >= b.abs() { (a - sum) + b } else { (b - sum) + a };
            Accumulator::FloatSum { sum, error: a_error + b_error + lost }
        }
    }
}

#[inline]
fn add_to_mean(mean: &Accumulator, more: f64, inputs: u64) -> Accumulator {
    match *mean {
        Accumulator::Mean { sum, count } => {
            Accumulator::Mean { sum: sum + more, count: count + inputs }
        }
        _ => Accumulator::Mean { sum: more, count: inputs },
    }
}

/// Keeps `input` if it lies on the `wanted` side of what is held. Text sorts after numbers.
#[inline]
fn keep_extreme(extreme: &mut Accumulator, input: Datum, wanted: Ordering) {
    let side = match (input, &*extreme) {
        (Datum::Text(text), Accumulator::Text(held)) => text.cmp(held),
        (Datum::Text(_), Accumulator::Number(_)) => Ordering::Greater,
        (_, Accumulator::Text(_)) => Ordering::Less,
        (_, Accumulator::Number(held)) => number_of(input).compare(*held),
        _ => wanted,
    };
    if side == wanted {
        *extreme = match input {
            Datum::Text(text) => Accumulator::Text(text.into()),
            _ => Accumulator::Number(number_of(input)),
        };
    }
}
