//! All that a partition keeps besides its states: its place in the log, its marks and watermarks,
//! its counters and its newest rejects.
//!
//! It is stored as the version of the store's format, then the ledger, in the protocol's codec.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use qstate_proto::codec;
use serde::{Deserialize, Serialize};

use crate::disk::DiskError;
use crate::log::{Head, Mark, Refused, SplitId, Tally};
use crate::operator::{StateCounts, Within};
use crate::time::{Millis, WatermarkRule, Watermarks};

/// Covers every key and value in a partition's store.
const VERSION: u32 = 1;

/// A reject, with where it came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptReject {
    /// The frame that held it.
    pub sequence: u64,
    pub clock: Millis,
    pub source: String,
    pub line: u64,
    pub refused: Refused,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The last frame that is applied.
    pub sequence: u64,
    /// How much of the next one is.
    pub within: Within,
    pub watermarks: Watermarks,
    pub marks: BTreeMap<SplitId, Mark>,
    /// The tallies of the splits whose marks have been dropped.
    forgotten: Tally,

    /// By state index.
    pub states: Vec<StateCounts>,
    /// Oldest first.
    pub rejects: VecDeque<KeptReject>,
}

impl Ledger {
    /// The index of the first record of a frame that this partition has not seen, or `None` if the
    /// frame is to be ignored.
    ///
    /// Routers deliver at least once. A frame that starts past the mark would skip records, and one
    /// that adds none to it could only move it back.
    pub fn first_new_record(&self, head: &Head) -> Option<u32> {
        let mark = self.marks.get(&head.split).map_or(0, |mark| mark.tally.received);
        let seen = mark.checked_sub(head.first_record)?;
        (seen == 0 || mark < head.mark.tally.received).then_some(seen as u32)
    }

    /// Moves past a frame that is not ignored.
    pub fn advance(&mut self, head: &Head, rule: Option<WatermarkRule>) {
        self.watermarks.advance(rule, &head.report());
        if head.forgets_split {
            self.marks.remove(&head.split);
            self.forgotten.add(&head.mark.tally);
        } else {
            self.marks.entry(head.split).or_default().clone_from(&head.mark);
        }
    }

    /// Keeps a reject from the frame that is being applied.
    pub fn keep(&mut self, head: &Head, refused: Refused) {
        if self.rejects.len() == Refused::KEPT {
            self.rejects.pop_front();
        }
        let (source, line) = (head.source.clone(), head.lines.of(refused.record));
        self.rejects.push_back(KeptReject {
            sequence: self.sequence + 1,
            clock: head.clock,
            source,
            line,
            refused,
        });
    }

    /// What the router made of all the records so far.
    pub fn tally(&self) -> Tally {
        let mut total = self.forgotten.clone();
        self.marks.values().for_each(|mark| total.add(&mark.tally));
        total
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::encode(&(VERSION, self), &mut bytes);
        bytes
    }

    /// `store` is for errors to name.
    pub fn decode(bytes: &[u8], store: &Path) -> Result<Self, DiskError> {
        let damaged = |error| DiskError::damaged(store, error);
        match codec::decode(bytes).map_err(damaged)? {
            (VERSION, rest) => Ok(codec::decode(rest).map_err(damaged)?.0),
            (found, _) => Err(DiskError::Newer { path: store.into(), found }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame_of(records: std::ops::Range<u64>) -> Head {
        let mut head = Head { first_record: records.start, ..Head::default() };
        head.mark.tally.received = records.end;
        head
    }

    #[test]
    fn the_mark_lets_each_record_through_once() {
        let mut ledger = Ledger::default();
        ledger.advance(&frame_of(0..10), None);
        let first_new = |records| ledger.first_new_record(&frame_of(records));
        assert_eq!(first_new(10..20), Some(0), "the next frame");
        assert_eq!(first_new(10..10), Some(0), "one with only a new cursor");
        assert_eq!(first_new(6..20), Some(4), "one that repeats some records");
        assert_eq!(first_new(0..10), None, "the same frame again");
        assert_eq!(first_new(2..5), None, "a stale router's");
        assert_eq!(first_new(11..20), None, "one that follows a lost frame");
    }
}
