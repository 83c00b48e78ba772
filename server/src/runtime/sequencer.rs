//! A job's sequencer: the one place that appends to its log. It runs beside the owner of the home
//! partition, since that has the marks and the receipts, and drives the sources, the stages and the clock.
//!
//! It must know how far every partition has come, to acknowledge posts and to bound the log's lead. A
//! partition is either *attached*, and applies the sequencer's own tail, or sends [reports](ProgressReport).

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use qstate_proto::ApiError;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SetOnce};

use super::dataflow::{Dataflow, Forwarder};
use super::decoding::OtherReaders;
use super::history::Backfill;
use super::peers::no_owner;
use super::replica::{Ownership, Replica};
use super::replicas::Replicas;
use super::sinks::{SinkLocks, start_sinks};
use super::workers;
use crate::error::{bad_request, not_ready};
use crate::exec::{self, Turn, Worker};
use crate::job::Takes;
use crate::log::{Appender, Ended, Failure, LogWriter, Progress, Tail, UnsentRefusals};
use crate::router::{self, Blocked, IngestGate, Router, SourceStatus, Stop, Ticker};
use crate::source::Source;
use crate::state::{Outbox, SinkBacklog};
use crate::task::View;
use crate::time::Millis;
use crate::units::Size;

/// How many requests may be routing into one job at once. Each takes a thread.
const MAX_PUSHES: usize = 32;
const MAX_STREAMS: usize = 16;
/// How long a stop waits for sinks, so that a restart does not send the same again.
const DRAIN_WAIT: Duration = Duration::from_secs(2);
const STAGE_WAIT: Duration = Duration::from_secs(10);
/// How often a source that waits for the replay looks whether it should stop.
const STOP_POLL: Duration = Duration::from_millis(100);

pub struct Sequencer {
    pub replicas: Arc<Replicas>,
    pub tail: Arc<Tail>,
    /// Set once the log is replayed, since only then are the marks known.
    pub router: SetOnce<Arc<Router>>,
    pub pushes: Arc<Semaphore>,
    pub streams: Arc<Semaphore>,
    /// By source.
    pub source_status: Mutex<Vec<SourceStatus>>,
    pub dataflow: Arc<Dataflow>,
    pub backfill: Backfill,
    /// The last frame of the posts that were answered before it was applied.
    pub acknowledged: AtomicU64,
    /// Purges take turns to scrub, since each would make the one before start again.
    pub scrubbing: tokio::sync::Mutex<()>,
    home: Arc<View>,
    ownership: Ownership,
    pub attached: Vec<Arc<Replica>>,
    appender: Worker,
    /// What the router's gate is, or is to be once there is a router.
    gate: Mutex<IngestGate>,
    /// The sources' threads, unless the job is cancelled. The job's other threads end with its tail.
    ingest: Mutex<Option<(Arc<Stop>, Vec<Worker>)>>,
    /// Those that no thread is reading.
    sources: Mutex<Sources>,
    sink_locks: SinkLocks,
    /// By partition: its last report.
    reported: Mutex<BTreeMap<u32, Reported>>,
}

/// Each by what its marks are places in, and which part of that it reads.
type Sources = BTreeMap<(String, String), Box<dyn Source>>;

/// What a sequencer passes to the one that follows it on the same node.
#[derive(Default)]
pub struct Carryover {
    /// They may hold connections, with input that would be lost if they were closed.
    sources: Sources,
    sink_locks: SinkLocks,
}

/// How far a partition has come, from its owner.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProgressReport {
    pub partition: u32,
    pub applied: u64,
    pub next_tick: Option<Millis>,
    /// By sink index.
    pub backlogs: Vec<SinkBacklog>,
    /// By sink index: how far it has been given the outbox.
    pub delivered: Vec<u64>,
    /// By edge index: the offsets of the changes that are yet to be forwarded.
    pub changes: Vec<Range<u64>>,
    /// Of the frames since the last report that the sequencer took.
    pub refusals: UnsentRefusals,
}

#[derive(Default)]
struct Reported {
    backlogs: Vec<SinkBacklog>,
    /// By sink index: the last delivery that is marked in the log.
    marked: BTreeMap<usize, u64>,
}

impl Sequencer {
    /// Starts to write what is appended to `tail`. The router is made once `home` has applied the whole
    /// log, and takes no records until [`Self::start_ingest`].
    pub fn start(
        replicas: Arc<Replicas>,
        home: &Replica,
        tail: Arc<Tail>,
        writer: Box<dyn LogWriter>,
        ownership: Ownership,
        carryover: Carryover,
    ) -> io::Result<Arc<Self>> {
        let attached = Vec::from_iter(replicas.all().filter(|it| Arc::ptr_eq(&it.tail, &tail)));
        let dataflow = Arc::new(Dataflow::new(&replicas.plan, attached.clone()));
        let this = Arc::new(Self {
            backfill: Backfill {
                replicas: replicas.clone(),
                tail: tail.clone(),
                home: home.view.clone(),
                flow: dataflow.clone(),
                progress: Default::default(),
            },
            dataflow,
            acknowledged: AtomicU64::new(0),
            source_status: Mutex::new(vec![SourceStatus::default(); replicas.plan.sources.len()]),
            appender: Appender::start(tail.clone(), replicas.log.clone(), writer)?,
            attached,
            home: home.view.clone(),
            ownership,
            replicas,
            tail,
            router: SetOnce::new(),
            pushes: Arc::new(Semaphore::new(MAX_PUSHES)),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            scrubbing: tokio::sync::Mutex::default(),
            gate: Mutex::new(IngestGate::Cancelled),
            ingest: Mutex::default(),
            sources: Mutex::new(carryover.sources),
            sink_locks: carryover.sink_locks,
            reported: Mutex::default(),
        });
        let (clock, mut ticker) = (this.clone(), Ticker::default());
        let mut keep_time = move |patience| match clock.router.get() {
            Some(router) => exec::until_error(ticker.turn(router, patience)),
            None => clock.open_router_after_replay(patience),
        };
        if keep_time(Duration::ZERO).is_continue() {
            this.spawn("clock", keep_time);
        }
        Ok(this)
    }

    /// Breaks if there is nothing further for the job's clock to do.
    fn open_router_after_replay(&self, patience: Duration) -> ControlFlow<()> {
        let needs_ticks = self.replicas.plan.needs_ticks();
        match self.tail.block_until(patience, Progress::all_have_replayed) {
            Ok(true) if self.open_router().is_ok() && needs_ticks => Continue(()),
            Ok(false) => Continue(()),
            _ => Break(()),
        }
    }

    fn open_router(&self) -> Result<(), Blocked> {
        let Replicas { plan, resources, decoding, .. } = &*self.replicas;
        let ledger = self.home.ledger.lock().clone();
        let start = router::Start {
            revision: ledger.schema.revision,
            marks: ledger.streams.iter().map(|it| it.marks.clone()).collect(),
            clock: ledger.clock(),
            edges: self.attached.iter().flat_map(|it| it.view.edges()).cloned().collect(),
            receipts: self.home.receipts.clone(),
            outboxes: self.attached_outboxes().cloned().collect(),
        };
        let (inlets, bounds) = (decoding.inlets.clone(), resources.settings.bounds());
        let router = Arc::new(Router::new(inlets, self.tail.clone(), bounds, start));
        (0..plan.sources.len())
            .filter(|it| self.has_ended(*it))
            .for_each(|stream| router.note_loaded(stream));
        let gate = self.gate.lock();
        router.set_gate(*gate);
        // The first tick does two things. Reads wait for it, so that nothing is seen that expired
        // while the job was down. And a report of it shows that its partition has all that came before.
        let needs_tick = plan.needs_ticks() || self.attached.is_empty();
        let serving_from = if needs_tick { router.tick()? } else { 0 };
        let _ = self.router.set(router.clone());
        drop(gate);
        if !self.attached.is_empty() {
            let _ = self.replicas.router.set(Arc::downgrade(&router));
        }
        self.tail.serve_from(serving_from);
        let Self { replicas, attached, sink_locks, .. } = self;
        start_sinks(replicas, attached, &Ownership::Permanent, router.clone(), sink_locks);
        if !plan.stages.is_empty() {
            self.start_forwarder(router);
        }
        Ok(())
    }

    fn start_forwarder(&self, router: Arc<Router>) {
        let (job, tail) = (self.replicas.plan.name.clone(), self.tail.clone());
        let forwarder = Forwarder::new(
            self.replicas.clone(),
            router,
            tail.clone(),
            self.home.clone(),
            self.dataflow.clone(),
        );
        let run = async move {
            if AssertUnwindSafe(forwarder.run()).catch_unwind().await.is_err() {
                workers::fail(&job, &tail, exec::BUG);
            }
        };
        if let Err(error) = self.replicas.resources.waiter.spawn("forwarder", run) {
            workers::fail(
                &self.replicas.plan.name,
                &self.tail,
                format!("cannot start its forwarder: {error}"),
            );
        }
    }

    /// Takes the reports of partitions that are not attached.
    pub fn take_reports(&self, reports: &[ProgressReport]) -> Result<(), ApiError> {
        let plan = &self.replicas.plan;
        let router = self.router.get().ok_or_else(|| no_owner("the sequencer is starting"))?;
        if reports.iter().any(|it| it.partition >= plan.partitions) {
            return Err(bad_request("the job has no such partition"));
        }
        let (mut reported, mut deliveries) = (self.reported.lock(), BTreeMap::new());
        for report @ ProgressReport { partition, .. } in reports {
            let own = reported.entry(*partition).or_default();
            own.backlogs.clone_from(&report.backlogs);
            for (sink, &offset) in report.delivered.iter().enumerate().take(plan.sinks().count()) {
                if offset > 0 && own.marked.insert(sink, offset) != Some(offset) {
                    let none = || vec![0; plan.partitions as usize];
                    deliveries.entry(sink).or_insert_with(none)[*partition as usize] = offset;
                }
            }
            self.tail.feedback.hear(*partition, report.applied, &report.refusals);
        }
        for (sink, offsets) in deliveries {
            router.mark_delivered(sink, offsets).map_err(|it| no_owner(it.to_string()))?;
        }
        let total: SinkBacklog = reported.values().flat_map(|it| &it.backlogs).copied().sum();
        let changes = self.dataflow.hear(reports.iter().map(|it| (it.partition, &*it.changes)));
        router.set_pending_elsewhere(total.bytes, changes);
        self.tail.reached(reports.iter().map(|it| (it.partition, it.applied, it.next_tick)));
        Ok(())
    }

    /// For an answer that rests on no write of its own. One that has been replaced finds that out by writing, and
    /// until then its tail says nothing of what its successor has logged.
    pub fn check_is_current(&self) -> Result<(), ApiError> {
        if self.ownership.holds() {
            Ok(())
        } else {
            Err(no_owner("the sequencer's lease has lapsed"))
        }
    }

    /// Waits until every partition has applied the frame `sequence`.
    pub async fn applied(&self, sequence: u64) -> Result<(), Ended> {
        self.tail.wait_until(|log| log.applied_by_all() >= sequence).await
    }

    /// Waits until all that follows from the frames up to `sequence` has reached every state. Returns a frame that
    /// all partitions have applied, and by which it had.
    pub async fn settled(&self, sequence: u64) -> Result<u64, Ended> {
        if self.replicas.plan.stages.is_empty() {
            return self.applied(sequence).await.map(|()| sequence);
        }
        let mut settled = self.dataflow.settled.subscribe();
        tokio::select! {
            biased;
            Ok(by) = settled.wait_for(|it| it.through >= sequence).map(|it| it.map(|it| it.by)) => Ok(by),
            _ = self.tail.wait_until(|log| log.ended.is_some()) => {
                Err(self.tail.progress(|log| log.ended.clone()).unwrap_or(Ended::Closed))
            }
        }
    }

    /// Waits until `state` has all that is acknowledged, and all that its sources had at the start. It does not
    /// wait for `asker`, which is one of the job's own sources.
    pub async fn wait_for_lookups(
        &self,
        state: &str,
        asker: Option<usize>,
    ) -> Result<(), ApiError> {
        let plan = &self.replicas.plan;
        let index = plan
            .states
            .iter()
            .position(|it| it.name == state)
            .ok_or_else(|| not_ready("its job is being updated"))?;
        if plan.states[index].shadow_of.is_some() {
            return Err(not_ready("it is being backfilled"));
        }
        let router = self.router.get().ok_or_else(|| not_ready("its job is replaying its log"))?;
        let mut sequence = self.acknowledged.load(SeqCst);
        self.check_is_current()?;
        for source in plan
            .sources_of(index)
            .into_iter()
            .filter(|it| Some(*it) != asker)
            .map(|it| &plan.sources[it])
            .filter(|it| it.loads)
        {
            let loading = || not_ready(format!("{} is still loading", source.title()));
            sequence = sequence.max(router.loaded_at(source.stream).ok_or_else(loading)?);
        }
        // A stage that an update has added is filled by the first wave.
        let reached = if plan.states[index].takes == Takes::Edits {
            self.settled(sequence.max(1)).await.map(drop)
        } else {
            self.applied(sequence).await
        };
        reached.map_err(not_ready)
    }

    /// What all partitions have for the sink with this index, as far as it knows.
    pub fn sink_backlog(&self, sink: usize) -> SinkBacklog {
        let attached = self.attached.iter().flat_map(|it| it.view.outboxes().nth(sink));
        let reported = self.reported.lock();
        let reported = reported.values().filter_map(|it| it.backlogs.get(sink).copied());
        attached.map(|outbox| outbox.backlog()).chain(reported).sum()
    }

    fn attached_outboxes(&self) -> impl Iterator<Item = &Arc<Outbox>> {
        self.attached.iter().flat_map(|it| it.view.outboxes())
    }

    /// Why the job has stopped by itself, if it has.
    pub fn failure(&self) -> Option<Failure> {
        self.tail.progress(|log| match &log.ended {
            Some(Ended::Failed(failure)) => Some(failure.clone()),
            _ => None,
        })
    }

    /// What a post would be refused with now, if the job wants input and the disk is below `--min-free`.
    pub fn lack_of_disk(&self) -> Option<Blocked> {
        let reserve = self.replicas.resources.settings.bounds().reserve;
        let (free, needed) = (Size(reserve.shortfall()?), Size(reserve.min_free_bytes));
        let is_cancelled = *self.gate.lock() == IngestGate::Cancelled;
        let has_ended = self.home.ledger.lock().has_ended();
        let wants_input = !has_ended && !is_cancelled && self.failure().is_none();
        wants_input.then_some(Blocked::DiskFull { free, needed })
    }

    fn has_ended(&self, stream: usize) -> bool {
        self.home.ledger.lock().streams[stream].watermarks.moment.has_ended
    }

    fn set_gate(&self, gate: IngestGate) {
        let mut current = self.gate.lock();
        *current = gate;
        self.router.get().inspect(|router| router.set_gate(gate));
    }

    pub fn start_ingest(self: &Arc<Self>) {
        self.set_gate(IngestGate::Open);
        let (stop, sources) = (Arc::new(Stop::default()), self.replicas.plan.declared_sources());
        // One that no source goes on with is closed first, since a new one may need its port.
        self.sources
            .lock()
            .retain(|place, _| sources.iter().any(|it| it.source.medium_and_extent() == *place));
        // The one with no stream is the backfill.
        let start = |stream: Option<usize>| {
            let (this, stopped) = (self.clone(), stop.clone());
            self.spawn("router", move |patience: Duration| {
                match this.tail.block_until(patience.min(STOP_POLL), Progress::all_are_serving) {
                    Ok(true) => {
                        match (stream, this.router.get()) {
                            (Some(stream), _) => this.pull(stream, &stopped),
                            (None, Some(router)) if this.has_access() => {
                                this.backfill.run(router, &stopped)
                            }
                            _ => {}
                        }
                        Break(())
                    }
                    Ok(false) if !stopped.sleep(Duration::ZERO) => Continue(()),
                    _ => Break(()),
                }
            })
        };
        let backfill = self.replicas.plan.is_backfilling().then_some(None);
        let workers = (0..sources.len()).map(Some).chain(backfill).filter_map(start).collect();
        *self.ingest.lock() = Some((stop, workers));
    }

    /// The node may have been started again with fewer rights. That fails the job, and leaves its state readable.
    fn has_access(&self) -> bool {
        let Replicas { plan, access, .. } = &*self.replicas;
        let checked = access.iter().try_for_each(|access| plan.check_access(access));
        checked.map_err(|problem| workers::fail(&plan.name, &self.tail, problem)).is_ok()
    }

    /// Whether the job has shadows, and they have caught up.
    pub fn is_backfilled(&self) -> bool {
        self.backfill.progress.has_caught_up.load(SeqCst)
    }

    /// Gives the shadows all that the sources have given. It must follow [`Self::hold_input`], and blocks.
    pub fn finish_backfill(&self) -> Result<(), ApiError> {
        let router = self.router.get().ok_or_else(|| not_ready("the job is replaying its log"))?;
        self.backfill.finish(router).map_err(not_ready)
    }

    fn pull(&self, stream: usize, stop: &Stop) {
        let Replicas { job, plan, access, created_at, peers, decoding, .. } = &*self.replicas;
        let Some(router) =
            self.router.get().filter(|_| self.has_access() && !self.has_ended(stream))
        else {
            return;
        };
        let (source, report) =
            (&plan.sources[stream], |status| self.source_status.lock()[stream] = status);
        let place = source.source.medium_and_extent();
        let mut kept = self.sources.lock().remove(&place);
        let others =
            OtherReaders { job: *job, partitions: plan.partitions, peers: &**peers, decoding };
        let others = self.attached.is_empty().then_some(&others as _);
        match router.pull(stream, (*created_at, access.clone()), &mut kept, others, stop, &report) {
            Ok(()) => self.sources.lock().extend(kept.map(|it| (place, it))),
            Err(error) if source.name.is_empty() => workers::fail(&plan.name, &self.tail, error),
            Err(error) => {
                workers::fail(&plan.name, &self.tail, format!("{}: {error}", source.title()))
            }
        }
    }

    /// Once this returns, no more records are appended to the log. It blocks.
    pub fn stop_ingest(&self, why: IngestGate) {
        self.set_gate(why);
        self.join_sources();
        self.sources.lock().clear();
        self.source_status.lock().fill(SourceStatus::default());
    }

    fn join_sources(&self) {
        let ingest = self.ingest.lock().take();
        if let Some((stop, workers)) = ingest {
            stop.set();
            workers.iter().for_each(Worker::join);
        }
    }

    /// Stops the source, and lets no further post begin, for good. Returns the last frame with input.
    /// It blocks.
    pub fn hold_input(&self) -> u64 {
        // Before the gate shuts, so that what the source has read is still let in.
        self.join_sources();
        if let Some(router) = self.router.get() {
            router.hold();
            // What reads have hidden as expired must be gone, whatever the next settings are.
            if self.replicas.plan.needs_ticks() {
                let _ = router.tick();
            }
        }
        self.set_gate(IngestGate::Stopping);
        self.tail.progress(|log| log.appended)
    }

    /// Gives up what the next sequencer goes on with. It must follow [`Self::hold_input`].
    pub fn take_carryover(&self) -> Carryover {
        Carryover {
            sources: std::mem::take(&mut self.sources.lock()),
            sink_locks: self.sink_locks.clone(),
        }
    }

    /// Gives the stages a moment to take all changes, so that the posts which wait for that are answered. What
    /// is left stays in the edges' queues.
    pub async fn drain_stages(&self) {
        if !self.replicas.plan.stages.is_empty() {
            let _ = tokio::time::timeout(
                STAGE_WAIT,
                self.settled(self.tail.progress(|log| log.appended)),
            )
            .await;
        }
    }

    /// Gives the attached partitions' sinks a moment to take all output, unless one is failing. It blocks.
    pub fn drain_sinks(&self) {
        let outboxes = Vec::from_iter(self.attached_outboxes());
        if !outboxes.is_empty() && self.replicas.sink_problems().iter().all(Option::is_none) {
            let _ = self.tail.block_until(DRAIN_WAIT, |log| {
                log.applied_by_all() >= log.appended
                    && outboxes.iter().all(|it| it.pending_bytes() == 0)
            });
        }
    }

    /// Refuses new frames, and blocks until those that it has taken are durable, or lost.
    pub fn close(&self) {
        self.tail.end(Ended::Closed);
        self.appender.join();
    }

    fn spawn(&self, name: &'static str, turn: impl Turn) -> Option<Worker> {
        workers::spawn(&self.replicas.plan.name, &self.tail, name, turn)
    }
}
