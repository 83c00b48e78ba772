//! Turns records into the events of one frame.
//!
//! A batch does not know where in its split it will land, so any number can be built at once. The
//! router numbers them as it commits them.

mod decoders;
mod draft;
mod expansion;
mod timing;

use bumpalo::Bump;
pub use decoders::{Decoders, JobDecoders};
use draft::Draft;
pub use expansion::Allowance;
use qstate_proto::report::LineError;
pub use timing::Strays;

use crate::format::{Limits, MessageDecoder, Parser, Unreadable};
use crate::job::Plan;
use crate::log::{Records, Tally};
use crate::source::{Decoded, Drained, Intake, Messages, Pending, Work};
use crate::time;

/// A frame is full at either bound. Larger ones save little, and delay reads of what they hold.
const FRAME_BYTES: usize = 256 << 10;
const FRAME_RECORDS: u64 = 32 << 10;

pub struct Batch<'p> {
    arena: Bump,
    draft: Draft<'p>,
    /// It is full at this many records.
    max_records: u64,
    decoders: Option<JobDecoders>,
    /// A frame that another thread has filled. It stands in for the draft, which is empty.
    joined: Option<Decoded>,
}

impl<'p> Batch<'p> {
    pub fn new(plan: &'p Plan, limits: Limits, allowance: Allowance<'p>, strays: Strays) -> Self {
        let draft = Draft::new(plan, limits, allowance, strays);
        Self { arena: Bump::new(), draft, max_records: FRAME_RECORDS, decoders: None, joined: None }
    }

    /// Lets its source have other threads decode.
    pub fn with_decoders(self, decoders: Option<JobDecoders>) -> Self {
        Self { decoders, ..self }
    }

    pub fn tally(&self) -> &Tally {
        self.joined.as_ref().map_or(&self.draft.tally, |it| &it.records.mark.tally)
    }

    /// By state index: how many events the next frame will hold.
    pub fn events(&self) -> &[u64] {
        self.joined.as_ref().map_or(&self.draft.events, |it| &it.events)
    }

    /// Ends the next frame after at most this many records.
    pub fn stop_after(&mut self, records: u64) {
        self.max_records = records.min(FRAME_RECORDS);
    }

    /// Has it note the key that each event has in each state, even one that does not take it.
    pub fn note_keys(&mut self) {
        self.draft.keys = Some(Vec::new());
    }

    pub fn into_keys(self) -> Vec<(usize, String)> {
        self.draft.keys.unwrap_or_default()
    }

    pub fn into_line_errors(self) -> impl Iterator<Item = LineError> + use<> {
        self.draft.line_errors.into_iter().flatten()
    }

    /// Empties the batch into a frame's payload, whose mark has the tally of these records alone.
    pub fn take_records(&mut self) -> Records {
        self.max_records = FRAME_RECORDS;
        self.joined.take().map_or_else(|| self.draft.take_records(), |it| it.records)
    }

    fn into_decoded(mut self) -> Decoded {
        let (events, records) = (self.events().to_vec(), self.take_records());
        let has_trusted_future = self.draft.strays.has_trusted_future;
        Decoded {
            records,
            events,
            line_errors: self.into_line_errors().collect(),
            has_trusted_future,
        }
    }

    /// How much of a frame `records` fill.
    pub fn fullness(records: &Records) -> f64 {
        let of_records = records.mark.tally.received as f64 / FRAME_RECORDS as f64;
        of_records.max(records.body.len() as f64 / FRAME_BYTES as f64)
    }

    pub fn has_lacked_memory(&self) -> bool {
        self.draft.allowance.has_lacked
    }

    /// Makes room for the next record, unless the batch is full.
    #[inline]
    fn prepare(&mut self) -> bool {
        // A reset keeps the largest chunk, which would count against every later record.
        if self.arena.allocated_bytes() > FRAME_BYTES {
            self.arena = Bump::new();
        }
        self.arena.reset();
        if self.draft.bytes >= FRAME_BYTES || self.has_lacked_memory() {
            return false;
        }
        self.draft.allowance.release();
        self.draft.tally.received < self.max_records
    }
}

impl Intake for Batch<'_> {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        let mut drained = Drained::Full;
        while self.prepare() {
            let Some(record) = parser.next(&self.arena)? else {
                drained = Drained::Parser;
                break;
            };
            self.draft.add(record, &self.arena);
        }
        parser.for_each_seen(|slot| self.draft.tally.see(slot));
        Ok(drained)
    }

    fn drain_messages(&mut self, messages: Messages, decoder: &mut MessageDecoder) {
        while self.prepare()
            && let Some(message) = messages.next()
        {
            match decoder.decode(&message, &self.arena) {
                Some(record) => self.draft.add(record, &self.arena),
                None => {
                    self.draft.tally.received += 1;
                    self.draft.tally.filtered += 1;
                }
            }
        }
        decoder.for_each_seen(|slot| self.draft.tally.see(slot));
    }

    fn is_empty(&self) -> bool {
        self.tally().received == 0
    }

    fn room_to_fork(&self) -> Option<usize> {
        self.decoders.as_ref().filter(|_| self.max_records == FRAME_RECORDS)?.room()
    }

    fn fork(&mut self, input_bytes: usize, work: Work) -> Option<Pending> {
        self.decoders.as_ref()?.fork(input_bytes, work, self.draft.strays.fork())
    }

    fn join(&mut self, piece: Pending, later_by: u64) -> bool {
        let fits = |it: &Decoded| {
            it.records.mark.tally.received <= self.max_records
                && !(it.has_trusted_future && self.draft.strays.has_timely_events(time::now()))
        };
        let decoded = self.decoders.as_mut().and_then(|it| it.join(piece));
        let Some(mut decoded) = decoded.filter(fits) else { return false };
        decoded.records.lines.shift(later_by);
        for mut error in decoded.line_errors.drain(..) {
            error.line += later_by;
            self.draft.keep_line_error(error);
        }
        self.joined = Some(decoded).filter(|it| it.records.mark.tally.received > 0);
        true
    }
}
