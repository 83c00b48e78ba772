//! Carries frames from a job's log into the tails that its partitions apply.
//!
//! The tails of one shard share a reader and its thread. A tail that starts behind every reader gets one of its
//! own, so that it holds nobody up, and two readers become one once they are at the same frame.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};

use super::frame::Frame;
use super::job_log::{JobLog, LogReader, Next, ReadEnd, ResumePoint};
use super::tail::{Failure, Tail};
use crate::backoff::Backoff;
use crate::exec::{self, Worker};
use crate::meter::Activity;

/// How often a reader with nothing to read looks whether its tails have ended.
const PATIENCE: Duration = Duration::from_millis(200);

/// Waking a tail costs about as much as applying its part of a frame, so frames that are at hand go together.
const BATCH_BYTES: usize = 256 << 10;

/// A node's readers of one log.
pub struct Feeds {
    job: String,
    log: Arc<dyn JobLog>,
    /// By their first partitions.
    shards: Mutex<BTreeMap<u32, Arc<Shard>>>,
}

/// One tail's part in them.
pub struct Feed {
    log: Arc<dyn JobLog>,
    partition: u32,
    tail: Arc<Tail>,
    /// The offset before which every frame is in the tail.
    read_until: watch::Receiver<i64>,
    end: Arc<SetOnce<ReadEnd>>,
    /// That of the reader which it has started, if any.
    worker: Option<Worker>,
}

struct Shard {
    job: String,
    log: Arc<dyn JobLog>,
    first: u32,
    /// By a number that is never used twice, with the next one.
    groups: Mutex<(BTreeMap<u64, Group>, u64)>,
}

/// The tails that one reader fills. None is behind it.
struct Group {
    at: ResumePoint,
    members: Vec<Member>,
}

struct Member {
    tail: Arc<Tail>,
    /// It has no need of the frames up to here.
    after: ResumePoint,
    read_until: watch::Sender<i64>,
    end: Arc<SetOnce<ReadEnd>>,
}

impl Feeds {
    pub fn new(job: String, log: Arc<dyn JobLog>) -> Self {
        Self { job, log, shards: Mutex::default() }
    }

    /// Reads the log of `partition` from `after`, until that or `tail` ends.
    pub fn start(&self, partition: u32, after: ResumePoint, tail: Arc<Tail>) -> io::Result<Feed> {
        let (first, log) = (self.log.shard(partition).start, self.log.clone());
        let new = || {
            Arc::new(Shard {
                job: self.job.clone(),
                log: log.clone(),
                first,
                groups: Mutex::default(),
            })
        };
        let shard = self.shards.lock().entry(first).or_insert_with(new).clone();
        let ((advance, read_until), end) =
            (watch::channel(after.next_offset), Arc::new(SetOnce::new()));
        let worker = shard.add(Member {
            tail: tail.clone(),
            after,
            read_until: advance,
            end: end.clone(),
        })?;
        Ok(Feed { log, partition, tail, read_until, end, worker })
    }
}

impl Shard {
    fn add(self: &Arc<Self>, member: Member) -> io::Result<Option<Worker>> {
        let (groups, next) = &mut *self.groups.lock();
        let behind = groups.values_mut().filter(|it| it.at.sequence <= member.after.sequence);
        if let Some(nearest) = behind.max_by_key(|it| it.at.sequence) {
            nearest.members.push(member);
            nearest.tell_offset();
            return Ok(None);
        }
        let (this, number, mut reader) =
            (self.clone(), *next, self.log.read(self.first, member.after));
        let worker =
            Worker::spawn("feed", move |patience| this.turn(number, &mut *reader, patience))?;
        groups.insert(number, Group { at: member.after, members: vec![member] });
        *next += 1;
        Ok(Some(worker))
    }

    fn turn(
        self: &Arc<Self>,
        number: u64,
        reader: &mut dyn LogReader,
        patience: Duration,
    ) -> ControlFlow<()> {
        let tails = self.tails_of(number)?;
        let mut timer = tails[0].stages.log.begin(Activity::Blocked);
        if !tails.iter().all(|tail| tail.block_for_room(patience) == Ok(true)) {
            return Continue(());
        }
        timer.switch(Activity::Working);
        let room_bytes = tails.iter().map(|it| it.room_bytes()).fold(BATCH_BYTES, usize::min);
        let (frames, rest) = read_batch(reader, patience.min(PATIENCE), room_bytes);
        let mut all = self.groups.lock();
        let group = all.0.get_mut(&number).expect("only its own reader removes a group");
        group.hand_on(&frames);
        match rest {
            Ok(Rest::From(offset)) => group.at.next_offset = offset.max(group.at.next_offset),
            Ok(Rest::Nothing) => {
                let members = all.0.remove(&number).into_iter().flat_map(|it| it.members);
                members.for_each(|it| it.tail.recovered(it.tail.progress(|log| log.durable)));
                return Break(());
            }
            Err(end) => {
                let group = all.0.remove(&number).expect("it was just found");
                drop(all);
                self.end(group, &end);
                return Break(());
            }
        }
        group.tell_offset();
        Continue(())
    }

    /// Breaks once its tails have ended, or have gone to another reader.
    fn tails_of(&self, number: u64) -> ControlFlow<(), Vec<Arc<Tail>>> {
        let (groups, _) = &mut *self.groups.lock();
        let mut own = groups.remove(&number).expect("only its own reader removes a group");
        own.members.retain(|it| it.tail.progress(|log| log.ended.is_none()));
        if let Some(other) = groups.values_mut().find(|it| it.at.sequence == own.at.sequence) {
            other.members.append(&mut own.members);
            other.tell_offset();
        }
        if own.members.is_empty() {
            return Break(());
        }
        Continue(
            groups.entry(number).or_insert(own).members.iter().map(|it| it.tail.clone()).collect(),
        )
    }

    fn end(self: &Arc<Self>, group: Group, end: &ReadEnd) {
        if let ReadEnd::Failed(failure) = end {
            tracing::error!(job = self.job, "{failure}");
        }
        for member in group.members {
            let tail = member.tail.clone();
            // What the reader lacks may be before all that this one needs.
            if member.after.sequence > group.at.sequence {
                let _ = self.add(member).inspect_err(|error| tail.fail(Failure::new(error)));
                continue;
            }
            let _ = member.end.set(end.clone());
            if let ReadEnd::Failed(failure) = end {
                tail.fail(failure.clone());
            }
        }
    }
}

/// What a log has after a batch.
enum Rest {
    /// No frame is left before this offset.
    From(i64),
    Nothing,
}

/// The next frames, up to the one that fills `room_bytes`. It waits only for the first.
fn read_batch(
    reader: &mut dyn LogReader,
    mut patience: Duration,
    room_bytes: usize,
) -> (Vec<Arc<Frame>>, Result<Rest, ReadEnd>) {
    let (mut frames, mut bytes) = (Vec::new(), 0);
    loop {
        let frame = match reader.next(std::mem::take(&mut patience)) {
            Ok(Next::Frame(frame)) => frame,
            Ok(Next::Idle(offset)) => return (frames, Ok(Rest::From(offset))),
            Ok(Next::End) => return (frames, Ok(Rest::Nothing)),
            Err(end) => return (frames, Err(end)),
        };
        let offset = frame.next_offset;
        bytes += frame.weight_bytes();
        frames.push(Arc::new(frame));
        if bytes >= room_bytes {
            return (frames, Ok(Rest::From(offset)));
        }
    }
}

impl Group {
    /// Gives each tail those that it lacks.
    fn hand_on(&mut self, frames: &[Arc<Frame>]) {
        let Some(last) = frames.last() else { return };
        for Member { tail, after, .. } in &self.members {
            let known = after.sequence.saturating_sub(self.at.sequence) as usize;
            if known < frames.len() {
                tail.replay(&frames[known..]);
            }
        }
        let sequence = self.at.sequence + frames.len() as u64;
        self.at = ResumePoint { sequence, next_offset: last.next_offset };
    }

    fn tell_offset(&self) {
        let offset = self.at.next_offset;
        for Member { read_until, .. } in &self.members {
            read_until
                .send_if_modified(|until| offset > std::mem::replace(until, offset.max(*until)));
        }
    }
}

impl Feed {
    /// Waits until the partitions have applied all that any reader of the log can have been given by
    /// now, and returns the last frame of that. It outlasts an outage, and never returns if the feed
    /// [stops](Self::stopped).
    pub async fn catch_up(&self) -> u64 {
        let mut backoff = Backoff::default();
        let end = loop {
            let (log, partition) = (self.log.clone(), self.partition);
            match exec::blocking(move || Ok(log.end(partition)?)).await {
                Ok(end) => break end,
                Err(error) => tracing::debug!(partition, "{error}"),
            }
            tokio::time::sleep(backoff.next_pause() / 4).await;
        };
        let is_read = match end {
            Some(end) => self.read_until.clone().wait_for(|offset| *offset >= end).await.is_ok(),
            None => self.tail.wait_until(|log| log.all_have_replayed()).await.is_ok(),
        };
        let last = self.tail.progress(|log| log.durable);
        if is_read && self.tail.wait_until(|log| log.applied_by_all() >= last).await.is_ok() {
            return last;
        }
        std::future::pending().await
    }

    /// Waits until the partitions cannot go on from this feed, and says why.
    pub async fn stopped(&self) -> ReadEnd {
        tokio::select! {
            biased;
            end = self.end.wait() => end.clone(),
            ended = self.tail.broken() => ReadEnd::Failed(Failure::new(ended)),
        }
    }

    /// Blocks until it has let go of the log. Its tail must have ended, and must be the only one.
    pub fn join(&self) {
        self.worker.iter().for_each(Worker::join);
    }
}
