//! All that a partition keeps besides its states: its place in the log, its marks and watermarks,
//! its counters and its newest rejects.
//!
//! It is stored as the version of the store's format, then the ledger, in the protocol's codec.

mod stream;
mod version_1;

use std::collections::VecDeque;
use std::path::Path;

use qstate_proto::codec;
use serde::{Deserialize, Serialize};
pub use stream::StreamLedger;
use version_1::Version1Ledger;

use crate::disk::DiskError;
use crate::job::{Plan, Schema, SourceSchema, StatePlan, StateSchema, Timing};
use crate::log::{Frame, Refused, SplitId, Tally};
use crate::operator::{FrameProgress, KnownEvent, RefusedEvent, StateCounts};
use crate::store::{Reach, Store, keys};
use crate::time::{Horizon, Millis, Moment, Report, Settled};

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
    /// If its backfill found only some of its sources' history: the time from which it has all.
    since: Option<Millis>,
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
    pub streams: Vec<StreamLedger>,
    /// By state index.
    pub states: Vec<StateCounts>,
    /// By state index.
    pasts: Vec<Past>,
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
        let (before, clock) = (self.moments(), self.clock());
        self.end_histories(schema);
        let old = std::mem::replace(&mut self.schema, schema.clone());
        let states: Vec<_> = schema.states.iter().map(|state| old.index_of(state.id)).collect();
        let (old_ids, mut old_streams) = (old.streams(), std::mem::take(&mut self.streams));
        for (stream, id) in schema.streams().into_iter().enumerate() {
            let was = old_ids.iter().position(|it| *it == id);
            let mut ledger = was.map_or_else(
                || {
                    StreamLedger::at(
                        if schema.sources.get(stream).is_some_and(|it| it.has_own_clock) {
                            Millis::MIN
                        } else {
                            clock
                        },
                    )
                },
                |was| std::mem::take(&mut old_streams[was]),
            );
            ledger.adopt(
                was.and_then(|was| old.sources.get(was)),
                schema.sources.get(stream),
                &states,
            );
            self.streams.push(ledger);
        }
        // The stages are ended again as soon as all that they come from has.
        let has_reopened = |(new, ledger): (&SourceSchema, &StreamLedger)| {
            !ledger.watermarks.moment.has_ended
                && old.sources.iter().any(|it| it.id == new.id && it.place_since != new.place_since)
        };
        if schema.sources.iter().zip(&self.streams).any(has_reopened) {
            self.streams[schema.sources.len()..]
                .iter_mut()
                .for_each(|stage| stage.watermarks.reopen());
        }

        // The events that a new state has missed may be of any time up to the newest.
        let began = |state: &StateSchema| {
            let sources = Vec::from_iter(
                schema.streams_of(state).into_iter().filter_map(|it| schema.sources.get(it)),
            );
            let has_times =
                sources.iter().all(|it| it.time.is_some() && it.time_since <= old.revision);
            let latest = self.moment_of(state).latest;
            if has_times {
                state.since.and((latest != Millis::MIN).then(|| latest + 1))
            } else {
                state.since
            }
        };
        let carried = states.iter().zip(&schema.states).map(|(was, state)| match *was {
            Some(was) => (
                self.states[was],
                self.pasts[was].at(before[was].watermark, &old.states[was].timing),
            ),
            None => (StateCounts::default(), Past { began: began(state), ..Past::default() }),
        });
        (self.states, self.pasts) = carried.unzip();
        self.rejects.retain_mut(|KeptReject { refused, .. }| {
            let Some(was) = refused.state else { return true };
            refused.state = schema.index_of(old.states[usize::from(was)].id).map(|now| now as u16);
            refused.state.is_some()
        });
    }

    /// Takes what lasts from each history source that `next` lacks: its states' counts, and how far back it reached.
    fn end_histories(&mut self, next: &Schema) {
        let ended = self
            .schema
            .sources
            .iter()
            .enumerate()
            .filter(|(_, it)| next.sources.iter().all(|new| new.id != it.id));
        for (stream, live) in ended.filter_map(|(stream, it)| Some((stream, it.history_of?))) {
            let (tally, clock) = (self.streams[stream].tally(), self.clock());
            let lacks_records = tally.received < self.streams[live].tally().received;
            let (has_own_clock, latest) = (
                self.schema.sources[stream].has_own_clock,
                self.streams[live].watermarks.moment.latest,
            );
            // Posts to a source that is pulled are not kept, so any of them may have come last.
            let has_lost_posts =
                !has_own_clock && self.streams[live].marks.contains_key(&SplitId::PUSH);
            let (arrival, time) = self.streams[stream]
                .start
                .filter(|_| !has_lost_posts)
                .unwrap_or((clock, Some(latest)));
            let time = time.filter(|_| self.schema.sources[stream].time.is_some());
            let since = time.filter(|_| !has_own_clock && !has_lost_posts).unwrap_or(arrival);
            for (state, past) in self.schema.states.iter().zip(&mut self.pasts) {
                if lacks_records && self.schema.streams_of(state).contains(&stream) {
                    (past.since, past.began) =
                        (past.since.max(Some(since)), past.began.max(time.or(Some(arrival))));
                }
            }
            self.streams[live].forgotten.add(&Tally { states: tally.states, ..Tally::default() });
        }
    }

    /// What `frame` says about the time of `stream`. Only its own frames move a history source's watermark.
    fn report<'f>(schema: &Schema, stream: usize, frame: &'f Frame) -> Report<'f> {
        let mut report = frame.report(stream);
        if let Some(source) = schema.sources.get(stream).filter(|it| it.history_of.is_some()) {
            let own = frame.records().filter(|it| it.stream == stream).and_then(|it| it.recalled);
            report.ceiling = Some(own.map_or(Millis::MIN, |it| it.ceiling));
            if source.has_own_clock {
                report.clock = own.and_then(|it| it.arrival).unwrap_or(Millis::MIN);
            }
        }
        report
    }

    /// How many records a state's backfill has read, and how many its sources have.
    pub fn backfilled(&self, plan: &Plan, state: usize) -> (u64, u64) {
        let histories = plan
            .sources_of(state)
            .into_iter()
            .filter_map(|it| Some((it, plan.sources[it].history_of?)));
        let received = |stream: usize| self.streams[stream].tally().received;
        histories.fold((0, 0), |(done, total), (own, live)| {
            (done + received(own), total + received(live))
        })
    }

    /// When the state with this index began to count, unless it has all of the job's input.
    pub fn since(&self, state: usize) -> Option<Millis> {
        self.pasts[state].since.or(self.schema.states[state].since)
    }

    pub fn clock(&self) -> Millis {
        self.streams.first().map_or(Millis::MIN, |it| it.watermarks.moment.clock)
    }

    fn moment_of(&self, state: &StateSchema) -> Moment {
        let moments =
            self.schema.streams_of(state).into_iter().map(|it| self.streams[it].watermarks.moment);
        moments.reduce(Moment::least).unwrap_or_default()
    }

    /// By state index.
    pub fn moments(&self) -> Vec<Moment> {
        self.schema.states.iter().map(|state| self.moment_of(state)).collect()
    }

    /// Whether every source has ended, and all that they gave has gone through the stages.
    pub fn has_ended(&self) -> bool {
        self.streams.iter().all(|it| it.watermarks.moment.has_ended)
    }

    /// By state index: how time moves through `frame`.
    pub fn horizons(&self, plan: &Plan, frame: &Frame) -> Vec<Horizon> {
        let of_stream = |(stream, it): (usize, &StreamLedger)| {
            it.watermarks
                .horizon(plan.watermark_rule(stream), &Self::report(&self.schema, stream, frame))
        };
        let streams = Vec::from_iter(self.streams.iter().enumerate().map(of_stream));
        let of_state = |state: &StatePlan| {
            let own =
                frame.stream().filter(|it| state.streams.contains(it)).unwrap_or(state.streams[0]);
            state
                .streams
                .iter()
                .filter(|it| **it != own)
                .fold(streams[own], |horizon, other| horizon.with(&streams[*other]))
        };
        plan.states.iter().map(of_state).collect()
    }

    /// Takes note of each state's `within`, which can change with no change to the schema.
    pub fn follow(&mut self, plan: &Plan) {
        let states = self.moments().into_iter().zip(self.schema.states.iter().zip(&plan.states));
        for (past, (Moment { watermark, .. }, (stored, state))) in self.pasts.iter_mut().zip(states)
        {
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

    /// Counts a frame as applied, whether or not it was ignored.
    pub fn pass(&mut self, frame: &Frame) {
        (self.sequence, self.next_offset) = (self.sequence + 1, frame.next_offset);
    }

    /// Moves past a frame that is not ignored.
    pub fn advance(&mut self, plan: &Plan, frame: &Frame) {
        for (stream, ledger) in self.streams.iter_mut().enumerate() {
            ledger
                .watermarks
                .advance(plan.watermark_rule(stream), &Self::report(&self.schema, stream, frame));
            ledger.advance(stream, frame);
        }
    }

    pub fn keep(&mut self, reject: KeptReject) {
        if self.rejects.len() == Refused::KEPT {
            self.rejects.pop_front();
        }
        self.rejects.push_back(reject);
    }

    /// What the router made of all the sources' records so far, and in `states` of the stages' too.
    pub fn tally(&self) -> Tally {
        let mut total = Tally::default();
        for (stream, tally) in self.streams.iter().map(StreamLedger::tally).enumerate() {
            let is_source =
                self.schema.sources.get(stream).is_some_and(|it| it.history_of.is_none());
            total.add(&if is_source {
                tally
            } else {
                Tally { states: tally.states, ..Tally::default() }
            });
        }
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
