//! The task's side of one state in one partition: it folds events into the hot table.

use std::sync::Arc;

use parking_lot::RecursiveRwLock;

use super::cache::{Cache, Cached};
use super::elements::Elements;
use super::entry::{Entry, Row};
use super::fold::{Outcome, Stalled};
use super::state::{Contents, State};
use super::table::SlotId;
use crate::aggregate::{Accumulator, Aggregates};
use crate::binary::Corrupt;
use crate::disk::DiskError;

use crate::job::{Folding, UserFold};
use crate::log::{Event, Events, Point};
use crate::store::keys::Keyspace;
use crate::store::{Reach, ReadError, Snapshot, Writer};
use crate::time::Millis;

/// Events are looked up and folded this many at a time: enough to overlap their cache misses, and
/// few enough that a reader waits only a microsecond or two.
const RUN_EVENTS: usize = 128;

/// An event, and where its key's entry is.
struct Located<'a> {
    event: Event<'a>,
    hash: u32,
    slot: SlotId,
}

pub struct Operator {
    state: Arc<State>,
}

impl Operator {
    pub fn open(index: u16, folding: Folding, stored: Snapshot) -> Result<Self, ReadError> {
        let entries = Cache::warm(Keyspace::entries(index), &stored, 0)?;
        let elements = Elements::open(index, &stored)?;
        let contents =
            RecursiveRwLock::new(Contents { entries, elements, stored, point: Point::default() });
        Ok(Self { state: Arc::new(State { folding, contents }) })
    }

    pub fn state(&self) -> Arc<State> {
        self.state.clone()
    }

    pub fn memory_bytes(&self) -> usize {
        let contents = self.state.contents.read();
        contents.entries.table.memory_bytes() + contents.elements.memory_bytes()
    }

    /// Folds in a section of the frame after `start`, less its records below `first_new_record`,
    /// and tells `outcomes` what became of each event.
    pub fn apply(
        &mut self,
        mut events: Events,
        first_new_record: u32,
        (start, clock): (Point, Millis),
        outcomes: &mut impl FnMut(&Event, Outcome),
    ) -> Result<(), ReadError> {
        let mut run = Vec::new();
        let mut point = start;
        loop {
            run.clear();
            while run.len() < RUN_EVENTS
                && let Some(event) = events.next()?
            {
                if event.record >= first_new_record {
                    run.push(Located { event, hash: 0, slot: 0 });
                }
            }
            if run.is_empty() {
                return Ok(());
            }
            self.locate(&mut run)?;
            match &self.state.folding {
                Folding::Aggregates(aggregates) => {
                    self.aggregate(aggregates, &run, point, clock, outcomes)?
                }
                Folding::Rust(fold) => self.fold(&**fold, &run, point, clock, outcomes),
            }
            point = point.plus_events(run.len());
        }
    }

    /// Finds each event's entry, and brings in those that are not hot.
    fn locate(&self, run: &mut [Located]) -> Result<(), ReadError> {
        let contents = self.state.contents.read();
        let table = &contents.entries.table;
        run.iter_mut().for_each(|it| it.hash = table.hash(it.event.key));
        run.iter().for_each(|it| table.prefetch(it.hash));
        let mut misses = Vec::new();
        for it in run {
            match table.find(it.hash, it.event.key) {
                Some(slot) => it.slot = slot,
                None => misses.push(it),
            }
        }
        if misses.is_empty() {
            return Ok(());
        }

        // No one else writes, so this slow work under the shared lock holds up no reader.
        let mut fetched = Vec::with_capacity(misses.len());
        contents.entries.fetch(
            misses.iter().map(|it| it.event.key),
            &contents.stored,
            &mut fetched,
        )?;
        let larger_index = table.larger_index(misses.len());
        drop(contents);

        let _old_index = self.write(|contents| {
            let table = &mut contents.entries.table;
            let old_index = larger_index.map(|index| table.set_index(index));
            for (it, entry) in misses.into_iter().zip(fetched) {
                // An earlier event of this run may have had the same key.
                let known = table.find(it.hash, it.event.key);
                it.slot = known.unwrap_or_else(|| table.insert(it.hash, it.event.key, entry));
            }
            old_index
        });
        Ok(())
    }

    /// Folds a run under the lock, and lets go of it whenever an event needs the store.
    fn aggregate(
        &self,
        aggregates: &Aggregates,
        run: &[Located],
        point: Point,
        clock: Millis,
        outcomes: &mut impl FnMut(&Event, Outcome),
    ) -> Result<(), ReadError> {
        if aggregates.collections() > 0 {
            let larger = self
                .state
                .contents
                .read()
                .elements
                .cache
                .table
                .larger_index(run.len() * aggregates.collections());
            let _old_index = larger
                .map(|index| self.write(|contents| contents.elements.cache.table.set_index(index)));
        }
        let mut done = 0;
        loop {
            let folded = self.write(|contents| {
                let folded = run[done..].iter().try_for_each(|Located { event, slot, .. }| {
                    outcomes(event, contents.aggregate(aggregates, *slot, event, clock)?);
                    done += 1;
                    Ok(())
                });
                contents.point = point.plus_events(done);
                folded
            });
            match folded {
                Ok(()) => return Ok(()),
                Err(Stalled::Element(key)) => self.fetch_element(&key)?,
                Err(Stalled::Corrupt) => return Err(Corrupt.into()),
            }
        }
    }

    fn fetch_element(&self, key: &[u8]) -> Result<(), ReadError> {
        let contents = self.state.contents.read();
        let element = contents.stored.get(
            &contents.elements.cache.keyspace.stored(key),
            Reach::Disk,
            Cached::decode,
        )?;
        drop(contents);
        self.write(|contents| {
            let table = &mut contents.elements.cache.table;
            table.insert(table.hash(key), key, element.unwrap_or_default());
        });
        Ok(())
    }

    /// User code may be slow or may panic, so its result is swapped in after it returns.
    fn fold(
        &self,
        fold: &dyn UserFold,
        run: &[Located],
        point: Point,
        clock: Millis,
        outcomes: &mut impl FnMut(&Event, Outcome),
    ) {
        for (done, Located { event, slot, .. }) in (1..).zip(run) {
            let folded = match &self.state.contents.read().entries.table.slot(*slot).value.row {
                Some(Row::One(Accumulator::Opaque(old))) => fold.fold(Some(old), event.input),
                _ => fold.fold(None, event.input),
            };
            match folded {
                Ok(value) => self.write(|contents| {
                    let row = Some(Row::One(Accumulator::Opaque(value.into())));
                    contents
                        .entries
                        .table
                        .update(*slot, |entry| *entry = Entry { updated_at: clock, row });
                    contents.point = point.plus_events(done);
                    outcomes(event, Outcome::Applied);
                }),
                Err(fault) => outcomes(event, Outcome::Rejected(fault)),
            }
        }
    }

    /// Writes what has changed since the last checkpoint.
    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        let contents = self.state.contents.read();
        contents.entries.save(writer, |_| true)?;
        contents.elements.save(writer)
    }

    /// Says that `stored` has all that [`Self::save`] wrote.
    pub fn saved(&mut self, stored: Snapshot) {
        let _freed_unlocked = self.write(|contents| {
            contents.entries.table.mark_clean();
            (contents.elements.saved(), std::mem::replace(&mut contents.stored, stored))
        });
    }

    /// Evicts at least half of the hot table, which must be clean.
    pub fn evict(&mut self) {
        // The store has it all, so readers can do without the table while it is thinned.
        let (entries, elements) =
            self.write(|contents| (contents.entries.take(), contents.elements.cache.take()));
        let thinned = (entries.thinned(), elements.thinned());
        self.write(|contents| (contents.entries, contents.elements.cache) = thinned);
    }

    /// Fills the hot table from the store, up to `max_bytes`. Nothing may have been applied yet.
    pub fn warm(&mut self, max_bytes: usize) -> Result<(), ReadError> {
        let contents = self.state.contents.read();
        let entries = Cache::warm(contents.entries.keyspace, &contents.stored, max_bytes)?;
        let left = max_bytes.saturating_sub(entries.table.memory_bytes());
        let elements = Cache::warm(contents.elements.cache.keyspace, &contents.stored, left)?;
        drop(contents);
        self.write(|contents| (contents.entries, contents.elements.cache) = (entries, elements));
        Ok(())
    }

    /// The only way to the exclusive lock. Unlocking fairly lets a waiting reader in before the task
    /// can take the lock again.
    #[inline]
    fn write<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> T {
        let mut contents = self.state.contents.write();
        let result = change(&mut contents);
        parking_lot::RecursiveRwLockWriteGuard::unlock_fair(contents);
        result
    }
}
