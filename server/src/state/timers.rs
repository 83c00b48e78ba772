//! A state's timers. They live in the store in order of time, with only the earliest and the
//! unsaved in memory. Only the task uses them.
//!
//! ```text
//! timer   queue: u8; time: i64, with the sign bit flipped; key; action: u8; the action's fields;
//!         for a sink: its slot, unless that is 0
//! ```

use std::collections::{BTreeSet, VecDeque};

use itertools::Itertools;

use super::entry::CellId;
use super::stop_if;
use super::table::ALLOCATION_BYTES;
use crate::binary::Corrupt;
use crate::disk::DiskError;
use crate::job::StateId;
use crate::memory::sort;
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Snapshot, Writer};
use crate::time::{Millis, Moment};

/// How many stored timers are read at once.
const FRONT_TIMERS: usize = 512;

/// What makes a timer due. At one time, the queues fire in this order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TimeDomain {
    /// The watermark, or the end of the source.
    Watermark,
    /// The clock, or the end of the source.
    ClockOrEnd,
    Clock,
    /// The watermark alone: the end of a source expires nothing.
    Retention,
}

const QUEUES: [TimeDomain; 4] =
    [TimeDomain::Watermark, TimeDomain::ClockOrEnd, TimeDomain::Clock, TimeDomain::Retention];

impl TimeDomain {
    #[inline]
    fn now(self, moment: &Moment) -> Millis {
        match self {
            Self::Watermark | Self::ClockOrEnd if moment.has_ended => Millis::MAX,
            Self::Watermark | Self::Retention => moment.watermark,
            Self::Clock | Self::ClockOrEnd => moment.clock,
        }
    }
}

/// What a timer does for its key.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Removes the key if its TTL has passed.
    Expire,
    /// Gives the sink in this slot the key's value.
    Flush {
        slot: u8,
    },
    /// Gives a sink this window, by its number or a session's start, and goes on to the next.
    Complete {
        slot: u8,
        window: i64,
    },
    /// Gives a sink this window again, and goes on up to the last.
    Update {
        slot: u8,
        window: i64,
        last: i64,
    },
    Drop(CellId),
    /// Forgets that the event id counted at this time.
    Forget(Millis, Box<[u8]>),
    /// Calls the process function.
    Call,
}

#[derive(Debug, PartialEq)]
pub struct Fired {
    pub domain: TimeDomain,
    pub time: Millis,
    pub key: Vec<u8>,
    pub action: Action,
}

/// A timer within its queue.
type Encoded = Box<[u8]>;

fn encode(time: Millis, key: &[u8], action: &Action, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&keys::sortable(time));
    keys::write_key(key, bytes);
    let (tag, number, rest): (_, _, &[u8]) = match action {
        Action::Expire => (0, None, &[]),
        Action::Flush { .. } => (1, None, &[]),
        Action::Complete { window, .. } => (2, Some(*window), &[]),
        Action::Update { window, last, .. } => (3, Some(*window), &keys::sortable(*last)),
        Action::Drop(cell) => (4, Some(cell.at), &cell.skip.to_be_bytes()),
        Action::Forget(seen, id) => (5, Some(*seen), id),
        Action::Call => (6, None, &[]),
    };
    bytes.push(tag);
    number.inspect(|number| bytes.extend_from_slice(&keys::sortable(*number)));
    bytes.extend_from_slice(rest);
    if let Action::Flush { slot } | Action::Complete { slot, .. } | Action::Update { slot, .. } =
        action
    {
        bytes.extend(Some(*slot).filter(|slot| *slot > 0));
    }
}

fn time_of(timer: &[u8]) -> Millis {
    timer.first_chunk().map_or(Millis::MIN, |time| keys::from_sortable(*time))
}

fn decode(domain: TimeDomain, timer: &[u8]) -> Option<Fired> {
    let mut key = Vec::new();
    let (tag, fields) = keys::read_key(timer.get(8..)?, &mut key)?.split_first()?;
    let slot_at = |at: usize| fields.get(at).copied().unwrap_or(0);
    let action = match tag {
        0 => Action::Expire,
        1 => Action::Flush { slot: slot_at(0) },
        2 => Action::Complete { slot: slot_at(8), window: time_of(fields) },
        3 => Action::Update {
            slot: slot_at(16),
            window: time_of(fields),
            last: time_of(fields.get(8..)?),
        },
        4 => Action::Drop(CellId::read(fields).ok()?),
        5 => Action::Forget(time_of(fields), fields.get(8..)?.into()),
        6 => Action::Call,
        _ => return None,
    };
    Some(Fired { domain, time: time_of(timer), key, action })
}

/// Timers as they were set. Most are saved before any of them is due, and are sorted only then.
#[derive(Default)]
struct Unsorted {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    earliest: Option<Millis>,
}

impl Unsorted {
    fn get(&self, index: u32) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start..self.ends[index as usize]]
    }

    fn in_order(&self) -> impl Iterator<Item = &[u8]> {
        let order = sort::by_bytes(0..self.ends.len() as u32, |index| self.get(index));
        order.into_iter().map(|index| self.get(index))
    }
}

struct Queue {
    keyspace: Keyspace,
    /// These two have the timers that were set since the last checkpoint.
    unsorted: Unsorted,
    unsaved: BTreeSet<Encoded>,
    /// Those that may be in the store, and are not to fire.
    cancelled: BTreeSet<Encoded>,
    /// The next stored timers. It is empty only if there are no more.
    front: VecDeque<Encoded>,
    /// Stored timers fire in order, so one range deletion clears all those up to this one.
    last_taken: Option<Encoded>,
}

impl Queue {
    fn open(keyspace: Keyspace, stored: &Snapshot) -> Result<Self, ReadError> {
        let (unsorted, unsaved, cancelled, front) = Default::default();
        let mut queue = Self { keyspace, unsorted, unsaved, cancelled, front, last_taken: None };
        queue.refill(stored).map(|()| queue)
    }

    /// The least stored key after all that have been taken.
    fn untaken(&self) -> Vec<u8> {
        self.keyspace.stored(&[self.last_taken.as_deref().unwrap_or_default(), &[0]].concat())
    }

    fn refill(&mut self, stored: &Snapshot) -> Result<(), ReadError> {
        let prefix = self.keyspace.prefix();
        let range = &self.untaken()[..]..&keys::after_prefix(prefix)[..];
        stored.scan(range, Order::Ascending, Reach::Disk, |key, _| {
            self.front.push_back(key[prefix.len()..].into());
            Ok(stop_if(self.front.len() >= FRONT_TIMERS))
        })?;
        Ok(())
    }

    fn first(&self) -> Option<&Encoded> {
        self.unsaved.first().into_iter().chain(self.front.front()).min()
    }

    /// Takes the first timer, which is `None` if it was cancelled.
    fn pop(&mut self, stored: &Snapshot) -> Result<Option<Encoded>, ReadError> {
        let Some(first) = self.first().cloned() else { return Ok(None) };
        self.unsaved.remove(&first);
        if self.front.front() == Some(&first) {
            self.last_taken = self.front.pop_front();
            if self.front.is_empty() {
                self.refill(stored)?;
            }
        }
        Ok((!self.cancelled.remove(&first)).then_some(first))
    }

    fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        if self.last_taken.is_some() {
            writer.delete_range(self.keyspace.prefix(), &self.untaken())?;
        }
        let sorted = self.unsaved.union(&self.cancelled).map(|timer| &**timer);
        let mut key = Vec::new();
        self.unsorted.in_order().merge(sorted).dedup().try_for_each(|timer| {
            key.clear();
            self.keyspace.write(timer, &mut key);
            if self.cancelled.contains(timer) { writer.delete(&key) } else { writer.put(&key, &[]) }
        })
    }
}

pub struct Timers {
    queues: Vec<Queue>,
    /// The time of each queue's first timer.
    earliest: [Option<Millis>; QUEUES.len()],
    /// Of the sorted and the cancelled.
    memory_bytes: usize,
}

impl Timers {
    pub fn open(state: StateId, stored: &Snapshot) -> Result<Self, ReadError> {
        let open = |domain| Queue::open(Keyspace::timers(state, domain as u8), stored);
        let queues = QUEUES.into_iter().map(open).collect::<Result<_, _>>()?;
        let mut timers = Self { queues, earliest: [None; _], memory_bytes: 0 };
        QUEUES.into_iter().for_each(|domain| timers.note_earliest(domain));
        Ok(timers)
    }

    fn note_earliest(&mut self, domain: TimeDomain) {
        let queue = &self.queues[domain as usize];
        let first = queue.first().map(|timer| time_of(timer));
        self.earliest[domain as usize] = first.into_iter().chain(queue.unsorted.earliest).min();
    }

    /// Sorts the timers of a queue that were only listed, if any is due by `time`.
    fn sort_due(&mut self, domain: TimeDomain, time: Millis) {
        let queue = &mut self.queues[domain as usize];
        if queue.unsorted.earliest.is_some_and(|earliest| earliest <= time) {
            for timer in std::mem::take(&mut queue.unsorted).in_order().map(Encoded::from) {
                let bytes = weight(&timer);
                self.memory_bytes += if queue.unsaved.insert(timer) { bytes } else { 0 };
            }
        }
    }

    pub fn earliest(&self, domain: TimeDomain) -> Option<Millis> {
        self.earliest[domain as usize]
    }

    /// Setting a timer that is already set changes nothing.
    pub fn set(&mut self, domain: TimeDomain, time: Millis, key: &[u8], action: &Action) {
        let Queue { unsorted: Unsorted { bytes, ends, earliest }, cancelled, .. } =
            &mut self.queues[domain as usize];
        let start = bytes.len();
        encode(time, key, action, bytes);
        ends.push(bytes.len());
        *earliest = Some(earliest.map_or(time, |earliest| earliest.min(time)));
        cancelled.remove(&bytes[start..]);
        self.earliest[domain as usize] =
            Some(self.earliest(domain).map_or(time, |earliest| earliest.min(time)));
    }

    pub fn cancel(&mut self, domain: TimeDomain, time: Millis, key: &[u8], action: &Action) {
        self.sort_due(domain, time);
        let mut timer = Vec::new();
        encode(time, key, action, &mut timer);
        let (timer, queue) = (Encoded::from(timer), &mut self.queues[domain as usize]);
        let bytes = weight(&timer);
        self.memory_bytes -= if queue.unsaved.remove(&timer) { bytes } else { 0 };
        if queue.front.front().is_some_and(|first| *first <= timer) && queue.cancelled.insert(timer)
        {
            self.memory_bytes += bytes;
        }
        self.note_earliest(domain);
    }

    /// The queue that fires next at `moment`, if any timer is due.
    #[inline]
    pub fn next_due(&self, moment: &Moment) -> Option<TimeDomain> {
        let is_due = |domain: &TimeDomain| {
            self.earliest(*domain).is_some_and(|time| time <= domain.now(moment))
        };
        QUEUES.into_iter().filter(is_due).min_by_key(|domain| self.earliest(*domain))
    }

    /// The keys of the first `most` timers of a queue, as far as those are due and in memory.
    pub fn due_keys(&mut self, domain: TimeDomain, moment: &Moment, most: usize) -> Vec<Vec<u8>> {
        self.sort_due(domain, domain.now(moment));
        let Queue { unsaved, front, .. } = &self.queues[domain as usize];
        let due = unsaved
            .iter()
            .merge(front)
            .take(most)
            .take_while(|it| time_of(it) <= domain.now(moment));
        due.filter_map(|timer| Some(decode(domain, timer)?.key)).collect()
    }

    /// Takes the first timer of a queue, which is `None` if it was cancelled.
    pub fn pop(
        &mut self,
        domain: TimeDomain,
        stored: &Snapshot,
    ) -> Result<Option<Fired>, ReadError> {
        self.sort_due(domain, self.earliest(domain).unwrap_or(Millis::MIN));
        let queue = &mut self.queues[domain as usize];
        let held = queue.unsaved.len() + queue.cancelled.len();
        let timer = queue.pop(stored)?;
        let was_held = queue.unsaved.len() + queue.cancelled.len() < held;
        if was_held && let Some(timer) = &timer {
            self.memory_bytes -= weight(timer);
        }
        self.note_earliest(domain);
        Ok(timer.map(|timer| decode(domain, &timer).ok_or(Corrupt)).transpose()?)
    }

    pub fn memory_bytes(&self) -> usize {
        // A checkpoint takes 16 bytes to sort each.
        let listed = |it: &Unsorted| it.bytes.len() + it.ends.len() * (size_of::<usize>() + 16);
        self.memory_bytes + self.queues.iter().map(|queue| listed(&queue.unsorted)).sum::<usize>()
    }

    /// Deletes the stored timers of `key`. They are in order of time, so it reads them all.
    pub fn delete_stored(
        state: StateId,
        key: &[u8],
        stored: &Snapshot,
        writer: &mut Writer,
    ) -> Result<(), ReadError> {
        let mut wanted = Vec::new();
        keys::write_key(key, &mut wanted);
        for keyspace in QUEUES.map(|domain| Keyspace::timers(state, domain as u8)) {
            let prefix = keyspace.prefix();
            stored.scan(
                prefix..&keys::after_prefix(prefix),
                Order::Ascending,
                Reach::Sweep,
                |timer, _| {
                    if timer
                        .get(prefix.len() + size_of::<Millis>()..)
                        .is_some_and(|it| it.starts_with(&wanted))
                    {
                        writer.delete(timer)?;
                    }
                    Ok(stop_if(false))
                },
            )?;
        }
        Ok(())
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        self.queues.iter().try_for_each(|queue| queue.save(writer))
    }
}

/// A tree's nodes are about half full.
fn weight(timer: &Encoded) -> usize {
    timer.len().next_multiple_of(ALLOCATION_BYTES) + 2 * size_of::<Encoded>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Engine, Store};

    #[test]
    fn timers_agree_with_a_set_wherever_checkpoints_fall() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::create(&Engine::for_tests(), &directory.path().join("p")).unwrap();
        let (mut random, mut stored) = (fastrand::Rng::with_seed(2), store.snapshot());
        let (mut timers, mut model) = (Timers::open(StateId(0), &stored).unwrap(), BTreeSet::new());
        let (mut moment, mut fired_count) = (Moment { clock: -50, ..Moment::default() }, 0);
        for step in 1..=30_000 {
            let (time, key) = (moment.clock + random.i64(-3..400), vec![random.u8(..8)]);
            match random.u8(..10) {
                0..6 => {
                    timers.set(TimeDomain::Clock, time, &key, &Action::Call);
                    model.insert((time, key));
                }
                6..9 => {
                    timers.cancel(TimeDomain::Clock, time, &key, &Action::Call);
                    model.remove(&(time, key));
                }
                _ => moment.clock += random.i64(0..3),
            }
            while let Some(domain) = timers.next_due(&moment) {
                if let Some(fired) = timers.pop(domain, &stored).unwrap() {
                    assert_eq!(Some((fired.time, fired.key)), model.pop_first());
                    fired_count += 1;
                }
            }
            assert!(model.first().is_none_or(|(time, _)| *time > moment.clock));
            if step % 3000 == 0 {
                store.checkpoint(|writer| timers.save(writer)).unwrap();
                stored = store.snapshot();
                timers = Timers::open(StateId(0), &stored).unwrap();
            }
        }
        assert!(
            fired_count > 5000 && model.len() > FRONT_TIMERS,
            "{fired_count} fired, {} left",
            model.len()
        );
    }
}
