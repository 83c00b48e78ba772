//! A node as a member of a cluster: it runs the replicas that the job manager has placed on it.
//!
//! Every replica applies its own partition of the job's log. A [supervisor] opens and closes it, and
//! makes it the [owner] when that is its turn.

mod calls;
mod change;
mod condition;
mod cut;
mod duties;
mod hosted;
mod listing;
mod owner;
mod restore;
mod scrub;
mod supervisor;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use calls::{Change, JobCall, Update};
use futures_util::future::{BoxFuture, FutureExt};
use hosted::{Host, HostedJob};
use itertools::Itertools;
use listing::Listing;
use parking_lot::Mutex;
use qstate_proto::report::NodeReport;
use qstate_proto::wire::Response;
use qstate_proto::{ApiError, JobId};
use tokio::time::timeout;

use super::checkpoints::Checksums;
use super::etcd::Transaction;
use super::manager;
use super::membership::Cluster;
use super::registry::{JobRecord, Key, Registry, Stamped};
use crate::catalog::JobEntry;
use crate::coordinator::{Admission, Coordinator, Draft, Footprint, Submission};
use crate::error::not_ready;
use crate::exec;
use crate::log::{ResumePoint, Shards};
use crate::runtime::{Call, Job, Runtime, no_owner};
use crate::task::{HOME, Slice};
use crate::text::Invalid;

/// How long a node that is to stop waits for others to take its partitions.
const DRAIN_WAIT: Duration = Duration::from_secs(120);
const CLOSE_WAIT: Duration = Duration::from_secs(60);
/// What an open store takes with no state, and a Kafka consumer with its threads, as measured.
const REPLICA_BYTES: usize = 1 << 20;
const READER_BYTES: usize = 2 << 20;

pub struct Member {
    host: Arc<Host>,
    /// It ends once the node is leaving, and has closed its replicas.
    listing: Mutex<Option<BoxFuture<'static, Result<(), ApiError>>>>,
}

impl Member {
    /// Waits until the node is a member of `cluster`, and from then on does what that asks of it.
    pub async fn join(runtime: Arc<Runtime>, cluster: Arc<Cluster>) -> Result<Self, Invalid> {
        // It must see itself in the registry.
        cluster.until(|seen| cluster.session().filter(|it| seen.revision >= it.epoch)).await;
        let host = Arc::new(Host {
            runtime,
            cluster,
            jobs: Mutex::default(),
            is_leaving: false.into(),
            purging: Default::default(),
        });
        let data_directory = &host.runtime.settings().data_directory;
        if let Err(problem) = host.cluster.claim(data_directory, &host.replicas_directory()).await {
            host.cluster.leave().await;
            return Err(problem);
        }
        let listing = exec::spawn(Listing::start(host.clone()).await.follow());
        Ok(Self { host, listing: Mutex::new(Some(listing.boxed())) })
    }

    /// Unlike [`Host::job`], it finds a job while the node leaves.
    fn hosted(&self, id: JobId) -> Result<Arc<HostedJob>, ApiError> {
        self.host.runtime.job_by_id(id)?.replicas()?;
        self.host.jobs.lock().get(&id).cloned().ok_or_else(|| no_owner("the job is changing"))
    }

    /// Has the job's sequencer make a change.
    async fn change(&self, id: JobId, change: Change) -> Result<(), ApiError> {
        let revision: i64 =
            JobCall::Change(change).ask_owner(&*self.host.cluster.peers(), id, HOME).await?;
        let is_listed = |record: &Stamped<JobRecord>| {
            let (listed, entry) = (self.host.runtime.job_by_id(id), &record.entry);
            listed.is_ok_and(|it| it.entry.runs_as(entry) && it.is_cancelled() == entry.cancelled)
        };
        self.wait_for(|it| it.revision >= revision && it.job(id).is_none_or(is_listed)).await;
        let generation = self.host.cluster.registry().job(id).map_or(0, |it| it.generation);
        self.wait_until_known(id, generation).await;
        Ok(())
    }

    /// Waits until every node has a job's generation, so that none can say that it is unknown.
    async fn wait_until_known(&self, id: JobId, generation: u32) {
        let is_known = |registry: &Registry| {
            let Some(job) = registry.job(id) else { return false };
            let able = registry.nodes.iter().filter(|(_, node)| node.can_run(&job.entry));
            let mut holdings = able.map(|(node, _)| registry.holdings.get(&(id, node.clone())));
            holdings.all(|holding| holding.is_some_and(|it| it.generation >= generation))
        };
        self.wait_for(is_known).await;
    }

    /// Waits for the registry to show something, but not for a node that is dying.
    async fn wait_for(&self, is_so: impl Fn(&Registry) -> bool) {
        let cluster = &self.host.cluster;
        let _ = timeout(cluster.peers().failover_time(), cluster.until_true(is_so)).await;
    }

    /// Whether this node has a partition that another could take.
    fn has_partitions_to_hand_over(&self, registry: &Registry) -> bool {
        let address = &self.host.cluster.settings.address;
        registry.entries().any(|job| {
            let owns_or_is_to = |partition| {
                let placed = registry.slot(job.id, partition).and_then(|slot| slot.owner());
                [registry.owner(job.id, partition), placed].contains(&Some(address))
            };
            registry.nodes_open_to(job).any(|it| it != address)
                && (0..job.partitions).any(owns_or_is_to)
        })
    }
}

#[async_trait]
impl Coordinator for Member {
    /// The node lists the job by the time that this returns.
    async fn entry(&self, name: &str) -> Result<Option<JobEntry>, ApiError> {
        let key = Key::Job(name.to_owned());
        let Some(record) = self.host.cluster.get::<JobRecord>(&key).await? else { return Ok(None) };
        self.wait_for(|_| self.host.runtime.job_by_id(record.entry.id).is_ok()).await;
        Ok(Some(record.value.entry))
    }

    /// Until its record is written the job is marked as incomplete, so that the job manager erases what
    /// there is of it if this node dies.
    async fn create(
        &self,
        entry: &JobEntry,
        _: &Submission,
        draft: Option<&Draft>,
    ) -> Result<bool, ApiError> {
        let (session, etcd) = (self.host.cluster.live_session()?, &self.host.cluster.etcd);
        let (marker, key) = (Key::Incomplete(entry.id), Key::Job(entry.name.clone()));
        let lost_lease = || not_ready("this node has lost its lease");
        let mark = session.transaction().put(&marker, &session.epoch, None);
        let marked = etcd.commit(mark).await?.ok_or_else(lost_lease)?;
        let cut = draft.map_or(0, |draft| draft.sequence);
        let shards = Some(Shards::for_partitions(entry.partitions).count);
        let record = JobRecord { entry: entry.clone(), generation: 0, cut, shards };
        let create = session.transaction().if_modified(&marker, marked).if_created(&key, 0);
        let create = create.put(&key, &record, None).delete(&marker);
        let created = match prepare(&self.host.cluster, &record, draft).await {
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

    /// The job's sequencer applies the submission to the job as that then is.
    async fn update(&self, old: &JobEntry, submission: &Submission) -> Result<bool, ApiError> {
        let Submission {
            plan, submitter, overrides, only_resets, ends_backfill_of, request, ..
        } = submission.clone();
        let definition = plan.definition.clone();
        let update =
            Update { definition, submitter, overrides, only_resets, ends_backfill_of, request };
        self.change(old.id, Change::Update(Box::new(update))).await.map(|()| true)
    }

    async fn cancel(&self, job: JobId) -> Result<(), ApiError> {
        self.change(job, Change::Cancel).await
    }

    async fn resume(&self, job: JobId) -> Result<(), ApiError> {
        self.change(job, Change::Resume).await
    }

    async fn delete(&self, id: JobId) -> Result<(), ApiError> {
        let (cluster, session) = (&self.host.cluster, self.host.cluster.live_session()?);
        let unknown = || self.host.runtime.unknown_job(&id.to_string());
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

    async fn cut(&self, job: &Job, directory: &Path) -> Result<Vec<Slice>, ApiError> {
        self.hosted(job.id)?.slices(directory).await
    }

    async fn scrub(&self, job: &Job, sequence: u64) -> Result<(), ApiError> {
        self.hosted(job.id)?.scrub(sequence).await
    }

    /// Hands the node's partitions to others, checkpoints its replicas and leaves the cluster.
    async fn stop(&self) {
        let cluster = &self.host.cluster;
        cluster.drain();
        let is_drained = cluster.until_true(|it| !self.has_partitions_to_hand_over(it));
        let is_cut_off = async {
            while cluster.live_session().is_ok() {
                tokio::time::sleep(cluster.settings.lease / 4).await;
            }
        };
        tokio::select! {
            biased;
            drained = timeout(DRAIN_WAIT, is_drained) => if drained.is_err() {
                tracing::warn!("stopping, though no other node has caught up with some partitions");
            },
            () = is_cut_off => {}
        }
        self.host.is_leaving.store(true, Ordering::Release);
        cluster.notify();
        let listing = self.listing.lock().take();
        if let Some(listing) = listing {
            let _ = timeout(CLOSE_WAIT, listing).await;
        }
        cluster.leave().await;
    }

    fn nodes(&self, is_counted: &dyn Fn(&str) -> bool) -> Vec<NodeReport> {
        let registry = self.host.cluster.registry();
        let members = registry.nodes.iter().sorted_by_key(|(_, member)| member.created);
        let partitions = || {
            registry
                .entries()
                .filter(|job| is_counted(&job.name))
                .flat_map(|job| (0..job.partitions).map(|it| (job.id, it)))
        };
        let reports = members.enumerate().map(|(rank, (address, member))| {
            let mut node = NodeReport::default();
            (node.address, node.http) = (address.clone(), member.http.clone());
            (node.job_manager, node.draining) = (rank == 0, member.is_draining);
            for (job, partition) in partitions() {
                node.owned += u32::from(registry.owner(job, partition) == Some(address));
                node.standby +=
                    u32::from(registry.standbys(job, partition).any(|it| it == address));
            }
            node
        });
        reports.collect()
    }

    fn is_job_manager(&self) -> bool {
        let cluster = &self.host.cluster;
        cluster.registry().job_manager().is_some_and(|it| *it.0 == cluster.settings.address)
    }

    fn check_ready(&self) -> Result<(), ApiError> {
        self.host.cluster.live_session()?;
        let registry = self.host.cluster.registry();
        let lacks_owner =
            |it: &&JobEntry| (0..it.partitions).any(|at| registry.owner(it.id, at).is_none());
        let Some(job) = registry.entries().find(lacks_owner) else { return Ok(()) };
        Err(not_ready(format!("some partitions of job '{}' have no owner now", job.name)))
    }

    fn footprint(&self) -> Footprint {
        Footprint {
            nodes: self.host.cluster.registry().nodes.len().max(1),
            replicas_per_partition: 1 + self.host.cluster.settings.standbys,
            replica_bytes: REPLICA_BYTES,
            reader_bytes: READER_BYTES,
        }
    }

    fn trim_interval(&self) -> Option<Duration> {
        Some(self.host.cluster.settings.checkpoint_interval)
    }

    fn warnings(&self, job: JobId) -> Vec<String> {
        self.hosted(job).map(|hosted| hosted.warnings()).unwrap_or_default()
    }

    async fn waits(&self, job: &Job) -> Vec<String> {
        let Ok(hosted) = self.hosted(job.id) else { return Vec::new() };
        hosted.waits_of_all().await
    }

    async fn answer(&self, call: &[u8]) -> Result<Response, ApiError> {
        let (job, call) = Call::decode(call)?;
        let hosted = self.hosted(job)?;
        Ok(match call {
            JobCall::Report(generation, _) if generation != hosted.record.generation => {
                return Err(no_owner("the job is being updated"));
            }
            JobCall::Report(_, reports) => {
                Call::answer(&hosted.job.sequencer()?.take_reports(&reports)?)
            }
            JobCall::Change(asked) => {
                let (runtime, footprint) = (self.host.runtime.clone(), self.footprint());
                let changed = change::change(hosted, asked, Admission { runtime, footprint });
                Call::answer(&exec::spawn(changed).await?)
            }
            JobCall::Cut => Call::answer(&hosted.cut().await?),
            JobCall::Checkpoint { partition, sequence } => {
                Call::answer(&hosted.checkpoint(partition, sequence).await?)
            }
            JobCall::AreScrubbed { sequence } => {
                Call::answer(&hosted.are_files_scrubbed(&self.host, sequence))
            }
            JobCall::ReplaceCheckpoints { partition, sequence } => {
                Call::answer(&hosted.uploader(partition)?.replace_all(sequence).await?)
            }
            JobCall::Waits => Call::answer(&hosted.waits()),
        })
    }
}

/// Makes a job's log, and its first checkpoints if it starts from some.
async fn prepare(
    cluster: &Arc<Cluster>,
    record @ JobRecord { entry, .. }: &JobRecord,
    draft: Option<&Draft>,
) -> Result<(), ApiError> {
    let (job, log) = (entry.id, (cluster.logs)(entry.id, record.shards(), 0));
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
