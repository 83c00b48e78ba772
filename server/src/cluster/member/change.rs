//! Cancelling, resuming and updating a job. Only its sequencer does, under its own epoch, so a change and
//! the log that it applies to cannot disagree.

use std::sync::Arc;
use std::time::Duration;

use qstate_proto::{ApiError, Overrides};
use tokio::time::timeout;

use super::calls::{CUT_WAIT, Change, Update};
use super::hosted::{HostedJob, Sequencing};
use crate::catalog::JobEntry;
use crate::cluster::registry::{JobRecord, Key, Stamped};
use crate::coordinator::{
    Admission, Submission, check_delivered, removed_sinks, wait_until_delivered,
};
use crate::error::conflict;
use crate::exec;
use crate::log::Ended;
use crate::router::IngestGate;
use crate::runtime::{Lease, no_owner};

/// How long a cancel waits for the events that were taken before it to be applied.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// Makes a change, and returns the revision of the job's record.
pub async fn change(
    hosted: Arc<HostedJob>,
    change: Change,
    admission: Admission,
) -> Result<i64, ApiError> {
    let sequencing = hosted.sequencing()?;
    let _turn = sequencing.turn.lock().await;
    let key = Key::Job(hosted.job.name.clone());
    let is_ours = |it: &Stamped<JobRecord>| {
        (it.entry.id, it.generation) == (hosted.job.id, hosted.record.generation)
            && sequencing.lease.holds()
    };
    let stored = hosted.cluster.get(&key).await?.filter(is_ours).ok_or_else(changing)?;
    let changer = Changer { hosted: &hosted, sequencing: &sequencing, key, stored };
    match change {
        Change::Cancel => changer.cancel().await,
        Change::Resume => changer.resume().await,
        Change::Update(update) => changer.update(*update, admission).await,
    }
}

fn changing() -> ApiError {
    no_owner("the job is changing")
}

struct Changer<'c> {
    hosted: &'c HostedJob,
    sequencing: &'c Sequencing,
    key: Key,
    stored: Stamped<JobRecord>,
}

impl Changer<'_> {
    async fn cancel(&self) -> Result<i64, ApiError> {
        let (sequencer, old) = (&self.sequencing.sequencer, &self.stored.entry);
        let revision = self.commit_entry(JobEntry { cancelled: true, ..old.clone() }).await?;
        let stopped = sequencer.clone();
        exec::unblock(move || stopped.stop_ingest(IngestGate::Cancelled)).await?;
        let end = sequencer.tail.progress(|log| log.appended);
        let _ = timeout(CANCEL_WAIT, sequencer.applied(end)).await;
        Ok(revision)
    }

    async fn resume(&self) -> Result<i64, ApiError> {
        let (sequencer, old) = (&self.sequencing.sequencer, &self.stored.entry);
        let mut revision = self.stored.modified;
        if old.cancelled {
            revision = self.commit_entry(JobEntry { cancelled: false, ..old.clone() }).await?;
        }
        if sequencer.failure().is_some() {
            self.hosted.resign(&self.sequencing.lease);
        } else if old.cancelled {
            sequencer.start_ingest();
        }
        Ok(revision)
    }

    async fn update(&self, update: Update, admission: Admission) -> Result<i64, ApiError> {
        let Update { definition, submitter, overrides, only_resets, ends_backfill_of, request } =
            update;
        let (old, asked) = (self.stored.entry.clone(), overrides.clone());
        let checked = exec::blocking(move || {
            let plan = admission.runtime.plan_of(&JobEntry { definition, ..old.clone() });
            let invalid = |why| conflict(format!("job '{}' cannot be changed so: {why}", old.name));
            let new = Submission::new(plan.map_err(invalid)?, submitter);
            let submission =
                Submission { overrides: asked, request, only_resets, ends_backfill_of, ..new };
            admission.check_update(&old, &submission)
        });
        let next = checked.await?;
        if next.runs_as(&self.stored.entry) {
            return self.commit_entry(next).await;
        }
        self.hosted.prepare_cut().await?;
        // Whatever comes of it, the next sequencer starts from the record.
        let committed = self.end_generation(next, &overrides, ends_backfill_of.is_some()).await;
        self.hosted.resign(&self.sequencing.lease);
        committed.inspect(|_| tracing::info!(job = self.hosted.job.name, "updated"))
    }

    async fn end_generation(
        &self,
        entry: JobEntry,
        overrides: &Overrides,
        ends_backfill: bool,
    ) -> Result<i64, ApiError> {
        let (sequencer, old) = (&self.sequencing.sequencer, &self.stored.value);
        let held = sequencer.clone();
        let hold = move || {
            let end = held.hold_input();
            ends_backfill.then(|| held.finish_backfill()).transpose().map(|_| end)
        };
        let end = exec::blocking(hold).await?;
        sequencer.drain_stages().await;
        let removed = removed_sinks(&old.entry.schema, &entry.schema, overrides);
        if !removed.is_empty() {
            if timeout(CUT_WAIT, sequencer.applied(end)).await != Ok(Ok(())) {
                return Err(no_owner("some partition has not applied the log"));
            }
            wait_until_delivered(&removed, sequencer).await;
            check_delivered(&removed, |sink| Ok(sequencer.sink_backlog(sink.index)))?;
        }
        let (paused, _) = self.hosted.pause_at_cut(sequencer).await?;
        // No frame of this generation may follow the cut.
        sequencer.tail.end(Ended::Lost);
        self.commit(JobRecord {
            entry,
            generation: old.generation + 1,
            cut: paused.end,
            shards: old.shards,
        })
        .await
    }

    async fn commit_entry(&self, entry: JobEntry) -> Result<i64, ApiError> {
        self.commit(JobRecord { entry, ..self.stored.value.clone() }).await
    }

    /// After a failure it is not known what the record says, so the sequencer gives way.
    async fn commit(&self, next: JobRecord) -> Result<i64, ApiError> {
        let (lease, key) = (&self.sequencing.lease, &self.key);
        let change =
            lease.transaction().if_modified(key, self.stored.modified).put(key, &next, None);
        let revision = self.hosted.cluster.etcd.commit(change).await.map_err(ApiError::from);
        revision.and_then(|it| it.ok_or_else(changing)).inspect_err(|_| self.hosted.resign(lease))
    }
}
