//! Refills the hot tables after a crash, with a scan that goes on between frames.
//!
//! A scan is far cheaper than a read for each key, but a short replay needs few keys. So no read waits for
//! the whole scan: during the replay it only keeps ahead of the keys that had to be read.

use super::{RUN_EVENTS, StateWriter};
use crate::state::shared::Tables;
use crate::state::stop_if;
use crate::state::table::{Cache, Cached, Index, Slot};
use crate::store::{ReadError, keys};

/// A step of warming that takes about a millisecond.
pub const WARM_STEP_BYTES: usize = 320 << 10;
/// Scanning this takes some four times as long as reading one key. So a long replay takes a quarter more than
/// if all had been scanned first, and a short one at most five times as long as with no scan.
const BYTES_FOR_A_READ: usize = 3 << 10;

/// A scan of the entries, and then of the elements. An eviction ends it.
pub struct Warming {
    is_of_elements: bool,
    /// The key that it has come to.
    from: Vec<u8>,
    max_bytes: usize,
    /// How far it is behind the keys that have been read one by one.
    owed_bytes: usize,
}

impl StateWriter {
    /// Starts to fill the hot tables from the store, up to `max_bytes`.
    pub fn begin_warming(&mut self, max_bytes: usize) {
        let tables = self.shared.tables.read();
        let is_whole = tables.entries.is_complete && tables.elements.cache.is_complete;
        let warming = Warming { is_of_elements: false, from: Vec::new(), max_bytes, owed_bytes: 0 };
        self.warming = (!is_whole).then_some(warming);
    }

    pub fn is_warming(&self) -> bool {
        self.warming.is_some()
    }

    pub(super) fn note_reads(&mut self, reads: usize) {
        self.warming.iter_mut().for_each(|it| it.owed_bytes += reads * BYTES_FOR_A_READ);
    }

    /// Whether a replay would gain from [`Self::warm_further`] before it goes on.
    pub fn should_warm_first(&self) -> bool {
        self.warming.as_ref().is_some_and(|it| it.owed_bytes >= WARM_STEP_BYTES)
    }

    /// Makes the next stored keys hot, beside those that events have brought in meanwhile.
    pub fn warm_further(&mut self, step_bytes: usize) -> Result<(), ReadError> {
        let Some(mut warming) = self.warming.take() else { return Ok(()) };
        warming.owed_bytes = warming.owed_bytes.saturating_sub(step_bytes);
        let tables = self.shared.tables.read();
        let used = tables.entries.table.memory_bytes() + tables.elements.memory_bytes();
        let room = warming.max_bytes.saturating_sub(used);
        let scan = Scan { tables: &tables, from: &warming.from, step_bytes, room };
        let stop = if warming.is_of_elements {
            let (found, stop) = scan.of(&tables.elements.cache, |_, _, element| Ok(element))?;
            drop(tables);
            self.make_warm(|tables| &mut tables.elements.cache, found, &stop, |_| false);
            stop
        } else {
            let whole = |hash, key: &[u8], entry| self.with_deferred(&tables, hash, key, entry);
            let (found, stop) = scan.of(&tables.entries, whole)?;
            drop(tables);
            self.make_warm(|tables| &mut tables.entries, found, &stop, |it| it.is_partial());
            stop
        };
        self.warming = match stop {
            Stop::Before(from) => Some(Warming { from, ..warming }),
            Stop::End if !warming.is_of_elements => {
                Some(Warming { is_of_elements: true, from: Vec::new(), ..warming })
            }
            Stop::End | Stop::Full => None,
        };
        Ok(())
    }

    /// Adds what was `found`, unless the table has it already and that is not partial.
    fn make_warm<V: Cached>(
        &mut self,
        cache_in: impl Fn(&mut Tables) -> &mut Cache<V>,
        mut found: Found<V>,
        stop: &Stop,
        is_partial: impl Fn(&V) -> bool,
    ) {
        let _old_index = found
            .larger_index
            .map(|it| self.write(|locked| cache_in(locked.tables).table.set_index(it)));
        for run in found.values.chunks_mut(RUN_EVENTS) {
            self.write(|locked| {
                let table = &mut cache_in(locked.tables).table;
                run.iter().for_each(|(hash, ..)| table.prefetch(*hash));
                for (hash, key, whole) in run {
                    match table.find(*hash, key) {
                        Some(slot) if is_partial(&table.slot(slot).value) => {
                            table.replace(slot, std::mem::take(whole))
                        }
                        Some(_) => {}
                        None => _ = table.insert(*hash, key, std::mem::take(whole)),
                    }
                }
            });
        }
        // Whatever has been stored behind the scan came from the table, and is still there.
        self.write(|locked| cache_in(locked.tables).is_complete |= matches!(stop, Stop::End));
    }
}

/// One step of the scan.
struct Scan<'s> {
    tables: &'s Tables,
    from: &'s [u8],
    step_bytes: usize,
    /// For this step and all later ones.
    room: usize,
}

struct Found<V> {
    /// Each with its hash and key.
    values: Vec<(u32, Vec<u8>, V)>,
    larger_index: Option<Index>,
}

enum Stop {
    Before(Vec<u8>),
    End,
    Full,
}

impl Scan<'_> {
    /// `whole` adds to a stored value what the hot table has for its hash and key.
    fn of<V: Cached>(
        &self,
        Cache { table, keyspace, .. }: &Cache<V>,
        whole: impl Fn(u32, &[u8], V) -> Result<V, ReadError>,
    ) -> Result<(Found<V>, Stop), ReadError> {
        let (mut values, mut bytes, mut stop) = (Vec::new(), 0, Stop::End);
        let range = &keyspace.stored(self.from)[..]..&keys::after_prefix(keyspace.prefix())[..];
        self.tables.stored.scan_keys(*keyspace, range, |key, value| {
            if bytes + value.len() >= self.room {
                stop = Stop::Full;
            } else if bytes > self.step_bytes {
                stop = Stop::Before(key.to_vec());
            } else {
                let hash = table.hash(key);
                let value = whole(hash, key, V::decode(value)?)?;
                bytes += size_of::<Slot<V>>() + key.len() + value.heap_bytes();
                values.push((hash, key.to_vec(), value));
            }
            Ok(stop_if(!matches!(stop, Stop::End)))
        })?;
        Ok((Found { larger_index: table.larger_index(values.len()), values }, stop))
    }
}
