//! The router turns a job's records into frames, and appends them to its log.
//!
//! Decoding happens in a [`Batch`](batch::Batch), on whichever thread has the input. Only the append
//! is serial: it gives the frame its clock and its place in its split.

mod answer;
mod batch;
mod keys;
mod metered;
mod pull;
mod push;
mod requests;
mod ticks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

#[cfg(any(test, fuzzing))]
pub use batch::Batch;
pub use batch::{Allowance, Decoders};
use batch::{JobDecoders, Strays};
pub use keys::keys_of_event;
use parking_lot::{Condvar, Mutex};
pub use pull::{SourceStatus, Stop};
pub use push::{Push, Pushed, Taken, Upload};
use requests::Requests;
pub use ticks::Ticker;

use crate::disk::Reserve;
use crate::format::Limits;
use crate::job::{Plan, Revision};
use crate::log::{Delivery, Ended, Frame, Head, Mark, Payload, SplitId, Tail, Ticket};
use crate::state::{Outbox, Receipts};
use crate::time::{self, Millis};
use crate::units::Size;

/// How often a blocked router looks whether it should stop, or whether the disk has room again.
const PATIENCE: Duration = Duration::from_millis(100);

/// Why a frame was not appended.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Blocked {
    #[error("the job is behind with the events that it already has")]
    Behind,
    #[error("the job's sink is behind with the output that it already has")]
    SinkBehind,
    #[error("only {free} of disk is free, and ingest needs {needed} (--min-free)")]
    DiskFull { free: Size, needed: Size },
    #[error("the job is cancelled")]
    Cancelled,
    #[error(transparent)]
    Ended(#[from] Ended),
}

/// Whether records are let in.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum IngestGate {
    #[default]
    Open,
    Cancelled,
    Stopping,
}

/// What makes ingest wait, besides the log's own bound.
pub struct Bounds {
    pub reserve: Reserve,
    /// For all of the job's outboxes together.
    pub max_outbox_bytes: u64,
    /// For all that is made of one record.
    pub max_expansion_bytes: usize,
}

/// Where the log stood when the router took over.
pub struct Start {
    pub revision: Revision,
    pub marks: BTreeMap<SplitId, Mark>,
    pub clock: Millis,
    pub receipts: Arc<Receipts>,
    pub outboxes: Vec<Arc<Outbox>>,
}

/// What is behind the lock that makes appends serial.
#[derive(Default)]
struct Serial {
    marks: BTreeMap<SplitId, Mark>,
    clock: Millis,
    /// Reads take no key for expired by a later clock than this.
    expiry_limit: Millis,
    gate: IngestGate,
    /// How many pushed frames are begun, and not yet appended.
    drafts: usize,
    is_held: bool,
    /// When the source last had input, or may have had some that could not be taken.
    active_at: Millis,
}

/// Stands for a pushed frame that is begun.
struct Drafting<'r>(&'r Router);

impl Drop for Drafting<'_> {
    fn drop(&mut self) {
        self.0.serial.lock().drafts -= 1;
        self.0.draft_ended.notify_all();
    }
}

/// Any thread may call it.
pub struct Router {
    plan: Arc<Plan>,
    revision: Revision,
    limits: Limits,
    log: Arc<Tail>,
    bounds: Bounds,
    /// Held by the one post that may take much memory to expand a record.
    expansion_turn: Mutex<()>,
    outboxes: Vec<Arc<Outbox>>,
    /// The bytes in the outboxes that are on other nodes.
    output_elsewhere: AtomicU64,
    serial: Mutex<Serial>,
    draft_ended: Condvar,
    requests: Requests,
    strays: Strays,
    decoders: Option<JobDecoders>,
}

impl Router {
    pub fn new(
        plan: Arc<Plan>,
        limits: Limits,
        log: Arc<Tail>,
        bounds: Bounds,
        start: Start,
    ) -> Self {
        let Start { revision, marks, clock, receipts, outboxes } = start;
        let serial = Serial {
            marks,
            clock,
            expiry_limit: Millis::MAX,
            active_at: time::now(),
            ..Serial::default()
        };
        Self {
            plan,
            revision,
            limits,
            requests: Requests::new(receipts),
            strays: Strays::default(),
            decoders: None,
            log,
            expansion_turn: Mutex::new(()),
            bounds,
            outboxes,
            output_elsewhere: AtomicU64::new(0),
            serial: Mutex::new(serial),
            draft_ended: Condvar::new(),
        }
    }

    /// Lets a backlog be decoded on several threads.
    pub fn with_decoders(self, decoders: Option<&Decoders>) -> Self {
        Self { decoders: decoders.and_then(|it| it.for_job(&self.plan, self.limits)), ..self }
    }

    fn batch<'r>(&'r self, turn: Option<&'r Mutex<()>>) -> batch::Batch<'r> {
        let allowance = Allowance::new(self.bounds.max_expansion_bytes, turn);
        let batch = batch::Batch::new(&self.plan, self.limits, allowance, self.strays.clone());
        batch.with_decoders(self.decoders.clone())
    }

    /// Once this has closed the gate, no more records are appended. Ticks and delivery marks still are.
    pub fn set_gate(&self, gate: IngestGate) {
        self.serial.lock().gate = gate;
        self.note_activity();
    }

    /// Lets no further pushed frame begin, for good, and returns once those begun are appended.
    pub fn hold(&self) {
        let mut serial = self.serial.lock();
        serial.is_held = true;
        self.draft_ended.wait_while(&mut serial, |serial| serial.drafts > 0);
    }

    pub fn is_held(&self) -> bool {
        self.serial.lock().is_held
    }

    /// `None` once the router is held.
    fn begin_frame(&self) -> Option<Drafting<'_>> {
        let mut serial = self.serial.lock();
        serial.drafts += usize::from(!serial.is_held);
        (!serial.is_held).then(|| Drafting(self))
    }

    fn is_outbox_full(&self) -> bool {
        let here: u64 = self.outboxes.iter().map(|outbox| outbox.pending_bytes()).sum();
        here + self.output_elsewhere.load(Relaxed) >= self.bounds.max_outbox_bytes
    }

    /// Says how much the outboxes of partitions on other nodes hold together.
    pub fn set_output_elsewhere(&self, bytes: u64) {
        self.output_elsewhere.store(bytes, Relaxed);
        self.note_outboxes();
    }

    /// A delivery mark asks for no room: the log may be full precisely because this outbox is.
    pub fn mark_delivered(&self, sink: usize, offsets: Vec<u64>) -> Result<(), Blocked> {
        let sink = self.plan.sinks().nth(sink).expect("the job has that sink");
        self.append(Payload::Delivered(Delivery::new(sink, offsets)), None).map(drop)
    }

    /// Appends a part of a delete or a purge, and returns its sequence. Neither asks for room, since they
    /// are how some is made.
    pub fn erase(&self, payload: Payload) -> Result<u64, Blocked> {
        self.append(payload, None)
    }

    /// Says that the source is not idle, though it may give nothing.
    fn note_activity(&self) {
        self.serial.lock().active_at = time::now();
    }

    /// Tells the job's meters whether the outboxes are full, and returns that.
    pub fn note_outboxes(&self) -> bool {
        self.plan.sinks().next().is_some()
            && self.log.stages.note_outboxes(|| self.is_outbox_full())
    }

    /// Blocks until the disk, the outboxes and the log have room for a frame.
    fn admit(&self, patience: Duration) -> Result<(), Blocked> {
        self.wait_for_room(patience).inspect_err(|_| self.note_activity())
    }

    fn wait_for_room(&self, patience: Duration) -> Result<(), Blocked> {
        let deadline = Instant::now() + patience;
        self.serial.lock().gate.check()?;
        if let Some(free) = self.bounds.reserve.shortfall() {
            self.log.stages.note_disk_full();
            let needed = Size(self.bounds.reserve.min_free_bytes);
            return Err(Blocked::DiskFull { free: Size(free), needed });
        }
        let _waiting = self.log.stages.wait_for_room();
        if self.note_outboxes() && !self.log.block_until(patience, |_| !self.is_outbox_full())? {
            return Err(Blocked::SinkBehind);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        if self.log.block_for_room(left)? { Ok(()) } else { Err(Blocked::Behind) }
    }

    /// Appends a frame, after the last one of its split if it has records, and returns its sequence.
    /// The partitions add to `ticket` what they do not count.
    fn append(&self, mut payload: Payload, ticket: Option<&Arc<Ticket>>) -> Result<u64, Blocked> {
        let mut serial = self.serial.lock();
        match payload {
            Payload::Tick | Payload::Delivered(_) | Payload::Idle => {}
            Payload::Erase(_) | Payload::Scrub { .. } if serial.gate == IngestGate::Cancelled => {}
            _ => serial.gate.check()?,
        }
        serial.clock = serial.clock.max(time::now());
        match &mut payload {
            Payload::Records(records) => {
                if records.mark.tally.received > 0 {
                    serial.active_at = serial.clock;
                }
                let mark = serial.marks.entry(records.split()).or_default();
                records.first_record = mark.tally.received;
                records.mark.tally.add(&mark.tally);
                mark.clone_from(&records.mark);
            }
            Payload::SplitForgotten(split) => drop(serial.marks.remove(split)),
            _ => {}
        }
        let head = Head { revision: self.revision, clock: serial.clock };
        if let Some(ticket) = ticket {
            let (last, applied) = self.log.progress(|log| (log.appended, log.applied_by_all()));
            self.log.feedback.expect(last + 1, ticket, applied);
        }
        // An append fails only once the log has ended for good, so the marks are never used again.
        Ok(self.log.append(Frame { head, payload, next_offset: 0 })?)
    }
}

impl IngestGate {
    fn check(self) -> Result<(), Blocked> {
        match self {
            Self::Open => Ok(()),
            Self::Cancelled => Err(Blocked::Cancelled),
            Self::Stopping => Err(Ended::Closed.into()),
        }
    }
}
