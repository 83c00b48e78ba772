//! How a replica gets its store, and how it lets go of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::ApiError;
use tokio::time::{Instant, sleep};

use super::hosted::HostedJob;
use crate::cluster::checkpoints::Checkpoint;
use crate::cluster::registry::{Key, Stamped};
use crate::error::not_ready;
use crate::log::Ended;
use crate::runtime::Replica;
use crate::store::Store;
use crate::task::{Ledger, Release};
use crate::{disk, exec};

/// How long a store stays open for the requests that still hold it.
const RELEASE_WAIT: Duration = Duration::from_secs(30);

/// A replica that is applying its partition of the log.
pub struct OpenReplica {
    pub hosted: Arc<HostedJob>,
    pub replica: Arc<Replica>,
    is_store_closed: Box<dyn Fn() -> bool + Send + Sync>,
}

impl OpenReplica {
    /// Opens it from `store`, or else from its files in `directory`, or else from the newest checkpoint.
    pub async fn open(
        hosted: Arc<HostedJob>,
        partition: u32,
        directory: &Path,
        store: Option<Store>,
    ) -> Result<Self, ApiError> {
        let (cluster, job) = (&hosted.cluster, hosted.job.id);
        let (own, path) = (hosted.clone(), directory.to_owned());
        let store = match exec::unblock(move || usable(&own, &path, store)).await? {
            Some(store) => store,
            None => {
                let newest = cluster.get(&Key::Checkpoint(job, partition)).await?;
                let (own, path) = (hosted.clone(), directory.to_owned());
                exec::blocking(move || restore(&own, partition, &path, newest)).await?
            }
        };
        exec::blocking(move || {
            let revision = hosted.record.entry.schema.revision;
            if Ledger::load(&store)?.is_some_and(|it| it.schema.revision > revision) {
                return Err(not_ready("the job has been updated meanwhile"));
            }
            let is_store_closed = Box::new(store.is_closed());
            let replica = hosted.replicas.open(partition, vec![store])?.remove(0);
            Ok(Self { hosted, replica, is_store_closed })
        })
        .await
    }

    /// After a hand-over it returns the store, and otherwise waits for that to close.
    pub async fn close(self, how: Release) -> Option<Store> {
        let Self { hosted, replica, is_store_closed } = self;
        let (replicas, partition) = (&hosted.replicas, replica.partition);
        replicas.remove(partition);
        replica.tail.end(Ended::Closed);
        let released =
            replicas.resources.tasks.release(replicas.job, Some(partition), how).await.pop();
        // Freeing its hot tables takes long.
        let _ = exec::unblock(move || drop(replica)).await;
        let deadline = Instant::now() + RELEASE_WAIT;
        while released.is_none() && !is_store_closed() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
        released.map(|it| it.store)
    }
}

/// The node's own store, if the log since it can be applied under the job's plan.
fn usable(hosted: &HostedJob, directory: &Path, store: Option<Store>) -> Option<Store> {
    let open = || Store::open(&hosted.replicas.resources.engine, directory);
    let opened = store.map(Ok).or_else(|| directory.exists().then(open))?;
    let loaded = opened.and_then(|store| Ok((Ledger::load(&store)?, store)));
    let (ledger, store) =
        loaded.inspect_err(|error| tracing::warn!("restoring a replica: {error}")).ok()?;
    ledger.is_some_and(|ledger| ledger.sequence >= hosted.record.cut).then_some(store)
}

fn restore(
    hosted: &HostedJob,
    partition: u32,
    directory: &Path,
    newest: Option<Stamped<Checkpoint>>,
) -> Result<Store, ApiError> {
    let (cluster, job, engine) = (&hosted.cluster, &hosted.job, &hosted.replicas.resources.engine);
    disk::remove_directory(directory)?;
    let Some(newest) = newest else {
        disk::create_directory(directory)?;
        return Ok(Store::create(engine, directory)?);
    };
    // A store gets its name only once it is whole.
    let (draft, _fetching) = (directory.with_extension("download"), cluster.begin_fetch(job.id));
    cluster.checkpoints(job.id, partition)?.download(&newest, &draft)?;
    disk::move_directory(&draft, directory)?;
    tracing::info!(job = job.name, partition, bytes = newest.bytes(), "restored a checkpoint");
    Ok(Store::open(engine, directory)?)
}
