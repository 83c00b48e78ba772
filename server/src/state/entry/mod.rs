//! What a state holds for one key.
//!
//! ```text
//! entry    updated at; 0, row; or for a windowed state 1, how many cells, their last end, their last `at`
//! ```

mod addition;
mod cells;
mod deferred;
mod row;

use std::slice;

pub use addition::apply_additions;
pub use cells::{Cell, CellId, Cells, HotCell};
pub use row::Row;

use super::table::{ALLOCATION_BYTES, Cached, Value, Weigh};
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::DiskError;
use crate::job::StatePlan;
use crate::memory::prefetch;
use crate::store::Writer;
use crate::time::Millis;

/// What fits beside the rest of an entry in a cache line.
const INLINE_BYTES: usize = 22;

#[derive(Debug, Clone, Default)]
pub enum Body {
    /// The key is known to have nothing.
    #[default]
    Absent,
    Row(Row),
    Cells(Box<Cells>),
    /// The store has not been asked. These [deferred] events come after whatever it has.
    Deferred(Box<[u8]>),
    /// The same in this many bytes, with no allocation.
    FewDeferred(u8, [u8; INLINE_BYTES]),
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    /// The clock of the key's newest event.
    pub updated_at: Millis,
    pub body: Body,
}

impl Entry {
    #[inline]
    pub fn exists(&self) -> bool {
        match &self.body {
            Body::Absent | Body::FewDeferred(0, _) => false,
            Body::Row(_) | Body::Deferred(_) | Body::FewDeferred(..) => true,
            Body::Cells(cells) => cells.count > 0,
        }
    }

    #[inline]
    pub fn row(&self) -> Option<&Row> {
        if let Body::Row(row) = &self.body { Some(row) } else { None }
    }

    #[inline]
    pub fn cells(&self) -> Option<&Cells> {
        if let Body::Cells(cells) = &self.body { Some(cells) } else { None }
    }

    pub fn cells_mut(&mut self) -> Option<&mut Cells> {
        if let Body::Cells(cells) = &mut self.body { Some(cells) } else { None }
    }

    #[inline]
    pub fn cells_or_new(&mut self) -> &mut Cells {
        if self.cells().is_none() {
            self.body = Body::Cells(Box::new(Cells::new()));
        }
        self.cells_mut().expect("it has just been made")
    }

    #[inline]
    pub fn row_or_new(&mut self, width: usize) -> &mut Row {
        if !matches!(self.body, Body::Row(_)) {
            self.body = Body::Row(Row::empty(width));
        }
        let Body::Row(row) = &mut self.body else { unreachable!("it has just been made") };
        row
    }
}

impl Weigh for Entry {
    #[inline]
    fn heap_bytes(&self) -> usize {
        match &self.body {
            Body::Absent | Body::FewDeferred(..) => 0,
            Body::Deferred(events) => events.len() + ALLOCATION_BYTES,
            Body::Row(row) => row.heap_bytes(),
            Body::Cells(cells) => cells.heap_bytes(),
        }
    }
}

impl Value for Entry {
    #[inline]
    fn exists_for_readers(&self) -> Option<bool> {
        Some(self.exists())
    }

    #[inline]
    fn prefetch(&self, depth: usize) {
        match (&self.body, depth) {
            (Body::Row(row), _) => row.prefetch(depth),
            (Body::Cells(cells), 0) => prefetch(slice::from_ref(&**cells)),
            (Body::Cells(cells), _) => cells.prefetch(depth - 1),
            (Body::Deferred(events), 0) => prefetch(events),
            _ => {}
        }
    }
}

impl Cached for Entry {
    fn encode(&self, out: &mut Vec<u8>) {
        if self.exists() {
            out.put_signed(self.updated_at);
            out.push(self.cells().is_some().into());
            match &self.body {
                Body::Absent | Body::Deferred(_) | Body::FewDeferred(..) => {
                    unreachable!("it is whole, and exists")
                }
                Body::Row(row) => row.encode(out),
                Body::Cells(cells) => cells.encode(out),
            }
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut reader = Reader::new(bytes);
        let updated_at = reader.signed()?;
        let body = match reader.byte()? {
            0 => Body::Row(Row::decode(&mut reader)?),
            1 => Body::Cells(Box::new(Cells::decode(&mut reader)?)),
            _ => return Err(Corrupt),
        };
        Ok(Self { updated_at, body })
    }
}

impl Entry {
    /// Writes it under `key`, and its hot cells under keys that start with that. `value` is for any use.
    pub fn save(
        &self,
        plan: &StatePlan,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
        writer: &mut Writer,
    ) -> Result<(), DiskError> {
        if self.is_partial() {
            return self.save_deferred(plan, key, value, writer);
        }
        self.put(key, value, writer)?;
        let entry_bytes = key.len();
        for (id, cell) in self.cells().iter().flat_map(|cells| cells.range(i64::MIN..i64::MAX)) {
            key.truncate(entry_bytes);
            id.write(key);
            value.clear();
            cell.iter().for_each(|cell| cell.encode(value));
            writer.put_or_delete(key, value)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_small_entry_fills_one_cache_line() {
        assert_eq!(size_of::<crate::state::table::Slot<super::Entry>>(), 64);
    }
}
