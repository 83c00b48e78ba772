//! Brings what an event needs from the store into the hot tables.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{GROWTH_BYTES_AT_ONCE, RUN_EVENTS, StateWriter};
use crate::aggregate::Accumulator;
use crate::job::{OperatorPlan, StatePlan, WriteMode};
use crate::log::Event;
use crate::state::collections::MissingElement;
use crate::state::entry::{Cell, CellId, Entry};
use crate::state::shared::Tables;
use crate::state::stop_if;
use crate::state::table::{Cache, Cached, PREFETCH_DEPTHS, SlotId, Value, Weigh};
use crate::state::timers::TimeDomain;
use crate::store::{Order, Reach, ReadError};
use crate::time::{Millis, Moment};

/// A key that is written blind is read after all once it has had this many events, or they take this much.
/// From then on it costs less, and spares its readers the store.
const BUSY_USES: u8 = 8;
const MAX_DEFERRED_BYTES: usize = 256;
/// From here on even a new key is written blind, since a few deferred events take far less memory than cells.
const MANY_WINDOWED_KEYS: usize = 32 << 10;
/// How many of the timers that are due have their keys read together.
const TIMERS_AHEAD: usize = 128;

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
    /// In [`WriteMode::Blind`] a cold key costs no read, and gets a partial entry.
    pub fn locate(&mut self, run: &mut [Located], mode: WriteMode) -> Result<usize, ReadError> {
        let tables = self.shared.tables.read();
        let Cache { table, is_complete, .. } = &tables.entries;
        let has_many_windows = self.plan().windowing.is_some() && table.len() >= MANY_WINDOWED_KEYS;
        let (is_complete, is_blind) =
            (*is_complete, mode == WriteMode::Blind && (!is_complete || has_many_windows));
        run.iter_mut().for_each(|it| it.hash = table.hash(it.event.key));
        run.iter().for_each(|it| table.prefetch(it.hash));
        let (mut located, mut misses) = (run.len(), Vec::new());
        let depths = match has_small_entries(self.plan()) {
            true => 1 + usize::from(self.plan().windowing.is_some()),
            false => PREFETCH_DEPTHS,
        };
        let mut hits = SmallVec::<[_; RUN_EVENTS]>::new();
        for (at, it) in run.iter_mut().enumerate() {
            let Some(id) = table.find(it.hash, it.event.key) else {
                misses.push(Miss { at, it, is_read: !is_blind && !is_complete });
                continue;
            };
            let slot = table.slot(id);
            it.slot = id;
            slot.value.prefetch(0);
            hits.extend((depths > 1).then_some(&slot.value));
            if slot.value.is_partial() {
                let is_read = !is_blind
                    || slot.uses() >= BUSY_USES
                    || slot.value.deferred().len() > MAX_DEFERRED_BYTES;
                misses.extend((is_read || !table.is_dirty(id)).then_some(Miss { at, it, is_read }));
            }
        }
        for depth in 1..depths {
            hits.iter().for_each(|entry| entry.prefetch(depth));
        }
        drop(hits);
        if misses.is_empty() {
            self.shared.usage.hot_hits.fetch_add(located as u64, Relaxed);
            return Ok(located);
        }

        let mut fetched = Vec::new();
        if has_small_entries(&self.shared.plan) || misses.iter().all(|miss| !miss.is_read) {
            let keys = misses.iter().filter(|miss| miss.is_read).map(|miss| miss.it.event.key);
            tables.entries.fetch(keys, &tables.stored, &mut fetched)?;
        } else {
            let covered = fetch_within_room(&tables, &mut misses, &mut fetched)?;
            located = misses.get(covered).map_or(located, |miss| miss.at);
            misses.truncate(covered);
        }
        for (Miss { it, .. }, stored) in misses.iter().filter(|miss| miss.is_read).zip(&mut fetched)
        {
            *stored = self.with_deferred(&tables, it.hash, it.event.key, std::mem::take(stored))?;
        }
        let reads = if is_complete { 0 } else { misses.len() };
        self.shared.usage.hot_hits.fetch_add((located - reads) as u64, Relaxed);
        self.shared.usage.hot_misses.fetch_add(reads as u64, Relaxed);
        let larger_index = table.larger_index(misses.len());
        drop(tables);
        self.note_reads(fetched.len());

        let _old_index = self.write(|locked| {
            let (table, mut fetched) = (&mut locked.tables.entries.table, fetched.into_iter());
            let old_index = larger_index.map(|index| table.set_index(index));
            for Miss { it, is_read, .. } in misses {
                let whole = if is_read { fetched.next() } else { (!is_blind).then(Entry::default) };
                // An earlier event of this run may have had the same key.
                let Some(slot) = table.find(it.hash, it.event.key) else {
                    it.slot = table.insert(it.hash, it.event.key, whole.unwrap_or(Entry::UNREAD));
                    continue;
                };
                // The events of a clean one are in the store by now.
                if table.slot(slot).value.is_partial() && (is_read || !table.is_dirty(slot)) {
                    table.replace(slot, whole.unwrap_or(Entry::UNREAD));
                }
                it.slot = slot;
            }
            old_index
        });
        Ok(located)
    }

    /// The `stored` entry of `key`, with the events that are deferred for it in the hot table.
    pub(super) fn with_deferred(
        &self,
        tables: &Tables,
        hash: u32,
        key: &[u8],
        stored: Entry,
    ) -> Result<Entry, ReadError> {
        let Cache { table, keyspace, .. } = &tables.entries;
        match table
            .find(hash, key)
            .filter(|slot| table.is_dirty(*slot))
            .map(|slot| tables.entry(slot))
        {
            Some(partial) if partial.is_partial() => stored.with_deferred(
                partial,
                self.plan(),
                &keyspace.stored(key),
                (&tables.stored, Reach::Disk),
            ),
            _ => Ok(stored),
        }
    }

    /// Reads the keys of the next timers that are due, together. Returns for how many timers.
    pub fn locate_due(&mut self, domain: TimeDomain, moment: &Moment) -> Result<usize, ReadError> {
        let is_all_hot = |it: &Cache<Entry>| it.is_complete && it.table.len() < MANY_WINDOWED_KEYS;
        if is_all_hot(&self.read().entries) || !has_small_entries(self.plan()) {
            return Ok(TIMERS_AHEAD);
        }
        let keys = self.effects.timers.due_keys(domain, moment, TIMERS_AHEAD);
        let located = keys
            .iter()
            .map(|key| Located::new(Event { key, ..Event::default() }, Millis::MIN, false));
        self.locate(&mut Vec::from_iter(located), WriteMode::Fetched)
    }

    /// Whether a key has any cell after `id`.
    pub fn has_cell_after(&self, slot: SlotId, key: &[u8], id: CellId) -> Result<bool, ReadError> {
        let tables = self.read();
        let Some(cells) = tables.entry(slot).cells() else { return Ok(false) };
        if cells.range(id.at..i64::MAX).any(|(other, cell)| other > id && cell.is_some()) {
            return Ok(true);
        }
        let [from, to] = [id.at, i64::MAX].map(|at| tables.cell_key(key, CellId::at(at)));
        let saw_all = tables.stored.scan(&from..&to, Order::Ascending, Reach::Disk, |key, _| {
            let other = CellId::read(&key[from.len() - size_of::<i64>()..])?;
            Ok(stop_if(other > id && other.at <= cells.stored_until && cells.get(other).is_none()))
        })?;
        Ok(!saw_all)
    }

    /// The entry of one key, as for an event that has nothing else.
    pub fn locate_key<'k>(&mut self, key: &'k [u8]) -> Result<Located<'k>, ReadError> {
        let event = Event { key, ..Event::default() };
        let mut run = [Located::new(event, Millis::MIN, false)];
        self.locate(&mut run, WriteMode::Fetched)?;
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
        self.note_reads(1);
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
