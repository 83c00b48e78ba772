//! Making, changing and erasing a cluster's jobs, from any node. Each waits for the nodes to know of it.

use std::sync::Arc;

use qstate_proto::{ApiError, JobId};
use tokio::time::timeout;

use super::calls::{Change, JobCall};
use super::hosted::Host;
use crate::catalog::JobEntry;
use crate::cluster::checkpoints::Checksums;
use crate::cluster::etcd::Transaction;
use crate::cluster::manager;
use crate::cluster::membership::Cluster;
use crate::cluster::registry::{JobRecord, Key, Registry, Stamped};
use crate::coordinator::Draft;
use crate::error::not_ready;
use crate::exec;
use crate::log::ResumePoint;
use crate::task::HOME;

impl Host {
    /// The node lists the job by the time that this returns.
    pub async fn entry(&self, name: &str) -> Result<Option<JobEntry>, ApiError> {
        let Some(record) = self.cluster.get::<JobRecord>(&Key::Job(name.to_owned())).await? else {
            return Ok(None);
        };
        self.wait_for(|_| self.runtime.job_by_id(record.entry.id).is_ok()).await;
        Ok(Some(record.value.entry))
    }

    /// Until its record is written the job is marked as incomplete, so that the job manager erases what
    /// there is of it if this node dies.
    pub async fn create(&self, entry: &JobEntry, draft: Option<&Draft>) -> Result<bool, ApiError> {
        let (session, etcd) = (self.cluster.live_session()?, &self.cluster.etcd);
        let (marker, key) = (Key::Incomplete(entry.id), Key::Job(entry.name.clone()));
        let lost_lease = || not_ready("this node has lost its lease");
        let mark = session.transaction().put(&marker, &session.epoch, None);
        let marked = etcd.commit(mark).await?.ok_or_else(lost_lease)?;
        let cut = draft.map_or(0, |draft| draft.sequence);
        let record = JobRecord { entry: entry.clone(), generation: 0, cut };
        let create = session.transaction().if_modified(&marker, marked).if_created(&key, 0);
        let create = create.put(&key, &record, None).delete(&marker);
        let created = match prepare(&self.cluster, entry, draft).await {
            Ok(()) => etcd.commit(create).await.map(|it| it.is_some()).map_err(ApiError::from),
            Err(error) => Err(error),
        };
        if matches!(created, Ok(true)) {
            self.wait_until_known(entry.id, 0).await;
        } else {
            // If the job was made after all, its mark is gone, and this does nothing.
            let disown = Transaction::default().if_modified(&marker, marked).put(&marker, &0, None);
            let _ = etcd.commit(disown).await;
        }
        created
    }

    pub async fn delete(&self, id: JobId) -> Result<(), ApiError> {
        let (cluster, session) = (&self.cluster, self.cluster.live_session()?);
        let unknown = || self.runtime.unknown_job(&id.to_string());
        let found =
            cluster.registry().job(id).map(|it| (Key::Job(it.entry.name.clone()), it.created));
        let (key, created) = found.ok_or_else(unknown)?;
        let unlist = session.transaction().if_created(&key, created).delete(&key);
        let unlist =
            unlist.delete(&Key::Placement(id)).put(&Key::Incomplete(id), &session.epoch, None);
        let unlisted = cluster.etcd.commit(unlist).await?.ok_or_else(unknown)?;
        let is_held = |registry: &Registry| registry.holdings.keys().any(|(job, _)| *job == id);
        self.wait_for(|registry| registry.revision >= unlisted && !is_held(registry)).await;
        if let Err(error) = manager::erase(cluster, id).await {
            tracing::warn!(job = %id, "the job manager will erase what is left of the job: {error}");
            cluster.etcd.commit(Transaction::default().put(&Key::Incomplete(id), &0, None)).await?;
        }
        Ok(())
    }

    /// Has the job's sequencer make a change.
    pub async fn change(&self, id: JobId, change: Change) -> Result<(), ApiError> {
        let revision: i64 =
            JobCall::Change(change).ask_owner(&*self.cluster.peers(), id, HOME).await?;
        let is_listed = |record: &Stamped<JobRecord>| {
            let (listed, entry) = (self.runtime.job_by_id(id), &record.entry);
            listed.is_ok_and(|it| it.entry.runs_as(entry) && it.is_cancelled() == entry.cancelled)
        };
        self.wait_for(|it| it.revision >= revision && it.job(id).is_none_or(is_listed)).await;
        let generation = self.cluster.registry().job(id).map_or(0, |it| it.generation);
        self.wait_until_known(id, generation).await;
        Ok(())
    }

    /// Waits until every node has a job's generation, so that none can say that it is unknown.
    async fn wait_until_known(&self, id: JobId, generation: u32) {
        self.wait_for(|registry| {
            let knows = |node: &String| {
                let holding = registry.holdings.get(&(id, node.clone()));
                holding.is_some_and(|it| it.generation >= generation)
            };
            let Some(job) = registry.job(id) else { return false };
            let mut able = registry.nodes.iter().filter(|it| it.1.can_run(&job.entry));
            able.all(|(address, _)| knows(address))
        })
        .await;
    }

    /// Waits for the registry to show something, but not for a node that is dying.
    async fn wait_for(&self, is_so: impl Fn(&Registry) -> bool) {
        let _ = timeout(self.cluster.peers().failover_time(), self.cluster.until_true(is_so)).await;
    }
}

/// Makes a job's log, and its first checkpoints if it starts from some.
async fn prepare(
    cluster: &Arc<Cluster>,
    entry: &JobEntry,
    draft: Option<&Draft>,
) -> Result<(), ApiError> {
    let (job, log) = (entry.id, (cluster.logs)(entry.id, entry.partitions, 0));
    exec::blocking(move || Ok(log.create()?)).await?;
    let Some(Draft { directory, sequence }) = draft else { return Ok(()) };
    let at = ResumePoint { sequence: *sequence, next_offset: 0 };
    for partition in 0..entry.partitions {
        let (uploading, store) = (cluster.clone(), directory.partition(partition));
        let checkpoint = exec::blocking(move || {
            let checkpoints = uploading.checkpoints(job, partition)?;
            checkpoints.upload(&store, 0, at, None, &mut Checksums::default())
        });
        let (key, checkpoint) = (Key::Checkpoint(job, partition), checkpoint.await?);
        cluster.etcd.commit(Transaction::default().put(&key, &checkpoint, None)).await?;
    }
    Ok(())
}
