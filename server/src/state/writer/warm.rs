//! Refills the hot tables after a crash. One scan is far cheaper than a read for each key.

use std::ops::ControlFlow;

use super::load::complete;
use super::{RUN_EVENTS, StateWriter};
use crate::binary::Corrupt;
use crate::job::WriteMode;
use crate::state::entry::Entry;
use crate::state::table::{Cache, Cached, Slot};
use crate::store::{Order, Reach, ReadError, keys};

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
        let (end, mut found) = (keys::after_prefix(keyspace.prefix()), Vec::new());
        let stored = &tables.stored;
        let is_done = stored.scan(&from..&end, Order::Ascending, Reach::Sweep, |at, value| {
            if room == 0 {
                self.warming = Some(Warming { from: at.to_vec(), max_bytes });
                return Ok(ControlFlow::Break(()));
            }
            let mut key = Vec::new();
            keyspace.read(at, &mut key).ok_or(Corrupt)?;
            room = room.saturating_sub(size_of::<Slot<Entry>>() + key.len());
            found.push((table.hash(&key), key, Entry::decode(value)?));
            Ok(ControlFlow::Continue(()))
        })?;
        let larger_index = table.larger_index(found.len());
        drop(tables);

        let _old_index = larger_index
            .map(|index| self.write(|locked| locked.tables.entries.table.set_index(index)));
        for run in found.chunks_mut(RUN_EVENTS) {
            self.write(|locked| {
                let table = &mut locked.tables.entries.table;
                run.iter().for_each(|(hash, ..)| table.prefetch(*hash));
                for (hash, key, stored) in run {
                    match table.find(*hash, key) {
                        Some(slot) => complete(table, slot, std::mem::take(stored))?,
                        None => _ = table.insert(*hash, key, std::mem::take(stored)),
                    }
                }
                Ok::<_, Corrupt>(())
            })?;
        }
        if is_done {
            self.finish_warming()?;
        }
        Ok(())
    }

    /// An entry that is still an addition had nothing stored when the scan passed it, so that
    /// addition is its whole count, saved since or not. With those made whole, no miss needs a read.
    fn finish_warming(&mut self) -> Result<(), Corrupt> {
        let additions = self.shared.tables.read().entries.table.slots_where(Entry::is_partial);
        for run in additions.chunks(RUN_EVENTS) {
            self.write(|locked| {
                let table = &mut locked.tables.entries.table;
                run.iter().try_for_each(|&slot| {
                    let whole = Entry::default().plus(&table.slot(slot).value)?;
                    table.replace(slot, whole);
                    Ok::<_, Corrupt>(())
                })
            })?;
        }
        self.write(|locked| locked.tables.entries.is_complete = true);
        Ok(())
    }
}
