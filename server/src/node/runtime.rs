//! The running parts of one job: its log, its partitions and its router.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::JobId;
use tokio::sync::{Semaphore, SetOnce};

use super::Resources;
use crate::catalog::{JobDirectory, JobEntry};
use crate::disk::DiskError;
use crate::job::Plan;
use crate::log::{self, Ended, Log};
use crate::router::{self, Router, Stop};
use crate::store::Store;
use crate::task::{HOME, Release, Restored, Schedule, View};
use crate::time::Millis;

/// How many requests may be routing into one job at once. Each takes a thread.
const MAX_PUSHES: usize = 32;

pub struct Runtime {
    pub id: JobId,
    pub incarnation: u64,
    created_at: Millis,
    pub plan: Arc<Plan>,
    pub log: Log,
    /// By partition.
    pub views: Vec<Arc<View>>,
    /// Set once the log is replayed, since only then are the marks known.
    pub router: SetOnce<Router>,
    pub pushes: Arc<Semaphore>,
    /// What the source is waiting for.
    pub condition: Mutex<Option<String>>,
    /// The router's thread, unless the job is cancelled.
    ingest: Mutex<Option<(Arc<Stop>, JoinHandle<()>)>>,
    resources: Arc<Resources>,
}

impl Runtime {
    /// Makes the files of a new job.
    pub fn create(
        resources: &Resources,
        directory: &JobDirectory,
        entry: &JobEntry,
        plan: &Plan,
    ) -> Result<(), DiskError> {
        Log::create(&directory.log(), entry.incarnation)?;
        for index in 0..plan.partitions {
            crate::disk::create_directory(&directory.partition(index))?;
            Store::create(&resources.engine, &directory.partition(index))?;
        }
        Ok(())
    }

    /// Restores the partitions and starts their replay. Ingest waits for [`Self::start_ingest`].
    pub fn open(
        resources: &Arc<Resources>,
        directory: &JobDirectory,
        entry: &JobEntry,
        plan: Arc<Plan>,
    ) -> Result<Arc<Self>, DiskError> {
        let Resources { settings, engine, tasks } = &**resources;
        let restore =
            |index| Restored::new(&plan, Store::open(engine, &directory.partition(index))?);
        let restored = (0..plan.partitions).map(restore).collect::<Result<Vec<_>, _>>()?;
        let views: Vec<_> = restored.iter().map(|partition| partition.view.clone()).collect();
        let owners: Vec<_> = restored.iter().map(|_| tasks.assign()).collect();

        let config = log::Config {
            directory: directory.log(),
            incarnation: entry.incarnation,
            segment_bytes: settings.segment_bytes(),
            max_lag_bytes: settings.max_lag_bytes(),
        };
        let checkpointed = views.iter().map(|view| view.ledger.lock().sequence).collect();
        // Partitions are dealt out in turn, so the first ones name every owner.
        let readers =
            owners.iter().take(settings.threads).map(|owner| owner.thread.clone()).collect();
        let log = Log::open(config, checkpointed, readers)?;

        let shares: Vec<_> = owners.iter().map(|_| tasks.memory_share()).collect();
        for (index, ((partition, owner), memory)) in
            (0..).zip(restored.into_iter().zip(owners).zip(shares))
        {
            let schedule = Schedule::new(settings.max_log_bytes, index, plan.partitions);
            owner.adopt(partition.attach(entry.id, index, log.tail.clone(), schedule, memory));
        }
        Ok(Arc::new(Self {
            id: entry.id,
            incarnation: entry.incarnation,
            created_at: entry.created_at,
            plan,
            log,
            views,
            router: SetOnce::new(),
            pushes: Arc::new(Semaphore::new(MAX_PUSHES)),
            condition: Mutex::default(),
            ingest: Mutex::default(),
            resources: resources.clone(),
        }))
    }

    /// Why the job has stopped by itself, if it has.
    pub fn failure(&self) -> Option<String> {
        self.log.tail.progress(|log| match &log.ended {
            Some(Ended::Failed(reason)) => Some(reason.clone()),
            _ => None,
        })
    }

    pub fn start_ingest(self: &Arc<Self>) {
        if let Some(router) = self.router.get() {
            router.set_cancelled(false);
        }
        let (runtime, stop) = (self.clone(), Arc::new(Stop::default()));
        let thread = thread::Builder::new().name("router".into()).spawn({
            let stop = stop.clone();
            move || runtime.route(&stop)
        });
        match thread {
            Ok(thread) => *self.ingest.lock() = Some((stop, thread)),
            Err(error) => self.fail(format!("cannot start its router: {error}")),
        }
    }

    /// Once this returns, nothing more is appended to the log.
    pub fn stop_ingest(&self) {
        let ingest = self.ingest.lock().take();
        if let Some((stop, thread)) = ingest {
            stop.set();
            let _ = thread.join();
        }
        if let Some(router) = self.router.get() {
            router.set_cancelled(true);
        }
        *self.condition.lock() = None;
    }

    pub fn stop(&self, how: Release) {
        // First, so that senders hear that the job is stopping and not that it is cancelled.
        self.log.close();
        self.stop_ingest();
        self.resources.tasks.release(self.id, how);
    }

    fn route(&self, stop: &Stop) {
        loop {
            match self
                .log
                .tail
                .block_until(Duration::from_millis(100), |log| log.all_have_replayed())
            {
                Ok(true) => break,
                Ok(false) if !stop.sleep(Duration::ZERO) => {}
                _ => return,
            }
        }
        let home = &self.views[HOME as usize];
        let ledger = home.ledger.lock().clone();
        if !self.router.initialized() {
            let start = router::Start {
                marks: ledger.marks,
                clock: ledger.clock,
                receipts: home.receipts.clone(),
            };
            let (settings, log) = (&self.resources.settings, self.log.tail.clone());
            let router =
                Router::new(self.plan.clone(), settings.limits, log, settings.reserve(), start);
            let _ = self.router.set(router);
        }
        if let Some(router) = self.router.get().filter(|_| !ledger.source_has_ended)
            && let Err(error) =
                router.pull(self.created_at, stop, |condition| *self.condition.lock() = condition)
        {
            self.fail(error.to_string());
        }
    }

    fn fail(&self, reason: String) {
        tracing::error!(job = self.plan.name, "{}", crate::text::printable(&reason));
        self.log.tail.end(Ended::Failed(reason));
    }
}
