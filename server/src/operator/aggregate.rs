//! The operator for built-in aggregates. They cannot fail halfway, so a row is changed in place, and a
//! whole run of events takes the lock once.

use std::sync::Arc;

use bumpalo::Bump;

use super::admit::{Verdict, admit};
use super::commit::commit;
use super::outcomes::Outcome;
use super::turn::{Stalled, Turn};
use super::window::Assignment;
use super::{Operator, alerts};
use crate::aggregate::{Accumulator, Aggregates, Collections, Function, Recent};
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::job::WriteMode;
use crate::state::{CollectionStore, Located, Locked, MAX_GATHERED_BYTES, StateWriter, Tables};
use crate::store::ReadError;
use crate::units::Size;

pub struct AggregateOperator {
    aggregates: Arc<Aggregates>,
    /// For the conditions of sinks.
    arena: Bump,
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
        if state.write_mode(run) != WriteMode::Checked {
            return Ok(self.add_all(state, run, turn)?);
        }
        let (index, done_before) = (state.index, turn.events_done);
        state.write(|locked| {
            for it in run {
                turn.begin_event(locked, it)?;
                if alerts::may_be_lost(locked, it, &self.aggregates, &mut self.arena) {
                    return Err(Stalled::Alert);
                }
                let Some(outcome) = self.check_and_add(locked, it)? else { break };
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
        Self { aggregates, arena: Bump::new() }
    }

    /// Adds events that can neither stall, be refused nor set a timer.
    fn add_all(
        &self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Corrupt> {
        turn.outcomes.counts[usize::from(state.index)].applied += run.len() as u64;
        turn.events_done += run.len();
        let (aggregates, last) = (&*self.aggregates, run.last().expect("a run is never empty"));
        state.write(|locked| {
            let Tables { entries, elements, moment, point, .. } = &mut *locked.tables;
            (*moment, *point) = (turn.moment_of(last), turn.point());
            let clock = moment.clock;
            run.iter().try_for_each(|Located { event, slot, .. }| {
                entries.table.update(*slot, |entry| {
                    entry.updated_at = clock;
                    if entry.is_partial() {
                        return aggregates.count_of(event.input).map(|more| entry.add_blind(more));
                    }
                    let row = entry.row_or_new(aggregates.width());
                    aggregates.add(row, event.input, event.time, &mut elements.of(event.key))
                })
            })
        })
    }

    /// `None` if the event joins two sessions, which may be too slow for the lock.
    #[inline]
    fn check_and_add(&self, locked: &mut Locked, it: &Located) -> Result<Option<Outcome>, Stalled> {
        let (aggregates, admitted) = (&*self.aggregates, admit(locked.tables, locked.plan, it)?);
        let (input, Located { event, .. }) = (admitted.input, it);
        match admitted.verdict {
            Verdict::Fold(Assignment::Session { joins: [_, Some(_)], .. }) => return Ok(None),
            Verdict::Fold(assignment) if aggregates.reads_before_adding() => {
                if let [Some(row), _] = assignment.rows(locked.tables.entry(it.slot)) {
                    if let Some(fault) = aggregates.refusal(row, input)? {
                        return Ok(Some(Outcome::Rejected(fault)));
                    }
                    self.require_elements(&locked.tables.elements, event.key, row, input)?;
                }
            }
            _ => {}
        }
        let outcome = commit(locked, it, admitted, aggregates.width(), |row, elements| {
            aggregates.add(row, input, event.time, &mut elements.of(event.key))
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
