//! Keeps the two sides of a join for its stage, which reads them to work out what a change to either leads to.
//!
//! ```text
//! row    what is carried of the entry, as far as it has been forwarded; the rows that are joined to it, counted
//! ```

use crate::aggregate::Accumulator;
use crate::job::RowEdit;
use crate::operator::Operator;
use crate::operator::outcomes::Outcome;
use crate::operator::turn::{Stalled, Turn};
use crate::sink::Removal;
use crate::state::{Located, StateWriter, Tables};

pub struct JoinOperator;

impl Operator for JoinOperator {
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        for it in run {
            let (key, edits) =
                (it.event.key, RowEdit::all_in(it.event.input).collect::<Result<Vec<_>, _>>()?);
            let rows =
                state.read().entry(it.slot).row().map(|row| row[1].clone()).unwrap_or_default();
            state.reserve_elements(edits.len());
            for edit in edits.iter().filter(|it| it.times != 0) {
                state.load_element(key, &rows, edit.bytes)?;
            }
            state.write(|locked| {
                let Tables { entries, elements, .. } = &mut *locked.tables;
                let is_empty = entries.table.update(it.slot, |entry| {
                    let row = entry.row_or_new(2);
                    for edit in &edits {
                        match edit.times {
                            0 if edit.bytes.is_empty() => row[0] = Accumulator::Empty,
                            0 => row[0] = Accumulator::Opaque(edit.bytes.into()),
                            _ => elements.count(key, &mut row[1], edit.bytes, edit.times),
                        }
                    }
                    row.iter().all(|it| matches!(it, Accumulator::Empty))
                });
                if is_empty {
                    locked.remove(it.slot, key, Removal::Deleted);
                }
            });
            turn.finish_event(state.index, it, Outcome::Applied);
        }
        Ok(())
    }
}
