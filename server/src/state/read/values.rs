//! Turns the rows that a reader has copied into the JSON values of its answer.
//!
//! Accumulators are merged row by row. Collections are set aside instead, and then read once for all
//! the values, as a [`Union`].

use std::ops::Range;

use bumpalo::Bump;

use super::budget::{ReadBudget, ReadFailure, ReadTier, STEP_BYTES};
use super::collection::{CollectionCopy, ElementScope};
use super::selection::{self, Need, Projection, Selection};
use super::union::{PageEnd, Style, Union, UnionInput};
use crate::aggregate::{Accumulator, Aggregates, Field, Function, show_input};
use crate::binary::Corrupt;
use crate::expr::{Datum, Expr, json};
use crate::job::{OperatorPlan, StatePlan};
use crate::state::entry::Row;
use crate::state::table::Weigh;
use crate::store::Snapshot;
use crate::time::Millis;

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
    Values::new(plan, selection, None, &ReadBudget::new(&ReadTier::Unbounded), 1).write(0, None, 0)
}

/// What a column's collections come to, by value.
enum Collected {
    Sizes(Vec<u64>),
    Texts(Vec<Vec<u8>>, PageEnd),
}

/// One of some [`Values`].
#[derive(Clone, Copy)]
struct Value<'r> {
    index: usize,
    row: Option<&'r Row>,
    at: Millis,
}

impl<'r> Value<'r> {
    fn accumulator(self, column: usize) -> &'r Accumulator {
        self.row.and_then(|row| row.get(column)).unwrap_or(&Accumulator::Empty)
    }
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
    pub fn only(mut self, copy: RowCopy, at: Millis) -> Result<String, ReadFailure> {
        let row = self.add(copy, 0..1);
        self.write(0, Some(&row), at)
    }

    pub fn merge(&self, merged: &mut Option<Row>, later: &Row) -> Result<(), ReadFailure> {
        match (merged.as_mut(), &self.plan.operator) {
            (None, _) => *merged = Some(later.clone()),
            (Some(row), OperatorPlan::Aggregates(aggregates)) => aggregates.merge(row, later)?,
            (Some(row), OperatorPlan::Fold(fold)) => {
                let value =
                    fold.merge(row.opaque().ok_or(Corrupt)?, later.opaque().ok_or(Corrupt)?)?;
                *row = Row::One(Accumulator::Opaque(value.into()));
            }
            (
                Some(_),
                OperatorPlan::Process(_)
                | OperatorPlan::Managed { .. }
                | OperatorPlan::Join
                | OperatorPlan::Kept,
            ) => {
                return Err(Corrupt.into());
            }
        }
        Ok(())
    }

    /// The JSON of the value `index` at the time `at`. Its merged row is `row`, unless it has no event.
    pub fn write(
        &mut self,
        index: usize,
        row: Option<&Row>,
        at: Millis,
    ) -> Result<String, ReadFailure> {
        self.collect()?;
        let (plan, selection, mut out) = (self.plan, self.selection, Vec::new());
        let value = Value { index, row, at };
        // What the collections give is counted already.
        let mut counted_bytes = 0;
        let mut write = |field: &Field, out: &mut Vec<u8>| match (field, plan.aggregates()) {
            (Field::Column(column), _) => {
                self.write_column(value, *column, out).map(|bytes| counted_bytes += bytes)
            }
            (Field::Formula(formula, columns), all) => {
                self.write_formula(value, all.ok_or(Corrupt)?, formula, columns, out)
            }
        };
        let fields = selection::fields(plan);
        match &selection.projection {
            Projection::Column(only) => write(&Field::Column(*only), &mut out)?,
            _ if selection::names(plan).next().is_none() => write(&fields[0], &mut out)?,
            _ => {
                let mut written = Ok(());
                json::write_object(selection::names(plan).zip(fields), &mut out, |field, out| {
                    if written.is_ok() {
                        written = write(field, out);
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

    fn write_formula(
        &self,
        value: Value,
        all: &Aggregates,
        formula: &Expr,
        columns: &[usize],
        out: &mut Vec<u8>,
    ) -> Result<(), ReadFailure> {
        // A field that was not asked for is cut out afterwards.
        if !columns
            .iter()
            .all(|it| matches!(self.selection.need(*it), Need::Value(ElementScope::All)))
        {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        let arena = Bump::new();
        let results = columns.iter().map(|column| self.result(value, all, *column, &arena));
        Field::write_formula(formula, &results.collect::<Result<Vec<_>, _>>()?, &arena, out);
        Ok(())
    }

    /// What the aggregate in `column` comes to, with all of its elements.
    fn result<'a>(
        &'a self,
        value: Value<'a>,
        all: &Aggregates,
        column: usize,
        arena: &'a Bump,
    ) -> Result<Datum<'a>, ReadFailure> {
        let function = all.function(column);
        let json = match self.collected.iter().find(|(known, _)| *known == column) {
            Some((_, Collected::Sizes(sizes))) => return Ok(Datum::Int(sizes[value.index] as i64)),
            Some((_, Collected::Texts(texts, _))) => {
                str::from_utf8(&texts[value.index]).map_err(|_| Corrupt)?
            }
            None => return Ok(function.result(value.accumulator(column), value.at, arena)?),
        };
        Ok(match (function, json) {
            (_, "") => Datum::Null,
            (Function::Lag(behind), _) => {
                let oldest = json::items(json)
                    .and_then(|all| Vec::from_iter(all).into_iter().nth_back(behind));
                oldest.map_or(Ok(Datum::Null), |it| json::datum(it, arena))?
            }
            _ => Datum::Json(json),
        })
    }

    /// Returns how many of the bytes came from a collection.
    fn write_column(
        &mut self,
        value: Value,
        column: usize,
        out: &mut Vec<u8>,
    ) -> Result<usize, ReadFailure> {
        let (index, accumulator, all) =
            (value.index, value.accumulator(column), self.plan.aggregates());
        if let Some(all) = all.filter(|all| matches!(all.function(column), Function::Lag(_))) {
            self.result(value, all, column, &Bump::new())?.write_json(out);
            return Ok(0);
        }
        let at = self.collected.iter().position(|(known, _)| *known == column);
        let style =
            if at.is_some() { self.style(column) } else { selection::style(self.plan, column) };
        let need = self.selection.need(column);
        let (mut text, last) = match at.map(|at| &mut self.collected[at].1) {
            Some(Collected::Sizes(sizes)) => return Ok(write_count(sizes[index], out)),
            Some(Collected::Texts(texts, last))
                if all.is_some_and(|it| it.readers_of(column) > 1) =>
            {
                (texts[index].clone(), last.take())
            }
            Some(Collected::Texts(texts, last)) => (std::mem::take(&mut texts[index]), last.take()),
            None => (Vec::new(), None),
        };
        let counted_bytes = text.len();
        match (need, style, accumulator, &self.plan.operator) {
            (Need::Size, _, Accumulator::Count(size), _) => return Ok(write_count(*size, out)),
            (Need::Size, ..) => return Ok(write_count(0, out)),
            // Like other aggregates, a `count_by` of no input is NULL.
            (Need::Value(ElementScope::All), Some(Style::Counts | Style::Top(_)), ..)
                if text.is_empty() =>
            {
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
            (.., OperatorPlan::Aggregates(aggregates)) => aggregates
                .function(column)
                .result(accumulator, value.at, &Bump::new())?
                .write_json(out),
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
