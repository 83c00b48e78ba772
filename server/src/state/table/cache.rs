//! A hot table as a write-back cache of one keyspace of the store.

use std::ops::ControlFlow;

use super::{Slot, Table, Value};
use crate::binary::Corrupt;
use crate::disk::DiskError;
use crate::store::keys::{self, Keyspace};
use crate::store::{ReadError, Snapshot, Writer};

/// A value that can be stored. Its default stands for a key that has none, and one that encodes to
/// nothing is deleted.
pub trait Cached: Value + Default {
    fn encode(&self, out: &mut Vec<u8>);
    fn decode(bytes: &[u8]) -> Result<Self, Corrupt>;

    /// Stores it under `key`. `value` is for any use.
    fn put(&self, key: &[u8], value: &mut Vec<u8>, writer: &mut Writer) -> Result<(), DiskError> {
        value.clear();
        self.encode(value);
        writer.put_or_delete(key, value)
    }
}

pub struct Cache<V> {
    pub table: Table<V>,
    pub keyspace: Keyspace,
    /// Whether the table has every stored key, though maybe not all of its value, so that a miss needs no read.
    pub is_complete: bool,
}

impl<V: Cached> Cache<V> {
    pub fn open(keyspace: Keyspace, stored: &Snapshot) -> Result<Self, ReadError> {
        let range = keyspace.prefix()..&keys::after_prefix(keyspace.prefix());
        let is_complete = stored.scan_keys(keyspace, range, |_, _| Ok(ControlFlow::Break(())))?;
        Ok(Self { table: Table::default(), keyspace, is_complete })
    }

    /// This cache with at least half of its table evicted. All of it must be clean.
    pub fn thinned(self) -> Self {
        let is_complete = self.is_complete && self.table.memory_bytes() == 0;
        Self { table: self.table.thinned(), is_complete, ..self }
    }

    /// Takes the table out, and leaves every answer to the store. All of it must be clean.
    pub fn take(&mut self) -> Self {
        let is_complete = std::mem::take(&mut self.is_complete);
        Self { table: std::mem::take(&mut self.table), keyspace: self.keyspace, is_complete }
    }

    /// Appends to `values` what is stored for each of `keys`.
    pub fn fetch<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        stored: &Snapshot,
        values: &mut Vec<V>,
    ) -> Result<(), ReadError> {
        let keys: Vec<_> = keys.map(|key| self.keyspace.stored(key)).collect();
        if keys.is_empty() {
            return Ok(());
        }
        stored.get_many(keys.iter().map(Vec::as_slice), |value| {
            values.push(value.map(V::decode).transpose()?.unwrap_or_default());
            Ok(())
        })
    }

    /// Shows `save` each slot that has changed since the last checkpoint, in order, with its stored key.
    pub fn for_each_dirty(
        &self,
        mut save: impl FnMut(&Slot<V>, &mut Vec<u8>) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        let mut key = Vec::new();
        self.table.dirty_in_order().try_for_each(|slot| {
            key.clear();
            self.keyspace.write(slot.key(), &mut key);
            save(slot, &mut key)
        })
    }
}
