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
use crate::time::{Millis, Moment, Shape};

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
    // The windows that end by this time need no timer for their end. `None` if no window needs one.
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
    let mut timers = Timers::open(id, &stored)?;
    // A new sink has been sent no key. Otherwise only a key that changed in the current period
    // of `every` needs a flush: its next change sets none, as it takes one to be pending.
    let is_sink_new = old.sends_every.is_none();
    let needs_flush = |time: &Millis| is_sink_new || (*time > moment.clock && !moment.has_ended);
    let (range, mut key) = (entries.prefix()..&keys::after_prefix(entries.prefix()), Vec::new());
    stored.scan(range, Order::Ascending, Reach::Disk, |stored_key, value| {
        let cell = entries.read(stored_key, &mut key).ok_or(Corrupt)?;
        if cell.is_empty() {
            let updated_at = Entry::decode(value)?.updated_at;
            if let Some(ttl) = plan.ttl {
                timers.set(TimeDomain::Clock, updated_at + ttl, &key, &Action::Expire);
            }
            let sink = plan.sink.as_ref().filter(|_| plan.windowing.is_none());
            if let Some(time) = sink.map(|sink| next_flush(sink, updated_at)).filter(needs_flush) {
                timers.set(TimeDomain::ClockOrEnd, time, &key, &Action::Flush);
            }
        } else {
            let windowing = plan.windowing.as_ref().ok_or(Corrupt)?;
            let (cell, end) = (CellId::read(cell)?, Cell::decode(value)?.end);
            if let Some(time) = windowing.removed_at(end) {
                timers.set(TimeDomain::Retention, time, &key, &Action::Drop(cell));
            }
            if let Some(sent_until) = sent_until.filter(|until| *until < end) {
                let (window, end) = first_unsent(&windowing.shape, cell, end, sent_until);
                let time = emit_time(plan, windowing, end);
                timers.set(TimeDomain::Watermark, time, &key, &Action::Complete(window));
            }
        }
        if timers.memory_bytes() >= BATCH_BYTES {
            store.checkpoint(|writer| timers.save(writer))?;
            timers = Timers::open(id, &stored)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if timers.memory_bytes() > 0 {
        store.checkpoint(|writer| timers.save(writer))?;
    }
    Ok(())
}

/// The first window of a cell that ends after `sent_until`, and its end. A session is its own window.
fn first_unsent(shape: &Shape, cell: CellId, end: Millis, sent_until: Millis) -> (i64, Millis) {
    let Shape::Aligned(aligned) = shape else { return (cell.at, end) };
    let first = aligned.windows_of(cell.at).0 + i64::from(cell.skip);
    let window = first.max(aligned.first_ending_after(sent_until));
    (window, aligned.end(window))
}
