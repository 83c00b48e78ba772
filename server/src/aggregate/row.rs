//! A state's value: a row of aggregates, and the fields that are worked out from it.
//!
//! `{ n = "count(*)", mean = "sum(x) / count(*)" }` has the columns `count(*)` and `sum(x)`. Its first
//! field is the first column, and its second a formula over both.

use std::sync::Arc;

use bumpalo::Bump;

use super::Collections;
use super::accumulator::Accumulator;
use super::accumulator::picks::{Pick, Recent};
use super::accumulator::spilled::add_to_list;
use super::call::Aggregate;
use super::function::Function;
use super::recipe::Recipe;
use crate::binary::{Corrupt, Reader};
use crate::expr::{Arithmetic, Datum, Expr, Fault, Scope, json};
use crate::time::Millis;

#[derive(Debug, Clone)]
pub enum Field {
    Column(usize),
    /// Its slots are the results of these columns.
    Formula(Expr, Vec<usize>),
}

impl Field {
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Column(column) => std::slice::from_ref(column),
            Self::Formula(_, columns) => columns,
        }
    }

    /// Appends a formula's value, given the results of its columns. There is no event to reject, so
    /// one that fails is NULL.
    pub fn write_formula<'a>(
        formula: &'a Expr,
        slots: &[Datum<'a>],
        arena: &'a Bump,
        out: &mut Vec<u8>,
    ) {
        formula.eval(Scope { slots, arena }).unwrap_or(Datum::Null).write_json(out);
    }
}

#[derive(Debug, Clone)]
pub struct Aggregates {
    pub(super) columns: Vec<Aggregate>,
    pub(super) fields: Vec<Field>,
    /// `None` for one field that is the whole value.
    pub(super) names: Option<Vec<String>>,
    /// What it was, if its columns have been [arranged](Self::arranged) as they are stored.
    pub(super) as_written: Option<Arc<Self>>,
    can_overflow: bool,
    decays: bool,
    keeps_inputs: bool,
    collections: usize,
    recipe: Option<Recipe>,
}

impl Aggregates {
    /// For each field: whether its numbers are floats, whatever the events have.
    pub fn float_fields(&self) -> impl Iterator<Item = bool> {
        let is_float = |column: &usize| {
            use Function::*;
            matches!(
                self.columns[*column].function,
                Avg | Stddev
                    | Variance
                    | DecayedCount(_)
                    | DecayedSum(_)
                    | DecayedAvg(_)
                    | ApproxPercentile(_)
            )
        };
        self.fields.iter().map(move |field| match field {
            Field::Column(column) => is_float(column),
            Field::Formula(Expr::Arithmetic(operator, _), columns) => {
                *operator == Arithmetic::Divide || columns.iter().any(is_float)
            }
            Field::Formula(..) => false,
        })
    }

    pub(super) fn new(
        columns: Vec<Aggregate>,
        fields: Vec<Field>,
        names: Option<Vec<String>>,
    ) -> Self {
        let traits = || columns.iter().map(|column| column.function.traits());
        let (can_overflow, decays) =
            (traits().any(|it| it.can_overflow), traits().any(|it| it.decays));
        let collections = traits().filter(|it| it.collects).count();
        let (keeps_inputs, recipe) = (traits().any(|it| it.keeps_inputs), Recipe::of(&columns));
        Self {
            columns,
            fields,
            names,
            as_written: None,
            can_overflow,
            decays,
            keeps_inputs,
            collections,
            recipe,
        }
    }

    /// Whether any of them orders or weighs its inputs by their time.
    pub fn follow_time(&self) -> bool {
        self.decays || self.keeps_inputs
    }

    /// Whether the value depends on the time that it is read at.
    #[inline]
    pub fn decay(&self) -> bool {
        self.decays
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Whether any field reads `column`. None does once an update has taken away the last, or if it is
    /// one of those that an [`Edit`](super::Edit) keeps after the value's own.
    #[inline]
    pub fn is_live(&self, column: usize) -> bool {
        if self.as_written.is_none() { column < self.width() } else { self.readers_of(column) > 0 }
    }

    pub fn readers_of(&self, column: usize) -> usize {
        self.fields.iter().flat_map(Field::columns).filter(|it| **it == column).count()
    }

    /// By field: the name of its aggregate, or nothing for a formula.
    pub fn function_names(&self) -> impl Iterator<Item = String> {
        self.fields.iter().map(|field| match field {
            Field::Column(column) => self.columns[*column]
                .text
                .split('(')
                .take(1)
                .map(|it| it.trim().to_lowercase())
                .collect(),
            Field::Formula(..) => String::new(),
        })
    }

    /// The fields of the value, if it is a table of aggregates.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().flatten().map(String::as_str)
    }

    pub fn function(&self, column: usize) -> Function {
        self.columns[column].function
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Evaluates the arguments for one event, and appends what [`Self::add`] needs of them.
    #[inline]
    pub fn write_inputs<'a>(
        &'a self,
        scope: Scope<'_, 'a>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        for column in &self.columns {
            column.write_input(scope, out).map_err(|fault| column.blame(&fault))?;
        }
        Ok(())
    }

    /// Why `row` cannot take these inputs, if it cannot. Asking first keeps an event from changing
    /// some accumulators and not the rest.
    #[inline]
    pub fn refusal(&self, row: &[Accumulator], inputs: &[u8]) -> Result<Option<Fault>, Corrupt> {
        if self.can_overflow {
            let mut inputs = Reader::new(inputs);
            for (column, accumulator) in self.columns.iter().zip(row) {
                let Some(input) = column.read_input(&mut inputs)? else { continue };
                column.read_by(&mut inputs)?;
                if column.function.overflows(accumulator, input) {
                    return Ok(Some(column.blame(&input.fault("would overflow it"))));
                }
            }
        }
        Ok(None)
    }

    /// The sum of each column's [`Function::magnitude`].
    #[inline]
    pub fn magnitude(&self, inputs: &[u8]) -> Result<f64, Corrupt> {
        let (mut inputs, mut sum) = (Reader::new(inputs), 0.0);
        for column in self.columns.iter().filter(|_| self.can_overflow) {
            let Some(input) = column.read_input(&mut inputs)? else { continue };
            column.read_by(&mut inputs)?;
            sum += column.function.magnitude(input);
        }
        Ok(sum)
    }

    pub fn can_overflow(&self) -> bool {
        self.can_overflow
    }

    /// It has one if all of its value is in its row.
    #[inline]
    pub fn recipe(&self) -> Option<&Recipe> {
        self.recipe.as_ref()
    }

    /// Whether a row has only a few numbers, whatever the events are.
    pub fn are_small(&self) -> bool {
        self.columns.iter().all(|column| column.function.traits().is_small)
    }

    /// Whether the aggregate in `column` keeps a list, whose elements are its inputs.
    pub fn is_list(&self, column: usize) -> bool {
        self.function(column).list_length().is_some()
    }

    /// How many elements an event can change.
    pub fn elements_changed(&self) -> usize {
        self.collections + 2 * (0..self.width()).filter(|column| self.is_list(*column)).count()
    }

    /// How many of the aggregates keep a collection.
    pub fn collections(&self) -> usize {
        self.collections
    }

    /// Shows `visit` each element that these inputs would add, with the column of its collection.
    pub fn elements<'a>(
        &self,
        inputs: &'a [u8],
        mut visit: impl FnMut(usize, &'a str),
    ) -> Result<(), Corrupt> {
        let mut inputs = Reader::new(inputs);
        for (index, column) in self.columns.iter().enumerate() {
            let Some(input) = column.read_input(&mut inputs)? else { continue };
            column.read_by(&mut inputs)?;
            if let Datum::Text(element) = input
                && column.function.traits().collects
            {
                visit(index, element);
            }
        }
        Ok(())
    }

    /// Folds in an event that [`Self::refusal`] has passed.
    #[inline]
    pub fn add(
        &self,
        row: &mut [Accumulator],
        inputs: &[u8],
        time: Millis,
        collections: &mut impl Collections,
    ) -> Result<(), Corrupt> {
        let mut inputs = Reader::new(inputs);
        for (column, accumulator) in self.columns.iter().zip(row) {
            match (column.function, column.read_input(&mut inputs)?) {
                (_, None) => {}
                (function, Some(Datum::Text(element))) if function.traits().collects => {
                    collections.add(accumulator, element, 1, function == Function::CountDistinct);
                }
                (function, Some(input)) if let Some(by) = column.read_by(&mut inputs)? => {
                    function.add_by(accumulator, input, by, time)?;
                }
                (function, Some(input)) if let Some(most) = function.list_length() => {
                    add_to_list(accumulator, Pick::new(input, time), most, collections);
                }
                (function, Some(input)) => function.add(accumulator, input, time),
            }
        }
        Ok(())
    }

    /// Adds all of `inputs` to the list in `column`, which may be spilled.
    pub fn extend_list(
        &self,
        row: &mut [Accumulator],
        column: usize,
        inputs: &Recent,
        collections: &mut impl Collections,
    ) -> Result<(), Corrupt> {
        let most = self.function(column).list_length().ok_or(Corrupt)?;
        for pick in inputs.iter() {
            add_to_list(&mut row[column], Pick::new(pick.datum()?, pick.time), most, collections);
        }
        Ok(())
    }

    /// See [`Function::merge`].
    pub fn merge(&self, row: &mut [Accumulator], later: &[Accumulator]) -> Result<(), Corrupt> {
        let mut cells = self.columns.iter().zip(row).zip(later);
        cells.try_for_each(|((column, accumulator), later)| {
            column.function.merge(accumulator, later)
        })
    }

    /// One field of the value of `row` at the time `at`. `None` if it shows elements that are kept apart.
    pub fn field_of<'a>(
        &'a self,
        row: &'a [Accumulator],
        field: usize,
        at: Millis,
        arena: &'a Bump,
    ) -> Option<Datum<'a>> {
        let result =
            |column: &usize| self.function(*column).result(row.get(*column)?, at, arena).ok();
        match &self.fields[field] {
            Field::Column(column) => result(column),
            Field::Formula(formula, columns) => {
                let slots = arena
                    .alloc_slice_try_fill_iter(columns.iter().map(|it| result(it).ok_or(())))
                    .ok()?;
                Some(formula.eval(Scope { slots, arena }).unwrap_or(Datum::Null))
            }
        }
    }

    /// Appends the value of `row` at the time `at`. None of its elements may be kept apart.
    pub fn write_json(
        &self,
        row: &[Accumulator],
        at: Millis,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let arena = Bump::new();
        let result = |column: &usize| {
            self.function(*column).result(row.get(*column).ok_or(Corrupt)?, at, &arena)
        };
        let write = |field: &Field, out: &mut _| match field {
            Field::Column(column) => result(column).map(|it| it.write_json(out)),
            Field::Formula(formula, columns) => {
                let slots: Vec<_> = columns.iter().map(result).collect::<Result<_, _>>()?;
                Field::write_formula(formula, &slots, &arena, out);
                Ok(())
            }
        };
        if self.names.is_none() {
            return write(&self.fields[0], out);
        }
        let mut written = Ok(());
        json::write_object(self.names().zip(&self.fields), out, |field, out| {
            written = written.and(write(field, out))
        });
        written
    }
}
