//! All the operators of one partition, which take each frame in the order of their states.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate::AggregateOperator;
use super::kept::KeptOperator;
use super::outcomes::Outcomes;
use super::rows::{JoinOperator, RetractingOperator, TableOperator};
use super::turn::{Flow, FrameContext, Stalled, Turn};
use super::user::{Fold, Managed, Process};
use super::{Operator, alerts, changes, timers};
use crate::disk::DiskError;
use crate::expr::Fault;
use crate::job::{OperatorPlan, StateId, StatePlan, Takes, WriteMode};
use crate::log::{Erasure, Events, Point};
use crate::sink::Removal;
use crate::state::{
    Changelog, GROWTH_BYTES_AT_ONCE, Located, RUN_EVENTS, State, StateWriter, Watchers,
};
use crate::store::{ReadError, Snapshot, Store, Writer};
use crate::time::{Horizon, Millis, Moment};

/// One frame can make any number of timers due. After this many the task gets its turn back, to
/// serve its other partitions and to checkpoint if memory is short.
const TIMERS_AT_ONCE: usize = 2048;

/// How far into a frame the operators have come. A checkpoint can fall here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FrameProgress {
    state: usize,
    events: usize,
}

/// Dropping it closes the process functions.
pub struct Operators {
    /// Both are by state index.
    states: Vec<StateWriter>,
    operators: Vec<Box<dyn Operator>>,
}

fn operator_for(plan: &StatePlan) -> Box<dyn Operator> {
    match &plan.operator {
        OperatorPlan::Join => Box::new(JoinOperator),
        OperatorPlan::Kept => Box::new(KeptOperator),
        OperatorPlan::Aggregates(all) if plan.takes == Takes::Edits => {
            Box::new(RetractingOperator::new(all.clone()))
        }
        OperatorPlan::Aggregates(all) if plan.is_table() => {
            Box::new(TableOperator::new(all.clone()))
        }
        OperatorPlan::Aggregates(aggregates) => {
            Box::new(AggregateOperator::new(aggregates.clone()))
        }
        OperatorPlan::Fold(fold) => Box::new(Fold(fold.clone())),
        OperatorPlan::Process(factory) => Box::new(Process::new(factory.clone())),
        OperatorPlan::Managed { .. } => Box::new(Managed),
    }
}

fn is_kept_input(state: &StateWriter) -> bool {
    matches!(state.plan().operator, OperatorPlan::Kept)
}

impl Operators {
    /// The lists are by state index.
    pub fn restore(
        plans: &[StatePlan],
        ids: &[StateId],
        moments: &[Moment],
        stored: &Snapshot,
    ) -> Result<Self, ReadError> {
        let open = |index: usize| {
            StateWriter::open(
                index as u16,
                ids[index],
                &plans[index],
                moments[index],
                stored.clone(),
            )
        };
        let mut states = (0..plans.len()).map(open).collect::<Result<Vec<_>, _>>()?;
        for index in (0..plans.len()).filter(|it| plans[*it].has_followers) {
            let edges =
                states.iter().flat_map(|it| it.plan().upstream.iter().zip(&it.shared.edges));
            let queues =
                edges.filter(|(from, _)| **from == index).map(|(_, queue)| queue.clone()).collect();
            states[index].changelog = Some(Changelog::open(ids[index], queues, stored)?);
        }
        Ok(Self { states, operators: plans.iter().map(operator_for).collect() })
    }

    /// Opens the process functions, on the thread that will call them.
    pub fn open_functions(&mut self) -> Result<(), Fault> {
        self.operators.iter_mut().try_for_each(|operator| operator.open())
    }

    pub fn close_functions(&mut self) {
        self.operators.iter_mut().for_each(|operator| operator.close());
    }

    /// By state index.
    pub fn states(&self) -> Vec<Arc<State>> {
        self.states.iter().map(|state| state.shared.clone()).collect()
    }

    /// Applies a frame's `sections`, which are in the order of their states, from `progress` on. `horizons`
    /// are by state index.
    pub fn apply<'f>(
        &mut self,
        sections: impl Iterator<Item = (usize, Events<'f>)>,
        frame: &FrameContext,
        horizons: &[Horizon],
        progress: &mut FrameProgress,
        outcomes: &mut Outcomes,
    ) -> Result<Flow, ReadError> {
        let first = progress.state;
        let mut sections = sections.skip_while(|(index, _)| *index < first).peekable();
        let (mut timers_left, mut room_bytes) = (TIMERS_AT_ONCE, GROWTH_BYTES_AT_ONCE);
        self.states.iter_mut().for_each(|state| _ = state.measure_growth());
        while let Some((earlier, [state, ..])) = self.states.split_at_mut_checked(progress.state) {
            let FrameProgress { state: index, events: events_done } = *progress;
            let events = sections.next_if(|section| section.0 == index).map(|(_, events)| events);
            let mut turn = Turn {
                frame,
                horizon: horizons[index],
                events_done,
                timers_left,
                room_bytes,
                outcomes,
                earlier,
            };
            let flow = apply_events(&mut *self.operators[index], state, events, &mut turn)?;
            state.effects.senders.iter_mut().try_for_each(|sender| sender.settle())?;
            if flow == Flow::Paused {
                progress.events = turn.events_done;
                return Ok(if turn.room_bytes == 0 { Flow::PausedForMemory } else { Flow::Paused });
            }
            (timers_left, room_bytes) = (turn.timers_left, turn.room_bytes);
            *progress = FrameProgress { state: index + 1, events: 0 };
        }
        *progress = FrameProgress::default();
        Ok(Flow::Done)
    }

    /// Removes a key, at the end of the frame that asks for it.
    pub fn erase(
        &mut self,
        erasure: &Erasure,
        states: RangeInclusive<usize>,
        point: Point,
        outcomes: &mut Outcomes,
    ) -> Result<(), ReadError> {
        let key = erasure.key.as_bytes();
        for state in &mut self.states[states] {
            if state.plan().write_mode() != WriteMode::Never {
                let slot = state.locate_key(key)?.slot;
                state.write(|locked| locked.tables.point = locked.tables.point.max(point));
                changes::remove_key(state, slot, key, Removal::Deleted, outcomes)?;
            }
            for sender in &mut state.effects.senders {
                sender.settle()?;
                if erasure.purges {
                    sender.outbox.note_purge();
                }
            }
        }
        Ok(())
    }

    /// Takes out of `store`, which must have all that is applied, what [`Self::erase`] leaves of a key.
    pub fn delete_remains(
        &mut self,
        erasure: &Erasure,
        states: RangeInclusive<usize>,
        store: &Store,
    ) -> Result<(), ReadError> {
        for state in &mut self.states[states] {
            let mut writer = store.begin()?;
            state.delete_remains(erasure.key.as_bytes(), &mut writer)?;
            store.commit(writer)?;
            state.saved(&store.snapshot())?;
            state.forget_remains();
        }
        Ok(())
    }

    /// Must follow each [`Self::apply`]. `watchers` are by state index.
    pub fn report_changes(&mut self, watchers: &[Arc<Watchers>]) {
        for (state, watchers) in self.states.iter_mut().zip(watchers) {
            state.report_changes(watchers);
        }
    }

    /// The clock at which something will happen if no event comes.
    pub fn next_tick(&self) -> Option<Millis> {
        // A shadow may have a clock of its own, which no tick moves. It has no reader or sink to keep up with.
        self.states
            .iter()
            .filter(|it| it.plan().shadow_of.is_none())
            .filter_map(timers::next_tick)
            .min()
    }

    pub fn memory_bytes(&self) -> usize {
        self.states.iter().map(StateWriter::memory_bytes).sum()
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        let mut in_key_order: Vec<_> = self.states.iter().collect();
        in_key_order.sort_unstable_by_key(|state| state.id);
        in_key_order.into_iter().try_for_each(|state| state.save(writer))
    }

    pub fn saved(&mut self, stored: &Snapshot) -> Result<(), ReadError> {
        self.states.iter_mut().try_for_each(|state| state.saved(stored))?;
        // It is seldom read, and would push out the keys that are.
        self.states.iter_mut().filter(|it| is_kept_input(it)).for_each(StateWriter::evict_all);
        Ok(())
    }

    pub fn evict(&mut self) {
        self.states.iter_mut().for_each(StateWriter::evict);
    }

    pub fn begin_warming(&mut self, max_bytes: usize) {
        let share = max_bytes / self.states.len();
        self.states
            .iter_mut()
            .filter(|it| !is_kept_input(it))
            .for_each(|state| state.begin_warming(share));
    }

    pub fn is_warming(&self) -> bool {
        self.states.iter().any(StateWriter::is_warming)
    }

    /// Does a bounded part of the warming, and says whether there was any. During a replay, that is only
    /// what speeds the replay up.
    pub fn warm_further(
        &mut self,
        step_bytes: usize,
        is_replaying: bool,
    ) -> Result<bool, ReadError> {
        let mut has_warmed = false;
        for state in &mut self.states {
            if state.is_warming() && (!is_replaying || state.should_warm_first()) {
                state.warm_further(step_bytes)?;
                has_warmed = true;
            }
        }
        Ok(has_warmed)
    }
}

/// Applies the rest of one state's events of a frame. Each timer fires just before the first event
/// whose moment has passed it.
fn apply_events(
    operator: &mut dyn Operator,
    state: &mut StateWriter,
    events: Option<Events>,
    turn: &mut Turn,
) -> Result<Flow, ReadError> {
    let (frame, horizon, has_event_time) = (turn.frame, turn.horizon, state.plan().has_event_time);
    if turn.events_done == 0 && operator.begin_frame(state, turn)? == Flow::Paused {
        return Ok(Flow::Paused);
    }
    if let Some(mut events) = events {
        let (mut run, mut to_skip) = (Vec::new(), turn.events_done);
        loop {
            while run.len() < RUN_EVENTS
                && let Some(mut event) = events.next()?
            {
                if event.record < frame.first_new_record {
                    continue;
                }
                if let Some(left) = to_skip.checked_sub(1) {
                    to_skip = left;
                    continue;
                }
                if !has_event_time {
                    event.time = horizon.before.clock;
                }
                let watermark = horizon.at(event.high).watermark;
                run.push(Located::new(event, watermark, frame.is_version_1));
            }
            if run.is_empty() {
                break;
            }
            let located = match state.write_mode(&run) {
                WriteMode::Never => run.len(),
                mode => state.locate(&mut run, mode)?,
            };
            state.sample_keys(&run[..located], horizon.before.clock);
            if apply_run(operator, state, &mut run[..located], turn)? == Flow::Paused {
                return Ok(Flow::Paused);
            }
            run.drain(..located);
        }
    }
    changes::flush(state, turn.outcomes)?;
    operator.on_time(state, horizon.after, turn)
}

/// Applies events whose entries are hot, and does for each whatever it stalls for.
fn apply_run(
    operator: &mut dyn Operator,
    state: &mut StateWriter,
    mut run: &mut [Located],
    turn: &mut Turn,
) -> Result<Flow, ReadError> {
    while !run.is_empty() {
        let done_before = turn.events_done;
        let noted = changes::note(state, run, turn.outcomes)?;
        let applied = operator.on_events(state, &run[..noted], turn);
        if let Err(Stalled::Failed(error)) = applied {
            return Err(*error);
        }
        if matches!(applied, Err(Stalled::Pause))
            || turn.events_done > done_before && turn.has_outgrown(state)
        {
            return Ok(Flow::Paused);
        }
        run = &mut run[turn.events_done - done_before..];
        match (applied, run.first_mut()) {
            (Err(Stalled::Timers), Some(next))
                if operator.on_time(state, turn.moment_of(next), turn)? == Flow::Paused =>
            {
                return Ok(Flow::Paused);
            }
            (Err(Stalled::Element(missing)), _) => state.fetch_element(&missing.0)?,
            (Err(Stalled::Entry), Some(next)) => _ = state.locate_key(next.event.key)?,
            (Err(Stalled::Alert), Some(next)) => {
                alerts::send(state, next.event.key)?;
                next.has_alerted = true;
            }
            (Err(Stalled::Cell(id)), Some(next)) => {
                state.load_cell(next.slot, next.event.key, id)?;
                next.has_cells = true;
            }
            (Err(Stalled::Sessions(start, end)), Some(next)) => {
                state.load_sessions(next, start, end)?;
                next.has_cells = true;
            }
            _ => {}
        }
    }
    Ok(Flow::Done)
}
