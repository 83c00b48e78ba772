//! A cut of a cluster's job: the log is paused while every owner uploads a checkpoint of its end.
//! Updates and savepoints both start from one.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::try_join_all;
use qstate_proto::ApiError;
use tokio::time::timeout;

use super::calls::{CUT_WAIT, JobCall};
use super::hosted::HostedJob;
use crate::cluster::checkpoints::Checkpoint;
use crate::error::{internal, not_ready};
use crate::exec;
use crate::log::Paused;
use crate::runtime::{Sequencer, no_owner};
use crate::store::Store;
use crate::task::{HOME, Ledger, Slice};

impl HostedJob {
    /// On any node: cuts the job, and fetches every partition into `directory`.
    pub async fn slices(self: Arc<Self>, directory: &Path) -> Result<Vec<Slice>, ApiError> {
        let (cluster, job, directory) = (self.cluster.clone(), self.job.id, directory.to_owned());
        let _fetching = cluster.begin_fetch(job);
        let cut: Vec<Checkpoint> = JobCall::Cut.ask_owner(&*self.replicas.peers, job, HOME).await?;
        let fetch = move |(partition, checkpoint): (u32, Checkpoint)| {
            let copy = directory.join(format!("download-{partition}"));
            self.cluster.checkpoints(job, partition)?.download(&checkpoint, &copy)?;
            let store = Store::open(&self.replicas.resources.engine, &copy)?;
            let no_ledger = || internal("a checkpoint has no ledger");
            let ledger = Ledger::load(&store)?.ok_or_else(no_ledger)?;
            let store = store.freeze(&directory.join(format!("partition-{partition}")))?;
            Ok(Slice { ledger, store })
        };
        exec::blocking(move || (0..).zip(cut).map(fetch).collect()).await
    }

    /// As the sequencer: cuts the job, and lets the log go on.
    pub async fn cut(&self) -> Result<Vec<Checkpoint>, ApiError> {
        let sequencing = self.sequencing()?;
        let _turn = sequencing.turn.lock().await;
        self.prepare_cut().await?;
        Ok(self.pause_at_cut(&sequencing.sequencer).await?.1)
    }

    /// Has every owner upload a checkpoint while the log goes on. A cut that follows then pauses the
    /// log only for what is new, and not at all if the object store is down.
    pub async fn prepare_cut(&self) -> Result<(), ApiError> {
        self.checkpoint_all(None).await.map(drop)
    }

    /// A checkpoint of each partition. The log ends with them for as long as it stays paused.
    pub async fn pause_at_cut<'s>(
        &self,
        sequencer: &'s Sequencer,
    ) -> Result<(Paused<'s>, Vec<Checkpoint>), ApiError> {
        let paused = sequencer.tail.pause();
        let written = sequencer.tail.wait_until(|log| log.durable >= paused.end);
        if timeout(self.cluster.settings.lease * 4, written).await != Ok(Ok(())) {
            return Err(not_ready("the job cannot write its log"));
        }
        let checkpoints = self.checkpoint_all(Some(paused.end)).await?;
        Ok((paused, checkpoints))
    }

    async fn checkpoint_all(&self, sequence: Option<u64>) -> Result<Vec<Checkpoint>, ApiError> {
        let (peers, job) = (&*self.replicas.peers, self.job.id);
        let ask = |partition| {
            JobCall::Checkpoint { partition, sequence }.ask_owner(peers, job, partition)
        };
        try_join_all((0..self.record.entry.partitions).map(ask)).await
    }

    /// As a partition's owner: uploads all that it has applied, which is to be up to `sequence`.
    pub async fn checkpoint(
        &self,
        partition: u32,
        sequence: Option<u64>,
    ) -> Result<Checkpoint, ApiError> {
        let uploader = self.uploader(partition)?;
        let tail = &uploader.replica.tail;
        let reached =
            tail.wait_until(|log| Some(log.applied_by_all()) >= sequence || log.ended.is_some());
        let _ = timeout(CUT_WAIT, reached).await;
        let checkpoint = uploader.checkpoint().await?;
        if sequence.is_some_and(|sequence| sequence != checkpoint.sequence) {
            return Err(no_owner(format!("partition {partition} is not at the cut")));
        }
        Ok(checkpoint)
    }
}
