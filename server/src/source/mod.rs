//! Sources that the router pulls from. A source reads; it does not know where records go.

mod ahead;
mod bookkeeping;
pub mod compression;
mod file;
mod fork;
mod generator;
mod kafka;
mod kept;
mod objects;
mod reader;
mod socket;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use ahead::ReadAhead;
use bumpalo::Bump;
use bytes::Bytes;
pub use file::LocalFile;
pub use fork::{Decoded, Pending, Work};
pub use kafka::split_of_topic;
pub use kept::{Chunks, KeptSource, Recall};
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::format::{
    Bookmark, Format, Limits, Message, MessageDecoder, Parser, Record, Unreadable,
};
use crate::job::{Generator, KafkaSource, Socket, SourcePlan, SourceSpec};
use crate::log::{Mark, SplitId};
use crate::meter::Activity;
use crate::text::Invalid;
use crate::time::Millis;

/// The source cannot go on, so its job fails.
#[derive(Debug, thiserror::Error, derive_more::From)]
#[error("{0}")]
#[from(String, Invalid)]
pub struct SourceError(pub String);

pub type Messages<'i, 'm> = &'i mut dyn Iterator<Item = Message<'m>>;

/// Takes records from a source.
pub trait Intake {
    /// Takes what `parser` has, and says why it stopped.
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable>;

    /// Takes `messages` until they end or it has a frame's worth. It asks for none that it does not take.
    fn drain_messages(&mut self, messages: Messages, decoder: &mut MessageDecoder);

    /// How many records it has for its next frame so far.
    fn records(&self) -> u64 {
        0
    }

    /// It is asked before a split is read. A backfill takes only so many records of each, and none of some.
    fn wants(&mut self, _split: SplitId) -> bool {
        true
    }

    /// Says that the next records are kept input, which first arrived at this clock.
    fn arrived_at(&mut self, _clock: Millis) {}

    /// If another thread could take a piece of input now: how many bytes of it make about a frame.
    fn room_to_fork(&self) -> Option<usize> {
        None
    }

    /// These two are for [`Fork`](fork::Fork).
    fn fork(&mut self, _input_bytes: usize, _work: Work) -> Option<Pending> {
        None
    }

    fn join(&mut self, _piece: Pending, _later_by: u64) -> bool {
        false
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Drained {
    /// The parser has no whole record left.
    Parser,
    /// The intake has a frame's worth. The parser may have more.
    Full,
}

/// The outcome of one [`Source::read`].
pub enum Read {
    /// The intake was given the next records of this split, and nothing of any other.
    Records { split: SplitId, name: String, cursor: Bytes },
    /// This split is gone for good.
    Forget(SplitId),
    /// Nothing for now; ask again after this long.
    Idle(Duration),
    /// The input has ended for good.
    Finished,
}

/// A split that any node could read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    pub id: SplitId,
    pub name: String,
    /// Its first cursor, if its id must be in the log before another node can know it.
    pub start: Bytes,
}

/// Dividing files or objects takes a moment, which less than this would not pay for.
const MIN_DIVIDED_BYTES: u64 = 4 << 20;
/// A share must fit in a call. The rest are divided next.
pub const MAX_DIVIDED_SPLITS: usize = 512;

/// Those of a source's unread files or objects, each with its size, that are worth dividing. The last is left, to
/// be read after all the others. Since those hold the watermark back, it then moves just as with one reader.
fn all_but_last<T>(unread: impl Iterator<Item = (T, u64)>) -> impl Iterator<Item = T> {
    let mut some = Vec::from_iter(unread.take(MAX_DIVIDED_SPLITS + 1));
    some.pop();
    let is_worthwhile = some.iter().map(|it| it.1).sum::<u64>() >= MIN_DIVIDED_BYTES;
    some.into_iter().map(|it| it.0).filter(move |_| is_worthwhile)
}

pub trait Source: Send {
    /// It must return soon, since the job is not stopped in the middle of it.
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError>;

    /// The splits that several nodes could read side by side, from the marks.
    fn divisible(&self) -> Vec<Split> {
        Vec::new()
    }

    /// From here on it reads only these, which some source of the same job has found [divisible](Self::divisible),
    /// and is finished when they are. It fails on meeting anything that concerns the other splits too.
    fn keep_to(&mut self, _splits: &[Split]) -> Result<(), SourceError> {
        Err(SourceError("the source cannot be divided".to_owned()))
    }

    /// The files that it has listed, and would fail without.
    fn owed(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Fails as the source before it would have, if a file that that [owed](Self::owed) is gone unread.
    fn take_on(&self, _owed: &[PathBuf]) -> Result<(), SourceError> {
        Ok(())
    }

    /// Whether there are splits that have not been read up to now, and may have older events.
    fn holds_back(&self) -> bool {
        false
    }

    /// Whether `split`, which has just been read, will never have more.
    fn has_ended(&self, _split: SplitId) -> bool {
        false
    }

    /// Whether the split that it found just before `split` is gone.
    fn follows_gap(&self, _split: SplitId) -> bool {
        false
    }

    /// Goes on for an updated job, and says whether it can. A source that can be opened again from
    /// its marks has no need to.
    fn take_over(&mut self, _setup: &Setup) -> bool {
        false
    }

    /// Whether the split that has just been read has more for certain, or cannot be reached, and so
    /// must not go idle. `None` if the source does not tell.
    fn is_behind(&self) -> Option<bool> {
        None
    }

    /// Says that no crash can now take `split` back before `cursor`.
    fn made_durable(&self, _split: SplitId, _cursor: &[u8]) {}

    /// About how many records are waiting to be read.
    fn lag_records(&self) -> u64 {
        0
    }

    /// About how much it has left to read, in a unit of its own.
    fn work_left(&self) -> u64 {
        self.lag_records()
    }

    /// Whether it has given all that it knows of. It is asked after a read that found no more.
    fn has_caught_up(&self) -> bool {
        !self.holds_back() && self.lag_records() == 0 && self.activity() != Activity::Unreachable
    }

    /// What the time of its next read counts as: `Idle` if it will most likely wait for input, and
    /// `Unreachable` while it retries.
    fn activity(&self) -> Activity {
        Activity::Working
    }

    /// For kept input: what it knows of the records that it has just given.
    fn recall(&self) -> Option<Recall> {
        None
    }

    /// What the source is doing or waiting for, for the job's status.
    fn condition(&self) -> Option<String> {
        None
    }
}

/// All that a source starts from.
#[derive(Clone)]
pub struct Setup {
    pub plan: Arc<SourcePlan>,
    pub limits: Limits,
    pub marks: BTreeMap<SplitId, Mark>,
    /// When the job was made.
    pub created_at: Millis,
    /// What the job may use, if it is confined.
    pub access: Option<Access>,
}

impl Setup {
    fn parser(&self, format: Format, from: Bookmark) -> Parser {
        Parser::new(format, &self.plan.input, &self.plan.fields, self.limits, from)
    }
}

/// `None` if the job's input is only posted.
pub fn open(setup: Setup) -> Result<Option<Box<dyn Source>>, SourceError> {
    Ok(Some(match setup.plan.source.clone() {
        SourceSpec::Http => return Ok(None),
        SourceSpec::File(spec) => Box::new(file::FileSource::open(setup, spec)?),
        SourceSpec::Objects(spec) => Box::new(objects::ObjectSource::open(setup, spec)?),
        SourceSpec::Socket(spec) => Box::new(socket::SocketSource::new(setup, spec)),
        SourceSpec::Kafka(spec) => Box::new(kafka::Topics::open(setup, spec, None)?),
        SourceSpec::Generator(spec) => Box::new(generator::GeneratorSource::new(&setup, spec)),
    }))
}

/// The same source for a backfill, which goes on from its own marks up to `ends`: those of the source itself. It
/// knows its splits by the same ids.
pub fn open_history(
    mut setup: Setup,
    ends: &BTreeMap<SplitId, Mark>,
) -> Result<Box<dyn Source>, SourceError> {
    Ok(match setup.plan.source.clone() {
        SourceSpec::File(spec) => {
            for (split, end) in ends.iter().filter(|(split, _)| **split != SplitId::PUSH) {
                let start = Mark { cursor: file::rewound(&end.cursor)?, ..Mark::default() };
                setup.marks.entry(*split).or_insert(start);
            }
            Box::new(file::FileSource::open(setup, spec)?)
        }
        SourceSpec::Kafka(spec) => Box::new(kafka::Topics::open(
            setup,
            KafkaSource { skips_losses: true, ..spec },
            Some(ends),
        )?),
        SourceSpec::Generator(spec) => {
            let count = Some(ends.get(&generator::SPLIT).map_or(0, |it| it.tally.received));
            Box::new(generator::GeneratorSource::new(
                &setup,
                Generator { events_per_second: None, count, ..spec },
            ))
        }
        SourceSpec::Objects(spec) => Box::new(objects::ObjectSource::open(setup, spec)?),
        SourceSpec::Http | SourceSpec::Socket(_) => {
            return Err(SourceError("its source no longer keeps its input".to_owned()));
        }
    })
}

/// Shows each record to a function, with the arena that it is in.
pub struct EachRecord<F>(F);

impl<F: for<'a> FnMut(Record<'a>, &'a Bump)> EachRecord<F> {
    /// How many it takes before its source's `read` returns.
    const AT_ONCE: usize = 16 << 10;

    pub fn new(visit: F) -> Self {
        Self(visit)
    }
}

impl<F: for<'a> FnMut(Record<'a>, &'a Bump)> Intake for EachRecord<F> {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        let mut arena = Bump::new();
        for _ in 0..Self::AT_ONCE {
            arena.reset();
            let Some(record) = parser.next(&arena)? else { return Ok(Drained::Parser) };
            self.0(record, &arena);
        }
        Ok(Drained::Full)
    }

    fn drain_messages(&mut self, messages: Messages, decoder: &mut MessageDecoder) {
        let mut arena = Bump::new();
        for message in messages.take(Self::AT_ONCE) {
            arena.reset();
            decoder.decode(&message, &arena).into_iter().for_each(|record| self.0(record, &arena));
        }
    }
}

/// Reads as far as the first record, and notes which of the job's fields its schema lacks.
#[derive(Default)]
struct FirstRecord {
    lacking_fields: Vec<String>,
}

impl Intake for FirstRecord {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        let drained = parser.next(&Bump::new())?.map_or(Drained::Parser, |_| Drained::Full);
        if self.lacking_fields.is_empty() {
            self.lacking_fields = parser.lacking_fields();
        }
        Ok(drained)
    }

    fn drain_messages(&mut self, _: Messages, _: &mut MessageDecoder) {}
}

/// Finds what would stop a new job at once, such as a missing file or a busy port, so that it can
/// be refused instead. It returns a line for each field that the first file's schema lacks.
pub fn probe(setup: Setup) -> Result<Vec<String>, SourceError> {
    let mut first = FirstRecord::default();
    match setup.plan.source.clone() {
        SourceSpec::Socket(Socket::Listen(address)) => _ = socket::listen(&address)?,
        SourceSpec::File(settings) => {
            let mut source = file::FileSource::open(setup, settings)?;
            // A fault is raised by the read after the one that meets it.
            (0..2).try_for_each(|_| source.read(&mut first).map(drop))?;
        }
        SourceSpec::Objects(settings) => {
            objects::ObjectSource::open(setup, settings)?.probe(&mut first)?
        }
        SourceSpec::Kafka(settings) => kafka::probe(&settings)?,
        _ => {}
    }
    Ok(first.lacking_fields)
}
