//! What a state holds for one key.
//!
//! ```text
//! entry    updated at; 0, row; or for a windowed state 1, how many cells, their last end, their last `at`
//! ```

mod blind;
mod cells;
mod row;

pub use blind::merge_stored_entries;
pub use cells::{Cell, CellId, Cells, HotCell};
pub use row::Row;

use super::table::{Cached, Value, Weigh};
use crate::aggregate::Accumulator;
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::DiskError;
use crate::store::Writer;
use crate::time::Millis;

#[derive(Debug, Clone, Default)]
pub enum Body {
    /// The key is known to have nothing.
    #[default]
    Absent,
    Row(Row),
    Cells(Box<Cells>),
    /// The store has not been asked, since the key's count is only to be added to.
    Unread,
    /// This much more than the store's count, until a checkpoint adds it there.
    Added(u64),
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
            Body::Absent | Body::Unread => false,
            Body::Row(_) | Body::Added(_) => true,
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
            Body::Absent | Body::Unread | Body::Added(_) => 0,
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
}

impl Cached for Entry {
    fn encode(&self, out: &mut Vec<u8>) {
        if self.exists() {
            out.put_signed(self.updated_at);
            out.push(self.cells().is_some().into());
            match &self.body {
                Body::Absent | Body::Unread => {}
                Body::Added(count) => Row::One(Accumulator::Count(*count)).encode(out),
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

    fn is_addition(&self) -> bool {
        self.is_partial()
    }

    fn save_parts(&self, key: &mut Vec<u8>, writer: &mut Writer) -> Result<(), DiskError> {
        let (entry_bytes, mut value) = (key.len(), Vec::new());
        for (id, cell) in self.cells().iter().flat_map(|cells| cells.range(i64::MIN..i64::MAX)) {
            key.truncate(entry_bytes);
            id.write(key);
            value.clear();
            cell.iter().for_each(|cell| cell.encode(&mut value));
            writer.put_or_delete(key, &value)?;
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
