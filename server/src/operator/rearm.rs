//! Gives a state's stored keys and windows the timers that its settings call for, after those have
//! changed. Events set timers only for what they make, so what is already there would have none.

use std::ops::ControlFlow;

use itertools::Itertools;

use super::commit::next_flush;
use super::window::EndTimer;
use crate::binary::Corrupt;
use crate::job::{StatePlan, StateSchema};
use crate::state::{Action, Cached, Cell, CellId, Entry, Matched, TimeDomain, Timers};
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Store};
use crate::time::{Millis, Moment, Shape, Windowing};

/// Timers sort by time and not by key, so they are gathered up to this much and then stored.
const BATCH_BYTES: usize = 8 << 20;

/// Reads the whole state once. No operator may have it open. `old` is what its timers were set by.
pub fn rearm(
    [old, new]: [&StateSchema; 2],
    plan: &StatePlan,
    moment: Moment,
    store: &Store,
) -> Result<(), ReadError> {
    let id = new.id;
    let earlier = |slot| {
        let sink = new.timing.sinks.iter().find(|it| it.slot == slot)?;
        Some((old.timing.sink_like(sink)?, sink))
    };
    // Each comes with a time, and the windows that end by then need none.
    let mut end_timers = Vec::new();
    let sent_until = |slot, windowing: &Windowing| match earlier(slot) {
        _ if moment.has_ended => Millis::MAX,
        Some((old, _)) if old.only_final => windowing.settled.final_until,
        _ => moment.watermark,
    };
    if let Some(windowing) = &plan.windowing {
        // These fire without a second look, so one that was set by the old rule must not be left.
        let emissions = Keyspace::timers(id, TimeDomain::Watermark as u8);
        store.checkpoint(|writer| writer.delete_all(emissions))?;
        for timer in EndTimer::all(plan).filter(|_| !moment.has_ended) {
            let waits_for_final =
                timer.only_final || earlier(timer.slot).is_some_and(|it| it.0.only_final);
            end_timers.push((
                timer,
                if waits_for_final { windowing.settled.final_until } else { moment.watermark },
            ));
        }
    }
    let (stored, entries) = (store.snapshot(), Keyspace::entries(id));
    let mut timers = Timers::open(id, &stored)?;
    // A sink that had no `when` has been sent every key, and must hear of those that do not meet one.
    let gains_when = |slot: &u8| {
        earlier(*slot).is_some_and(|(old, new)| old.when.is_none() && new.when.is_some())
    };
    let slots = Vec::from_iter(plan.sinks.iter().map(|sink| sink.slot).filter(gains_when).sorted());
    let mut matches =
        Vec::from_iter(slots.iter().map(|slot| Matched::new(id, *slot, stored.clone())));
    let save = |timers: &Timers, matches: &[Matched]| {
        store.checkpoint(|writer| {
            timers.save(writer)?;
            matches.iter().try_for_each(|matched| matched.save(writer))
        })
    };
    let (range, mut key) = (entries.prefix()..&keys::after_prefix(entries.prefix()), Vec::new());
    stored.scan(range, Order::Ascending, Reach::Disk, |stored_key, value| {
        let cell = entries.read(stored_key, &mut key).ok_or(Corrupt)?;
        if cell.is_empty() {
            let updated_at = Entry::decode(value)?.updated_at;
            if let Some(ttl) = plan.ttl {
                timers.set(TimeDomain::Clock, updated_at + ttl, &key, &Action::Expire);
            }
            for sink in plan.sinks.iter().filter(|_| plan.windowing.is_none()) {
                // A sink that has every key as it is now shown needs only those that changed in the
                // current period of `every`: their next change sets no flush, as it takes one to be pending.
                let has_all =
                    earlier(sink.slot).is_some_and(|(old, new)| old.shown_since == new.shown_since);
                let time = next_flush(sink, updated_at);
                if !has_all || (time > moment.clock && !moment.has_ended) {
                    timers.set(
                        TimeDomain::ClockOrEnd,
                        time,
                        &key,
                        &Action::Flush { slot: sink.slot },
                    );
                }
            }
            // The key's own match also stands for the windows that `retain` has dropped.
            if plan.windowing.as_ref().is_none_or(|it| it.settled.dropped_until > Millis::MIN) {
                matches
                    .iter_mut()
                    .try_for_each(|matched| matched.set(&key, None, true).map(drop))?;
            }
        } else {
            let windowing = plan.windowing.as_ref().ok_or(Corrupt)?;
            let (cell, Cell { end, was_emitted, .. }) = (CellId::read(cell)?, Cell::decode(value)?);
            for (slot, matched) in slots.iter().zip(&mut matches) {
                let Shape::Aligned(aligned) = &windowing.shape else {
                    matched.set(&key, Some(cell.at), was_emitted)?;
                    continue;
                };
                let (first, last) = aligned.windows_of(cell.at);
                let is_sent = |window: &i64| aligned.end(*window) <= sent_until(*slot, windowing);
                for window in (first + i64::from(cell.skip)..=last).rev().filter(is_sent) {
                    // The earlier ones came with an earlier pane.
                    if matched.set(&key, Some(aligned.start(window)), true)? {
                        break;
                    }
                }
            }
            if let Some(time) = windowing.removed_at(end) {
                timers.set(TimeDomain::Retention, time, &key, &Action::Drop(cell));
            }
            for (timer, sent_until) in end_timers.iter().filter(|(_, until)| *until < end) {
                let (window, end) = first_unsent(&windowing.shape, cell, end, *sent_until);
                timers.set(
                    TimeDomain::Watermark,
                    timer.time(windowing, end),
                    &key,
                    &timer.complete(window),
                );
            }
        }
        if unsaved_bytes(&timers, &matches) >= BATCH_BYTES {
            save(&timers, &matches)?;
            timers = Timers::open(id, &stored)?;
            matches.iter_mut().for_each(|matched| matched.saved(stored.clone()));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if unsaved_bytes(&timers, &matches) > 0 {
        save(&timers, &matches)?;
    }
    Ok(())
}

fn unsaved_bytes(timers: &Timers, matches: &[Matched]) -> usize {
    timers.memory_bytes() + matches.iter().map(Matched::memory_bytes).sum::<usize>()
}

/// The first window of a cell that ends after `sent_until`, and its end. A session is its own window.
fn first_unsent(shape: &Shape, cell: CellId, end: Millis, sent_until: Millis) -> (i64, Millis) {
    let Shape::Aligned(aligned) = shape else { return (cell.at, end) };
    let first = aligned.windows_of(cell.at).0 + i64::from(cell.skip);
    let window = first.max(aligned.first_ending_after(sent_until));
    (window, aligned.end(window))
}
