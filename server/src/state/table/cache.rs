//! A hot table as a write-back cache of one keyspace of the store.

use std::ops::ControlFlow;

use super::{Table, Value};
use crate::binary::Corrupt;
use crate::disk::DiskError;
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Snapshot, Writer};

/// A value that can be stored. Its default stands for a key that has none, and one that encodes to
/// nothing is deleted.
pub trait Cached: Value + Default {
    fn encode(&self, out: &mut Vec<u8>);
    fn decode(bytes: &[u8]) -> Result<Self, Corrupt>;

    /// Whether it is to be added to the stored value, and not put in its place.
    fn is_addition(&self) -> bool {
        false
    }

    /// Writes what is stored apart from the value, under keys that start with its own `key`.
    fn save_parts(&self, _key: &mut Vec<u8>, _writer: &mut Writer) -> Result<(), DiskError> {
        Ok(())
    }
}

pub struct Cache<V> {
    pub table: Table<V>,
    pub keyspace: Keyspace,
    /// Whether the table has every stored key, so that a miss needs no read.
    pub is_complete: bool,
}

impl<V: Cached> Cache<V> {
    /// A cache of the first stored keys, up to `max_bytes`. One scan is far cheaper than a read for
    /// each key.
    pub fn warm(
        keyspace: Keyspace,
        stored: &Snapshot,
        max_bytes: usize,
    ) -> Result<Self, ReadError> {
        let (mut table, mut key, mut part_bytes) = (Table::default(), Vec::new(), 0);
        let range = keyspace.prefix()..&keys::after_prefix(keyspace.prefix());
        let is_complete =
            stored.scan(range, Order::Ascending, Reach::Disk, |stored_key, value| {
                if table.memory_bytes() + part_bytes + value.len() >= max_bytes {
                    return Ok(ControlFlow::Break(()));
                }
                // Parts are passed over, but count, so that the scan is bounded too.
                if keyspace.read(stored_key, &mut key).ok_or(Corrupt)?.is_empty() {
                    table.insert(table.hash(&key), &key, V::decode(value)?);
                } else {
                    part_bytes += stored_key.len() + value.len();
                }
                Ok(ControlFlow::Continue(()))
            })?;
        Ok(Self { table, keyspace, is_complete })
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

    /// Appends to `values` what is stored for each of `keys`, which the table lacks.
    pub fn fetch<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        stored: &Snapshot,
        values: &mut Vec<V>,
    ) -> Result<(), ReadError> {
        if self.is_complete {
            values.extend(keys.map(|_| V::default()));
            return Ok(());
        }
        let keys: Vec<_> = keys.map(|key| self.keyspace.stored(key)).collect();
        if keys.is_empty() {
            return Ok(());
        }
        stored.get_many(keys.iter().map(Vec::as_slice), |value| {
            values.push(value.map(V::decode).transpose()?.unwrap_or_default());
            Ok(())
        })
    }

    /// Writes what has changed since the last checkpoint, of the keys that are `wanted`.
    pub fn save(
        &self,
        writer: &mut Writer,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<(), DiskError> {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        self.table.dirty_in_order().filter(|slot| wanted(slot.key())).try_for_each(|slot| {
            key.clear();
            value.clear();
            self.keyspace.write(slot.key(), &mut key);
            slot.value.encode(&mut value);
            if slot.value.is_addition() {
                return writer.add(&key, &value);
            }
            writer.put_or_delete(&key, &value)?;
            slot.value.save_parts(&mut key, writer)
        })
    }
}
