//! Tasks: the threads that own partitions and apply the log to them.
//!
//! All that happens to a partition happens in its task's one loop, so events and checkpoints never
//! overlap. Others reach a task only through its mailbox, and a partition only to ask for a cut.

mod budget;
mod convert;
mod cut;
mod gauges;
mod ledger;
mod partition;
mod schedule;

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use budget::{Budget, Share};
pub use cut::{CutFailure, Slice, cut};
pub use ledger::Ledger;
pub use partition::{HOME, Partition, Released, Restored, View, Wiring};
use qstate_proto::JobId;
pub use schedule::Schedule;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::disk::DiskError;
use crate::exec::{self, Worker};
use crate::log::Failure;

/// How much mail may wait, which is also the most that a task takes between two turns of its work.
const MAILBOX_CAPACITY: usize = 16;

/// A partition goes on for this long before the next has its turn. With many partitions each has little of a frame,
/// and getting its memory back into the processor's cache would take longer than the work.
const SLICE: Duration = Duration::from_micros(50);

/// The name of a task's thread, which reports use too.
pub fn task_name(number: usize) -> String {
    format!("task-{number}")
}

/// What becomes of a job's partitions when their task lets go of them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Release {
    Checkpoint,
    /// They apply the whole log and checkpoint, and their stores stay open for the next plan.
    HandOver,
    /// They are about to be erased.
    Abandon,
}

enum Mail {
    Adopt(Box<Partition>),
    /// The task drops `done` once it has let go of them all.
    Release {
        job: JobId,
        only: Option<u32>,
        how: Release,
        done: UnboundedSender<Released>,
    },
}

/// The way to one task.
#[derive(Clone)]
pub struct Mailbox {
    sender: SyncSender<Mail>,
    pub thread: Thread,
    pub number: usize,
}

impl Mailbox {
    pub fn adopt(&self, partition: Partition) {
        self.send(Mail::Adopt(Box::new(partition)));
    }

    fn send(&self, mail: Mail) {
        self.sender.send(mail).expect("a task outlives its mailbox");
        self.thread.unpark();
    }
}

/// A node's fixed set of tasks. They end when it is dropped.
pub struct Pool {
    mailboxes: Vec<Mailbox>,
    next: AtomicUsize,
    budget: Arc<Budget>,
}

impl Pool {
    pub fn start(tasks: usize, hot_bytes: usize) -> io::Result<Self> {
        let budget = Budget::new(hot_bytes);
        let peers = Arc::new(OnceLock::new());
        let start = |number| {
            let (sender, mail) = mpsc::sync_channel(MAILBOX_CAPACITY);
            let mut task =
                Task { mail, partitions: Vec::new(), budget: budget.clone(), peers: peers.clone() };
            let thread = Worker::spawn(&task_name(number), move |it| task.turn(it))?.thread;
            Ok(Mailbox { sender, thread, number })
        };
        let mailboxes: Vec<_> = (0..tasks).map(start).collect::<io::Result<_>>()?;
        peers.get_or_init(|| mailboxes.iter().map(|mailbox| mailbox.thread.clone()).collect());
        Ok(Self { mailboxes, next: AtomicUsize::new(0), budget })
    }

    /// The task that should own the next partition.
    pub fn assign(&self) -> Mailbox {
        self.mailboxes[self.next.fetch_add(1, Ordering::Relaxed) % self.mailboxes.len()].clone()
    }

    /// What all hot tables take.
    pub fn hot_bytes(&self) -> usize {
        self.budget.used_bytes()
    }

    pub fn memory_share(&self) -> Share {
        self.budget.share()
    }

    /// Returns once no task has a partition of `job`, or `only` that one, with those that were
    /// handed over.
    pub async fn release(&self, job: JobId, only: Option<u32>, how: Release) -> Vec<Released> {
        let ((done, mut all_done), mut released) = (unbounded_channel(), Vec::new());
        for mailbox in &self.mailboxes {
            mailbox.send(Mail::Release { job, only, how, done: done.clone() });
        }
        drop(done);
        while all_done.recv_many(&mut released, usize::MAX).await > 0 {}
        released
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for Mailbox { sender, thread, .. } in self.mailboxes.drain(..) {
            drop(sender);
            thread.unpark();
        }
    }
}

struct Task {
    mail: Receiver<Mail>,
    partitions: Vec<Partition>,
    budget: Arc<Budget>,
    /// Every task's thread.
    peers: Arc<OnceLock<Vec<Thread>>>,
}

impl Task {
    /// Takes the waiting mail, then gives each partition a turn, so that neither can starve the
    /// other. It sleeps if there was nothing to do, and breaks once the mailbox is gone.
    fn turn(&mut self, patience: Duration) -> ControlFlow<()> {
        let mut worked = false;
        for _ in 0..MAILBOX_CAPACITY {
            match self.mail.try_recv() {
                Ok(mail) => self.handle(mail),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Break(()),
            }
            worked = true;
        }
        let mut index = 0;
        while let Some(partition) = self.partitions.get_mut(index) {
            match catch_panic(|| take_turn(partition, patience.min(SLICE))) {
                Ok(did_work) => (worked, index) = (worked | did_work, index + 1),
                Err(failure) => self.partitions.remove(index).fail(failure),
            }
        }
        if !worked {
            let limits = self.partitions.iter().filter_map(Partition::max_sleep);
            thread::park_timeout(limits.fold(patience, Duration::min));
        } else if self.budget.is_spent() {
            // The partition that should give memory back may belong to a task that sleeps.
            self.peers.get().into_iter().flatten().for_each(Thread::unpark);
        }
        Continue(())
    }

    fn handle(&mut self, mail: Mail) {
        match mail {
            Mail::Adopt(mut partition) => match partition.open() {
                Ok(()) => self.partitions.push(*partition),
                Err(failure) => partition.fail(failure),
            },
            Mail::Release { job, only, how, done } => {
                let is_meant = |Partition { wiring, .. }: &mut Partition| {
                    wiring.job == job && only.is_none_or(|only| only == wiring.index)
                };
                for mut partition in self.partitions.extract_if(.., is_meant) {
                    match how {
                        Release::Checkpoint => match catch_panic(|| partition.close()) {
                            Ok(()) => partition.abandon(),
                            Err(failure) => partition.fail(failure),
                        },
                        Release::HandOver => match catch_panic(|| partition.drain()) {
                            Ok(()) => drop(done.send(partition.hand_over())),
                            Err(failure) => partition.fail(failure),
                        },
                        Release::Abandon => partition.abandon(),
                    }
                }
            }
        }
    }
}

/// Takes one step, and more while `slice` lasts. Says whether there was any work.
fn take_turn(partition: &mut Partition, slice: Duration) -> Result<bool, DiskError> {
    let end = Instant::now() + slice;
    let worked = partition.step()?;
    while worked && Instant::now() < end && partition.step()? {}
    Ok(worked)
}

/// A broken invariant stops its own job before anything wrong is stored, and leaves the task's
/// other jobs alone.
fn catch_panic<T>(work: impl FnOnce() -> Result<T, DiskError>) -> Result<T, Failure> {
    Ok(panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| Failure::new(exec::BUG))??)
}
