//! The replicas that this node has of one job, all under one plan. An update makes another set.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use qstate_proto::JobId;

use super::decoding::Decoding;
use super::peers::Peers;
use super::replica::Replica;
use super::resources::Resources;
use crate::access::Access;
use crate::catalog::JobEntry;
use crate::disk::{Context, DiskError};
use crate::job::{Plan, Schema};
use crate::log::{Feeds, JobLog, ResumePoint, Tail};
use crate::meter::Stages;
use crate::router::Router;
use crate::state::Watchers;
use crate::store::Store;
use crate::task::{Mailbox, Restored, Schedule, Wiring};
use crate::time::Millis;

pub struct Replicas {
    pub job: JobId,
    pub incarnation: u64,
    pub created_at: Millis,
    pub plan: Arc<Plan>,
    schema: Schema,
    /// What the job may use, if it is confined.
    pub access: Option<Access>,
    pub log: Arc<dyn JobLog>,
    feeds: Feeds,
    /// What this node decodes for the sequencer, if that is on another.
    pub decoding: Decoding,
    pub peers: Arc<dyn Peers>,
    pub resources: Arc<Resources>,
    /// By state index.
    pub watchers: Vec<Arc<Watchers>>,
    has_stopped: AtomicBool,
    /// Set if the job's router appends to the very tail that these apply.
    pub(super) router: OnceLock<Weak<Router>>,
    /// By partition.
    slots: Vec<RwLock<Option<Arc<Replica>>>>,
}

impl Replicas {
    /// It has no replica yet.
    pub fn new(
        resources: &Arc<Resources>,
        entry: &JobEntry,
        plan: &Plan,
        log: Arc<dyn JobLog>,
        peers: Arc<dyn Peers>,
    ) -> Arc<Self> {
        let states = entry.schema.states.iter();
        let plan = Arc::new(entry.schema.fitted(plan));
        Arc::new(Self {
            feeds: Feeds::new(plan.name.clone(), log.clone()),
            decoding: Decoding::new(resources, &plan, entry.schema.revision),
            job: entry.id,
            incarnation: entry.incarnation,
            created_at: entry.created_at,
            plan,
            schema: entry.schema.clone(),
            access: resources.settings.access_for(entry.confined),
            log,
            peers,
            resources: resources.clone(),
            watchers: states.map(|state| resources.watches.of(entry.id, state.id)).collect(),
            has_stopped: AtomicBool::new(false),
            router: OnceLock::new(),
            slots: (0..entry.partitions).map(|_| RwLock::default()).collect(),
        })
    }

    /// Opens the partitions from `first` on, one on each of `stores`, and starts their replay of the
    /// log. They share one feed, so the log must give each frame whole if there are several. It blocks
    /// while it converts stores that are in an older schema.
    pub fn open(&self, first: u32, stores: Vec<Store>) -> Result<Vec<Arc<Replica>>, DiskError> {
        let (Resources { settings, tasks, .. }, plan) = (&*self.resources, &self.plan);
        let restore = |store| Restored::new(plan.clone(), &self.schema, store);
        let restored = stores.into_iter().map(restore).collect::<Result<Vec<_>, _>>()?;
        let checkpoints = Vec::from_iter(restored.iter().map(|partition| {
            let ledger = partition.view.ledger.lock();
            ResumePoint { sequence: ledger.sequence, next_offset: ledger.next_offset }
        }));
        // All shares are taken first, so that no partition warms its table past its fair one.
        let assigned =
            Vec::from_iter(restored.iter().map(|_| (tasks.assign(), tasks.memory_share())));

        let numbers = Vec::from_iter(assigned.iter().map(|(task, _)| task.number));
        let readers = assigned.iter().map(|(task, _)| task).unique_by(|task| task.number);
        let tail = Arc::new(Tail::new(
            checkpoints.iter().map(|checkpoint| checkpoint.sequence).collect(),
            // The tails of one shard share their frames.
            settings.max_lag_bytes() * restored.len().max(self.log.shard(first).len())
                / plan.partitions as usize,
            readers.map(|task| task.thread.clone()).collect(),
            Stages::new(settings.averaging_span, &numbers, plan.sinks().count()),
        ));
        let oldest = checkpoints.into_iter().min_by_key(|it| it.sequence).unwrap_or_default();
        let feed = self.feeds.start(first, oldest, tail.clone());
        let feed = Arc::new(feed.cannot("start a thread for", &settings.data_directory)?);

        let adopt = |(lane, (partition, (task, memory))): (u32, (Restored, (Mailbox, _)))| {
            let (index, view) = (first + lane, partition.view.clone());
            task.adopt(partition.attach(Wiring {
                job: self.job,
                index,
                log: tail.clone(),
                lane,
                schedule: Schedule::new(settings.max_log_bytes, index, plan.partitions),
                memory,
                rollups: self.resources.rollups.clone(),
                watchers: self.watchers.clone(),
            }));
            let (tail, feed, ownership) = (tail.clone(), feed.clone(), RwLock::default());
            let sinks = Mutex::new(vec![None; plan.sinks().count()]);
            let replica =
                Arc::new(Replica { partition: index, view, tail, feed, lane, ownership, sinks });
            *self.slots[index as usize].write() = Some(replica.clone());
            replica
        };
        Ok((0..).zip(restored.into_iter().zip(assigned)).map(adopt).collect())
    }

    /// No read finds the replica from here on.
    pub fn remove(&self, partition: u32) {
        let _freed_unlocked = self.slots[partition as usize].write().take();
    }

    pub fn get(&self, partition: u32) -> Option<Arc<Replica>> {
        self.slots.get(partition as usize)?.read().clone()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Replica>> {
        self.slots.iter().filter_map(|slot| slot.read().clone())
    }

    /// The replicas that this node answers for.
    pub fn owned(&self) -> impl Iterator<Item = Arc<Replica>> {
        self.all().filter(|replica| replica.is_owner())
    }

    pub fn owns_all(&self) -> bool {
        self.slots.iter().all(|slot| slot.read().as_ref().is_some_and(|it| it.is_owner()))
    }

    /// By sink index: why it delivers nothing for some partition that this node answers for.
    pub fn sink_problems(&self) -> Vec<Option<String>> {
        let owned = Vec::from_iter(self.owned());
        let problem =
            |sink: usize| owned.iter().find_map(|it| it.sinks.lock()[sink].as_ref()?.condition());
        (0..self.plan.sinks().count()).map(problem).collect()
    }

    /// Whether every replica here has scrubbed its files of the keys that were purged by the frame `sequence`.
    pub fn are_scrubbed(&self, sequence: u64) -> bool {
        self.all().all(|it| it.view.scrubbed_until.load(Ordering::Acquire) >= sequence)
    }

    /// A clock that no event still to be applied is older than. Only replicas that share the router's
    /// tail can tell. For the others, a key expires with the tick that says so.
    pub fn settled_clock(&self) -> Option<Millis> {
        Some(self.router.get()?.upgrade()?.settled_clock())
    }

    /// Says that they will change no more. If the job goes on, that is in another set.
    pub fn stop(&self) {
        self.has_stopped.store(true, Ordering::Release);
        self.decoding.stop();
        self.wake_watchers();
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Acquire)
    }

    /// Makes every watcher look at the job again.
    pub fn wake_watchers(&self) {
        self.watchers.iter().for_each(|watchers| watchers.wake_all());
    }
}
