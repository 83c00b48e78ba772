//! The windows of one key. A cell is a pane of tumbling or sliding windows, or a session.
//!
//! ```text
//! key     its entry's key; at: i64, with the sign bit flipped; skip: u32 unless it is 0
//! value   end; whether it was emitted; row
//! ```

use std::collections::VecDeque;
use std::ops::Range;

use prefetch_index::prefetch_index;

use super::row::Row;
use crate::binary::{Corrupt, Put, Reader};
use crate::state::table::Weigh;
use crate::store::keys;
use crate::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CellId {
    /// The pane's number, or the session's start.
    pub at: i64,
    /// How many of the pane's windows were final when these events came, and so do not count them.
    /// A late event thus changes one cell, like any other.
    pub skip: u32,
}

impl CellId {
    pub fn at(at: i64) -> Self {
        Self { at, skip: 0 }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&keys::sortable(self.at));
        if self.skip > 0 {
            out.extend_from_slice(&self.skip.to_be_bytes());
        }
    }

    pub fn read(bytes: &[u8]) -> Result<Self, Corrupt> {
        let (at, skip) = bytes.split_first_chunk().ok_or(Corrupt)?;
        let skip = skip.first_chunk().map_or(0, |skip| u32::from_be_bytes(*skip));
        Ok(Self { at: keys::from_sortable(*at), skip })
    }
}

#[derive(Debug, Clone)]
pub struct Cell {
    pub row: Row,
    /// The end of the last window that it is part of.
    pub end: Millis,
    /// For a session: whether a sink has been given it, and so must hear if it is merged away.
    pub was_emitted: bool,
}

impl Cell {
    pub fn new(row: Row, end: Millis) -> Self {
        Self { row, end, was_emitted: false }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_signed(self.end);
        out.push(self.was_emitted.into());
        self.row.encode(out);
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut reader = Reader::new(bytes);
        Ok(Self {
            end: reader.signed()?,
            was_emitted: reader.byte()? == 1,
            row: Row::decode(&mut reader)?,
        })
    }
}

/// `None` is a stored cell that has been removed.
pub type HotCell = Option<Cell>;

/// A key's hot cells: the newest, and those used since the last checkpoint. They override the store.
#[derive(Debug, Clone)]
pub struct Cells {
    /// How many the key has, hot or not. Deferred events may make it too high, but never too low.
    pub count: u64,
    /// The greatest `end` that any has had.
    pub last_end: Millis,
    /// The store has nothing that is not hot past this `at`, so a new window needs no read.
    pub stored_until: i64,
    /// Most events are for the newest cell, and most keys have no other that is hot.
    newest: Option<(CellId, HotCell)>,
    /// In order. Few are hot at once, and they mostly come in order of time.
    older: VecDeque<(CellId, HotCell)>,
    row_bytes: usize,
}

fn weight(cell: &HotCell) -> usize {
    cell.as_ref().map_or(0, |cell| cell.row.heap_bytes())
}

impl Cells {
    pub fn new() -> Self {
        Self {
            count: 0,
            last_end: Millis::MIN,
            stored_until: i64::MIN,
            newest: None,
            older: VecDeque::new(),
            row_bytes: 0,
        }
    }

    /// A copy without the hot cells.
    pub fn summary(&self) -> Self {
        Self { newest: None, older: VecDeque::new(), row_bytes: 0, ..*self }
    }

    /// `None` if the cell is not hot.
    #[inline]
    pub fn get(&self, id: CellId) -> Option<&HotCell> {
        match &self.newest {
            Some((newest, cell)) if *newest == id => Some(cell),
            Some((newest, _)) if *newest < id => None,
            _ => self.find(id).ok().map(|index| &self.older[index].1),
        }
    }

    /// Starts to fetch what the next event needs: the newest row, and the room for it once it is older.
    #[inline]
    pub fn prefetch(&self, depth: usize) {
        if let Some((_, Some(cell))) = &self.newest {
            cell.row.prefetch(depth);
        }
        if depth == 0 {
            let (older, _) = self.older.as_slices();
            prefetch_index(older, older.len());
        }
    }

    fn find(&self, id: CellId) -> Result<usize, usize> {
        self.older.binary_search_by_key(&id, |(id, _)| *id)
    }

    /// The hot cells whose `at` is in `range`, in order.
    pub fn range(&self, range: Range<i64>) -> impl DoubleEndedIterator<Item = (CellId, &HotCell)> {
        let [from, to] =
            [range.start, range.end].map(|at| self.older.partition_point(|(id, _)| id.at < at));
        let newest = self.newest.iter().filter(move |(id, _)| range.contains(&id.at));
        self.older.range(from..to.max(from)).chain(newest).map(|(id, cell)| (*id, cell))
    }

    /// Adds a cell that the key lacks.
    #[inline]
    pub fn insert(&mut self, id: CellId, cell: Cell) {
        self.count += 1;
        self.last_end = self.last_end.max(cell.end);
        self.update(id, |hot| *hot = Some(cell));
    }

    /// Changes a hot cell, which is `None` if it was not hot.
    #[inline]
    pub fn update<T>(&mut self, id: CellId, change: impl FnOnce(&mut HotCell) -> T) -> T {
        if self.newest.as_ref().is_none_or(|(newest, _)| *newest < id)
            && let Some(older) = self.newest.replace((id, None))
        {
            self.older.push_back(older);
        }
        let cell = match &mut self.newest {
            Some((newest, cell)) if *newest == id => cell,
            _ => {
                let (Ok(index) | Err(index)) =
                    self.find(id).inspect_err(|index| self.older.insert(*index, (id, None)));
                &mut self.older[index].1
            }
        };
        let before = weight(cell);
        let result = change(cell);
        self.row_bytes = self.row_bytes + weight(cell) - before;
        result
    }

    /// Removes a cell that is hot.
    pub fn take(&mut self, id: CellId) -> HotCell {
        let cell = self.update(id, Option::take);
        self.count -= u64::from(cell.is_some());
        match self.find(id) {
            _ if id.at <= self.stored_until => {}
            Ok(index) => drop(self.older.remove(index)),
            Err(_) => self.newest = self.older.pop_back(),
        }
        cell
    }

    /// The greatest `at` that the store has once these cells are saved.
    fn saved_until(&self) -> i64 {
        self.newest.as_ref().map_or(self.stored_until, |(id, _)| id.at.max(self.stored_until))
    }

    /// Says that a checkpoint has stored all the hot cells, and lets go of the older ones.
    pub fn forget_saved(&mut self) {
        self.stored_until = self.saved_until();
        self.older = VecDeque::new();
        self.row_bytes = self.newest.as_ref().map_or(0, |(_, cell)| weight(cell));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_unsigned(self.count);
        out.put_signed(self.last_end);
        out.put_signed(self.saved_until());
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            count: reader.unsigned()?,
            last_end: reader.signed()?,
            stored_until: reader.signed()?,
            ..Self::new()
        })
    }
}

impl Weigh for Cells {
    #[inline]
    fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.older.capacity() * size_of::<(CellId, HotCell)>() + self.row_bytes
    }
}
