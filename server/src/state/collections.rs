//! The elements of a state's sets, maps and lists, an entry each, so that the cost of an event does
//! not depend on how large its collection is.
//!
//! An element's key is its collection's prefix and then its text. A stored element is a 0 and a
//! number, or a 1 and bytes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::table::{ALLOCATION_BYTES, Cache, Cached, SlotId, Value, Weigh};
use crate::aggregate::{Accumulator, Collections};
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::DiskError;
use crate::job::StateId;
use crate::store::keys::{self, Keyspace};
use crate::store::{Reach, ReadError, Snapshot, Writer};
use crate::time::Millis;

/// Each key keeps the event ids that it has seen in this collection, which no row refers to.
/// An id's value is each event time at which it has counted and that is not yet forgotten, as 8 bytes,
/// little-endian. There is rarely more than one.
pub const DEDUP_COLLECTION: u64 = 0;
const FIRST_COLLECTION: u64 = 1;
/// Ends a chain.
const NO_SLOT: SlotId = SlotId::MAX;

#[derive(Debug, Clone, Default)]
pub enum ElementValue {
    /// The collection is known not to have the element.
    #[default]
    Absent,
    /// How often it came.
    Number(u64),
    Bytes(Box<[u8]>),
}

impl ElementValue {
    pub fn count(&self) -> u64 {
        if let Self::Number(count) = self { *count } else { 0 }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Element {
    pub payload: ElementValue,
    /// The dirty elements of a collection form a chain, which starts at its accumulator's hint. The
    /// clean ones need none, since a reader finds them in the store.
    next_dirty: SlotId,
}

impl Weigh for Element {
    fn heap_bytes(&self) -> usize {
        self.payload.bytes().map_or(0, |bytes| bytes.len() + ALLOCATION_BYTES)
    }
}

impl Value for Element {}

impl Cached for Element {
    fn encode(&self, out: &mut Vec<u8>) {
        match &self.payload {
            ElementValue::Absent => {}
            ElementValue::Number(number) => {
                out.push(0);
                out.put_unsigned(*number);
            }
            ElementValue::Bytes(bytes) => out.extend([1].iter().chain(bytes)),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let payload = match bytes {
            [0, number @ ..] => ElementValue::Number(Reader::new(number).unsigned()?),
            [1, bytes @ ..] => ElementValue::Bytes(bytes.into()),
            _ => return Err(Corrupt),
        };
        Ok(Self { payload, next_dirty: NO_SLOT })
    }
}

/// The element with this key must be fetched from the store first.
pub struct MissingElement(pub Vec<u8>);

thread_local! {
    /// Saves an allocation for each element that is looked up.
    static KEY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn with_key<T>(key: &[u8], id: u64, text: &[u8], take: impl FnOnce(&[u8]) -> T) -> T {
    KEY.with_borrow_mut(|buffer| {
        keys::write_element(key, id, text, buffer);
        take(buffer)
    })
}

pub struct CollectionStore {
    pub cache: Cache<Element>,
    state: StateId,
    /// Ids are never used again, so a key that is deleted and comes back starts empty at once,
    /// while its old elements are cleared away later.
    next_id: u64,
    /// The collections from this one on have nothing in the store.
    first_unsaved_id: u64,
    /// The prefixes of the collections dropped since the last checkpoint, and whether each has
    /// anything in the store.
    dropped: BTreeMap<Box<[u8]>, bool>,
    dropped_bytes: usize,
}

impl CollectionStore {
    pub fn open(state: StateId, stored: &Snapshot) -> Result<Self, ReadError> {
        let decode = |bytes: &[u8]| Reader::new(bytes).unsigned();
        let next_id = stored.get(&keys::next_collection(state), Reach::Disk, decode)?;
        let next_id = next_id.unwrap_or(FIRST_COLLECTION);
        Ok(Self {
            cache: Cache::open(Keyspace::elements(state), stored)?,
            state,
            next_id,
            first_unsaved_id: next_id,
            dropped: BTreeMap::new(),
            dropped_bytes: 0,
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.cache.table.memory_bytes() + self.dropped_bytes
    }

    /// An element of the collection `id` of `key`, unless it must first be fetched.
    pub fn get(&self, key: &[u8], id: u64, text: &[u8]) -> Result<&ElementValue, MissingElement> {
        with_key(key, id, text, |element| match self.cache.table.get(element) {
            Some(hot) => Ok(&hot.payload),
            None if self.cache.is_complete || id >= self.first_unsaved_id => {
                Ok(&ElementValue::Absent)
            }
            None => Err(MissingElement(element.to_vec())),
        })
    }

    fn slot_for(&mut self, element: &[u8]) -> SlotId {
        let table = &mut self.cache.table;
        let hash = table.hash(element);
        table.find(hash, element).unwrap_or_else(|| table.insert(hash, element, Element::default()))
    }

    /// Changes an element that is in memory, unless `change` gives `None`. The collection is made if
    /// `collection` is empty.
    #[inline]
    pub fn put(
        &mut self,
        key: &[u8],
        collection: &mut Accumulator,
        text: &[u8],
        change: impl FnOnce(&ElementValue) -> Option<ElementValue>,
    ) {
        if !matches!(collection, Accumulator::Collection { .. }) {
            *collection = Accumulator::Collection { id: self.next_id, len: 0, hint: NO_SLOT };
            self.next_id += 1;
        }
        let Accumulator::Collection { id, len, hint } = collection else { return };
        with_key(key, *id, text, |element| {
            let slot = self.slot_for(element);
            let old = &self.cache.table.slot(slot).value;
            let Some(payload) = change(&old.payload) else { return };
            *len = *len + u64::from(payload.is_present()) - u64::from(old.payload.is_present());
            let mut next_dirty = old.next_dirty;
            if !self.cache.table.is_dirty(slot) {
                let prefix = &element[..element.len() - text.len()];
                next_dirty = self.first_dirty(prefix, std::mem::replace(hint, slot));
            }
            self.cache.table.update(slot, |element| *element = Element { payload, next_dirty });
        });
    }

    /// Changes how often a collection has an element that is in memory. With its last element it is empty again.
    pub fn count(&mut self, key: &[u8], collection: &mut Accumulator, element: &[u8], change: i64) {
        self.put(key, collection, element, |old| match old.count().saturating_add_signed(change) {
            0 => old.is_present().then_some(ElementValue::Absent),
            count => Some(ElementValue::Number(count)),
        });
        if collection.collection_len() == 0 {
            *collection = Accumulator::Empty;
        }
    }

    /// The collections of one key, for aggregates to add to.
    #[inline]
    pub fn of<'e>(&'e mut self, key: &'e [u8]) -> impl Collections {
        KeyCollections { elements: self, key }
    }

    /// The times at which `id` has counted for `key`, unless they must first be fetched.
    pub fn times_of(
        &self,
        key: &[u8],
        id: &[u8],
    ) -> Result<impl Iterator<Item = Millis>, MissingElement> {
        let times = self.get(key, DEDUP_COLLECTION, id)?.bytes().unwrap_or_default();
        Ok(times.as_chunks().0.iter().map(|time| Millis::from_le_bytes(*time)))
    }

    /// Remembers or forgets one time of an id that is in memory.
    pub fn set_time_of(&mut self, key: &[u8], id: &[u8], time: Millis, is_remembered: bool) {
        let others = self.times_of(key, id).into_iter().flatten().filter(|other| *other != time);
        let times: Box<[u8]> =
            others.chain(is_remembered.then_some(time)).flat_map(Millis::to_le_bytes).collect();
        let payload =
            if times.is_empty() { ElementValue::Absent } else { ElementValue::Bytes(times) };
        // This collection is never read whole, so its dirty elements need no chain.
        let slot = with_key(key, DEDUP_COLLECTION, id, |element| self.slot_for(element));
        self.cache.table.update(slot, |element| element.payload = payload);
    }

    /// Drops the collections in a row of `key`.
    pub fn drop_all(&mut self, key: &[u8], row: &[Accumulator]) {
        for accumulator in row {
            if let Accumulator::Collection { id, .. } = *accumulator.collection() {
                let prefix: Box<[u8]> = with_key(key, id, &[], |prefix| prefix.into());
                self.dropped_bytes += prefix.len() + 4 * ALLOCATION_BYTES;
                self.dropped.insert(prefix, id < self.first_unsaved_id);
            }
        }
    }

    /// Deletes the collections that earlier checkpoints stored for any row of `key`.
    pub fn wipe(&self, key: &[u8], writer: &mut Writer) -> Result<(), DiskError> {
        if self.first_unsaved_id == FIRST_COLLECTION {
            return Ok(());
        }
        let first =
            with_key(key, FIRST_COLLECTION, &[], |prefix| self.cache.keyspace.stored(prefix));
        writer.delete_range(&first, &keys::after_prefix(&first[..first.len() - 1]))
    }

    /// The start of a chain. A checkpoint ends all chains without a visit to their accumulators, so
    /// a hint holds only if it leads to a dirty element of its own collection.
    #[inline]
    fn first_dirty(&self, prefix: &[u8], hint: SlotId) -> SlotId {
        let is_current = self.cache.table.is_dirty(hint)
            && self.cache.table.slot(hint).key().starts_with(prefix);
        if is_current { hint } else { NO_SLOT }
    }

    /// The elements of a collection of `key` that have changed since the last checkpoint, in no order.
    pub fn dirty(
        &self,
        key: &[u8],
        id: u64,
        hint: SlotId,
    ) -> impl Iterator<Item = (&[u8], &ElementValue)> + use<'_> {
        let (mut next, prefix_bytes) =
            with_key(key, id, &[], |prefix| (self.first_dirty(prefix, hint), prefix.len()));
        std::iter::from_fn(move || {
            let slot = (next != NO_SLOT).then(|| self.cache.table.slot(next))?;
            next = slot.value.next_dirty;
            Some((&slot.key()[prefix_bytes..], &slot.value.payload))
        })
    }

    /// What the stored elements of a collection start with, if it can have any.
    pub fn stored_prefix(&self, key: &[u8], id: u64) -> Option<Vec<u8>> {
        (id < self.first_unsaved_id).then(|| stored_prefix(self.cache.keyspace, key, id))
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        for (prefix, _) in self.dropped.iter().filter(|(_, is_stored)| **is_stored) {
            let prefix = self.cache.keyspace.stored(prefix);
            writer.delete_range(&prefix, &keys::after_prefix(&prefix))?;
        }
        // A range deletion does not cover what is put beside it.
        let mut value = Vec::new();
        self.cache.for_each_dirty(|slot, key| {
            let is_dropped = !self.dropped.is_empty()
                && self.dropped.contains_key(keys::collection_of(slot.key()));
            if is_dropped { Ok(()) } else { slot.value.put(key, &mut value, writer) }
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

pub fn stored_prefix(keyspace: Keyspace, key: &[u8], id: u64) -> Vec<u8> {
    with_key(key, id, &[], |prefix| keyspace.stored(prefix))
}

struct KeyCollections<'e> {
    elements: &'e mut CollectionStore,
    key: &'e [u8],
}

impl Collections for KeyCollections<'_> {
    #[inline]
    fn add(&mut self, accumulator: &mut Accumulator, element: &str, times: u64, is_set: bool) {
        self.elements.put(self.key, accumulator, element.as_bytes(), |old| match is_set {
            true => (!old.is_present()).then_some(ElementValue::Number(1)),
            false => Some(ElementValue::Number(old.count() + times)),
        });
    }

    fn set(&mut self, accumulator: &mut Accumulator, element: &str, value: Option<Box<[u8]>>) {
        let payload = value.map_or(ElementValue::Absent, ElementValue::Bytes);
        self.elements.put(self.key, accumulator, element.as_bytes(), |_| Some(payload));
    }
}
