//! Changes an event's row, and sets the timers that the change calls for. It all runs under the lock.

use super::admit::{Admitted, Verdict};
use super::outcomes::Outcome;
use super::window::{Assignment, WindowChange};
use crate::binary::Corrupt;
use crate::job::{SinkSpec, StatePlan};
use crate::sink::Removal;
use crate::state::{
    Action, CollectionStore, Entry, Located, Locked, Row, SideEffects, Tables, TimeDomain,
};
use crate::time::{Dedup, Millis, Moment};

/// Carries out a verdict. `change` is given the event's row, which has `width` if it is new.
#[inline]
pub fn commit(
    locked: &mut Locked,
    it: &Located,
    admitted: Admitted,
    width: usize,
    change: impl FnOnce(&mut Row, &mut CollectionStore) -> Result<(), Corrupt>,
) -> Result<Outcome, Corrupt> {
    match admitted.verdict {
        Verdict::Refuse(outcome) => return Ok(outcome),
        Verdict::Delete => locked.remove(it.slot, it.event.key, Removal::Deleted),
        Verdict::Fold(assignment) => {
            change_row(locked, it, assignment, locked.tables.moment.clock, width, change)?
        }
    }
    if let (Some(id), Some(dedup)) = (admitted.id, &locked.plan.dedup) {
        remember(locked, it, id, dedup);
    }
    Ok(Outcome::Applied)
}

#[inline]
pub fn change_row(
    locked: &mut Locked,
    it: &Located,
    assignment: Assignment,
    clock: Millis,
    width: usize,
    change: impl FnOnce(&mut Row, &mut CollectionStore) -> Result<(), Corrupt>,
) -> Result<(), Corrupt> {
    let Tables { entries, elements, point, .. } = &mut *locked.tables;
    let (plan, effects) = (locked.plan, &mut *locked.effects);
    entries.table.update(it.slot, |entry| {
        if plan.ttl.is_some() || !plan.sinks.is_empty() {
            set_key_timers(plan, effects, it.event.key, entry, clock);
        }
        entry.updated_at = clock.max(entry.updated_at);
        let Some(windowing) = &plan.windowing else {
            return change(entry.row_or_new(width), elements);
        };
        let mut windows = WindowChange { plan, windowing, effects, it, point: *point };
        windows.change(entry.cells_or_new(), assignment, width, |row| change(row, elements))
    })
}

/// For an event whose entry is partial: sets every timer that it might call for, and has `keep` keep it.
/// A timer that is already set stays one timer.
#[inline]
pub fn defer(
    locked: &mut Locked,
    it: &Located,
    assignment: Assignment,
    keep: impl FnOnce(&mut Entry),
) {
    let (plan, effects) = (locked.plan, &mut *locked.effects);
    let Tables { entries, point, moment: Moment { clock, .. }, .. } = &mut *locked.tables;
    entries.table.update(it.slot, |entry| {
        set_key_timers(plan, effects, it.event.key, entry, *clock);
        entry.updated_at = entry.updated_at.max(*clock);
        keep(entry);
    });
    if let (Assignment::Pane(id), Some(windowing), Some(aligned)) =
        (assignment, &plan.windowing, plan.aligned())
    {
        let mut windows = WindowChange { plan, windowing, effects, it, point: *point };
        windows.set_pane_timers(aligned, id, true);
    }
}

fn remember(locked: &mut Locked, it: &Located, id: &str, dedup: &Dedup) {
    let (key, id, time) = (it.event.key, id.as_bytes(), it.event.time);
    locked.tables.elements.set_time_of(key, id, time, true);
    let from = if it.is_version_1 { time.max(it.watermark) } else { time };
    if let Some(due) = dedup.forgotten_at(from, it.is_version_1) {
        let forget = Action::Forget(time, id.into());
        locked.effects.timers.set(TimeDomain::Retention, due, key, &forget);
    }
}

/// When a sink is given a key that has no windows and changes at `clock`.
pub fn next_flush(sink: &SinkSpec, clock: Millis) -> Millis {
    (clock.div_euclid(sink.every) + 1) * sink.every
}

/// The last time by `expiry` at which a key that is written blind is looked at, which is once in each `ttl`.
///
/// Such a key may have a timer already. If each event set one for its own expiry they would pile up, and these
/// times make them the same timer. Each key has times of its own, so that not all fire at once.
pub fn expiry_check(key: &[u8], ttl: Millis, expiry: Millis) -> Millis {
    let phase = xxhash_rust::xxh3::xxh3_64(key) % ttl as u64;
    expiry - (expiry - phase as Millis).rem_euclid(ttl)
}

/// A key has one timer for its TTL. Events do not move it: when it fires early it sets itself again.
fn set_key_timers(
    plan: &StatePlan,
    effects: &mut SideEffects,
    key: &[u8],
    entry: &Entry,
    clock: Millis,
) {
    if let Some(ttl) = plan.ttl.filter(|_| !entry.exists()) {
        let time =
            if entry.is_partial() { expiry_check(key, ttl, clock + ttl) } else { clock + ttl };
        effects.timers.set(TimeDomain::Clock, time, key, &Action::Expire);
    }
    for sink in plan.sinks.iter().filter(|_| plan.windowing.is_none()) {
        let next_flush = |time| next_flush(sink, time);
        if !entry.exists() || next_flush(entry.updated_at) != next_flush(clock) {
            effects.timers.set(
                TimeDomain::ClockOrEnd,
                next_flush(clock),
                key,
                &Action::Flush { slot: sink.slot },
            );
        }
    }
}
