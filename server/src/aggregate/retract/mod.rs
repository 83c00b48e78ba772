//! Aggregates whose inputs can be taken back, as when a row of a table changes.
//!
//! Such a state's row has more columns than its value, which no reader looks at:
//!
//! ```text
//! row    the value's columns; how many rows have been added and not taken back; then for each `min`, `max`,
//!        `min_by` and `max_by`, a collection of all its inputs, counted and [ranked] best first
//! ```

mod ranked;

use std::collections::BTreeMap;

use super::accumulator::Accumulator;
use super::function::{Function, number_of, whole_of};
use super::row::Aggregates;
use crate::binary::{Corrupt, Reader};
use crate::expr::Datum;
use crate::time::Millis;

/// An element of a collection, and how often that has it.
pub type Element = (Box<[u8]>, u64);

/// A row as it is to become. It is worked out apart from the state, so that readers see all of it or none.
pub struct Edit<'a> {
    aggregates: &'a Aggregates,
    pub row: Vec<Accumulator>,
    /// By the column of a collection and an element: how its count is to change.
    pub elements: BTreeMap<(usize, Box<[u8]>), i64>,
}

impl Aggregates {
    /// The first call whose inputs cannot be taken back.
    pub fn cannot_retract(&self) -> Option<&str> {
        self.columns.iter().find(|it| !it.function.retracts()).map(|it| it.text.as_str())
    }

    /// Each column that has a ranked collection, with the column of that.
    fn ranked(&self) -> impl Iterator<Item = (usize, usize)> {
        let columns = (0..self.width()).filter(|column| ranked::is_for(self.function(*column)));
        columns.zip(self.width() + 1..)
    }
}

impl<'a> Edit<'a> {
    pub fn of(aggregates: &'a Aggregates, row: Option<&[Accumulator]>) -> Self {
        let empty =
            || vec![Accumulator::Empty; aggregates.width() + 1 + aggregates.ranked().count()];
        Self { aggregates, row: row.map_or_else(empty, <[_]>::to_vec), elements: BTreeMap::new() }
    }

    /// Whether every row that was added has been taken back.
    pub fn is_empty(&self) -> bool {
        !matches!(self.row[self.aggregates.width()], Accumulator::Count(1..))
    }

    /// Adds a row's `inputs` so many `times`, or below 0 takes them back.
    pub fn add(&mut self, inputs: &[u8], time: Millis, times: i64) -> Result<(), Corrupt> {
        if times < 0 && self.is_empty() {
            return Ok(());
        }
        let (all, mut inputs) = (self.aggregates, Reader::new(inputs));
        count(&mut self.row[all.width()], times);
        let mut next_ranked = all.width() + 1;
        for (index, (column, accumulator)) in all.columns.iter().zip(&mut self.row).enumerate() {
            let (function, ranked) = (column.function, next_ranked);
            next_ranked += usize::from(ranked::is_for(function));
            let Some(input) = column.read_input(&mut inputs)? else { continue };
            let element = match (function, input, column.read_by(&mut inputs)?) {
                (_, Datum::Text(text), _) if function.traits().collects => {
                    (index, text.as_bytes().into())
                }
                (.., by) if ranked::is_for(function) => {
                    (ranked, ranked::element(function, input, by, time))
                }
                _ => {
                    add_in_row(function, accumulator, input, times)?;
                    continue;
                }
            };
            *self.elements.entry(element).or_default() += times;
        }
        Ok(())
    }

    /// Finds each minimum and maximum anew. It must follow the last [`Self::add`]. `first` gives so many
    /// of the first elements that a collection has before the edit.
    pub fn rank<E: From<Corrupt>>(
        &mut self,
        mut first: impl FnMut(&Accumulator, usize) -> Result<Vec<Element>, E>,
    ) -> Result<(), E> {
        self.elements.retain(|_, change| *change != 0);
        for (column, ranked) in self.aggregates.ranked() {
            let changes =
                self.elements.range((ranked, Box::default())..(ranked + 1, Box::default()));
            if changes.clone().next().is_none() {
                continue;
            }
            let function = self.aggregates.function(column);
            let change_of =
                |element: &[u8]| self.elements.get(&(ranked, element.into())).copied().unwrap_or(0);
            let mut kept = ranked::element_in(function, &self.row[column])?;
            if kept.as_deref().is_some_and(|best| change_of(best) < 0) {
                let losses = changes.clone().filter(|(_, change)| **change < 0).count();
                let mut held = first(&self.row[ranked], losses + 1)?.into_iter();
                kept = held
                    .find(|(element, count)| count.saturating_add_signed(change_of(element)) > 0)
                    .map(|it| it.0);
            }
            let added = changes
                .clone()
                .find(|(_, change)| **change > 0)
                .map(|((_, element), _)| &**element);
            let best = kept.as_deref().into_iter().chain(added).min();
            self.row[column] =
                best.map_or(Ok(Accumulator::Empty), |best| ranked::accumulator_of(function, best))?;
        }
        Ok(())
    }
}

fn count(accumulator: &mut Accumulator, times: i64) {
    let held = if let Accumulator::Count(held) = accumulator { *held } else { 0 };
    *accumulator = Accumulator::Count(held.saturating_add_signed(times));
}

/// An accumulator whose last input is taken back is empty again.
fn add_in_row(
    function: Function,
    accumulator: &mut Accumulator,
    input: Datum,
    times: i64,
) -> Result<(), Corrupt> {
    use Accumulator as A;
    if let A::Empty = accumulator {
        *accumulator = match function {
            Function::Count => A::Count(0),
            Function::BoolAnd | Function::BoolOr => A::Buckets([0; 2].into()),
            Function::Histogram(buckets) => A::Buckets(vec![0; buckets].into()),
            _ => A::Exact(Box::default()),
        };
    }
    let is_empty = match accumulator {
        A::Count(_) => {
            count(accumulator, times);
            false
        }
        A::Buckets(counts) => {
            let count = counts.get_mut(whole_of(input) as usize).ok_or(Corrupt)?;
            *count = count.saturating_add_signed(times);
            counts.iter().all(|it| *it == 0)
        }
        A::Exact(sums) => {
            sums.add(
                number_of(input),
                times,
                matches!(function, Function::Stddev | Function::Variance),
            );
            sums.count == 0
        }
        _ => return Err(Corrupt),
    };
    if is_empty {
        *accumulator = A::Empty;
    }
    Ok(())
}
