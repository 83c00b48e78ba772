//! A reader's own copy of one key: what was hot, and the snapshot that has the rest.
//!
//! Taking it is all that happens under the lock. The store is read, and user code is run, after.

use std::ops::{ControlFlow, Range};

use itertools::Itertools;
use qstate_proto::wire::{self, Content, WindowQuery};

use super::budget::{CELL_STEPS, MAX_HELD_BYTES, ReadBudget, ReadFailure, STEP_BYTES};
use super::collection::{CollectionCopy, CollectionRef};
use super::keys::{ReadKey, StoredEntry};
use super::newest::{CellQuery, NewestWindows};
use super::selection::{self, Need, Selection};
use super::union::Style;
use super::values::{RowCopy, Values, merge_steps};
use crate::aggregate::{Accumulator, Recent};
use crate::binary::Corrupt;
use crate::log::Point;
use crate::state::collections::CollectionStore;
use crate::state::entry::{Body, Cell, CellId, Entry, Row};
use crate::state::shared::State;
use crate::state::table::{Cached, Weigh};
use crate::store::keys::Keyspace;
use crate::store::{Order, Snapshot};
use crate::time::{Aligned, Millis, Moment, Shape, Windowing};

/// What a pane takes in memory besides its row's own bytes.
const PANE_BYTES: usize = 128;

/// A key, what is wanted of it, and the bounds on reading it.
#[derive(Clone, Copy)]
pub struct ReadRequest<'v> {
    pub key: ReadKey<'v>,
    /// It must be within the API's limits, and have passed [`check_windows`](crate::job::check_windows).
    pub windows: Option<&'v WindowQuery>,
    pub selection: &'v Selection,
    pub budget: &'v ReadBudget<'v>,
}

impl<'v> ReadRequest<'v> {
    pub(super) fn whole(key: ReadKey<'v>, budget: &'v ReadBudget<'v>) -> Self {
        Self { key, windows: None, selection: Selection::WHOLE, budget }
    }
}

/// In the wanted order. `None` hides a stored cell.
type Hot = Vec<(CellId, Option<(Millis, Found)>)>;

/// A cell's row.
pub enum Found {
    Hot(RowCopy),
    Stored(Row),
}

pub struct View<'v> {
    state: &'v State,
    key: &'v [u8],
    selection: &'v Selection,
    pub budget: &'v ReadBudget<'v>,
    pub point: Point,
    pub moment: Moment,
    /// The time that values decay to. A window's stops at its end.
    pub decays_to: Millis,
    /// Without its hot cells, or its row.
    pub entry: Entry,
    row: Option<RowCopy>,
    query: CellQuery<'v>,
    hot: Hot,
    /// `None` if the store has nothing that is needed.
    stored: Option<Snapshot>,
    entries: Keyspace,
    elements: Keyspace,
}

impl<'v> View<'v> {
    pub fn take(
        state: &'v State,
        ReadRequest { key, selection, budget, .. }: ReadRequest<'v>,
        query: impl FnOnce(&Moment) -> CellQuery<'v>,
    ) -> Result<Self, ReadFailure> {
        let ReadKey { bytes: key, stored: listed } = key;
        let tables = state.tables.read();
        let (cache, elements) = (&tables.entries, &tables.elements);
        let mut view = Self {
            state,
            key,
            selection,
            budget,
            point: tables.point,
            moment: tables.moment,
            decays_to: tables.moment.latest,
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
            // An entry is evicted only when clean, so the store lacks at most its deferred events.
            partial => {
                let added =
                    partial.filter(|_| slot.is_some_and(|it| cache.table.is_dirty(it))).cloned();
                let stored = view.stored.insert(tables.stored.clone());
                drop(tables);
                let (stored_key, reach) = (view.entries.stored(key), budget.reach());
                let entry = match listed {
                    Some(StoredEntry(snapshot, bytes)) if snapshot.is(stored) => {
                        Some(Entry::decode(bytes)?)
                    }
                    _ => stored.get(&stored_key, reach, Entry::decode)?,
                };
                let fold = |entry: Entry, partial| {
                    entry.with_deferred(partial, &state.plan, &stored_key, (stored, reach))
                };
                let entry = added.iter().try_fold(entry.unwrap_or_default(), fold)?;
                view.copy(&entry, None)?;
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
            Body::Absent | Body::Deferred(_) | Body::FewDeferred(..) => return Ok(()),
            Body::Row(row) => {
                return self.copy_hot_row(row, elements).map(|row| self.row = Some(row));
            }
            Body::Cells(cells) => cells,
        };
        self.entry.body = Body::Cells(Box::new(cells.summary()));
        let (mut query, ranges) = (self.query.clone(), self.query.clone());
        let mut hot = ranges.ranges().flat_map(|range| cells.range(range));
        while let Some((id, cell)) =
            if query.order() == Order::Ascending { hot.next() } else { hot.next_back() }
        {
            match cell {
                None => self.hot.push((id, None)),
                Some(cell) if query.stops_at(id, cell.end) => {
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

    fn needs(&self, column: usize) -> bool {
        self.selection.needs(&self.state.plan, column)
    }

    /// Copies only the columns that are needed.
    fn copy_hot_row(
        &self,
        row: &Row,
        elements: Option<&CollectionStore>,
    ) -> Result<RowCopy, ReadFailure> {
        let needed = || row.iter().enumerate().filter(|(column, _)| self.needs(*column));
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
            if !self.needs(column) {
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
            let style = selection::style(&self.state.plan, column);
            let is_listed = (is_spilled || style.is_some())
                && !matches!(self.selection.need(column), Need::Size);
            if !is_listed && !self.query.merges {
                *accumulator = Accumulator::Count(len);
                continue;
            }
            let collection =
                CollectionRef { key: self.key, id, hint, keyspace: self.elements, table };
            let scope = self.selection.scope(column);
            let are_shown = is_listed && !matches!(style, Some(Style::Top(_)));
            let copy = CollectionCopy::take(collection, len, scope, are_shown, self.budget)?;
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
        self.row.take().map(|row| self.values(1).only(row, self.decays_to)).transpose()
    }

    /// The cells that were hot, for [`Self::walk`].
    pub fn take_hot(&mut self) -> Hot {
        std::mem::take(&mut self.hot)
    }

    /// The part of `range` in which the store may have cells that are not `hot`.
    fn stored_part(&self, mut range: Range<i64>, hot: &Hot) -> Option<Range<i64>> {
        let stored_until =
            self.entry.cells().map(|it| it.stored_until).filter(|it| *it > i64::MIN)?;
        range.end = range.end.min(stored_until.saturating_add(1));
        // A tumbling window is one cell, and the newest is mostly hot.
        if !range.is_empty() && self.state.plan.aligned().is_some_and(Aligned::tumbles) {
            range.end -= i64::from(hot.iter().any(|(id, _)| id.at == range.end - 1));
        }
        (!range.is_empty()).then_some(range)
    }

    /// Shows `visit` the wanted cells, hot and stored together, each with its end and its row.
    pub fn walk(
        &self,
        hot: Hot,
        mut visit: impl FnMut(CellId, Millis, RowCopy) -> Result<(), ReadFailure>,
    ) -> Result<(), ReadFailure> {
        let stored_ranges =
            Vec::from_iter(self.query.ranges().filter_map(|range| self.stored_part(range, &hot)));
        let (mut hot, mut query) = (hot.into_iter().peekable(), self.query.clone());
        let (order, reach) = (query.order(), self.budget.reach());
        let mut list_bytes = 0;
        let mut show = |id, cell: Option<(Millis, Found)>| -> Result<_, ReadFailure> {
            let Some((end, found)) = cell else { return Ok(ControlFlow::Continue(())) };
            if query.stops_at(id, end) {
                return visit(id, end, RowCopy::unread()).map(ControlFlow::Break);
            }
            let row = match found {
                Found::Hot(row) => row,
                Found::Stored(row) => self.copy_stored_row(row)?,
            };
            visit(id, end, self.with_whole_lists(row, &mut list_bytes)?).map(ControlFlow::Continue)
        };

        for (stored, range) in self.stored.iter().cartesian_product(stored_ranges) {
            let prefix = self.entries.stored(self.key);
            let [from, to] = [range.start, range.end].map(|at| {
                let mut bound = prefix.clone();
                CellId::at(at).write(&mut bound);
                bound
            });
            let saw_all = stored.scan_with(&from..&to, order, reach, |key, value| {
                let id = CellId::read(&key[prefix.len()..])?;
                let is_before = |other: &CellId| {
                    if order == Order::Ascending { *other < id } else { *other > id }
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

    /// The newest windows, each merged from the cells that count for it.
    pub fn into_windows(mut self) -> Result<Content, ReadFailure> {
        let mut newest = self.query.newest.clone().ok_or(Corrupt)?;
        let (hot, windowing) = (self.take_hot(), newest.windowing);
        let mut found = Vec::new();
        match &windowing.shape {
            Shape::Aligned(aligned) if !aligned.tumbles() => {
                let mut panes = Vec::new();
                self.walk(hot, |id, end, row| {
                    newest.add(id, end);
                    self.budget.hold(PANE_BYTES + row.row.heap_bytes())?;
                    panes.push((newest.windows_of(id), row));
                    Ok(())
                })?;
                panes.reverse();
                found = self.merge_panes(&newest, aligned, panes)?;
            }
            // A window is one cell, which is written and let go before the next is read.
            shape => {
                self.walk(hot, |id, end, row| {
                    let known = newest.windows.len();
                    newest.add(id, end);
                    if newest.windows.len() > known && known < newest.limit {
                        let start = match shape {
                            Shape::Aligned(aligned) => aligned.start(id.at),
                            Shape::Session { .. } => id.at,
                        };
                        found.push((
                            start,
                            end,
                            self.values(1).only(row, end.min(self.decays_to))?,
                        ));
                    }
                    Ok(())
                })?;
                found.reverse();
            }
        }
        Ok(Content::Windows {
            windows: found.into_iter().map(|it| self.window(windowing, it)).collect(),
            more: newest.windows.len() > newest.limit,
        })
    }

    pub fn window(
        &self,
        windowing: &Windowing,
        (start, end, value): (Millis, Millis, String),
    ) -> wire::Window {
        let complete_until = self.moment.complete_until();
        let (is_complete, is_final) =
            (end <= complete_until, windowing.final_at(end) <= complete_until);
        wire::Window { start, end, value, is_complete, is_final }
    }

    /// The start, end and value of each sliding window, oldest first. So are `panes`, each with the
    /// first and last window that it counts for.
    fn merge_panes(
        &self,
        newest: &NewestWindows,
        aligned: &Aligned,
        panes: Vec<((i64, i64), RowCopy)>,
    ) -> Result<Vec<(Millis, Millis, String)>, ReadFailure> {
        let windows = Vec::from_iter(newest.windows.iter().copied().take(newest.limit).rev());
        let (mut values, mut rows) = (self.values(windows.len()), Vec::with_capacity(panes.len()));
        for ((first, last), pane) in panes {
            let holders = windows.partition_point(|window| *window < first)
                ..windows.partition_point(|window| *window <= last);
            let row = values.add(pane, holders.clone());
            // A pane that has only collections costs nothing more for each window that holds it.
            if row.iter().any(|accumulator| !matches!(accumulator, Accumulator::Empty)) {
                self.budget.spend(merge_steps(&row).saturating_mul(holders.len() as u64))?;
                rows.push(((first, last), row));
            }
        }
        let each = windows.iter().enumerate().map(|(index, &window)| {
            let last_holder = aligned.windows_of(aligned.panes_of(window).end - 1).1;
            let from = rows.partition_point(|((_, last), _)| *last < window);
            let to = rows.partition_point(|((_, last), _)| *last <= last_holder);
            let mut merged = None;
            for (_, row) in rows[from..to].iter().filter(|((first, _), _)| *first <= window) {
                self.budget.check_caller()?;
                values.merge(&mut merged, row)?;
            }
            let end = aligned.end(window);
            Ok((
                aligned.start(window),
                end,
                values.write(index, merged.as_ref(), end.min(self.decays_to))?,
            ))
        });
        each.collect()
    }
}
