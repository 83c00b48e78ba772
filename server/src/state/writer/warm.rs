//! Refills the hot tables after a crash. One scan is far cheaper than a read for each key.

use std::ops::ControlFlow;

use super::{RUN_EVENTS, StateWriter};
use crate::job::WriteMode;
use crate::state::entry::Entry;
use crate::state::table::{Cache, Cached, Slot, Weigh};
use crate::store::{ReadError, keys};

/// A step of warming that takes about a millisecond.
pub const WARM_STEP_BYTES: usize = 320 << 10;

/// A scan that goes on between frames. An eviction ends it.
pub struct Warming {
    /// The stored key that it has come to.
    from: Vec<u8>,
    max_bytes: usize,
}

impl StateWriter {
    /// Fills the hot tables from the store, up to `max_bytes`. Nothing may have been applied yet.
    ///
    /// A state that is written blind replays its log without loading keys, so that it can answer reads
    /// sooner. Its warming is left to [`Self::warm_further`].
    pub fn warm(&mut self, max_bytes: usize) -> Result<(), ReadError> {
        let (tables, plan) = (self.shared.tables.read(), &self.shared.plan);
        if plan.write_mode() == WriteMode::Blind && !plan.has_deletions {
            let from = tables.entries.keyspace.prefix().to_vec();
            self.warming = (!tables.entries.is_complete).then_some(Warming { from, max_bytes });
            return Ok(());
        }
        let entries = Cache::warm(tables.entries.keyspace, &tables.stored, max_bytes)?;
        let left = max_bytes.saturating_sub(entries.table.memory_bytes());
        let elements = Cache::warm(tables.elements.cache.keyspace, &tables.stored, left)?;
        drop(tables);
        self.write(|locked| {
            (locked.tables.entries, locked.tables.elements.cache) = (entries, elements)
        });
        Ok(())
    }

    pub fn is_warming(&self) -> bool {
        self.warming.is_some()
    }

    /// Makes the next stored keys hot, beside those that events have brought in meanwhile.
    pub fn warm_further(&mut self, step_bytes: usize) -> Result<(), ReadError> {
        let Some(Warming { from, max_bytes }) = self.warming.take() else { return Ok(()) };
        let tables = self.shared.tables.read();
        let Cache { table, keyspace, .. } = &tables.entries;
        let mut room = max_bytes.saturating_sub(table.memory_bytes()).min(step_bytes);
        if room == 0 {
            return Ok(());
        }
        let (mut found, mut rest) = (Vec::new(), None);
        tables.stored.scan_keys(
            *keyspace,
            &from..&keys::after_prefix(keyspace.prefix()),
            |key, value| {
                if room == 0 {
                    rest = Some(Warming { from: keyspace.stored(key), max_bytes });
                    return Ok(ControlFlow::Break(()));
                }
                let hash = table.hash(key);
                let entry = self.with_deferred(&tables, hash, key, Entry::decode(value)?)?;
                room =
                    room.saturating_sub(size_of::<Slot<Entry>>() + key.len() + entry.heap_bytes());
                found.push((hash, key.to_vec(), entry));
                Ok(ControlFlow::Continue(()))
            },
        )?;
        let larger_index = table.larger_index(found.len());
        drop(tables);

        let _old_index = larger_index
            .map(|index| self.write(|locked| locked.tables.entries.table.set_index(index)));
        for run in found.chunks_mut(RUN_EVENTS) {
            self.write(|locked| {
                let table = &mut locked.tables.entries.table;
                run.iter().for_each(|(hash, ..)| table.prefetch(*hash));
                for (hash, key, whole) in run {
                    match table.find(*hash, key) {
                        Some(slot) if table.slot(slot).value.is_partial() => {
                            table.replace(slot, std::mem::take(whole))
                        }
                        Some(_) => {}
                        None => _ = table.insert(*hash, key, std::mem::take(whole)),
                    }
                }
            });
        }
        // Whatever has been stored behind the scan came from the table, and is still there.
        self.write(|locked| locked.tables.entries.is_complete = rest.is_none());
        self.warming = rest;
        Ok(())
    }
}
