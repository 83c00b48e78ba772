//! What it takes to fold logged inputs into a row, in a form that can be stored beside them. So the store
//! can fold them in by itself, knowing no job.

use qstate_proto::codec;

use super::accumulator::Accumulator;
use super::call::Aggregate;
use super::function::Function;
use crate::binary::{Corrupt, Reader};
use crate::expr::Datum;
use crate::time::Millis;

#[derive(Debug, Clone, Default)]
pub struct Recipe {
    /// Each with whether an event logs an input for it.
    columns: Vec<(Function, bool)>,
    encoded: Vec<u8>,
}

impl Recipe {
    /// `None` if any of them keeps elements apart from its row.
    pub(super) fn of(aggregates: &[Aggregate]) -> Option<Self> {
        let column = |Aggregate { function, input, .. }: &Aggregate| {
            function.is_in_row().then_some((*function, input.argument.is_some()))
        };
        let (columns, mut encoded) =
            (aggregates.iter().map(column).collect::<Option<_>>()?, Vec::new());
        codec::encode(&columns, &mut encoded);
        Some(Self { columns, encoded })
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        Ok(Self { columns: codec::decode(bytes).map_err(|_| Corrupt)?.0, encoded: bytes.into() })
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// The same as [`Aggregates::add`](super::Aggregates::add).
    pub fn add(&self, row: &mut [Accumulator], inputs: &[u8], time: Millis) -> Result<(), Corrupt> {
        let mut inputs = Reader::new(inputs);
        for (&(function, has_input), accumulator) in self.columns.iter().zip(row) {
            let input = if has_input { Datum::decode(&mut inputs)? } else { Some(Datum::Null) };
            match (function, input) {
                (_, None) => {}
                (Function::MinBy | Function::MaxBy, Some(input)) => function.add_by(
                    accumulator,
                    input,
                    Datum::decode(&mut inputs)?.ok_or(Corrupt)?,
                    time,
                )?,
                (_, Some(input)) => function.add(accumulator, input, time),
            }
        }
        Ok(())
    }
}
