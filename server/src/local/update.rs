//! Puts a job in the place of another with the same id, to update it or to restart it.
//!
//! A frame means something only under the plan that wrote it. So the old job first applies and
//! checkpoints its whole log. The commit to the catalog is then the one atomic step: before it a
//! crash leaves the old job, and after it the new, whose partitions convert themselves as they open.
//! The old replicas answer reads until the new ones can.

use std::sync::Arc;
use std::time::{Duration, Instant};

use qstate_proto::{ApiError, ErrorCode, JobId};

use super::open::{Handover, JobFiles, close, start};
use crate::catalog::{Catalog, JobEntry};
use crate::coordinator::{
    RemovedSink, Submission, Submitter, check_delivered, removed_sinks, wait_until_delivered,
};
use crate::error::conflict;
use crate::exec::block_on;
use crate::job::{Definition, Plan};
use crate::log::{Failure, Progress};
use crate::runtime::{Job, Runtime, Sequencer};
use crate::state::SinkBacklog;
use crate::store::ReadError;
use crate::task::Release;

/// How long an update waits for each stage of applying a log. That is bounded work, so only user code
/// that hangs, or a full disk, takes so long.
const APPLY_WAIT: Duration = Duration::from_secs(600);
/// How long a restart waits for requests to let go of a failed job's stores.
const RELEASE_WAIT: Duration = Duration::from_secs(10);

/// An error says why a stopped job's stores may lack some of its log.
type Drained = Result<(), ApiError>;

/// Its calls block.
pub struct Updater<'u> {
    pub runtime: &'u Runtime,
    pub catalog: &'u mut Catalog,
}

impl Updater<'_> {
    /// Makes the job of `old` that of `next`. After an error it is still the old one.
    pub fn update(
        &mut self,
        old: &JobEntry,
        next: &JobEntry,
        submission: &Submission,
    ) -> Result<(), ApiError> {
        let Submission { plan, overrides, .. } = submission;
        let had_failed = self.runtime.job_by_id(old.id)?.failure().is_some();
        if next.schema.lengthens_a_ttl_of(&old.schema)
            && let Ok(sequencer) = self.runtime.job_by_id(old.id)?.sequencer()
        {
            // Reads go on after the last tick, and a key that they hid as expired then would come
            // back under the longer `ttl`. So from here on expiry is left to the timers.
            wait_until_serving(&sequencer);
            sequencer.router.get().inspect(|router| router.stop_settled_clock());
        }
        let removed = removed_sinks(&old.schema, &next.schema, overrides);
        let can_force = matches!(old.definition, Definition::Rust { .. }) && old.schema.fits(plan);
        let forced = || (submission.forces_replay && can_force).then(|| plan.clone());
        let backfilled = submission.ends_backfill_of.map(|_| {
            let sequencer = self.runtime.job_by_id(old.id)?.sequencer()?;
            sequencer.hold_input();
            sequencer.finish_backfill()
        });
        let (mut handover, mut drained) = self.retire(old, &removed, can_force)?;
        if drained.is_err()
            && had_failed
            && let Some(replaying) = self.runtime.plan_of(old).ok().or_else(forced)
        {
            self.reopen(old, Ok(replaying), handover, false)?;
            (handover, drained) = self.retire(old, &removed, can_force)?;
        }
        let backlog_of = |sink: &RemovedSink| {
            let parts = handover
                .stores
                .iter()
                .map(|it| SinkBacklog::in_store(sink.state, sink.slot, it.snapshot()));
            Ok(parts.sum::<Result<SinkBacklog, ReadError>>()?)
        };
        let committed = drained
            .and(backfilled.unwrap_or(Ok(())))
            .and_then(|()| check_delivered(&removed, backlog_of))
            .and_then(|()| commit(self.catalog, old, next));
        let starts = submission.submitter == Submitter::Network;
        if committed.is_ok() {
            tracing::info!(job = next.name, id = %next.id, "updated");
            self.reopen(next, Ok(plan.clone()), handover, starts)?;
        } else {
            self.reopen(old, self.runtime.plan_of(old), handover, starts)?;
        }
        committed
    }

    /// Opens a failed job again.
    pub fn restart(&self, id: JobId) -> Result<(), ApiError> {
        let entry = self.catalog.jobs().iter().find(|entry| entry.id == id);
        let entry = entry.ok_or_else(|| self.runtime.unknown_job(&id.to_string()))?;
        let (handover, _) = self.retire(entry, &[], false)?;
        self.reopen(entry, self.runtime.plan_of(entry), handover, true)
    }

    /// Stops a job, which stays listed and readable, and says whether its stores hold its whole log.
    /// Posts wait from here on, so [`Self::reopen`] must follow. `can_force` says whether an error is to
    /// suggest `--force-replay`.
    fn retire(
        &self,
        entry: &JobEntry,
        removed: &[RemovedSink],
        can_force: bool,
    ) -> Result<(Handover, Drained), ApiError> {
        if let Ok(sequencer) = self.runtime.job_by_id(entry.id)?.sequencer() {
            return Ok(hand_over(&sequencer, removed));
        }
        let mut handover = Handover::default();
        let log =
            JobFiles::new(self.runtime, self.catalog, entry).open_stores(&mut handover.stores);
        let drained = match log.and_then(|log| log.has_unapplied_frames()) {
            Ok(false) => Ok(()),
            Ok(true) => Err(unapplied_log(&entry.definition, can_force)),
            Err(error) => Err(error.into()),
        };
        Ok((handover, drained))
    }

    /// Opens `entry` in place of the job that was retired. It takes events if it `starts`.
    fn reopen(
        &self,
        entry: &JobEntry,
        plan: Result<Arc<Plan>, Failure>,
        handover: Handover,
        starts: bool,
    ) -> Result<(), ApiError> {
        let retired = self.runtime.job_by_id(entry.id)?;
        let replaced = retired.replaced.clone();
        let is_read_meanwhile = retired.replicas().is_ok() && !handover.stores.is_empty();
        if !is_read_meanwhile {
            let mut restarting = Job::new(entry, Err(Failure::new("it is restarting")));
            restarting.replaced = replaced.clone();
            self.list(restarting);
            wait_for_release(retired);
        }
        let job = JobFiles::new(self.runtime, self.catalog, entry).open(plan, handover);
        if let (Ok(sequencer), true) = (job.sequencer(), is_read_meanwhile) {
            wait_until_serving(&sequencer);
        }
        if starts {
            start(&job);
        }
        self.list(job);
        let _ = replaced.set(());
        Ok(())
    }

    fn list(&self, job: Job) {
        self.runtime.relist(|jobs| {
            if let Some(old) = jobs.iter_mut().find(|old| old.id == job.id) {
                *old = Arc::new(job);
            }
        });
    }
}

/// Holds back input, applies and checkpoints the whole log, and takes the stores from the partitions.
/// The sinks that are to be `removed` get a last chance.
fn hand_over(sequencer: &Sequencer, removed: &[RemovedSink]) -> (Handover, Drained) {
    wait_until_serving(sequencer);
    let (end, tail) = (sequencer.hold_input(), &sequencer.tail);
    let carryover = sequencer.take_carryover();
    let _ = tail.block_until(APPLY_WAIT, |log| log.applied_by_all() >= end);
    block_on(sequencer.drain_stages());
    block_on(wait_until_delivered(removed, sequencer));
    sequencer.drain_sinks();

    let mut released = close(sequencer, Release::HandOver);
    released.sort_by_key(|partition| partition.index);
    let is_saved = released.iter().all(|partition| partition.is_saved);
    // A partition that failed has closed its store, and only opening them all again can help.
    let is_whole = released.len() == sequencer.attached.len();
    let stores = released.into_iter().filter(|_| is_whole).map(|it| it.store).collect();
    let is_applied =
        tail.progress(|log| log.all_have_replayed() && log.applied_by_all() >= log.appended);
    let drained = if !is_whole || !is_applied {
        let why = sequencer.failure().map_or("it is too slow".into(), |it| it.reason);
        let refusal = "it cannot be updated, since it cannot save all that is in its log";
        Err(conflict(format!("{refusal}: {why}")))
    } else if !is_saved {
        let message = "the disk has no room for the checkpoint that an update needs";
        Err(ApiError::new(ErrorCode::DiskFull, message))
    } else {
        Ok(())
    };
    (Handover { stores, carryover }, drained)
}

/// Returns once every partition answers reads, or the job has failed.
fn wait_until_serving(sequencer: &Sequencer) {
    let _ = sequencer.tail.block_until(APPLY_WAIT, Progress::all_are_serving);
}

fn commit(catalog: &mut Catalog, old: &JobEntry, next: &JobEntry) -> Result<(), ApiError> {
    catalog.replace(next.clone()).map_err(|error| {
        // The new file may be in place, with only its directory's sync having failed.
        let _ = catalog.replace(old.clone());
        error.into()
    })
}

/// Why a job that could not be opened cannot be updated either.
fn unapplied_log(old: &Definition, can_force: bool) -> ApiError {
    let Definition::Rust { version, .. } = old else {
        return conflict(
            "it cannot be updated, since its log has events that only its old file can apply, and \
             that is no longer valid",
        );
    };
    let other_way = if can_force {
        "Or give --force-replay, to apply them with this binary's code"
    } else {
        "The states differ, so --force-replay cannot help"
    };
    conflict(format!(
        "the binary with version {version} of the job left events in its log that are not in \
         a checkpoint. Start that binary, stop it with SIGTERM once it is ready, and then \
         start this one. {other_way}"
    ))
}

/// A store can be opened only once, and it stays open while any request still holds its job.
fn wait_for_release(job: Arc<Job>) {
    let replicas = job.replicas().into_iter().flat_map(|replicas| replicas.all());
    let views: Vec<_> = replicas.map(|replica| Arc::downgrade(&replica.view)).collect();
    drop(job);
    let deadline = Instant::now() + RELEASE_WAIT;
    while views.iter().any(|view| view.strong_count() > 0) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
}
