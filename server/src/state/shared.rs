//! The shared side of one state in one partition. Any thread may read it.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RecursiveRwLock};

use super::collections::CollectionStore;
use super::entry::{CellId, Entry};
use super::extent::Extent;
use super::hot_keys::HotKeys;
use super::outbox::Outbox;
use super::rankings::{RankingId, Rankings};
use super::rollups::StateRollups;
use super::table::{Cache, PREFETCH_DEPTHS, SlotId, Value};
use crate::disk::DiskError;
use crate::job::StatePlan;
use crate::log::Point;
use crate::store::{Snapshot, Writer, keys};
use crate::time::Moment;

/// The hot tables and the snapshot change together, so a reader sees one moment of the state.
pub struct Tables {
    pub entries: Cache<Entry>,
    pub elements: CollectionStore,
    pub extent: Extent,
    /// The keys that were removed since the last checkpoint while they had windows in the store. Their
    /// entries no longer lead to those, so all that is left is to free the space.
    pub(super) wiped: Vec<Box<[u8]>>,
    pub(super) wiped_bytes: usize,
    /// The newest checkpoint, for all that is not in the tables.
    pub stored: Snapshot,
    /// About how many keys that has, once someone has asked.
    pub stored_keys: Arc<OnceLock<u64>>,
    /// The last event that is applied.
    pub point: Point,
    pub moment: Moment,
}

impl Tables {
    #[inline]
    pub fn entry(&self, slot: SlotId) -> &Entry {
        &self.entries.table.slot(slot).value
    }

    pub fn cell_key(&self, key: &[u8], id: CellId) -> Vec<u8> {
        let mut stored = self.entries.keyspace.stored(key);
        id.write(&mut stored);
        stored
    }

    pub fn save(&self, plan: &StatePlan, writer: &mut Writer) -> Result<(), DiskError> {
        for key in &self.wiped {
            let entry = self.entries.keyspace.stored(key);
            writer.delete_range(&entry, &keys::after_prefix(&entry))?;
            self.elements.wipe(key, writer)?;
        }
        let mut value = Vec::new();
        self.entries.for_each_dirty(|slot, key| slot.value.save(plan, key, &mut value, writer))?;
        self.elements.save(writer)
    }
}

/// Since the job was opened. The task adds to it once for each run of events.
#[derive(Default)]
pub struct Usage {
    /// Lookups that the hot table could answer, and those that it could not.
    pub hot_hits: AtomicU64,
    pub hot_misses: AtomicU64,
    pub hot_keys: HotKeys,
}

pub struct State {
    pub plan: StatePlan,
    /// One for each of its sinks.
    pub outboxes: Vec<Arc<Outbox>>,
    /// By the number of each of its edges: the changes for it that this partition has made.
    pub edges: Vec<Arc<Outbox>>,
    pub usage: Usage,
    /// Whoever needs both locks takes that of the tables first.
    pub rankings: Mutex<Rankings>,
    pub rollups: StateRollups,
    /// It favours readers: a short read must not queue behind a task that waits for a long one.
    pub(super) tables: RecursiveRwLock<Tables>,
}

impl State {
    /// The last event that is applied, and the time as of it.
    pub fn progress(&self) -> (Point, Moment) {
        let tables = self.tables.read();
        (tables.point, tables.moment)
    }

    /// Has the task keep a ranking from now on. See [`Rankings::begin`].
    pub fn begin_ranking(&self, id: &RankingId, n: usize, builder: &Arc<()>) -> bool {
        let tables = self.tables.read();
        let is_empty = id.window.is_some_and(|window| window > tables.extent.newest_pane);
        self.rankings.lock().begin(id, n, (!is_empty).then_some(builder))
    }

    /// Starts to fetch the memory of keys that are about to be read, so that their cache misses overlap.
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let (table, mut hashes) = (&self.tables.read().entries.table, [0; 64]);
        let count = hashes.iter_mut().zip(keys).map(|(hash, key)| *hash = table.hash(key)).count();
        hashes[..count].iter().for_each(|hash| table.prefetch(*hash));
        let mut entries = [None; 64];
        for (entry, hash) in entries.iter_mut().zip(&hashes[..count]) {
            *entry = table.likely(*hash);
        }
        for depth in 0..PREFETCH_DEPTHS {
            entries[..count].iter().flatten().for_each(|entry| entry.prefetch(depth));
        }
    }

    /// Makes sure that watchers hear of the next change to a key. It must come before the read.
    pub fn mark_read(&self, key: &[u8]) {
        self.tables.read().entries.table.mark_read(key);
    }
}
