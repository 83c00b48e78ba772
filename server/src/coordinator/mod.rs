//! A node's coordinator keeps the record of which jobs there are, and decides which node runs what.
//!
//! On one machine that is [`crate::local`], which keeps a catalog file and runs everything itself. In a
//! cluster it is [`crate::cluster`], which keeps its records in etcd. Start-up chooses one, and nothing
//! else knows which it has. Both pass the contract tests in `coordinator/tests.rs`.

mod admission;
mod output;
mod submission;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

pub use admission::{Admission, Footprint, probe_sinks};
use async_trait::async_trait;
pub use output::{RemovedSink, check_delivered, removed_sinks, wait_until_delivered};
use qstate_proto::report::NodeReport;
use qstate_proto::wire::Response;
use qstate_proto::{ApiError, JobId};
pub use submission::{Submission, Submitter, report_on_states};

use crate::catalog::{JobDirectory, JobEntry};
use crate::error::bad_request;
use crate::runtime::Job;
use crate::task::Slice;

/// A change is durable when its call returns, and the node's [`Runtime`](crate::runtime::Runtime) lists
/// the job as changed. The caller must not drop such a call half-way.
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// The job of this name as the record has it now.
    async fn entry(&self, name: &str) -> Result<Option<JobEntry>, ApiError>;

    /// Makes a job, empty or from the stores in `draft`. False if the name is taken.
    async fn create(
        &self,
        entry: &JobEntry,
        submission: &Submission,
        draft: Option<&Draft>,
    ) -> Result<bool, ApiError>;

    /// Applies `submission` to the job of `old`, with no event lost or counted twice. False if the
    /// caller is to look again, since the job has changed meanwhile.
    async fn update(&self, old: &JobEntry, submission: &Submission) -> Result<bool, ApiError>;

    /// Stops a job's ingest, and keeps its state readable.
    async fn cancel(&self, job: JobId) -> Result<(), ApiError>;

    /// Starts a cancelled or failed job again, and leaves any other as it is.
    async fn resume(&self, job: JobId) -> Result<(), ApiError>;

    async fn delete(&self, job: JobId) -> Result<(), ApiError>;

    /// A copy of each partition in `directory`, all as of one frame, which has all that is acknowledged.
    async fn cut(&self, job: &Job, directory: &Path) -> Result<Vec<Slice>, ApiError>;

    /// On the sequencer's node: returns once the job keeps no file from before the [scrub
    /// frame](crate::log::Payload::Scrub) `sequence` that may hold the purged key.
    async fn scrub(&self, job: &Job, sequence: u64) -> Result<(), ApiError>;

    /// Says that the jobs on the command line are up to date, so that any which waited for that can
    /// take events.
    fn begin(&self) {}

    /// Ends the node's part in all jobs, and leaves them so that little needs replaying.
    async fn stop(&self);

    /// The nodes, oldest first. The `id` of each is left empty.
    /// They count the partitions of the jobs whose names `is_counted` takes.
    fn nodes(&self, is_counted: &dyn Fn(&str) -> bool) -> Vec<NodeReport>;

    fn is_job_manager(&self) -> bool;

    /// Succeeds if every partition of every job can answer reads.
    fn check_ready(&self) -> Result<(), ApiError>;

    fn footprint(&self) -> Footprint;

    /// How often the jobs' logs are trimmed, if that goes by a timer.
    fn trim_interval(&self) -> Option<Duration> {
        None
    }

    /// What is amiss with the services that a job depends on, as far as this node can tell.
    fn warnings(&self, _job: JobId) -> Vec<String> {
        Vec::new()
    }

    /// Why some of a job's partitions have no owner. Each completes "the job is waiting for …".
    async fn waits(&self, _job: &Job) -> Vec<String> {
        Vec::new()
    }

    /// Answers a [call](crate::runtime::Call::Coordinator) from another node's coordinator.
    async fn answer(&self, _call: &[u8]) -> Result<Response, ApiError> {
        Err(bad_request("this node does not run that job in a cluster"))
    }
}

/// The stores that a job starts from, such as those made from a savepoint.
#[derive(Clone)]
pub struct Draft {
    pub directory: JobDirectory,
    /// The last frame that they have. The job's log is numbered on, since that orders the rejects.
    pub sequence: u64,
}
