//! Carries each state's output from the outboxes of some owned partitions to its sinks.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qstate_proto::partition_of;
use tokio::sync::OwnedMutexGuard;

use super::replica::{Ownership, Replica};
use super::replicas::Replicas;
use super::workers;
use crate::backoff::Backoff;
use crate::exec;
use crate::job::JobSink;
use crate::log::{Ended, Failure, Tail};
use crate::meter::{Activity, ActivityTimer};
use crate::router::{Blocked, Router};
use crate::sink::{self, Health, Message, Origin, Sink, SinkError, Update};
use crate::state::Outbox;
use crate::time::instant;

/// How much is taken from each partition for one delivery.
const BATCH_BYTES: u64 = 64 << 10;
/// Under a lease: how far past an outbox's last delivery mark to send, all in one delivery. Every node
/// of a cluster must have the same.
///
/// The last owner's marks can still arrive, and trim messages that this owner has yet to send. If it
/// had sent only the older of a key's two values again, the sink would keep that one. With this bound
/// its first delivery has all that those marks can cover.
const MAX_UNMARKED_BYTES: u64 = 512 << 10;
/// How often a driver looks whether to go on: with nothing to send, and while it cannot send.
const IDLE_POLL: Duration = Duration::from_secs(1);
const RETRY_POLL: Duration = Duration::from_millis(50);

/// The way by which deliveries get marked in the log, so that the outboxes can let go of them.
pub trait Deliveries: Send + Sync {
    /// The sink with this index has been given each of the driver's outboxes up to these offsets.
    fn mark(&self, sink: usize, offsets: &[u64]) -> Result<(), Blocked>;

    /// The outboxes may have shrunk.
    fn check_outboxes(&self) {}
}

impl Deliveries for Router {
    fn mark(&self, sink: usize, offsets: &[u64]) -> Result<(), Blocked> {
        self.mark_delivered(sink, offsets.to_vec())
    }

    fn check_outboxes(&self) {
        self.note_outboxes();
    }
}

/// A lock for each sink, which its driver holds. A send cannot be broken off, and one from before an
/// update must not arrive after those that follow it.
#[derive(Clone, Default)]
pub struct SinkLocks(Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>>);

impl SinkLocks {
    fn of(&self, sink: JobSink) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        locks
            .entry(format!("{}:{}:{}", sink.state.name, sink.slot, sink.destination.address()))
            .or_default()
            .clone()
    }
}

/// Starts a driver for each sink of `owned`, which share a tail. They end with that, or with `ownership`.
pub fn start_sinks(
    replicas: &Replicas,
    owned: &[Arc<Replica>],
    ownership: &Ownership,
    deliveries: Arc<dyn Deliveries>,
    locks: &SinkLocks,
) {
    let (Some(first), job) = (owned.first(), &replicas.plan.name) else { return };
    for (index, sink) in replicas.plan.sinks().enumerate() {
        let (plan, destination) = (sink.state, sink.destination.clone());
        let outbox_of = |replica: &Arc<Replica>| {
            Some((replica.partition, Arc::downgrade(replica.view.outboxes().nth(index)?)))
        };
        let origin = Origin {
            job: job.clone(),
            state: plan.name.clone(),
            has_windows: plan.windowing.is_some(),
            incarnation: replicas.incarnation,
            access: replicas.access.clone(),
        };
        let tail = first.tail.clone();
        let health = Arc::new(Health::new(&destination, tail.stages.sinks[index].clone()));
        first.sinks.lock()[index] = Some(health.clone());
        let mut driver = SinkDriver {
            gate: SendGate { tail, ownership: ownership.clone(), deliveries: deliveries.clone() },
            index,
            partitions: replicas.plan.partitions,
            outboxes: owned.iter().filter_map(outbox_of).collect(),
            sent: vec![0; owned.len()],
            health,
            lock: locks.of(sink),
            locked: None,
            open: Box::new(move || sink::open(&destination, &origin)),
            sink: None,
            batch: None,
        };
        driver.health.waits();
        workers::spawn(job, &first.tail, "sink", move |it| exec::until_error(driver.turn(it)));
    }
}

/// Says whether a driver may still send.
struct SendGate {
    tail: Arc<Tail>,
    ownership: Ownership,
    deliveries: Arc<dyn Deliveries>,
}

impl SendGate {
    /// What is left once the log has ended is for the next driver to send.
    fn check(&self) -> Result<(), Ended> {
        self.pause(Duration::ZERO)?;
        self.deliveries.check_outboxes();
        if self.ownership.holds() { Ok(()) } else { Err(Ended::Lost) }
    }

    fn pause(&self, duration: Duration) -> Result<(), Ended> {
        self.tail.block_until(duration, |_| false).map(drop)
    }
}

struct SinkDriver {
    gate: SendGate,
    /// Its sink index.
    index: usize,
    /// How many partitions the job has.
    partitions: u32,
    /// Each with its partition. A sink that hangs must not keep their stores open.
    outboxes: Vec<(u32, Weak<Outbox>)>,
    /// By outbox: how far the sink has taken it.
    sent: Vec<u64>,
    health: Arc<Health>,
    lock: Arc<tokio::sync::Mutex<()>>,
    locked: Option<OwnedMutexGuard<()>>,
    open: Box<dyn Fn() -> Box<dyn Sink> + Send>,
    sink: Option<Box<dyn Sink>>,
    /// It is kept between turns after an attempt has failed.
    batch: Option<Batch>,
}

struct Batch {
    /// The partitions whose keys are to be removed before the messages are sent.
    cleared: Vec<u32>,
    messages: Vec<Message>,
    /// By outbox: where it ends.
    ends: Vec<u64>,
    backoff: Backoff,
    not_before: Instant,
    _working: ActivityTimer,
}

impl SinkDriver {
    fn turn(&mut self, patience: Duration) -> Result<(), Blocked> {
        match self.deliver(patience) {
            // A node whose lease has lapsed may have been replaced, or may yet renew it. Dropping the
            // sink takes back what that has queued.
            Err(Blocked::Ended(Ended::Lost)) if !self.gate.ownership.is_over() => {
                (self.sink, self.batch) = (None, None);
                Ok(self.gate.pause(RETRY_POLL.min(patience))?)
            }
            outcome => outcome,
        }
    }

    fn deliver(&mut self, patience: Duration) -> Result<(), Blocked> {
        self.gate.check()?;
        if self.locked.is_none() {
            let Ok(locked) = self.lock.clone().try_lock_owned() else {
                return Ok(self.gate.pause(RETRY_POLL.min(patience))?);
            };
            self.locked = Some(locked);
            self.health.stops_waiting();
        }
        let applied = self.gate.tail.progress(|log| log.applied_by_all());
        if self.batch.is_none() {
            self.batch = self.read()?;
        }
        let Some(mut batch) = self.batch.take() else {
            let wait = IDLE_POLL.min(patience);
            self.gate.tail.block_until(wait, |log| log.applied_by_all() > applied)?;
            return Ok(());
        };
        let wait = batch.not_before.saturating_duration_since(instant());
        if !wait.is_zero() {
            // A sink may be sending in the background, so it is not left alone for the whole pause.
            self.gate.pause(wait.min(RETRY_POLL).min(patience))?;
        } else if let Err(problem) = self.attempt(&mut batch) {
            // An attempt that was broken off says nothing about the destination.
            self.gate.check().inspect_err(|_| self.health.stops_waiting())?;
            self.health.note(Some(problem.to_string()));
            batch.not_before = instant() + batch.backoff.next_pause();
        } else {
            self.health.note(None);
            self.sent = batch.ends;
            return self.gate.deliveries.mark(self.index, &self.sent);
        }
        self.batch = Some(batch);
        Ok(())
    }

    /// `None` if there is nothing to send.
    fn read(&self) -> Result<Option<Batch>, Ended> {
        let (mut cleared, mut messages, mut ends) = (Vec::new(), Vec::new(), self.sent.clone());
        for ((partition, outbox), end) in self.outboxes.iter().zip(&mut ends) {
            let outbox = outbox.upgrade().ok_or(Ended::Closed)?;
            let room = match self.gate.ownership {
                Ownership::Permanent => BATCH_BYTES,
                Ownership::Leased(_) => {
                    MAX_UNMARKED_BYTES.saturating_sub(end.saturating_sub(outbox.delivered_offset()))
                }
            };
            if room == 0 {
                continue;
            }
            let first = messages.len();
            *end = outbox.read(*end, room, &mut messages).map_err(|error| {
                self.gate.tail.fail(Failure::new(error));
                Ended::Closed
            })?;
            if messages.get(first).is_some_and(|it| it.update == Update::Cleared) {
                messages.remove(first);
                cleared.push(*partition);
            }
        }
        Ok((!cleared.is_empty() || !messages.is_empty()).then(|| Batch {
            cleared,
            messages,
            ends,
            backoff: Backoff::default(),
            not_before: instant(),
            _working: self.gate.tail.stages.sinks[self.index].begin(Activity::Working),
        }))
    }

    fn attempt(&mut self, batch: &mut Batch) -> Result<(), SinkError> {
        let sink = self.sink.get_or_insert_with(&self.open);
        let step = || {
            self.health.waits();
            self.gate.check().map_err(SinkError::new)
        };
        self.health.waits();
        if !batch.cleared.is_empty() {
            sink.clear(&|key| batch.cleared.contains(&partition_of(key, self.partitions)), &step)?;
            batch.cleared.clear();
        }
        if batch.messages.is_empty() { Ok(()) } else { sink.send(&batch.messages, &step) }
    }
}
