//! The operator for built-in aggregates. They cannot fail halfway, so a row is changed in place, and a
//! whole run of events takes the lock once.

use std::sync::Arc;

use bumpalo::Bump;

use super::admit::{Verdict, admit};
use super::commit::{commit, defer};
use super::outcomes::Outcome;
use super::turn::{Stalled, Turn};
use super::window::Assignment;
use super::{Operator, alerts};
use crate::aggregate::{Accumulator, Aggregates, Collections, Function, Recent};
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::state::{
    CollectionStore, Located, Locked, MAX_GATHERED_BYTES, Rankings, StateWriter, Tables,
};
use crate::store::ReadError;
use crate::time::Aligned;
use crate::units::Size;

pub struct AggregateOperator {
    aggregates: Arc<Aggregates>,
    /// For the conditions of sinks, and for ranks.
    arena: Bump,
    scratch: Vec<u8>,
}

impl Operator for AggregateOperator {
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        let changed = self.aggregates.elements_changed();
        if changed > 0 || state.plan().dedup.is_some() {
            state.reserve_elements(run.len() * (changed + 1));
        }
        let (index, done_before) = (state.index, turn.events_done);
        state.write(|locked| {
            let rankings = &mut *locked.rankings.lock();
            if self.can_add_all(locked, run, rankings)? {
                return Ok(self.add_all(locked, run, index, rankings, turn)?);
            }
            for it in run {
                turn.begin_event(locked, it)?;
                if alerts::may_be_lost(locked, it, &self.aggregates, &mut self.arena) {
                    return Err(Stalled::Alert);
                }
                let Some(outcome) = self.check_and_add(locked, it, rankings)? else { break };
                turn.finish_event(index, it, outcome);
            }
            locked.tables.point = turn.point();
            Ok::<_, Stalled>(())
        })?;
        if turn.events_done == done_before {
            let outcome = self.join_sessions(state, &run[0], turn)?;
            turn.finish_event(index, &run[0], outcome);
        }
        Ok(())
    }
}

impl AggregateOperator {
    pub fn new(aggregates: Arc<Aggregates>) -> Self {
        Self { aggregates, arena: Bump::new(), scratch: Vec::new() }
    }

    /// Whether no event of `run` can stall, be refused or set a timer.
    fn can_add_all(
        &self,
        locked: &mut Locked,
        run: &[Located],
        rankings: &Rankings,
    ) -> Result<bool, Corrupt> {
        let (aggregates, tables) = (&*self.aggregates, &mut *locked.tables);
        let is_partial = |it: &Located| tables.entry(it.slot).is_partial();
        if locked.plan.is_timed()
            || aggregates.collections() > 0
            || (locked.plan.has_deletions && run.iter().any(|it| it.event.is_deletion))
            || (!rankings.is_empty() && run.iter().any(is_partial))
        {
            return Ok(false);
        }
        if aggregates.can_overflow() && tables.extent.is_safe() {
            tables.extent.add(
                run.iter().map(|it| aggregates.magnitude(it.event.input)).sum::<Result<_, _>>()?,
            );
        }
        Ok(!aggregates.can_overflow() || tables.extent.is_safe())
    }

    fn add_all(
        &mut self,
        locked: &mut Locked,
        run: &[Located],
        state: u16,
        rankings: &mut Rankings,
        turn: &mut Turn,
    ) -> Result<(), Corrupt> {
        turn.outcomes.counts[usize::from(state)].applied += run.len() as u64;
        turn.events_done += run.len();
        let (aggregates, last) = (&*self.aggregates, run.last().expect("a run is never empty"));
        let Tables { entries, elements, moment, point, .. } = &mut *locked.tables;
        (*moment, *point) = (turn.moment_of(last), turn.point());
        run.iter().try_for_each(|Located { event, slot, .. }| {
            entries.table.update(*slot, |entry| {
                entry.updated_at = moment.clock;
                if entry.is_partial() {
                    entry.defer(
                        if aggregates.follow_time() { event.time } else { 0 },
                        event.input,
                        &mut self.scratch,
                    );
                    return Ok(());
                }
                let row = entry.row_or_new(aggregates.width());
                aggregates.add(row, event.input, event.time, &mut elements.of(event.key))?;
                rankings.offer(event.key, None, aggregates, row, &mut self.arena);
                Ok(())
            })
        })
    }

    /// `None` if the event joins two sessions, which may be too slow for the lock.
    #[inline]
    fn check_and_add(
        &mut self,
        locked: &mut Locked,
        it: &Located,
        rankings: &mut Rankings,
    ) -> Result<Option<Outcome>, Stalled> {
        let (aggregates, admitted) = (&*self.aggregates, admit(locked.tables, locked.plan, it)?);
        let (input, Located { event, .. }) = (admitted.input, it);
        let is_partial = locked.tables.entry(it.slot).is_partial();
        let mut window = None;
        match admitted.verdict {
            Verdict::Delete if is_partial => return Err(Stalled::Entry),
            Verdict::Delete | Verdict::Refuse(_) => {}
            Verdict::Fold(assignment) => {
                locked.tables.extent.add(aggregates.magnitude(input)?);
                let may_overflow = aggregates.can_overflow() && !locked.tables.extent.is_safe();
                let mut skips_windows = false;
                if let Assignment::Pane(id) = assignment {
                    note_pane(locked, it, id.at, rankings);
                    (window, skips_windows) = (Some(id.at), id.skip > 0);
                }
                if is_partial && (may_overflow || skips_windows || !rankings.is_empty()) {
                    return Err(Stalled::Entry);
                }
                if is_partial {
                    let time =
                        if window.is_some() || aggregates.follow_time() { event.time } else { 0 };
                    defer(locked, it, assignment, |entry| {
                        entry.defer(time, input, &mut self.scratch)
                    });
                    return Ok(Some(Outcome::Applied));
                }
                if let Assignment::Session { joins: [_, Some(_)], .. } = assignment {
                    return Ok(None);
                }
                if (may_overflow || aggregates.collections() > 0)
                    && let [Some(row), _] = assignment.rows(locked.tables.entry(it.slot))
                {
                    if may_overflow && let Some(fault) = aggregates.refusal(row, input)? {
                        return Ok(Some(Outcome::Rejected(fault)));
                    }
                    self.require_elements(&locked.tables.elements, event.key, row, input)?;
                }
            }
        }
        let outcome = commit(locked, it, admitted, aggregates.width(), |row, elements| {
            aggregates.add(row, input, event.time, &mut elements.of(event.key))?;
            rankings.offer(event.key, window, aggregates, row, &mut self.arena);
            Ok(())
        })?;
        Ok(Some(outcome))
    }

    /// Stalls unless every element that `input` would add to `row` is in memory.
    #[inline]
    fn require_elements(
        &self,
        elements: &CollectionStore,
        key: &[u8],
        row: &[Accumulator],
        input: &[u8],
    ) -> Result<(), Stalled> {
        let mut missing = None;
        if self.aggregates.collections() > 0 && !elements.cache.is_complete {
            self.aggregates.elements(input, |column, text| {
                if let (Accumulator::Collection { id, .. }, None) = (&row[column], &missing) {
                    missing = elements.get(key, *id, text.as_bytes()).err();
                }
            })?;
        }
        missing.map_or(Ok(()), |missing| Err(missing.into()))
    }

    /// Folds an event that joins two sessions. Their rows are merged outside the lock, and of each
    /// pair of collections the smaller is added to the larger.
    fn join_sessions(
        &self,
        state: &mut StateWriter,
        it: &Located,
        turn: &Turn,
    ) -> Result<Outcome, ReadError> {
        let (aggregates, key, tables) = (&*self.aggregates, it.event.key, state.read());
        let admitted = admit(&tables, state.plan(), it).map_err(|_| Corrupt)?;
        let Verdict::Fold(assignment) = admitted.verdict else { return Err(Corrupt.into()) };
        let [Some(earlier), Some(later)] = assignment.rows(tables.entry(it.slot)) else {
            return Err(Corrupt.into());
        };
        let (mut merged, mut absorbed) = (earlier.clone(), later.clone());
        // By column: the elements with their counts, and the inputs for spilled lists.
        let (mut counts, mut lists, mut emptied) = (Vec::new(), Vec::new(), Vec::new());
        for (column, (kept, other)) in merged.iter_mut().zip(absorbed.iter_mut()).enumerate() {
            if other.collection_len() > kept.collection_len() {
                std::mem::swap(kept, other);
            }
            if kept.collection_len() == 0 {
                continue;
            }
            let is_whole = match std::mem::take(other) {
                Accumulator::Empty => true,
                Accumulator::Recent(list) => {
                    lists.push((column, *list));
                    true
                }
                other => {
                    let mut list = Recent::default();
                    let is_whole = tables.visit_elements(key, &other, |text, payload| {
                        match payload.bytes() {
                            Some(input) => list.push_element(text, input)?,
                            None => counts.push((column, Box::<str>::from(text), payload.count())),
                        }
                        Ok(())
                    })?;
                    lists.extend(aggregates.is_list(column).then_some((column, list)));
                    emptied.push(other);
                    is_whole
                }
            };
            if !is_whole {
                return Ok(Outcome::Rejected(Fault::new(format!(
                    "it joins two sessions that are too large to merge: the one with fewer elements \
                     has more than {} of them",
                    Size::of(MAX_GATHERED_BYTES)
                ))));
            }
        }
        drop(tables);
        aggregates.merge(&mut merged, &absorbed)?;
        if let Some(fault) = aggregates.refusal(&merged, admitted.input)? {
            return Ok(Outcome::Rejected(fault));
        }

        let mut needed = Vec::from_iter(counts.iter().map(|(column, text, _)| (*column, &**text)));
        aggregates.elements(admitted.input, |column, text| needed.push((column, text)))?;
        state.reserve_elements(needed.len() + 1);
        for (column, text) in needed {
            state.load_element(key, &merged[column], text.as_bytes())?;
        }
        let input = admitted.input;
        Ok(state.write(|locked| {
            locked.tables.point = turn.point().plus_events(1);
            commit(locked, it, admitted, aggregates.width(), |row, elements| {
                *row = merged;
                elements.drop_all(key, &emptied);
                for (column, text, count) in counts {
                    let is_set = aggregates.function(column) == Function::CountDistinct;
                    elements.of(key).add(&mut row[column], &text, count, is_set);
                }
                for (column, inputs) in lists {
                    aggregates.extend_list(row, column, &inputs, &mut elements.of(key))?;
                }
                aggregates.add(row, input, it.event.time, &mut elements.of(key))
            })
        })?)
    }
}

/// Tells the rankings of a pane that is the state's newest, and the span cache of one that was complete.
#[inline]
pub fn note_pane(locked: &mut Locked, it: &Located, pane: i64, rankings: &mut Rankings) {
    if pane > locked.tables.extent.newest_pane {
        locked.tables.extent.newest_pane = pane;
        rankings.open_window(pane);
    }
    let is_complete = |aligned: &Aligned| aligned.last_end_of(pane) <= it.watermark;
    if it.event.time < it.watermark && locked.plan.aligned().is_some_and(is_complete) {
        locked.rollups.forget(it.event.key);
    }
}
