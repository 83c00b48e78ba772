//! Turns the rows that a reader has copied into the JSON values of its answer.
//!
//! Accumulators are merged row by row. Collections are set aside instead, and then read once for all
//! the values, as a [`Union`].

use std::ops::Range;

use super::budget::{ReadBudget, ReadFailure, ReadTier, STEP_BYTES};
use super::collection::{CollectionCopy, ElementScope};
use super::selection::{self, Need, Projection, Selection};
use super::union::{PageEnd, Style, Union, UnionInput};
use crate::aggregate::{Accumulator, show_input};
use crate::binary::Corrupt;
use crate::expr::json;
use crate::job::{OperatorPlan, StatePlan};
use crate::state::entry::Row;
use crate::state::table::Weigh;
use crate::store::Snapshot;

/// A Rust job's merge decodes two values and encodes one.
const USER_MERGE_STEPS: u64 = 30;

/// A reader's copy of a row. The columns that it does not need are empty, and so are those whose
/// collections it has beside it.
pub struct RowCopy {
    pub row: Row,
    pub collections: Vec<(usize, CollectionCopy)>,
}

impl RowCopy {
    /// Stands for a row that does not count.
    pub fn unread() -> Self {
        Self { row: Row::empty(1), collections: Vec::new() }
    }
}

/// What it costs to merge `row` into another.
pub fn merge_steps(row: &Row) -> u64 {
    let base = if row.opaque().is_some() { USER_MERGE_STEPS } else { row.len() as u64 };
    base + (row.heap_bytes() / STEP_BYTES) as u64
}

/// The value of a window or a merge that has no event.
pub fn empty_value(plan: &StatePlan, selection: &Selection) -> Result<String, ReadFailure> {
    Values::new(plan, selection, None, &ReadBudget::new(&ReadTier::Unbounded), 1).write(0, None)
}

/// What a column's collections come to, by value.
enum Collected {
    Sizes(Vec<u64>),
    Texts(Vec<Vec<u8>>, PageEnd),
}

/// Some values that are made together. All cells are added before any value is written.
pub struct Values<'v> {
    plan: &'v StatePlan,
    selection: &'v Selection,
    /// It is there if any row has a collection.
    stored: Option<&'v Snapshot>,
    budget: &'v ReadBudget<'v>,
    count: usize,
    /// Each with its column.
    inputs: Vec<(usize, Vec<UnionInput>)>,
    collected: Vec<(usize, Collected)>,
}

impl<'v> Values<'v> {
    pub fn new(
        plan: &'v StatePlan,
        selection: &'v Selection,
        stored: Option<&'v Snapshot>,
        budget: &'v ReadBudget<'v>,
        count: usize,
    ) -> Self {
        Self { plan, selection, stored, budget, count, inputs: Vec::new(), collected: Vec::new() }
    }

    /// Sets a cell's collections aside for `values`, and returns the rest of its row.
    pub fn add(&mut self, RowCopy { row, collections }: RowCopy, values: Range<usize>) -> Row {
        for (column, copy) in collections.into_iter().filter(|_| !values.is_empty()) {
            let input = UnionInput { values: values.clone(), copy };
            match self.inputs.iter_mut().find(|(known, _)| *known == column) {
                Some((_, inputs)) => inputs.push(input),
                None => self.inputs.push((column, vec![input])),
            }
        }
        row
    }

    /// The one value of one row.
    pub fn only(mut self, copy: RowCopy) -> Result<String, ReadFailure> {
        let row = self.add(copy, 0..1);
        self.write(0, Some(&row))
    }

    pub fn merge(&self, merged: &mut Option<Row>, later: &Row) -> Result<(), ReadFailure> {
        match (merged.as_mut(), &self.plan.operator) {
            (None, _) => *merged = Some(later.clone()),
            (Some(row), OperatorPlan::Aggregates(aggregates)) => aggregates.merge(row, later),
            (Some(row), OperatorPlan::Fold(fold)) => {
                let value =
                    fold.merge(row.opaque().ok_or(Corrupt)?, later.opaque().ok_or(Corrupt)?)?;
                *row = Row::One(Accumulator::Opaque(value.into()));
            }
            (Some(_), OperatorPlan::Process(_) | OperatorPlan::Managed { .. }) => {
                return Err(Corrupt.into());
            }
        }
        Ok(())
    }

    /// The JSON of the value `index`, whose merged row is `row` unless it has no event.
    pub fn write(&mut self, index: usize, row: Option<&Row>) -> Result<String, ReadFailure> {
        self.collect()?;
        let (plan, selection, mut out) = (self.plan, self.selection, Vec::new());
        // What the collections give is counted already.
        let mut counted_bytes = 0;
        let mut column = |column: usize, out: &mut Vec<u8>| {
            let accumulator = row.and_then(|row| row.get(column)).unwrap_or(&Accumulator::Empty);
            self.write_column(index, column, accumulator, out).map(|bytes| counted_bytes += bytes)
        };
        match &selection.projection {
            Projection::Column(only) => column(*only, &mut out)?,
            _ if selection::names(plan).next().is_none() => column(0, &mut out)?,
            _ => {
                let mut written = Ok(());
                json::write_object(selection::names(plan).zip(0..), &mut out, |at, out| {
                    if written.is_ok() {
                        written = column(at, out);
                    }
                });
                written?;
            }
        }
        let text = |json| String::from_utf8(json).map_err(|_| Corrupt);
        if !selection.is_whole() {
            out = selection.projection.apply(text(out)?);
        }
        self.budget.answer(out.len().saturating_sub(counted_bytes))?;
        Ok(text(out)?)
    }

    fn collect(&mut self) -> Result<(), ReadFailure> {
        for (column, mut inputs) in std::mem::take(&mut self.inputs) {
            let (scope, budget) = (self.selection.scope(column), self.budget);
            let stored = self.stored.expect("a view with collections keeps its snapshot");
            inputs.iter_mut().try_for_each(|it| it.copy.finish(scope, stored, budget))?;
            let union = Union { inputs: &inputs, values: self.count, scope, stored, budget };
            let collected = match (self.style(column), self.selection.need(column)) {
                (None, _) | (_, Need::Size) => Collected::Sizes(union.sizes()?),
                (Some(style), _) => {
                    let (texts, last) = union.write(style)?;
                    Collected::Texts(texts, last)
                }
            };
            self.collected.push((column, collected));
        }
        Ok(())
    }

    /// How the collections of `column` are shown. A `last_n` has one only once it is spilled.
    fn style(&self, column: usize) -> Option<Style> {
        match &self.plan.operator {
            OperatorPlan::Aggregates(all) if all.is_list(column) => Some(Style::List(show_input)),
            _ => selection::style(self.plan, column),
        }
    }

    /// Returns how many of the bytes came from a collection.
    fn write_column(
        &mut self,
        index: usize,
        column: usize,
        accumulator: &Accumulator,
        out: &mut Vec<u8>,
    ) -> Result<usize, ReadFailure> {
        let at = self.collected.iter().position(|(known, _)| *known == column);
        let style =
            if at.is_some() { self.style(column) } else { selection::style(self.plan, column) };
        let need = self.selection.need(column);
        let (mut text, last) = match at.map(|at| &mut self.collected[at].1) {
            Some(Collected::Sizes(sizes)) => return Ok(write_count(sizes[index], out)),
            Some(Collected::Texts(texts, last)) => (std::mem::take(&mut texts[index]), last.take()),
            None => (Vec::new(), None),
        };
        let counted_bytes = text.len();
        match (need, style, accumulator, &self.plan.operator) {
            (Need::Size, _, Accumulator::Count(size), _) => return Ok(write_count(*size, out)),
            (Need::Size, ..) => return Ok(write_count(0, out)),
            // Like other aggregates, a `count_by` of no input is NULL.
            (Need::Value(ElementScope::All), Some(Style::Counts), ..) if text.is_empty() => {
                out.extend_from_slice(b"null")
            }
            (_, Some(style), ..) => {
                if text.is_empty() {
                    text.extend(style.brackets());
                }
                if let Need::Value(ElementScope::Page { .. }) = need {
                    text = selection::page_by_name(&text, last.as_deref());
                }
                if out.is_empty() { *out = text } else { out.extend(text) }
            }
            (Need::Nothing, ..) => out.extend_from_slice(b"null"),
            (.., OperatorPlan::Aggregates(aggregates)) => {
                aggregates.function(column).write_json(accumulator, out)?
            }
            (.., Accumulator::Empty, _) => out.extend_from_slice(b"null"),
            (.., Accumulator::Opaque(value), OperatorPlan::Fold(fold)) => fold.show()(value, out)?,
            (.., Accumulator::Opaque(value), OperatorPlan::Managed { show, .. }) => {
                show(value, out)?
            }
            _ => return Err(Corrupt.into()),
        }
        Ok(counted_bytes)
    }
}

/// None of it is counted yet.
fn write_count(count: u64, out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
    0
}
