//! Makes a sink forget what it was sent before its state was reset.
//!
//! A reset state has a new id, and so an empty outbox. This puts the removals at its start, where
//! they are as durable as any output and come before the first new value.

use std::ops::ControlFlow;

use qstate_proto::codec;

use super::{NewOutbox, Outbox};
use crate::binary::Corrupt;
use crate::job::{Destination, StateId, StateSchema};
use crate::log::Point;
use crate::sink::{Message, Update};
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Store};

/// Messages are gathered up to this much, and then stored.
const BATCH_BYTES: usize = 8 << 20;

/// Fills the outbox of the state `new`, which takes the place of `old` at `point`. Neither may be
/// open. It can be done twice, and gives every replica of a partition the same outbox.
pub fn announce_reset(
    old: &StateSchema,
    new: StateId,
    destination: &Destination,
    point: Point,
    store: &Store,
) -> Result<(), ReadError> {
    store.checkpoint(|writer| writer.delete_all(Keyspace::outbox(new)))?;
    let outbox = NewOutbox::new(new);
    let mut reset = ResetWriter { store, point, outbox, batch: Vec::new(), batch_bytes: 0 };
    if let Destination::Redis(_) = destination {
        // Redis can list its keys, which also finds those whose windows `retain` has all dropped.
        reset.push(String::new(), Update::Cleared)?;
    } else if old.timing.sends_every.is_some() {
        reset.add_unsent_removals(old.id, old.has_windows())?;
        reset.add_keys(old.id, old.has_windows())?;
    }
    reset.store_batch()?;
    Ok(store.checkpoint(|writer| reset.outbox.finish(writer))?)
}

struct ResetWriter<'s> {
    store: &'s Store,
    point: Point,
    outbox: NewOutbox,
    batch: Vec<Vec<u8>>,
    batch_bytes: usize,
}

impl ResetWriter<'_> {
    /// These keys have left the state, and the destination still has them.
    fn add_unsent_removals(&mut self, old: StateId, had_windows: bool) -> Result<(), ReadError> {
        let (outbox, mut read_until) = (Outbox::open(old, self.store.snapshot())?, 0);
        loop {
            let mut messages = Vec::new();
            read_until = outbox.read(read_until, BATCH_BYTES as u64, &mut messages)?;
            if messages.is_empty() {
                return Ok(());
            }
            for Message { key, window, update, .. } in messages {
                match (window, update) {
                    (None, update @ Update::Reset { .. }) => self.push(key, update)?,
                    (None, Update::Removed(_)) => self.push(key, Update::Reset { had_windows })?,
                    _ => {}
                }
            }
        }
    }

    fn add_keys(&mut self, old: StateId, had_windows: bool) -> Result<(), ReadError> {
        let (entries, mut key) = (Keyspace::entries(old), Vec::new());
        let range = entries.prefix()..&keys::after_prefix(entries.prefix());
        self.store.snapshot().scan(range, Order::Ascending, Reach::Disk, |stored_key, _| {
            let cell = entries.read(stored_key, &mut key).ok_or(Corrupt)?;
            if cell.is_empty() {
                let key = String::from_utf8_lossy(&key).into_owned();
                self.push(key, Update::Reset { had_windows })?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(())
    }

    fn push(&mut self, key: String, update: Update) -> Result<(), ReadError> {
        let mut bytes = Vec::new();
        codec::encode(&Message { key, window: None, update, point: self.point }, &mut bytes);
        self.batch_bytes += bytes.capacity() + size_of::<Vec<u8>>();
        self.batch.push(bytes);
        if self.batch_bytes >= BATCH_BYTES { self.store_batch() } else { Ok(()) }
    }

    fn store_batch(&mut self) -> Result<(), ReadError> {
        let batch = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        if !batch.is_empty() {
            let outbox = &mut self.outbox;
            self.store
                .checkpoint(|writer| batch.iter().try_for_each(|it| outbox.push(it, writer)))?;
        }
        Ok(())
    }
}
