//! Splits the time of a pulling thread between the source and the router, which take turns on it.

use super::batch::Batch;
use crate::format::{Message, MessageDecoder, Parser, Unreadable};
use crate::meter::{Activity, ActivityTimer, Stages};
use crate::source::{Drained, Intake, Read, Source, SourceError};

pub struct Metered<'s> {
    stages: &'s Stages,
    source: ActivityTimer,
    /// The last read gave records, so the source has not had to wait since.
    is_flowing: bool,
}

impl<'s> Metered<'s> {
    pub fn new(stages: &'s Stages) -> Self {
        Self { stages, source: stages.source.begin(Activity::Idle), is_flowing: false }
    }

    pub fn read(
        &mut self,
        source: &mut dyn Source,
        batch: &mut Batch,
    ) -> Result<Read, SourceError> {
        let reading = source.activity();
        // Only a source that has more to give is kept waiting while the router works.
        let has_more = self.is_flowing && reading == Activity::Working;
        let handing_on = if has_more { Activity::Blocked } else { Activity::Idle };
        self.source.switch(reading);
        let read = source.read(&mut Turns { metered: self, batch, reading, handing_on })?;
        self.is_flowing = matches!(read, Read::Records { .. });
        self.source.switch(match source.activity() {
            Activity::Unreachable => Activity::Unreachable,
            _ if self.is_flowing => handing_on,
            _ => Activity::Idle,
        });
        Ok(read)
    }
}

struct Turns<'t, 's, 'p> {
    metered: &'t mut Metered<'s>,
    batch: &'t mut Batch<'p>,
    /// What the source's time counts as in its own turn, and in the router's.
    reading: Activity,
    handing_on: Activity,
}

impl Turns<'_, '_, '_> {
    fn route<T>(&mut self, work: impl FnOnce(&mut Batch) -> T) -> T {
        self.metered.source.switch(self.handing_on);
        let _working = self.metered.stages.router.begin(Activity::Working);
        let outcome = work(self.batch);
        self.metered.source.switch(self.reading);
        outcome
    }
}

impl Intake for Turns<'_, '_, '_> {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        self.route(|batch| batch.drain(parser))
    }

    fn drain_messages(
        &mut self,
        messages: &mut dyn Iterator<Item = Message<'_>>,
        decoder: &mut MessageDecoder,
    ) {
        self.route(|batch| batch.drain_messages(messages, decoder));
    }
}
