//! The operator for a process function. It calls the function, and then carries out what the call did.
//!
//! The function's own state has only timers and an outbox. The states that it declares come just before
//! it in the job, and are [`Managed`].

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::aggregate::{Accumulator, Collections};
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::job::OperatorPlan;
use crate::job::user::{
    Call, Change, Effects, Instance, ProcessFactory, Stored, Timer, check_value,
};
use crate::log::Point;
use crate::operator::commit::change_row;
use crate::operator::outcomes::Outcome;
use crate::operator::turn::{Flow, Stalled, Turn};
use crate::operator::window::Assignment;
use crate::operator::{Operator, timers};
use crate::sink::{Message, Removal, Update};
use crate::state::{Action, Fired, Located, MAX_GATHERED_BYTES, Row, StateWriter, TimeDomain};
use crate::store::ReadError;
use crate::time::{Millis, Moment};
use crate::units::Size;

/// A state that a process function declares. It gets no events, and the function fires its timers.
pub struct Managed;

impl Operator for Managed {
    fn on_events(
        &mut self,
        _: &mut StateWriter,
        _: &[Located],
        _: &mut Turn,
    ) -> Result<(), Stalled> {
        Err(Corrupt.into())
    }

    fn on_time(&mut self, _: &mut StateWriter, _: Moment, _: &mut Turn) -> Result<Flow, ReadError> {
        Ok(Flow::Done)
    }
}

pub struct Process {
    factory: Arc<dyn ProcessFactory>,
    /// While it is open.
    function: Option<Box<dyn Instance>>,
}

impl Operator for Process {
    fn open(&mut self) -> Result<(), Fault> {
        self.factory.open().map(|function| self.function = Some(function))
    }

    fn close(&mut self) {
        self.function = None;
    }

    /// Keys must have expired before the function can look at them.
    fn begin_frame(&mut self, state: &mut StateWriter, turn: &mut Turn) -> Result<Flow, ReadError> {
        self.on_time(state, turn.horizon.before, turn)
    }

    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        let it = &run[0];
        state.write(|locked| turn.begin_event(locked, it))?;
        let call = Call::Event { input: it.event.input, time: it.event.time };
        let (moment, point) = (turn.moment_of(it), turn.point().plus_events(1));
        let outcome = self.call(state, it.event.key, call, moment, (point, moment.clock), turn)?;
        count_managed_growth(turn);
        turn.finish_event(state.index, it, outcome);
        Ok(())
    }

    fn on_time(
        &mut self,
        state: &mut StateWriter,
        moment: Moment,
        turn: &mut Turn,
    ) -> Result<Flow, ReadError> {
        timers::advance(state, moment, turn);
        while let Some(domain) = state.effects.timers.next_due(&moment) {
            let clock = clock_for(state, domain, &moment, turn);
            if turn.timers_left == 0 || expire_managed(clock, turn)? == Flow::Paused {
                return Ok(Flow::Paused);
            }
            turn.timers_left = turn.timers_left.saturating_sub(1);
            let Some(Fired { key, time, .. }) = state.pop_timer(domain)? else { continue };
            // How far the watermark has really come depends on how events were batched, and this does not.
            let (timer, moment) = match domain {
                TimeDomain::Clock => (Timer::ProcessingTime(time), moment),
                _ => (Timer::EventTime(time), Moment { watermark: time, ..moment }),
            };
            let (call, as_of) = (Call::Timer(timer), (turn.point(), clock));
            if let Outcome::Rejected(fault) = self.call(state, &key, call, moment, as_of, turn)? {
                turn.outcomes.reject_timer(state.index, &key, time, &fault);
            }
            count_managed_growth(turn);
            if turn.has_outgrown(state) {
                return Ok(Flow::Paused);
            }
        }
        expire_managed(moment.clock, turn)
    }
}

/// The states of the process function whose turn it is.
fn managed(earlier: &mut [StateWriter]) -> impl Iterator<Item = &mut StateWriter> {
    let all = earlier.iter_mut().rev();
    all.take_while(|state| matches!(state.plan().operator, OperatorPlan::Managed { .. }))
}

fn count_managed_growth(turn: &mut Turn) {
    let grown = managed(turn.earlier).map(StateWriter::measure_growth).sum();
    turn.room_bytes = turn.room_bytes.saturating_sub(grown);
}

/// Expires the keys of the function's states up to `clock`. So a timer sees them as they were at its
/// own time, however late it fires.
fn expire_managed(clock: Millis, turn: &mut Turn) -> Result<Flow, ReadError> {
    let (moment, mut flow) = (Moment { clock, ..turn.horizon.before }, Flow::Done);
    let mut inner = Turn { outcomes: &mut *turn.outcomes, earlier: &mut [], ..*turn };
    for state in managed(turn.earlier) {
        flow = timers::fire_due(state, moment, &mut inner)?;
        if flow == Flow::Paused {
            break;
        }
    }
    (turn.timers_left, turn.room_bytes) = (inner.timers_left, inner.room_bytes);
    Ok(flow)
}

/// The clock for the function's states, when the first timer of a queue fires.
fn clock_for(state: &StateWriter, domain: TimeDomain, moment: &Moment, turn: &Turn) -> Millis {
    let is_by_clock = domain == TimeDomain::Clock || !state.plan().has_event_time;
    let time = state.effects.timers.earliest(domain).filter(|_| is_by_clock);
    // One that was set for the past fires now.
    time.filter(|time| (turn.frame.start_clock + 1..moment.clock).contains(time))
        .unwrap_or(moment.clock)
}

impl Process {
    pub fn new(factory: Arc<dyn ProcessFactory>) -> Self {
        Self { factory, function: None }
    }

    /// Changes to states are as of `point` and `clock`.
    fn call(
        &mut self,
        own: &mut StateWriter,
        key: &[u8],
        call: Call,
        moment: Moment,
        (point, clock): (Point, Millis),
        turn: &mut Turn,
    ) -> Result<Outcome, ReadError> {
        let (function, text) =
            (self.function.as_mut().ok_or(Corrupt)?, str::from_utf8(key).map_err(|_| Corrupt)?);
        let fired = if let Call::Timer(timer) = call { Some(timer) } else { None };
        let mut stored = KeyStates { states: turn.earlier, key, error: None, fault: None };
        let effects = function.call(text, call, moment, &mut stored);
        stored.error.map_or(Ok(()), Err)?;
        let effects = match stored.fault.map_or(effects, Err).and_then(check_sizes) {
            Ok(effects) => effects,
            Err(fault) => return Ok(Outcome::Rejected(fault)),
        };
        for (state, change) in effects.changes {
            commit_change(&mut turn.earlier[state], key, change, point, clock)?;
            turn.outcomes.counts[state].applied += 1;
        }
        for (timer, is_set) in effects.timers {
            let (domain, time) = domain_of(timer);
            if !is_set {
                own.effects.timers.cancel(domain, time, key, &Action::Call);
            } else if let Some(time) =
                fired.map_or(Some(time), |fired| time_after(fired, timer, &moment))
            {
                own.effects.timers.set(domain, time, key, &Action::Call);
            }
        }
        for output in effects.outputs {
            let message = Message::new(key, None, Update::Value(output), point);
            own.effects.senders.iter().for_each(|sender| sender.outbox.push(&message));
        }
        Ok(Outcome::Applied)
    }
}

/// Changes a state that a process function manages. A reader sees all of the change or none.
fn commit_change(
    state: &mut StateWriter,
    key: &[u8],
    change: Change,
    point: Point,
    clock: Millis,
) -> Result<(), ReadError> {
    let it = state.locate_key(key)?;
    if !change.elements.is_empty() {
        state.reserve_elements(change.elements.len());
        let collection =
            accumulator_of(state, key)?.filter(|_| !change.is_cleared).unwrap_or_default();
        for text in change.elements.keys() {
            state.load_element(key, &collection, text.as_bytes())?;
        }
    }
    Ok(state.write(|locked| {
        locked.tables.point = locked.tables.point.max(point);
        if change.is_cleared {
            locked.remove(it.slot, key, Removal::Deleted);
        }
        let mut is_empty = change.value.is_none() && change.elements.is_empty();
        if !is_empty {
            change_row(locked, &it, Assignment::Whole, clock, 1, |row, elements| {
                if let Some(value) = change.value {
                    *row = Row::One(Accumulator::Opaque(value.into()));
                }
                for (text, value) in change.elements {
                    elements.of(key).set(&mut row[0], &text, value.map(Vec::into_boxed_slice));
                }
                is_empty = matches!(row[0], Accumulator::Collection { len: 0, .. });
                Ok(())
            })?;
        }
        if is_empty {
            locked.remove(it.slot, key, Removal::Deleted);
        }
        Ok::<_, Corrupt>(())
    })?)
}

/// What a managed state has for `key`.
fn accumulator_of(state: &mut StateWriter, key: &[u8]) -> Result<Option<Accumulator>, ReadError> {
    let slot = state.locate_key(key)?.slot;
    Ok(state.read().entry(slot).row().map(|row| row[0].clone()))
}

fn check_sizes(effects: Effects) -> Result<Effects, Fault> {
    for Change { value, elements, .. } in effects.changes.values() {
        elements.values().chain([value]).flatten().try_for_each(|value| check_value(value))?;
    }
    Ok(effects)
}

fn domain_of(timer: Timer) -> (TimeDomain, Millis) {
    match timer {
        Timer::EventTime(time) => (TimeDomain::Watermark, time),
        Timer::ProcessingTime(time) => (TimeDomain::Clock, time),
    }
}

/// When a timer that another timer sets is to fire, if at all. Either rule ends a chain that would
/// otherwise never end.
fn time_after(fired: Timer, set: Timer, moment: &Moment) -> Option<Millis> {
    match (fired, set) {
        (_, Timer::EventTime(time)) if moment.has_ended && time > moment.latest => None,
        (Timer::EventTime(now), Timer::EventTime(time))
        | (Timer::ProcessingTime(now), Timer::ProcessingTime(time)) => {
            Some(time.max(now.saturating_add(1)))
        }
        (Timer::EventTime(_), Timer::ProcessingTime(time)) => Some(time.max(moment.clock + 1)),
        (Timer::ProcessingTime(_), Timer::EventTime(time)) => Some(time),
    }
}

/// One key's states, for user code to read. It cannot be given an error, so the first one waits here.
struct KeyStates<'k> {
    states: &'k mut [StateWriter],
    key: &'k [u8],
    error: Option<ReadError>,
    /// Makes the call a reject, whatever it does with the empty answer that it was given.
    fault: Option<Fault>,
}

impl KeyStates<'_> {
    fn read<T: Default>(
        &mut self,
        state: usize,
        read: impl FnOnce(&mut StateWriter, &[u8], Accumulator) -> Result<T, ReadError>,
    ) -> T {
        let writer = &mut self.states[state];
        let value = accumulator_of(writer, self.key).and_then(|accumulator| {
            accumulator.map(|accumulator| read(writer, self.key, accumulator)).transpose()
        });
        value.unwrap_or_else(|error| self.error.replace(error).and(None)).unwrap_or_default()
    }
}

impl Stored for KeyStates<'_> {
    fn value(&mut self, state: usize) -> Option<Vec<u8>> {
        self.read(state, |_, _, accumulator| match accumulator {
            Accumulator::Opaque(value) => Ok(Some(value.into())),
            _ => Err(Corrupt.into()),
        })
    }

    fn element_count(&mut self, state: usize) -> u64 {
        self.read(state, |_, _, accumulator| Ok(accumulator.collection_len()))
    }

    fn element(&mut self, state: usize, text: &str) -> Option<Vec<u8>> {
        self.read(state, |writer, key, accumulator| {
            let Accumulator::Collection { id, .. } = accumulator else {
                return Err(Corrupt.into());
            };
            writer.reserve_elements(1);
            writer.load_element(key, &accumulator, text.as_bytes())?;
            let tables = writer.read();
            let payload = tables.elements.get(key, id, text.as_bytes()).map_err(|_| Corrupt)?;
            Ok(payload.bytes().map(<[u8]>::to_vec))
        })
    }

    fn elements(&mut self, state: usize) -> BTreeMap<String, Vec<u8>> {
        let (mut all, mut is_whole) = (BTreeMap::new(), true);
        self.read(state, |writer, key, accumulator| {
            is_whole = writer.read().visit_elements(key, &accumulator, |text, payload| {
                all.insert(text.to_owned(), payload.bytes().ok_or(Corrupt)?.to_vec());
                Ok(())
            })?;
            Ok(())
        });
        if !is_whole {
            self.fault = Some(Fault::new(format!(
                "state '{}' has more than {} for this key, which is too much to read whole",
                self.states[state].plan().name,
                Size::of(MAX_GATHERED_BYTES)
            )));
            all.clear();
        }
        all
    }
}
