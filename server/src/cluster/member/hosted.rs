//! A cluster's jobs as this node has them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use qstate_proto::{ApiError, JobId};

use super::duties::{Reporter, Reports, Term, Uploader};
use crate::cluster::membership::Cluster;
use crate::cluster::registry::JobRecord;
use crate::cluster::session::PartitionLease;
use crate::runtime::{Job, Replica, Replicas, Runtime, Sequencer, no_owner};
use crate::{catalog, disk, exec};

/// What all parts of a member share.
pub struct Host {
    pub runtime: Arc<Runtime>,
    pub cluster: Arc<Cluster>,
    /// The newest generation of each job that this node can run.
    pub jobs: Mutex<BTreeMap<JobId, Arc<HostedJob>>>,
    pub is_leaving: AtomicBool,
    /// A purge is waiting, so the files of replicas that are not wanted are to go at once.
    pub purging: tokio::sync::Notify,
}

impl Host {
    /// `None` once the job is deleted or the node stops.
    pub fn job(&self, id: JobId) -> Option<Arc<HostedJob>> {
        self.jobs.lock().get(&id).cloned().filter(|_| !self.is_leaving.load(Ordering::Acquire))
    }

    /// Where a replica's store is. One that is being downloaded is beside it.
    pub fn store_directory(&self, job: JobId, partition: u32) -> PathBuf {
        self.replicas_directory().join(job.to_string()).join(format!("partition-{partition}"))
    }

    /// It has a directory for each job, named by its id.
    pub fn replicas_directory(&self) -> PathBuf {
        catalog::replicas_in(&self.runtime.settings().data_directory)
    }
}

/// One generation of a job.
pub struct HostedJob {
    pub record: JobRecord,
    pub job: Arc<Job>,
    pub replicas: Arc<Replicas>,
    pub cluster: Arc<Cluster>,
    sequencing: Mutex<Option<Arc<Sequencing>>>,
    /// By partition, for those that it owns.
    pub uploaders: Mutex<BTreeMap<u32, Arc<Uploader>>>,
    pub reports: Arc<Reports>,
    /// By partition: why its replica here could not be opened.
    pub unopened: Mutex<BTreeMap<u32, String>>,
    /// By partition: why its last replica here was given up, until another has caught up.
    pub abandoned: Mutex<BTreeMap<u32, String>>,
}

/// The job's sequencer, while it is on this node.
pub struct Sequencing {
    pub sequencer: Arc<Sequencer>,
    /// On the home partition.
    pub lease: Arc<PartitionLease>,
    /// Changes to the job and cuts of it take turns.
    pub turn: tokio::sync::Mutex<()>,
    /// Why the loss of a broker could lose events.
    pub weakness: Arc<OnceLock<String>>,
}

impl HostedJob {
    pub fn new(record: JobRecord, replicas: Arc<Replicas>, cluster: Arc<Cluster>) -> Self {
        let job = Arc::new(Job::new(&record.entry, Ok(replicas.clone())));
        let (sequencing, uploaders, reports, unopened, abandoned) = Default::default();
        Self { record, job, replicas, cluster, sequencing, uploaders, reports, unopened, abandoned }
    }

    pub fn sequencing(&self) -> Result<Arc<Sequencing>, ApiError> {
        self.sequencing.lock().clone().ok_or_else(|| self.job.no_sequencer())
    }

    pub fn uploader(&self, partition: u32) -> Result<Arc<Uploader>, ApiError> {
        self.uploaders
            .lock()
            .get(&partition)
            .cloned()
            .ok_or_else(|| no_owner("this node is not the owner"))
    }

    pub fn set_sequencing(&self, sequencing: Option<Sequencing>) {
        self.job.set_sequencer(sequencing.as_ref().map(|it| it.sequencer.clone()));
        *self.sequencing.lock() = sequencing.map(Arc::new);
    }

    /// For a partition that it has come to own.
    pub fn begin_reports(&self, replica: &Arc<Replica>, lease: &Arc<PartitionLease>) -> Arc<Term> {
        let (cluster, job, generation) =
            (self.cluster.clone(), self.job.clone(), self.record.generation);
        self.reports.begin(replica, lease, Reporter { cluster, job, generation })
    }

    /// Ends a term as an owner. The next sequencer then starts from what the log really has.
    pub fn resign(&self, lease: &PartitionLease) {
        lease.release();
        self.cluster.notify();
    }
}

/// Removes files that can be made again.
pub async fn erase(directory: PathBuf) {
    if let Err(error) = exec::blocking(move || Ok(disk::remove_directory(&directory)?)).await {
        tracing::warn!("{error}");
    }
}
