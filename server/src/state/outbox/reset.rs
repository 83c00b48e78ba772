//! Makes a sink forget what it was sent before its state was reset.
//!
//! A reset state has a new id, and so an empty outbox. This puts the removals at its start, where
//! they are as durable as any output and come before the first new value.

use std::ops::ControlFlow;

use qstate_proto::codec;

use super::{NewOutbox, Outbox};
use crate::binary::Corrupt;
use crate::job::{Destination, SinkPlan, SinkSchema, StateId, StateSchema};
use crate::log::Point;
use crate::sink::{Message, Removal, Update};
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Store};

/// Messages are gathered up to this much, and then stored.
const BATCH_BYTES: usize = 8 << 20;

/// Fills the outbox of a `sink` of the state `new`, which takes the place of `old` at `point`. Neither
/// may be open. `old_sink` is the one that it goes on from. It can be done twice, and gives every replica of a partition the same outbox.
pub fn announce_reset(
    old: &StateSchema,
    old_sink: Option<&SinkSchema>,
    new: StateId,
    sink: &SinkPlan,
    point: Point,
    store: &Store,
) -> Result<(), ReadError> {
    store.checkpoint(|writer| writer.delete_all(Keyspace::outbox(new, sink.slot)))?;
    let outbox = NewOutbox::new(Keyspace::outbox(new, sink.slot));
    let mut reset = ResetWriter { store, point, outbox, batch: Vec::new(), batch_bytes: 0 };
    if let Destination::Redis(_) = sink.destination {
        // Redis can list its keys, which also finds those whose windows `retain` has all dropped.
        reset.push(String::new(), Update::Cleared)?;
    } else if let Some(SinkSchema { slot, when, .. }) = old_sink {
        reset.add_unsent_removals(old.id, *slot, old.has_windows())?;
        let sent = if when.is_some() {
            Keyspace::matched(old.id, *slot)
        } else {
            Keyspace::entries(old.id)
        };
        reset.add_keys(sent, old.has_windows())?;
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
    fn add_unsent_removals(
        &mut self,
        old: StateId,
        slot: u8,
        had_windows: bool,
    ) -> Result<(), ReadError> {
        let (outbox, mut read_until) =
            (Outbox::open(Keyspace::outbox(old, slot), self.store.snapshot())?, 0);
        loop {
            let mut messages = Vec::new();
            read_until = outbox.read(read_until, BATCH_BYTES as u64, &mut messages)?;
            if messages.is_empty() {
                return Ok(());
            }
            for Message { key, window, update, .. } in messages {
                match (window, update) {
                    (None, update @ Update::Reset { .. }) => self.push(key, update)?,
                    (None, Update::Removed(_)) | (_, Update::Removed(Removal::Unmatched)) => {
                        self.push(key, Update::Reset { had_windows })?
                    }
                    _ => {}
                }
            }
        }
    }

    /// Each stored key in `sent` starts with a user's key.
    fn add_keys(&mut self, sent: Keyspace, had_windows: bool) -> Result<(), ReadError> {
        let (prefix, mut last) = (sent.prefix(), None);
        self.store.snapshot().scan(
            prefix..&keys::after_prefix(prefix),
            Order::Ascending,
            Reach::Disk,
            |stored_key, _| {
                let mut key = Vec::new();
                keys::read_key(&stored_key[prefix.len()..], &mut key).ok_or(Corrupt)?;
                if last.as_ref() != Some(&key) {
                    self.push(
                        String::from_utf8_lossy(last.insert(key)).into_owned(),
                        Update::Reset { had_windows },
                    )?;
                }
                Ok(ControlFlow::Continue(()))
            },
        )?;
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
