//! A job as a node lists it. An update or a restart puts another in its place, with the same id.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use qstate_proto::report::JobStatus;
use qstate_proto::{ApiError, JobId};
use tokio::sync::SetOnce;

use super::peers::no_owner;
use super::replicas::Replicas;
use super::sequencer::Sequencer;
use crate::catalog::JobEntry;
use crate::error::not_ready;
use crate::log::Failure;

pub struct Job {
    pub id: JobId,
    pub name: String,
    /// As it was when the job was opened.
    pub entry: JobEntry,
    /// Or why the job could not be opened.
    replicas: Result<Arc<Replicas>, Failure>,
    /// While that is on this node.
    sequencer: RwLock<Option<Arc<Sequencer>>>,
    is_cancelled: AtomicBool,
    has_failed_elsewhere: AtomicBool,
    /// Set once a look-up finds a successor that goes on with the posts which this one had begun.
    pub replaced: Arc<SetOnce<()>>,
}

impl Job {
    pub fn new(entry: &JobEntry, replicas: Result<Arc<Replicas>, Failure>) -> Self {
        Self {
            id: entry.id,
            name: entry.name.clone(),
            entry: entry.clone(),
            replicas,
            sequencer: RwLock::default(),
            is_cancelled: entry.cancelled.into(),
            has_failed_elsewhere: false.into(),
            replaced: Arc::default(),
        }
    }

    pub fn replicas(&self) -> Result<&Arc<Replicas>, ApiError> {
        let failed = |failure| not_ready(format!("job '{}' has failed: {failure}", self.name));
        self.replicas.as_ref().map_err(failed)
    }

    /// It is `not_owner` if the job's events are taken by another node, or by none.
    pub fn sequencer(&self) -> Result<Arc<Sequencer>, ApiError> {
        self.replicas()?;
        self.sequencer.read().clone().ok_or_else(|| self.no_sequencer())
    }

    pub fn no_sequencer(&self) -> ApiError {
        no_owner(format!("no node is taking the events of job '{}' now", self.name))
    }

    pub fn set_sequencer(&self, sequencer: Option<Arc<Sequencer>>) {
        *self.sequencer.write() = sequencer;
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    pub fn set_cancelled(&self, is_cancelled: bool) {
        self.is_cancelled.store(is_cancelled, Relaxed);
    }

    /// Notes what the job's sequencer says, which may be on another node.
    pub fn set_failed_elsewhere(&self, has_failed: bool) {
        self.has_failed_elsewhere.store(has_failed, Relaxed);
    }

    /// Why the job has failed on this node, if it has.
    pub fn failure(&self) -> Option<Failure> {
        self.replicas.as_ref().err().cloned().or_else(|| self.sequencer.read().as_ref()?.failure())
    }

    /// Its status, if that means that its state is no longer kept up to date.
    pub fn stopped_as(&self) -> Option<JobStatus> {
        let has_failed = self.has_failed_elsewhere.load(Relaxed) || self.failure().is_some();
        let cancelled = self.is_cancelled().then_some(JobStatus::Cancelled);
        has_failed.then_some(JobStatus::Failed).or(cancelled)
    }
}
