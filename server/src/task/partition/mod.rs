//! A partition: a deterministic fold over its part of a job's log. One task owns it.

mod purge;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::JobId;

use super::budget::Share;
use super::convert::convert;
use super::cut::{self, Slice};
use super::gauges::{Checkpoint, Gauges};
use super::ledger::{KeptReject, Ledger};
use super::schedule::{RETRY_AFTER, Schedule};
use crate::disk::DiskError;
use crate::job::{Plan, Schema};
use crate::log::{
    Failure, Frame, MAX_LINE_ERRORS, Origin, Payload, Point, Progress, Records, Refusals,
    RefusedLine, Tail, Times,
};
use crate::meter::{Activity, ActivityTimer};
use crate::operator::{Flow, FrameContext, Operators, Outcomes};
use crate::state::{Outbox, Receipts, Rollups, State, WARM_STEP_BYTES, Watchers};
use crate::store::{ReadError, Scrub, Store, keys};
use crate::time::{Millis, instant};

/// Filling a share of memory after a crash takes at least this many steps, with frames between them.
const WARM_STEPS: usize = 16;

/// The partition that also keeps what belongs to the whole job: receipts and the router's rejects.
pub const HOME: u32 = 0;

/// What other threads may see of a partition.
pub struct View {
    /// By state index.
    pub states: Vec<Arc<State>>,

    pub ledger: Mutex<Ledger>,
    pub receipts: Arc<Receipts>,
    pub gauges: Mutex<Gauges>,
    pub cuts: cut::Orders,
    /// Its store has the log up to this frame, and no file of it has a key that was purged by then.
    pub scrubbed_until: AtomicU64,
}

impl View {
    /// By sink index.
    pub fn outboxes(&self) -> impl Iterator<Item = &Arc<Outbox>> {
        self.states.iter().flat_map(|state| &state.outboxes)
    }

    /// By edge index: the changes that this partition has made, and that are yet to be forwarded.
    pub fn edges(&self) -> impl Iterator<Item = &Arc<Outbox>> {
        self.states.iter().flat_map(|state| &state.edges)
    }
}

/// A partition as of its last checkpoint, before it has a log.
pub struct Restored {
    store: Store,
    plan: Arc<Plan>,
    operators: Operators,
    pub view: Arc<View>,
    cuts: cut::Waiting,
}

impl Restored {
    /// Converts the store first, if it is in another schema than `schema`, which `plan` must fit.
    pub fn new(plan: Arc<Plan>, schema: &Schema, mut store: Store) -> Result<Self, DiskError> {
        let mut ledger = Ledger::load(&store)?.unwrap_or_else(|| Ledger::new(schema));
        if ledger.schema != *schema {
            convert(&mut ledger, &plan, schema, &store)?;
        }
        ledger.follow(&plan);
        store.note_dropped_states(schema.dropped_ids());
        let stored = store.snapshot();
        let operators =
            Operators::restore(&ledger.plans(&plan), &schema.ids(), &ledger.moments(), &stored);
        let operators = operators.map_err(|error| store.blame(error))?;
        let states = operators.states();
        let (receipts, (orders, cuts)) = (Arc::new(Receipts::new(stored)), cut::channel());
        let gauges = Mutex::new(Gauges::restored(store.directory(), &ledger));
        let scrubbed_until = AtomicU64::new(if ledger.must_scrub { 0 } else { ledger.sequence });
        let view = View {
            states,
            ledger: Mutex::new(ledger),
            receipts,
            gauges,
            cuts: orders,
            scrubbed_until,
        };
        Ok(Self { store, plan, operators, view: Arc::new(view), cuts })
    }

    pub fn attach(self, wiring: Wiring) -> Partition {
        let Self { store, plan, operators, view, cuts } = self;
        view.states.iter().for_each(|state| state.rollups.attach(&wiring.rollups));
        let scrub = view.ledger.lock().must_scrub.then(|| Scrub::of(&store));
        Partition {
            scrub,
            is_purge_prepared: false,
            store,
            plan,
            operators,
            view,
            wiring,
            cuts,
            has_applied: false,
            refusals: Refusals::default(),
            stall: None,
        }
    }
}

/// What a partition is given to run with.
pub struct Wiring {
    pub job: JobId,
    pub index: u32,
    pub log: Arc<Tail>,
    /// Which of the log's readers it is.
    pub lane: u32,
    pub schedule: Schedule,
    pub memory: Share,
    pub rollups: Arc<Rollups>,
    /// By state index.
    pub watchers: Vec<Arc<Watchers>>,
}

/// What is left of a partition that has been handed over.
pub struct Released {
    pub index: u32,
    pub store: Store,
    /// The store has all that was applied. Only a full disk prevents that.
    pub is_saved: bool,
}

pub struct Partition {
    store: Store,
    plan: Arc<Plan>,
    operators: Operators,
    view: Arc<View>,
    pub wiring: Wiring,
    cuts: cut::Waiting,
    has_applied: bool,
    /// Of the frame that is being applied, if it was posted.
    refusals: Refusals,
    /// While it waits for a checkpoint that it cannot go on without.
    stall: Option<ActivityTimer>,
    scrub: Option<Scrub>,
    /// The next frame purges a key, and all that must come before that is done.
    is_purge_prepared: bool,
}

impl Partition {
    /// Opens the job's process functions. It comes first, on the task's own thread.
    pub fn open(&mut self) -> Result<(), Failure> {
        let opened = self.operators.open_functions();
        opened.map_err(|fault| Failure::new(format!("cannot open a process function: {fault}")))
    }

    /// Does one bounded piece of work, and says whether there was any.
    pub fn step(&mut self) -> Result<bool, DiskError> {
        self.store.reclaim();
        self.scrub_further()?;
        let must_evict = self.wiring.memory.is_excessive();
        if must_evict || self.wiring.schedule.is_due() {
            let Some(obstacle) = self.try_checkpoint()? else {
                self.stall = None;
                if must_evict {
                    let _evicting = self.begin(Activity::Checkpointing);
                    self.operators.evict();
                }
                self.account_memory();
                return Ok(true);
            };
            // Going on would break a bound. Waiting instead becomes back pressure.
            if must_evict || self.wiring.schedule.is_log_full() {
                self.stall = Some(self.begin(obstacle));
                return Ok(false);
            }
        }
        self.stall = None;
        let is_replaying =
            self.operators.is_warming() && !self.wiring.log.progress(Progress::all_have_replayed);
        let has_warmed = self.warm_further(is_replaying)?;
        // The next frame of a replay waits until the scan has caught up with the reads.
        if has_warmed && is_replaying {
            return Ok(true);
        }
        Ok(self.apply_next()?.is_some() || has_warmed)
    }

    /// How long the task may sleep if nothing wakes it.
    pub fn max_sleep(&self) -> Option<Duration> {
        let has_chores =
            self.store.holds_garbage() || self.operators.is_warming() || self.scrub.is_some();
        if has_chores { Some(RETRY_AFTER) } else { self.wiring.schedule.max_sleep() }
    }

    /// Applies what the closed log still has, and checkpoints. A frame with many timers to fire is
    /// left for the next start.
    pub fn close(&mut self) -> Result<(), DiskError> {
        while matches!(self.apply_within_memory()?, Some(Flow::Done | Flow::PausedForMemory)) {}
        self.checkpoint()
    }

    /// Applies all that the closed log still has, and checkpoints unless the disk is full.
    pub fn drain(&mut self) -> Result<(), DiskError> {
        while self.apply_within_memory()?.is_some() {}
        self.checkpoint_if_room().map(drop)
    }

    /// For a partition that is stopping, and so cannot wait for compaction or for room on the disk.
    fn apply_within_memory(&mut self) -> Result<Option<Flow>, DiskError> {
        if self.wiring.memory.is_excessive() && self.checkpoint_if_room()? {
            self.operators.evict();
            self.account_memory();
        }
        self.apply_next()
    }

    /// Says whether the disk had room.
    fn checkpoint_if_room(&mut self) -> Result<bool, DiskError> {
        match self.checkpoint() {
            Err(error) if error.is_disk_full() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// It must follow [`Self::drain`].
    pub fn hand_over(self) -> Released {
        let is_saved = !self.wiring.schedule.has_unsaved_frames();
        Released { index: self.wiring.index, store: self.store, is_saved }
    }

    /// Lets go of the store's files without a checkpoint.
    pub fn abandon(self) {
        self.store.halt();
    }

    /// Stops the whole job, which cannot go on without this partition.
    pub fn fail(self, failure: Failure) {
        let Wiring { job, index, log, .. } = &self.wiring;
        tracing::error!(%job, partition = index, "{failure}");
        log.fail(Failure { reason: format!("partition {index}: {failure}"), ..failure });
        self.abandon();
    }

    /// `None` if there is no frame to apply.
    fn apply_next(&mut self) -> Result<Option<Flow>, DiskError> {
        let frame = self.wiring.log.next_for(self.wiring.lane);
        // In this order, since a cut is asked for before the frame after it can be had.
        self.serve_cuts()?;
        let Some(frame) = frame else { return Ok(None) };
        if frame.head.revision != self.view.ledger.lock().schema.revision {
            let problem =
                "its log was written by another version of the job than the catalog describes";
            return Err(DiskError::damaged(self.store.directory(), problem));
        }
        if !self.prepare_purge(&frame)? {
            return Ok(None);
        }
        let _working = self.begin(Activity::Working);
        let is_first = !std::mem::replace(&mut self.has_applied, true);
        if is_first && !self.wiring.log.progress(|log| log.has_replayed(self.wiring.lane)) {
            self.operators.begin_warming(self.wiring.memory.fair_bytes());
        }
        let began = instant();
        let flow = self.apply(&frame).map_err(|error| self.store.blame(error))?;
        self.account_memory();
        if flow == Flow::Done {
            self.wiring.log.applied(self.wiring.lane, self.next_tick());
        }
        let log_bytes = if flow == Flow::Done { frame.weight_bytes() } else { 0 };
        self.wiring.schedule.applied(log_bytes, began);
        self.view.gauges.lock().checkpoint_due = self.wiring.schedule.deadline();
        Ok(Some(flow))
    }

    fn serve_cuts(&mut self) -> Result<(), DiskError> {
        while let Some(order) = self.cuts.due(|| self.view.ledger.lock().sequence) {
            let frozen = match self.checkpoint() {
                Ok(()) => self.store.freeze(&order.directory),
                Err(error) if error.is_disk_full() => Err(error),
                Err(error) => return Err(error),
            };
            self.account_memory();
            let ledger = self.view.ledger.lock().clone();
            let _ = order.reply.send(frozen.map(|store| Slice { ledger, store }));
        }
        Ok(())
    }

    fn next_tick(&self) -> Option<Millis> {
        let ledger = self.view.ledger.lock();
        let sources = self.plan.sources.iter().zip(&ledger.streams);
        let idleness =
            sources.filter_map(|(source, it)| it.watermarks.due(source.watermark_rule()?));
        self.operators.next_tick().into_iter().chain(idleness).min()
    }

    /// Says whether there was anything to do.
    fn warm_further(&mut self, is_replaying: bool) -> Result<bool, DiskError> {
        if !self.operators.is_warming() {
            return Ok(false);
        }
        let _working = self.begin(Activity::Working);
        let step_bytes = WARM_STEP_BYTES.min(self.wiring.memory.fair_bytes() / WARM_STEPS);
        let warmed = self.operators.warm_further(step_bytes, is_replaying);
        self.account_memory();
        warmed.map_err(|error| self.store.blame(error))
    }

    /// Applies a frame, or the next part of one that makes many timers due or takes much memory.
    fn apply(&mut self, frame: &Frame) -> Result<Flow, ReadError> {
        let (records, mut ledger) = (frame.records(), self.view.ledger.lock());
        let Some(first_new_record) =
            records.map_or(Some(0), |it| ledger.streams[it.stream].first_new_record(it))
        else {
            ledger.pass(frame);
            return Ok(Flow::Done);
        };
        let horizons = ledger.horizons(&self.plan, frame);
        let context = FrameContext {
            is_version_1: records.is_some_and(|it| it.times == Times::Version1),
            start: Point::after(ledger.sequence),
            start_clock: ledger.clock(),
            first_new_record,
        };
        let (mut within, mut outcomes) = (ledger.within, Outcomes::new(ledger.states.len()));
        let sequence = ledger.sequence + 1;
        drop(ledger);

        let sections = records.into_iter().flat_map(|records| records.sections(self.wiring.index));
        let flow =
            self.operators.apply(sections, &context, &horizons, &mut within, &mut outcomes)?;
        if let (Flow::Done, Some(erasure)) = (flow, self.own_erasure(frame)) {
            self.operators.erase(
                erasure,
                self.plan.group_of(erasure.state.into()),
                context.start.plus_events(1),
                &mut outcomes,
            )?;
        }
        self.operators.report_changes(&self.wiring.watchers);
        if let Some(posted) = records.filter(|it| matches!(it.origin, Origin::Posted(_))) {
            self.add_refusals(posted, &mut outcomes);
            if flow == Flow::Done && !self.refusals.uncounted.is_empty() {
                self.wiring.log.feedback.tell(sequence, std::mem::take(&mut self.refusals));
            }
        }
        let of_event = |refused| KeptReject::of_event(sequence, frame, refused);
        let mut rejects: Vec<_> = outcomes.refused.into_iter().map(of_event).collect();
        if flow == Flow::Done {
            self.take_marks(frame, horizons[0].after.clock);
            let own = records.filter(|_| self.wiring.index == HOME).into_iter();
            let new = own.flat_map(|it| &it.refused).filter(|it| it.record >= first_new_record);
            rejects.extend(new.map(|it| KeptReject::of_record(sequence, frame, it.clone())));
        }
        rejects.sort_by_key(KeptReject::order);

        let mut ledger = self.view.ledger.lock();
        ledger.states.iter_mut().zip(outcomes.counts).for_each(|(counts, more)| counts.add(more));
        rejects.into_iter().for_each(|reject| ledger.keep(reject));
        ledger.within = within;
        if flow == Flow::Done {
            ledger.advance(&self.plan, frame);
            ledger.pass(frame);
            drop(ledger);
            self.go_on_with_purge(frame);
        }
        Ok(flow)
    }

    /// Gathers what was not counted of a posted frame. Its sender is told once all of it is applied.
    fn add_refusals(&mut self, records: &Records, outcomes: &mut Outcomes) {
        if !outcomes.uncounted.is_empty() {
            let lines = outcomes.refused.iter().filter_map(|it| {
                let line = records.lines.of(it.record?);
                Some(RefusedLine { line, state: it.state, reason: it.reason.clone() })
            });
            let (lines, uncounted) = (lines.collect(), std::mem::take(&mut outcomes.uncounted));
            self.refusals.add(&Refusals { uncounted, lines }, MAX_LINE_ERRORS);
        }
    }

    /// Takes a frame's receipt, its delivery mark, or the changes that it has forwarded.
    fn take_marks(&self, frame: &Frame, clock: Millis) {
        let index = self.wiring.index;
        match &frame.payload {
            Payload::Records(records) if let Origin::Forwarded(it) = &records.origin => {
                self.view.states[it.state].edges[it.edge].delivered(it.offsets[index as usize]);
            }
            Payload::Records(records) if index == HOME => {
                if let Origin::Posted(Some(receipt)) = records.origin {
                    self.view.receipts.add(receipt, clock);
                }
            }
            Payload::Delivered(delivery) => {
                let [state, sink] = delivery.sink();
                let outbox = self.view.states[state].outboxes.get(sink);
                outbox.inspect(|it| it.delivered(delivery.offsets[index as usize]));
            }
            _ => {}
        }
    }

    /// Checkpoints, or says what is in the way: compaction that is behind, or a full disk.
    fn try_checkpoint(&mut self) -> Result<Option<Activity>, DiskError> {
        if let Some(obstacle) = self.wiring.schedule.postponed_for() {
            return Ok(Some(obstacle));
        }
        let obstacle = if self.wiring.schedule.has_unsaved_frames() && self.store.is_congested() {
            Activity::Compaction
        } else {
            match self.checkpoint() {
                // A job that fails for lack of room is opened again by its node.
                Err(error) if error.is_disk_full() && !self.store.must_be_reopened() => {
                    tracing::debug!("{error}");
                    Activity::DiskFull
                }
                outcome => return outcome.map(|()| None),
            }
        };
        self.wiring.schedule.postpone(obstacle);
        Ok(Some(obstacle))
    }

    fn checkpoint(&mut self) -> Result<(), DiskError> {
        if !self.wiring.schedule.has_unsaved_frames() {
            return Ok(());
        }
        let (began, _checkpointing) = (instant(), self.begin(Activity::Checkpointing));
        let ledger = self.view.ledger.lock().clone();
        let clock = ledger.clock().max(0);
        self.store.checkpoint(|writer| {
            writer.put(keys::LEDGER, &ledger.encode())?;
            if self.wiring.index == HOME {
                self.view.receipts.save(clock, writer)?;
            }
            self.operators.save(writer)
        })?;
        let stored = self.store.snapshot();
        self.operators.saved(&stored).map_err(|error| self.store.blame(error))?;
        self.view.receipts.saved(clock, stored);
        self.store.note_deleted_keys();
        self.note_checkpoint_for_purge(&ledger);
        self.wiring.log.checkpointed(self.wiring.lane, ledger.sequence);
        self.wiring.schedule.checkpointed(began);
        let took = instant() - began;
        let bytes = self.store.last_checkpoint_bytes();
        let noted = Checkpoint::note(self.store.directory(), ledger.sequence, took, bytes);
        self.view.gauges.lock().checkpointed(noted);
        tracing::debug!(job = %self.wiring.job, partition = self.wiring.index, ?took, "checkpoint");
        Ok(())
    }

    fn account_memory(&mut self) {
        let bytes = self.operators.memory_bytes() + self.view.receipts.memory_bytes();
        self.wiring.memory.set(bytes);
        self.view.gauges.lock().memory_bytes = bytes;
    }

    /// Counts towards this job's part of its task's time.
    fn begin(&self, activity: Activity) -> ActivityTimer {
        self.wiring.log.stages.task_of(self.wiring.lane).meter.begin(activity)
    }
}
