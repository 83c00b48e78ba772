//! The built-in aggregates.
//!
//! The router evaluates an [`Aggregate`]'s argument and writes it into the log. A task then folds
//! that input into an [`Accumulator`] with the aggregate's [`Function`].

mod accumulator;
mod compile;
mod function;
#[cfg(test)]
mod tests;

pub use accumulator::Accumulator;
use accumulator::picks::Pick;
pub use accumulator::picks::Recent;
use accumulator::spilled::add_to_list;
pub use accumulator::spilled::show_input;
pub use function::Function;

use crate::binary::{Corrupt, Reader};
use crate::expr::{Datum, Expr, Fault, Scope, json};
use crate::time::Millis;

/// Keeps the elements of one key's collections.
pub trait Collections {
    /// Adds `element` to the collection in `accumulator`, which is made if it is empty. A set counts
    /// each element once, however many `times` it comes.
    fn add(&mut self, accumulator: &mut Accumulator, element: &str, times: u64, is_set: bool);

    /// Sets or removes `element` without looking at what it was. The collection is made if it is empty.
    fn set(&mut self, accumulator: &mut Accumulator, element: &str, value: Option<Box<[u8]>>);
}

/// One aggregate call, such as `sum(distance)`.
#[derive(Debug, Clone)]
pub struct Aggregate {
    /// The call as the job file spells it.
    text: String,
    function: Function,
    /// `None` when there is nothing to evaluate or to log, as for `count(*)`.
    argument: Option<Expr>,
    filter: Option<Expr>,
    keeps_nulls: bool,
}

impl Aggregate {
    #[inline]
    fn write_input<'a>(&'a self, scope: Scope<'_, 'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(argument) = &self.argument else { return Ok(()) };
        let input = match &self.filter {
            Some(filter) if !filter.holds(scope)? => None,
            _ if self.keeps_nulls => Some(argument.eval(scope)?),
            _ => self.function.prepare(argument.eval(scope)?, scope.arena)?,
        };
        Datum::encode(input, out);
        Ok(())
    }

    /// `None` if this aggregate skips the event.
    #[inline]
    fn read_input<'a>(&self, inputs: &mut Reader<'a>) -> Result<Option<Datum<'a>>, Corrupt> {
        if self.argument.is_some() { Datum::decode(inputs) } else { Ok(Some(Datum::Null)) }
    }

    #[cold]
    fn blame(&self, fault: &Fault) -> Fault {
        Fault::new(format!("{}: {fault}", self.text))
    }
}

/// A state's value: one aggregate, or a table of named ones. It folds into a row that has an
/// accumulator for each.
#[derive(Debug, Clone)]
pub struct Aggregates {
    columns: Vec<Aggregate>,
    /// `None` for one aggregate whose result is the whole value.
    names: Option<Vec<String>>,
    can_overflow: bool,
    collections: usize,
}

impl Aggregates {
    pub fn new(columns: Vec<Aggregate>, names: Option<Vec<String>>) -> Self {
        let can_overflow = columns.iter().any(|column| column.function.traits().can_overflow);
        let collections = columns.iter().filter(|column| column.function.traits().collects).count();
        Self { columns, names, can_overflow, collections }
    }

    /// Whether any of them orders its inputs by their time.
    pub fn follow_time(&self) -> bool {
        self.columns.iter().any(|column| column.function.traits().keeps_inputs)
    }

    /// Each call as it was written.
    pub fn calls(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| &*column.text)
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
                if let Some(input) = column.read_input(&mut inputs)?
                    && column.function.overflows(accumulator, input)
                {
                    return Ok(Some(column.blame(&input.fault("would overflow it"))));
                }
            }
        }
        Ok(None)
    }

    /// Whether a row must be looked at before an event is added to it.
    #[inline]
    pub fn reads_before_adding(&self) -> bool {
        self.can_overflow || self.collections > 0
    }

    /// Whether the value is one count, which an event can raise without knowing it.
    pub fn add_blind(&self) -> bool {
        matches!(&self.columns[..], [only] if only.function.traits().adds_blind)
    }

    /// What an event adds to that count.
    #[inline]
    pub fn count_of(&self, inputs: &[u8]) -> Result<u64, Corrupt> {
        Ok(self.columns[0].read_input(&mut Reader::new(inputs))?.is_some().into())
    }

    /// Whether a row has only a few numbers, whatever the events are.
    pub fn are_small(&self) -> bool {
        self.columns.iter().all(|column| column.function.traits().is_small)
    }

    /// Whether the aggregate in `column` is a `last_n`, whose elements are its inputs.
    pub fn is_list(&self, column: usize) -> bool {
        matches!(self.columns[column].function, Function::LastN(_))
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
            if let Some(Datum::Text(element)) = column.read_input(&mut inputs)?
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
                (Function::LastN(most), Some(input)) => {
                    add_to_list(accumulator, Pick::new(input, time), most, collections);
                }
                (function, Some(input)) => function.add(accumulator, input, time),
            }
        }
        Ok(())
    }

    /// Adds all of `inputs` to the `last_n` in `column`, which may be spilled.
    pub fn extend_list(
        &self,
        row: &mut [Accumulator],
        column: usize,
        inputs: &Recent,
        collections: &mut impl Collections,
    ) -> Result<(), Corrupt> {
        let Function::LastN(most) = self.columns[column].function else { return Err(Corrupt) };
        for pick in inputs.iter() {
            add_to_list(&mut row[column], Pick::new(pick.datum()?, pick.time), most, collections);
        }
        Ok(())
    }

    /// See [`Function::merge`].
    pub fn merge(&self, row: &mut [Accumulator], later: &[Accumulator]) {
        for ((column, accumulator), later) in self.columns.iter().zip(row).zip(later) {
            column.function.merge(accumulator, later);
        }
    }

    /// Appends the value of `row`.
    pub fn write_json(&self, row: &[Accumulator], out: &mut Vec<u8>) -> Result<(), Corrupt> {
        let mut written = Ok(());
        let mut write = |(column, accumulator): (&Aggregate, _), out: &mut _| {
            written = written.and(column.function.write_json(accumulator, out));
        };
        let cells = self.columns.iter().zip(row);
        match self.names {
            Some(_) => json::write_object(self.names().zip(cells), out, write),
            None => cells.for_each(|cell| write(cell, out)),
        }
        written
    }
}
