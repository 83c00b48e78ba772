//! One run of a job, from a start to a crash: the real router, log and partitions, with no threads.

use std::io::{BufReader, Cursor};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qstate_proto::wire::Content;

use crate::catalog::JobDirectory;
use crate::disk::Reserve;
use crate::exec::simulated::{self, Turns, Work};
use crate::format::Limits;
use crate::job::{Plan, Schema};
use crate::log::{Appender, Ended, Failure, Feeds, FileLog, JobLog, Progress, ResumePoint, Tail};
use crate::meter::Stages;
use crate::router::{Bounds, Inlets, Push, Pushed, Router, Start, Upload};
use crate::state::apply_additions;
use crate::store::{Engine, Store};
use crate::task::{HOME, Ledger, Partition, Pool, Restored, Schedule, View, Wiring};
use crate::time;

const INCARNATION: u64 = 1;
const LIMITS: Limits = Limits::SMALL;

/// What outlasts a crash.
pub struct Site {
    pub plan: Arc<Plan>,
    pub directory: JobDirectory,
    pub max_log_bytes: usize,
    pub hot_bytes: usize,
    engine: Engine,
}

impl Site {
    pub fn create(plan: Plan, directory: &Path, max_log_bytes: usize, hot_bytes: usize) -> Self {
        let (directory, engine) =
            (JobDirectory(directory.into()), Engine::new(1 << 20, 1, apply_additions));
        FileLog::new(directory.log(), INCARNATION, 0, Vec::new()).create().unwrap();
        for index in 0..plan.partitions {
            Store::create(&engine, &directory.partition(index)).unwrap();
        }
        Self { plan: Arc::new(plan), directory, max_log_bytes, hot_bytes, engine }
    }
}

pub struct Machine {
    pub tail: Arc<Tail>,
    /// Set once the log is replayed.
    pub router: Option<Router>,
    appender: Turns,
    partitions: Vec<Partition>,
    views: Vec<Arc<View>>,
    pub pool: Pool,
    site: Arc<Site>,
}

impl Machine {
    pub fn start(site: &Arc<Site>) -> Result<Self, Failure> {
        let (plan, schema) = (&site.plan, Schema::new(&site.plan));
        let restore = |index| {
            Restored::new(
                plan.clone(),
                &schema,
                Store::open(&site.engine, &site.directory.partition(index))?,
            )
        };
        let restored = (0..plan.partitions).map(restore).collect::<Result<Vec<_>, _>>()?;
        let views = Vec::from_iter(restored.iter().map(|it| it.view.clone()));
        let checkpointed = Vec::from_iter(views.iter().map(|it| it.ledger.lock().sequence));

        // With one thread, waiting for room in the log would be for ever.
        let (max_lag_bytes, segment_bytes) = (usize::MAX, site.max_log_bytes as u64 / 8);
        let stages = Stages::new(Duration::from_secs(1), &vec![0; views.len()], plan.states.len());
        let tail = Arc::new(Tail::new(checkpointed.clone(), max_lag_bytes, Vec::new(), stages));
        let after = ResumePoint { sequence: *checkpointed.iter().min().unwrap(), next_offset: 0 };
        let log =
            Arc::new(FileLog::new(site.directory.log(), INCARNATION, segment_bytes, checkpointed));
        simulated::started();
        Appender::start(tail.clone(), log.clone(), log.take_over(Box::new(|| true)).unwrap())
            .unwrap();
        let appender = last_worker();
        Feeds::new(plan.name.clone(), log).start(HOME, after, tail.clone()).unwrap().join();
        check(&tail)?;

        let pool = Pool::start(0, site.hot_bytes).unwrap();
        let attach = |(index, partition): (u32, Restored)| {
            partition.attach(Wiring {
                job: 1.into(),
                index,
                log: tail.clone(),
                lane: index,
                schedule: Schedule::new(site.max_log_bytes, index, plan.partitions),
                memory: pool.memory_share(),
                rollups: crate::state::Rollups::new(1 << 20),
                watchers: plan.states.iter().map(|_| Arc::default()).collect(),
            })
        };
        let partitions = (0..).zip(restored).map(attach).collect();
        Ok(Self { tail, router: None, appender, partitions, views, pool, site: site.clone() })
    }

    /// Makes the router if the log has just been replayed, and says whether it did.
    pub fn take_over(&mut self) -> bool {
        if self.router.is_some() || !self.tail.progress(Progress::all_have_replayed) {
            return false;
        }
        let (ledger, receipts) = (self.ledger(HOME), self.views[HOME as usize].receipts.clone());
        let (revision, clock, marks) =
            (ledger.schema.revision, ledger.clock(), vec![ledger.streams[0].marks.clone()]);
        let start =
            Start { revision, marks, clock, receipts, outboxes: Vec::new(), edges: Vec::new() };
        let reserve = Reserve { directory: self.site.directory.0.clone(), min_free_bytes: 0 };
        let bounds = Bounds { reserve, max_outbox_bytes: u64::MAX };
        let inlets = Inlets::new(self.site.plan.clone(), LIMITS, usize::MAX);
        let router = Router::new(inlets.into(), self.tail.clone(), bounds, start);
        self.tail.serve_from(0);
        self.router = Some(router);
        true
    }

    /// The body arrives `piece_bytes` at a time, so that it can take several frames.
    pub fn post(&self, request: u128, body: String, piece_bytes: usize) -> Pushed {
        let push = Push {
            is_decoded: false,
            source: None,
            name: "post".into(),
            format: None,
            live: Some(Box::new(|| false)),
            request: Some(request),
            spool: Reserve { directory: self.site.directory.0.clone(), min_free_bytes: 0 },
        };
        let mut upload =
            Upload::new(push, BufReader::with_capacity(piece_bytes, Cursor::new(body))).unwrap();
        let router = self.router.as_ref().expect("a post waits for the replay");
        router.push(&mut upload, Instant::now()).unwrap().expect("the router is not held")
    }

    /// Lets the log's thread make one group durable, as if it had woken after `most` frames.
    pub fn step_log(&mut self, most: u64) -> Result<(), Failure> {
        let _paused = self.tail.pause_within(most);
        self.appender.take();
        check(&self.tail)
    }

    /// Gives a partition one turn, and says whether it had work.
    pub fn step_partition(&mut self, index: u32) -> Result<bool, Failure> {
        Ok(self.partitions[index as usize].step()?)
    }

    pub fn ledger(&self, partition: u32) -> Ledger {
        self.views[partition as usize].ledger.lock().clone()
    }

    pub fn read(&self, partition: u32, state: usize, key: &str) -> Option<Content> {
        let state = &self.views[partition as usize].states[state];
        state.get(key, time::now).unwrap().entry.map(|it| it.content)
    }
}

/// The worker that has just been started.
fn last_worker() -> Turns {
    let Some(Work::Worker(_, turns)) = simulated::started().pop() else { panic!("no worker") };
    turns
}

fn check(tail: &Tail) -> Result<(), Failure> {
    match tail.progress(|log| log.ended.clone()) {
        Some(Ended::Failed(failure)) => Err(failure),
        _ => Ok(()),
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.partitions.drain(..).for_each(Partition::abandon);
    }
}
