//! A job's log in memory, which like a Kafka topic can have readers and would-be writers on many nodes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::JobId;

use super::Link;
use crate::log::{
    Condition, Expected, Frame, Generation, IsWanted, JobLog, LogError, LogReader, LogWriter, Next,
    ReadEnd, ResumePoint, Shards,
};
use crate::meter::Meter;

#[derive(Default)]
pub struct LogServer {
    topics: Mutex<BTreeMap<JobId, Topic>>,
    /// How many appends were refused because another writer had taken over.
    pub writers_shut_out: AtomicU64,
    pub reads_of_what_is_trimmed: AtomicU64,
}

#[derive(Default)]
struct Topic {
    /// By offset, each after its generation and its sequence.
    frames: Vec<(Generation, u64, Frame)>,
    /// By shard: the offset before which it has nothing.
    trimmed: BTreeMap<u32, i64>,
    writers: u64,
}

#[derive(Clone)]
pub struct SimulatedLog {
    pub server: Arc<LogServer>,
    pub link: Link,
    pub job: JobId,
    pub generation: Generation,
    pub shards: Shards,
}

impl SimulatedLog {
    fn with_topic<T>(&self, act: impl FnOnce(&mut Topic) -> T) -> Result<T, LogError> {
        let mut topics = self.server.topics.lock();
        let topic = topics.get_mut(&self.job).filter(|_| !self.link.lock().log);
        topic.map(act).ok_or_else(|| unavailable("an outage"))
    }
}

fn unavailable(why: &str) -> LogError {
    LogError::Unavailable(format!("simulated: {why}"))
}

impl JobLog for SimulatedLog {
    fn create(&self) -> Result<(), LogError> {
        self.server.topics.lock().entry(self.job).or_default();
        Ok(())
    }

    fn delete(&self) -> Result<(), LogError> {
        self.server.topics.lock().remove(&self.job);
        Ok(())
    }

    fn shard(&self, partition: u32) -> Range<u32> {
        self.shards.around(partition)
    }

    fn read(&self, partition: u32, after: ResumePoint) -> Box<dyn LogReader> {
        let expected = Expected { generation: self.generation, sequence: after.sequence + 1 };
        Box::new(MemoryReader { log: self.clone(), partition, expected, offset: after.next_offset })
    }

    fn end(&self, _: u32) -> Result<Option<i64>, LogError> {
        self.with_topic(|topic| Some(topic.frames.len() as i64))
    }

    fn take_over(&self, _: IsWanted) -> Result<Box<dyn LogWriter>, LogError> {
        self.with_topic(|topic| {
            topic.writers += 1;
            Box::new(Writer { log: self.clone(), number: topic.writers }) as _
        })
    }

    fn trim(&self, partition: u32, checkpoint: ResumePoint) -> Result<(), LogError> {
        self.with_topic(|topic| {
            let trimmed = topic.trimmed.entry(self.shards.of(partition)).or_default();
            *trimmed = checkpoint.next_offset.max(*trimmed);
        })
    }

    fn condition(&self) -> Condition {
        Condition::default()
    }
}

struct MemoryReader {
    log: SimulatedLog,
    partition: u32,
    expected: Expected,
    offset: i64,
}

impl LogReader for MemoryReader {
    fn next(&mut self, patience: Duration) -> Result<Next, ReadEnd> {
        let found = self.log.with_topic(|topic| {
            if topic
                .trimmed
                .get(&self.log.shards.of(self.partition))
                .is_some_and(|trimmed| self.offset < *trimmed)
            {
                self.log.server.reads_of_what_is_trimmed.fetch_add(1, Relaxed);
                return Err(ReadEnd::Trimmed);
            }
            Ok(topic.frames.get(self.offset as usize).cloned())
        });
        let Some((generation, sequence, frame)) = found.unwrap_or(Ok(None))? else {
            std::thread::sleep(patience.min(Duration::from_millis(1)));
            return Ok(Next::Idle(self.offset));
        };
        self.offset += 1;
        let frame =
            Frame { next_offset: self.offset, ..frame.part_for(self.log.shard(self.partition)) };
        let is_expected = self.expected.accept(generation, sequence)?;
        Ok(if is_expected { Next::Frame(frame) } else { Next::Idle(self.offset) })
    }
}

struct Writer {
    log: SimulatedLog,
    /// Which of the topic's writers it is.
    number: u64,
}

impl LogWriter for Writer {
    fn append(&mut self, first: u64, frames: &[Frame], _: &Meter) -> Result<(), LogError> {
        let SimulatedLog { server, link, generation, .. } = &self.log;
        self.log.with_topic(|topic| {
            if topic.writers != self.number {
                server.writers_shut_out.fetch_add(1, Relaxed);
                return Err(unavailable("another writer has taken over"));
            }
            topic
                .frames
                .extend((first..).zip(frames).map(|(at, it)| (*generation, at, it.clone())));
            let is_lost = std::mem::take(&mut link.lock().loses_next_answer);
            if is_lost { Err(unavailable("a lost answer")) } else { Ok(()) }
        })?
    }
}
