//! A table: each record replaces or deletes the row of its key.
//!
//! With event time, a delete leaves its time among the key's event ids, so that an older record which comes
//! after it cannot bring the row back.

use std::sync::Arc;

use bumpalo::Bump;

use crate::aggregate::{Accumulator, Aggregates, Pick};
use crate::binary::{Corrupt, Reader};
use crate::expr::Datum;
use crate::format::debezium::fill_unavailable;
use crate::job::{Takes, deletion};
use crate::operator::commit::change_row;
use crate::operator::outcomes::{Late, Outcome};
use crate::operator::turn::{Stalled, Turn};
use crate::operator::window::Assignment;
use crate::operator::{Operator, alerts, changes};
use crate::sink::Removal;
use crate::state::{KeyRange, Located, Locked, RUN_EVENTS, StateWriter};

/// The event id that has the time of a key's last delete.
const DELETED: &[u8] = b"";

pub struct TableOperator {
    /// `last(*)`.
    aggregates: Arc<Aggregates>,
    arena: Bump,
    /// The keys that a truncation has yet to look at.
    untruncated: KeyRange,
}

impl Operator for TableOperator {
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        let is_truncation =
            |it: &Located| it.event.is_deletion && it.event.input == deletion::TRUNCATE;
        let index = state.index;
        if is_truncation(&run[0]) {
            state.write(|locked| turn.begin_event(locked, &run[0]))?;
            self.truncate(state, turn)?;
            turn.finish_event(index, &run[0], Outcome::Applied);
            return Ok(());
        }
        state.reserve_elements(if state.plan().has_event_time { run.len() } else { 0 });
        state.write(|locked| {
            for it in run.iter().take_while(|it| !is_truncation(it)) {
                turn.begin_event(locked, it)?;
                if alerts::may_be_lost(locked, it, &self.aggregates, &mut self.arena) {
                    return Err(Stalled::Alert);
                }
                let outcome = self.apply(locked, it)?;
                turn.finish_event(index, it, outcome);
            }
            locked.tables.point = turn.point();
            Ok(())
        })
    }
}

impl TableOperator {
    pub fn new(aggregates: Arc<Aggregates>) -> Self {
        Self { aggregates, arena: Bump::new(), untruncated: KeyRange::default() }
    }

    fn apply(&mut self, locked: &mut Locked, it: &Located) -> Result<Outcome, Stalled> {
        let (key, time) = (it.event.key, it.event.time);
        let held = match locked.tables.entry(it.slot).row().map(|row| &row[0]) {
            Some(Accumulator::Pick(pick)) => Some(pick),
            _ => None,
        };
        let goes_by_time = locked.plan.has_event_time && it.event.input != deletion::ALWAYS;
        let deleted_at = if goes_by_time && held.is_none() {
            locked.tables.elements.times_of(key, DELETED)?.next()
        } else {
            None
        };
        if goes_by_time && held.map(|it| it.time).max(deleted_at) > Some(time) {
            return Ok(Outcome::Late(Late::Row));
        }
        if it.event.is_deletion {
            locked.remove(it.slot, key, Removal::Deleted);
        } else {
            let Some(Datum::Json(row)) = Datum::decode(&mut Reader::new(it.event.input))? else {
                return Err(Corrupt.into());
            };
            let old = held
                .map(|it| it.datum())
                .transpose()?
                .and_then(|it| if let Datum::Json(old) = it { Some(old) } else { None });
            let may_lack_columns = locked.plan.takes == Takes::Records { may_lack_columns: true };
            let filled = may_lack_columns.then(|| fill_unavailable(row, old)).flatten();
            let pick = Pick::new(Datum::Json(filled.as_deref().unwrap_or(row)), time);
            let (rankings, clock) = (locked.rankings, locked.tables.moment.clock);
            change_row(locked, it, Assignment::Whole, clock, 1, |row, _| {
                row[0] = Accumulator::Pick(Box::new(pick));
                rankings.lock().offer(key, None, &self.aggregates, row, &mut self.arena);
                Ok(())
            })?;
        }
        deleted_at
            .inspect(|earlier| locked.tables.elements.set_time_of(key, DELETED, *earlier, false));
        if goes_by_time && it.event.is_deletion {
            locked.tables.elements.set_time_of(key, DELETED, time, true);
        }
        Ok(Outcome::Applied)
    }

    /// Removes the rows a page at a time. After a crash it starts again, and finds those that are left.
    fn truncate(&mut self, state: &mut StateWriter, turn: &mut Turn) -> Result<(), Stalled> {
        while let page @ [.., last] =
            &state.shared.list_keys(&self.untruncated, RUN_EVENTS)?.keys[..]
        {
            for key in page.iter().map(|it| it.key.as_bytes()) {
                let slot = state.locate_key(key)?.slot;
                changes::remove_key(state, slot, key, Removal::Deleted, turn.outcomes)?;
            }
            self.untruncated.skip_past(&last.key);
            turn.timers_left = turn.timers_left.saturating_sub(page.len());
            if turn.has_outgrown(state) || turn.timers_left == 0 {
                return Err(Stalled::Pause);
            }
        }
        self.untruncated = KeyRange::default();
        Ok(())
    }
}
