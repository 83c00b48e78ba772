//! How far each split of a source has been read, and what became of its records.

use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A part of a source that is read in order, such as one file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SplitId(pub u64);

impl SplitId {
    /// All pushed input is one split.
    pub const PUSH: Self = Self(0);

    /// In a stage's stream, each edge is a split.
    pub fn of_edge(number: usize) -> Self {
        Self(number as u64 + 1)
    }
}

/// What the router made of some records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub received: u64,
    pub filtered: u64,
    pub rejected: u64,
    /// By state index.
    pub states: Vec<StateTally>,
    /// How many of the records could be decoded.
    pub decoded: u64,
    /// Holds a place in the stored layout. Nothing reads it.
    pub reserved: u64,
    /// A bit for each of the job's slots that some record has had.
    pub seen: Vec<u64>,
}

/// The events that the router kept from one state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StateTally {
    pub skipped: u64,
    pub rejected: u64,
}

impl Tally {
    pub fn accepted(&self) -> u64 {
        self.received - self.filtered - self.rejected
    }

    pub fn has_seen(&self, slot: usize) -> bool {
        self.seen.get(slot / 64).is_some_and(|bits| bits >> (slot % 64) & 1 == 1)
    }

    /// No slot from this one on has been seen.
    pub fn slots(&self) -> usize {
        self.seen.len() * 64
    }

    #[inline]
    pub fn see(&mut self, slot: usize) {
        if slot >= self.slots() {
            self.seen.resize(slot / 64 + 1, 0);
        }
        self.seen[slot / 64] |= 1 << (slot % 64);
    }

    /// Renumbers the states and the slots. Each list has the old number for each new one, if it had one.
    pub fn renumber(&mut self, states: &[Option<usize>], slots: &[Option<usize>]) {
        let old = self.clone();
        let state = |index: &Option<usize>| old.states.get((*index)?).copied();
        self.states = states.iter().map(|index| state(index).unwrap_or_default()).collect();
        self.seen.clear();
        let seen = slots.iter().positions(|was| was.is_some_and(|was| old.has_seen(was)));
        seen.for_each(|slot| self.see(slot));
    }

    pub fn add(&mut self, more: &Self) {
        self.received += more.received;
        self.filtered += more.filtered;
        self.rejected += more.rejected;
        self.decoded += more.decoded;
        self.seen.resize(self.seen.len().max(more.seen.len()), 0);
        self.seen.iter_mut().zip(&more.seen).for_each(|(bits, more)| *bits |= more);
        self.states.resize(self.states.len().max(more.states.len()), StateTally::default());
        for (state, more) in self.states.iter_mut().zip(&more.states) {
            state.skipped += more.skipped;
            state.rejected += more.rejected;
        }
    }
}

/// How far a split has been read.
///
/// The tally runs from the split's start, so the counters stay exact even when a frame repeats some
/// records. Its `received` is the mark proper: the number of the next record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub tally: Tally,
    /// Where the source goes on from, in its own terms.
    pub cursor: Bytes,
}
