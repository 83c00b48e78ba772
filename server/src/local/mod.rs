//! The coordinator of one machine. Its record of jobs is the catalog, and it owns every partition for
//! good. There is no other copy to turn to, so a job that cannot go on fails, and stays readable.

mod open;
mod update;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use open::{Handover, JobFiles, close, start};
use parking_lot::Mutex;
use qstate_proto::report::NodeReport;
use qstate_proto::{ApiError, ErrorCode, JobId};
use update::Updater;

use crate::catalog::{Catalog, JobDirectory, JobEntry};
use crate::coordinator::{Admission, Coordinator, Draft, Footprint, Submission, Submitter};
use crate::error::not_ready;
use crate::log::{JobLog, Progress, ResumePoint};
use crate::router::{Blocked, IngestGate};
use crate::runtime::{Job, Runtime};
use crate::store::Store;
use crate::task::{self, CutFailure, Release, Slice};
use crate::{disk, exec};

/// What an open store takes with no state, as measured.
const FOOTPRINT: Footprint =
    Footprint { nodes: 1, replicas_per_partition: 1, replica_bytes: 320 << 10, reader_bytes: 0 };
/// How often to look whether a job that has failed for lack of room on the disk could start again.
const DISK_POLL: Duration = Duration::from_millis(500);
const SCRUB_POLL: Duration = Duration::from_millis(10);

/// It holds the data directory's lock for as long as any clone of it lives.
#[derive(Clone)]
pub struct Local {
    runtime: Arc<Runtime>,
    /// Changes to jobs take turns on it.
    catalog: Arc<Mutex<Catalog>>,
    is_stopped: Arc<AtomicBool>,
}

impl Local {
    /// Opens the jobs in `catalog`. One that cannot be opened is failed, and the rest go on. None takes
    /// events until [`Coordinator::begin`].
    pub fn open(runtime: Arc<Runtime>, catalog: Catalog) -> Self {
        for entry in catalog.jobs() {
            let files = JobFiles::new(&runtime, &catalog, entry);
            let job = files.open(runtime.plan_of(entry), Handover::default());
            runtime.relist(|jobs| jobs.push(Arc::new(job)));
        }
        Self { runtime, catalog: Arc::new(Mutex::new(catalog)), is_stopped: Arc::default() }
    }

    /// Starts again each job that has failed for lack of room on the disk, once there is some. It runs
    /// until it is dropped.
    ///
    /// A running job waits for room and does not fail. One does if it has to be opened meanwhile, or if
    /// the lack of room stops a sync or its store.
    pub async fn revive_jobs(self) {
        let lacks_room = |job: &Job| job.failure().is_some_and(|it| it.is_disk_full);
        loop {
            tokio::time::sleep(DISK_POLL).await;
            let failed = self.runtime.jobs().into_iter().filter(|job| lacks_room(job));
            for id in Vec::from_iter(failed.map(|job| job.id)) {
                let revived = self.change(move |it| {
                    let has_room = disk::has_room(&it.runtime.settings().data_directory);
                    let is_due = has_room && lacks_room(&*it.runtime.job_by_id(id)?);
                    if is_due { it.restart(id) } else { Ok(()) }
                });
                // An error says that the job has been deleted, or that the node is stopping.
                let _ = revived.await;
            }
        }
    }

    fn admission(&self) -> Admission {
        Admission { runtime: self.runtime.clone(), footprint: FOOTPRINT }
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Updater) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let Self { runtime, catalog, is_stopped } = self.clone();
        exec::blocking(move || {
            let catalog = &mut *catalog.lock();
            if is_stopped.load(Relaxed) {
                return Err(not_ready("the node is stopping"));
            }
            change(&mut Updater { runtime: &runtime, catalog })
        })
        .await
    }
}

#[async_trait]
impl Coordinator for Local {
    async fn entry(&self, name: &str) -> Result<Option<JobEntry>, ApiError> {
        let name = name.to_owned();
        self.change(move |it| Ok(it.catalog.job_named(&name).cloned())).await
    }

    /// An operator's job takes no events until [`Self::begin`].
    async fn create(
        &self,
        entry: &JobEntry,
        submission: &Submission,
        draft: Option<&Draft>,
    ) -> Result<bool, ApiError> {
        let (entry, submission, draft) = (entry.clone(), submission.clone(), draft.cloned());
        let admission = self.admission();
        self.change(move |Updater { runtime, catalog }| {
            if catalog.job_named(&entry.name).is_some() {
                return Ok(false);
            }
            // An update may have taken the memory since the submission was checked.
            admission.check_memory(&submission.plan)?;
            let (files, engine) =
                (JobFiles::new(runtime, catalog, &entry), &runtime.resources.engine);
            catalog.create(entry.clone(), |directory: &JobDirectory| {
                let partitions = directory.partitions(entry.partitions);
                match &draft {
                    Some(draft) => disk::move_directory(&draft.directory.0, &directory.0)?,
                    None => drop(Store::create_all(engine, partitions)?),
                }
                Ok::<_, ApiError>(files.log(vec![draft.map_or(0, |it| it.sequence)]).create()?)
            })?;
            let job = files.open(Ok(submission.plan), Handover::default());
            if submission.submitter == Submitter::Network {
                start(&job);
            }
            runtime.relist(|jobs| jobs.push(Arc::new(job)));
            Ok(true)
        })
        .await
    }

    async fn update(&self, old: &JobEntry, submission: &Submission) -> Result<bool, ApiError> {
        let admission = self.admission();
        let (old, submission) = (old.clone(), submission.clone());
        self.change(move |it| {
            if it.catalog.job_named(&old.name) != Some(&old) {
                return Ok(false);
            }
            let next = admission.check_update(&old, &submission)?;
            if next.runs_as(&old) {
                it.catalog.replace(next)?;
            } else {
                it.update(&old, &next, &submission)?;
            }
            Ok(true)
        })
        .await
    }

    async fn cancel(&self, id: JobId) -> Result<(), ApiError> {
        self.change(move |it| {
            let job = it.runtime.job_by_id(id)?;
            it.catalog.set_cancelled(id, true)?;
            job.set_cancelled(true);
            job.sequencer()
                .iter()
                .for_each(|sequencer| sequencer.stop_ingest(IngestGate::Cancelled));
            Ok(())
        })
        .await
    }

    async fn resume(&self, id: JobId) -> Result<(), ApiError> {
        self.change(move |it| {
            let job = it.runtime.job_by_id(id)?;
            if job.is_cancelled() {
                it.catalog.set_cancelled(id, false)?;
            }
            if job.failure().is_some() {
                // A failed job cannot be opened again while it is held.
                drop(job);
                return it.restart(id);
            }
            if job.is_cancelled() {
                job.set_cancelled(false);
                job.sequencer()?.start_ingest();
            }
            Ok(())
        })
        .await
    }

    async fn delete(&self, id: JobId) -> Result<(), ApiError> {
        self.change(move |Updater { runtime, catalog }| {
            let job = runtime.job_by_id(id)?;
            Ok(catalog.delete(id, move || {
                runtime.relist(|jobs| jobs.retain(|job| job.id != id));
                if let Ok(sequencer) = job.sequencer() {
                    sequencer.stop_ingest(IngestGate::Stopping);
                    close(&sequencer, Release::Abandon);
                }
            })?)
        })
        .await
    }

    /// It pauses nothing.
    async fn cut(&self, job: &Job, directory: &Path) -> Result<Vec<Slice>, ApiError> {
        let error = |code, why: &str| ApiError::new(code, format!("job '{}' {why}", job.name));
        let unavailable = |why| match job.failure() {
            Some(failure) => {
                let why = format!("has failed, and its state is not whole: {failure}");
                error(ErrorCode::Conflict, &why)
            }
            None => error(ErrorCode::NotReady, why),
        };
        let sequencer =
            job.sequencer().ok().filter(|it| it.tail.progress(Progress::all_have_replayed));
        let sequencer = sequencer.ok_or_else(|| unavailable("is replaying its log"))?;
        let partitions = Vec::from_iter(sequencer.attached.iter().map(|it| &it.view.cuts));
        task::cut(&sequencer.tail, &partitions, directory).await.map_err(|failure| match failure {
            CutFailure::Stopped => unavailable("is stopping"),
            CutFailure::Behind => {
                error(ErrorCode::Timeout, "is stuck on events that the savepoint must have")
            }
            CutFailure::Disk(error) => error.into(),
        })
    }

    async fn scrub(&self, job: &Job, sequence: u64) -> Result<(), ApiError> {
        let (replicas, sequencer) = (job.replicas()?.clone(), job.sequencer()?);
        while !replicas.are_scrubbed(sequence) {
            if let Some(ended) = sequencer.tail.progress(|log| log.ended.clone()) {
                return Err(Blocked::Ended(ended).into());
            }
            tokio::time::sleep(SCRUB_POLL).await;
        }
        exec::blocking(move || {
            let checkpoint = ResumePoint { sequence, next_offset: 0 };
            (0..replicas.plan.partitions)
                .try_for_each(|it| Ok(replicas.log.trim(it, checkpoint)?))
        })
        .await
    }

    fn begin(&self) {
        self.runtime.jobs().iter().for_each(|job| start(job));
    }

    /// Applies all that was taken, and checkpoints every job. Reads go on working.
    async fn stop(&self) {
        let is_stopped = self.is_stopped.clone();
        let stopped = self.change(move |it| {
            is_stopped.store(true, Relaxed);
            let sequencers =
                Vec::from_iter(it.runtime.jobs().iter().flat_map(|job| job.sequencer()));
            sequencers.iter().for_each(|sequencer| sequencer.stop_ingest(IngestGate::Stopping));
            for sequencer in sequencers {
                exec::block_on(sequencer.drain_stages());
                sequencer.drain_sinks();
                close(&sequencer, Release::Checkpoint);
            }
            Ok(())
        });
        let _ = stopped.await;
    }

    fn nodes(&self, is_counted: &dyn Fn(&str) -> bool) -> Vec<NodeReport> {
        let (mut node, settings) = (NodeReport::default(), self.runtime.settings());
        (node.address, node.http) = (settings.address.clone(), settings.http.clone());
        let opened = self
            .runtime
            .jobs()
            .into_iter()
            .filter(|job| job.replicas().is_ok() && is_counted(&job.name));
        (node.owned, node.job_manager) = (opened.map(|job| job.entry.partitions).sum(), true);
        vec![node]
    }

    fn is_job_manager(&self) -> bool {
        true
    }

    fn check_ready(&self) -> Result<(), ApiError> {
        self.runtime.jobs().iter().try_for_each(|job| {
            if job.sequencer()?.tail.progress(Progress::all_are_serving) {
                return Ok(());
            }
            let failed = job.failure().map(|it| format!("has failed: {it}"));
            let why = failed.as_deref().unwrap_or("is replaying its log");
            Err(not_ready(format!("job '{}' {why}", job.name)))
        })
    }

    fn footprint(&self) -> Footprint {
        FOOTPRINT
    }
}
