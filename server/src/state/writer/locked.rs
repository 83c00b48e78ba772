//! A state under its exclusive lock. All that is done with it must be in memory, and quick.

use parking_lot::Mutex;

use crate::job::StatePlan;
use crate::log::Point;
use crate::sink::{Message, Removal, Update};
use crate::state::entry::{Body, Cells};
use crate::state::outbox::Sender;
use crate::state::rankings::Rankings;
use crate::state::rollups::StateRollups;
use crate::state::shared::Tables;
use crate::state::table::SlotId;
use crate::state::timers::Timers;
use crate::time::{Millis, Windowing};

/// What a change leads to besides a new value. Readers have no use for it, so it needs no lock.
pub struct SideEffects {
    pub timers: Timers,
    pub senders: Vec<Sender>,
    /// The keys that have been removed, until watchers are told.
    pub removed: Vec<(SlotId, Removal)>,
}

impl SideEffects {
    /// Tells the sinks that may have been sent a session that it is now part of another.
    pub fn send_merged(&mut self, key: &[u8], window: (Millis, Millis), point: Point) {
        // A final session is never merged, so such a sink can have it only from before an update.
        let has_updates = self.senders.iter().any(|it| !it.plan.only_final);
        for sender in self.senders.iter_mut().filter(|it| !(it.plan.only_final && has_updates)) {
            sender.send_removal(Message::new(
                key,
                Some(window),
                Update::Removed(Removal::Merged),
                point,
            ));
        }
    }
}

/// A state, open for changes.
pub struct Locked<'l> {
    pub plan: &'l StatePlan,
    pub rollups: &'l StateRollups,
    pub rankings: &'l Mutex<Rankings>,
    pub tables: &'l mut Tables,
    pub effects: &'l mut SideEffects,
}

impl Locked<'_> {
    /// Must come before a windowed entry is looked at for a change.
    #[inline]
    pub fn touch(&mut self, slot: SlotId) {
        let table = &mut self.tables.entries.table;
        if !table.is_dirty(slot) {
            table.update(slot, |entry| entry.cells_mut().map(Cells::forget_saved));
        }
    }

    /// Removes a key with all that it has, apart from the ids that it has seen.
    pub fn remove(&mut self, slot: SlotId, key: &[u8], why: Removal) {
        let Tables { entries, elements, point, wiped, wiped_bytes, .. } = &mut *self.tables;
        let old = entries.table.update(slot, std::mem::take);
        self.effects.removed.extend(old.exists().then_some((slot, why)));
        // A sink keeps the windows that retention drops, so it may have a key that the state has not.
        let drops = |it: &Windowing| it.retain.is_some() || it.settled.dropped_until > Millis::MIN;
        let has_retention = self.plan.windowing.as_ref().is_some_and(drops);
        if old.exists() || has_retention {
            for sender in &mut self.effects.senders {
                let removal = Message::new(key, None, Update::Removed(why), *point);
                sender.send_removal(removal);
            }
        }
        match &old.body {
            Body::Absent => {}
            Body::Deferred(_) | Body::FewDeferred(..) => {
                unreachable!("an entry is read before it is removed")
            }
            Body::Row(row) => elements.drop_all(key, row),
            Body::Cells(cells) => {
                self.rollups.forget(key);
                let hot = cells.range(i64::MIN..i64::MAX).filter_map(|(_, cell)| cell.as_ref());
                hot.for_each(|cell| elements.drop_all(key, &cell.row));
                if cells.stored_until != i64::MIN {
                    wiped.push(key.into());
                    *wiped_bytes += key.len() + 2 * size_of::<Box<[u8]>>();
                }
            }
        }
    }
}
