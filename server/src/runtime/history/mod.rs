//! Backfills a job's shadows, beside its sequencer.
//!
//! It works in rounds. Each reads the history up to where the sources were when it began, so each is shorter than
//! the last. Once one is short, the node is told to update the job. That update holds the input, and has a last round
//! bring the history to the very same records. All progress is in the log, so a crash or a failover may come anywhere.

mod chunks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use chunks::KeptChunks;
use parking_lot::Mutex;

use super::dataflow::Dataflow;
use super::replicas::Replicas;
use crate::log::{Ended, Tail};
use crate::router::{Blocked, Router, Stop, Unread, Until};
use crate::source::SourceError;
use crate::task::View;

/// The input is held for about as long as the last round takes.
const SHORT_ROUND: Duration = Duration::from_millis(500);
/// A round that is slow for so few records is not made quicker by another.
const FEW_RECORDS: u64 = 50_000;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LAST_ROUND_WAIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

pub struct Backfill {
    pub replicas: Arc<Replicas>,
    pub tail: Arc<Tail>,
    pub home: Arc<View>,
    pub flow: Arc<Dataflow>,
    pub progress: BackfillProgress,
}

#[derive(Default)]
pub struct BackfillProgress {
    /// What it is waiting for.
    pub condition: Mutex<Option<String>>,
    pub has_caught_up: AtomicBool,
    /// How many records the last round could not find, since their sources no longer have them.
    missing: Mutex<Option<u64>>,
}

impl Backfill {
    /// Goes on until it is stopped.
    pub fn run(&self, router: &Router, stop: &Stop) {
        let mut pause = Duration::ZERO;
        while !stop.sleep(std::mem::take(&mut pause)) {
            let (began, before) = (Instant::now(), self.records_read());
            match self.round(router, stop) {
                Ok(missing) => {
                    *self.progress.missing.lock() = Some(missing);
                    if began.elapsed() < SHORT_ROUND || self.records_read() - before < FEW_RECORDS {
                        self.progress.has_caught_up.store(true, Ordering::Release);
                        self.replicas.resources.backfilled.notify_one();
                        pause = RETRY_PAUSE;
                    }
                }
                Err(Unread::Blocked(Blocked::Ended(_) | Blocked::Cancelled)) => break,
                Err(problem) => {
                    *self.progress.condition.lock() = Some(problem.to_string());
                    pause = RETRY_PAUSE;
                }
            }
        }
        self.progress.has_caught_up.store(false, Ordering::Release);
    }

    /// The last round. The input must be held.
    pub fn finish(&self, router: &Router) -> Result<(), Unread> {
        let (stop, end) = (Stop::after(LAST_ROUND_WAIT), self.tail.progress(|log| log.appended));
        self.wait(&stop, || self.tail.progress(|log| log.applied_by_all() >= end))?;
        // One that was not missing before may only have been passed over, as while its file was being renamed.
        match Some(self.round(router, &stop)?) <= *self.progress.missing.lock() {
            true => Ok(()),
            false => Err(SourceError("its source has changed meanwhile".to_owned()).into()),
        }
    }

    fn records_read(&self) -> u64 {
        let (ledger, sources) = (self.home.ledger.lock(), &self.replicas.plan.sources);
        sources
            .iter()
            .filter(|it| it.history_of.is_some())
            .map(|it| ledger.streams[it.stream].tally().received)
            .sum()
    }

    /// Returns how many records were not found, once the others have reached every state.
    fn round(&self, router: &Router, stop: &Stop) -> Result<u64, Unread> {
        let (Replicas { plan, created_at, access, .. }, mut missing) = (&*self.replicas, 0);
        let ledger = self.home.ledger.lock().without_rejects();
        // Kept input is in every partition.
        self.wait(stop, || self.tail.progress(|log| log.applied_by_all() >= ledger.sequence))?;
        *self.progress.condition.lock() = None;
        for (stream, live) in plan.sources.iter().filter_map(|it| Some((it.stream, it.history_of?)))
        {
            let (marks, moment) =
                (ledger.streams[live].marks.clone(), ledger.streams[live].watermarks.moment);
            let chunks = KeptChunks::of(&self.replicas, live).map(|it| Box::new(it) as _);
            let (until, report) = (Until { marks, watermark: moment.watermark, chunks }, |it| {
                *self.progress.condition.lock() = it
            });
            missing += router.recall(stream, until, (*created_at, access.clone()), stop, report)?;
        }
        let end = self.tail.progress(|log| log.appended);
        let has_settled = || plan.stages.is_empty() || self.flow.settled.borrow().through >= end;
        self.wait(stop, || self.tail.progress(|log| log.applied_by_all() >= end) && has_settled())?;
        Ok(missing)
    }

    fn wait(&self, stop: &Stop, is_met: impl Fn() -> bool) -> Result<(), Blocked> {
        while !is_met() {
            let applied = self.tail.progress(|log| log.applied_by_all());
            self.tail.block_until(POLL, |log| log.applied_by_all() > applied)?;
            if stop.sleep(Duration::ZERO) {
                return Err(Ended::Closed.into());
            }
        }
        Ok(())
    }
}
