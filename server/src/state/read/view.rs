//! A reader's own copy of one key: what was hot, and the snapshot that has the rest.
//!
//! Taking it is all that happens under the lock. The store is read, and user code is run, after.

use std::ops::{ControlFlow, Range};

use super::budget::{CELL_STEPS, MAX_HELD_BYTES, ReadBudget, ReadFailure, STEP_BYTES};
use super::collection::{CollectionCopy, CollectionRef};
use super::keys::{ReadKey, StoredEntry};
use super::selection::{self, Need, Selection};
use super::values::{RowCopy, Values};
use crate::aggregate::{Accumulator, Recent};
use crate::binary::Corrupt;
use crate::log::Point;
use crate::state::collections::CollectionStore;
use crate::state::entry::{Body, Cell, CellId, Entry, Row};
use crate::state::shared::State;
use crate::state::table::{Cached, Weigh};
use crate::store::keys::Keyspace;
use crate::store::{Order, Snapshot};
use crate::time::{Millis, Moment};

/// A key, the part of its values that is wanted, and the bounds on reading it.
#[derive(Clone, Copy)]
pub struct Lookup<'v> {
    pub key: ReadKey<'v>,
    pub selection: &'v Selection,
    pub budget: &'v ReadBudget<'v>,
}

/// Which cells a read is about.
pub struct CellQuery<Stop> {
    pub range: Range<i64>,
    pub order: Order,
    /// Whether rows will be merged, which takes the elements of sets and not only their number.
    pub merges: bool,
    /// Given the cells in order, it says at which there have been enough. That one is visited, but
    /// its row is not read. A copy is made for each pass.
    pub stop: Stop,
}

/// In the wanted order. `None` hides a stored cell.
type Hot = Vec<(CellId, Option<(Millis, Found)>)>;

/// A cell's row.
pub enum Found {
    Hot(RowCopy),
    Stored(Row),
}

pub struct View<'v, Stop> {
    state: &'v State,
    key: &'v [u8],
    selection: &'v Selection,
    pub budget: &'v ReadBudget<'v>,
    pub point: Point,
    pub moment: Moment,
    /// Without its hot cells, or its row.
    pub entry: Entry,
    row: Option<RowCopy>,
    query: CellQuery<Stop>,
    hot: Hot,
    /// `None` if the store has nothing that is needed.
    stored: Option<Snapshot>,
    entries: Keyspace,
    elements: Keyspace,
}

impl<'v, Stop: FnMut(CellId, Millis) -> bool + Clone> View<'v, Stop> {
    pub fn take(
        state: &'v State,
        Lookup { key: ReadKey { key, stored: listed }, selection, budget }: Lookup<'v>,
        query: impl FnOnce(&Moment) -> CellQuery<Stop>,
    ) -> Result<Self, ReadFailure> {
        let tables = state.tables.read();
        let (cache, elements) = (&tables.entries, &tables.elements);
        let mut view = Self {
            state,
            key,
            selection,
            budget,
            point: tables.point,
            moment: tables.moment,
            entry: Entry::default(),
            row: None,
            query: query(&tables.moment),
            hot: Vec::new(),
            stored: None,
            entries: cache.keyspace,
            elements: elements.cache.keyspace,
        };
        let slot = cache.table.find(cache.table.hash(key), key);
        match slot.map(|slot| &cache.table.slot(slot).value) {
            Some(entry) if !entry.is_partial() => {
                view.copy(entry, Some(elements))?;
                let has_collections = view.row.iter().any(|row| !row.collections.is_empty());
                view.stored =
                    (entry.cells().is_some() || has_collections).then(|| tables.stored.clone());
            }
            None if cache.is_complete => {}
            // An entry is evicted only when clean, so the store lacks at most an addition.
            partial => {
                let added =
                    partial.filter(|_| slot.is_some_and(|it| cache.table.is_dirty(it))).cloned();
                let stored = view.stored.insert(tables.stored.clone());
                drop(tables);
                let entry = match listed {
                    Some(StoredEntry(snapshot, bytes)) if snapshot.is(stored) => {
                        Some(Entry::decode(bytes)?)
                    }
                    _ => stored.get(&view.entries.stored(key), budget.reach(), Entry::decode)?,
                };
                let entry = entry.unwrap_or_default();
                view.copy(&added.iter().try_fold(entry, Entry::plus)?, None)?;
            }
        }
        Ok(view)
    }

    fn copy(
        &mut self,
        entry: &Entry,
        elements: Option<&CollectionStore>,
    ) -> Result<(), ReadFailure> {
        self.entry.updated_at = entry.updated_at;
        let cells = match &entry.body {
            Body::Absent | Body::Unread | Body::Added(_) => return Ok(()),
            Body::Row(row) => {
                return self.copy_hot_row(row, elements).map(|row| self.row = Some(row));
            }
            Body::Cells(cells) => cells,
        };
        self.entry.body = Body::Cells(Box::new(cells.summary()));
        let (mut hot, mut stop) = (cells.range(self.query.range.clone()), self.query.stop.clone());
        while let Some((id, cell)) =
            if self.query.order == Order::Ascending { hot.next() } else { hot.next_back() }
        {
            match cell {
                None => self.hot.push((id, None)),
                Some(cell) if stop(id, cell.end) => {
                    self.hot.push((id, Some((cell.end, Found::Hot(RowCopy::unread())))));
                    break;
                }
                Some(cell) => {
                    let row = self.copy_hot_row(&cell.row, elements)?;
                    self.hot.push((id, Some((cell.end, Found::Hot(row)))));
                }
            }
        }
        Ok(())
    }

    /// Copies only the columns that are needed.
    fn copy_hot_row(
        &self,
        row: &Row,
        elements: Option<&CollectionStore>,
    ) -> Result<RowCopy, ReadFailure> {
        let is_needed = |column| !matches!(self.selection.need(column), Need::Nothing);
        let needed = || row.iter().enumerate().filter(|(column, _)| is_needed(*column));
        let bytes = needed().map(|(_, accumulator)| accumulator.heap_bytes()).sum();
        self.budget.hold(bytes)?;
        self.budget.spend(CELL_STEPS + (bytes / STEP_BYTES) as u64)?;
        let mut copy = Row::empty(row.len());
        needed().for_each(|(column, accumulator)| copy[column].clone_from(accumulator));
        self.take_collections(copy, elements)
    }

    fn copy_stored_row(&self, mut row: Row) -> Result<RowCopy, ReadFailure> {
        self.budget.spend(CELL_STEPS + (row.heap_bytes() / STEP_BYTES) as u64)?;
        for (column, accumulator) in row.iter_mut().enumerate() {
            if matches!(self.selection.need(column), Need::Nothing) {
                *accumulator = Accumulator::Empty;
            }
        }
        self.take_collections(row, None)
    }

    /// Takes each collection out of `row`. Without `table`, the row is from the store, where its
    /// collections are whole.
    fn take_collections(
        &self,
        mut row: Row,
        table: Option<&CollectionStore>,
    ) -> Result<RowCopy, ReadFailure> {
        let mut collections = Vec::new();
        for (column, accumulator) in row.iter_mut().enumerate() {
            let Accumulator::Collection { id, len, hint } = *accumulator.collection() else {
                continue;
            };
            let is_spilled = matches!(accumulator, Accumulator::Spilled(_));
            let is_listed = (is_spilled || selection::style(&self.state.plan, column).is_some())
                && !matches!(self.selection.need(column), Need::Size);
            if !is_listed && !self.query.merges {
                *accumulator = Accumulator::Count(len);
                continue;
            }
            let collection =
                CollectionRef { key: self.key, id, hint, keyspace: self.elements, table };
            let scope = self.selection.scope(column);
            let copy = CollectionCopy::take(collection, len, scope, is_listed, self.budget)?;
            collections.push((column, copy));
            // A window's spilled list stays, for `with_whole_lists` to find.
            if !is_spilled || self.state.plan.windowing.is_none() {
                *accumulator = Accumulator::Empty;
            }
        }
        Ok(RowCopy { row, collections })
    }

    /// Puts each spilled `last_n` of a cell back into its row, where it merges with other cells' lists.
    /// `all_bytes` counts the lists of the whole read, which bounds a sink's read too.
    fn with_whole_lists(
        &self,
        mut row_copy: RowCopy,
        all_bytes: &mut usize,
    ) -> Result<RowCopy, ReadFailure> {
        let RowCopy { row, collections } = &mut row_copy;
        while let Some(at) = collections
            .iter()
            .position(|(column, _)| matches!(row[*column], Accumulator::Spilled(_)))
        {
            let ((column, copy), mut list) = (collections.remove(at), Recent::default());
            let stored = self.stored.as_ref().expect("a view with collections keeps its snapshot");
            copy.visit(stored, |element, payload, list_bytes| {
                let input = payload.bytes().ok_or(Corrupt)?;
                *all_bytes += input.len();
                if *all_bytes > MAX_HELD_BYTES {
                    return Err(ReadFailure::TooCostly);
                }
                self.budget.check_fit(list_bytes)?;
                self.budget.spend((input.len() / STEP_BYTES) as u64)?;
                list.push_element(element, input)?;
                Ok(true)
            })?;
            row[column] = Accumulator::Recent(Box::new(list));
        }
        Ok(row_copy)
    }

    pub fn exists(&self) -> bool {
        self.row.is_some() || self.entry.exists()
    }

    /// A builder of `count` values that are made from this view's rows.
    pub fn values(&self, count: usize) -> Values<'_> {
        Values::new(&self.state.plan, self.selection, self.stored.as_ref(), self.budget, count)
    }

    /// The value of a state without windows.
    pub fn into_value(mut self) -> Result<Option<String>, ReadFailure> {
        self.row.take().map(|row| self.values(1).only(row)).transpose()
    }

    /// The cells that were hot, for [`Self::walk`].
    pub fn take_hot(&mut self) -> Hot {
        std::mem::take(&mut self.hot)
    }

    /// Shows `visit` the wanted cells, hot and stored together, each with its end and its row.
    pub fn walk(
        &self,
        hot: Hot,
        mut visit: impl FnMut(CellId, Millis, RowCopy) -> Result<(), ReadFailure>,
    ) -> Result<(), ReadFailure> {
        let (mut hot, mut stop) = (hot.into_iter().peekable(), self.query.stop.clone());
        let (CellQuery { range, order, .. }, reach) = (&self.query, self.budget.reach());
        let mut list_bytes = 0;
        let mut show = |id, cell: Option<(Millis, Found)>| -> Result<_, ReadFailure> {
            let Some((end, found)) = cell else { return Ok(ControlFlow::Continue(())) };
            if stop(id, end) {
                return visit(id, end, RowCopy::unread()).map(ControlFlow::Break);
            }
            let row = match found {
                Found::Hot(row) => row,
                Found::Stored(row) => self.copy_stored_row(row)?,
            };
            visit(id, end, self.with_whole_lists(row, &mut list_bytes)?).map(ControlFlow::Continue)
        };

        let past_stored =
            self.entry.cells().map_or(i64::MIN, |it| it.stored_until.saturating_add(1));
        let stored_end = range.end.min(past_stored);
        let has_stored = range.start < stored_end && stored_end > i64::MIN + 1;
        if has_stored && let Some(stored) = &self.stored {
            let prefix = self.entries.stored(self.key);
            let [from, to] = [range.start, stored_end].map(|at| {
                let mut bound = prefix.clone();
                CellId::at(at).write(&mut bound);
                bound
            });
            let saw_all = stored.scan_with(&from..&to, *order, reach, |key, value| {
                let id = CellId::read(&key[prefix.len()..])?;
                let is_before = |other: &CellId| {
                    if *order == Order::Ascending { *other < id } else { *other > id }
                };
                while let Some((other, cell)) = hot.next_if(|(other, _)| is_before(other)) {
                    if show(other, cell)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                if let Some((_, cell)) = hot.next_if(|(other, _)| *other == id) {
                    return show(id, cell);
                }
                let cell = Cell::decode(value)?;
                show(id, Some((cell.end, Found::Stored(cell.row))))
            })?;
            if !saw_all {
                return Ok(());
            }
        }
        for (id, cell) in hot {
            if show(id, cell)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
