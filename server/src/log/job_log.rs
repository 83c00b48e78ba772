//! What makes a job's frames durable: files on one machine, or a Kafka topic in a cluster.
//!
//! Every implementation passes the contract tests in `log/tests.rs`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use qstate_proto::ApiError;

use super::frame::Frame;
use super::tail::Failure;
use crate::disk::DiskError;
use crate::meter::Meter;

/// Counts the updates of a cluster's job. A frame is applied only under the plan of its generation.
pub type Generation = u32;

/// One job's log. Frames are numbered from 1, and every partition has every frame or none has.
///
/// Its calls block.
pub trait JobLog: Send + Sync {
    /// Makes an empty log.
    fn create(&self) -> Result<(), LogError>;

    /// It is no error if the log is gone already.
    fn delete(&self) -> Result<(), LogError>;

    /// The partitions that have the same frames as `partition` at the same offsets, and so can share a reader.
    fn shard(&self, partition: u32) -> Range<u32> {
        partition..partition + 1
    }

    /// Reads the frames that follow `after`. Each has at least the sections of the shard of `partition`.
    fn read(&self, partition: u32, after: ResumePoint) -> Box<dyn LogReader>;

    /// The offset past all that any reader of `partition` can have been given so far. It is `None`
    /// for a log whose readers find that out themselves, and give [`Next::End`].
    fn end(&self, partition: u32) -> Result<Option<i64>, LogError>;

    /// Becomes the only writer. From then on no earlier one can add a frame, so the caller can read
    /// the log to its end, and must do so before it appends.
    ///
    /// This call and the writer wait out an outage for as long as `is_wanted`.
    fn take_over(&self, is_wanted: IsWanted) -> Result<Box<dyn LogWriter>, LogError>;

    /// Says that the shard of `partition` will never again read the frames up to `checkpoint`.
    fn trim(&self, partition: u32, checkpoint: ResumePoint) -> Result<(), LogError>;

    fn condition(&self) -> Condition;

    /// Why acknowledged events could be lost, if the log's settings allow that.
    fn weakness(&self) -> Option<String> {
        None
    }
}

pub type IsWanted = Box<dyn Fn() -> bool + Send>;

/// Where a partition goes on reading from.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ResumePoint {
    /// The last frame that it has.
    pub sequence: u64,
    /// That frame's [`Frame::next_offset`].
    pub next_offset: i64,
}

pub trait LogReader: Send {
    /// Waits at most `patience` for a frame. It outlasts an outage.
    fn next(&mut self, patience: Duration) -> Result<Next, ReadEnd>;
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Frame(Frame),
    /// There is no frame yet, and none is left before this offset.
    Idle(i64),
    /// The log has no more. Only this process writes it, so new frames come through the tail.
    End,
}

/// Why a reader cannot go on.
#[derive(Debug, Clone, PartialEq)]
pub enum ReadEnd {
    /// What follows is of a later generation.
    Updated,
    /// The log no longer has what follows, so only a newer checkpoint can help.
    Trimmed,
    Failed(Failure),
}

/// The frame that a reader is to give next, in a log that stamps each with its generation and sequence.
pub struct Expected {
    pub generation: Generation,
    pub sequence: u64,
}

impl Expected {
    /// Moves on if a frame is the expected one, and says whether it is. An earlier one is skipped.
    pub fn accept(&mut self, generation: Generation, sequence: u64) -> Result<bool, ReadEnd> {
        match sequence.checked_sub(self.sequence) {
            None => Ok(false),
            Some(0) if generation > self.generation => Err(ReadEnd::Updated),
            Some(0) if generation == self.generation => {
                self.sequence += 1;
                Ok(true)
            }
            Some(_) => Err(ReadEnd::Trimmed),
        }
    }
}

pub trait LogWriter: Send {
    /// Makes `frames` durable, all or none. `first` is the sequence of the first. Time that is spent
    /// waiting out an outage goes to `meter`.
    fn append(&mut self, first: u64, frames: &[Frame], meter: &Meter) -> Result<(), LogError>;

    /// Does what can wait until the partitions have been given the frames of the last append.
    /// It must precede the next one.
    fn after_append(&mut self, _meter: &Meter) -> Result<(), LogError> {
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// Nothing was written. Try again once the disk has room.
    #[error(transparent)]
    Full(DiskError),
    /// The log must not be used again.
    #[error(transparent)]
    Broken(#[from] DiskError),
    /// Its service has not answered, or has refused. After an append it is not known whether the frames
    /// are in the log, so only a new writer can go on.
    #[error("{0}")]
    Unavailable(String),
}

impl From<LogError> for ApiError {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Full(error) | LogError::Broken(error) => error.into(),
            LogError::Unavailable(problem) => crate::error::not_ready(problem),
        }
    }
}

/// How a log is doing, for reports.
#[derive(Debug, Clone, Default)]
pub struct Condition {
    /// Completes "the log is busy with …".
    pub medium: &'static str,
    /// What it takes of this machine's disk.
    pub disk_bytes: u64,
    /// It has a segment that is no longer written, which checkpoints would let go.
    pub has_full_segment: bool,
    /// Why this node's writer is held up, for as long as it is.
    pub write_problem: Option<String>,
    /// The same for its readers, by partition.
    pub read_problems: BTreeMap<u32, String>,
}
