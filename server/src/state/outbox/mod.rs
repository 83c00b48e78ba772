//! What one state of one partition has for one sink, until a mark in the log says that it has been
//! delivered. An edge's queue of [changes](super::Change) is kept in the same way.
//!
//! A message's offset is the bytes of all messages up to its own end, so an offset is both a place
//! and a measure of what is pending. A replay makes the same messages, and so the same offsets.
//!
//! ```text
//! offset 0    the offsets of the last delivered message and of the last message
//! offset n    a message, in the protocol's codec
//! ```

mod matched;
mod reset;
mod sender;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use qstate_proto::codec;
use serde::{Deserialize, Serialize};

pub use matched::Matched;
pub use reset::announce_reset;
pub use sender::Sender;

use super::stop_if;
use super::timers::{TimeDomain, Timers};
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::DiskError;
use crate::job::StateId;
use crate::sink::{Message, Update};
use crate::store::keys::Keyspace;
use crate::store::{Order, Reach, ReadError, Snapshot, Writer};

/// The output that a sink has yet to deliver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SinkBacklog {
    /// In the outbox.
    pub bytes: u64,
    /// Some keys have changed, and get their messages only once the `every` of one of the state's
    /// sinks has passed.
    pub has_waiting_keys: bool,
    /// Some of it is from before the last purge, and so may be about the purged key.
    pub precedes_purge: bool,
}

impl SinkBacklog {
    /// Reads it from a store that no partition is running on.
    pub fn in_store(state: StateId, slot: u8, stored: Snapshot) -> Result<Self, ReadError> {
        let timers = Timers::open(state, &stored)?;
        let outbox = Outbox::open(Keyspace::outbox(state, slot), stored)?;
        outbox.note_waiting_keys(&timers);
        Ok(outbox.backlog())
    }

    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }
}

impl std::iter::Sum for SinkBacklog {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            bytes: sum.bytes.saturating_add(part.bytes),
            has_waiting_keys: sum.has_waiting_keys || part.has_waiting_keys,
            precedes_purge: sum.precedes_purge || part.precedes_purge,
        })
    }
}

/// The task adds to it, and the sink's thread reads it.
pub struct Outbox {
    keyspace: Keyspace,
    held: Mutex<Messages>,
    /// These are outside the lock, which a checkpoint holds while it writes.
    pending_bytes: AtomicU64,
    has_waiting_keys: AtomicBool,
    precedes_purge: AtomicBool,
}

struct Messages {
    delivered: u64,
    end: u64,
    /// `end` at the last purge, or else when it was opened, since a purge may have come just before.
    purged_at: u64,
    /// `delivered` and `end` at the last checkpoint.
    saved: (u64, u64),
    /// The undelivered messages since the last checkpoint, with their offsets.
    unsaved: VecDeque<(u64, Vec<u8>)>,
    stored: Snapshot,
}

impl Outbox {
    pub fn open(keyspace: Keyspace, stored: Snapshot) -> Result<Self, ReadError> {
        let saved = stored.get(&keyspace.stored(&[0; 8]), Reach::Disk, |bytes| {
            let mut reader = Reader::new(bytes);
            Ok((reader.unsigned()?, reader.unsigned()?))
        })?;
        let saved @ (delivered, end) = saved.unwrap_or_default();
        Ok(Self {
            keyspace,
            held: Mutex::new(Messages {
                delivered,
                end,
                purged_at: end,
                saved,
                unsaved: VecDeque::new(),
                stored,
            }),
            pending_bytes: AtomicU64::new(end - delivered),
            has_waiting_keys: AtomicBool::new(false),
            precedes_purge: AtomicBool::new(delivered < end),
        })
    }

    /// It must follow the messages of the timers that have fired.
    pub fn note_waiting_keys(&self, timers: &Timers) {
        self.has_waiting_keys.store(timers.earliest(TimeDomain::ClockOrEnd).is_some(), Release);
    }

    pub fn backlog(&self) -> SinkBacklog {
        // In this order, so that a key that is just getting its message is seen in one or the other.
        let has_waiting_keys = self.has_waiting_keys.load(Acquire);
        SinkBacklog {
            bytes: self.pending_bytes(),
            has_waiting_keys,
            precedes_purge: self.precedes_purge.load(Acquire),
        }
    }

    /// It must follow the last message about the purged key.
    pub fn note_purge(&self) {
        let held = &mut *self.held.lock();
        held.purged_at = held.end;
        self.precedes_purge.store(held.delivered < held.end, Release);
    }

    fn key(&self, offset: u64) -> Vec<u8> {
        self.keyspace.stored(&offset.to_be_bytes())
    }

    /// It never refuses: a task must not wait for a sink. It is the routers that pause.
    pub fn push(&self, message: &Message) {
        let mut bytes = Vec::new();
        codec::encode(message, &mut bytes);
        self.push_bytes(bytes);
    }

    pub fn push_bytes(&self, bytes: Vec<u8>) {
        let held = &mut *self.held.lock();
        held.end += bytes.len() as u64;
        held.unsaved.push_back((held.end, bytes));
        self.pending_bytes.store(held.end - held.delivered, Relaxed);
    }

    pub fn pending_bytes(&self) -> u64 {
        self.pending_bytes.load(Relaxed)
    }

    /// The offset of the last mark.
    pub fn delivered_offset(&self) -> u64 {
        self.held.lock().delivered
    }

    /// The offsets of what is not yet delivered.
    pub fn pending(&self) -> Range<u64> {
        let held = self.held.lock();
        held.delivered..held.end
    }

    /// Appends about `max_bytes` of the undelivered messages that follow the offset `sent`, and
    /// returns the offset of the last.
    pub fn read(
        &self,
        sent: u64,
        max_bytes: u64,
        messages: &mut Vec<Message>,
    ) -> Result<u64, ReadError> {
        self.read_bytes(sent, max_bytes, |bytes| {
            codec::decode(bytes).map(|it| messages.push(it.0)).map_err(|_| Corrupt)
        })
    }

    /// The same, where `visit` is shown each as it is stored.
    pub fn read_bytes(
        &self,
        sent: u64,
        max_bytes: u64,
        mut visit: impl FnMut(&[u8]) -> Result<(), Corrupt>,
    ) -> Result<u64, ReadError> {
        let held = self.held.lock();
        let start = sent.max(held.delivered);
        let mut last = start;
        let mut take = |bytes: &[u8]| {
            visit(bytes)?;
            last += bytes.len() as u64;
            Ok(stop_if(last - start >= max_bytes))
        };
        if start < held.saved.1 {
            let stored = held.stored.clone();
            drop(held);
            let range = &self.key(start + 1)[..]..&self.key(u64::MAX)[..];
            stored.scan(range, Order::Ascending, Reach::Disk, |_, bytes| take(bytes))?;
        } else {
            let first = held.unsaved.partition_point(|(offset, _)| *offset <= start);
            for (_, bytes) in held.unsaved.range(first..) {
                if take(bytes)?.is_break() {
                    break;
                }
            }
        }
        Ok(last)
    }

    pub fn delivered(&self, offset: u64) {
        let held = &mut *self.held.lock();
        held.delivered = held.delivered.max(offset.min(held.end));
        self.pending_bytes.store(held.end - held.delivered, Relaxed);
        self.precedes_purge.store(held.delivered < held.purged_at, Release);
        held.unsaved.drain(..held.unsaved.partition_point(|(offset, _)| *offset <= held.delivered));
    }

    pub fn memory_bytes(&self) -> usize {
        let held = self.held.lock();
        // A vector that grew by doubling is about half again as large as what it holds.
        (held.end - held.delivered.max(held.saved.1)) as usize * 3 / 2
            + held.unsaved.len() * size_of::<(u64, Vec<u8>)>()
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        let held = self.held.lock();
        let (was_delivered, saved_end) = held.saved;
        if was_delivered < saved_end.min(held.delivered) {
            writer.delete_range(&self.key(1), &self.key(held.delivered + 1))?;
        }
        save_offsets(self.keyspace, held.delivered, held.end, writer)?;
        held.unsaved.iter().try_for_each(|(offset, bytes)| writer.put(&self.key(*offset), bytes))
    }

    /// Says that `stored` has all that [`Self::save`] wrote.
    pub fn saved(&self, stored: Snapshot) {
        let held = &mut *self.held.lock();
        (held.saved, held.unsaved, held.stored) =
            ((held.delivered, held.end), VecDeque::new(), stored);
    }
}

fn save_offsets(
    keyspace: Keyspace,
    delivered: u64,
    end: u64,
    writer: &mut Writer,
) -> Result<(), DiskError> {
    let mut offsets = Vec::new();
    offsets.put_unsigned(delivered);
    offsets.put_unsigned(end);
    writer.put(&keyspace.stored(&[0; 8]), &offsets)
}

/// Fills an outbox in a new store with the stored messages of other outboxes.
pub struct NewOutbox {
    keyspace: Keyspace,
    end: u64,
}

impl NewOutbox {
    pub fn new(keyspace: Keyspace) -> Self {
        Self { keyspace, end: 0 }
    }

    /// The user's key in what an outbox stores at `offset`, or `None` if that is about no key.
    pub fn key_in(offset: u64, stored: &[u8]) -> Result<Option<String>, Corrupt> {
        let message = (offset > 0).then(|| codec::decode::<Message>(stored));
        let message = message.transpose().map_err(|_| Corrupt)?.map(|(message, _)| message);
        // Under other partitions, a clearing would remove keys that have been sent since the reset.
        Ok(message.filter(|it| it.update != Update::Cleared).map(|it| it.key))
    }

    pub fn push(&mut self, message: &[u8], writer: &mut Writer) -> Result<(), DiskError> {
        self.end += message.len() as u64;
        writer.put(&self.keyspace.stored(&self.end.to_be_bytes()), message)
    }

    pub fn finish(&self, writer: &mut Writer) -> Result<(), DiskError> {
        save_offsets(self.keyspace, 0, self.end, writer)
    }
}
