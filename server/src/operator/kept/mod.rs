//! Keeps a source's input: each event is one [chunk](crate::log::Chunk), under its number.

use super::Operator;
use super::commit::change_row;
use super::outcomes::Outcome;
use super::turn::{Stalled, Turn};
use super::window::Assignment;
use crate::aggregate::Accumulator;
use crate::log::Chunk;
use crate::state::{Located, StateWriter};

pub struct KeptOperator;

impl Operator for KeptOperator {
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        for it in run {
            // Its `ttl` runs from its arrival, even once a purge has rewritten it.
            let (arrival, bytes) = (Chunk::split(it.event.input)?.0.arrival, it.event.input.into());
            state.write(|locked| {
                turn.begin_event(locked, it)?;
                change_row(locked, it, Assignment::Whole, arrival, 1, |row, _| {
                    row[0] = Accumulator::Opaque(bytes);
                    Ok(())
                })?;
                Ok::<_, Stalled>(())
            })?;
            turn.finish_event(state.index, it, Outcome::Applied);
        }
        Ok(())
    }
}
