//! The task's side of one sink: it decides what goes into the outbox.

use std::sync::Arc;

use super::Outbox;
use super::matched::Matched;
use crate::job::{SinkPlan, StateId};
use crate::sink::{Message, Removal, Update};
use crate::store::keys::Keyspace;
use crate::store::{ReadError, Snapshot};
use crate::time::Millis;

pub struct Sender {
    pub plan: SinkPlan,
    pub outbox: Arc<Outbox>,
    /// Only with a `when`.
    pub matched: Option<Matched>,
    /// A sink with a `when` hears of a removal only if it was sent the key. Finding that out takes a
    /// read, so removals wait here while the state is locked.
    unsettled: Vec<Message>,
}

impl Sender {
    pub fn open(state: StateId, plan: &SinkPlan, stored: &Snapshot) -> Result<Self, ReadError> {
        Ok(Self {
            plan: plan.clone(),
            outbox: Arc::new(Outbox::open(Keyspace::outbox(state, plan.slot), stored.clone())?),
            matched: plan
                .condition
                .as_ref()
                .map(|_| Matched::new(state, plan.slot, stored.clone())),
            unsettled: Vec::new(),
        })
    }

    /// It needs no I/O.
    pub fn send_removal(&mut self, removal: Message) {
        let Some(matched) = &mut self.matched else { return self.outbox.push(&removal) };
        matched.doubt(removal.key.as_bytes());
        self.unsettled.push(removal);
    }

    /// Sends a value if it `is_matched`, and otherwise takes back the one before, if that was sent.
    pub fn send_value(&mut self, message: Message, is_matched: bool) -> Result<(), ReadError> {
        self.settle()?;
        let start = message.window.map(|(start, _)| start);
        let was_matched =
            self.matched.as_mut().map(|it| it.set(message.key.as_bytes(), start, is_matched));
        match (was_matched.transpose()?, is_matched) {
            (_, true) => self.outbox.push(&message),
            (Some(true), false) => self
                .outbox
                .push(&Message { update: Update::Removed(Removal::Unmatched), ..message }),
            _ => {}
        }
        Ok(())
    }

    /// For the windows of `key` that start by `last_start`, which retention has dropped. The sink keeps
    /// those that it was sent, so one match of the key itself stands for them from now on.
    pub fn forget_windows(&mut self, key: &[u8], last_start: Millis) -> Result<(), ReadError> {
        self.settle()?;
        if let Some(matched) = &mut self.matched
            && matched.forget(key, last_start)?
        {
            matched.set(key, None, true)?;
        }
        Ok(())
    }

    /// It must come before a checkpoint, and before the frame counts as applied.
    pub fn settle(&mut self) -> Result<(), ReadError> {
        let Some(matched) = &mut self.matched else { return Ok(()) };
        for removal in self.unsettled.drain(..) {
            let was_matched = match removal.window {
                Some((start, _)) => matched.set(removal.key.as_bytes(), Some(start), false)?,
                None => matched.forget(removal.key.as_bytes(), Millis::MAX)?,
            };
            if was_matched {
                self.outbox.push(&removal);
            }
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.outbox.memory_bytes() + self.matched.as_ref().map_or(0, Matched::memory_bytes)
    }
}
