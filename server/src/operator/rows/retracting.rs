//! The built-in aggregates, over rows that can be taken back.
//!
//! An event has all of a frame's edits to one key. They are worked out on copies, with whatever reads that
//! takes, and then put in under one lock. So no reader sees a row's old form gone and its new one not yet there.

use std::collections::BTreeMap;
use std::sync::Arc;

use bumpalo::Bump;

use crate::aggregate::{Aggregates, Edit};
use crate::job::RowEdit;
use crate::log::Event;
use crate::operator::aggregate::note_pane;
use crate::operator::commit::change_row;
use crate::operator::outcomes::{Late, Outcome};
use crate::operator::turn::{Stalled, Turn};
use crate::operator::window::Assignment;
use crate::operator::{Operator, alerts};
use crate::sink::Removal;
use crate::state::{CellId, Entry, Located, Locked, StateWriter};
use crate::store::ReadError;
use crate::time::Millis;

pub struct RetractingOperator {
    aggregates: Arc<Aggregates>,
    arena: Bump,
}

/// By pane, or with `None` for a state without windows: its edit, and a time that is in it.
type Edits<'a> = BTreeMap<Option<i64>, (Edit<'a>, Millis)>;

fn assignment(pane: Option<i64>) -> Assignment {
    pane.map_or(Assignment::Whole, |pane| Assignment::Pane(CellId::at(pane)))
}

impl Operator for RetractingOperator {
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        let aggregates = self.aggregates.clone();
        for it in run {
            state.write(|locked| {
                turn.begin_event(locked, it)?;
                if alerts::may_be_lost(locked, it, &aggregates, &mut self.arena) {
                    Err(Stalled::Alert)
                } else {
                    Ok(())
                }
            })?;
            let edits = work_out(&aggregates, state, it, turn)?;
            turn.events_done += 1;
            state.write(|locked| {
                locked.tables.point = turn.point();
                edits
                    .into_iter()
                    .try_for_each(|(pane, (edit, time))| self.put_in(locked, it, pane, edit, time))
            })?;
        }
        Ok(())
    }
}

/// Also brings in all that the edits need.
fn work_out<'a>(
    aggregates: &'a Aggregates,
    state: &mut StateWriter,
    it: &Located,
    turn: &mut Turn,
) -> Result<Edits<'a>, ReadError> {
    let (shared, key, mut edits) = (state.shared.clone(), it.event.key, Edits::new());
    let final_until = shared
        .plan
        .windowing
        .as_ref()
        .map_or(Millis::MIN, |windowing| windowing.settled_at(it.watermark).final_until);
    for row in RowEdit::all_in(it.event.input) {
        let row = row?;
        let (event, pane) = (
            Event { time: row.time, ..it.event },
            shared.plan.aligned().map(|it| (it, it.pane_of(row.time))),
        );
        // A pane that some window has settled on cannot change, since the others could not take rows back alone.
        if pane
            .is_some_and(|(aligned, pane)| aligned.end(aligned.windows_of(pane).0) <= final_until)
        {
            turn.outcomes.add(state.index, &event, Outcome::Late(Late::Window));
            continue;
        }
        let pane = pane.map(|(_, pane)| pane);
        if let Some(pane) = pane.filter(|_| !edits.contains_key(&pane)) {
            state.load_cell(it.slot, key, CellId::at(pane))?;
        }
        let begin = || {
            let tables = state.read();
            (
                Edit::of(
                    aggregates,
                    assignment(pane).rows(tables.entry(it.slot))[0].map(|row| &row[..]),
                ),
                row.time,
            )
        };
        edits.entry(pane).or_insert_with(begin).0.add(row.bytes, row.time, row.times)?;
        turn.outcomes.add(state.index, &event, Outcome::Applied);
    }
    state.reserve_elements(edits.values().map(|(edit, _)| edit.elements.len()).sum());
    for (edit, _) in edits.values_mut() {
        edit.rank(|collection, limit| state.read().first_elements(key, collection, limit))?;
        for (column, element) in edit.elements.keys() {
            state.load_element(key, &edit.row[*column], element)?;
        }
    }
    Ok(edits)
}

impl RetractingOperator {
    pub fn new(aggregates: Arc<Aggregates>) -> Self {
        Self { aggregates, arena: Bump::new() }
    }

    fn put_in(
        &mut self,
        locked: &mut Locked,
        it: &Located,
        pane: Option<i64>,
        edit: Edit,
        time: Millis,
    ) -> Result<(), ReadError> {
        let (key, slot, is_empty) = (it.event.key, it.slot, edit.is_empty());
        if is_empty && assignment(pane).rows(locked.tables.entry(slot))[0].is_none() {
            return Ok(());
        }
        let it = &Located { event: Event { time, ..it.event }, ..*it };
        let (rankings, clock) = (&mut *locked.rankings.lock(), locked.tables.moment.clock);
        pane.inspect(|pane| note_pane(locked, it, *pane, rankings));
        change_row(locked, it, assignment(pane), clock, edit.row.len(), |row, elements| {
            row.iter_mut().zip(edit.row).for_each(|(held, edited)| *held = edited);
            for ((column, element), change) in edit.elements {
                elements.count(key, &mut row[column], &element, change);
            }
            rankings.offer(key, pane, &self.aggregates, row, &mut self.arena);
            Ok(())
        })?;
        match pane {
            _ if !is_empty => {}
            None => locked.remove(slot, key, Removal::Deleted),
            Some(pane) => {
                let take = |entry: &mut Entry| {
                    (entry.cells_or_new().take(CellId::at(pane)), !entry.exists())
                };
                let (_, was_last) = locked.tables.entries.table.update(slot, take);
                locked.effects.removed.extend(was_last.then_some((slot, Removal::Deleted)));
            }
        }
        Ok(())
    }
}
