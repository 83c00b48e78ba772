//! Brings what an event needs from the store into the hot tables.

use std::sync::atomic::Ordering::Relaxed;

use super::{GROWTH_BYTES_AT_ONCE, StateWriter};
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::job::{OperatorPlan, StatePlan, WriteMode};
use crate::log::Event;
use crate::state::collections::MissingElement;
use crate::state::entry::{Body, Cell, CellId, Entry};
use crate::state::shared::Tables;
use crate::state::stop_if;
use crate::state::table::{Cached, SlotId, Table, Weigh};
use crate::store::{Order, Reach, ReadError};
use crate::time::Millis;

/// An event, with what is known about it before it is folded.
pub struct Located<'a> {
    pub event: Event<'a>,
    /// The watermark that the events before it made.
    pub watermark: Millis,
    pub hash: u32,
    /// Its key's entry.
    pub slot: SlotId,
    /// Whatever stored cells it could touch have been made hot.
    pub has_cells: bool,
    /// The sinks that wanted its key's value from before it have been sent that.
    pub has_alerted: bool,
    /// Its frame is of [version 1](crate::log::Times::Version1).
    pub is_version_1: bool,
}

impl<'a> Located<'a> {
    #[inline]
    pub fn new(event: Event<'a>, watermark: Millis, is_version_1: bool) -> Self {
        Self {
            event,
            watermark,
            hash: 0,
            slot: 0,
            has_cells: false,
            has_alerted: false,
            is_version_1,
        }
    }
}

/// An event whose entry is not hot, or not whole.
struct Miss<'r, 'e> {
    /// Its index in its run.
    at: usize,
    it: &'r mut Located<'e>,
    /// Whether its entry is to be fetched from the store.
    is_read: bool,
}

/// Whether a run's worth of entries takes little memory to read, whatever they hold. A windowed entry
/// is small itself, but is read with the block that has its first cell.
fn has_small_entries(plan: &StatePlan) -> bool {
    matches!(&plan.operator, OperatorPlan::Aggregates(all) if all.are_small())
}

/// Reads entries one by one, each key once, until they have filled a turn's room. Returns how many
/// of `misses` that covers, which is at least one.
fn fetch_within_room(
    tables: &Tables,
    misses: &mut [Miss],
    fetched: &mut Vec<Entry>,
) -> Result<usize, ReadError> {
    let mut bytes = 0;
    for covered in 0..misses.len() {
        if bytes > GROWTH_BYTES_AT_ONCE {
            return Ok(covered);
        }
        let Located { hash, event, .. } = *misses[covered].it;
        let is_same = |other: &Miss| other.it.hash == hash && other.it.event.key == event.key;
        if misses[..covered].iter().any(is_same) {
            misses[covered].is_read = false;
        } else if misses[covered].is_read {
            let key = tables.entries.keyspace.stored(event.key);
            let entry = tables.stored.get(&key, Reach::Disk, Entry::decode)?.unwrap_or_default();
            bytes += entry.heap_bytes();
            fetched.push(entry);
        }
    }
    Ok(misses.len())
}

impl StateWriter {
    /// Finds the entries of the first events of `run`, and brings in those that are not hot. Returns
    /// for how many events: all of them, unless their entries are large.
    ///
    /// In [`WriteMode::Blind`] a cold key costs no read. One that is still in use after a checkpoint is
    /// read all the same, which spares its readers the store.
    pub fn locate(&mut self, run: &mut [Located], mode: WriteMode) -> Result<usize, ReadError> {
        let tables = self.shared.tables.read();
        let table = &tables.entries.table;
        run.iter_mut().for_each(|it| it.hash = table.hash(it.event.key));
        run.iter().for_each(|it| table.prefetch(it.hash));
        let is_ready = |slot| {
            !table.slot(slot).value.is_partial()
                || (mode == WriteMode::Blind && table.is_dirty(slot))
        };
        let (mut located, mut misses) = (run.len(), Vec::new());
        for (at, it) in run.iter_mut().enumerate() {
            match table.find(it.hash, it.event.key) {
                Some(slot) if is_ready(slot) => it.slot = slot,
                found => {
                    let is_read = found.is_some() || mode != WriteMode::Blind;
                    misses.push(Miss { at, it, is_read });
                }
            }
        }
        if misses.is_empty() {
            self.shared.usage.hot_hits.fetch_add(located as u64, Relaxed);
            return Ok(located);
        }

        let mut fetched = Vec::new();
        if tables.entries.is_complete || has_small_entries(&self.shared.plan) {
            let keys = misses.iter().filter(|miss| miss.is_read).map(|miss| miss.it.event.key);
            tables.entries.fetch(keys, &tables.stored, &mut fetched)?;
        } else {
            let covered = fetch_within_room(&tables, &mut misses, &mut fetched)?;
            located = misses.get(covered).map_or(located, |miss| miss.at);
            misses.truncate(covered);
        }
        let reads = if tables.entries.is_complete { 0 } else { misses.len() };
        self.shared.usage.hot_hits.fetch_add((located - reads) as u64, Relaxed);
        self.shared.usage.hot_misses.fetch_add(reads as u64, Relaxed);
        let larger_index = table.larger_index(misses.len());
        let unread = if tables.entries.is_complete { Body::Absent } else { Body::Unread };
        drop(tables);

        let _old_index = self.write(|locked| {
            let (table, mut fetched) = (&mut locked.tables.entries.table, fetched.into_iter());
            let old_index = larger_index.map(|index| table.set_index(index));
            for Miss { it, is_read, .. } in misses {
                let stored = if is_read { fetched.next() } else { None };
                // An earlier event of this run may have had the same key.
                let Some(slot) = table.find(it.hash, it.event.key) else {
                    let entry =
                        stored.unwrap_or_else(|| Entry { updated_at: 0, body: unread.clone() });
                    it.slot = table.insert(it.hash, it.event.key, entry);
                    continue;
                };
                stored.map(|stored| complete(table, slot, stored)).transpose()?;
                it.slot = slot;
            }
            Ok::<_, Corrupt>(old_index)
        })?;
        Ok(located)
    }

    /// The entry of one key, as for an event that has nothing else.
    pub fn locate_key<'k>(&mut self, key: &'k [u8]) -> Result<Located<'k>, ReadError> {
        let event = Event { key, ..Event::default() };
        let mut run = [Located::new(event, Millis::MIN, false)];
        self.locate(&mut run, WriteMode::Checked)?;
        let [located] = run;
        Ok(located)
    }

    pub fn reserve_elements(&mut self, more: usize) {
        let larger = self.shared.tables.read().elements.cache.table.larger_index(more);
        let _old_index = larger
            .map(|index| self.write(|locked| locked.tables.elements.cache.table.set_index(index)));
    }

    /// Makes sure that it is known whether `collection` has an element.
    pub fn load_element(
        &mut self,
        key: &[u8],
        collection: &Accumulator,
        text: &[u8],
    ) -> Result<(), ReadError> {
        let Accumulator::Collection { id, .. } = *collection else { return Ok(()) };
        let known = self.shared.tables.read().elements.get(key, id, text).map(drop);
        if let Err(MissingElement(key)) = known { self.fetch_element(&key) } else { Ok(()) }
    }

    pub fn fetch_element(&mut self, key: &[u8]) -> Result<(), ReadError> {
        let tables = self.shared.tables.read();
        let stored_key = tables.elements.cache.keyspace.stored(key);
        let element = tables.stored.get(&stored_key, Reach::Disk, Cached::decode)?;
        drop(tables);
        self.write(|locked| {
            let table = &mut locked.tables.elements.cache.table;
            table.insert(table.hash(key), key, element.unwrap_or_default());
        });
        Ok(())
    }

    /// Makes a cell hot, if the key has it. The entry must have been touched.
    pub fn load_cell(&mut self, slot: SlotId, key: &[u8], id: CellId) -> Result<(), ReadError> {
        let tables = self.shared.tables.read();
        let cells = tables.entry(slot).cells();
        if cells.is_none_or(|cells| id.at > cells.stored_until || cells.get(id).is_some()) {
            return Ok(());
        }
        let cell = tables.stored.get(&tables.cell_key(key, id), Reach::Disk, Cell::decode)?;
        drop(tables);
        self.make_hot(slot, cell.map(|cell| (id, cell)));
        Ok(())
    }

    /// Makes hot the stored sessions that start before `end`, back to the last that starts by `start`.
    pub fn load_sessions(
        &mut self,
        it: &Located,
        start: Millis,
        end: Millis,
    ) -> Result<(), ReadError> {
        let (tables, mut found) = (self.shared.tables.read(), Vec::new());
        let [from, to] = [i64::MIN, end].map(|at| tables.cell_key(it.event.key, CellId::at(at)));
        tables.stored.scan(&from..&to, Order::Descending, Reach::Disk, |key, value| {
            let id = CellId::read(&key[from.len() - size_of::<i64>()..])?;
            found.push((id, Cell::decode(value)?));
            Ok(stop_if(id.at <= start))
        })?;
        drop(tables);
        self.make_hot(it.slot, found);
        Ok(())
    }

    fn make_hot(&mut self, slot: SlotId, stored: impl IntoIterator<Item = (CellId, Cell)>) {
        self.write(|locked| {
            locked.tables.entries.table.update(slot, |entry| {
                let cells = entry.cells_or_new();
                for (id, cell) in stored {
                    if cells.get(id).is_none() {
                        cells.update(id, |hot| *hot = Some(cell));
                    }
                }
            });
        });
    }
}

/// Makes a hot entry whole, if it is partial, from what the store has for its key.
pub(super) fn complete(
    table: &mut Table<Entry>,
    slot: SlotId,
    stored: Entry,
) -> Result<(), Corrupt> {
    let hot = &table.slot(slot).value;
    if hot.is_partial() {
        let whole = if table.is_dirty(slot) { stored.plus(hot)? } else { stored };
        table.replace(slot, whole);
    }
    Ok(())
}
