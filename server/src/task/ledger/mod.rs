//! All that a partition keeps besides its states: its place in the log, its marks and watermarks,
//! its counters and its newest rejects.
//!
//! It is stored as the version of the store's format, then the ledger, in the protocol's codec.

mod version_1;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use qstate_proto::codec;
use serde::{Deserialize, Serialize};
use version_1::Version1Ledger;

use crate::disk::DiskError;
use crate::job::{Plan, Schema, StatePlan, Timing};
use crate::log::{Frame, Mark, Payload, Records, Refused, SplitId, Tally};
use crate::operator::{FrameProgress, KnownEvent, RefusedEvent, StateCounts};
use crate::store::{Reach, Store, keys};
use crate::time::{Millis, Settled, WatermarkRule, Watermarks};

/// Covers every key and value in a partition's store.
const VERSION: u32 = 2;

/// A reject, with where it came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptReject {
    /// The frame that held it.
    pub sequence: u64,
    pub clock: Millis,
    pub source: String,
    pub line: u64,
    pub refused: Refused,
    /// In place of the record's text, if it was a partition that refused it.
    pub event: Option<KnownEvent>,
}

impl KeptReject {
    /// A reject of the router's, in the frame `sequence`.
    pub fn of_record(sequence: u64, frame: &Frame, refused: Refused) -> Self {
        let place = frame.records().map(|it| (it.source.clone(), it.lines.of(refused.record)));
        let (source, line) = place.unwrap_or_default();
        Self { sequence, clock: frame.head.clock, source, line, refused, event: None }
    }

    pub fn of_event(sequence: u64, frame: &Frame, refused: RefusedEvent) -> Self {
        let RefusedEvent { record, state, reason, event } = refused;
        let (state, text) = (Some(state), String::new());
        let refused = Refused { record: record.unwrap_or(0), state, reason, text };
        let kept = Self { event: Some(event), ..Self::of_record(sequence, frame, refused) };
        if record.is_some() { kept } else { Self { source: "timer".to_owned(), line: 0, ..kept } }
    }

    /// Whether it may hold data of `key`. `is_plain` says that a record with that key would spell it.
    pub fn may_be_about(&self, key: &str, is_plain: bool) -> bool {
        let is_cut = |text: &str| text.ends_with('…');
        if let Some(event) = &self.event {
            let start = event.key.trim_end_matches('…');
            return event.key.to_lowercase() == key.to_lowercase()
                || (is_cut(&event.key) && key.starts_with(start));
        }
        // Whatever quotes or escapes a format has, they leave runs of letters and digits whole.
        let (text, key) = (self.refused.text.to_lowercase(), key.to_lowercase());
        let mut words = key.split(|it: char| !it.is_ascii_alphanumeric());
        !is_plain
            || is_cut(&text)
            || text.contains("\\u")
            || key.contains('\\')
            || words.all(|word| text.contains(word))
    }

    /// Sorts the rejects of all partitions, oldest first.
    pub fn order(&self) -> impl Ord + use<> {
        (self.sequence, self.refused.record, self.refused.state)
    }
}

/// What a state's earlier settings, and its absence, mean for it now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Past {
    settled: Settled,
    /// The event time before which it may lack events.
    began: Option<Millis>,
    /// The `within` by which its `dedup` is forgetting ids.
    dedup_within: Option<Millis>,
    /// The ids of events up to this time may be forgotten.
    forgotten_until: Option<Millis>,
}

impl Past {
    /// This, and what the state's settings have done by `watermark`.
    fn at(self, watermark: Millis, timing: &Timing) -> Self {
        let forgotten_until = self.dedup_within.map(|within| watermark.saturating_sub(within));
        Self {
            settled: self.settled.at(watermark, timing.lateness, timing.retain),
            forgotten_until: self.forgotten_until.max(forgotten_until),
            ..self
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The store's schema, which numbers the states and slots in the lists below and in the tallies.
    pub schema: Schema,
    /// The last frame that is applied.
    pub sequence: u64,
    /// In a cluster: where the next one starts in the partition's topic.
    pub next_offset: i64,
    /// How much of the next frame is applied.
    pub within: FrameProgress,
    pub watermarks: Watermarks,
    pub marks: BTreeMap<SplitId, Mark>,
    /// The tallies of the splits whose marks have been dropped.
    forgotten: Tally,

    /// By state index.
    pub states: Vec<StateCounts>,
    /// By state index.
    pasts: Vec<Past>,
    /// By slot: how many records had been decoded when the job began to look for its field.
    pub decoded_before: Vec<u64>,
    /// Oldest first.
    pub rejects: VecDeque<KeptReject>,
    /// The store's files may still hold a key that has been purged.
    pub must_scrub: bool,
}

impl Ledger {
    /// For a partition that has applied nothing.
    pub fn new(schema: &Schema) -> Self {
        let mut ledger = Self::default();
        ledger.adopt(schema);
        ledger
    }

    /// Carries over to `schema` all that still holds under it.
    pub fn adopt(&mut self, schema: &Schema) {
        let old = std::mem::replace(&mut self.schema, schema.clone());
        let states: Vec<_> = schema.states.iter().map(|state| old.index_of(state.id)).collect();
        let slot_of = |field| old.fields.iter().position(|known| known == field);
        let slots: Vec<_> = schema.fields.iter().map(slot_of).collect();

        let (decoded, moment) = (self.tally().decoded, self.watermarks.moment);
        self.decoded_before =
            slots.iter().map(|was| was.map_or(decoded, |was| self.decoded_before[was])).collect();
        // The events that a new state has missed may be of any time up to the newest.
        let began = |since: Option<Millis>| match schema.has_event_time() {
            true if old.time_since == schema.time_since => {
                since.and((moment.latest != Millis::MIN).then(|| moment.latest + 1))
            }
            _ => since,
        };
        let carried = states.iter().zip(&schema.states).map(|(was, state)| match *was {
            Some(was) => {
                (self.states[was], self.pasts[was].at(moment.watermark, &old.states[was].timing))
            }
            None => (StateCounts::default(), Past { began: began(state.since), ..Past::default() }),
        });
        (self.states, self.pasts) = carried.unzip();
        let tallies = self.marks.values_mut().map(|mark| &mut mark.tally);
        tallies.chain([&mut self.forgotten]).for_each(|tally| tally.renumber(&states, &slots));
        self.rejects.retain_mut(|KeptReject { refused, .. }| {
            let Some(was) = refused.state else { return true };
            refused.state = schema.index_of(old.states[usize::from(was)].id).map(|now| now as u16);
            refused.state.is_some()
        });

        if old.marks_since != schema.marks_since {
            let retired = self.marks.extract_if(.., |split, _| *split != SplitId::PUSH);
            retired.for_each(|(_, mark)| self.forgotten.add(&mark.tally));
            self.watermarks.forget_splits();
        }
        if old.source_since != schema.source_since {
            self.watermarks.reopen();
        }
        if old.time_since != schema.time_since {
            self.watermarks.restart();
        }
    }

    /// Takes note of each state's `within`, which can change with no change to the schema.
    pub fn follow(&mut self, plan: &Plan) {
        let watermark = self.watermarks.moment.watermark;
        let states = self.schema.states.iter().zip(&plan.states);
        for (past, (stored, state)) in self.pasts.iter_mut().zip(states) {
            // Without `dedup`, the ids that are there go on being forgotten by its last `within`.
            let dedup_within = state.dedup.map_or(past.dedup_within, |dedup| dedup.within);
            if past.dedup_within != dedup_within {
                *past = Past { dedup_within, ..past.at(watermark, &stored.timing) };
            }
        }
    }

    /// The states of `plan`, each adjusted for its [`Past`].
    pub fn plans(&self, plan: &Plan) -> Vec<StatePlan> {
        let mut states = plan.states.clone();
        for (state, past) in states.iter_mut().zip(&self.pasts) {
            state.began = past.began;
            state.windowing.iter_mut().for_each(|windowing| windowing.settled = past.settled);
            let late_until = past.forgotten_until.unwrap_or(Millis::MIN);
            state.dedup.iter_mut().for_each(|dedup| dedup.late_until = late_until);
        }
        states
    }

    /// The index of the first record of a frame that this partition has not seen, or `None` if the
    /// frame is to be ignored.
    ///
    /// Routers deliver at least once. A frame that starts past the mark would skip records, and one
    /// that adds none to it could only move it back.
    pub fn first_new_record(&self, records: &Records) -> Option<u32> {
        let mark = self.marks.get(&records.split()).map_or(0, |mark| mark.tally.received);
        let seen = mark.checked_sub(records.first_record)?;
        (seen == 0 || mark < records.mark.tally.received).then_some(seen as u32)
    }

    /// Counts a frame as applied, whether or not it was ignored.
    pub fn pass(&mut self, frame: &Frame) {
        (self.sequence, self.next_offset) = (self.sequence + 1, frame.next_offset);
    }

    /// Moves past a frame that is not ignored.
    pub fn advance(&mut self, frame: &Frame, rule: Option<WatermarkRule>) {
        self.watermarks.advance(rule, &frame.report());
        match &frame.payload {
            Payload::Records(records) => {
                self.marks.entry(records.split()).or_default().clone_from(&records.mark);
            }
            Payload::SplitForgotten(split) => {
                self.marks.remove(split).inspect(|mark| self.forgotten.add(&mark.tally));
            }
            _ => {}
        }
    }

    pub fn keep(&mut self, reject: KeptReject) {
        if self.rejects.len() == Refused::KEPT {
            self.rejects.pop_front();
        }
        self.rejects.push_back(reject);
    }

    /// What the router made of all the records so far.
    pub fn tally(&self) -> Tally {
        let mut total = self.forgotten.clone();
        self.marks.values().for_each(|mark| total.add(&mark.tally));
        total
    }

    /// The ledger of a whole job, from those of its partitions at the end of one frame.
    pub fn merged<'l>(mut ledgers: impl Iterator<Item = &'l Self>) -> Self {
        let mut whole = Self {
            next_offset: 0,
            must_scrub: false,
            ..ledgers.next().cloned().unwrap_or_default()
        };
        for ledger in ledgers {
            whole.states.iter_mut().zip(&ledger.states).for_each(|(sum, more)| sum.add(*more));
            whole.rejects.extend(ledger.rejects.iter().cloned());
            whole.rejects.make_contiguous().sort_by_key(KeptReject::order);
            whole.rejects.drain(..whole.rejects.len().saturating_sub(Refused::KEPT));
        }
        whole
    }

    /// What every partition has alike: all but the states' counters and the rejects.
    pub fn shared(&self) -> Self {
        let states = vec![StateCounts::default(); self.states.len()];
        Self { states, ..self.without_rejects() }
    }

    pub fn without_rejects(&self) -> Self {
        Self { rejects: VecDeque::new(), ..self.clone() }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::encode(&(VERSION, self), &mut bytes);
        bytes
    }

    /// The ledger of the store's newest checkpoint, if it has had one.
    pub fn load(store: &Store) -> Result<Option<Self>, DiskError> {
        let bytes = store.snapshot().get(keys::LEDGER, Reach::Disk, |bytes| Ok(bytes.to_vec()));
        let bytes = bytes.map_err(|error| store.blame(error))?;
        bytes.map(|bytes| Self::decode(&bytes, store.directory())).transpose()
    }

    /// `store` is for errors to name.
    pub fn decode(bytes: &[u8], store: &Path) -> Result<Self, DiskError> {
        let damaged = |error| DiskError::damaged(store, error);
        match codec::decode(bytes).map_err(damaged)? {
            (VERSION, rest) => Ok(codec::decode(rest).map_err(damaged)?.0),
            (1, rest) => Ok(codec::decode::<Version1Ledger>(rest).map_err(damaged)?.0.into()),
            (found, _) => Err(DiskError::Newer { path: store.into(), found }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame_of(records: std::ops::Range<u64>) -> Records {
        let mut payload = Records { first_record: records.start, ..Records::default() };
        payload.mark.tally.received = records.end;
        payload
    }

    #[test]
    fn the_mark_lets_each_record_through_once() {
        let mut ledger = Ledger::default();
        ledger.advance(&Frame { payload: frame_of(0..10).into(), ..Frame::default() }, None);
        let first_new = |records| ledger.first_new_record(&frame_of(records));
        assert_eq!(first_new(10..20), Some(0), "the next frame");
        assert_eq!(first_new(10..10), Some(0), "one with only a new cursor");
        assert_eq!(first_new(6..20), Some(4), "one that repeats some records");
        assert_eq!(first_new(0..10), None, "the same frame again");
        assert_eq!(first_new(2..5), None, "a stale router's");
        assert_eq!(first_new(11..20), None, "one that follows a lost frame");
    }
}
