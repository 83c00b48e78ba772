//! The router turns a job's records into frames, and appends them to its log.
//!
//! Decoding happens in a [`Batch`](batch::Batch), on whichever thread has the input. Only the commit
//! is serial: it gives the frame its clock and its place in its split.

mod batch;
mod pull;
mod push;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use pull::Stop;
pub use push::{Push, Pushed};
use requests::Requests;

use crate::disk::Reserve;
use crate::format::Limits;
use crate::job::Plan;
use crate::log::{Ended, Frame, Mark, SplitId, Tail};
use crate::operator::Receipts;
use crate::time::{self, Millis};
use crate::units::Size;

/// Why a frame was not appended.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Blocked {
    #[error("the job is behind with the events that it already has")]
    Behind,
    #[error("only {free} of disk is free, and ingest needs {needed} (--min-free)")]
    DiskFull { free: Size, needed: Size },
    #[error("the job is cancelled")]
    Cancelled,
    #[error(transparent)]
    Ended(#[from] Ended),
}

/// Where the log stood when the router took over.
pub struct Start {
    pub marks: BTreeMap<SplitId, Mark>,
    pub clock: Millis,
    pub receipts: Arc<Receipts>,
}

struct Sequencer {
    marks: BTreeMap<SplitId, Mark>,
    clock: Millis,
    is_cancelled: bool,
}

/// Any thread may call it.
pub struct Router {
    plan: Arc<Plan>,
    limits: Limits,
    log: Arc<Tail>,
    reserve: Reserve,
    sequencer: Mutex<Sequencer>,
    requests: Requests,
}

impl Router {
    pub fn new(
        plan: Arc<Plan>,
        limits: Limits,
        log: Arc<Tail>,
        reserve: Reserve,
        start: Start,
    ) -> Self {
        let Start { marks, clock, receipts } = start;
        let sequencer = Mutex::new(Sequencer { marks, clock, is_cancelled: false });
        Self { plan, limits, requests: Requests::new(receipts), log, reserve, sequencer }
    }

    /// Once this has set it, no frame is appended.
    pub fn set_cancelled(&self, is_cancelled: bool) {
        self.sequencer.lock().is_cancelled = is_cancelled;
    }

    fn check_open(&self, sequencer: &Sequencer) -> Result<(), Blocked> {
        match self.log.progress(|log| log.ended.clone()) {
            Some(ended) => Err(ended.into()),
            None if sequencer.is_cancelled => Err(Blocked::Cancelled),
            None => Ok(()),
        }
    }

    /// Blocks until the log and the disk have room for a frame.
    fn admit(&self, patience: Duration) -> Result<(), Blocked> {
        self.check_open(&self.sequencer.lock())?;
        if let Some(free) = self.reserve.shortfall() {
            return Err(Blocked::DiskFull {
                free: Size(free),
                needed: Size(self.reserve.min_free_bytes),
            });
        }
        if self.log.block_for_room(patience)? { Ok(()) } else { Err(Blocked::Behind) }
    }

    /// Appends a batch's frame after the last one of its split, and returns its sequence.
    fn commit(&self, mut frame: Frame) -> Result<u64, Blocked> {
        let mut sequencer = self.sequencer.lock();
        self.check_open(&sequencer)?;
        let head = &mut frame.head;
        sequencer.clock = sequencer.clock.max(time::now());
        head.clock = sequencer.clock;
        let mark = sequencer.marks.entry(head.split).or_default();
        head.first_record = mark.tally.received;
        head.mark.tally.add(&mark.tally);
        mark.clone_from(&head.mark);
        if head.forgets_split {
            sequencer.marks.remove(&head.split);
        }
        // An append fails only once the log has ended for good, so the marks are never used again.
        Ok(self.log.append(frame)?)
    }
}
