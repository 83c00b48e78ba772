//! Repartitions a savepoint's keys, by their hash, into any number of new partitions.
//!
//! An old partition's keys come in order, so each new partition's share of them is in order too, and
//! goes straight into a checkpoint. Nothing is sorted, and no value is decoded but a sink's messages.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use qstate_proto::{ApiError, ErrorCode, partition_of};

use super::Savepoint;
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::{DiskError, Reserve};
use crate::job::{Schema, StateId};
use crate::state::{Change, Extent, NewOutbox};
use crate::store::keys::{self, Keyspace, Kind};
use crate::store::{ReadError, Store, Writer};
use crate::task::{HOME, Ledger};
use crate::units::Size;

/// The checkpoints under way keep their filters and indexes in memory, so they end after this much.
const ROUND_BYTES: usize = 64 << 20;
const COMPACTION_POLL: Duration = Duration::from_millis(20);
/// Going on after this costs only the speed of the first reads.
const MAX_COMPACTION_WAIT: Duration = Duration::from_secs(60);

/// Fills `stores`, which are empty and by partition, with the states that `schema` has kept. They are left
/// in the savepoint's own schema, to be converted like those of a job that is updated.
pub fn repartition(
    savepoint: &Savepoint,
    schema: &Schema,
    stores: &[Store],
    reserve: &Reserve,
) -> Result<(), ApiError> {
    let targets =
        stores.iter().map(|store| NewPartition { store, writer: None, outboxes: BTreeMap::new() });
    let mut repartitioner = Repartitioner {
        schema,
        targets: targets.collect(),
        next_collections: BTreeMap::new(),
        extents: BTreeMap::new(),
        unbounded: BTreeSet::new(),
        key: Vec::new(),
    };
    for partition in 0..savepoint.manifest.partitions.len() {
        let mut round_bytes = 0;
        for piece in savepoint.pieces(partition) {
            let piece = piece?;
            check_room(reserve)?;
            let routed = piece.pairs().try_for_each(|pair| repartitioner.route(pair?));
            routed.map_err(|failure| match failure {
                ReadError::Disk(error) => ApiError::from(*error),
                corrupt => savepoint.location.damaged(&piece.name, corrupt),
            })?;
            round_bytes += piece.plain.len();
            if round_bytes >= ROUND_BYTES {
                repartitioner.end_round(savepoint)?;
                round_bytes = 0;
            }
        }
        repartitioner.end_round(savepoint)?;
        let unbounded = std::mem::take(&mut repartitioner.unbounded);
        repartitioner.extents.extend(unbounded.into_iter().map(|state| (state, Extent::UNKNOWN)));
    }
    Ok(repartitioner.finish(&savepoint.ledger)?)
}

/// Other jobs must not lose their room to a restore.
fn check_room(reserve: &Reserve) -> Result<(), ApiError> {
    let Some(free) = reserve.shortfall() else { return Ok(()) };
    let (free, needed) = (Size(free), Size(reserve.min_free_bytes));
    let message = format!("only {free} of disk is free, and restoring needs {needed} (--min-free)");
    Err(ApiError::new(ErrorCode::DiskFull, message))
}

struct Repartitioner<'d> {
    schema: &'d Schema,
    targets: Vec<NewPartition<'d>>,
    /// The greatest of any old partition. An element's key has both the user's key and
    /// the collection's id, so ids that were used twice in the job cannot meet.
    next_collections: BTreeMap<StateId, u64>,
    /// Each covers those of all old partitions.
    extents: BTreeMap<StateId, Extent>,
    /// The states that have had keys in this old partition, and no extent after them.
    unbounded: BTreeSet<StateId>,
    /// The user's key in the last stored key.
    key: Vec<u8>,
}

struct NewPartition<'s> {
    store: &'s Store,
    writer: Option<Writer<'s>>,
    outboxes: BTreeMap<Keyspace, NewOutbox>,
}

impl Repartitioner<'_> {
    fn route(&mut self, (stored, value): (&[u8], &[u8])) -> Result<(), ReadError> {
        if stored == keys::LEDGER {
            return Ok(());
        }
        let partitions = self.targets.len() as u32;
        match keys::kind_of(stored, &mut self.key).ok_or(Corrupt)? {
            Kind::Receipt => self.targets[HOME as usize].put(stored, value)?,
            Kind::Key(state)
            | Kind::NextCollection(state)
            | Kind::Extent(state)
            | Kind::Outbox(state, ..)
            | Kind::Edge(state, ..)
                if self.schema.index_of(state).is_none() => {}
            Kind::Key(state) => {
                self.unbounded.insert(state);
                let key = str::from_utf8(&self.key).map_err(|_| Corrupt)?;
                self.targets[partition_of(key, partitions) as usize].put(stored, value)?;
            }
            Kind::NextCollection(state) => {
                let greatest = self.next_collections.entry(state).or_default();
                *greatest = Reader::new(value).unsigned()?.max(*greatest);
            }
            Kind::Extent(state) => {
                self.unbounded.remove(&state);
                self.extents.entry(state).or_insert(Extent::NONE).cover(Extent::decode(value)?)
            }
            Kind::Outbox(_, outbox, offset) => {
                // All of a key's messages are in one old outbox, so they keep their order.
                if let Some(key) = NewOutbox::key_in(offset, value)? {
                    self.targets[partition_of(&key, partitions) as usize].send(outbox, value)?;
                }
            }
            Kind::Edge(_, _, 0) => {}
            Kind::Edge(_, queue, _) => self.targets
                [partition_of(Change::decode(value)?.key, partitions) as usize]
                .send(queue, value)?,
        }
        Ok(())
    }

    fn end_round(&mut self, savepoint: &Savepoint) -> Result<(), ApiError> {
        for NewPartition { store, writer, .. } in &mut self.targets {
            writer.take().map_or(Ok(()), |writer| store.commit(writer))?;
            let deadline = Instant::now() + MAX_COMPACTION_WAIT;
            while store.is_congested() && Instant::now() < deadline {
                savepoint.location.check_interrupt()?;
                thread::sleep(COMPACTION_POLL);
            }
        }
        Ok(())
    }

    /// Stores what is known only now. The counters and rejects all go to one partition.
    fn finish(self, whole: &Ledger) -> Result<(), DiskError> {
        let (home_ledger, other_ledger) = (whole.encode(), whole.shared().encode());
        for (index, NewPartition { store, outboxes, .. }) in (0..).zip(&self.targets) {
            let ledger = if index == HOME { &home_ledger } else { &other_ledger };
            store.checkpoint(|writer| {
                writer.put(keys::LEDGER, ledger)?;
                self.next_collections.iter().try_for_each(|(state, next)| {
                    let mut value = Vec::new();
                    value.put_unsigned(*next);
                    writer.put(&keys::next_collection(*state), &value)
                })
            })?;
            if !self.extents.is_empty() {
                store.checkpoint(|file| {
                    self.extents.iter().try_for_each(|(state, it)| it.save(*state, file))
                })?;
            }
            if !outboxes.is_empty() {
                store.checkpoint(|file| outboxes.values().try_for_each(|it| it.finish(file)))?;
            }
        }
        Ok(())
    }
}

impl NewPartition<'_> {
    fn put(&mut self, stored: &[u8], value: &[u8]) -> Result<(), DiskError> {
        begun(&mut self.writer, self.store)?.put(stored, value)
    }

    fn send(&mut self, keyspace: Keyspace, message: &[u8]) -> Result<(), DiskError> {
        let outbox = self.outboxes.entry(keyspace).or_insert_with(|| NewOutbox::new(keyspace));
        outbox.push(message, begun(&mut self.writer, self.store)?)
    }
}

/// A checkpoint cannot be empty, so it begins with its first key.
fn begun<'w, 's>(
    writer: &'w mut Option<Writer<'s>>,
    store: &'s Store,
) -> Result<&'w mut Writer<'s>, DiskError> {
    match writer {
        Some(writer) => Ok(writer),
        None => Ok(writer.insert(store.begin()?)),
    }
}
