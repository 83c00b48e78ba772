//! The hot table: a hash table made for one writer that works in batches, beside readers.
//!
//! Values lie in a slab of chunks and never move, and a separate index points at them. So a batch
//! can look up all of its keys first, with the cache misses overlapping, and the index can be
//! rebuilt larger while readers go on using the old one.

mod cache;
mod new_keys;

use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use prefetch_index::prefetch_index;

pub use cache::{Cache, Cached};
use new_keys::NewKeys;

use crate::memory::sort;

const CHUNK_SLOTS: usize = 1024;
const INLINE_KEY_BYTES: usize = 22;
/// How far a checkpoint, which visits slots in the order of their keys, looks ahead.
const PREFETCHED_SLOTS: usize = 4;
/// How many pointers in a row [`Value::prefetch`] can follow.
pub const PREFETCH_DEPTHS: usize = 3;
/// What the allocator adds to an allocation, roughly.
pub const ALLOCATION_BYTES: usize = 16;

/// A value that knows how much memory it owns.
pub trait Weigh {
    fn heap_bytes(&self) -> usize;
}

/// What a table holds.
pub trait Value: Weigh {
    /// For a table that is scanned and watched: whether this stands for a key that exists.
    fn exists_for_readers(&self) -> Option<bool> {
        None
    }

    /// Starts to fetch the memory that is `depth` pointers behind its own. Each depth reads what the one
    /// before has fetched, so doing one for many values before the next overlaps all their cache misses.
    fn prefetch(&self, _depth: usize) {}
}

/// Where a value lies. It holds until the table is [`Table::thinned`].
pub type SlotId = u32;

enum Key {
    Inline(u8, [u8; INLINE_KEY_BYTES]),
    Heap(Box<[u8]>),
}

impl Key {
    #[inline]
    fn new(key: &[u8]) -> Self {
        let mut inline = [0; INLINE_KEY_BYTES];
        let Some(start) = inline.get_mut(..key.len()) else { return Self::Heap(key.into()) };
        start.copy_from_slice(key);
        Self::Inline(key.len() as u8, inline)
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(length, inline) => &inline[..usize::from(*length)],
            Self::Heap(key) => key,
        }
    }
}

pub struct Slot<V> {
    key: Key,
    /// The table's epoch when the value last changed, or 0. If that is still the epoch, it is dirty.
    changed_in: u32,
    /// Changes since the value came in, halved at each thinning.
    uses: u8,
    /// It has been listed as changed, and no watcher has read it since. Only a key that exists is so.
    is_reported: AtomicBool,
    pub value: V,
}

impl<V: Weigh> Slot<V> {
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.key.bytes()
    }

    /// How often it has changed of late.
    #[inline]
    pub fn uses(&self) -> u8 {
        self.uses
    }

    fn heap_bytes(&self) -> usize {
        let key = if let Key::Heap(key) = &self.key { key.len() + ALLOCATION_BYTES } else { 0 };
        key + self.value.heap_bytes()
    }
}

/// Open addressing with linear probing. A bucket is a key's hash above its slot's id plus one, or 0.
#[derive(Default)]
pub struct Index(Vec<u64>);

impl Index {
    fn with_room_for(slots: usize) -> Self {
        Self(vec![0; (slots * 2).max(16)])
    }

    #[inline]
    fn has_room_for(&self, slots: usize) -> bool {
        slots * 10 <= self.0.len() * 7
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.0.len() as u64) >> 32) as usize
    }

    /// The first slot with this hash that `is_wanted`.
    #[inline]
    fn find(&self, hash: u32, is_wanted: impl Fn(SlotId) -> bool) -> Option<SlotId> {
        let mut at = self.home(hash);
        loop {
            let bucket = *self.0.get(at).filter(|bucket| **bucket != 0)?;
            if (bucket >> 32) as u32 == hash && is_wanted(bucket as u32 - 1) {
                return Some(bucket as u32 - 1);
            }
            at = if at + 1 == self.0.len() { 0 } else { at + 1 };
        }
    }

    #[inline]
    fn insert(&mut self, hash: u32, id: SlotId) {
        let mut at = self.home(hash);
        while self.0[at] != 0 {
            at = if at + 1 == self.0.len() { 0 } else { at + 1 };
        }
        self.0[at] = u64::from(hash) << 32 | u64::from(id + 1);
    }
}

pub struct Table<V> {
    /// Seeded at random, so that no sender can choose keys that collide. Results never depend on it.
    hasher: foldhash::quality::RandomState,
    index: Index,
    chunks: Vec<Vec<Slot<V>>>,
    len: usize,
    /// Rises at each checkpoint, which makes every slot clean at once.
    epoch: u32,
    heap_bytes: usize,
    /// The keys that may have been created since the last checkpoint.
    pub new_keys: NewKeys,
    /// For [`Self::take_changed`].
    changed: Vec<SlotId>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        let (hasher, index, chunks, new_keys, changed) = Default::default();
        Self { hasher, index, chunks, len: 0, epoch: 1, heap_bytes: 0, new_keys, changed }
    }
}

impl<V: Value> Table<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn memory_bytes(&self) -> usize {
        self.len * size_of::<Slot<V>>()
            + size_of_val(&*self.index.0)
            + self.heap_bytes
            + self.new_keys.memory_bytes()
    }

    /// Hashes `key`, and starts to fetch its part of the index.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u32 {
        let hash = (self.hasher.hash_one(key) >> 32) as u32;
        prefetch_index(&self.index.0, self.index.home(hash));
        hash
    }

    /// Starts to fetch the slot that [`Self::find`] will most likely look at.
    #[inline]
    pub fn prefetch(&self, hash: u32) {
        self.index.find(hash, |_| true).inspect(|id| self.prefetch_slot(*id));
    }

    /// The value in that slot. It may be another key's, so it is good only for prefetching.
    #[inline]
    pub fn likely(&self, hash: u32) -> Option<&V> {
        self.index.find(hash, |_| true).map(|id| &self.slot(id).value)
    }

    #[inline]
    fn prefetch_slot(&self, id: SlotId) {
        prefetch_index(&self.chunks[id as usize / CHUNK_SLOTS], id as usize % CHUNK_SLOTS);
    }

    #[inline]
    pub fn find(&self, hash: u32, key: &[u8]) -> Option<SlotId> {
        self.index.find(hash, |id| self.slot(id).key() == key)
    }

    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.find(self.hash(key), key).map(|id| &self.slot(id).value)
    }

    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot<V> {
        &self.chunks[id as usize / CHUNK_SLOTS][id as usize % CHUNK_SLOTS]
    }

    /// Whether there is such a slot, and it has changed since the last checkpoint.
    #[inline]
    pub fn is_dirty(&self, id: SlotId) -> bool {
        (id as usize) < self.len && self.slot(id).changed_in == self.epoch
    }

    /// Changes a value, which makes it dirty.
    #[inline]
    pub fn update<T>(&mut self, id: SlotId, change: impl FnOnce(&mut V) -> T) -> T {
        let slot = &mut self.chunks[id as usize / CHUNK_SLOTS][id as usize % CHUNK_SLOTS];
        // A clean value is what the store has.
        if slot.changed_in != self.epoch && slot.value.exists_for_readers() == Some(false) {
            self.new_keys.push(id);
        }
        slot.changed_in = self.epoch;
        slot.uses = slot.uses.saturating_add(1);
        let before = slot.value.heap_bytes();
        let result = change(&mut slot.value);
        self.heap_bytes = self.heap_bytes + slot.value.heap_bytes() - before;
        if let Some(exists) = slot.value.exists_for_readers()
            && !std::mem::replace(slot.is_reported.get_mut(), exists)
            && exists
        {
            self.changed.push(id);
        }
        result
    }

    /// Replaces a value by one that means the same, so it stays as clean or dirty as it was.
    pub fn replace(&mut self, id: SlotId, value: V) {
        let slot = &mut self.chunks[id as usize / CHUNK_SLOTS][id as usize % CHUNK_SLOTS];
        self.heap_bytes = self.heap_bytes + value.heap_bytes() - slot.value.heap_bytes();
        slot.value = value;
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The slots that have changed, leaving out those that were listed before and not read since.
    pub fn take_changed(&mut self) -> Vec<SlotId> {
        std::mem::take(&mut self.changed)
    }

    /// Makes [`Self::take_changed`] list the next change to `key`.
    pub fn mark_read(&self, key: &[u8]) {
        self.find(self.hash(key), key)
            .inspect(|id| self.slot(*id).is_reported.store(false, Relaxed));
    }

    /// Does a bounded part of the work of [`Self::first_new_keys`], and says whether there was any.
    pub fn sort_some_new_keys(&self) -> bool {
        self.new_keys.sort_one(|id| self.slot(id).key())
    }

    /// The first keys from `from` on that the store lacks, and that may exist.
    pub fn first_new_keys(&self, from: &[u8], limit: usize) -> Vec<&[u8]> {
        self.new_keys.first(from, limit, |id| self.slot(id).key())
    }

    /// A larger index for [`Self::set_index`], if this one has no room for `more` keys. Building it
    /// is the slow part of growing, and needs no exclusive access.
    pub fn larger_index(&self, more: usize) -> Option<Index> {
        if self.index.has_room_for(self.len + more) {
            return None;
        }
        let mut larger = Index::with_room_for((self.len + more) * 7 / 5);
        for &bucket in self.index.0.iter().filter(|bucket| **bucket != 0) {
            larger.insert((bucket >> 32) as u32, bucket as u32 - 1);
        }
        Some(larger)
    }

    /// Returns the old index, so that it can be freed outside the lock.
    pub fn set_index(&mut self, index: Index) -> Index {
        std::mem::replace(&mut self.index, index)
    }

    /// Adds a clean value for a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, hash: u32, key: &[u8], value: V) -> SlotId {
        let (key, is_reported) = (Key::new(key), AtomicBool::new(false));
        self.push(hash, Slot { key, changed_in: 0, uses: 0, is_reported, value })
    }

    #[inline]
    fn push(&mut self, hash: u32, slot: Slot<V>) -> SlotId {
        if let Some(larger) = self.larger_index(1) {
            self.index = larger;
        }
        if self.len.is_multiple_of(CHUNK_SLOTS) {
            // The first chunk grows as it fills, so that a small state stays small.
            self.chunks.push(Vec::with_capacity(if self.len == 0 { 0 } else { CHUNK_SLOTS }));
        }
        let id = self.len as SlotId;
        self.heap_bytes += slot.heap_bytes();
        self.chunks[self.len / CHUNK_SLOTS].push(slot);
        self.index.insert(hash, id);
        self.len += 1;
        id
    }

    /// The slots changed since the last checkpoint, in key order.
    pub fn dirty_in_order(&self) -> impl Iterator<Item = &Slot<V>> {
        let slots = (0..).zip(self.chunks.iter().flatten());
        let dirty = slots.filter(|(_, slot)| slot.changed_in == self.epoch);
        let order = sort::by_bytes(dirty.map(|(id, _)| id), |id| self.slot(id).key());
        (0..order.len()).map(move |at| {
            let ahead = |steps| order.get(at + steps * PREFETCHED_SLOTS).copied();
            ahead(PREFETCH_DEPTHS + 1).inspect(|id| self.prefetch_slot(*id));
            for depth in 0..PREFETCH_DEPTHS {
                ahead(PREFETCH_DEPTHS - depth).inspect(|id| self.slot(*id).value.prefetch(depth));
            }
            self.slot(order[at])
        })
    }

    pub fn mark_clean(&mut self) {
        self.epoch += 1;
        self.new_keys = NewKeys::default();
    }

    /// The most used values, up to half of the memory. All must be clean.
    pub fn thinned(self) -> Self {
        let weight = |slot: &Slot<V>| size_of::<Slot<V>>() + slot.heap_bytes();
        let mut allowance = [0; 1 + u8::MAX as usize];
        for slot in self.chunks.iter().flatten() {
            assert_ne!(slot.changed_in, self.epoch, "only clean entries may be evicted");
            allowance[usize::from(slot.uses)] += weight(slot);
        }
        let mut left = allowance.iter().sum::<usize>() / 2;
        // A value that was used only once has given no sign that it will be again.
        allowance[..2].fill(0);
        for bytes in allowance.iter_mut().rev() {
            *bytes = left.min(*bytes);
            left -= *bytes;
        }
        drop(self.index);
        let mut kept = Self::default();
        for slot in self.chunks.into_iter().flatten() {
            let bytes = &mut allowance[usize::from(slot.uses)];
            if let Some(rest) = bytes.checked_sub(weight(&slot)) {
                *bytes = rest;
                // A watcher may have read the key from the store meanwhile.
                let is_reported = AtomicBool::new(false);
                let slot = Slot { changed_in: 0, uses: slot.uses / 2, is_reported, ..slot };
                kept.push(kept.hash(slot.key()), slot);
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    impl Weigh for u64 {
        fn heap_bytes(&self) -> usize {
            0
        }
    }

    impl Value for u64 {}

    fn bump(table: &mut Table<u64>, key: &[u8]) {
        let hash = table.hash(key);
        let id = table.find(hash, key).unwrap_or_else(|| table.insert(hash, key, 0));
        table.update(id, |count| *count += 1);
    }

    #[test]
    fn it_agrees_with_a_map_and_lists_only_what_changed_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), BTreeMap::new());
        for _ in 0..4 {
            let mut changed = BTreeMap::new();
            for _ in 0..3000 {
                let tail = (0..random.usize(..24)).map(|_| random.u8(..2));
                let key: Vec<u8> =
                    b"user-".iter().copied().chain(tail.collect::<Vec<_>>()).collect();
                bump(&mut table, &key);
                let count = model.entry(key.clone()).or_insert(0);
                *count += 1;
                changed.insert(key, *count);
            }
            let dirty = table.dirty_in_order().map(|slot| (slot.key().to_vec(), slot.value));
            assert!(dirty.eq(changed));
            table.mark_clean();
        }
        assert!(model.iter().all(|(key, count)| table.get(key) == Some(count)));
    }

    #[test]
    fn thinning_keeps_what_is_used_most() {
        let mut table = Table::default();
        for number in (0..1000u32).chain((0..100).cycle().take(500)) {
            bump(&mut table, &number.to_be_bytes());
        }
        table.mark_clean();
        let kept = table.thinned();
        assert!(
            (0..1000u32)
                .all(|number| kept.get(&number.to_be_bytes()) == (number < 100).then_some(&6))
        );
    }
}
