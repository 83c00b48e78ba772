//! A frame: one entry of a job's log, which every partition applies.
//!
//! ```text
//! frame    `Head` and `Payload`, in the protocol's codec. For records, their sections' events follow
//! ```

mod chunk;
mod events;
mod mark;
mod records;
mod version_1;

use std::ops::Range;

use bytes::Bytes;
pub use chunk::Chunk;
pub use events::{Event, EventWriter, Events};
pub use mark::{Mark, SplitId, StateTally, Tally};
use qstate_proto::codec;
pub use records::{
    Forwarded, Lines, Logged, Origin, Recalled, Receipt, Records, Refused, Section, Times,
};
use serde::{Deserialize, Serialize};
use version_1::Version1Frame;

use crate::binary::Corrupt;
use crate::job::{JobSink, Revision};
use crate::time::{Millis, Report};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Frame {
    pub head: Head,
    pub payload: Payload,
    /// For one that was read from a topic: where the frame after it starts.
    pub next_offset: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Of the schema by which the frame numbers states and fields.
    pub revision: Revision,
    /// The job's processing time, which never falls.
    pub clock: Millis,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, derive_more::From)]
pub enum Payload {
    /// Only the clock has moved, so that timers can fire.
    #[default]
    Tick,
    #[from(Records)]
    Records(Box<Records>),
    Delivered(Delivery),
    /// The split is gone for good, so its mark can be dropped.
    #[from(skip)]
    SplitForgotten {
        stream: usize,
        split: SplitId,
    },
    /// A source is bounded and has no more, or all that a stage comes from has ended.
    #[from(skip)]
    Ended {
        stream: usize,
    },
    /// A source has had nothing for `idle_after`, so its watermark may follow the clock.
    #[from(skip)]
    Idle {
        stream: usize,
    },
    Erase(Box<Erasure>),
    /// Ends a purge of a key of this partition, or of rows that have reached any. Every partition checkpoints,
    /// so that the log before this frame can go, and those that held the key rewrite their files.
    Scrub {
        partition: Option<u32>,
    },
}

/// Removes one key of one state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    pub state: u16,
    pub key: String,
    /// Its timers, its event ids and its rejects go too.
    pub purges: bool,
}

/// Says that one sink has been given each partition's messages up to these offsets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// The state's index, and in the high byte the sink's index in the state.
    sink: u16,
    pub offsets: Vec<u64>,
}

impl Delivery {
    pub fn new(sink: JobSink, offsets: Vec<u64>) -> Self {
        Self {
            sink: u16::from_le_bytes([sink.state_index as u8, sink.index_in_state as u8]),
            offsets,
        }
    }

    /// The state's index, and the sink's index in the state.
    pub fn sink(&self) -> [usize; 2] {
        self.sink.to_le_bytes().map(usize::from)
    }
}

/// How a frame is laid out. Its group in a segment says so, or its message in a topic.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    Version1,
    Current,
}

impl Frame {
    pub fn records(&self) -> Option<&Records> {
        match &self.payload {
            Payload::Records(records) => Some(records),
            _ => None,
        }
    }

    pub fn record_count(&self) -> u64 {
        let of_a_source = self.records().filter(|it| !matches!(it.origin, Origin::Forwarded(_)));
        of_a_source.map_or(0, |records| records.mark.tally.received - records.first_record)
    }

    /// About how much memory, or log, this frame takes.
    pub fn weight_bytes(&self) -> usize {
        size_of::<Self>() + self.records().map_or(0, Records::weight_bytes)
    }

    /// `None` if it is of the whole job.
    pub fn stream(&self) -> Option<usize> {
        match self.payload {
            Payload::Records(ref records) => Some(records.stream),
            Payload::SplitForgotten { stream, .. }
            | Payload::Ended { stream }
            | Payload::Idle { stream } => Some(stream),
            Payload::Tick | Payload::Delivered(_) | Payload::Erase(_) | Payload::Scrub { .. } => {
                None
            }
        }
    }

    /// What the frame says about the time of `stream`. To all but its own, it is a tick.
    pub fn report(&self, stream: usize) -> Report<'_> {
        let mut report = Report { clock: self.head.clock, ..Report::default() };
        match &self.payload {
            _ if self.stream() != Some(stream) => {}
            Payload::Tick | Payload::Delivered(_) | Payload::Erase(_) | Payload::Scrub { .. } => {}
            Payload::Idle { .. } => report.is_idle = true,
            Payload::SplitForgotten { split, .. } => {
                (report.split, report.ends_split) = (split.0, true)
            }
            Payload::Ended { .. } => report.ends_source = true,
            Payload::Records(records) => {
                (report.split, report.high) = (records.split().0, records.high);
                report.may_pass_clock = records.times == Times::Version1;
                report.split_name = match records.split() {
                    SplitId::PUSH => "posted and socket input",
                    _ => &records.source,
                };
                if let Origin::Pulled { ends_split, holds_back, is_behind, .. } = records.origin {
                    (report.ends_split, report.is_behind) = (ends_split, is_behind);
                    report.holds_back = Some(holds_back);
                }
                if let Origin::Forwarded(forwarded) = &records.origin {
                    report.watermark = Some(forwarded.watermark);
                }
            }
        }
        report
    }

    /// The frame with only what `partitions` need.
    pub fn part_for(&self, partitions: Range<u32>) -> Self {
        let mut part = self.clone();
        if let Payload::Records(records) = &mut part.payload {
            records.narrow_to(partitions);
        }
        part
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        codec::encode(&(self.head, &self.payload), out);
        self.records().inspect(|records| out.extend_from_slice(&records.body));
    }

    /// Takes the first frame out of `bytes`.
    pub fn decode(bytes: &mut Bytes, layout: Layout) -> Result<Self, Corrupt> {
        let decoded = match layout {
            Layout::Current => codec::decode(bytes),
            Layout::Version1 => codec::decode::<Version1Frame>(bytes).map(|it| (it.0.into(), it.1)),
        };
        let ((head, mut payload), mut rest) = decoded.map_err(|_| Corrupt)?;
        if let Payload::Records(records) = &mut payload {
            let length: usize = records.sections.iter().map(|it| it.bytes as usize).sum();
            records.body = bytes.slice_ref(rest.split_off(..length).ok_or(Corrupt)?);
        }
        *bytes = bytes.slice_ref(rest);
        Ok(Self { head, payload, next_offset: 0 })
    }
}
