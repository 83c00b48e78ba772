//! Turns records into the events of one frame.
//!
//! A batch does not know where in its split it will land, so any number can be built at once. The
//! router numbers them as it commits them.

mod decoders;
mod draft;
mod expansion;
mod looker;
mod sections;
mod stage;
mod table;
mod timing;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bumpalo::Bump;
pub use decoders::{Decoders, JobDecoders};
use draft::Draft;
pub use expansion::Allowance;
use qstate_proto::report::LineError;
pub use stage::{RowChange, StageBatch};
use timing::Now;
pub use timing::Strays;

use super::lookups::{Lookups, Unavailable};
use crate::expr::Datum;
use crate::format::{
    Format, KeptText, Limits, MessageDecoder, Original, Parser, Record, Unreadable,
};
use crate::job::{Plan, SourcePlan};
use crate::log::{Records, SplitId, Tally};
use crate::source::{Decoded, Drained, Intake, Messages, Pending, Work};
use crate::time::{self, Millis};

/// A frame is full at either bound. Larger ones save little, and delay reads of what they hold.
const FRAME_BYTES: usize = 256 << 10;
const FRAME_RECORDS: u64 = 32 << 10;
/// Of kept input, before it is compressed. A piece for another thread is always less.
const CHUNK_BYTES: usize = 2 << 20;
/// How much is held back at a time, so that its lookups can go to other nodes together.
const FETCHED_RECORDS: usize = 4096;
const PREFETCHED_RECORDS: usize = 128;
const HELD_BYTES: usize = 2 << 20;

pub struct Batch<'p> {
    arena: Bump,
    draft: Draft<'p>,
    /// It is full at this many records.
    max_records: u64,
    /// For a backfill: how many more records it is to take of each split.
    pub wanted: Option<BTreeMap<SplitId, u64>>,
    decoders: Option<JobDecoders>,
    /// A frame that another thread has filled. It stands in for the draft, which is empty.
    joined: Option<Decoded>,
}

impl<'p> Batch<'p> {
    /// For the source `stream`.
    pub fn new(
        plan: &'p Plan,
        stream: usize,
        limits: Limits,
        allowance: Allowance<'p>,
        strays: Strays,
    ) -> Self {
        let draft = Draft::new(plan, stream, limits, allowance, strays);
        Self {
            arena: Bump::new(),
            draft,
            max_records: FRAME_RECORDS,
            wanted: None,
            decoders: None,
            joined: None,
        }
    }

    /// For input that no router logs, and whose times are all trusted.
    pub fn alone(plan: &'p Plan, stream: usize, limits: Limits) -> Self {
        Self::new(plan, stream, limits, Allowance::modest(), Strays::default())
    }

    /// Routes a record that has been decoded, as a frame of its own.
    pub fn route_one<'a>(
        &mut self,
        record: Record<'a>,
        arena: &'a Bump,
    ) -> Result<Records, Unavailable>
    where
        'p: 'a,
    {
        self.draft.looker.begin();
        self.draft.add(record, arena);
        self.draft.looker.end();
        self.draft.allowance.release();
        self.draft.kept = KeptText::default();
        let records = self.take_records();
        self.check_is_whole().map(|()| records)
    }

    /// Lets its source have other threads decode.
    pub fn with_decoders(self, decoders: Option<JobDecoders>) -> Self {
        Self { decoders, ..self }
    }

    /// `patience` says whether to go on waiting for a state, given for how long that has been unavailable.
    pub fn with_lookups(
        mut self,
        lookups: Option<Arc<dyn Lookups>>,
        patience: impl Fn(Duration) -> bool + 'p,
    ) -> Self {
        (self.draft.looker.lookups, self.draft.looker.patience) = (lookups, Box::new(patience));
        self
    }

    /// Whether every state that it looks up can be read now.
    pub fn check_lookups(&self) -> Result<(), Unavailable> {
        self.draft.looker.check()
    }

    /// After an error it has given up on a lookup, and its records must not be logged.
    pub fn check_is_whole(&self) -> Result<(), Unavailable> {
        self.draft.looker.failure.clone().map_or(Ok(()), Err)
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

    /// The keys that `record` would have in `state` with no filter, as that stores them. `None` if it is a reject.
    pub fn keys_in<'a>(
        &mut self,
        state: usize,
        record: Record<'a>,
        arrival: Millis,
        arena: &'a Bump,
    ) -> Result<Option<Vec<String>>, Unavailable>
    where
        'p: 'a,
    {
        self.arrived_at(arrival);
        self.note_keys();
        self.draft.ignores_filters = true;
        let is_reject = self.route_one(record, arena)?.mark.tally.rejected > 0;
        let (plan, keys) = (self.draft.plan, self.draft.keys.take().into_iter().flatten());
        let stored = keys
            .filter(|it| it.0 == state)
            .map(|it| sections::stored_key(&plan.states[state], &it.1).into_owned());
        Ok((!is_reject).then(|| stored.collect()))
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
        if self.draft.sections.bytes >= FRAME_BYTES
            || self.draft.kept.bytes() >= CHUNK_BYTES
            || self.has_lacked_memory()
            || self.draft.looker.failure.is_some()
        {
            return false;
        }
        self.draft.allowance.release();
        self.draft.tally.received < self.max_records
    }

    /// Adds records until it is full, or `next` has none. That shows each to the visitor, and says whether there was one.
    #[inline]
    fn fill<E>(
        &mut self,
        mut next: impl FnMut(&Bump, &mut Visitor<'_, '_, 'p>) -> Result<bool, E>,
    ) -> Result<Drained, E> {
        self.draft.looker.begin();
        let (mut outcome, mut kept) = (Ok(true), Bump::new());
        while matches!(outcome, Ok(true)) && self.prepare() {
            if !self.draft.looker.looks_ahead() {
                outcome = next(&self.arena, &mut Visitor::Add(&mut self.draft));
                continue;
            }
            if kept.allocated_bytes() >= HELD_BYTES {
                kept = Bump::new();
            }
            kept.reset();
            let most =
                if self.draft.looker.is_remote() { FETCHED_RECORDS } else { PREFETCHED_RECORDS };
            let (mut held, source) = (Vec::with_capacity(PREFETCHED_RECORDS), self.draft.source);
            let room = most.min((self.max_records - self.draft.tally.received) as usize);
            while matches!(outcome, Ok(true))
                && held.len() < room
                && kept.allocated_bytes() < HELD_BYTES
            {
                self.arena.reset();
                outcome = next(&self.arena, &mut Visitor::Hold(&mut held, source, &kept));
            }
            self.add_held(held);
        }
        self.draft.tally.add(&self.draft.looker.end());
        self.draft
            .table
            .iter()
            .for_each(|table| table.for_each_seen(|slot| self.draft.tally.see(slot)));
        outcome.map(|has_more| if has_more { Drained::Full } else { Drained::Parser })
    }

    /// Each round of probing comes one lookup further.
    fn add_held<'h>(&mut self, held: Vec<Record<'h>>)
    where
        'p: 'h,
    {
        let rounds =
            if self.draft.looker.is_remote() { self.draft.source.lookups.len() } else { 0 };
        self.draft.looker.is_probing = true;
        for _ in 0..rounds {
            for record in &held {
                self.arena.reset();
                self.draft.probe(
                    record.original,
                    record.slots.as_ref().ok().and_then(|it| it.as_deref()),
                    &self.arena,
                );
            }
            if !self.draft.looker.fetch_wanted() {
                break;
            }
        }
        self.draft.looker.is_probing = false;
        self.arena.reset();
        self.draft.looker.prefetch(&held, &self.arena);
        for Record { line, original, format, slots } in held {
            self.arena.reset();
            let slots = slots.map(|it| it.map(|slots| self.arena.alloc_slice_copy::<Datum>(slots)));
            self.draft.add(Record { line, original, format, slots }, &self.arena);
        }
        self.draft.looker.forget_fetched();
    }
}

/// What becomes of a record that has been decoded.
enum Visitor<'v, 'h, 'p> {
    Add(&'v mut Draft<'p>),
    Hold(&'v mut Vec<Record<'h>>, &'h SourcePlan, &'h Bump),
}

impl<'p> Visitor<'_, '_, 'p> {
    #[inline]
    fn visit<'a>(&mut self, record: Record<'a>, arena: &'a Bump)
    where
        'p: 'a,
    {
        match self {
            Self::Add(draft) => draft.add(record, arena),
            Self::Hold(held, source, kept) => held.push(record.copy_into(&source.fields, kept)),
        }
    }
}

impl Intake for Batch<'_> {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        let drained = self.fill(|arena, visitor| {
            Ok(parser.next(arena)?.map(|record| visitor.visit(record, arena)).is_some())
        });
        parser.for_each_seen(|slot| self.draft.tally.see(slot));
        self.draft.source.kept.inspect(|_| self.draft.kept.parsed_by(parser));
        drained
    }

    fn drain_messages(&mut self, messages: Messages, decoder: &mut MessageDecoder) {
        let Ok(_) = self.fill::<Infallible>(|arena, visitor| {
            let Some(message) = messages.next() else { return Ok(false) };
            let filtered = || Record {
                line: message.offset,
                original: Original::Text(&[]),
                format: Format::Json,
                slots: Ok(None),
            };
            visitor.visit(decoder.decode(&message, arena).unwrap_or_else(filtered), arena);
            Ok(true)
        });
        decoder.for_each_seen(|slot| self.draft.tally.see(slot));
    }

    fn records(&self) -> u64 {
        self.tally().received
    }

    fn wants(&mut self, split: SplitId) -> bool {
        let Some(wanted) = &self.wanted else { return true };
        self.stop_after(wanted.get(&split).copied().unwrap_or(0));
        self.max_records > 0
    }

    fn arrived_at(&mut self, at: Millis) {
        self.draft.now = Now { at, is_fixed: true };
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
