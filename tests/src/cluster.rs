//! Several servers on one etcd, one Kafka and one object store.

use std::env;
use std::ops::{Index, IndexMut};

use qstate_client::QueryableStateClient;
use qstate_proto::report::NodeReport;

use crate::{Job, Launch, Server, block_on, eventually, service};

/// A cluster with a name that no other test uses. Index it for a node.
///
/// Its lease outlasts any stall of a busy machine. A test that kills a node sets a short one, and must
/// then allow for nodes that lose theirs by chance.
pub struct Cluster {
    /// In the order that they were added, whether they run now or not.
    pub nodes: Vec<Server>,
    /// What `--cluster-name` says.
    pub name: String,
    launch: Box<dyn Fn(Launch) -> Launch + Send>,
}

impl Cluster {
    /// Starts this many nodes.
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Self::start_with(nodes, |launch| launch)
    }

    /// The same, with each node's launch changed by `change`.
    #[track_caller]
    pub fn start_with(nodes: usize, change: impl Fn(Launch) -> Launch + Send + 'static) -> Self {
        let name = format!("test{}", fastrand::u64(..));
        let mut cluster = Self { nodes: Vec::new(), name, launch: Box::new(change) };
        for _ in 0..nodes {
            cluster.add();
        }
        cluster
    }

    /// Makes `launch` that of a node of this cluster. It logs in to the shared services if they are
    /// `etcd-login` and `kafka-scram`.
    pub fn member(&self, launch: Launch) -> Launch {
        let mut launch = launch
            .flag("--cluster-name", &self.name)
            .flag("--etcd", service("ETCD_URLS"))
            .flag("--kafka", service("KAFKA_BROKERS"))
            .flag("--checkpoints", format!("{}/{}", service("CHECKPOINTS_URL"), self.name))
            .flag("--lease", "40s")
            .flag("--threads", 2);
        if let Ok(user) = env::var("ETCD_USER") {
            launch = launch.flag("--etcd-user", user);
        }
        let launch = (self.launch)(launch);
        let has_own_kafka = launch.flags["--kafka"] != service("KAFKA_BROKERS")
            || launch.flags.contains_key("--kafka-properties");
        match env::var("KAFKA_SCRAM_BROKERS") {
            Ok(brokers) if !has_own_kafka => launch
                .flag("--kafka", brokers)
                .flag("--kafka-properties", service("KAFKA_PROPERTIES")),
            _ => launch,
        }
    }

    /// Starts another node, and returns its index once it has joined.
    #[track_caller]
    pub fn add(&mut self) -> usize {
        self.nodes.push(Server::spawn(self.member(Launch::run())));
        self.nodes.len() - 1
    }

    /// The indexes of the nodes that run.
    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|index| self.nodes[*index].is_up()).collect()
    }

    /// The first node that runs.
    pub fn any(&self) -> &Server {
        &self.nodes[self.running()[0]]
    }

    /// Creates a job, and waits until its partitions are where they will stay.
    #[track_caller]
    pub fn submit(&self, name: &str, job_file: &str) -> Job {
        let job = self.any().submit(name, job_file);
        self.wait_until_even();
        job
    }

    /// A new Rust client, which has the addresses of all that run.
    #[track_caller]
    pub fn client(&self) -> QueryableStateClient {
        let addresses = self.running().into_iter().map(|index| self[index].native.to_string());
        self.any().client_of(&Vec::from_iter(addresses).join(","))
    }

    /// The members, as the first node that runs sees them.
    #[track_caller]
    pub fn members(&self) -> Vec<NodeReport> {
        let mut answer = self.any().http.get("/v1/nodes").expect(200);
        serde_json::from_value(answer["nodes"].take()).unwrap()
    }

    /// The index of the node at `address`.
    #[track_caller]
    pub fn index_of(&self, address: &str) -> usize {
        self.nodes.iter().rposition(|node| node.native.to_string() == address).expect("it is ours")
    }

    /// The index of the job manager.
    #[track_caller]
    pub fn job_manager(&self) -> usize {
        let manager =
            eventually("there is one", || self.members().into_iter().find(|it| it.job_manager));
        self.index_of(&manager.address)
    }

    /// The indexes of the owner of a key, and then of its standbys.
    #[track_caller]
    pub fn holders(&self, job: &str, state: &str, key: &str) -> Vec<usize> {
        let location = block_on(self.client().state::<()>(job, state).locate(key)).unwrap();
        [&location.owner]
            .into_iter()
            .chain(&location.standbys)
            .map(|it| self.index_of(it))
            .collect()
    }

    /// Waits until the members are the nodes that run, every partition has its owner and one standby,
    /// and both are spread evenly. That is the last step of a cluster with one job.
    #[track_caller]
    pub fn wait_until_even(&self) {
        eventually("the partitions are spread evenly", || {
            let members = self.members();
            let spread = |count: fn(&NodeReport) -> u32| {
                let counts = || members.iter().map(count);
                (counts().sum::<u32>(), counts().max().unwrap_or(0) - counts().min().unwrap_or(0))
            };
            let (owned, held) = (spread(|it| it.owned), spread(|it| it.owned + it.standby));
            let is_even = members.len() == self.running().len()
                && held.0 == owned.0 * members.len().min(2) as u32
                && owned.1.max(held.1) <= 1
                && self.any().http.get("/readyz").status == 200;
            if is_even { Ok(()) } else { Err(members) }
        });
    }
}

impl Index<usize> for Cluster {
    type Output = Server;

    fn index(&self, index: usize) -> &Server {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }
}
