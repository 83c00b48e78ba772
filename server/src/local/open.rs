//! Opens a job from its directory, with every partition and the sequencer on this node, and closes it.
//! All of this blocks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use qstate_proto::{ApiError, JobId};

use crate::catalog::{Catalog, JobDirectory, JobEntry};
use crate::disk::{Context, DiskError};
use crate::exec::block_on;
use crate::job::Plan;
use crate::log::{Ended, Failure, FileLog, JobLog};
use crate::runtime::{
    Carryover, Holders, Job, Line, Ownership, Peers, Replicas, Resources, Runtime, Sequencer,
    no_owner,
};
use crate::store::Store;
use crate::task::{HOME, Ledger, Release, Released};

/// What a job that has stopped passes to the one that takes its place. The default is for a job that
/// is opened from its files.
#[derive(Default)]
pub struct Handover {
    /// By partition, or none. The old replicas keep them open, so they cannot be opened again.
    pub stores: Vec<Store>,
    pub carryover: Carryover,
}

/// The peers of a node that has none.
struct Alone;

#[async_trait]
impl Peers for Alone {
    fn address(&self) -> Option<&str> {
        None
    }

    fn holders(&self, _: JobId, _: u32) -> Option<Holders> {
        None
    }

    fn failover_time(&self) -> Duration {
        Duration::ZERO
    }

    async fn connect(&self, address: &str, _: bool) -> Result<Box<dyn Line>, ApiError> {
        Err(no_owner(format!("{address} is no peer of this node")))
    }
}

/// One job's files.
pub struct JobFiles<'j> {
    resources: &'j Arc<Resources>,
    directory: JobDirectory,
    entry: &'j JobEntry,
}

impl<'j> JobFiles<'j> {
    pub fn new(runtime: &'j Runtime, catalog: &Catalog, entry: &'j JobEntry) -> Self {
        Self { resources: &runtime.resources, directory: catalog.directory_of(entry.id), entry }
    }

    /// `checkpointed` has the last frame of each partition's store.
    pub fn log(&self, checkpointed: Vec<u64>) -> FileLog {
        let segment_bytes = self.resources.settings.segment_bytes();
        FileLog::new(self.directory.log(), self.entry.incarnation, segment_bytes, checkpointed)
    }

    /// Fills `stores` unless it has them, and returns the log that follows them.
    pub fn open_stores(&self, stores: &mut Vec<Store>) -> Result<FileLog, DiskError> {
        if stores.is_empty() {
            let open =
                |index| Store::open(&self.resources.engine, &self.directory.partition(index));
            *stores = (0..self.entry.partitions).map(open).collect::<Result<_, _>>()?;
        }
        let sequence_of = |store| Ok(Ledger::load(store)?.map_or(0, |ledger| ledger.sequence));
        Ok(self.log(stores.iter().map(sequence_of).collect::<Result<_, DiskError>>()?))
    }

    /// Starts the job's replay. One that cannot be opened is failed. Ingest waits for [`start`].
    pub fn open(&self, plan: Result<Arc<Plan>, Failure>, handover: Handover) -> Job {
        let sequencer = plan.and_then(|plan| self.run(&plan, handover));
        let job = Job::new(self.entry, sequencer.clone().map(|it| it.replicas.clone()));
        job.set_sequencer(sequencer.ok());
        job
    }

    fn run(&self, plan: &Plan, mut handover: Handover) -> Result<Arc<Sequencer>, Failure> {
        let log = Arc::new(self.open_stores(&mut handover.stores)?);
        let writer = log.take_over(Box::new(|| true)).map_err(Failure::new)?;
        let replicas = Replicas::new(self.resources, self.entry, plan, log, Arc::new(Alone));
        let all = replicas.open(HOME, handover.stores)?;
        all.iter().for_each(|replica| replica.set_ownership(Some(Ownership::Permanent)));
        let home = &all[HOME as usize];
        let started = Sequencer::start(
            replicas,
            home,
            home.tail.clone(),
            writer,
            Ownership::Permanent,
            handover.carryover,
        );
        if started.is_err() {
            home.tail.end(Ended::Closed);
            block_on(self.resources.tasks.release(self.entry.id, None, Release::Abandon));
        }
        Ok(started.cannot("start a thread for", &self.directory.0)?)
    }
}

/// Lets events in, unless the job is cancelled.
pub fn start(job: &Job) {
    let (name, id) = (&job.name, job.id);
    match job.sequencer() {
        Ok(_) if job.is_cancelled() => {
            tracing::info!(job = name, %id, "opened, and still cancelled")
        }
        Ok(sequencer) => {
            tracing::info!(job = name, %id, "opened");
            sequencer.start_ingest();
        }
        Err(_) => job.failure().iter().for_each(|it| tracing::error!(job = name, %id, "{it}")),
    }
}

/// Closes a job's log, and has the tasks let go of its partitions. Its replicas go on answering reads.
pub fn close(sequencer: &Sequencer, how: Release) -> Vec<Released> {
    let replicas = &sequencer.replicas;
    sequencer.close();
    sequencer.attached[HOME as usize].feed.join();
    let released = block_on(replicas.resources.tasks.release(replicas.job, None, how));
    replicas.stop();
    released
}
