//! The timers that any state can have: they expire keys, windows and event ids, and feed the sinks.

use super::changes;
use super::commit::expiry_check;
use super::turn::{Flow, Turn};
use super::window::EndTimer;
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::job::{Takes, WriteMode};
use crate::sink::{Message, Removal, Update};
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
    let (cost, mut located) = (timer_cost(state), 0);
    while let Some(domain) = state.effects.timers.next_due(&moment) {
        if turn.timers_left == 0 {
            return Ok(Flow::Paused);
        }
        turn.timers_left = turn.timers_left.saturating_sub(cost);
        if located == 0 {
            located = state.locate_due(domain, &moment)?;
        }
        located = located.saturating_sub(1);
        let Some(fired) = state.pop_timer(domain)? else { continue };
        Firing { state, fired: &fired, turn }.run()?;
        if turn.has_outgrown(state) {
            return Ok(Flow::Paused);
        }
    }
    state.shared.outboxes.iter().for_each(|outbox| outbox.note_waiting_keys(&state.effects.timers));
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
    match (&state.plan().windowing, state.plan().sinks.first()) {
        (Some(Windowing { shape: Shape::Aligned(aligned), .. }), Some(_)) => {
            1 + aligned.span() as usize / 16
        }
        _ => 1,
    }
}

/// One timer that is due, with what it acts on.
struct Firing<'f, 't> {
    state: &'f mut StateWriter,
    fired: &'f Fired,
    turn: &'f mut Turn<'t>,
}

impl Firing<'_, '_> {
    fn run(&mut self) -> Result<(), ReadError> {
        match self.fired.action {
            Action::Expire => self.expire(),
            Action::Flush { slot } => self.emit(slot, None).map(drop),
            Action::Update { slot, window, last } => self.update(slot, window, last),
            Action::Complete { slot, window } => self.complete(slot, window),
            Action::Drop(cell) => self.drop_cell(cell),
            Action::Forget(seen, ref id) => self.forget(id, seen),
            Action::Call => Err(Corrupt.into()),
        }
    }

    /// Sets the timer again if it has fired before its new time, and says whether it has.
    fn postpone(&mut self, time: Millis) -> bool {
        let Fired { domain, time: fired_at, key, action } = self.fired;
        if time > *fired_at {
            self.state.effects.timers.set(*domain, time, key, action);
        }
        time > *fired_at
    }

    fn expire(&mut self) -> Result<(), ReadError> {
        let slot = self.state.locate_key(&self.fired.key)?.slot;
        let tables = self.state.read();
        let entry = tables.entry(slot);
        let expiry =
            self.state.plan().ttl.filter(|_| entry.exists()).map(|ttl| entry.updated_at + ttl);
        let is_blind =
            !tables.entries.is_complete && self.state.plan().write_mode() == WriteMode::Blind;
        drop(tables);
        // Where it can, it becomes the same timer as those that blind writes set.
        let ttl = self.state.plan().ttl.filter(|_| is_blind);
        let check = ttl.zip(expiry).map(|(ttl, expiry)| expiry_check(&self.fired.key, ttl, expiry));
        if expiry.is_some_and(|expiry| {
            !check.is_some_and(|it| self.postpone(it)) && !self.postpone(expiry)
        }) {
            changes::remove_key(
                self.state,
                slot,
                &self.fired.key,
                Removal::Expired,
                self.turn.outcomes,
            )?;
        }
        Ok(())
    }

    /// Gives the sink in `slot` a key's value, or one of its windows, and says whether there was one.
    fn emit(&mut self, slot: u8, window: Option<i64>) -> Result<bool, ReadError> {
        let (StateWriter { effects, shared, index, .. }, Fired { key, time, .. }) =
            (&mut *self.state, self.fired);
        // The timer may be from before an update took the sink away.
        let Some(sender) = effects.senders.iter_mut().find(|it| it.plan.slot == slot) else {
            return Ok(false);
        };
        let problem = match shared.for_sink(key, window) {
            Ok(Some((window, value, point))) => {
                let text = String::from_utf8_lossy(key);
                match sender
                    .plan
                    .condition
                    .as_ref()
                    .map_or(Ok(true), |it| it.holds(&text, window, &value))
                {
                    Ok(is_matched) => {
                        let message = Message::new(key, window, Update::Value(value), point);
                        return sender.send_value(message, is_matched).map(|()| true);
                    }
                    Err(fault) => format!("its 'when' fails: {fault}"),
                }
            }
            Ok(None) => return Ok(false),
            Err(ReadFailure::Store(error)) => return Err(error),
            Err(error) => error.to_string(),
        };
        let fault = Fault::new(format!("the sink is not given this key's value: {problem}"));
        self.turn.outcomes.reject_timer(*index, key, *time, &fault);
        Ok(true)
    }

    fn update(&mut self, slot: u8, window: i64, last: i64) -> Result<(), ReadError> {
        if let Some(Windowing { shape: Shape::Aligned(aligned), .. }) = &self.state.plan().windowing
            && window < last
        {
            let (time, next) =
                (aligned.end(window + 1), Action::Update { slot, window: window + 1, last });
            self.state.effects.timers.set(TimeDomain::Watermark, time, &self.fired.key, &next);
        }
        let (shared, point) = (self.state.shared.clone(), self.turn.point());
        // Its last row has been taken back.
        if !self.emit(slot, Some(window))?
            && let Some(aligned) =
                shared.plan.aligned().filter(|_| shared.plan.takes == Takes::Edits)
            && let Some(sender) =
                self.state.effects.senders.iter_mut().find(|it| it.plan.slot == slot)
        {
            let bounds = Some((aligned.start(window), aligned.end(window)));
            sender.send_removal(Message::new(
                &self.fired.key,
                bounds,
                Update::Removed(Removal::Deleted),
                point,
            ));
        }
        Ok(())
    }

    fn complete(&mut self, sink: u8, window: i64) -> Result<(), ReadError> {
        let shared = self.state.shared.clone();
        let Some(windowing) = &shared.plan.windowing else { return Ok(()) };
        let only_final = shared.plan.sinks.iter().any(|it| it.slot == sink && it.only_final);
        let timer = EndTimer { slot: sink, only_final };
        let Shape::Aligned(aligned) = &windowing.shape else {
            let time_for = |end| timer.time(windowing, end);
            let id = CellId::at(window);
            if let Some(slot) = self.cell_if_due(id, time_for)? {
                let mark =
                    |cell: &mut HotCell| cell.iter_mut().for_each(|it| it.was_emitted = true);
                let change = |entry: &mut Entry| entry.cells_or_new().update(id, mark);
                self.state.write(|locked| locked.tables.entries.table.update(slot, change));
                self.emit(sink, Some(window))?;
            }
            return Ok(());
        };
        // A pane sets one timer, which goes on from window to window until it meets an empty one.
        if self.emit(sink, Some(window))? && !aligned.tumbles() {
            let time = timer.time(windowing, aligned.end(window + 1));
            let next = timer.complete(window + 1);
            self.state.effects.timers.set(TimeDomain::Watermark, time, &self.fired.key, &next);
        }
        Ok(())
    }

    fn drop_cell(&mut self, id: CellId) -> Result<(), ReadError> {
        let shared = self.state.shared.clone();
        // The timer may be from before an update took `retain` away.
        let Some(windowing) = shared.plan.windowing.as_ref().filter(|it| it.retain.is_some())
        else {
            return Ok(());
        };
        let time_for = |end| windowing.removed_at(end).unwrap_or(end);
        if let Some(slot) = self.cell_if_due(id, time_for)? {
            // Retention takes no row back.
            changes::flush(self.state, self.turn.outcomes)?;
            let is_last = self.is_last_pane(slot, id)?;
            self.state.write(|Locked { tables, effects, .. }| {
                let take = |entry: &mut Entry| {
                    let cells = entry.cells_or_new();
                    let cell = cells.take(id);
                    cells.count = if is_last { 0 } else { cells.count };
                    (cell, !entry.exists())
                };
                let (cell, was_last) = tables.entries.table.update(slot, take);
                effects.removed.extend(was_last.then_some((slot, Removal::Expired)));
                cell.iter().for_each(|cell| tables.elements.drop_all(&self.fired.key, &cell.row));
            });
            let last_start = match &windowing.shape {
                Shape::Aligned(aligned) => aligned.start(aligned.windows_of(id.at).1),
                Shape::Session { .. } => id.at,
            };
            for sender in &mut self.state.effects.senders {
                sender.forget_windows(&self.fired.key, last_start)?;
            }
        }
        Ok(())
    }

    /// Whether a pane that is to be dropped is its key's last, which a count that deferred events have
    /// raised cannot tell. Panes are dropped in order.
    fn is_last_pane(&self, slot: SlotId, id: CellId) -> Result<bool, ReadError> {
        let Some(aligned) = self.state.plan().aligned() else { return Ok(false) };
        let is_of_last_window = self
            .state
            .read()
            .entry(slot)
            .cells()
            .is_some_and(|it| it.count > 1 && aligned.last_end_of(id.at) >= it.last_end);
        Ok(is_of_last_window
            && (aligned.tumbles() || !self.state.has_cell_after(slot, &self.fired.key, id)?))
    }

    /// Makes a timer's cell hot, and returns its entry, unless the cell is gone or has grown so that
    /// `time_for` its end is still to come.
    fn cell_if_due(
        &mut self,
        id: CellId,
        time_for: impl Fn(Millis) -> Millis,
    ) -> Result<Option<SlotId>, ReadError> {
        let slot = self.state.locate_key(&self.fired.key)?.slot;
        self.state.write(|locked| locked.touch(slot));
        self.state.load_cell(slot, &self.fired.key, id)?;
        let tables = self.state.read();
        let end = tables.entry(slot).cells().and_then(|cells| Some(cells.get(id)?.as_ref()?.end));
        drop(tables);
        Ok(end.filter(|end| !self.postpone(time_for(*end))).map(|_| slot))
    }

    fn forget(&mut self, id: &[u8], seen: Millis) -> Result<(), ReadError> {
        let is_version_1 = self.turn.frame.is_version_1;
        // An update may have made `within` longer, or taken it away.
        let due = self.state.plan().dedup.map(|dedup| dedup.forgotten_at(seen, is_version_1));
        if due.is_some_and(|due| due.is_none_or(|due| self.postpone(due))) {
            return Ok(());
        }
        let key = &self.fired.key;
        let ids = Accumulator::Collection { id: DEDUP_COLLECTION, len: 0, hint: 0 };
        self.state.reserve_elements(1);
        self.state.load_element(key, &ids, id)?;
        self.state.write(|locked| locked.tables.elements.set_time_of(key, id, seen, false));
        Ok(())
    }
}

/// The clock at which something will happen to this state if no event comes.
pub fn next_tick(state: &StateWriter) -> Option<Millis> {
    let earliest = |domain| state.effects.timers.earliest(domain);
    let by_clock = [TimeDomain::Clock, TimeDomain::ClockOrEnd].map(earliest);
    if state.plan().has_event_time {
        return by_clock.into_iter().flatten().min();
    }
    let moment = state.read().moment;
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
