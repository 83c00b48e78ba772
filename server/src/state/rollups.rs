//! A cache of the merged rows of long runs of windows, for the keys whose spans are read.
//!
//! Readers fill it, and only with windows that are complete. So an event that is on time never touches it,
//! and a late one drops its key. Nothing in it is stored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;

use super::entry::Row;
use super::table::Weigh;

/// A block has two to this power children.
const BITS: u32 = 3;

/// The panes from `start` on, which is a multiple of their number: 1, 8, 64 and so on, by `level`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    start: i64,
    level: u32,
}

impl Block {
    /// Enough for the longest span of the shortest windows.
    const LEVELS: usize = 15;

    pub fn level(self) -> u32 {
        self.level
    }

    pub fn panes(self) -> Range<i64> {
        self.start..self.start + (1 << (BITS * self.level))
    }

    pub fn holds(self, other: Self) -> bool {
        other.level <= self.level && self.panes().contains(&other.start)
    }

    /// All that it holds are in this range.
    pub fn descendants(self) -> Range<Self> {
        Self { level: 0, ..self }..Self { start: self.panes().end, level: 0 }
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let level = self.level - 1;
        self.panes().step_by(1 << (BITS * level)).map(move |start| Self { start, level })
    }

    /// From the smallest up.
    pub fn holding(pane: i64) -> impl Iterator<Item = Self> {
        (0..Self::LEVELS as u32)
            .map(move |level| Self { start: pane >> (BITS * level) << (BITS * level), level })
    }

    /// The fewest that make up `panes`, in order.
    pub fn covering(mut panes: Range<i64>) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let length = u64::try_from(panes.end - panes.start).ok()?;
            let level = panes.start.trailing_zeros().min(length.checked_ilog2()?) / BITS;
            let block = Self { start: panes.start, level: level.min(Self::LEVELS as u32 - 1) };
            panes.start = block.panes().end;
            Some(block)
        })
    }
}

/// `None` is a block with no event.
pub type Blocks = BTreeMap<Block, Option<Row>>;

/// What a read has found in the cache.
#[derive(Default)]
pub struct Kept {
    pub blocks: Arc<Blocks>,
    /// How many times complete windows had changed by then.
    changes: u64,
}

struct Item {
    /// Which columns its rows have.
    columns: Vec<bool>,
    blocks: Arc<Blocks>,
    bytes: usize,
}

/// A node's cache. Its keys are a number for the state, and then the user's key.
pub struct Rollups {
    items: Mutex<(LruCache<Vec<u8>, Item>, usize)>,
    max_bytes: usize,
    states: AtomicU64,
}

impl Rollups {
    pub fn new(max_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            items: Mutex::new((LruCache::unbounded(), 0)),
            max_bytes,
            states: AtomicU64::new(0),
        })
    }
}

/// One state's part of that, in one partition. The state's lock must be held for each call.
#[derive(Default)]
pub struct StateRollups {
    cache: OnceLock<(Arc<Rollups>, u64)>,
    is_used: AtomicBool,
    changes: AtomicU64,
}

impl StateRollups {
    /// Until this is called, nothing is kept.
    pub fn attach(&self, cache: &Arc<Rollups>) {
        self.cache.get_or_init(|| (cache.clone(), cache.states.fetch_add(1, Relaxed)));
    }

    fn place_of(&self, key: &[u8]) -> Option<(&Rollups, Vec<u8>)> {
        let (cache, state) = self.cache.get().filter(|_| self.is_used.load(Relaxed))?;
        Some((cache, [&state.to_le_bytes(), key].concat()))
    }

    pub(super) fn get(&self, key: &[u8], columns: &[bool]) -> Kept {
        let blocks = self.place_of(key).and_then(|(cache, key)| {
            Some(cache.items.lock().0.get(&key).filter(|it| it.columns == columns)?.blocks.clone())
        });
        Kept { blocks: blocks.unwrap_or_default(), changes: self.changes.load(Relaxed) }
    }

    /// Keeps `blocks`, unless a complete window has changed since the read that found `before`.
    pub(super) fn put(&self, key: &[u8], before: &Kept, columns: &[bool], blocks: Blocks) {
        self.is_used.store(true, Relaxed);
        let is_current = |_: &_| before.changes == self.changes.load(Relaxed);
        let Some((cache, key)) = self.place_of(key).filter(is_current) else { return };
        // A tree's nodes are about half full.
        let rows: usize = blocks.values().flatten().map(Row::heap_bytes).sum();
        let bytes = key.len() + rows + (2 * blocks.len() + 12) * size_of::<(Block, Option<Row>)>();
        let (items, used_bytes) = &mut *cache.items.lock();
        *used_bytes += bytes;
        let mut dropped =
            items.put(key, Item { columns: columns.into(), blocks: Arc::new(blocks), bytes });
        while let Some(item) = dropped.take().or_else(|| {
            (*used_bytes > cache.max_bytes).then(|| items.pop_lru()).flatten().map(|it| it.1)
        }) {
            *used_bytes -= item.bytes;
        }
    }

    /// For a key whose complete windows are changing.
    pub fn forget(&self, key: &[u8]) {
        self.changes.store(self.changes.load(Relaxed) + 1, Relaxed);
        if let Some((cache, key)) = self.place_of(key) {
            let (items, used_bytes) = &mut *cache.items.lock();
            *used_bytes -= items.pop(&key).map_or(0, |item| item.bytes);
        }
    }
}
