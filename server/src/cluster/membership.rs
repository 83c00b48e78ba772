//! One node's part in a cluster: its lease, its copy of the registry, and its way to the services and
//! the other nodes. It knows nothing of running a job.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use qstate_proto::wire::{Request, Response};
use qstate_proto::{ApiError, ErrorCode, JobId};
use serde::de::DeserializeOwned;
use tokio::sync::{SetOnce, watch};

use super::checkpoints::CheckpointStore;
use super::etcd::{Etcd, EtcdError, Transaction};
use super::network::Network;
use super::registry::{Key, NodeRecord, Registry, Stamped};
use super::session::Session;
use crate::backoff::Backoff;
use crate::error::not_ready;
use crate::log::{Generation, JobLog, Shards};
use crate::runtime::{Address, Holders, Line, Peers};
use crate::savepoint::Interrupt;

/// How long a loop whose transaction has failed waits before it looks again.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Settings {
    /// A URL.
    pub checkpoints: String,
    pub checkpoint_interval: Duration,
    pub standbys: usize,
    pub lease: Duration,
    pub address: Address,
    pub record: NodeRecord,
}

/// The log of a job with these shards, for one of its generations.
pub type Logs = Box<dyn Fn(JobId, Shards, Generation) -> Arc<dyn JobLog> + Send + Sync>;

/// Any thread may use it.
pub struct Cluster {
    pub settings: Settings,
    pub etcd: Box<dyn Etcd>,
    pub logs: Logs,
    network: Box<dyn Network>,
    /// It is also [notified](Self::notify) when the session or a lease ends, so that one wait covers
    /// them all.
    registry: watch::Sender<Registry>,
    session: Mutex<Option<Arc<Session>>>,
    record: watch::Sender<NodeRecord>,
    /// Set once the node is about to exit.
    pub interrupt: Interrupt,
    has_left: SetOnce<()>,
}

impl Cluster {
    /// It does nothing until it [takes part](Self::take_part).
    pub fn new(
        settings: Settings,
        etcd: Box<dyn Etcd>,
        logs: Logs,
        network: Box<dyn Network>,
    ) -> Arc<Self> {
        let (registry, session, interrupt, has_left) = Default::default();
        let record = watch::Sender::new(settings.record.clone());
        let cluster =
            Self { settings, etcd, logs, network, registry, session, record, interrupt, has_left };
        Arc::new(cluster)
    }

    /// Follows the registry and keeps a lease until the node [leaves](Self::leave).
    pub async fn take_part(&self) {
        tokio::select! {
            biased;
            _ = self.interrupt.wait() => {}
            () = self.etcd.mirror(&self.registry) => {}
            () = self.keep_session() => {}
            () = self.keep_record() => {}
            () = self.forget_departed() => {}
        }
        let session = self.session.lock().take();
        if let Some(session) = session {
            session.end();
            let _ = self.etcd.revoke(session.lease).await;
        }
        let _ = self.has_left.set(());
    }

    async fn keep_session(&self) {
        let (Settings { address, lease, .. }, mut backoff) = (&self.settings, Backoff::default());
        loop {
            self.wait_for_other_protocols().await;
            let record = self.record.borrow().clone();
            match Session::open(&*self.etcd, address, &record, *lease).await {
                Ok(Some(session)) => {
                    let session = Arc::new(session);
                    tracing::info!(address, "joined the cluster");
                    *self.session.lock() = Some(session.clone());
                    self.notify();
                    session.keep(&*self.etcd).await;
                    tracing::warn!(
                        "the node's lease has ended, and with it all that the node owned"
                    );
                    (*self.session.lock(), backoff) = (None, Backoff::default());
                    self.notify();
                    continue;
                }
                Ok(None) => tracing::info!(
                    address,
                    "waiting for the last node at this address to lose its lease"
                ),
                Err(error) => tracing::warn!("cannot join the cluster: {error}"),
            }
            tokio::time::sleep(backoff.next_pause().min(*lease / 4)).await;
        }
    }

    /// Waits until no member is of a release that this one cannot work with.
    async fn wait_for_other_protocols(&self) {
        let mut named = Vec::new();
        loop {
            let others = self.until(|registry| {
                let nodes = registry.nodes.iter();
                let others = nodes.filter(|(_, it)| it.protocol != NodeRecord::PROTOCOL);
                let others = Vec::from_iter(others.map(|(address, _)| address.clone()));
                (registry.revision > 0 && (others.is_empty() || others != named)).then_some(others)
            });
            named = others.await;
            if named.is_empty() {
                return;
            }
            tracing::warn!(
                "waiting to join until these nodes have stopped, since their release of qstate \
                 cannot share a cluster with this one: {}",
                named.join(", ")
            );
        }
    }

    /// Keeps the node's record in etcd the same as it is here.
    async fn keep_record(&self) {
        let key = Key::Node(self.settings.address.clone());
        loop {
            let session = self.until(|registry| {
                let stored = registry.nodes.get(&self.settings.address)?;
                self.session().filter(|_| stored.value != *self.record.borrow())
            });
            let (session, record) = (session.await, self.record.borrow().clone());
            self.attempt(session.transaction().put(&key, &record, Some(session.lease))).await;
        }
    }

    async fn forget_departed(&self) {
        let mut changes = self.registry.subscribe();
        while changes.changed().await.is_ok() {
            self.network.retain(&|address| changes.borrow().nodes.contains_key(address));
        }
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().clone()
    }

    /// The session, for a request that cannot do without etcd.
    pub fn live_session(&self) -> Result<Arc<Session>, ApiError> {
        self.session().filter(|it| it.is_valid()).ok_or_else(|| {
            let cause = self.etcd.problem().map(|it| format!(": {it}")).unwrap_or_default();
            not_ready(format!("{} is out of touch with etcd{cause}", self.settings.address))
        })
    }

    /// It must not be kept across a wait.
    pub fn registry(&self) -> watch::Ref<'_, Registry> {
        self.registry.borrow()
    }

    /// Waits until `look` finds something. It is asked again after each change and each [`Self::notify`].
    pub async fn until<T>(&self, mut look: impl FnMut(&Registry) -> Option<T>) -> T {
        let mut changes = self.registry.subscribe();
        loop {
            if let Some(found) = look(&changes.borrow_and_update()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    pub async fn until_true(&self, is_so: impl Fn(&Registry) -> bool) {
        self.until(|registry| is_so(registry).then_some(())).await;
    }

    /// Makes every [`Self::until`] look again.
    pub fn notify(&self) {
        self.registry.send_modify(|_| {});
    }

    /// Waits until the registry has the change that was made at `revision`.
    pub async fn sync_to(&self, revision: i64) {
        self.until_true(|registry| registry.revision >= revision).await;
    }

    /// For a loop that makes the registry what it should be. It waits until the registry has the
    /// change. If none was made, it only pauses, so that the loop does not try again at once.
    pub async fn attempt(&self, transaction: Transaction) {
        match self.etcd.commit(transaction).await {
            Ok(Some(revision)) => self.sync_to(revision).await,
            _ => Self::pause().await,
        }
    }

    pub async fn pause() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }

    /// The value as etcd has it now, and not as the registry does.
    pub async fn get<T: DeserializeOwned>(
        &self,
        key: &Key,
    ) -> Result<Option<Stamped<T>>, EtcdError> {
        let value = self.etcd.get(key).await?.map(|stored| stored.decode()).transpose();
        value.map_err(|error| EtcdError(format!("the value of {key} cannot be read: {error}")))
    }

    /// It must be made and dropped where blocking is allowed.
    pub fn checkpoints(&self, job: JobId, partition: u32) -> Result<CheckpointStore, ApiError> {
        CheckpointStore::new(&self.settings.checkpoints, job, partition, self.interrupt.clone())
    }

    /// Until the guard is dropped, the job's owners remove none of its files and log. They leave what a
    /// checkpoint replaces for a round anyway, which is time enough for them to hear of this.
    pub fn begin_fetch(&self, job: JobId) -> Fetching<'_> {
        self.change_record(|record| record.fetching.push(job));
        Fetching { cluster: self, job }
    }

    /// Asks the job manager to move all that the node has elsewhere.
    pub fn drain(&self) {
        self.change_record(|record| record.is_draining = true);
    }

    fn change_record(&self, change: impl FnOnce(&mut NodeRecord)) {
        self.record.send_modify(change);
        self.notify();
    }

    /// Gives up the lease, so that no one has to wait for it to run out.
    pub async fn leave(&self) {
        let _ = self.interrupt.set(());
        self.has_left.wait().await;
    }

    pub fn peers(self: &Arc<Self>) -> Arc<dyn Peers> {
        Arc::new(OtherNodes(self.clone()))
    }
}

pub struct Fetching<'c> {
    cluster: &'c Cluster,
    job: JobId,
}

impl Drop for Fetching<'_> {
    fn drop(&mut self) {
        self.cluster.change_record(|NodeRecord { fetching, .. }| {
            if let Some(at) = fetching.iter().position(|it| *it == self.job) {
                fetching.remove(at);
            }
        });
    }
}

struct OtherNodes(Arc<Cluster>);

#[async_trait]
impl Peers for OtherNodes {
    fn address(&self) -> Option<&str> {
        Some(&self.0.settings.address)
    }

    fn holders(&self, job: JobId, partition: u32) -> Option<Holders> {
        let registry = self.0.registry();
        let standbys = registry.standbys(job, partition).cloned().collect();
        Some(Holders { owner: registry.owner(job, partition).cloned(), standbys })
    }

    fn failover_time(&self) -> Duration {
        self.0.settings.lease + Duration::from_secs(3)
    }

    async fn connect(&self, address: &str, is_shared: bool) -> Result<Box<dyn Line>, ApiError> {
        let line = self.0.network.connect(address, is_shared).await?;
        Ok(Box::new(MemberLine { cluster: self.0.clone(), address: address.into(), line }))
    }
}

/// A connection to another node, for as long as that is a member. One that is paused or cut off keeps
/// its connections open, and says nothing.
struct MemberLine {
    cluster: Arc<Cluster>,
    address: Address,
    line: Box<dyn Line>,
}

#[async_trait]
impl Line for MemberLine {
    async fn ask(&self, request: &Request, patience: Duration) -> Result<Response, ApiError> {
        let epoch_in = |registry: &Registry| registry.nodes.get(&self.address).map(|it| it.created);
        let epoch = epoch_in(&self.cluster.registry());
        tokio::select! {
            biased;
            answer = self.line.ask(request, patience) => answer,
            () = self.cluster.until_true(|registry| epoch_in(registry) != epoch) => {
                Err(ApiError::new(ErrorCode::Timeout, format!("{} has left the cluster", self.address)))
            }
        }
    }
}
