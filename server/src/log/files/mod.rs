//! The log of a job on one machine: a directory of segments, which all partitions share.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod segment;
mod segments;
mod synced;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use segment::Segment;
use segments::{Replay, Segments};

use super::frame::Frame;
use super::job_log::{
    Condition, IsWanted, JobLog, LogError, LogReader, LogWriter, Next, ReadEnd, ResumePoint,
};
use crate::disk::{self, DiskError};
use crate::meter::Meter;

/// Its reader gives whole frames, so one serves all partitions. The data directory's lock keeps other
/// processes from writing it.
#[derive(Clone)]
pub struct FileLog {
    directory: PathBuf,
    incarnation: u64,
    segment_bytes: u64,
    state: Arc<Mutex<State>>,
}

struct State {
    /// By partition: the last frame of its newest checkpoint.
    checkpointed: Vec<u64>,
    /// Left here by the reader that has come to the end.
    segments: Option<Segments>,
    /// How many writers have taken over.
    writers: u64,
}

impl State {
    fn oldest_checkpoint(&self) -> u64 {
        self.checkpointed.iter().copied().min().unwrap_or(0)
    }

    fn trim(&mut self) -> Result<(), DiskError> {
        let checkpointed = self.oldest_checkpoint();
        self.segments.as_mut().map_or(Ok(()), |segments| segments.trim(checkpointed))
    }
}

impl FileLog {
    /// `checkpointed` has the last frame of each partition's newest checkpoint.
    pub fn new(
        directory: PathBuf,
        incarnation: u64,
        segment_bytes: u64,
        checkpointed: Vec<u64>,
    ) -> Self {
        let state = Arc::new(Mutex::new(State { checkpointed, segments: None, writers: 0 }));
        Self { directory, incarnation, segment_bytes, state }
    }

    /// Whether it has frames that some partition's checkpoint lacks.
    pub fn has_unapplied_frames(&self) -> Result<bool, DiskError> {
        let oldest = self.state.lock().oldest_checkpoint();
        Ok(self.replay(oldest)?.next()?.is_some())
    }

    fn replay(&self, after: u64) -> Result<Replay, DiskError> {
        let newest = self.state.lock().checkpointed.iter().copied().fold(after, u64::max);
        Replay::open(&self.directory, self.incarnation, after..=newest)
    }
}

impl JobLog for FileLog {
    /// Its first frame will follow the checkpoints.
    fn create(&self) -> Result<(), LogError> {
        disk::create_directory(&self.directory)?;
        let first = self.state.lock().oldest_checkpoint() + 1;
        Ok(Segment::create(&self.directory, self.incarnation, first).map(drop)?)
    }

    fn delete(&self) -> Result<(), LogError> {
        Ok(disk::remove_directory(&self.directory)?)
    }

    fn read(&self, _partition: u32, after: ResumePoint) -> Box<dyn LogReader> {
        Box::new(FileReader { log: self.clone(), after: after.sequence, replay: None })
    }

    fn end(&self, _partition: u32) -> Result<Option<i64>, LogError> {
        Ok(None)
    }

    fn take_over(&self, _: IsWanted) -> Result<Box<dyn LogWriter>, LogError> {
        let mut state = self.state.lock();
        state.writers += 1;
        Ok(Box::new(FileWriter { log: self.clone(), number: state.writers }))
    }

    fn trim(&self, partition: u32, checkpoint: ResumePoint) -> Result<(), LogError> {
        let mut state = self.state.lock();
        let known = &mut state.checkpointed[partition as usize];
        *known = checkpoint.sequence.max(*known);
        Ok(state.trim()?)
    }

    fn condition(&self) -> Condition {
        // A segment may be trimmed while they are listed.
        let files = std::fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let files = Vec::from_iter(files);
        let segments = files.iter().filter_map(|it| Segment::parse_name(it.file_name().to_str()?));
        Condition {
            medium: "the disk",
            disk_bytes: files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum(),
            has_full_segment: segments.count() > 1,
            ..Condition::default()
        }
    }
}

struct FileReader {
    log: FileLog,
    after: u64,
    replay: Option<Replay>,
}

impl FileReader {
    fn read(&mut self) -> Result<Next, DiskError> {
        let mut replay = self.replay.take().map_or_else(|| self.log.replay(self.after), Ok)?;
        if let Some(frame) = replay.next()? {
            self.replay = Some(replay);
            return Ok(Next::Frame(frame));
        }
        let mut state = self.log.state.lock();
        state.segments = Some(replay.finish()?);
        state.trim().map(|()| Next::End)
    }
}

impl LogReader for FileReader {
    fn next(&mut self, _: Duration) -> Result<Next, ReadEnd> {
        self.read().map_err(|error| ReadEnd::Failed(error.into()))
    }
}

struct FileWriter {
    log: FileLog,
    /// Which of the log's writers it is.
    number: u64,
}

impl LogWriter for FileWriter {
    fn append(&mut self, first: u64, frames: &[Frame], _: &Meter) -> Result<(), LogError> {
        let State { segments, writers, .. } = &mut *self.log.state.lock();
        let segments =
            segments.as_mut().filter(|it| *writers == self.number && it.end + 1 == first);
        let segments =
            segments.ok_or_else(|| LogError::Unavailable("the log has another writer".into()))?;
        match segments.write(frames, self.log.segment_bytes) {
            Err(error) if error.is_disk_full() => Err(LogError::Full(error)),
            written => Ok(written.and_then(|()| segments.sync())?),
        }
    }

    fn after_append(&mut self, _: &Meter) -> Result<(), LogError> {
        self.log.state.lock().segments.iter().for_each(Segments::record_synced);
        Ok(())
    }
}
