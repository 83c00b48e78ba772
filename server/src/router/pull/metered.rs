//! Splits the time of a pulling thread between the source and the router, which take turns on it.

use crate::format::{MessageDecoder, Parser, Unreadable};
use crate::meter::{Activity, ActivityTimer, Stages};
use crate::router::Batch;
use crate::source::{Drained, Intake, Messages, Pending, Read, Source, SourceError, Work};

pub struct Metered<'r> {
    pub batch: Batch<'r>,
    stages: &'r Stages,
    timer: ActivityTimer,
    /// What the source's time counts as in its own turn, and in the router's.
    reading: Activity,
    handing_on: Activity,
    /// The last read gave records, so the source has not had to wait since.
    is_flowing: bool,
}

impl<'r> Metered<'r> {
    pub fn new(batch: Batch<'r>, stages: &'r Stages) -> Self {
        let (reading, handing_on) = (Activity::Idle, Activity::Idle);
        let timer = stages.source.begin(reading);
        Self { batch, stages, timer, reading, handing_on, is_flowing: false }
    }

    /// Has `source` read into the batch.
    pub fn read(&mut self, source: &mut dyn Source) -> Result<Read, SourceError> {
        self.reading = source.activity();
        // Only a source that has more to give is kept waiting while the router works.
        let has_more = self.is_flowing && self.reading == Activity::Working;
        self.handing_on = if has_more { Activity::Blocked } else { Activity::Idle };
        self.timer.switch(self.reading);
        let read = source.read(self)?;
        self.is_flowing = matches!(read, Read::Records { .. });
        self.timer.switch(match source.activity() {
            Activity::Unreachable => Activity::Unreachable,
            _ if self.is_flowing => self.handing_on,
            _ => Activity::Idle,
        });
        Ok(read)
    }

    fn route<T>(&mut self, work: impl FnOnce(&mut Batch) -> T) -> T {
        self.timer.switch(self.handing_on);
        let _working = self.stages.router.begin(Activity::Working);
        let outcome = work(&mut self.batch);
        self.timer.switch(self.reading);
        outcome
    }
}

impl Intake for Metered<'_> {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        self.route(|batch| batch.drain(parser))
    }

    fn drain_messages(&mut self, messages: Messages, decoder: &mut MessageDecoder) {
        self.route(|batch| batch.drain_messages(messages, decoder));
    }

    fn records(&self) -> u64 {
        self.batch.records()
    }

    fn room_to_fork(&self) -> Option<usize> {
        self.batch.room_to_fork()
    }

    fn fork(&mut self, input_bytes: usize, work: Work) -> Option<Pending> {
        self.batch.fork(input_bytes, work)
    }

    fn join(&mut self, piece: Pending, later_by: u64) -> bool {
        self.route(|batch| batch.join(piece, later_by))
    }
}
