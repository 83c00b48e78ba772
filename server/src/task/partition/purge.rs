//! A partition's part in a purge, which takes two frames.
//!
//! With the first, the key's partition deletes all that it has of the key. The second comes once the
//! sinks have taken the last messages about it. Then every partition checkpoints, and those that held the
//! key [scrub](Scrub) their files. The ledger says that one is due, so a crash only starts it again.

use std::sync::atomic::Ordering::Release;

use qstate_proto::partition_of;

use super::{HOME, Partition};
use crate::disk::DiskError;
use crate::log::{Erasure, Frame, Payload};
use crate::meter::Activity;
use crate::store::Scrub;
use crate::task::ledger::Ledger;

impl Partition {
    /// What `frame` erases, if that is a key of this partition.
    pub(super) fn own_erasure<'f>(&self, frame: &'f Frame) -> Option<&'f Erasure> {
        let Payload::Erase(erasure) = &frame.payload else { return None };
        (partition_of(&erasure.key, self.plan.partitions) == self.wiring.index).then_some(erasure)
    }

    /// Deletes a purged key's timers and event ids, and says whether `frame` can be applied now.
    ///
    /// There may be too many for memory, so they go straight from the store. A checkpoint comes first: a
    /// replay then starts at this very frame, and never applies an earlier one without them.
    pub(super) fn prepare_purge(&mut self, frame: &Frame) -> Result<bool, DiskError> {
        let Some(erasure) =
            self.own_erasure(frame).filter(|it| it.purges && !self.is_purge_prepared)
        else {
            return Ok(true);
        };
        if self.wiring.schedule.postponed_for().is_some() {
            return Ok(false);
        }
        let deleted = self.checkpoint().and_then(|()| {
            self.operators
                .delete_remains(erasure, self.plan.group_of(erasure.state.into()), &self.store)
                .map_err(|error| self.store.blame(error))
        });
        self.is_purge_prepared = self.waits_for_room(deleted)?.is_some();
        Ok(self.is_purge_prepared)
    }

    /// It must follow each frame that is applied.
    pub(super) fn go_on_with_purge(&mut self, frame: &Frame) {
        self.is_purge_prepared = false;
        // The home partition keeps the rejects of the router, and after a restore those of all partitions.
        let holds = |partition| [HOME, partition].contains(&self.wiring.index);
        match &frame.payload {
            Payload::Erase(erasure) if erasure.purges => {
                let state = usize::from(erasure.state);
                let (downstream, is_plain) =
                    (self.plan.downstream_of(state), self.plan.has_plain_key(state));
                let holds_key = holds(partition_of(&erasure.key, self.plan.partitions));
                // A stage's reject does not say which row it came from.
                self.view.ledger.lock().rejects.retain(|it| {
                    !(it.refused.state.is_some_and(|it| downstream.contains(&it.into()))
                        || (holds_key && it.may_be_about(&erasure.key, is_plain)))
                });
                let sinks = self.plan.sinks().zip(self.view.outboxes());
                sinks
                    .filter(|(it, _)| downstream.contains(&it.state_index))
                    .for_each(|(_, it)| it.note_purge());
            }
            Payload::Scrub { partition } => {
                if partition.is_none_or(holds) {
                    (self.view.ledger.lock().must_scrub, self.scrub) = (true, None);
                }
                self.wiring.schedule.hurry();
            }
            _ => {}
        }
    }

    /// It must follow each checkpoint, which has stored `ledger`.
    pub(super) fn note_checkpoint_for_purge(&mut self, ledger: &Ledger) {
        if ledger.must_scrub {
            self.scrub.get_or_insert_with(|| Scrub::of(&self.store));
        } else {
            self.view.scrubbed_until.store(ledger.sequence, Release);
        }
    }

    pub(super) fn scrub_further(&mut self) -> Result<(), DiskError> {
        let Some(scrub) = &mut self.scrub else { return Ok(()) };
        if self.wiring.schedule.postponed_for().is_some() {
            return Ok(());
        }
        let stepped = scrub.step(&mut self.store);
        if self.waits_for_room(stepped)? == Some(true) {
            (self.view.ledger.lock().must_scrub, self.scrub) = (false, None);
            self.wiring.schedule.hurry();
        }
        Ok(())
    }

    /// `None` if the disk was full, and the work is to be tried again in a while.
    fn waits_for_room<T>(&mut self, outcome: Result<T, DiskError>) -> Result<Option<T>, DiskError> {
        match outcome {
            Err(error) if error.is_disk_full() && !self.store.must_be_reopened() => {
                self.wiring.schedule.hurry();
                self.wiring.schedule.postpone(Activity::DiskFull);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
