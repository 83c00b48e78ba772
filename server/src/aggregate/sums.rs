//! Adding up. A sum is exact until a float comes into it, or it has more digits than a decimal holds.

use super::accumulator::{Accumulator, Wide};
use crate::expr::{Decimal, Number};

#[inline]
pub fn sum_of(number: Number) -> Accumulator {
    match number {
        Number::Int(int) => Accumulator::WholeSum(Wide::new(int.into())),
        Number::Decimal(decimal) => Accumulator::DecimalSum(decimal),
        Number::Float(sum) => Accumulator::FloatSum { sum, error: 0.0 },
    }
}

#[inline]
pub fn add_sums(left: &Accumulator, right: &Accumulator) -> Accumulator {
    use Accumulator::{DecimalSum, Empty, WholeSum};
    let exact = |sum: &Accumulator| match *sum {
        WholeSum(sum) => Decimal::new(sum.get(), 0),
        DecimalSum(sum) => Some(sum),
        _ => None,
    };
    match (left, right) {
        (Empty, only) => only.clone(),
        (WholeSum(left), WholeSum(right)) => WholeSum(Wide::new(left.get() + right.get())),
        _ => (exact(left).zip(exact(right)).and_then(|(left, right)| left.plus(right)))
            .map_or_else(|| add_floats(left, right), DecimalSum),
    }
}

/// With Neumaier's compensation, so that a long run does not drift.
#[inline]
fn add_floats(left: &Accumulator, right: &Accumulator) -> Accumulator {
    let floats = |sum: &Accumulator| match *sum {
        Accumulator::WholeSum(sum) => (sum.get() as f64, 0.0),
        Accumulator::DecimalSum(sum) => (sum.to_float(), 0.0),
        Accumulator::FloatSum { sum, error } => (sum, error),
        _ => (0.0, 0.0),
    };
    let ((a, a_error), (b, b_error)) = (floats(left), floats(right));
    let sum = a + b;
    let lost = if a.abs() >= b.abs() { (a - sum) + b } else { (b - sum) + a };
    Accumulator::FloatSum { sum, error: a_error + b_error + lost }
}

#[inline]
pub fn add_to_mean(mean: &Accumulator, more: f64, inputs: u64) -> Accumulator {
    match *mean {
        Accumulator::Mean { sum, count } => {
            Accumulator::Mean { sum: sum + more, count: count + inputs }
        }
        _ => Accumulator::Mean { sum: more, count: inputs },
    }
}
