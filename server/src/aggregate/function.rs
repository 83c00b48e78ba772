//! What each aggregate does with its inputs.

use std::cmp::Ordering;

use bumpalo::Bump;

use super::accumulator::picks::Pick;
use super::accumulator::sketches::{Cardinality, Moments, Quantiles};
use super::accumulator::{Accumulator, Wide};
use crate::binary::Corrupt;
use crate::expr::{Datum, Fault, Number, order};
use crate::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    CountDistinct,
    CountBy,
    Sum,
    Min,
    Max,
    Avg,
    Stddev,
    First,
    Last,
    LastN(usize),
    ApproxCountDistinct,
    ApproxPercentile(f64),
}

/// What an aggregate declares of itself. The plan chooses a state's write mode from these.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traits {
    /// It gives back some of its inputs as they came, and chooses them by their time.
    pub keeps_inputs: bool,
    /// Its inputs are the elements of a collection, which is kept apart from the row.
    pub collects: bool,
    /// An input can be too much for it, which [`Function::overflows`] tells.
    pub can_overflow: bool,
    /// Its accumulator is a few numbers, whatever the inputs are.
    pub is_small: bool,
    /// Its accumulator is a count, which an input can raise without knowing it.
    pub adds_blind: bool,
}

impl Function {
    #[inline]
    pub fn traits(self) -> Traits {
        let (none, small) = (Traits::default(), Traits { is_small: true, ..Traits::default() });
        match self {
            Self::Count => Traits { adds_blind: true, ..small },
            Self::CountDistinct | Self::CountBy => Traits { collects: true, ..small },
            Self::Sum | Self::Avg | Self::Stddev => Traits { can_overflow: true, ..small },
            Self::First | Self::Last | Self::LastN(_) => Traits { keeps_inputs: true, ..none },
            Self::Min | Self::Max | Self::ApproxCountDistinct | Self::ApproxPercentile(_) => none,
        }
    }

    /// Checks an argument and reduces it to what [`Self::add`] needs. `None` skips the event.
    #[inline]
    pub fn prepare<'a>(
        self,
        argument: Datum<'a>,
        arena: &'a Bump,
    ) -> Result<Option<Datum<'a>>, Fault> {
        let known = |datum| Some(datum).filter(|datum| *datum != Datum::Null);
        Ok(match self {
            Self::Count => known(argument).map(|_| Datum::Null),
            Self::CountDistinct | Self::CountBy => argument.to_key(arena).map(Datum::Text),
            Self::ApproxCountDistinct => argument
                .to_key(arena)
                .map(|key| Datum::Int(xxhash_rust::xxh3::xxh3_64(key.as_bytes()) as i64)),
            Self::Sum | Self::Avg | Self::Stddev | Self::ApproxPercentile(_) => {
                argument.to_number()?.map(Datum::from)
            }
            Self::Min | Self::Max => known(order::extreme_of(argument)?),
            Self::First | Self::Last | Self::LastN(_) => known(argument),
        })
    }

    #[inline]
    pub fn overflows(self, accumulator: &Accumulator, input: Datum) -> bool {
        let next = match (self, accumulator) {
            (Self::Sum, _) => add_sums(accumulator, &sum_of(input)),
            (Self::Avg, _) => add_to_mean(accumulator, float_of(input), 1),
            (Self::Stddev, Accumulator::Moments(held)) => {
                return !held.merged(Moments::of(float_of(input))).is_finite();
            }
            (Self::Stddev, _) => return false,
            _ if self.traits().can_overflow => unreachable!("{self:?} needs an arm here"),
            _ => return false,
        };
        match next {
            Accumulator::WholeSum(sum) => i64::try_from(sum.get()).is_err(),
            Accumulator::FloatSum { sum, .. } | Accumulator::Mean { sum, .. } => !sum.is_finite(),
            _ => false,
        }
    }

    /// Not for a `last_n` or a function that [collects](Traits::collects), which keep elements apart.
    #[inline]
    pub fn add(self, accumulator: &mut Accumulator, input: Datum, time: Millis) {
        use Accumulator as A;
        match (self, accumulator) {
            (Self::Count, A::Count(count)) => *count += 1,
            (Self::Sum, sum) => *sum = add_sums(sum, &sum_of(input)),
            (Self::Avg, mean) => *mean = add_to_mean(mean, float_of(input), 1),
            (Self::Min, least) => keep_extreme(least, input, Ordering::Less),
            (Self::Max, most) => keep_extreme(most, input, Ordering::Greater),
            (_, A::Moments(moments)) => **moments = moments.merged(Moments::of(float_of(input))),
            (_, A::Pick(pick)) if self.replaces(pick, time) => pick.set(input, time),
            (_, A::Pick(_)) => {}
            (_, A::Cardinality(sketch)) => sketch.add(hash_of(input)),
            (_, A::Quantiles(sketch)) => sketch.add(float_of(input)),
            (_, empty) => *empty = self.begin(input, time),
        }
    }

    /// The accumulator of a first input.
    fn begin(self, input: Datum, time: Millis) -> Accumulator {
        use Accumulator as A;
        match self {
            Self::Count => A::Count(1),
            Self::Stddev => A::Moments(Box::new(Moments::of(float_of(input)))),
            Self::First | Self::Last => A::Pick(Box::new(Pick::new(input, time))),
            Self::ApproxCountDistinct => {
                A::Cardinality(Box::new(Cardinality::Few(vec![hash_of(input)])))
            }
            Self::ApproxPercentile(_) => A::Quantiles(Box::new(Quantiles::of(float_of(input)))),
            _ => unreachable!("{self:?} needs no beginning"),
        }
    }

    /// Whether an input that arrives now takes the place of `held`.
    fn replaces(self, held: &Pick, time: Millis) -> bool {
        (time < held.time) == (self == Self::First)
    }

    /// Folds in all that `later` has, as if its inputs had arrived after those of `accumulator`.
    /// Not for collections, whose elements are kept apart.
    pub fn merge(self, accumulator: &mut Accumulator, later: &Accumulator) {
        use Accumulator as A;
        match (accumulator, later) {
            (_, A::Empty) => {}
            (empty @ A::Empty, _) => empty.clone_from(later),
            (A::Count(count), A::Count(more)) => *count += more,
            (sum, A::WholeSum(_) | A::FloatSum { .. }) => *sum = add_sums(sum, later),
            (mean, A::Mean { sum, count }) => *mean = add_to_mean(mean, *sum, *count),
            (extreme, A::Number(number)) => self.add(extreme, Datum::from(*number), 0),
            (extreme, A::Text(text)) => self.add(extreme, Datum::Text(text), 0),
            (A::Pick(held), A::Pick(pick)) if self.replaces(held, pick.time) => {
                held.clone_from(pick)
            }
            (A::Pick(_), A::Pick(_)) => {}
            (A::Recent(recent), A::Recent(more)) if let Self::LastN(most) = self => {
                more.iter().for_each(|pick| recent.add(pick.clone(), most));
            }
            (A::Moments(moments), A::Moments(more)) => **moments = moments.merged(**more),
            (A::Cardinality(sketch), A::Cardinality(more)) => sketch.merge(more),
            (A::Quantiles(sketch), A::Quantiles(more)) => sketch.merge(more),
            (held, later) => unreachable!("{self:?} cannot merge {later:?} into {held:?}"),
        }
    }

    /// Not for a `count_by` or a spilled list, whose elements are kept apart.
    pub fn write_json(self, accumulator: &Accumulator, out: &mut Vec<u8>) -> Result<(), Corrupt> {
        use Accumulator as A;
        let mut digits = itoa::Buffer::new();
        let result = match (self, accumulator) {
            (Self::Count | Self::CountDistinct | Self::ApproxCountDistinct, A::Empty) => {
                Datum::Int(0)
            }
            (_, A::Empty) => Datum::Null,
            (_, A::Count(count)) | (Self::CountDistinct, A::Collection { len: count, .. }) => {
                Datum::Json(digits.format(*count))
            }
            (_, A::WholeSum(sum)) => Datum::Json(digits.format(sum.get())),
            (_, A::FloatSum { sum, error }) => Datum::Float(sum + error),
            (_, A::Mean { sum, count }) => Datum::Float(sum / *count as f64),
            (_, A::Number(number)) => Datum::from(*number),
            (_, A::Text(text)) => Datum::Text(text),
            (_, A::Pick(pick)) => pick.datum()?,
            (_, A::Moments(moments)) => {
                moments.sample_deviation().map_or(Datum::Null, Datum::Float)
            }
            (_, A::Cardinality(sketch)) => Datum::Json(digits.format(sketch.estimate())),
            (Self::ApproxPercentile(fraction), A::Quantiles(sketch)) => {
                sketch.percentile(fraction).map_or(Datum::Null, Datum::Float)
            }
            (_, A::Recent(recent)) => {
                for (index, pick) in recent.iter().enumerate() {
                    out.push(if index == 0 { b'[' } else { b',' });
                    pick.datum()?.write_json(out);
                }
                out.push(b']');
                return Ok(());
            }
            (_, A::Opaque(_) | A::Collection { .. } | A::Spilled(_) | A::Quantiles(_)) => {
                return Err(Corrupt);
            }
        };
        result.write_json(out);
        Ok(())
    }
}

fn hash_of(input: Datum) -> u64 {
    let Datum::Int(hash) = input else {
        unreachable!("the router logs only hashes for this aggregate")
    };
    hash as u64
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
        (Datum::Text(text), Accumulator::Text(held)) => order::of_extremes(text, held),
        (Datum::Text(_), Accumulator::Number(_)) => Ordering::Greater,
        (_, Accumulator::Text(_)) => Ordering::Less,
        (_, Accumulator::Number(held)) => number_of(input).total_order(*held),
        _ => wanted,
    };
    if side == wanted {
        *extreme = match input {
            Datum::Text(text) => Accumulator::Text(text.into()),
            _ => Accumulator::Number(number_of(input)),
        };
    }
}
