//! etcd, Kafka and the network of a cluster, in memory and with faults on command.

mod etcd;
mod log;
mod network;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use etcd::{EtcdServer, SimulatedEtcd};
use futures_util::FutureExt;
pub use log::{LogServer, SimulatedLog};
pub use network::SimulatedNetwork;
use parking_lot::Mutex;

use crate::cluster::registry::NodeRecord;
use crate::cluster::{self, Cluster, Logs, Member};
use crate::exec;
use crate::format::Limits;
use crate::log::Shards;
use crate::node::Node;
use crate::runtime::{Runtime, Settings};

pub const LEASE: Duration = Duration::from_secs(2);

/// What is wrong with one node's connections.
#[derive(Default)]
pub struct Outages {
    pub etcd: bool,
    pub log: bool,
    /// Its next write to etcd or the log happens, and is reported as failed.
    pub loses_next_answer: bool,
}

pub type Link = Arc<Mutex<Outages>>;

#[derive(Clone, Default)]
pub struct Services {
    pub etcd: Arc<EtcdServer>,
    pub logs: Arc<LogServer>,
    pub network: SimulatedNetwork,
}

impl Services {
    /// A node's part in the cluster of these services. All nodes have their files below `root`.
    pub fn connect(&self, root: &Path, address: &str, link: &Link) -> Arc<Cluster> {
        let etcd = Box::new(SimulatedEtcd { server: self.etcd.clone(), link: link.clone() });
        let (server, link) = (self.logs.clone(), link.clone());
        let logs: Logs = Box::new(move |job, shards: Shards, generation| {
            // Simulated jobs have few partitions, and those of half of them share their shards.
            let count = if job.to_string().as_bytes()[31].is_multiple_of(2) {
                shards.count
            } else {
                shards.count.div_ceil(3)
            };
            let shards = Shards { count, ..shards };
            Arc::new(SimulatedLog {
                server: server.clone(),
                link: link.clone(),
                job,
                generation,
                shards,
            })
        });
        let cluster = Cluster::new(
            cluster_settings(root, address),
            etcd,
            logs,
            Box::new(self.network.clone()),
        );
        let running = cluster::run(cluster.clone());
        drop(exec::spawn(running.map(Ok)));
        cluster
    }

    /// Starts a node as start-up does, once it is a member.
    pub async fn join(&self, root: &Path, cluster: Arc<Cluster>) -> Arc<Node> {
        let address = cluster.settings.address.clone();
        let runtime = runtime(&root.join(&address));
        let member = Member::join(runtime.clone(), cluster).await.unwrap();
        let node = Node::new(runtime, Arc::new(member));
        self.network.serve(&address, node.clone());
        node
    }
}

pub fn cluster_settings(root: &Path, address: &str) -> cluster::Settings {
    cluster::Settings {
        checkpoints: format!("file://{}/checkpoints", root.display()),
        checkpoint_interval: 2 * LEASE,
        standbys: 1,
        lease: LEASE,
        address: address.to_owned(),
        record: NodeRecord::new(String::new(), None),
    }
}

pub fn runtime(data_directory: &Path) -> Arc<Runtime> {
    std::fs::create_dir_all(data_directory).unwrap();
    let limits = Limits::SMALL;
    let mut settings = Settings::for_trial(data_directory.into(), limits);
    settings.access.directories.extend(data_directory.parent().map(Path::to_owned));
    Runtime::start(Settings { max_multi_get_keys: 100, ..settings }, None).unwrap()
}

/// The time that a message takes.
async fn travel() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..10))).await;
}
