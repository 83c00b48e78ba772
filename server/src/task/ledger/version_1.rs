//! The ledger as version 1 of the store has it.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::Deserialize;

use super::{KeptReject, Ledger, Past, StreamLedger};
use crate::job::Version1Schema;
use crate::log::{Mark, Refused, SplitId, Tally};
use crate::operator::{FrameProgress, KnownEvent, StateCounts};
use crate::time::{Millis, Settled, Watermarks};

#[derive(Deserialize)]
pub struct Version1Ledger {
    schema: Version1Schema,
    sequence: u64,
    next_offset: i64,
    within: FrameProgress,
    watermarks: Watermarks,
    marks: BTreeMap<SplitId, Mark>,
    forgotten: Tally,
    states: Vec<StateCounts>,
    settled: Vec<Settled>,
    decoded_before: Vec<u64>,
    rejects: VecDeque<Version1Reject>,
}

#[derive(Deserialize)]
struct Version1Reject {
    sequence: u64,
    clock: Millis,
    source: String,
    line: u64,
    refused: Refused,
}

/// What a partition's reject had in place of its record.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Version1Event {
    key: String,
    time: Timestamp,
}

impl From<Version1Ledger> for Ledger {
    fn from(old: Version1Ledger) -> Self {
        let pasts = old.settled.into_iter().map(|settled| Past { settled, ..Past::default() });
        Self {
            schema: old.schema.into(),
            sequence: old.sequence,
            next_offset: old.next_offset,
            within: old.within,
            streams: vec![StreamLedger {
                watermarks: old.watermarks,
                marks: old.marks,
                forgotten: old.forgotten,
                decoded_before: old.decoded_before,
                start: None,
            }],
            states: old.states,
            pasts: pasts.collect(),
            rejects: old.rejects.into_iter().map(KeptReject::from).collect(),
            must_scrub: false,
        }
    }
}

impl From<Version1Reject> for KeptReject {
    fn from(Version1Reject { sequence, clock, source, line, mut refused }: Version1Reject) -> Self {
        let event = refused.state.and_then(|_| serde_json::from_str(&refused.text).ok());
        let event = event.map(|Version1Event { key, time }| {
            refused.text.clear();
            KnownEvent { key, time: time.as_millisecond() }
        });
        Self { sequence, clock, source, line, refused, event }
    }
}
