//! The task's side of one state in one partition.

mod load;
mod locked;
mod warm;

use std::sync::Arc;

use itertools::Itertools;
pub use load::Located;
pub use locked::{Locked, SideEffects};
use parking_lot::{RecursiveRwLock, RecursiveRwLockReadGuard, RecursiveRwLockWriteGuard};
pub use warm::WARM_STEP_BYTES;
use warm::Warming;

use super::changelog::Changelog;
use super::collections::{CollectionStore, DEDUP_COLLECTION, stored_prefix};
use super::extent::Extent;
use super::hot_keys::Sampler;
use super::outbox::{Outbox, Sender};
use super::shared::{State, Tables};
use super::table::Cache;
use super::timers::{Fired, TimeDomain, Timers};
use super::watchers::Watchers;
use crate::disk::DiskError;
use crate::job::{StateId, StatePlan, WriteMode};
use crate::log::Point;
use crate::store::keys::{self, Keyspace};
use crate::store::{ReadError, Snapshot, Writer};
use crate::time::{Millis, Moment};

/// Events are looked up and folded in runs of this many: enough to overlap their cache misses, and
/// few enough that a reader waits only a microsecond or two.
pub const RUN_EVENTS: usize = 128;
/// How much a partition may grow before its task gets the chance to checkpoint and evict.
pub const GROWTH_BYTES_AT_ONCE: usize = 2 << 20;

pub struct StateWriter {
    /// The state's index in its job.
    pub index: u16,
    pub id: StateId,
    pub shared: Arc<State>,
    pub effects: SideEffects,
    /// Only if it has followers.
    pub changelog: Option<Changelog>,
    warming: Option<Warming>,
    /// Its memory when its growth was last measured.
    measured_bytes: usize,
    sampler: Sampler,
}

impl StateWriter {
    pub fn open(
        index: u16,
        id: StateId,
        plan: &StatePlan,
        moment: Moment,
        stored: Snapshot,
    ) -> Result<Self, ReadError> {
        let senders = plan.sinks.iter().map(|sink| Sender::open(id, sink, &stored));
        let (senders, timers) =
            (senders.collect::<Result<Vec<_>, _>>()?, Timers::open(id, &stored)?);
        let outboxes = senders.iter().map(|sender| sender.outbox.clone()).collect();
        let edge = |number| Outbox::open(Keyspace::edge(id, number), stored.clone()).map(Arc::new);
        let edges = (0..plan.upstream.len()).map(edge).collect::<Result<_, _>>()?;
        let effects = SideEffects { timers, senders, removed: Vec::new() };
        let entries = Cache::open(Keyspace::entries(id), &stored)?;
        let tables = RecursiveRwLock::new(Tables {
            extent: Extent::open(id, &stored, entries.is_complete)?,
            entries,
            elements: CollectionStore::open(id, &stored)?,
            wiped: Vec::new(),
            wiped_bytes: 0,
            stored,
            stored_keys: Arc::default(),
            point: Point::default(),
            moment,
        });
        let (usage, rankings, rollups) = Default::default();
        let shared = Arc::new(State {
            plan: plan.clone(),
            outboxes,
            edges,
            usage,
            rankings,
            rollups,
            tables,
        });
        let (changelog, warming, measured_bytes, sampler) = Default::default();
        Ok(Self { index, id, shared, effects, changelog, warming, measured_bytes, sampler })
    }

    pub fn plan(&self) -> &StatePlan {
        &self.shared.plan
    }

    /// The plan's write mode, unless the entries of `run` are likely to be needed all the same.
    pub fn write_mode(&self, run: &[Located]) -> WriteMode {
        let needs_entries = || {
            (self.plan().has_deletions && run.iter().any(|it| it.event.is_deletion))
                || (self.plan().aggregates().is_some_and(|all| all.can_overflow())
                    && !self.read().extent.is_safe())
                || !self.shared.rankings.lock().is_empty()
        };
        match self.plan().write_mode() {
            WriteMode::Blind if needs_entries() => WriteMode::Fetched,
            mode => mode,
        }
    }

    /// No one else writes, so slow work under this shared lock holds up no reader.
    pub fn read(&self) -> RecursiveRwLockReadGuard<'_, Tables> {
        self.shared.tables.read()
    }

    /// The only way to the exclusive lock. Unlocking fairly lets a waiting reader in before the task
    /// can take the lock again.
    #[inline]
    pub fn write<T>(&mut self, change: impl FnOnce(&mut Locked) -> T) -> T {
        let mut tables = self.shared.tables.write();
        let result = change(&mut Locked {
            plan: &self.shared.plan,
            rollups: &self.shared.rollups,
            rankings: &self.shared.rankings,
            tables: &mut tables,
            effects: &mut self.effects,
        });
        RecursiveRwLockWriteGuard::unlock_fair(tables);
        result
    }

    /// Takes the first timer of a queue, which is `None` if it was cancelled.
    pub fn pop_timer(&mut self, domain: TimeDomain) -> Result<Option<Fired>, ReadError> {
        self.effects.timers.pop(domain, &self.shared.tables.read().stored)
    }

    /// Counts a run towards the state's hottest keys.
    #[inline]
    pub fn sample_keys(&mut self, run: &[Located], clock: Millis) {
        self.sampler.offer(&self.shared.usage.hot_keys, clock, run.len(), |at| run[at].event.key);
    }

    /// How much more memory it has than at the last call.
    pub fn measure_growth(&mut self) -> usize {
        let bytes = self.memory_bytes();
        bytes.saturating_sub(std::mem::replace(&mut self.measured_bytes, bytes))
    }

    /// Tells watchers of the keys that have changed. It must come before any eviction.
    pub fn report_changes(&mut self, watchers: &Watchers) {
        self.shared.rankings.lock().drop_unused();
        let has_changed = self.shared.tables.read().entries.table.has_changed();
        if !has_changed && self.effects.removed.is_empty() {
            return;
        }
        let changed = self.write(|locked| locked.tables.entries.table.take_changed());
        let table = &self.shared.tables.read().entries.table;
        let present = changed.into_iter().filter(|slot| table.slot(*slot).value.exists());
        let removed = self.effects.removed.drain(..).map(|(slot, why)| (slot, Some(why)));
        let changes = removed.chain(present.map(|slot| (slot, None)));
        watchers.report(changes.map(|(slot, why)| (table.slot(slot).key(), why)));
    }

    pub fn memory_bytes(&self) -> usize {
        let Tables { entries, elements, wiped_bytes, .. } = &*self.shared.tables.read();
        let output: usize = self.effects.senders.iter().map(Sender::memory_bytes).sum();
        let changes = self
            .shared
            .edges
            .iter()
            .map(|it| it.memory_bytes())
            .chain(self.changelog.as_ref().map(Changelog::memory_bytes));
        let output = output + changes.sum::<usize>();
        let tables = entries.table.memory_bytes() + elements.memory_bytes() + wiped_bytes;
        tables
            + self.effects.timers.memory_bytes()
            + output
            + self.shared.rankings.lock().memory_bytes()
    }

    /// Writes what has changed since the last checkpoint, in the order of the store's keys.
    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        self.shared.tables.read().save(self.plan(), writer)?;
        self.effects.timers.save(writer)?;
        let senders = self.effects.senders.iter().sorted_by_key(|sender| sender.plan.slot);
        senders.clone().try_for_each(|sender| sender.outbox.save(writer))?;
        senders.flat_map(|sender| &sender.matched).try_for_each(|matched| matched.save(writer))?;
        let has_extent = self
            .plan()
            .aggregates()
            .is_some_and(|all| all.can_overflow() || self.plan().aligned().is_some());
        if has_extent {
            self.read().extent.save(self.id, writer)?;
        }
        self.changelog.iter().try_for_each(|changelog| changelog.save(writer))?;
        self.shared.edges.iter().try_for_each(|queue| queue.save(writer))
    }

    /// Says that `stored` has all that [`Self::save`] wrote.
    pub fn saved(&mut self, stored: &Snapshot) -> Result<(), ReadError> {
        let _freed_unlocked = self.write(|Locked { tables, .. }| {
            tables.entries.table.mark_clean();
            (tables.stored_keys, tables.wiped_bytes) = (Arc::default(), 0);
            let old_snapshot = std::mem::replace(&mut tables.stored, stored.clone());
            (tables.elements.saved(), std::mem::take(&mut tables.wiped), old_snapshot)
        });
        for Sender { outbox, matched, .. } in &mut self.effects.senders {
            outbox.saved(stored.clone());
            matched.iter_mut().for_each(|matched| matched.saved(stored.clone()));
        }
        self.shared.edges.iter().for_each(|queue| queue.saved(stored.clone()));
        self.effects.timers = Timers::open(self.id, stored)?;
        Ok(())
    }

    /// Deletes what outlasts a key's entry: its timers, and the event ids that it has seen. All must be
    /// saved, and [`Self::forget_remains`] must follow.
    pub fn delete_remains(&self, key: &[u8], writer: &mut Writer) -> Result<(), ReadError> {
        let ids = stored_prefix(Keyspace::elements(self.id), key, DEDUP_COLLECTION);
        writer.delete_range(&ids, &keys::after_prefix(&ids))?;
        let stored = self.read().stored.clone();
        Timers::delete_stored(self.id, key, &stored, writer)
    }

    /// Drops from memory what may have been of a purged key.
    pub fn forget_remains(&mut self) {
        self.warming = None;
        let _freed_unlocked = self.write(|Locked { tables, .. }| tables.elements.cache.take());
        self.shared.usage.hot_keys.clear();
        *self.shared.rankings.lock() = Default::default();
    }

    /// Evicts all entries, which must be clean.
    pub fn evict_all(&mut self) {
        let _freed_unlocked = self.write(|Locked { tables, .. }| tables.entries.take());
    }

    /// Evicts at least half of the hot tables, which must be clean.
    pub fn evict(&mut self) {
        self.warming = None;
        // The store has it all, so readers can do without the tables while they are thinned.
        let (entries, elements) = self
            .write(|Locked { tables, .. }| (tables.entries.take(), tables.elements.cache.take()));
        let thinned = (entries.thinned(), elements.thinned());
        self.write(|Locked { tables, .. }| (tables.entries, tables.elements.cache) = thinned);
    }
}
