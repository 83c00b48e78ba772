//! A node: a runtime with its coordinator. It takes the requests that make and change jobs.

mod backfills;
mod begin;
mod caller;
mod savepoints;

use std::sync::Arc;

pub use begin::Consent;
pub use caller::Caller;
use parking_lot::Mutex;
use qstate_proto::ApiError;
use qstate_proto::report::{SubmitAction, SubmitReport};
use savepoints::Transfers;

use crate::coordinator::{Admission, Coordinator, Submission};
use crate::error::conflict;
use crate::exec;
use crate::job::{JobFile, Plan, Problems};
use crate::runtime::{Job, Runtime};
use crate::time::{self, Millis};

/// A node, as one caller sees it.
#[derive(derive_more::Deref)]
pub struct Node {
    #[deref(forward)]
    shared: Arc<Shared>,
    pub caller: Arc<Caller>,
}

#[derive(derive_more::Deref)]
pub struct Shared {
    pub started_at: Millis,
    /// Most requests only look a job up.
    #[deref(forward)]
    runtime: Arc<Runtime>,
    pub coordinator: Arc<dyn Coordinator>,
    pub transfers: Transfers,
    /// Held while a job file from the network is checked.
    checking: Mutex<()>,
    /// Held from the checks of a new job until it is listed, so that the next one's count it.
    creating: tokio::sync::Mutex<()>,
}

/// What came of a submission.
pub struct Submitted {
    pub job: Arc<Job>,
    /// This very attempt made the job.
    pub is_new: bool,
    pub report: SubmitReport,
}

impl Node {
    pub fn new(runtime: Arc<Runtime>, coordinator: Arc<dyn Coordinator>) -> Arc<Self> {
        let (transfers, checking, creating) = Default::default();
        let started_at = time::now();
        let shared = Shared { started_at, runtime, coordinator, transfers, checking, creating };
        Arc::new(Self { shared: Arc::new(shared), caller: Arc::default() })
    }

    /// Checks a job file from the network. Its patterns are compiled only while they fit, and one file
    /// at a time. It blocks.
    pub fn check_job_file(&self, file: &JobFile) -> Result<Plan, Problems> {
        let _turn = self.checking.lock();
        // An update has the patterns of both versions in memory, and compiling takes more still.
        file.check_within(self.settings().max_jobs_bytes / 2)
    }

    /// Creates a job or updates it, and leaves one that is the same as it is.
    pub async fn submit(&self, submission: &Submission) -> Result<Submitted, ApiError> {
        // It goes round again when another request has come between, as when nodes start together.
        loop {
            let Some(old) = self.coordinator.entry(&submission.plan.name).await? else {
                let Some(job) = self.create(submission).await? else { continue };
                return Ok(Submitted { job, is_new: true, report: SubmitAction::Created.into() });
            };
            self.check_is_replaceable(&submission.plan)?;
            let next = submission.applied_to(&old)?;
            let is_same = next.runs_as(&old) && next.started_with == old.started_with;
            if is_same || self.coordinator.update(&old, submission).await? {
                let (job, report) = (self.job_by_id(old.id)?, submission.report(&old, &next));
                // A stage that is new has all of its rows by the answer, unless they are very many.
                if let Ok(sequencer) = job.sequencer() {
                    sequencer.drain_stages().await;
                }
                return Ok(Submitted { job, is_new: false, report });
            }
        }
    }

    /// `None` if the name has been taken meanwhile.
    async fn create(&self, submission: &Submission) -> Result<Option<Arc<Job>>, ApiError> {
        let _turn = self.creating.lock().await;
        if self.coordinator.entry(&submission.plan.name).await?.is_some() {
            return Ok(None);
        }
        let (admission, checked) = (self.admission(), submission.clone());
        let entry = exec::blocking(move || admission.check_new(&checked)).await?;
        let is_made = self.coordinator.create(&entry, submission, None).await?;
        is_made.then(|| self.job_by_id(entry.id)).transpose()
    }

    fn check_is_replaceable(&self, plan: &Plan) -> Result<(), ApiError> {
        let Plan { name, definition, .. } = plan;
        if self.built_in.iter().any(|own| own.name == *name && own.definition != *definition) {
            let message =
                format!("job '{name}' is written in Rust, so only another binary can change it");
            return Err(conflict(message));
        }
        Ok(())
    }

    fn admission(&self) -> Admission {
        Admission { runtime: self.runtime.clone(), footprint: self.coordinator.footprint() }
    }

    /// Returns once the process can end with nothing lost.
    pub async fn stop(self: &Arc<Self>) {
        self.coordinator.stop().await;
        let node = self.clone();
        let _ = exec::unblock(move || node.transfers.stop()).await;
    }
}
