//! A frame as 0.1.0 wrote it: one struct with the fields of every kind of payload.

use serde::Deserialize;

use super::mark::{Mark, SplitId};
use super::records::{Lines, Origin, Receipt, Records, Refused, Section, Times};
use super::{Delivery, Head, Payload};
use crate::time::Millis;

#[derive(Deserialize)]
pub struct Version1Frame {
    head: Head,
    split: SplitId,
    source: String,
    first_record: u64,
    mark: Mark,
    lines: Lines,
    refused: Vec<Refused>,
    receipt: Option<Receipt>,
    ends_source: bool,
    forgets_split: bool,
    delivery: Option<Delivery>,
    has_event_time: bool,
    high: Option<Millis>,
    ends_split: bool,
    /// Only a frame that was pulled has it.
    holds_back: Option<bool>,
    is_behind: Option<bool>,
    sections: Vec<Section>,
}

impl From<Version1Frame> for (Head, Payload) {
    fn from(old: Version1Frame) -> Self {
        let Version1Frame { head, split, ends_split, is_behind, .. } = old;
        let origin = match (old.delivery, old.holds_back) {
            (Some(delivery), _) => return (head, Payload::Delivered(delivery)),
            _ if old.forgets_split => return (head, Payload::SplitForgotten { stream: 0, split }),
            _ if old.ends_source => return (head, Payload::Ended { stream: 0 }),
            (_, Some(holds_back)) => Origin::Pulled { split, ends_split, holds_back, is_behind },
            _ if old.mark.tally.received == old.first_record => return (head, Payload::Tick),
            _ => Origin::Posted(old.receipt),
        };
        let records = Records {
            stream: 0,
            origin,
            source: old.source,
            first_record: old.first_record,
            mark: old.mark,
            lines: old.lines,
            refused: old.refused,
            times: if old.has_event_time { Times::Version1 } else { Times::None },
            high: old.high,
            sections: old.sections,
            ..Records::default()
        };
        (head, records.into())
    }
}
