//! The router turns a job's records into frames, and appends them to its log.
//!
//! Decoding happens in a [`Batch`], on whichever thread has the input. Only the append
//! is serial: it gives the frame its clock and its place in its split.

mod batch;
mod history;
mod inlets;
mod keys;
mod lookups;
mod pull;
mod push;
mod requests;
mod ticks;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use batch::{Allowance, Batch, Decoders, RowChange, StageBatch};
use bytes::Bytes;
pub use history::{Unread, Until};
pub use inlets::Inlets;
pub use keys::keys_of_event;
pub use lookups::{Entries, Found, Lookups, Unavailable};
use parking_lot::{Condvar, Mutex};
pub use pull::{Division, Readers, Share, SourceStatus, Step, Stop};
pub use push::{Earlier, Push, Pushed, Taken, Upload};
use requests::Requests;
pub use ticks::Ticker;

use crate::disk::Reserve;
use crate::job::{Plan, Revision};
use crate::log::{
    Chunk, Delivery, Ended, Frame, Head, Mark, Origin, Payload, SplitId, Tail, Ticket,
};
use crate::meter::Rate;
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
    #[error("the job is {0}")]
    Lookup(#[from] Unavailable),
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
    /// For all of the job's outboxes together, and again for the queues of all its edges.
    pub max_outbox_bytes: u64,
}

/// Where the log stood when the router took over.
pub struct Start {
    pub revision: Revision,
    /// By stream.
    pub marks: Vec<BTreeMap<SplitId, Mark>>,
    pub clock: Millis,
    pub receipts: Arc<Receipts>,
    pub outboxes: Vec<Arc<Outbox>>,
    pub edges: Vec<Arc<Outbox>>,
}

/// What is behind the lock that makes appends serial.
#[derive(Default)]
struct Serial {
    /// By stream.
    marks: Vec<BTreeMap<SplitId, Mark>>,
    /// Of the records by stream, and for a stage by the number of its edge.
    rates: BTreeMap<(usize, usize), Rate>,
    clock: Millis,
    /// Reads take no key for expired by a later clock than this.
    expiry_limit: Millis,
    gate: IngestGate,
    /// How many pushed frames are begun, and not yet appended.
    drafts: usize,
    is_held: bool,
    /// By source: when it last had input, or may have had some that could not be taken.
    active_at: Vec<Millis>,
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
    log: Arc<Tail>,
    bounds: Bounds,
    outboxes: Vec<Arc<Outbox>>,
    edges: Vec<Arc<Outbox>>,
    /// The bytes in the outboxes, and in the edges' queues, that are on other nodes.
    output_elsewhere: AtomicU64,
    changes_elsewhere: AtomicU64,
    serial: Mutex<Serial>,
    draft_ended: Condvar,
    requests: Requests,
    inlets: Arc<Inlets>,
    /// By source, once that has read all that it had at the start: the last frame of that.
    loaded_at: Vec<OnceLock<u64>>,
}

impl Router {
    pub fn new(inlets: Arc<Inlets>, log: Arc<Tail>, bounds: Bounds, start: Start) -> Self {
        let plan = inlets.plan.clone();
        let Start { revision, marks, clock, receipts, outboxes, edges } = start;
        let serial = Serial {
            marks,
            clock,
            expiry_limit: Millis::MAX,
            active_at: vec![time::now(); plan.sources.len()],
            ..Serial::default()
        };
        Self {
            inlets,
            loaded_at: vec![OnceLock::new(); plan.sources.len()],
            plan,
            revision,
            requests: Requests::new(receipts),
            log,
            bounds,
            outboxes,
            edges,
            output_elsewhere: AtomicU64::new(0),
            changes_elsewhere: AtomicU64::new(0),
            serial: Mutex::new(serial),
            draft_ended: Condvar::new(),
        }
    }

    /// Once a source has read all that it had at the start: a frame at or after the last of that.
    pub fn loaded_at(&self, stream: usize) -> Option<u64> {
        self.loaded_at[stream].get().copied()
    }

    pub fn note_loaded(&self, stream: usize) {
        self.loaded_at[stream].get_or_init(|| self.log.progress(|log| log.appended));
    }

    /// The records a second of a source, whose `edge` is 0, or of a stage's edge.
    pub fn rate(&self, stream: usize, edge: usize) -> f64 {
        self.serial.lock().rates.get(&(stream, edge)).map_or(0.0, |it| it.per_second(time::now()))
    }

    /// That of the last frame of a split.
    pub fn cursor(&self, stream: usize, split: SplitId) -> Bytes {
        self.serial.lock().marks[stream].get(&split).map(|it| it.cursor.clone()).unwrap_or_default()
    }

    /// Appends a stage's frame, or the end of a stream. It asks for no room, since the log may be full of the
    /// very frames that have made these changes.
    pub fn forward(&self, payload: Payload) -> Result<u64, Blocked> {
        self.append(payload, None)
    }

    /// Whether the disk and the sinks can take a stage's frame. An update that is waiting may be the cure.
    pub fn can_forward(&self) -> bool {
        self.bounds.reserve.shortfall().is_none() && (!self.note_outboxes() || self.is_held())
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

    /// Whether the sources and the stages must wait for the sinks.
    pub fn are_outboxes_full(&self) -> bool {
        let here: u64 = self.outboxes.iter().map(|outbox| outbox.pending_bytes()).sum();
        here + self.output_elsewhere.load(Relaxed) >= self.bounds.max_outbox_bytes
    }

    /// Whether the sources must wait for the stages.
    pub fn are_edges_full(&self) -> bool {
        let here: u64 = self.edges.iter().map(|queue| queue.pending_bytes()).sum();
        here + self.changes_elsewhere.load(Relaxed) >= self.bounds.max_outbox_bytes
    }

    /// Says how much the outboxes of partitions on other nodes hold together, and their edges' queues.
    pub fn set_pending_elsewhere(&self, output_bytes: u64, change_bytes: u64) {
        self.output_elsewhere.store(output_bytes, Relaxed);
        self.changes_elsewhere.store(change_bytes, Relaxed);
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

    /// Says that no source is idle, though they may give nothing.
    fn note_activity(&self) {
        self.serial.lock().active_at.fill(time::now());
    }

    /// Tells the job's meters whether the outboxes are full, and returns that.
    pub fn note_outboxes(&self) -> bool {
        self.plan.sinks().next().is_some()
            && self.log.stages.note_outboxes(|| self.are_outboxes_full())
    }

    /// Blocks until the disk, the outboxes and the log have room for a frame.
    fn admit(&self, patience: Duration) -> Result<(), Blocked> {
        self.wait_for_room(patience).inspect_err(|_| self.note_activity())
    }

    fn lack_of_disk(&self) -> Option<Blocked> {
        let free = Size(self.bounds.reserve.shortfall()?);
        self.log.stages.note_disk_full();
        Some(Blocked::DiskFull { free, needed: Size(self.bounds.reserve.min_free_bytes) })
    }

    fn wait_for_room(&self, patience: Duration) -> Result<(), Blocked> {
        let deadline = Instant::now() + patience;
        self.serial.lock().gate.check()?;
        self.lack_of_disk().map_or(Ok(()), Err)?;
        let _waiting = self.log.stages.wait_for_room();
        if self.note_outboxes() && !self.log.block_until(patience, |_| !self.are_outboxes_full())? {
            return Err(Blocked::SinkBehind);
        }
        let left = || deadline.saturating_duration_since(Instant::now());
        let are_stages_behind =
            self.are_edges_full() && !self.log.block_until(left(), |_| !self.are_edges_full())?;
        if !are_stages_behind && self.log.block_for_room(left())? {
            Ok(())
        } else {
            Err(Blocked::Behind)
        }
    }

    /// Appends a frame, after the last one of its split if it has records, and returns its sequence.
    /// The partitions add to `ticket` what they do not count.
    fn append(&self, mut payload: Payload, ticket: Option<&Arc<Ticket>>) -> Result<u64, Blocked> {
        let mut serial = self.serial.lock();
        match payload {
            Payload::Tick | Payload::Delivered(_) | Payload::Idle { .. } => {}
            // What has been taken in goes on through the stages.
            Payload::Ended { stream } if stream >= self.plan.sources.len() => {}
            Payload::Records(ref records) if records.stream >= self.plan.sources.len() => {}
            // A backfill's last round comes once the input is held.
            Payload::Records(ref records) if records.recalled.is_some() => {}
            Payload::Erase(_) | Payload::Scrub { .. } if serial.gate == IngestGate::Cancelled => {}
            Payload::Records(ref records)
                if records.is_rewrite() && serial.gate == IngestGate::Cancelled => {}
            _ => serial.gate.check()?,
        }
        serial.clock = serial.clock.max(time::now());
        match &mut payload {
            Payload::Records(records) => {
                let (stream, received, clock) =
                    (records.stream, records.mark.tally.received, serial.clock);
                if let Some(active_at) = serial.active_at.get_mut(stream).filter(|_| received > 0) {
                    *active_at = clock;
                }
                let edge = if let Origin::Forwarded(it) = &records.origin { it.edge } else { 0 };
                serial.rates.entry((stream, edge)).or_default().add(received, clock);
                let mark = serial.marks[stream].entry(records.split()).or_default();
                if self.plan.sources.get(stream).is_some_and(|it| it.kept.is_some()) {
                    let number = Chunk::next_after(&mark.cursor);
                    let text = std::mem::take(&mut records.kept);
                    if received > 0 {
                        records.add_chunk(
                            &self.plan,
                            number,
                            &Chunk { arrival: clock, records: received }.with(&text),
                        );
                    }
                    records.mark.cursor = Chunk::cursor(number + u64::from(received > 0));
                }
                records.first_record = mark.tally.received;
                records.mark.tally.add(&mark.tally);
                mark.clone_from(&records.mark);
            }
            Payload::SplitForgotten { stream, split } => drop(serial.marks[*stream].remove(split)),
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
