//! A job's log. Nothing is applied or acknowledged until it is durable here.
//!
//! ```text
//! router ──> Tail ──> Appender ──> JobLog ──> Feed ──> Tail ──> partitions
//! ```
//!
//! Routers and partitions meet only a [`Tail`], the part that is in memory. On one machine the two
//! tails are the same one: its [`Feed`] only replays the files, and new frames reach the partitions
//! as soon as the [`Appender`] has synced them.

mod appender;
mod feed;
mod feedback;
pub mod files;
mod frame;
mod job_log;
mod shards;
mod tail;
#[cfg(test)]
mod tests;
mod topic;

pub use appender::Appender;
pub use feed::{Feed, Feeds};
pub use feedback::{MAX_LINE_ERRORS, Refusals, RefusedLine, Ticket, Uncounted, UnsentRefusals};
pub use files::FileLog;
pub use frame::*;
pub use job_log::*;
use serde::{Deserialize, Serialize};
pub use shards::Shards;
pub use tail::{Ended, Failure, Paused, Progress, Tail};
pub use topic::{Brokers, TopicLog};

/// A point in a log, fine enough to tell how much of a frame a state has applied. So a read never
/// has to wait for the rest of a frame to be sure that it does not go backwards.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point(pub u64);

impl Point {
    const EVENT_BITS: u32 = 24;

    /// The end of the frame with this sequence.
    pub fn after(sequence: u64) -> Self {
        Self(sequence << Self::EVENT_BITS)
    }

    /// This many events of a section further into the next frame.
    pub fn plus_events(self, events: usize) -> Self {
        Self((self.0 + events as u64).min(self.0 | ((1 << Self::EVENT_BITS) - 1)))
    }

    /// The first frame whose end is at or past this point.
    pub fn frame(self) -> u64 {
        self.0.div_ceil(1 << Self::EVENT_BITS)
    }
}
