//! The task's side of one state in one partition: it folds events into the hot table.

use std::sync::Arc;

use parking_lot::RecursiveRwLock;

use super::cache::Cache;
use super::entry::{Entry, Row};
use super::state::{Contents, State};
use super::table::SlotId;
use crate::aggregate::{Accumulator, Aggregates};
use crate::disk::DiskError;
use crate::expr::Fault;
use crate::job::{Folding, UserFold};
use crate::log::{Event, Events, Point};
use crate::store::keys::Keyspace;
use crate::store::{ReadError, Snapshot, Writer};
use crate::time::Millis;

/// Events are looked up and folded this many at a time: enough to overlap their cache misses, and
/// few enough that a reader waits only a microsecond or two.
const RUN_EVENTS: usize = 128;

/// Hears what became of each event.
pub trait Outcomes {
    fn applied(&mut self);
    fn rejected(&mut self, event: &Event, fault: &Fault);
}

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
        let contents = RecursiveRwLock::new(Contents { entries, stored, point: Point::default() });
        Ok(Self { state: Arc::new(State { folding, contents }) })
    }

    pub fn state(&self) -> Arc<State> {
        self.state.clone()
    }

    pub fn memory_bytes(&self) -> usize {
        self.state.contents.read().entries.table.memory_bytes()
    }

    /// Folds in a section of the frame after `start`, less its records below `first_new_record`.
    pub fn apply(
        &mut self,
        mut events: Events,
        first_new_record: u32,
        (start, clock): (Point, Millis),
        outcomes: &mut impl Outcomes,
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

    /// Built-in aggregates are quick and cannot fail halfway, so they change values in place.
    fn aggregate(
        &self,
        aggregates: &Aggregates,
        run: &[Located],
        point: Point,
        clock: Millis,
        outcomes: &mut impl Outcomes,
    ) -> Result<(), ReadError> {
        self.write(|contents| {
            contents.point = point.plus_events(run.len());
            for Located { event, slot, .. } in run {
                contents.entries.table.update(*slot, |entry| {
                    let row = entry.row.get_or_insert_with(|| Row::empty(aggregates.width()));
                    if let Some(fault) = aggregates.refusal(row, event.input)? {
                        outcomes.rejected(event, &fault);
                        return Ok(());
                    }
                    entry.updated_at = clock;
                    outcomes.applied();
                    aggregates.add(row, event.input, clock)
                })?;
            }
            Ok(())
        })
    }

    /// User code may be slow or may panic, so its result is swapped in after it returns.
    fn fold(
        &self,
        fold: &dyn UserFold,
        run: &[Located],
        point: Point,
        clock: Millis,
        outcomes: &mut impl Outcomes,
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
                    outcomes.applied();
                }),
                Err(fault) => outcomes.rejected(event, &fault),
            }
        }
    }

    /// Writes what has changed since the last checkpoint.
    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        self.state.contents.read().entries.save(writer)
    }

    /// Says that `stored` has all that [`Self::save`] wrote.
    pub fn saved(&mut self, stored: Snapshot) {
        let _old_snapshot = self.write(|contents| {
            contents.entries.table.mark_clean();
            std::mem::replace(&mut contents.stored, stored)
        });
    }

    /// Evicts at least half of the hot table, which must be clean.
    pub fn evict(&mut self) {
        // The store has it all, so readers can do without the table while it is thinned.
        let Cache { table, keyspace, .. } = self.write(|contents| {
            let empty = Cache::empty(contents.entries.keyspace);
            std::mem::replace(&mut contents.entries, empty)
        });
        let entries = Cache { table: table.thinned(), keyspace, is_complete: false };
        self.write(|contents| contents.entries = entries);
    }

    /// Fills the hot table from the store, up to `max_bytes`. Nothing may have been applied yet.
    pub fn warm(&mut self, max_bytes: usize) -> Result<(), ReadError> {
        let contents = self.state.contents.read();
        let entries = Cache::warm(contents.entries.keyspace, &contents.stored, max_bytes)?;
        drop(contents);
        self.write(|contents| contents.entries = entries);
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
