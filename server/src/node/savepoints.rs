//! Taking savepoints of a node's jobs, and making jobs from savepoints.
//!
//! Both work in a scratch directory and not on any job's own files. So they need not take turns with
//! the calls that change jobs, and what a crash leaves is erased by the next start.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use qstate_proto::report::SubmitAction;
use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Node, Submitted};
use crate::access::Access;
use crate::catalog::{JobDirectory, JobEntry};
use crate::coordinator::{Draft, Submission, Submitter, probe_sinks, report_on_states};
use crate::error::conflict;
use crate::exec::block_on;
use crate::job::Successor;
use crate::runtime::Job;
use crate::savepoint::{self, Interrupt, Location, Origin, Savepoint};
use crate::store::Store;
use crate::task::Restored;
use crate::time;

/// Each takes a thread, and memory for a piece.
const MAX_TRANSFERS: usize = 2;

/// Each takes a thread, and keeps files that its job has done with.
const MAX_EXPORTS: usize = 4;

/// The savepoints that are being taken or restored, and the exports.
pub struct Transfers {
    turns: Arc<Semaphore>,
    exports: Arc<Semaphore>,
    interrupt: Interrupt,
    /// Each holds it shared.
    under_way: RwLock<()>,
}

impl Default for Transfers {
    fn default() -> Self {
        let (interrupt, under_way) = Default::default();
        Self {
            turns: Arc::new(Semaphore::new(MAX_TRANSFERS)),
            exports: Arc::new(Semaphore::new(MAX_EXPORTS)),
            interrupt,
            under_way,
        }
    }
}

impl Transfers {
    pub async fn wait_for_turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub fn try_export(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let busy = |_| {
            ApiError::new(
                ErrorCode::Overloaded,
                format!("the node is making {MAX_EXPORTS} exports already"),
            )
        };
        self.exports.clone().try_acquire_owned().map_err(busy)
    }

    /// Keeps the process from ending. Its holder must heed [`Self::is_interrupted`].
    pub fn hold(&self) -> RwLockReadGuard<'_, ()> {
        self.under_way.read()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.get().is_some()
    }

    /// Returns once none is using a store, so that the process can end.
    pub(super) fn stop(&self) {
        let _ = self.interrupt.set(());
        drop(self.under_way.write());
    }
}

impl Node {
    /// Copies all that is durable of the job with this name or id. It blocks until that is whole.
    /// A retry with the same `request` succeeds if an earlier attempt did.
    pub fn take_savepoint(
        &self,
        job: &str,
        url: &str,
        request: Option<u128>,
    ) -> Result<(), ApiError> {
        let _under_way = self.transfers.hold();
        let id = self.job(job)?.id;
        let location = self.location_at(url, Submitter::Network)?;
        if savepoint::is_taken(&location, request)? {
            return Ok(());
        }
        let scratch = self.settings().scratch()?;
        let job = self.job_by_id(id)?;
        let slices = block_on(self.coordinator.cut(&job, scratch.path()))?;
        let JobEntry { name, created_at, definition, .. } = job.entry.clone();
        // A job that is deleted meanwhile must not stay in memory for the upload.
        drop(job);
        let origin = Origin { id, name: name.clone(), created_at, definition };
        savepoint::write(&location, origin, request, &slices)?;
        self.audit(&name, "savepoint");
        tracing::info!(job = name, url = %location, "took a savepoint");
        Ok(())
    }

    /// Creates a job with a savepoint's state. It blocks until the job is there.
    pub fn restore(&self, submission: &Submission, url: &str) -> Result<Submitted, ApiError> {
        let Submission { plan, submitter, overrides, request, .. } = submission;
        let _under_way = self.transfers.hold();
        if let Some(job) = self.restored_earlier(submission)? {
            return Ok(Submitted { job, is_new: false, report: SubmitAction::Restored.into() });
        }
        let mut entry = JobEntry::new(plan, *submitter == Submitter::Network);
        submission.record_in(&mut entry);
        let admission = self.admission();
        admission.check_access(plan, &entry)?;
        admission.check_memory(plan)?;
        let location = self.location_at(url, *submitter)?;
        let savepoint = Savepoint::open(&location)?;
        if !self.caller.has_job(&savepoint.job().name) {
            return Err(ApiError::new(
                ErrorCode::Forbidden,
                "the token is not for the savepoint's job",
            ));
        }
        let (saved, of) = (&savepoint.ledger.schema, &savepoint.job().definition);
        entry.schema = saved.evolve(Successor { plan, of }, overrides, time::now())?;
        let report = report_on_states(SubmitAction::Restored, saved, &entry.schema);
        let restored = |job, is_new| Submitted { job, is_new, report: report.clone() };
        (entry.created_at, entry.restored_by) = (savepoint.job().created_at, *request);
        let mut ledger = savepoint.ledger.clone();
        ledger.adopt(&entry.schema);
        // A finished job's files need not have come along.
        for source in
            plan.sources.iter().filter(|it| !ledger.streams[it.stream].watermarks.moment.has_ended)
        {
            admission.probe_source(source, &entry)?;
        }
        probe_sinks(plan)?;

        let scratch = self.settings().scratch()?;
        let directory = JobDirectory(scratch.path().join("job"));
        let (engine, reserve) = (&self.resources.engine, self.settings().bounds().reserve);
        let stores = Store::create_all(engine, directory.partitions(plan.partitions))?;
        savepoint::repartition(&savepoint, &entry.schema, &stores, &reserve)?;
        // Converting can take long, and can fail, so it is not left to the job's first start.
        let fitted = Arc::new(entry.schema.fitted(plan));
        for store in stores {
            Restored::new(fitted.clone(), &entry.schema, store)?;
        }

        let draft = Draft { directory, sequence: savepoint.ledger.sequence };
        let _turn = block_on(self.creating.lock());
        while !block_on(self.coordinator.create(&entry, submission, Some(&draft)))? {
            if let Some(job) = self.restored_earlier(submission)? {
                return Ok(restored(job, false));
            }
            entry.id = fastrand::u128(..).into();
        }
        tracing::info!(job = entry.name, url = %location, "restored a savepoint");
        Ok(restored(self.job_by_id(entry.id)?, true))
    }

    /// The job that an earlier attempt has made. Any other of that name is a `conflict`.
    fn restored_earlier(&self, submission: &Submission) -> Result<Option<Arc<Job>>, ApiError> {
        let name = &submission.plan.name;
        let Some(entry) = block_on(self.coordinator.entry(name))? else { return Ok(None) };
        if submission.request.is_some() && entry.restored_by == submission.request {
            return self.job_by_id(entry.id).map(Some);
        }
        let message =
            format!("a job is already called '{name}'; delete it, or restore under another name");
        Err(conflict(message))
    }

    fn location_at(&self, url: &str, submitter: Submitter) -> Result<Location, ApiError> {
        let access = self.settings().access_for(submitter == Submitter::Network);
        let access = access.map(|it| Access { hides_stored_state: false, ..it });
        let location = Location::new(url, access, self.transfers.interrupt.clone())?;
        location.check_interrupt().map(|()| location)
    }
}
