//! The built-in aggregates.
//!
//! The router evaluates an [`Aggregate`]'s argument and writes it into the log. A task then folds
//! that input into an [`Accumulator`] with the aggregate's [`Function`].

mod accumulator;
mod compile;
mod function;

pub use accumulator::Accumulator;
pub use function::Function;

use crate::binary::{Corrupt, Reader};
use crate::expr::{Datum, Expr, Fault, Scope};
use crate::time::Millis;

/// One aggregate call, such as `sum(distance)`.
#[derive(Debug, Clone)]
pub struct Aggregate {
    /// The call as the job file spells it.
    text: String,
    function: Function,
    /// `None` when there is nothing to evaluate or to log, as for `count(*)`.
    argument: Option<Expr>,
}

impl Aggregate {
    #[inline]
    fn write_input<'a>(&'a self, scope: Scope<'_, 'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
        if let Some(argument) = &self.argument {
            Datum::encode(self.function.prepare(argument.eval(scope)?)?, out);
        }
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
}

impl Aggregates {
    pub fn new(columns: Vec<Aggregate>, names: Option<Vec<String>>) -> Self {
        let can_overflow = columns.iter().any(|column| column.function.can_overflow());
        Self { columns, names, can_overflow }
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

    /// Folds in an event that [`Self::refusal`] has passed.
    #[inline]
    pub fn add(&self, row: &mut [Accumulator], inputs: &[u8], time: Millis) -> Result<(), Corrupt> {
        let mut inputs = Reader::new(inputs);
        for (column, accumulator) in self.columns.iter().zip(row) {
            if let Some(input) = column.read_input(&mut inputs)? {
                column.function.add(accumulator, input, time);
            }
        }
        Ok(())
    }

    /// Appends the value of `row`.
    pub fn write_json(&self, row: &[Accumulator], out: &mut Vec<u8>) -> Result<(), Corrupt> {
        for (index, (column, accumulator)) in self.columns.iter().zip(row).enumerate() {
            if let Some(names) = &self.names {
                out.push(if index == 0 { b'{' } else { b',' });
                Datum::Text(&names[index]).write_json(out);
                out.push(b':');
            }
            column.function.write_json(accumulator, out)?;
        }
        if self.names.is_some() {
            out.push(b'}');
        }
        Ok(())
    }
}
