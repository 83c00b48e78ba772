//! The elements of a state's sets and maps, an entry each, so that the cost of an event does not
//! depend on how large its collection is.
//!
//! An element's key is its collection's prefix and then its text. A stored element is its count.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::cache::{Cache, Cached};
use super::table::{ALLOCATION_BYTES, SlotId, Weigh};
use crate::aggregate::{Accumulator, Collections};
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::DiskError;
use crate::store::keys::{self, Keyspace};
use crate::store::{Reach, ReadError, Snapshot, Writer};

/// Ends a chain.
const NO_SLOT: SlotId = SlotId::MAX;
/// A reader that must not block gives up on a chain longer than this.
const MAX_QUICK_ELEMENTS: usize = 1024;

#[derive(Debug, Clone, Copy, Default)]
pub struct Element {
    /// 0 if the collection is known not to have it.
    count: u64,
    /// The dirty elements of a collection form a chain, which starts at its accumulator's hint. The
    /// clean ones need none, since a reader finds them in the store.
    next_dirty: SlotId,
}

impl Weigh for Element {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Cached for Element {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_unsigned(self.count);
    }

    fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        Ok(Self { count: Reader::new(bytes).unsigned()?, next_dirty: NO_SLOT })
    }
}

pub struct Elements {
    pub cache: Cache<Element>,
    state: u16,
    /// Ids are never used again, so a key that is deleted and comes back starts empty at once,
    /// while its old elements are cleared away later.
    next_id: u64,
    /// The collections from this one on have nothing in the store.
    first_unsaved_id: u64,
    /// The prefixes of the collections dropped since the last checkpoint, and whether each has
    /// anything in the store.
    dropped: BTreeMap<Box<[u8]>, bool>,
    dropped_bytes: usize,
    key: Vec<u8>,
}

/// A collection as a reader took it from the table, to be completed from the store.
pub struct Gathered {
    dirty: Vec<(Box<[u8]>, u64)>,
    stored_prefix: Option<Vec<u8>>,
}

impl Elements {
    pub fn open(state: u16, stored: &Snapshot) -> Result<Self, ReadError> {
        let next_id = stored.get(&keys::next_collection(state), Reach::Disk, |bytes| {
            Reader::new(bytes).unsigned()
        })?;
        let (cache, next_id) =
            (Cache::warm(Keyspace::elements(state), stored, 0)?, next_id.unwrap_or(0));
        Ok(Self {
            cache,
            state,
            next_id,
            first_unsaved_id: next_id,
            dropped: BTreeMap::new(),
            dropped_bytes: 0,
            key: Vec::new(),
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.cache.table.memory_bytes() + self.dropped_bytes
    }

    /// The key of an element that must be fetched before it can be added to `collection`, if so.
    #[inline]
    pub fn missing(
        &mut self,
        key: &[u8],
        collection: &Accumulator,
        element: &str,
    ) -> Option<Vec<u8>> {
        let Accumulator::Collection { id, .. } = *collection else { return None };
        if self.cache.is_complete || id >= self.first_unsaved_id {
            return None;
        }
        keys::write_element(key, id, element.as_bytes(), &mut self.key);
        self.cache.table.get(&self.key).is_none().then(|| self.key.clone())
    }

    /// The collections of one key. None of the elements to be added may be [`Self::missing`].
    #[inline]
    pub fn of<'e>(&'e mut self, key: &'e [u8]) -> KeyCollections<'e> {
        KeyCollections { elements: self, key }
    }

    /// Drops the collections in a row of `key`.
    pub fn drop_all(&mut self, key: &[u8], row: &[Accumulator]) {
        for accumulator in row {
            if let Accumulator::Collection { id, .. } = *accumulator {
                keys::write_element(key, id, &[], &mut self.key);
                self.dropped_bytes += self.key.len() + 4 * ALLOCATION_BYTES;
                self.dropped.insert(self.key.as_slice().into(), id < self.first_unsaved_id);
            }
        }
    }

    /// The start of a chain. A checkpoint ends all chains without a visit to their accumulators, so
    /// a hint holds only if it leads to a dirty element of its own collection.
    #[inline]
    fn first_dirty(&self, prefix: &[u8], hint: SlotId) -> SlotId {
        let is_current = self.cache.table.is_dirty(hint)
            && self.cache.table.slot(hint).key().starts_with(prefix);
        if is_current { hint } else { NO_SLOT }
    }

    /// Copies what the store lacks of a collection of `key`.
    pub fn gather(
        &self,
        key: &[u8],
        id: u64,
        hint: SlotId,
        reach: Reach,
    ) -> Result<Gathered, ReadError> {
        let mut prefix = Vec::new();
        keys::write_element(key, id, &[], &mut prefix);
        let (mut dirty, mut next) = (Vec::new(), self.first_dirty(&prefix, hint));
        let is_stored = id < self.first_unsaved_id;
        while next != NO_SLOT && (reach == Reach::Disk || dirty.len() < MAX_QUICK_ELEMENTS) {
            let slot = self.cache.table.slot(next);
            dirty.push((slot.key()[prefix.len()..].into(), slot.value.count));
            next = slot.value.next_dirty;
        }
        if reach == Reach::Memory && (is_stored || next != NO_SLOT) {
            return Err(ReadError::WouldBlock);
        }
        Ok(Gathered {
            dirty,
            stored_prefix: is_stored.then(|| self.cache.keyspace.stored(&prefix)),
        })
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        for (prefix, _) in self.dropped.iter().filter(|(_, is_stored)| **is_stored) {
            let prefix = self.cache.keyspace.stored(prefix);
            writer.delete_range(&prefix, &keys::after_prefix(&prefix))?;
        }
        // A range deletion does not cover what is put beside it.
        self.cache.save(writer, |key| {
            self.dropped.is_empty() || !self.dropped.contains_key(keys::collection_of(key))
        })?;
        if self.next_id > self.first_unsaved_id {
            let mut value = Vec::new();
            value.put_unsigned(self.next_id);
            writer.put(&keys::next_collection(self.state), &value)?;
        }
        Ok(())
    }

    /// Returns what is no longer needed, so that it can be freed outside the lock.
    pub fn saved(&mut self) -> impl Sized + use<> {
        self.cache.table.mark_clean();
        (self.first_unsaved_id, self.dropped_bytes) = (self.next_id, 0);
        std::mem::take(&mut self.dropped)
    }
}

impl Gathered {
    /// A collection of `key` that has no dirty elements.
    pub fn stored(
        keyspace: Keyspace,
        key: &[u8],
        id: u64,
        reach: Reach,
    ) -> Result<Self, ReadError> {
        let mut prefix = Vec::new();
        keys::write_element(key, id, &[], &mut prefix);
        let gathered = Self { dirty: Vec::new(), stored_prefix: Some(keyspace.stored(&prefix)) };
        if reach == Reach::Disk { Ok(gathered) } else { Err(ReadError::WouldBlock) }
    }

    /// All of the collection's elements. `stored` is the snapshot that went with the table.
    pub fn complete(self, stored: &Snapshot) -> Result<Accumulator, ReadError> {
        let text = |element: &[u8]| str::from_utf8(element).map(Box::from).map_err(|_| Corrupt);
        let mut elements = Vec::new();
        if let Some(prefix) = &self.stored_prefix {
            stored.scan(prefix..&keys::after_prefix(prefix), |key, value| {
                elements.push((text(&key[prefix.len()..])?, Element::decode(value)?.count));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let mut elements = BTreeMap::from_iter(elements);
        for (element, count) in self.dirty {
            elements.insert(text(&element)?, count);
        }
        Ok(Accumulator::Elements(Box::new(elements)))
    }
}

pub struct KeyCollections<'e> {
    elements: &'e mut Elements,
    key: &'e [u8],
}

impl Collections for KeyCollections<'_> {
    fn add(&mut self, accumulator: &mut Accumulator, element: &str, is_set: bool) {
        let all = &mut *self.elements;
        if !matches!(accumulator, Accumulator::Collection { .. }) {
            *accumulator = Accumulator::Collection { id: all.next_id, len: 0, hint: NO_SLOT };
            all.next_id += 1;
        }
        let Accumulator::Collection { id, len, hint } = accumulator else { return };
        keys::write_element(self.key, *id, element.as_bytes(), &mut all.key);
        let table = &mut all.cache.table;
        let hash = table.hash(&all.key);
        let slot = table
            .find(hash, &all.key)
            .unwrap_or_else(|| table.insert(hash, &all.key, Element::default()));
        let mut changed = table.slot(slot).value;
        if is_set && changed.count > 0 {
            return;
        }
        if !table.is_dirty(slot) {
            changed.next_dirty = all.first_dirty(&all.key[..all.key.len() - element.len()], *hint);
            *hint = slot;
        }
        *len += u64::from(changed.count == 0);
        changed.count += 1;
        all.cache.table.update(slot, |element| *element = changed);
    }
}
