//! One partition's life on one node: it waits to be placed here, catches up, owns while it is asked
//! to, and lets go.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use qstate_proto::{ApiError, JobId};
use tokio::time::{sleep, timeout};

use super::hosted::{Host, HostedJob, erase};
use super::owner::Owner;
use super::restore::OpenReplica;
use crate::backoff::Backoff;
use crate::cluster::etcd::Transaction;
use crate::cluster::membership::Cluster;
use crate::cluster::registry::{Holding, Key, Registry};
use crate::cluster::session::{PartitionLease, Session};
use crate::error::internal;
use crate::exec;
use crate::log::{Failure, ReadEnd};
use crate::runtime::Lease;
use crate::store::Store;
use crate::task::Release;

/// How long the files of a replica that is not wanted are kept, in case it comes back.
const KEEP_UNWANTED: Duration = Duration::from_secs(60);
/// How long a standby gets to reach the end of its generation, which spares it a download.
const GENERATION_WAIT: Duration = Duration::from_secs(5);

/// The partitions of one job whose replicas here have caught up.
type Warm = Arc<Mutex<BTreeSet<u32>>>;

/// Supervises each of a job's partitions through all of its generations, until the job is deleted or the
/// node stops. Meanwhile it tells the cluster what they have.
pub async fn supervise(host: Arc<Host>, job: JobId, partitions: u32) {
    let (cluster, warm) = (&host.cluster, Warm::default());
    let listed_by = cluster.registry().cluster_id.clone();
    let directory = host.replicas_directory().join(job.to_string());
    let supervisors = (0..partitions).map(|partition| {
        let directory = host.store_directory(job, partition);
        let (host, cluster, warm) = (host.clone(), cluster.clone(), warm.clone());
        exec::spawn(Supervisor { host, cluster, job, partition, directory, warm }.run())
    });
    let key = Key::Holding(job, cluster.settings.address.clone());
    tokio::select! {
        biased;
        _ = join_all(supervisors) => {}
        () = publish(&host, job, &key, &warm) => {}
    }
    if cluster.registry().job(job).is_none() {
        // Another registry has not deleted the job, but has never heard of it.
        if cluster.registry().cluster_id == listed_by {
            erase(directory).await;
        }
        while cluster.etcd.commit(Transaction::default().delete(&key)).await.is_err() {
            Cluster::pause().await;
        }
    }
}

async fn publish(host: &Host, job: JobId, key: &Key, warm: &Warm) {
    let cluster = &host.cluster;
    loop {
        let write = cluster.until(|registry| {
            let (session, hosted) = (cluster.session()?, host.job(job)?);
            let holding = Holding {
                generation: hosted.record.generation,
                warm: warm.lock().iter().copied().collect(),
                has_failed: hosted.job.failure().is_some(),
            };
            let stored = registry.holdings.get(&(job, cluster.settings.address.clone()));
            let is_outdated = stored.is_none_or(|stored| stored.value != holding);
            is_outdated.then(|| session.transaction().put(key, &holding, Some(session.lease)))
        });
        cluster.attempt(write.await).await;
    }
}

struct Supervisor {
    host: Arc<Host>,
    cluster: Arc<Cluster>,
    job: JobId,
    partition: u32,
    directory: PathBuf,
    warm: Warm,
}

/// Why a replica is closed.
enum Exit {
    Unwanted,
    Updated,
    Failed(Failure),
}

impl Supervisor {
    async fn run(self) -> Result<(), ApiError> {
        let (mut store, mut backoff) = (None, Backoff::default());
        while let Some(hosted) = self.wait_to_be_placed(&mut store).await {
            let kept = self.keep(&hosted, &mut store).await;
            if store.is_none() {
                self.set_warm(false);
            }
            let Err(error) = kept else {
                backoff = Backoff::default();
                continue;
            };
            tracing::warn!(job = hosted.job.name, partition = self.partition, "{error}");
            sleep(backoff.next_pause()).await;
            if self.rank(&self.cluster.registry()).is_none() {
                hosted.unopened.lock().remove(&self.partition);
            }
        }
        Ok(())
    }

    /// This node's rank among the partition's holders. The first is to own it.
    fn rank(&self, registry: &Registry) -> Option<usize> {
        let holders = &registry.slot(self.job, self.partition)?.holders;
        holders.iter().position(|holder| *holder == self.cluster.settings.address)
    }

    fn set_warm(&self, is_warm: bool) {
        let mut warm = self.warm.lock();
        let has_changed =
            if is_warm { warm.insert(self.partition) } else { warm.remove(&self.partition) };
        drop(warm);
        if has_changed {
            self.cluster.notify();
        }
    }

    /// `None` once the job is deleted or the node stops.
    async fn wait_to_be_placed(&self, store: &mut Option<Store>) -> Option<Arc<HostedJob>> {
        let look = |registry: &Registry| match self.host.job(self.job) {
            Some(hosted) => self.rank(registry).map(|_| Some(hosted)),
            None => Some(None),
        };
        if let Some(placed) = look(&self.cluster.registry()) {
            return placed;
        }
        *store = None;
        self.set_warm(false);
        tokio::select! {
            biased;
            placed = self.until(look) => return placed,
            _ = timeout(KEEP_UNWANTED, self.host.purging.notified()) => {}
        }
        erase(self.directory.clone()).await;
        erase(self.directory.with_extension("download")).await;
        self.until(look).await
    }

    /// Runs the replica for one generation. If that has ended, its store is left in `store`.
    async fn keep(
        &self,
        hosted: &Arc<HostedJob>,
        store: &mut Option<Store>,
    ) -> Result<(), ApiError> {
        let partition = self.partition;
        let open =
            OpenReplica::open(hosted.clone(), partition, &self.directory, store.take()).await;
        let open =
            open.inspect_err(|it| drop(hosted.unopened.lock().insert(partition, it.to_string())))?;
        hosted.unopened.lock().remove(&partition);

        let exit = self.follow(&open).await;
        if let (Exit::Updated, Some(next)) = (&exit, self.host.job(self.job)) {
            let at_cut =
                open.replica.tail.wait_until(|log| log.applied_by_all() >= next.record.cut);
            let _ = timeout(GENERATION_WAIT, at_cut).await;
        }
        let how = match exit {
            Exit::Updated => Release::HandOver,
            Exit::Unwanted if self.cluster.registry().job(self.job).is_some() => {
                Release::Checkpoint
            }
            _ => Release::Abandon,
        };
        *store = open.close(how).await;
        let Exit::Failed(Failure { reason, .. }) = exit else { return Ok(()) };
        hosted.abandoned.lock().insert(partition, reason.clone());
        // All that it had is in the checkpoints and the log.
        erase(self.directory.clone()).await;
        Err(internal(format!("{reason}; it starts again from the newest checkpoint")))
    }

    /// Stands by, and owns when asked to, until the replica is to be closed.
    async fn follow(&self, open: &OpenReplica) -> Exit {
        let (OpenReplica { hosted, replica, .. }, cluster) = (open, &self.cluster);
        tokio::select! {
            biased;
            exit = self.exit(open) => return exit,
            sequence = replica.feed.catch_up() => replica.tail.caught_up(sequence),
        }
        hosted.abandoned.lock().remove(&self.partition);
        self.set_warm(true);
        loop {
            let session = tokio::select! {
                biased;
                exit = self.exit(open) => return exit,
                session = self.until(|registry| self.may_acquire(registry)) => session,
            };
            let acquired =
                PartitionLease::acquire(&*cluster.etcd, &session, self.job, self.partition);
            let Ok(Some(lease)) = acquired.await.map(|lease| lease.map(Arc::new)) else {
                Cluster::pause().await;
                continue;
            };
            let is_over = async {
                let is_replaced = |it: &Registry| self.rank(it) != Some(0) || lease.is_over();
                tokio::select! {
                    biased;
                    () = cluster.until_true(is_replaced) => {}
                    _ = self.exit(open) => {}
                }
            };
            Owner { hosted, replica, lease: &lease }.run(is_over).await;
            let _ = cluster.etcd.commit(lease.transaction().delete(&lease.key)).await;
        }
    }

    fn may_acquire(&self, registry: &Registry) -> Option<Arc<Session>> {
        let is_free = registry.owner(self.job, self.partition).is_none();
        self.cluster.session().filter(|_| is_free && self.rank(registry) == Some(0))
    }

    async fn exit(&self, open: &OpenReplica) -> Exit {
        let changed = self.cluster.until(|registry| match self.host.job(self.job) {
            Some(hosted) if !Arc::ptr_eq(&hosted, &open.hosted) => Some(Exit::Updated),
            // While its lease is gone a node is placed nowhere, and it may soon be wanted again.
            Some(_) if self.rank(registry).is_some() || self.cluster.session().is_none() => None,
            _ => Some(Exit::Unwanted),
        });
        let stopped = async {
            Exit::Failed(match open.replica.feed.stopped().await {
                ReadEnd::Trimmed => Failure::new("the log no longer has what follows this replica"),
                ReadEnd::Failed(failure) => failure,
                // The registry is about to say so too.
                ReadEnd::Updated => std::future::pending().await,
            })
        };
        tokio::select! {
            biased;
            exit = changed => exit,
            exit = stopped => exit,
        }
    }

    /// Waits until `look` finds something. It is for when this node is not the owner, so a key that
    /// says otherwise is from a transaction whose answer was lost, and is deleted.
    async fn until<T>(&self, look: impl Fn(&Registry) -> Option<T>) -> T {
        let (cluster, key) = (&self.cluster, Key::Owner(self.job, self.partition));
        let delete_orphan = |registry: &Registry| {
            let owner = registry.owners.get(&(self.job, self.partition))?;
            let session = cluster.session().filter(|_| owner.value == cluster.settings.address)?;
            Some(session.transaction().if_created(&key, owner.created).delete(&key))
        };
        loop {
            let next = cluster.until(|it| delete_orphan(it).map(Err).or_else(|| look(it).map(Ok)));
            let deletion = match next.await {
                Ok(found) => return found,
                Err(deletion) => deletion,
            };
            cluster.attempt(deletion).await;
        }
    }
}
