//! An owner's checkpoints: it uploads them, and removes the files and the log that they replace.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use futures_util::future::try_join_all;
use qstate_proto::ApiError;

use crate::cluster::checkpoints::{Checkpoint, Checksums};
use crate::cluster::membership::Cluster;
use crate::cluster::registry::{Key, Stamped};
use crate::cluster::session::PartitionLease;
use crate::exec;
use crate::log::ResumePoint;
use crate::runtime::{Lease, Replica, Replicas, no_owner};
use crate::task::{self, CutFailure};

/// The longest wait after a round that has failed. Until one works, the job's status has a warning.
const RETRY_WAIT: Duration = Duration::from_secs(10);

pub struct Uploader {
    pub cluster: Arc<Cluster>,
    pub replicas: Arc<Replicas>,
    pub replica: Arc<Replica>,
    pub lease: Arc<PartitionLease>,
    /// Held throughout each piece of work, so that no file is collected under an upload.
    pub history: tokio::sync::Mutex<History>,
    pub checksums: parking_lot::Mutex<Checksums>,
    /// Why the last round failed.
    pub problem: parking_lot::Mutex<Option<String>>,
}

#[derive(Default)]
pub struct History {
    /// A transaction that would make a checkpoint the newest may yet land.
    is_unsure: bool,
    /// The revision of the newest checkpoint at the end of the last round, and whether what it
    /// replaces is gone.
    seen: Option<(i64, bool)>,
    /// In the first partition of a shard: the shard's oldest checkpoint at the end of the last round, and how far
    /// the log is trimmed.
    oldest: ResumePoint,
    trimmed: ResumePoint,
}

impl Uploader {
    pub async fn run(self: &Arc<Self>) {
        repeat(self.cluster.settings.checkpoint_interval, || async {
            let problem = exec::spawn(self.clone().round()).await.err();
            let problem = problem.filter(|_| !self.lease.is_over());
            let problem = problem.map(|it| format!("checkpoints fail, so the log grows: {it}"));
            let before = std::mem::replace(&mut *self.problem.lock(), problem.clone());
            // The object store's errors differ from try to try. The job's status has the newest.
            if let (None, Some(problem)) = (before, &problem) {
                let (job, partition) = (&self.replicas.plan.name, self.replica.partition);
                tracing::warn!(job, partition, "{problem}");
            }
            problem.is_none()
        })
        .await
    }

    /// A checkpoint that has all that the replica has applied.
    pub async fn checkpoint(self: Arc<Self>) -> Result<Checkpoint, ApiError> {
        let upload = async move {
            let history = &mut *self.history.lock().await;
            Ok(self.bring_up_to_date(history, self.newest().await?).await?.value)
        };
        exec::spawn(upload).await
    }

    /// Uploads the store, once that is scrubbed as of the frame `sequence`, and removes all that came before.
    /// It says whether it has.
    pub async fn replace_all(self: Arc<Self>, sequence: u64) -> Result<bool, ApiError> {
        exec::spawn(async move {
            let history = &mut *self.history.lock().await;
            if self.replica.view.scrubbed_until.load(Acquire) < sequence || self.is_fetched() {
                return Ok(false);
            }
            // The newest may be of the same frame, and from before the scrub.
            let Stamped { value, modified, .. } =
                self.upload(history, self.newest().await?).await?;
            let this = self.clone();
            exec::blocking(move || this.remove_replaced(&value)).await?;
            history.seen = Some((modified, true));
            // The last of the shard's owners to come here sees the checkpoints of all.
            self.trim(self.oldest_of_shard().await?).await?;
            Ok(true)
        })
        .await
    }

    /// Whether some node is reading one of the job's checkpoints.
    fn is_fetched(&self) -> bool {
        self.cluster
            .registry()
            .nodes
            .values()
            .any(|node| node.fetching.contains(&self.replicas.job))
    }

    /// What a checkpoint replaces stays for a round, for the replicas that are still reading it.
    async fn round(self: Arc<Self>) -> Result<(), ApiError> {
        let history = &mut *self.history.lock().await;
        let applied = self.replica.tail.progress(|log| log.applied_by_all());
        let mut newest = self.newest().await?;
        let may_remove = !history.is_unsure && !self.is_fetched();
        let is_settled = |it: &Stamped<_>| may_remove && history.seen == Some((it.modified, false));
        if let Some(Stamped { value, modified, .. }) = newest.clone().filter(is_settled) {
            let this = self.clone();
            exec::blocking(move || this.remove_replaced(&value)).await?;
            history.seen = Some((modified, true));
        }
        if may_remove && history.oldest != history.trimmed {
            self.trim(history.oldest).await?;
            history.trimmed = history.oldest;
        }
        if applied > 0 {
            newest = Some(self.bring_up_to_date(history, newest).await?);
        }
        if history.seen.map(|it| it.0) != newest.as_ref().map(|it| it.modified) {
            history.seen = newest.map(|it| (it.modified, false));
        }
        if self.replicas.log.shard(self.replica.partition).start == self.replica.partition {
            history.oldest = self.oldest_of_shard().await?;
        }
        Ok(())
    }

    /// A partition's newest checkpoint only moves on, so none will ever need what is before this.
    async fn oldest_of_shard(&self) -> Result<ResumePoint, ApiError> {
        let newest = self.replicas.log.shard(self.replica.partition).map(|partition| async move {
            let found = self
                .cluster
                .get::<Checkpoint>(&Key::Checkpoint(self.replicas.job, partition))
                .await?;
            let at =
                found.map(|it| ResumePoint { sequence: it.sequence, next_offset: it.next_offset });
            Ok::<_, ApiError>(at.unwrap_or_default())
        });
        Ok(try_join_all(newest)
            .await?
            .into_iter()
            .min_by_key(|it| it.next_offset)
            .unwrap_or_default())
    }

    async fn trim(&self, before: ResumePoint) -> Result<(), ApiError> {
        let (log, partition) = (self.replicas.log.clone(), self.replica.partition);
        exec::blocking(move || Ok(log.trim(partition, before)?)).await
    }

    fn key(&self) -> Key {
        Key::Checkpoint(self.replicas.job, self.replica.partition)
    }

    async fn newest(&self) -> Result<Option<Stamped<Checkpoint>>, ApiError> {
        let newest = self.cluster.get(&self.key()).await?;
        if self.lease.holds() { Ok(newest) } else { Err(replaced()) }
    }

    /// It blocks.
    fn remove_replaced(&self, newest: &Checkpoint) -> Result<(), ApiError> {
        let (job, partition) = (self.replicas.job, self.replica.partition);
        self.cluster.checkpoints(job, partition)?.collect(newest, self.lease.epoch)
    }

    async fn bring_up_to_date(
        self: &Arc<Self>,
        history: &mut History,
        newest: Option<Stamped<Checkpoint>>,
    ) -> Result<Stamped<Checkpoint>, ApiError> {
        let applied = self.replica.tail.progress(|log| log.applied_by_all());
        match newest {
            Some(newest) if newest.sequence >= applied => Ok(newest),
            older => self.upload(history, older).await,
        }
    }

    /// Makes a checkpoint that takes the place of `newest`.
    async fn upload(
        self: &Arc<Self>,
        history: &mut History,
        newest: Option<Stamped<Checkpoint>>,
    ) -> Result<Stamped<Checkpoint>, ApiError> {
        let Replica { tail, view, partition, .. } = &*self.replica;
        let settings = self.replicas.resources.settings.clone();
        let scratch = exec::blocking(move || Ok(settings.scratch()?)).await?;
        let slice = match task::cut(tail, &[&view.cuts], scratch.path()).await {
            Ok(_) if !self.lease.holds() => return Err(replaced()),
            Ok(mut slices) => slices.remove(0),
            Err(CutFailure::Disk(error)) => return Err(error.into()),
            Err(_) => return Err(no_owner("the partition has stopped")),
        };

        let (this, job, partition) = (self.clone(), self.replicas.job, *partition);
        let last = newest.clone();
        let upload = exec::blocking(move || {
            let (_scratch, slice) = (scratch, slice);
            let (sequence, next_offset) = (slice.ledger.sequence, slice.ledger.next_offset);
            let (directory, at) = (slice.store.directory(), ResumePoint { sequence, next_offset });
            let store = this.cluster.checkpoints(job, partition)?;
            let checksums = &mut this.checksums.lock();
            store.upload(directory, this.lease.epoch, at, last.as_deref(), checksums)
        });
        let checkpoint = upload.await?;

        history.is_unsure = true;
        let publish = (self.lease.transaction())
            .if_created(&Key::Incomplete(job), 0)
            .if_modified(&self.key(), newest.as_ref().map_or(0, |it| it.modified))
            .put(&self.key(), &checkpoint, None);
        let modified = self.cluster.etcd.commit(publish).await?.ok_or_else(replaced)?;
        history.is_unsure = false;
        let created = newest.map_or(modified, |it| it.created);
        Ok(Stamped { value: checkpoint, created, modified })
    }
}

fn replaced() -> ApiError {
    no_owner("this node is no longer the owner")
}

/// Runs `round`, which says whether it has worked, for ever.
async fn repeat<F: Future<Output = bool>>(interval: Duration, mut round: impl FnMut() -> F) {
    // Partitions that began together do not upload together.
    tokio::time::sleep(interval.mul_f64(fastrand::f64())).await;
    let mut has_failed = false;
    loop {
        let had_failed = std::mem::replace(&mut has_failed, !round().await);
        let pause = match (had_failed, has_failed) {
            (_, true) => interval.min(RETRY_WAIT),
            // Nor do those that an outage has brought into step.
            (true, false) => interval.mul_f64(0.5 + fastrand::f64()),
            (false, false) => interval,
        };
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, timeout};

    use super::*;

    /// The seconds between the first five rounds, of which the first two fail.
    async fn pauses_after_an_outage(seconds: u64) -> Vec<u64> {
        let (interval, mut began) = (Duration::from_secs(seconds), Vec::new());
        let rounds = repeat(interval, || {
            began.push(Instant::now());
            std::future::ready(began.len() > 2)
        });
        timeout(6 * interval, rounds).await.unwrap_err();
        began[..5].windows(2).map(|it| (it[1] - it[0]).as_secs()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_round_that_fails_is_soon_tried_again() {
        assert!(matches!(pauses_after_an_outage(3600).await[..], [10, 10, 1800..=5400, 3600]));
        assert!(matches!(pauses_after_an_outage(2).await[..], [2, 2, 1..=3, 2]));
    }

    #[tokio::test(start_paused = true)]
    async fn partitions_that_recover_together_fall_out_of_step() {
        fastrand::seed(1);
        let mut per_quarter = [0; 4];
        for _ in 0..100 {
            per_quarter[(pauses_after_an_outage(3600).await[2] % 3600 / 900) as usize] += 1;
        }
        assert!(per_quarter.iter().all(|it| (10..40).contains(it)), "{per_quarter:?}");
    }
}
