//! Hands a piece of a split to another thread, and takes it back as a frame's worth of records.

use std::sync::mpsc::{self, Receiver};

use qstate_proto::report::LineError;
use tokio::sync::OwnedSemaphorePermit;

use super::Intake;
use crate::log::Records;

/// Gives its piece to an intake on that thread, and says whether the result is of use.
pub type Work = Box<dyn FnOnce(&mut dyn Intake) -> bool + Send>;

/// What that intake made of it.
pub struct Decoded {
    pub records: Records,
    /// By state index.
    pub events: Vec<u64>,
    pub line_errors: Vec<LineError>,
    /// It has gone by a time from the future, which the pieces before it may show to be a stray.
    pub has_trusted_future: bool,
}

/// A piece that is being decoded.
pub struct Pending {
    pub decoded: Receiver<Decoded>,
    pub input_bytes: usize,
    /// Bounds how many a job has.
    pub _permit: OwnedSemaphorePermit,
}

/// The same, with what its work leaves for the source. Dropping it throws both away.
pub struct Fork<T> {
    pending: Pending,
    outcome: Receiver<T>,
}

impl<T: Send + 'static> Fork<T> {
    /// `None` if the job has as many as it may.
    pub fn start(
        intake: &mut dyn Intake,
        input_bytes: usize,
        work: impl FnOnce(&mut dyn Intake) -> Option<T> + Send + 'static,
    ) -> Option<Self> {
        let (sender, outcome) = mpsc::sync_channel(1);
        let work =
            move |intake: &mut dyn Intake| work(intake).is_some_and(|it| sender.send(it).is_ok());
        Some(Self { pending: intake.fork(input_bytes, Box::new(work))?, outcome })
    }

    /// Waits until `intake`, which must be empty, has the records, each `later_by` some lines. After
    /// `None` it has none of them, and the caller is to give it the piece itself.
    pub fn join(self, intake: &mut dyn Intake, later_by: u64) -> Option<T> {
        intake.join(self.pending, later_by).then(|| self.outcome.recv().expect("it was sent first"))
    }
}
