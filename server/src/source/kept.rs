//! Reads kept input again, a chunk at a time and with the clock at which each arrived.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use qstate_proto::codec;

use super::fork::Fork;
use super::{Drained, Intake, Read, Setup, Source, SourceError};
use crate::binary::Corrupt;
use crate::format::{KeptText, Parser};
use crate::log::{Chunk, SplitId};
use crate::time::Millis;

/// Fewer records than this are not worth another thread.
const MIN_FORKED_RECORDS: u64 = 512;

/// Where a source's chunks are.
pub trait Chunks: Send {
    /// The first ones of `numbers` that are still kept, in order. It is empty only if none is.
    fn fetch(&mut self, numbers: Range<u64>) -> Result<Vec<(u64, Bytes)>, SourceError>;
}

struct Fetched {
    number: u64,
    chunk: Chunk,
    text: Bytes,
    /// It gives its parser back if the chunk is too much for one frame.
    fork: Option<Fork<Option<Parser>>>,
}

pub struct KeptSource {
    setup: Arc<Setup>,
    chunks: Box<dyn Chunks>,
    unfetched: Range<u64>,
    fetched: VecDeque<Fetched>,
    /// The number of the next chunk, and how many of its records have been given.
    at: (u64, u64),
    /// For that chunk.
    parser: Option<Parser>,
    /// The chunks of a frame must have arrived at the same time.
    needs_arrivals: bool,
    last: Recall,
}

/// What a frame of kept input stands for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recall {
    pub arrival: Millis,
    /// How many records were not kept, though they had come with those that were.
    pub left_out: u64,
    /// The chunks before it had expired.
    pub follows_gap: bool,
}

fn damaged(_: Corrupt) -> SourceError {
    SourceError("the kept input is damaged".to_owned())
}

impl Setup {
    fn parser_of_kept(&self, text: &[u8]) -> Result<Parser, Corrupt> {
        KeptText::parser(text, &self.plan.input, &self.plan.fields, self.limits)
    }
}

impl KeptSource {
    /// It reads from its own mark up to the chunk `end`.
    pub fn new(setup: Setup, chunks: Box<dyn Chunks>, end: u64, needs_arrivals: bool) -> Self {
        let cursor = setup.marks.get(&SplitId::PUSH).and_then(|it| codec::decode(&it.cursor).ok());
        let at: (u64, u64) = cursor.map_or((0, 0), |it| it.0);
        let (fetched, parser, last) = Default::default();
        Self {
            setup: Arc::new(setup),
            chunks,
            unfetched: at.0..end,
            fetched,
            at,
            parser,
            needs_arrivals,
            last,
        }
    }

    fn fetch_ahead(&mut self, intake: &mut dyn Intake) -> Result<(), SourceError> {
        let is_busy = |it: &VecDeque<Fetched>| it.back().is_some_and(|it| it.fork.is_none());
        while !self.unfetched.is_empty() && !is_busy(&self.fetched) {
            let found = self.chunks.fetch(self.unfetched.clone())?;
            self.unfetched.start =
                found.last().map_or(self.unfetched.end, |(number, _)| number + 1);
            for (number, bytes) in found {
                let (chunk, text) = Chunk::split(&bytes).map_err(damaged)?;
                self.fetched.push_back(Fetched {
                    number,
                    chunk,
                    text: bytes.slice_ref(text),
                    fork: None,
                });
            }
            self.fork(intake);
        }
        self.fork(intake);
        Ok(())
    }

    fn fork(&mut self, intake: &mut dyn Intake) {
        let is_begun = |it: &Fetched| it.number == self.at.0 && self.at.1 > 0;
        let unforked = self.fetched.iter_mut().filter(|it| it.fork.is_none() && !is_begun(it));
        for it in unforked.take_while(|it| it.chunk.records >= MIN_FORKED_RECORDS) {
            let (setup, text, arrival) = (self.setup.clone(), it.text.clone(), it.chunk.arrival);
            let work = move |intake: &mut dyn Intake| {
                let mut parser = setup.parser_of_kept(&text).ok()?;
                intake.arrived_at(arrival);
                Some((intake.drain(&mut parser).ok()? == Drained::Full).then_some(parser))
            };
            it.fork = Fork::start(intake, it.text.len(), work);
            if it.fork.is_none() {
                return;
            }
        }
    }

    /// Gives `intake` the next records of the first chunk, and says whether it can take those of another.
    fn give(&mut self, intake: &mut dyn Intake) -> Result<bool, SourceError> {
        let (first, before) = (&mut self.fetched[0], intake.records());
        if first.number != self.at.0 {
            (self.at, self.last.follows_gap) = ((first.number, 0), true);
        }
        self.last.arrival = first.chunk.arrival;
        let joined = first.fork.take().and_then(|fork| fork.join(intake, 0));
        let has_joined = joined.is_some();
        self.parser = match (joined, self.parser.take()) {
            (Some(rest), _) => rest,
            (None, begun) => {
                let mut parser =
                    begun.map_or_else(|| resumed(&self.setup, &first.text, self.at.1), Ok)?;
                intake.arrived_at(first.chunk.arrival);
                (intake.drain(&mut parser).map_err(|it| it.0)? == Drained::Full).then_some(parser)
            }
        };
        self.at.1 += intake.records() - before;
        if self.parser.is_some() {
            return Ok(false);
        }
        self.last.left_out += first.chunk.records.saturating_sub(self.at.1);
        self.at = (first.number + 1, 0);
        self.fetched.pop_front();
        let goes_with_it = |next: &Fetched| {
            next.fork.is_none()
                && next.number == self.at.0
                && (!self.needs_arrivals || next.chunk.arrival == self.last.arrival)
        };
        // The first chunk after a gap tells since when there is history, so it has a frame to itself.
        Ok(!has_joined && !self.last.follows_gap && self.fetched.front().is_some_and(goes_with_it))
    }
}

/// A parser that is past the first `given` records of `text`.
fn resumed(setup: &Setup, text: &[u8], given: u64) -> Result<Parser, SourceError> {
    let (mut parser, mut arena) =
        (setup.parser_of_kept(text).map_err(damaged)?, bumpalo::Bump::new());
    for _ in 0..given {
        arena.reset();
        parser.next(&arena).map_err(|it| it.0)?;
    }
    Ok(parser)
}

impl Source for KeptSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        self.fetch_ahead(intake)?;
        if self.fetched.is_empty() {
            return Ok(Read::Idle(Duration::ZERO));
        }
        self.last = Recall::default();
        while self.give(intake)? {}
        let mut cursor = Vec::new();
        codec::encode(&self.at, &mut cursor);
        Ok(Read::Records {
            split: SplitId::PUSH,
            name: "kept input".to_owned(),
            cursor: cursor.into(),
        })
    }

    fn recall(&self) -> Option<Recall> {
        Some(self.last)
    }
}
