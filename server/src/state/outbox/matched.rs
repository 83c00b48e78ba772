//! The keys and windows that a sink with a `when` has been sent. Only those need a removal. They live in
//! the store, with only the changes since the last checkpoint in memory.
//!
//! ```text
//! match   key; for a window, its start: i64, with the sign bit flipped
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::disk::DiskError;
use crate::job::StateId;
use crate::state::stop_if;
use crate::state::table::ALLOCATION_BYTES;
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Snapshot, Writer};
use crate::time::Millis;

pub struct Matched {
    keyspace: Keyspace,
    /// By stored key: whether it is matched now.
    unsaved: BTreeMap<Vec<u8>, bool>,
    /// Some keys that are matched, so that a busy one need not be looked up for each event.
    known: foldhash::HashSet<Box<[u8]>>,
    unsaved_bytes: usize,
    stored: Snapshot,
}

impl Matched {
    pub fn new(state: StateId, slot: u8, stored: Snapshot) -> Self {
        Self {
            keyspace: Keyspace::matched(state, slot),
            unsaved: BTreeMap::new(),
            known: Default::default(),
            unsaved_bytes: 0,
            stored,
        }
    }

    fn stored_key(&self, key: &[u8], start: Option<Millis>) -> Vec<u8> {
        let mut stored = self.keyspace.prefix().to_vec();
        keys::write_key(key, &mut stored);
        stored.extend(start.into_iter().flat_map(keys::sortable));
        stored
    }

    fn put(&mut self, stored_key: Vec<u8>, is_matched: bool) {
        let bytes = stored_key.capacity() + 4 * ALLOCATION_BYTES;
        self.unsaved_bytes +=
            if self.unsaved.insert(stored_key, is_matched).is_none() { bytes } else { 0 };
    }

    fn has(&self, stored_key: &[u8]) -> Result<bool, ReadError> {
        match self.unsaved.get(stored_key) {
            Some(is_matched) => Ok(*is_matched),
            None => Ok(self.stored.get(stored_key, Reach::Disk, |_| Ok(()))?.is_some()),
        }
    }

    /// Whether a key without windows is matched. If it is, [`Self::is_known`] then says so with no read.
    pub fn look_up(&mut self, key: &[u8]) -> Result<bool, ReadError> {
        let is_matched = self.has(&self.stored_key(key, None))?;
        if is_matched && self.known.insert(key.into()) {
            self.unsaved_bytes += key.len() + 3 * ALLOCATION_BYTES;
        }
        Ok(is_matched)
    }

    pub fn is_known(&self, key: &[u8]) -> bool {
        self.known.contains(key)
    }

    /// For a key that is about to be [forgotten](Self::forget).
    pub fn doubt(&mut self, key: &[u8]) {
        self.known.remove(key);
    }

    /// Returns whether the key, or its window that has this `start`, was matched before.
    pub fn set(
        &mut self,
        key: &[u8],
        start: Option<Millis>,
        is_matched: bool,
    ) -> Result<bool, ReadError> {
        let stored_key = self.stored_key(key, start);
        let was_matched = self.has(&stored_key)?;
        if !is_matched {
            self.known.remove(key);
        }
        if was_matched != is_matched {
            self.put(stored_key, is_matched);
        }
        Ok(was_matched)
    }

    /// Forgets a key, and its windows that start by `last_start`. Returns whether any was matched.
    pub fn forget(&mut self, key: &[u8], last_start: Millis) -> Result<bool, ReadError> {
        let (from, to) = (
            self.stored_key(key, None),
            keys::after_prefix(&self.stored_key(key, Some(last_start))),
        );
        let mut found = BTreeSet::new();
        self.stored.scan(&from..&to, Order::Ascending, Reach::Disk, |stored_key, _| {
            found.extend((!self.unsaved.contains_key(stored_key)).then(|| stored_key.to_vec()));
            Ok(stop_if(false))
        })?;
        found.extend(self.unsaved.range(from..to).filter(|it| *it.1).map(|it| it.0.clone()));
        let was_matched = !found.is_empty();
        found.into_iter().for_each(|stored_key| self.put(stored_key, false));
        Ok(was_matched)
    }

    pub fn memory_bytes(&self) -> usize {
        self.unsaved_bytes
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        self.unsaved.iter().try_for_each(|(key, is_matched)| {
            if *is_matched { writer.put(key, &[]) } else { writer.delete(key) }
        })
    }

    /// Says that `stored` has all that [`Self::save`] wrote.
    pub fn saved(&mut self, stored: Snapshot) {
        (self.unsaved, self.unsaved_bytes, self.stored) = (BTreeMap::new(), 0, stored);
        self.known = Default::default();
    }
}
