//! The payload of most frames: a run of records from one split, as events for the job's states.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::chunk::Chunk;
use super::events::{Event, EventWriter, Events};
use super::mark::{Mark, SplitId};
use crate::job::Plan;
use crate::time::Millis;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub stream: usize,
    pub origin: Origin,
    /// The split as rejects name it.
    pub source: String,
    /// The number of the first record in its split.
    pub first_record: u64,
    /// The split's mark after the last record.
    pub mark: Mark,
    pub lines: Lines,
    /// The newest of what the router refused.
    pub refused: Vec<Refused>,
    pub times: Times,
    /// The highest time among the records, if any has one. Without event time, any number.
    pub high: Option<Millis>,
    /// In order of partition.
    pub sections: Vec<Section>,
    /// The sections' events, end to end.
    #[serde(skip)]
    pub body: Bytes,
    /// If they are from a history source.
    pub recalled: Option<Recalled>,
    /// The records as they came, if their source keeps them. The router makes that an event as it appends them.
    #[serde(skip)]
    pub kept: Bytes,
}

/// What a backfill knows of when some records first came.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Recalled {
    /// For kept input: the clock then.
    pub arrival: Option<Millis>,
    /// The watermark of the source itself. No event must be late that was not.
    pub ceiling: Millis,
    /// If no records before these are to be had: their earliest time, unless none has one.
    pub starts_at: Option<Option<Millis>>,
}

/// Where records came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// With a receipt, if the post had an idempotency key.
    Posted(Option<Receipt>),
    Pulled {
        split: SplitId,
        /// The split has no more, and so no longer holds the watermark back.
        ends_split: bool,
        /// The source has other splits that it has not yet read.
        holds_back: bool,
        /// Whether the split has more that is not yet read, if its source can tell.
        is_behind: Option<bool>,
    },
    Forwarded(Forwarded),
}

/// Says that a stage's records are the changes of one of its edges. The frame that brings them to their state
/// also takes them out of the edge's queues, so each counts once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Forwarded {
    pub state: usize,
    /// The edge's number.
    pub edge: usize,
    /// By partition: how far its queue has been taken.
    pub offsets: Vec<u64>,
    /// The stream's watermark after this frame, unless it is higher already.
    pub watermark: Millis,
}

impl Default for Origin {
    fn default() -> Self {
        Self::Posted(None)
    }
}

impl Records {
    /// None at all, for what their `origin` and `cursor` say of a split.
    pub fn none(stream: usize, origin: Origin, source: String, cursor: Bytes) -> Self {
        Self { stream, origin, source, mark: Mark { cursor, ..Mark::default() }, ..Self::default() }
    }

    pub fn split(&self) -> SplitId {
        match self.origin {
            Origin::Posted(_) => SplitId::PUSH,
            Origin::Pulled { split, .. } => split,
            Origin::Forwarded(Forwarded { edge, .. }) => SplitId::of_edge(edge),
        }
    }

    pub(super) fn weight_bytes(&self) -> usize {
        let Self { refused, lines, mark, body, .. } = self;
        let refused: usize = refused.iter().map(|it| it.text.len() + it.reason.len()).sum();
        size_of::<Self>() + body.len() + refused + size_of_val(&*lines.0) + mark.cursor.len()
    }

    /// The state index and the events of each section that is for `partition`.
    pub fn sections(&self, partition: u32) -> impl Iterator<Item = (usize, Events<'_>)> {
        let mut rest = &self.body[..];
        self.sections.iter().filter_map(move |section| {
            let bytes = rest.split_off(..section.bytes as usize)?;
            let events = Events::new(bytes, self.times != Times::None);
            (section.partition == partition).then_some((section.state.into(), events))
        })
    }

    /// Whether it has no record, and only replaces a chunk of kept input. It must not be in the log yet.
    pub fn is_rewrite(&self) -> bool {
        self.mark.tally.received == 0 && !self.sections.is_empty()
    }

    pub fn earliest_time(&self) -> Option<Millis> {
        let times =
            self.sections.iter().map(|it| it.partition).dedup().flat_map(|it| self.sections(it));
        let times = times.flat_map(|(_, mut events)| {
            std::iter::from_fn(move || Some(events.next().ok()??.time))
        });
        times.min().or(self.high).filter(|_| self.times != Times::None)
    }

    /// Adds the event that stores a chunk of the source's kept input.
    pub fn add_chunk(&mut self, plan: &Plan, number: u64, chunk: &[u8]) {
        let (key, mut event) = (Chunk::key(number), EventWriter::new(self.times != Times::None));
        event.push(Event { key: key.as_bytes(), input: chunk, ..Event::default() });
        let state = plan.sources[self.stream].kept.expect("the source keeps its input") as u16;
        let partition = qstate_proto::partition_of(&key, plan.partitions);
        let at = self.sections.partition_point(|it| (it.partition, it.state) < (partition, state));
        let (before, after) =
            self.body.split_at(self.sections[..at].iter().map(|it| it.bytes as usize).sum());
        self.body = [before, event.bytes(), after].concat().into();
        self.sections.insert(at, Section { partition, state, bytes: event.bytes().len() as u32 });
    }

    /// Drops what `partitions` do not need. The router's rejects are kept by the first.
    pub(super) fn narrow_to(&mut self, partitions: Range<u32>) {
        let length = |section: &Section| section.bytes as usize;
        let before = self.sections.iter().take_while(|it| it.partition < partitions.start);
        let start: usize = before.map(length).sum();
        self.sections.retain(|it| partitions.contains(&it.partition));
        self.body = self.body.slice(start..start + self.sections.iter().map(length).sum::<usize>());
        self.refused.retain(|_| partitions.start == 0);
    }
}

/// A record, or one state's event, that was refused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    /// The record's index in its frame.
    pub record: u32,
    pub state: Option<u16>,
    pub reason: String,
    pub text: String,
}

impl Refused {
    /// How many of the newest rejects a job keeps.
    pub const KEPT: usize = 100;
    /// How much of a reject's text, and of its reason, is kept.
    pub const MAX_TEXT_BYTES: usize = 1024;
}

/// How many of a request's records are in the log, and what became of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub records: u64,
    pub filtered: u64,
    pub rejected: u64,
}

/// What is logged of the request with this hash.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub request: u128,
    pub logged: Logged,
}

/// The source lines of a frame's records: an entry for each record that does not start on the line
/// after the one before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lines(Vec<(u32, u64)>);

impl Lines {
    #[inline]
    pub fn push(&mut self, record: u32, line: u64) {
        if self.0.last().is_none_or(|&(first, start)| start + u64::from(record - first) != line) {
            self.0.push((record, line));
        }
    }

    pub fn shift(&mut self, lines: u64) {
        self.0.iter_mut().for_each(|(_, line)| *line += lines);
    }

    pub fn of(&self, record: u32) -> u64 {
        let runs = &self.0[..self.0.partition_point(|&(first, _)| first <= record)];
        runs.last().map_or(0, |&(first, start)| start + u64::from(record - first))
    }
}

/// The events of one state in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub partition: u32,
    pub state: u16,
    pub bytes: u32,
}

/// Whether a frame's events have times of their own, and by which rules those are judged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Times {
    #[default]
    None,
    /// As 0.1.0 wrote them. The watermark could pass the clock, and `dedup` found no event late and
    /// forgot ids sooner. A replay must do the same, or it would take back what has been read.
    Version1,
    Version2,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_kept_as_runs() {
        let mut lines = Lines::default();
        let starts = [2, 3, 4, 9, 9, 10];
        (0..).zip(starts).for_each(|(record, line)| lines.push(record, line));
        assert_eq!(lines.0.len(), 3);
        assert_eq!((0..6).map(|record| lines.of(record)).collect::<Vec<_>>(), starts);
    }
}
