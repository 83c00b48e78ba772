//! What each aggregate does with its inputs.
//!
//! Every one merges: folding two runs of inputs and [merging](Function::merge) the second into the first
//! gives what folding them all does. Windows rest on that.

use std::cmp::Ordering;

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::accumulator::decayed::Decayed;
use super::accumulator::picks::{Best, Pick};
use super::accumulator::sketches::{Cardinality, Moments, Quantiles};
use super::sums::{add_sums, add_to_mean, sum_of};
use crate::binary::Corrupt;
use crate::expr::{Datum, Decimal, Fault, Number, json, order};
use crate::time::Millis;

/// Half of what 64 bits hold, which leaves room for all rounding in adding up magnitudes.
pub const SAFE_MAGNITUDE: f64 = (1u64 << 62) as f64;

/// It is stored in a [`Recipe`](super::Recipe), so it may only gain variants at its end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Count,
    CountDistinct,
    CountBy,
    TopK(usize),
    Sum,
    Min,
    Max,
    Avg,
    Stddev,
    Variance,
    BoolAnd,
    BoolOr,
    First,
    Last,
    LastN(usize),
    Lag(usize),
    MinBy,
    MaxBy,
    /// With how many buckets it has.
    Histogram(usize),
    /// Each with its half-life.
    DecayedCount(Millis),
    DecayedSum(Millis),
    DecayedAvg(Millis),
    ApproxCountDistinct,
    ApproxPercentile(f64),
}

/// What an aggregate declares of itself. The plan chooses a state's write mode from these, and a
/// property test holds each aggregate to them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traits {
    /// It gives back some of its inputs as they came, and chooses them by their time. Only for these
    /// does the order of arrival matter, and only among events of one time.
    pub keeps_inputs: bool,
    /// Its result depends on the events' times, and on the time that it is read at.
    pub decays: bool,
    /// Its inputs are the elements of a collection, which is kept apart from the row.
    pub collects: bool,
    /// An input can be too much for it, which [`Function::overflows`] tells.
    pub can_overflow: bool,
    /// Its accumulator is a few numbers, whatever the inputs are.
    pub is_small: bool,
}

impl Function {
    #[inline]
    pub fn traits(self) -> Traits {
        let (none, small) = (Traits::default(), Traits { is_small: true, ..Traits::default() });
        match self {
            Self::CountDistinct | Self::CountBy | Self::TopK(_) => {
                Traits { collects: true, ..small }
            }
            Self::Sum | Self::Avg | Self::Stddev | Self::Variance => {
                Traits { can_overflow: true, ..small }
            }
            Self::Count | Self::BoolAnd | Self::BoolOr => small,
            Self::DecayedCount(_) => Traits { decays: true, ..small },
            Self::DecayedSum(_) | Self::DecayedAvg(_) => {
                Traits { decays: true, can_overflow: true, ..small }
            }
            Self::First
            | Self::Last
            | Self::LastN(_)
            | Self::Lag(_)
            | Self::MinBy
            | Self::MaxBy => Traits { keeps_inputs: true, ..none },
            Self::Min | Self::Max | Self::Histogram(_) => none,
            Self::ApproxCountDistinct | Self::ApproxPercentile(_) => none,
        }
    }

    /// Whether an input can be [taken back](super::Edit), with an exact result.
    pub fn retracts(self) -> bool {
        let is_approximate = matches!(self, Self::ApproxCountDistinct | Self::ApproxPercentile(_));
        let goes_by_arrival =
            self.traits().keeps_inputs && !matches!(self, Self::MinBy | Self::MaxBy);
        !is_approximate && !goes_by_arrival && !self.traits().decays
    }

    /// Whether its accumulator is all that it has, however many inputs come.
    pub fn is_in_row(self) -> bool {
        !self.traits().collects && self.list_length().is_none()
    }

    /// How many of the newest inputs it keeps, if it keeps a list of them.
    #[inline]
    pub fn list_length(self) -> Option<usize> {
        match self {
            Self::LastN(most) => Some(most),
            Self::Lag(behind) => Some(behind + 1),
            _ => None,
        }
    }

    #[inline]
    fn half_life(self) -> Option<Millis> {
        match self {
            Self::DecayedCount(it) | Self::DecayedSum(it) | Self::DecayedAvg(it) => Some(it),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn takes_numbers(self) -> bool {
        matches!(
            self,
            Self::Sum
                | Self::Avg
                | Self::Stddev
                | Self::Variance
                | Self::ApproxPercentile(_)
                | Self::Histogram(_)
        ) || self.traits().decays
    }

    /// Checks an argument and reduces it to what [`Self::add`] needs. `None` skips the event.
    #[inline]
    pub fn prepare<'a>(
        self,
        argument: Datum<'a>,
        arena: &'a Bump,
    ) -> Result<Option<Datum<'a>>, Fault> {
        let known = |datum| Some(datum).filter(|datum| !matches!(datum, Datum::Null));
        Ok(match self {
            _ if self.takes_numbers() => argument.to_number()?.map(Datum::from),
            _ if self.traits().collects => argument.to_key(arena).map(Datum::Text),
            Self::Count => known(argument).map(|_| Datum::Null),
            Self::ApproxCountDistinct => argument
                .to_key(arena)
                .map(|key| Datum::Int(xxhash_rust::xxh3::xxh3_64(key.as_bytes()) as i64)),
            Self::Min | Self::Max => known(order::extreme_of(argument)?),
            Self::BoolAnd | Self::BoolOr => {
                argument.to_truth()?.map(|truth| Datum::Int(truth.into()))
            }
            _ => known(argument),
        })
    }

    /// How far an input brings an accumulator towards overflow. None [overflows](Self::overflows) while
    /// those of all its inputs add up to less than [`SAFE_MAGNITUDE`].
    #[inline]
    pub fn magnitude(self, input: Datum) -> f64 {
        match (self, input) {
            // A decimal is too small to carry a float over, and makes a sum that need not fit 64 bits.
            (Self::Sum | Self::Avg, Datum::Decimal(_)) => 0.0,
            _ if self.traits().can_overflow => float_of(input).abs(),
            _ => 0.0,
        }
    }

    #[inline]
    pub fn overflows(self, accumulator: &Accumulator, input: Datum) -> bool {
        let next = match (self, accumulator) {
            (Self::Sum | Self::Avg, _) if matches!(input, Datum::Decimal(_)) => return false,
            (Self::Sum, _) => add_sums(accumulator, &sum_of(number_of(input))),
            (Self::Avg, _) => add_to_mean(accumulator, float_of(input), 1),
            (_, Accumulator::Moments(held)) => {
                return !held.merged(Moments::of(float_of(input))).is_finite();
            }
            (_, Accumulator::Decayed(held)) => {
                return !(held.sum.abs() + float_of(input).abs()).is_finite();
            }
            _ => return false,
        };
        match next {
            Accumulator::WholeSum(sum) => i64::try_from(sum.get()).is_err(),
            Accumulator::FloatSum { sum, .. } | Accumulator::Mean { sum, .. } => !sum.is_finite(),
            _ => false,
        }
    }

    /// Not for a function that keeps a list or [collects](Traits::collects), whose elements are kept
    /// apart, or for one that has [a second input](Self::add_by).
    #[inline]
    pub fn add(self, accumulator: &mut Accumulator, input: Datum, time: Millis) {
        use Accumulator as A;
        match (self, accumulator) {
            (Self::Count, A::Count(count)) => *count += 1,
            (Self::Sum, A::DecimalSum(sum))
                if let Datum::Decimal(more) = input
                    && let Some(next) = sum.plus(more) =>
            {
                *sum = next
            }
            (Self::Sum, sum) => *sum = add_sums(sum, &sum_of(number_of(input))),
            (Self::Avg, mean) => *mean = add_to_mean(mean, float_of(input), 1),
            (Self::Min | Self::BoolAnd, least) => keep_extreme(least, input, Ordering::Less),
            (Self::Max | Self::BoolOr, most) => keep_extreme(most, input, Ordering::Greater),
            (_, A::Moments(moments)) => **moments = moments.merged(Moments::of(float_of(input))),
            (_, A::Pick(pick)) if self.replaces(pick, time) => pick.set(input, time),
            (_, A::Pick(_)) => {}
            (_, A::Buckets(counts)) => counts[whole_of(input) as usize] += 1,
            (_, A::Decayed(held)) if let Some(half_life) = self.half_life() => {
                **held = held.merged(Decayed::of(float_of(input), time), half_life)
            }
            (_, A::Cardinality(sketch)) => sketch.add(whole_of(input)),
            (_, A::Quantiles(sketch)) => sketch.add(float_of(input)),
            (_, empty) => *empty = self.begin(input, time),
        }
    }

    /// For `min_by` and `max_by`.
    pub fn add_by(
        self,
        accumulator: &mut Accumulator,
        input: Datum,
        by: Datum,
        time: Millis,
    ) -> Result<(), Corrupt> {
        let wanted = if self == Self::MinBy { Ordering::Less } else { Ordering::Greater };
        match accumulator {
            Accumulator::Best(best) if best.loses_to(by, time, wanted)? => {
                best.by.set(by, 0);
                best.pick.set(input, time);
            }
            Accumulator::Best(_) => {}
            empty => {
                *empty = Accumulator::Best(Box::new(Best {
                    by: Pick::new(by, 0),
                    pick: Pick::new(input, time),
                }))
            }
        }
        Ok(())
    }

    /// The accumulator of a first input.
    fn begin(self, input: Datum, time: Millis) -> Accumulator {
        use Accumulator as A;
        match self {
            Self::Count => A::Count(1),
            Self::Stddev | Self::Variance => A::Moments(Box::new(Moments::of(float_of(input)))),
            Self::First | Self::Last => A::Pick(Box::new(Pick::new(input, time))),
            Self::Histogram(buckets) => {
                A::Buckets((0..buckets as u64).map(|it| (it == whole_of(input)).into()).collect())
            }
            Self::ApproxCountDistinct => {
                A::Cardinality(Box::new(Cardinality::Few(vec![whole_of(input)])))
            }
            Self::ApproxPercentile(_) => A::Quantiles(Box::new(Quantiles::of(float_of(input)))),
            _ if self.traits().decays => A::Decayed(Box::new(Decayed::of(float_of(input), time))),
            _ => unreachable!("{self:?} needs no beginning"),
        }
    }

    /// Whether an input that arrives now takes the place of `held`.
    fn replaces(self, held: &Pick, time: Millis) -> bool {
        (time < held.time) == (self == Self::First)
    }

    /// Folds in all that `later` has, as if its inputs had arrived after those of `accumulator`.
    /// Not for collections, whose elements are kept apart.
    pub fn merge(self, accumulator: &mut Accumulator, later: &Accumulator) -> Result<(), Corrupt> {
        use Accumulator as A;
        match (accumulator, later) {
            (_, A::Empty) => {}
            (empty @ A::Empty, _) => empty.clone_from(later),
            (A::Count(count), A::Count(more)) => *count += more,
            (sum, A::WholeSum(_) | A::DecimalSum(_) | A::FloatSum { .. }) => {
                *sum = add_sums(sum, later)
            }
            (mean, A::Mean { sum, count }) => *mean = add_to_mean(mean, *sum, *count),
            (extreme, _) if let Some(other) = later.extreme() => self.add(extreme, other, 0),
            (A::Pick(held), A::Pick(pick)) if self.replaces(held, pick.time) => {
                held.clone_from(pick)
            }
            (A::Pick(_), A::Pick(_)) => {}
            (held, A::Best(best)) => {
                self.add_by(held, best.pick.datum()?, best.by.datum()?, best.pick.time)?
            }
            (A::Recent(recent), A::Recent(more)) if let Some(most) = self.list_length() => {
                more.iter().for_each(|pick| recent.add(pick.clone(), most));
            }
            (A::Buckets(counts), A::Buckets(more)) => {
                counts.iter_mut().zip(more).for_each(|(count, more)| *count += more)
            }
            (A::Decayed(held), A::Decayed(more)) if let Some(half_life) = self.half_life() => {
                **held = held.merged(**more, half_life)
            }
            (A::Exact(sums), A::Exact(more)) => sums.merge(more),
            (A::Moments(moments), A::Moments(more)) => **moments = moments.merged(**more),
            (A::Cardinality(sketch), A::Cardinality(more)) => sketch.merge(more),
            (A::Quantiles(sketch), A::Quantiles(more)) => sketch.merge(more),
            _ => return Err(Corrupt),
        }
        Ok(())
    }

    /// What `accumulator` comes to at the time `at`. Not for one whose elements are kept apart and shown.
    #[inline]
    pub fn result<'a>(
        self,
        accumulator: &'a Accumulator,
        at: Millis,
        arena: &'a Bump,
    ) -> Result<Datum<'a>, Corrupt> {
        use Accumulator as A;
        // Merged floats can overflow, though no window's did.
        let float =
            |it: Option<f64>| it.filter(|it| it.is_finite()).map_or(Datum::Null, Datum::Float);
        let counts = |all: &[u64]| {
            let all = all.iter().map(|count| Datum::Int(*count as i64));
            json::written(arena, |out| json::write_array(all, out, Datum::write_json))
        };
        Ok(match (self, accumulator) {
            (_, A::Count(count)) | (Self::CountDistinct, A::Collection { len: count, .. }) => {
                Datum::Int(*count as i64)
            }
            (Self::Count | Self::CountDistinct | Self::ApproxCountDistinct, A::Empty) => {
                Datum::Int(0)
            }
            (Self::DecayedCount(_), A::Empty) => Datum::Float(0.0),
            (Self::Histogram(buckets), A::Empty) => counts(&vec![0; buckets]),
            (_, A::Empty) => Datum::Null,
            (_, A::WholeSum(sum)) => match i64::try_from(sum.get()) {
                Ok(sum) => Datum::Int(sum),
                Err(_) => Datum::Decimal(Decimal::new(sum.get(), 0).ok_or(Corrupt)?),
            },
            (_, A::DecimalSum(sum)) => Datum::Decimal(*sum),
            (_, A::FloatSum { sum, error }) => float(Some(sum + error)),
            (_, A::Mean { sum, count }) => float(Some(sum / *count as f64)),
            (Self::BoolAnd | Self::BoolOr, A::Int(truth)) => Datum::Bool(*truth == 1),
            (_, A::Int(_) | A::Decimal(_) | A::Float(_) | A::Text(_) | A::Time(_)) => {
                accumulator.extreme().ok_or(Corrupt)?
            }
            (_, A::Pick(pick)) => pick.datum()?,
            (_, A::Best(best)) => best.pick.datum()?,
            (Self::Variance, A::Moments(moments)) => float(moments.sample_variance()),
            (_, A::Moments(moments)) => float(moments.sample_variance().map(f64::sqrt)),
            (Self::Sum, A::Exact(sums)) => sums.sum().map_or(Datum::Null, Datum::from),
            (Self::Avg, A::Exact(sums)) => float(sums.mean()),
            (Self::Variance, A::Exact(sums)) => float(sums.sample_variance()),
            (_, A::Exact(sums)) => float(sums.sample_variance().map(f64::sqrt)),
            (Self::BoolAnd, A::Buckets(truths)) => Datum::Bool(truths[0] == 0),
            (Self::BoolOr, A::Buckets(truths)) => Datum::Bool(truths[1] > 0),
            (_, A::Buckets(all)) => counts(all),
            (Self::DecayedCount(half_life), A::Decayed(it)) => {
                float(Some(it.at(at, half_life).count))
            }
            (Self::DecayedSum(half_life), A::Decayed(it)) => float(Some(it.at(at, half_life).sum)),
            (_, A::Decayed(it)) => float(Some(it.sum / it.count)),
            (_, A::Cardinality(sketch)) => Datum::Int(sketch.estimate() as i64),
            (Self::ApproxPercentile(fraction), A::Quantiles(sketch)) => {
                float(sketch.percentile(fraction))
            }
            (Self::Lag(behind), A::Recent(recent)) => {
                let oldest = recent.iter().next().filter(|_| recent.iter().len() > behind);
                oldest.map_or(Ok(Datum::Null), Pick::datum)?
            }
            (_, A::Recent(recent)) => {
                let inputs: Vec<_> = recent.iter().map(Pick::datum).collect::<Result<_, _>>()?;
                json::written(arena, |out| json::write_array(inputs, out, Datum::write_json))
            }
            (_, A::Opaque(_) | A::Collection { .. } | A::Spilled(_) | A::Quantiles(_)) => {
                return Err(Corrupt);
            }
        })
    }
}

/// An input that has been made a number.
#[inline]
pub(super) fn number_of(input: Datum) -> Number {
    input.as_number().expect("the router logs only numbers for this aggregate")
}

#[inline]
fn float_of(input: Datum) -> f64 {
    number_of(input).to_float()
}

/// An input that has been made a hash or a bucket's index.
pub(super) fn whole_of(input: Datum) -> u64 {
    let Datum::Int(whole) = input else {
        unreachable!("the router logs only integers for this aggregate")
    };
    whole as u64
}

/// Keeps `input` if it lies on the `wanted` side of what is held.
#[inline]
fn keep_extreme(extreme: &mut Accumulator, input: Datum, wanted: Ordering) {
    if extreme.extreme().is_none_or(|held| order::of_extremes(input, held) == wanted) {
        *extreme = match input {
            Datum::Text(text) => Accumulator::Text(text.into()),
            Datum::Time(time) => Accumulator::Time(time),
            Datum::Int(int) => Accumulator::Int(int),
            Datum::Decimal(decimal) => Accumulator::Decimal(decimal),
            _ => Accumulator::Float(float_of(input)),
        };
    }
}
