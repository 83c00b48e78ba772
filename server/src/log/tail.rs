//! The part of a log that is in memory: frames on their way from the routers to the disk, and from
//! there to the partitions. Its bound is the job's back pressure. Any thread may call it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::feedback::Feedback;
use super::frame::Frame;
use crate::disk::DiskError;
use crate::meter::{Activity, Stages};
use crate::time::Millis;

/// Why a job has stopped by itself.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub reason: String,
    /// It may work again once the disk has room.
    pub is_disk_full: bool,
}

impl Failure {
    pub fn new(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_disk_full: false }
    }
}

impl From<DiskError> for Failure {
    fn from(error: DiskError) -> Self {
        Self { reason: error.with_advice(), is_disk_full: error.is_disk_full() }
    }
}

/// Why a log takes no more frames.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    #[error("the job is stopping")]
    Closed,
    #[error("the job has failed: {0}")]
    Failed(Failure),
    /// Another node may be writing the log, and only that can tell whether frames that were not durable are in it.
    #[error("the job's events are now taken by another node")]
    Lost,
}

/// How far each stage has come, in frames.
#[derive(Debug, Default)]
pub struct Progress {
    pub appended: u64,
    pub durable: u64,
    /// By partition.
    pub applied: Vec<u64>,
    /// Where the log ended when it was opened, once that is known.
    recovered: Option<u64>,
    /// How far a partition must have come to answer reads, once that is known.
    serving_from: Option<u64>,
    /// By partition: the clock at which it has something to do.
    ticks: Vec<Option<Millis>>,
    pub ended: Option<Ended>,
}

impl Progress {
    pub fn applied_by_all(&self) -> u64 {
        self.applied.iter().copied().min().unwrap_or(0)
    }

    /// Whether `partition` has applied all that may have been read before the log was opened.
    pub fn has_replayed(&self, partition: u32) -> bool {
        self.recovered.is_some_and(|end| self.applied[partition as usize] >= end)
    }

    pub fn is_serving(&self, partition: u32) -> bool {
        self.serving_from.is_some_and(|start| self.applied[partition as usize] >= start)
    }

    pub fn all_are_serving(&self) -> bool {
        self.serving_from.is_some_and(|start| self.applied_by_all() >= start)
    }

    fn has_frames_for(&self, partitions: &[u32]) -> bool {
        partitions.iter().any(|partition| self.applied[*partition as usize] < self.durable)
    }

    pub fn next_tick(&self) -> Option<Millis> {
        self.ticks.iter().flatten().copied().min()
    }

    pub fn all_have_replayed(&self) -> bool {
        self.recovered.is_some_and(|end| self.applied_by_all() >= end)
    }
}

#[derive(Default)]
struct State {
    progress: Progress,
    /// Appended, and not yet taken by the writer.
    pending: Vec<Frame>,
    /// The clock of the first frame that the writer has taken, and not yet made durable.
    writing_since: Option<Millis>,
    /// The same for the first of those frames that has records.
    writing_records_since: Option<Millis>,
    /// Durable since that moment, and not yet applied by all. The last is number `progress.durable`.
    unapplied: VecDeque<(Instant, Arc<Frame>)>,
    /// Of all that is appended and not yet applied by all.
    lag_bytes: usize,
    lag_records: u64,
    /// Partitions with their new checkpoints, for which the log is yet to be trimmed.
    checkpoints: BTreeMap<u32, u64>,
    /// While the log is paused: the last frame that may be written.
    paused_after: Option<u64>,
    /// By partition, where those are on other nodes: how far each says that it has come.
    reported: Vec<u64>,
}

/// No frame after `end` is written until this is dropped. They can still be appended.
pub struct Paused<'t> {
    tail: &'t Tail,
    pub end: u64,
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.tail.state.lock().paused_after = None;
        self.tail.has_work.notify_one();
    }
}

pub struct Tail {
    state: Mutex<State>,
    max_lag_bytes: usize,
    has_work: Condvar,
    /// These two tell threads and futures of the same changes.
    changed: Condvar,
    changed_async: Notify,
    /// Apart from those, so that waiting for the end costs a frame nothing.
    has_ended: Notify,
    /// The task threads that own the partitions.
    readers: Vec<Thread>,
    /// The job's meters. They are here since every stage has the tail.
    pub stages: Stages,
    pub feedback: Feedback,
}

impl Tail {
    /// `checkpointed` has each partition's newest checkpoint.
    pub fn new(
        checkpointed: Vec<u64>,
        max_lag_bytes: usize,
        readers: Vec<Thread>,
        stages: Stages,
    ) -> Self {
        let start = checkpointed.iter().copied().min().unwrap_or(0);
        let progress = Progress {
            appended: start,
            durable: start,
            ticks: vec![None; checkpointed.len()],
            applied: checkpointed,
            ..Progress::default()
        };
        Self {
            state: Mutex::new(State { progress, ..State::default() }),
            max_lag_bytes,
            has_work: Condvar::new(),
            changed: Condvar::new(),
            changed_async: Notify::new(),
            has_ended: Notify::new(),
            readers,
            stages,
            feedback: Feedback::new(start),
        }
    }

    pub fn progress<T>(&self, look: impl FnOnce(&Progress) -> T) -> T {
        look(&self.state.lock().progress)
    }

    /// How many records the slowest partition is behind, and the clock of the oldest frame it lacks.
    pub fn lag(&self) -> (u64, Option<Millis>) {
        let state = self.state.lock();
        let clock = |frame: &Frame| frame.head.clock;
        let oldest = state.unapplied.front().map(|(_, frame)| clock(frame)).or(state.writing_since);
        (state.lag_records, oldest.or(state.pending.first().map(clock)))
    }

    /// The clock of the oldest record that is not yet applied by all. Ticks do not count.
    pub fn oldest_unapplied_record(&self) -> Option<Millis> {
        let state = self.state.lock();
        first_record_clock(state.unapplied.iter().map(|(_, frame)| &**frame))
            .or(state.writing_records_since)
            .or_else(|| first_record_clock(&state.pending))
    }

    pub fn lag_bytes(&self) -> usize {
        self.state.lock().lag_bytes
    }

    /// Blocks until `is_met`, and says whether that happened within `timeout`.
    pub fn block_until(
        &self,
        timeout: Duration,
        is_met: impl Fn(&Progress) -> bool,
    ) -> Result<bool, Ended> {
        self.block(timeout, |state| is_met(&state.progress))
    }

    /// Blocks until the log may take another frame, and says whether it may.
    pub fn block_for_room(&self, timeout: Duration) -> Result<bool, Ended> {
        self.block_for_lag(timeout, usize::MAX)
    }

    /// The same, and until less than `bytes` are yet to be applied.
    pub fn block_for_lag(&self, timeout: Duration, bytes: usize) -> Result<bool, Ended> {
        self.block(timeout, |state| state.lag_bytes < bytes.min(self.max_lag_bytes))
    }

    fn block(&self, timeout: Duration, is_met: impl Fn(&State) -> bool) -> Result<bool, Ended> {
        let deadline = Instant::now() + timeout;
        let mut state = self.state.lock();
        loop {
            if let Some(ended) = &state.progress.ended {
                return Err(ended.clone());
            }
            if is_met(&state)
                || timeout.is_zero()
                || self.changed.wait_until(&mut state, deadline).timed_out()
            {
                return Ok(is_met(&state));
            }
        }
    }

    /// Waits until `is_met`, or until the log fails. A closed log still makes progress as it drains.
    pub async fn wait_until(&self, is_met: impl Fn(&Progress) -> bool) -> Result<(), Ended> {
        loop {
            let changed = self.changed_async.notified();
            match self.progress(|log| (is_met(log), log.ended.clone())) {
                (true, _) => return Ok(()),
                (_, Some(ended @ (Ended::Failed(_) | Ended::Lost))) => return Err(ended),
                _ => changed.await,
            }
        }
    }

    /// Waits until the log fails or is lost.
    pub async fn broken(&self) -> Ended {
        loop {
            let has_ended = self.has_ended.notified();
            match self.progress(|log| log.ended.clone()) {
                Some(ended @ (Ended::Failed(_) | Ended::Lost)) => return ended,
                _ => has_ended.await,
            }
        }
    }

    /// Queues a frame and returns its sequence. It never blocks: a router asks for room first, so
    /// the bound is passed by at most a frame for each router.
    pub fn append(&self, frame: Frame) -> Result<u64, Ended> {
        let mut state = self.state.lock();
        if let Some(ended) = &state.progress.ended {
            return Err(ended.clone());
        }
        state.admit(&frame);
        state.pending.push(frame);
        self.note_backlog(&state);
        self.has_work.notify_one();
        Ok(state.progress.appended)
    }

    /// The next durable frame for `partition`.
    pub fn next_for(&self, partition: u32) -> Option<Arc<Frame>> {
        let state = self.state.lock();
        let behind =
            state.progress.durable.checked_sub(state.progress.applied[partition as usize])?;
        state.unapplied.get(state.unapplied.len() - behind as usize).map(|(_, frame)| frame.clone())
    }

    /// Gives `act` the last durable sequence, which no partition can pass until it returns, and then
    /// wakes the partitions. It must not block.
    pub fn at_durable_end<T>(&self, act: impl FnOnce(u64) -> T) -> T {
        let outcome = self.progress(|log| act(log.durable));
        self.readers.iter().for_each(Thread::unpark);
        outcome
    }

    /// Says that `partition` has applied the frame that [`Self::next_for`] gave it, and when it
    /// next needs a tick.
    pub fn applied(&self, partition: u32, next_tick: Option<Millis>) {
        let mut state = self.state.lock();
        state.progress.ticks[partition as usize] = next_tick;
        state.progress.applied[partition as usize] += 1;
        if self.release_applied(&mut state) {
            drop(state);
            self.announce();
        }
    }

    /// The same for partitions on other nodes, each with the frame up to which it has applied all.
    pub fn reached(&self, reports: impl Iterator<Item = (u32, u64, Option<Millis>)>) {
        let mut state = self.state.lock();
        let partitions = state.progress.applied.len();
        state.reported.resize(partitions, 0);
        for (partition, sequence, next_tick) in reports {
            let index = partition as usize;
            if sequence >= state.reported[index] {
                (state.reported[index], state.progress.ticks[index]) = (sequence, next_tick);
            }
        }
        state.take_reports();
        self.release_applied(&mut state);
        drop(state);
        self.announce();
    }

    /// Lets go of the frames that all have applied, and says whether there were any.
    fn release_applied(&self, state: &mut State) -> bool {
        let tasks = self.stages.tasks.iter();
        for task in tasks.filter(|it| !state.progress.has_frames_for(&it.partitions)) {
            task.meter.hold(Activity::Queued, None);
        }
        let needed = (state.progress.durable - state.progress.applied_by_all()) as usize;
        let applied = state.unapplied.len().saturating_sub(needed);
        for (_, frame) in state.unapplied.drain(..applied) {
            state.lag_bytes -= frame.weight_bytes();
            state.lag_records -= frame.record_count();
        }
        if applied > 0 {
            self.note_backlog(state);
        }
        applied > 0
    }

    /// Says that the log ended at `sequence` a moment ago, and that reads may begin.
    pub fn caught_up(&self, sequence: u64) {
        self.recovered(sequence);
        self.serve_from(sequence);
    }

    /// Says that `partition` will never again need the frames up to `sequence`.
    pub fn checkpointed(&self, partition: u32, sequence: u64) {
        self.state.lock().checkpoints.insert(partition, sequence);
        self.has_work.notify_one();
    }

    /// Lets partitions answer reads once they have applied `sequence`, unless they already may. All
    /// must have replayed the log.
    pub fn serve_from(&self, sequence: u64) {
        self.state.lock().progress.serving_from.get_or_insert(sequence);
        self.announce();
    }

    /// Refuses new frames. A failure replaces a close, and only a loss replaces a failure.
    pub fn end(&self, why: Ended) {
        let mut state = self.state.lock();
        if why == Ended::Lost || matches!(state.progress.ended, None | Some(Ended::Closed)) {
            state.progress.ended = Some(why);
        }
        self.note_backlog(&state);
        drop(state);
        self.stages.note_end();
        self.has_ended.notify_waiters();
        self.has_work.notify_one();
        self.announce();
    }

    /// Ends the log with a failure of its job.
    pub fn fail(&self, failure: impl Into<Failure>) {
        self.end(Ended::Failed(failure.into()));
    }

    /// Holds the log still after the frames that it has now. Only one caller may at a time.
    pub fn pause(&self) -> Paused<'_> {
        let mut state = self.state.lock();
        state.paused_after = Some(state.progress.appended);
        Paused { tail: self, end: state.progress.appended }
    }

    /// The same after at most `frames` that are not yet durable.
    #[cfg(test)]
    pub fn pause_within(&self, frames: u64) -> Paused<'_> {
        let mut paused = self.pause();
        let mut state = self.state.lock();
        paused.end = paused.end.min(state.progress.durable + frames);
        state.paused_after = Some(paused.end);
        paused
    }

    pub(super) fn room_bytes(&self) -> usize {
        self.max_lag_bytes.saturating_sub(self.lag_bytes())
    }

    /// Hands on frames that were read from the log.
    pub(super) fn replay(&self, frames: &[Arc<Frame>]) {
        let mut state = self.state.lock();
        frames.iter().for_each(|frame| state.admit(frame));
        drop(state);
        self.publish(frames.iter().cloned());
    }

    /// Says that the frames which were replayed are all that the log has.
    pub(super) fn recovered(&self, end: u64) {
        self.state.lock().progress.recovered = Some(end);
        self.announce();
    }

    /// The next group of frames to write. It is empty if there is none within `patience`, or if there
    /// are only [checkpoints](Self::take_checkpoints). The last one must have been published.
    pub(super) fn take_group(&self, patience: Duration) -> Result<Vec<Frame>, Ended> {
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| {
            state.writable() == 0 && state.checkpoints.is_empty() && state.progress.ended.is_none()
        };
        if !patience.is_zero() {
            self.has_work.wait_while_for(&mut state, is_idle, patience);
        }
        let writable = state.writable();
        if let Some(ended) = &state.progress.ended
            && (writable == 0 || *ended == Ended::Lost)
        {
            return Err(ended.clone());
        }
        let group = Vec::from_iter(state.pending.drain(..writable));
        state.writing_since = group.first().map(|frame| frame.head.clock);
        state.writing_records_since = first_record_clock(&group);
        Ok(group)
    }

    pub(super) fn take_checkpoints(&self) -> BTreeMap<u32, u64> {
        std::mem::take(&mut self.state.lock().checkpoints)
    }

    /// Releases frames that have become durable.
    pub(super) fn publish(&self, frames: impl IntoIterator<Item: Into<Arc<Frame>>>) {
        let mut state = self.state.lock();
        (state.writing_since, state.writing_records_since) = (None, None);
        let now = Instant::now();
        for frame in frames {
            state.progress.durable += 1;
            state.unapplied.push_back((now, frame.into()));
        }
        self.note_backlog(&state);
        for task in self.stages.tasks.iter().filter(|_| state.progress.ended.is_none()) {
            let is_due = state.progress.has_frames_for(&task.partitions);
            task.meter.hold(Activity::Queued, is_due.then_some(now));
        }
        state.take_reports();
        let is_applied = !state.reported.is_empty() && self.release_applied(&mut state);
        drop(state);
        self.readers.iter().for_each(Thread::unpark);
        if is_applied { self.announce() } else { self.changed_async.notify_waiters() }
    }

    /// The log waits for the tasks while it is full of their frames, or one of those has grown old.
    fn note_backlog(&self, state: &State) {
        let grace =
            if state.lag_bytes < self.max_lag_bytes { Stages::GRACE } else { Duration::ZERO };
        let oldest = state.unapplied.front().filter(|_| state.progress.ended.is_none());
        self.stages.log.hold(Activity::Paused, oldest.map(|(since, _)| *since + grace));
    }

    fn announce(&self) {
        self.changed.notify_all();
        self.changed_async.notify_waiters();
    }
}

impl State {
    /// How many of the pending frames may be written.
    fn writable(&self) -> usize {
        let held_back = self.paused_after.map_or(0, |end| self.progress.appended - end);
        self.pending.len().saturating_sub(held_back as usize)
    }

    /// A report can overtake the news that its frames are durable. It counts only from then, since
    /// until then it may be about another writer's frames of the same numbers.
    fn take_reports(&mut self) {
        let Progress { applied, durable, .. } = &mut self.progress;
        for (applied, reported) in applied.iter_mut().zip(&self.reported) {
            *applied = (*applied).max((*reported).min(*durable));
        }
    }

    fn admit(&mut self, frame: &Frame) {
        self.progress.appended += 1;
        self.lag_bytes += frame.weight_bytes();
        self.lag_records += frame.record_count();
    }
}

fn first_record_clock<'f>(frames: impl IntoIterator<Item = &'f Frame>) -> Option<Millis> {
    frames.into_iter().find(|frame| frame.record_count() > 0).map(|frame| frame.head.clock)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{Head, Records};

    fn tail(checkpointed: Vec<u64>, max_lag_bytes: usize) -> Tail {
        let stages = Stages::new(Duration::from_secs(1), &[0, 0], 0);
        Tail::new(checkpointed, max_lag_bytes, Vec::new(), stages)
    }

    #[test]
    fn a_frame_is_hidden_until_durable_and_holds_room_until_all_have_applied_it() {
        let tail = tail(vec![0, 0], 1);
        assert_eq!(tail.append(Frame::default()), Ok(1));
        assert!(tail.next_for(0).is_none());

        let taken = tail.take_group(Duration::ZERO).unwrap();
        assert_eq!(tail.lag().1, Some(0), "a frame that is being written still counts");
        tail.publish(taken);
        for partition in 0..2 {
            assert_eq!(tail.block_for_room(Duration::ZERO), Ok(false));
            assert!(tail.next_for(partition).is_some());
            tail.applied(partition, None);
            assert!(tail.next_for(partition).is_none());
        }
        assert_eq!(tail.block_for_room(Duration::ZERO), Ok(true));
    }

    #[test]
    fn a_record_holds_back_expiry_until_it_is_applied_and_a_tick_never_does() {
        for (records, expected) in [(0, None), (1, Some(20))] {
            let tail = tail(vec![0, 0], usize::MAX);
            for (clock, records) in [(10, 0), (20, records)] {
                let mut payload = Records::default();
                payload.mark.tally.received = records;
                let head = Head { clock, revision: 0 };
                tail.append(Frame { head, payload: payload.into(), next_offset: 0 }).unwrap();
            }
            assert_eq!(tail.oldest_unapplied_record(), expected, "while queued");
            let taken = tail.take_group(Duration::ZERO).unwrap();
            assert_eq!(tail.oldest_unapplied_record(), expected, "while being written");
            tail.publish(taken);
            for _ in 0..2 {
                assert_eq!(tail.oldest_unapplied_record(), expected, "while durable");
                (0..2).for_each(|partition| tail.applied(partition, None));
            }
            assert_eq!(tail.oldest_unapplied_record(), None);
        }
    }

    #[test]
    fn a_paused_log_writes_only_what_it_already_had() {
        let tail = tail(vec![0, 0], usize::MAX);
        tail.append(Frame::default()).unwrap();
        let paused = tail.pause();
        tail.append(Frame::default()).unwrap();
        let group_size = || tail.take_group(Duration::ZERO).unwrap().len();
        assert_eq!((paused.end, group_size(), group_size()), (1, 1, 0));
        drop(paused);
        assert_eq!(group_size(), 1);
    }

    #[test]
    fn replay_skips_what_a_partition_has_checkpointed() {
        let tail = tail(vec![4, 5], usize::MAX);
        tail.replay(&[Arc::default()]);
        assert!(tail.next_for(0).is_some() && tail.next_for(1).is_none());
        assert!(!tail.progress(|progress| progress.has_replayed(1)), "the end is not known yet");

        tail.recovered(5);
        assert!(tail.progress(|progress| progress.has_replayed(1) && !progress.has_replayed(0)));
    }
}
