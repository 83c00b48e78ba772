//! Reading a key from a replica on this node. Every read comes down to this.

use std::sync::Arc;

use qstate_proto::wire::{Reading, Remarks};
use qstate_proto::{ApiError, ErrorCode, Position};
use tokio::time::timeout;

use super::options::ReadOptions;
use super::target::Target;
use crate::error::{internal, not_ready, too_large};
use crate::log::{Point, Tail};
use crate::query::READY_WAIT;
use crate::runtime::{ReadGuard, Unready};
use crate::state::{
    self, MAX_ANSWER_BYTES, MAX_HELD_BYTES, MAX_STEPS, ReadBudget, ReadFailure, ReadRequest,
    ReadTier, State,
};
use crate::store::ReadError;
use crate::text::Quoted;
use crate::time::{self, Millis, Moment};
use crate::units::Size;

/// A replica that is ready to answer a read.
pub struct OpenPartition {
    pub guard: ReadGuard,
    state: usize,
    /// The last event that it has shown.
    pub point: Point,
    /// What time it was for the state when it was opened.
    pub moment: Moment,
}

/// What a read must wait for.
pub enum Pending {
    Replay(Arc<Tail>),
    Position(Arc<Tail>, Point),
    /// The partition is on another node, or on none.
    Elsewhere(u32),
}

impl Target {
    pub(super) fn open(
        &self,
        partition: u32,
        options: &ReadOptions,
    ) -> Result<OpenPartition, Pending> {
        let replica = self.replicas.get(partition).ok_or(Pending::Elsewhere(partition))?;
        let guard = replica.begin_read(options.accepts_stale).map_err(|unready| match unready {
            Unready::Replaying(tail) => Pending::Replay(tail),
            Unready::Elsewhere => Pending::Elsewhere(partition),
        })?;
        let (point, moment) = guard.replica.view.states[self.state].progress();
        let point = point.max(Point::after(guard.applied));
        match options.after.of(partition as usize).map(|after| Point(after.sequence())) {
            Some(wanted) if wanted > point => {
                Err(Pending::Position(guard.replica.tail.clone(), wanted))
            }
            _ => Ok(OpenPartition { guard, state: self.state, point, moment }),
        }
    }

    pub(super) async fn wait_for(&self, pending: Pending) -> Result<(), ApiError> {
        let name = &self.replicas.plan.name;
        let (log, point) = match pending {
            Pending::Replay(log) => (log, None),
            Pending::Position(log, point) => (log, Some(point)),
            Pending::Elsewhere(partition) => return Err(self.elsewhere(partition)),
        };
        let reached = log.wait_until(|log| match point {
            None => log.all_are_serving(),
            Some(point) => log.applied_by_all() >= point.frame(),
        });
        let reached = timeout(READY_WAIT, reached).await.map_err(|_| match point {
            None => not_ready(format!("job '{name}' is replaying its log")),
            Some(_) => ApiError::new(
                ErrorCode::Timeout,
                format!("job '{name}' has not reached that position"),
            ),
        })?;
        reached.map_err(not_ready)
    }

    /// The answer for one key, if its owner is here and need not wait for anything. Most reads end here,
    /// and the rest go on to [`Self::get`].
    pub fn get_now(&self, key: &str, options: &ReadOptions) -> Result<Option<Reading>, ApiError> {
        let (windows, key) = (options.windows.as_ref(), self.stored_form(key));
        let selection = &self.check(options)?;
        let expired_until = self.expired_until();
        let Ok(mut partition) = self.open(self.partition_of(&key), options) else {
            return Ok(None);
        };
        let budget = &ReadBudget::new(&ReadTier::Instant);
        let request = ReadRequest { key: (&*key).into(), windows, selection, budget };
        let read = partition.read(request, expired_until)?;
        let read = read.filter(|_| partition.guard.still_holds() && !partition.guard.is_stale());
        Ok(read.map(|state::Reading { entry, moment, .. }| Reading {
            position: Position::new(self.replicas.incarnation, partition.point.0),
            watermark: moment.known_watermark(),
            entry,
            remarks: Remarks {
                job_status: self.job_status,
                partial_before: partition.state().partial_before(windows, &moment, time::now),
            },
        }))
    }
}

impl OpenPartition {
    pub fn state(&self) -> &State {
        &self.guard.replica.view.states[self.state]
    }

    /// `None` if it needs a slower tier. An entry that is no newer than `expired_until` is left out.
    pub fn read(
        &mut self,
        request: ReadRequest,
        expired_until: Option<Millis>,
    ) -> Result<Option<state::Reading>, ApiError> {
        let key = || String::from_utf8_lossy(request.key.bytes);
        match self.state().read(request, time::now) {
            Ok(mut reading) => {
                reading.entry.take_if(|entry| Some(entry.updated_at) <= expired_until);
                self.point = self.point.max(reading.point);
                Ok(Some(reading))
            }
            Err(ReadFailure::Store(ReadError::WouldBlock)) => Ok(None),
            Err(ReadFailure::Store(ReadError::Disk(error))) if error.is_damage() => {
                let advice = error.with_advice();
                self.guard.found_damage((*error).into());
                Err(internal(advice))
            }
            Err(ReadFailure::TooLarge) => Err(too_large(format!(
                "the entry of key {} is larger than {}; ask for fewer windows or for single fields \
                 ('field', HGET), or page through its elements ('elements', HSCAN)",
                Quoted(&key()),
                Size::of(MAX_ANSWER_BYTES),
            ))),
            Err(ReadFailure::TooCostly) => Err(too_large(format!(
                "reading key {} so would take more than {} million steps, or {} of memory; ask \
                 for fewer windows, a shorter span or single fields",
                Quoted(&key()),
                MAX_STEPS / 1_000_000,
                Size::of(MAX_HELD_BYTES),
            ))),
            Err(error) => Err(internal(error)),
        }
    }
}
