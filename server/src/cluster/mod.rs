//! The coordinator of a cluster. Its records are in etcd, the jobs' logs in Kafka, and their checkpoints
//! in an object store.
//!
//! The job manager places each partition on some nodes, and each node, as a [`Member`], runs the
//! replicas that are placed on it.

mod checkpoints;
pub mod etcd;
mod identity;
mod manager;
mod member;
mod membership;
mod network;
mod placement;
pub mod registry;
mod session;

use std::sync::Arc;

use checkpoints::CheckpointStore;
use etcd::{EtcdClient, EtcdSettings};
pub use member::Member;
pub use membership::{Cluster, Logs, Settings};
pub use network::Network;
use qstate_proto::JobId;
use tokio::sync::oneshot;

use crate::exec;
use crate::log::{Brokers, TopicLog};
use crate::text::Invalid;

/// How a node reaches etcd and Kafka. It has no `Debug`, since it holds secrets.
pub struct Services {
    /// Keeps clusters apart that share their etcd or their Kafka.
    pub name: String,
    pub etcd: EtcdSettings,
    pub brokers: Vec<String>,
    pub kafka_properties: Vec<(String, String)>,
}

/// Starts to take part in a cluster, on a thread that no load on the node can hold up. It fails only for
/// what waiting cannot mend, and does not wait to be a member.
pub async fn connect(
    settings: Settings,
    services: Services,
    network: Box<dyn Network>,
) -> Result<Arc<Cluster>, Invalid> {
    let Services { name, etcd, brokers, kafka_properties } = services;
    let url = settings.checkpoints.clone();
    let check = move || CheckpointStore::new(&url, JobId::default(), 0, Arc::default()).map(drop);
    exec::blocking(check).await.map_err(|error| format!("--checkpoints: {error}"))?;
    let brokers = Brokers::new(&brokers, &kafka_properties);
    let brokers = Arc::new(brokers.map_err(|problem| format!("--kafka-properties: {problem}"))?);
    let prefix = format!("{name}-log-");
    let logs: Logs = Box::new(move |job, shards, generation| {
        Arc::new(TopicLog::new(brokers.clone(), format!("{prefix}{job}"), shards, generation))
    });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| error.to_string())?;
    let (started, outcome) = oneshot::channel();
    let connect_and_run = async move {
        let etcd = EtcdClient::connect(&etcd, &name).await;
        let cluster = etcd.map(|etcd| Cluster::new(settings, Box::new(etcd), logs, network));
        let _ = started.send(cluster.clone());
        if let Ok(cluster) = cluster {
            run(cluster).await;
        }
    };
    let thread = std::thread::Builder::new().name("cluster".into());
    thread.spawn(move || runtime.block_on(connect_and_run)).map_err(|error| error.to_string())?;
    let cluster = outcome.await.map_err(|error| error.to_string())?;
    Ok(cluster.map_err(|problem| format!("--etcd: {problem}"))?)
}

/// Keeps the node a member, and does the job manager's work whenever it is elected, until it leaves.
pub async fn run(cluster: Arc<Cluster>) {
    tokio::select! {
        biased;
        () = cluster.take_part() => {}
        () = manager::place(&cluster) => {}
        () = manager::erase_abandoned(&cluster) => {}
    }
}
