//! The timers that any state can have: they expire keys, windows and event ids, and feed the sink.

use super::turn::{Flow, Turn};
use super::window::emit_time;
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::sink::{Removal, Update};
use crate::state::{
    Action, CellId, DEDUP_COLLECTION, Entry, Fired, HotCell, Locked, ReadFailure, SlotId,
    StateWriter, TimeDomain,
};
use crate::store::ReadError;
use crate::time::{Millis, Moment, Shape, Windowing};

/// Moves `state` to `moment`, and fires the timers that are due by then, in order of time.
pub fn fire_due(
    state: &mut StateWriter,
    moment: Moment,
    turn: &mut Turn,
) -> Result<Flow, ReadError> {
    advance(state, moment, turn);
    let cost = timer_cost(state);
    while let Some(domain) = state.effects.timers.next_due(&moment) {
        if turn.timers_left == 0 {
            return Ok(Flow::Paused);
        }
        turn.timers_left = turn.timers_left.saturating_sub(cost);
        let Some(fired) = state.pop_timer(domain)? else { continue };
        match fired.action {
            Action::Expire => expire(state, &fired)?,
            Action::Flush => drop(emit(state, &fired, None, turn)?),
            Action::Update { window, last } => update(state, &fired, window, last, turn)?,
            Action::Complete(window) => complete(state, &fired, window, turn)?,
            Action::Drop(cell) => drop_cell(state, &fired, cell)?,
            Action::Forget(seen, ref id) => forget(state, &fired, id, seen, turn)?,
            Action::Call => return Err(Corrupt.into()),
        }
        if turn.has_outgrown(state) {
            return Ok(Flow::Paused);
        }
    }
    state.effects.outbox.iter().for_each(|outbox| outbox.note_waiting_keys(&state.effects.timers));
    Ok(Flow::Done)
}

/// Readers check expiry themselves, so from here on they see none of what the timers are to remove.
pub fn advance(state: &mut StateWriter, moment: Moment, turn: &Turn) {
    state.write(|Locked { tables, .. }| {
        tables.moment = Moment { clock: moment.clock.max(tables.moment.clock), ..moment };
        tables.point = tables.point.max(turn.point());
    });
}

/// A timer that sends a sliding window has to merge all of its panes.
fn timer_cost(state: &StateWriter) -> usize {
    match (&state.plan().windowing, &state.effects.outbox) {
        (Some(Windowing { shape: Shape::Aligned(aligned), .. }), Some(_)) => {
            1 + aligned.span() as usize / 16
        }
        _ => 1,
    }
}

/// Sets a timer again if it has fired before its new time, and says whether it has.
fn postpone(state: &mut StateWriter, fired: &Fired, time: Millis) -> bool {
    if time > fired.time {
        state.effects.timers.set(fired.domain, time, &fired.key, &fired.action);
    }
    time > fired.time
}

fn expire(state: &mut StateWriter, fired: &Fired) -> Result<(), ReadError> {
    let slot = state.locate_key(&fired.key)?.slot;
    let tables = state.read();
    let entry = tables.entry(slot);
    let expiry = state.plan().ttl.filter(|_| entry.exists()).map(|ttl| entry.updated_at + ttl);
    drop(tables);
    if expiry.is_some_and(|expiry| !postpone(state, fired, expiry)) {
        state.write(|locked| {
            locked.touch(slot);
            locked.remove(slot, &fired.key, Removal::Expired);
        });
    }
    Ok(())
}

/// Gives the sink a key's value, or one of its windows, and says whether there was one.
fn emit(
    state: &mut StateWriter,
    fired: &Fired,
    window: Option<i64>,
    turn: &mut Turn,
) -> Result<bool, ReadError> {
    let key = &*fired.key;
    match state.shared.for_sink(key, window) {
        Ok(Some((window, value, point))) => {
            state.effects.send(key, window, Update::Value(value), point)
        }
        Ok(None) => return Ok(false),
        Err(ReadFailure::Store(error)) => return Err(error),
        Err(error) => {
            let fault = Fault::new(format!("the sink is not given this key's value: {error}"));
            turn.outcomes.reject_timer(state.index, key, fired.time, &fault);
        }
    }
    Ok(true)
}

fn update(
    state: &mut StateWriter,
    fired: &Fired,
    window: i64,
    last: i64,
    turn: &mut Turn,
) -> Result<(), ReadError> {
    if let Some(Windowing { shape: Shape::Aligned(aligned), .. }) = &state.plan().windowing
        && window < last
    {
        let (time, next) = (aligned.end(window + 1), Action::Update { window: window + 1, last });
        state.effects.timers.set(TimeDomain::Watermark, time, &fired.key, &next);
    }
    emit(state, fired, Some(window), turn).map(drop)
}

fn complete(
    state: &mut StateWriter,
    fired: &Fired,
    window: i64,
    turn: &mut Turn,
) -> Result<(), ReadError> {
    let shared = state.shared.clone();
    let Some(windowing) = &shared.plan.windowing else { return Ok(()) };
    let Shape::Aligned(aligned) = &windowing.shape else {
        let time_for = |end| emit_time(&shared.plan, windowing, end);
        let id = CellId::at(window);
        if let Some(slot) = cell_if_due(state, fired, id, time_for)? {
            let mark = |cell: &mut HotCell| cell.iter_mut().for_each(|it| it.was_emitted = true);
            state.write(|Locked { tables, .. }| {
                tables.entries.table.update(slot, |entry| entry.cells_or_new().update(id, mark));
            });
            if state.effects.outbox.is_some() {
                emit(state, fired, Some(window), turn)?;
            }
        }
        return Ok(());
    };
    // A pane sets one timer, which goes on from window to window until it meets an empty one.
    if emit(state, fired, Some(window), turn)? && !aligned.tumbles() {
        let time = emit_time(&shared.plan, windowing, aligned.end(window + 1));
        let next = Action::Complete(window + 1);
        state.effects.timers.set(TimeDomain::Watermark, time, &fired.key, &next);
    }
    Ok(())
}

fn drop_cell(state: &mut StateWriter, fired: &Fired, id: CellId) -> Result<(), ReadError> {
    let shared = state.shared.clone();
    // The timer may be from before an update took `retain` away.
    let Some(windowing) = shared.plan.windowing.as_ref().filter(|it| it.retain.is_some()) else {
        return Ok(());
    };
    let time_for = |end| windowing.removed_at(end).unwrap_or(end);
    if let Some(slot) = cell_if_due(state, fired, id, time_for)? {
        state.write(|Locked { tables, effects, .. }| {
            let take = |entry: &mut Entry| (entry.cells_or_new().take(id), !entry.exists());
            let (cell, was_last) = tables.entries.table.update(slot, take);
            effects.removed.extend(was_last.then_some((slot, Removal::Expired)));
            cell.iter().for_each(|cell| tables.elements.drop_all(&fired.key, &cell.row));
        });
    }
    Ok(())
}

/// Makes a timer's cell hot, and returns its entry, unless the cell is gone or has grown so that
/// `time_for` its end is still to come.
fn cell_if_due(
    state: &mut StateWriter,
    fired: &Fired,
    id: CellId,
    time_for: impl Fn(Millis) -> Millis,
) -> Result<Option<SlotId>, ReadError> {
    let slot = state.locate_key(&fired.key)?.slot;
    state.write(|locked| locked.touch(slot));
    state.load_cell(slot, &fired.key, id)?;
    let tables = state.read();
    let end = tables.entry(slot).cells().and_then(|cells| Some(cells.get(id)?.as_ref()?.end));
    drop(tables);
    Ok(end.filter(|end| !postpone(state, fired, time_for(*end))).map(|_| slot))
}

fn forget(
    state: &mut StateWriter,
    fired: &Fired,
    id: &[u8],
    seen: Millis,
    turn: &Turn,
) -> Result<(), ReadError> {
    // An update may have made `within` longer, or taken it away.
    let due = state.plan().dedup.map(|dedup| dedup.forgotten_at(seen, turn.frame.is_version_1));
    if due.is_some_and(|due| due.is_none_or(|due| postpone(state, fired, due))) {
        return Ok(());
    }
    let key = &fired.key;
    let ids = Accumulator::Collection { id: DEDUP_COLLECTION, len: 0, hint: 0 };
    state.reserve_elements(1);
    state.load_element(key, &ids, id)?;
    state.write(|locked| locked.tables.elements.set_time_of(key, id, seen, false));
    Ok(())
}

/// The clock at which something will happen to this state if no event comes.
pub fn next_tick(state: &StateWriter, moment: &Moment) -> Option<Millis> {
    let earliest = |domain| state.effects.timers.earliest(domain);
    let by_clock = [TimeDomain::Clock, TimeDomain::ClockOrEnd].map(earliest);
    if state.has_event_time {
        return by_clock.into_iter().flatten().min();
    }
    let by_watermark @ [_, removal] = [TimeDomain::Watermark, TimeDomain::Retention].map(earliest);
    // Aligned windows need no timer to complete or to vanish: only a clock that has passed them.
    let mut edges = [None; 2];
    if let Some(Windowing { shape: Shape::Aligned(aligned), retain, .. }) = &state.plan().windowing
        && moment.latest != Millis::MIN
    {
        let last = aligned.windows_of(aligned.pane_of(moment.latest)).1;
        let end_of = |window| (window <= last).then(|| aligned.end(window));
        // The oldest pane's timer is for its last window, and its earlier ones vanish before that.
        let vanishes = retain.zip(removal).and_then(|(retain, removal)| {
            let oldest = aligned.first_ending_after(removal - retain - 1);
            let first = aligned.windows_of(aligned.panes_of(oldest).start).0;
            Some(end_of(first.max(aligned.first_ending_after(moment.clock - retain)))? + retain)
        });
        edges = [end_of(aligned.first_ending_after(moment.clock)), vanishes];
    }
    by_clock.into_iter().chain(by_watermark).chain(edges).flatten().min()
}
