//! One call of an aggregate, and its input in the log.

use super::function::Function;
use crate::binary::{Corrupt, Reader};
use crate::expr::{Datum, Expr, Fault, Number, Scope, order};

/// Such as `sum(distance)`.
#[derive(Debug, Clone)]
pub struct Aggregate {
    /// The call as the job file spells it.
    pub(super) text: String,
    pub(super) function: Function,
    pub(super) input: Input,
}

/// What an aggregate takes from an event.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Input {
    /// `None` when there is nothing to evaluate or to log, as for `count(*)`.
    pub argument: Option<Expr>,
    /// For `min_by` and `max_by`. It is logged after the argument.
    pub by: Option<Expr>,
    /// For a histogram: where each bucket but the first starts.
    pub bounds: Vec<Number>,
    pub filter: Option<Expr>,
    pub keeps_nulls: bool,
}

impl Aggregate {
    /// Both must be from one compiler.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.function, &self.input) == (other.function, &other.input)
    }

    #[inline]
    pub(super) fn write_input<'a>(
        &'a self,
        scope: Scope<'_, 'a>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let Input { argument: Some(argument), by, bounds, filter, keeps_nulls } = &self.input
        else {
            return Ok(());
        };
        let input = match filter {
            Some(filter) if !filter.holds(scope)? => None,
            _ if *keeps_nulls => Some(argument.eval(scope)?),
            _ => self.function.prepare(argument.eval(scope)?, scope.arena)?,
        };
        match (input, by) {
            (Some(_), Some(by)) => match order::extreme_of(by.eval(scope)?)? {
                Datum::Null => Datum::encode(None, out),
                by => [input, Some(by)].into_iter().for_each(|it| Datum::encode(it, out)),
            },
            (Some(input), _) if !bounds.is_empty() => {
                let bucket =
                    bounds.partition_point(|bound| order::rank((*bound).into(), input).is_le());
                Datum::encode(Some(Datum::Int(bucket as i64)), out);
            }
            _ => Datum::encode(input, out),
        }
        Ok(())
    }

    /// `None` if this aggregate skips the event. Otherwise [`Self::read_by`] comes next.
    #[inline]
    pub(super) fn read_input<'a>(
        &self,
        inputs: &mut Reader<'a>,
    ) -> Result<Option<Datum<'a>>, Corrupt> {
        if self.input.argument.is_some() { Datum::decode(inputs) } else { Ok(Some(Datum::Null)) }
    }

    #[inline]
    pub(super) fn read_by<'a>(
        &self,
        inputs: &mut Reader<'a>,
    ) -> Result<Option<Datum<'a>>, Corrupt> {
        if self.input.by.is_some() { Datum::decode(inputs) } else { Ok(None) }
    }

    #[cold]
    pub(super) fn blame(&self, fault: &Fault) -> Fault {
        Fault::new(format!("{}: {fault}", self.text))
    }
}
