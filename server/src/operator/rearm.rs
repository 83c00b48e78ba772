//! Gives a state's stored keys and windows the timers that its settings call for, after those have
//! changed. Events set timers only for what they make, so what is already there would have none.

use std::ops::ControlFlow;

use super::commit::next_flush;
use super::window::{emit_time, has_end_timers};
use crate::binary::Corrupt;
use crate::job::{StateId, StatePlan, Timing};
use crate::state::{Action, Cached, Cell, CellId, Entry, TimeDomain, Timers};
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Store};
use crate::time::{Millis, Moment, Shape, Windowing};

/// Timers sort by time and not by key, so they are gathered up to this much and then stored.
const BATCH_BYTES: usize = 8 << 20;

/// Reads the whole state once. No operator may have it open. `old` is what its timers were set by.
pub fn rearm(
    id: StateId,
    plan: &StatePlan,
    old: Timing,
    has_event_time: bool,
    moment: Moment,
    store: &Store,
) -> Result<(), ReadError> {
    let mut sent_until = None;
    if let Some(windowing) = &plan.windowing {
        // These fire without a second look, so one that was set by the old rule must not be left.
        let emissions = Keyspace::timers(id, TimeDomain::Watermark as u8);
        store.checkpoint(|writer| writer.delete_all(emissions))?;
        let waits_for_final =
            old.sends_only_final || plan.sink.as_ref().is_some_and(|sink| sink.only_final);
        let until = if waits_for_final { windowing.settled.final_until } else { moment.watermark };
        sent_until = (has_end_timers(plan, has_event_time) && !moment.has_ended).then_some(until);
    }
    let (stored, entries) = (store.snapshot(), Keyspace::entries(id));
    let (timers, is_sink_new) = (Timers::open(id, &stored)?, old.sends_every.is_none());
    let mut arming = Arming { plan, moment, sent_until, is_sink_new, timers };
    let (range, mut key) = (entries.prefix()..&keys::after_prefix(entries.prefix()), Vec::new());
    stored.scan(range, Order::Ascending, Reach::Disk, |stored_key, value| {
        match (entries.read(stored_key, &mut key).ok_or(Corrupt)?, &plan.windowing) {
            ([], _) => arming.arm_key(&key, Entry::decode(value)?.updated_at),
            (cell, Some(windowing)) => {
                arming.arm_cell(&key, windowing, CellId::read(cell)?, Cell::decode(value)?.end)
            }
            (_, None) => return Err(Corrupt.into()),
        }
        if arming.timers.memory_bytes() >= BATCH_BYTES {
            store.checkpoint(|writer| arming.timers.save(writer))?;
            arming.timers = Timers::open(id, &stored)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if arming.timers.memory_bytes() > 0 {
        store.checkpoint(|writer| arming.timers.save(writer))?;
    }
    Ok(())
}

struct Arming<'a> {
    plan: &'a StatePlan,
    moment: Moment,
    /// The windows that end by this time need no timer for their end. `None` if none does.
    sent_until: Option<Millis>,
    /// The state's sink, if it has one, has been sent none of its keys.
    is_sink_new: bool,
    timers: Timers,
}

impl Arming<'_> {
    fn arm_key(&mut self, key: &[u8], updated_at: Millis) {
        if let Some(ttl) = self.plan.ttl {
            self.timers.set(TimeDomain::Clock, updated_at + ttl, key, &Action::Expire);
        }
        // A sink that is not new needs only the flush that a further change would take to be set.
        if let (Some(sink), None) = (&self.plan.sink, &self.plan.windowing)
            && (self.is_sink_new
                || (next_flush(sink, updated_at) > self.moment.clock && !self.moment.has_ended))
        {
            let time = next_flush(sink, updated_at);
            self.timers.set(TimeDomain::ClockOrEnd, time, key, &Action::Flush);
        }
    }

    fn arm_cell(&mut self, key: &[u8], windowing: &Windowing, id: CellId, end: Millis) {
        if let Some(time) = windowing.removed_at(end) {
            self.timers.set(TimeDomain::Retention, time, key, &Action::Drop(id));
        }
        let Some(sent_until) = self.sent_until.filter(|until| *until < end) else { return };
        let (window, end) = match &windowing.shape {
            Shape::Aligned(aligned) => {
                let first = aligned.windows_of(id.at).0 + i64::from(id.skip);
                let window = first.max(aligned.first_ending_after(sent_until));
                (window, aligned.end(window))
            }
            Shape::Session { .. } => (id.at, end),
        };
        let time = emit_time(self.plan, windowing, end);
        self.timers.set(TimeDomain::Watermark, time, key, &Action::Complete(window));
    }
}
