//! A cluster's log: a Kafka topic for each job, with a Kafka partition for each of its [shards](Shards).
//!
//! A group of frames is one Kafka transaction. So, as in the files of one machine, every partition
//! has every frame or none has, and all count the same sequences. The transactional id is the
//! topic's name, so a new writer shuts out the last one, however that one's clock has run.

mod brokers;
mod create;
mod last_group;
mod message;
mod reader;
#[cfg(test)]
pub(super) mod tests;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use brokers::Brokers;
use brokers::Context;
use create::{SAFE_IN_SYNC, SAFE_REPLICAS};
use parking_lot::Mutex;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaResult;
use rdkafka::metadata::MetadataPartition;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use reader::TopicReader;
use writer::Writer;

use super::job_log::{
    Condition, Generation, IsWanted, JobLog, LogError, LogReader, LogWriter, ResumePoint,
};
use super::shards::Shards;
use crate::exec::block_on;

const REQUEST_WAIT: Duration = Duration::from_secs(10);
/// For a question that is soon asked again.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// For one that has just failed. librdkafka drops the connection of a question that times out, so
/// with only short waits a slow login would never finish.
const RETRY_WAIT: Duration = Duration::from_secs(4);
/// How often a call that waits for Kafka looks whether it should give up.
const PATIENCE: Duration = Duration::from_millis(250);
/// Between two tries of such a call.
const PAUSE: Duration = Duration::from_millis(50);

/// One job's log, as one generation of the job reads and writes it.
#[derive(Clone)]
pub struct TopicLog {
    brokers: Arc<Brokers>,
    name: String,
    shards: Shards,
    generation: Generation,
    /// Clones share it.
    condition: Arc<Mutex<Condition>>,
}

impl JobLog for TopicLog {
    fn create(&self) -> Result<(), LogError> {
        self.create_safely()
    }

    fn delete(&self) -> Result<(), LogError> {
        let deleted = block_on(self.brokers.admin.delete_topics(&[&self.name], &options()));
        match deleted.map_err(|error| self.cannot("delete", error))?.remove(0) {
            Ok(_) | Err((_, Code::UnknownTopicOrPartition)) => Ok(()),
            Err((_, code)) => Err(self.cannot("delete", code)),
        }
    }

    fn shard(&self, partition: u32) -> Range<u32> {
        self.shards.around(partition)
    }

    fn read(&self, partition: u32, after: ResumePoint) -> Box<dyn LogReader> {
        Box::new(TopicReader::new(self.clone(), partition, after))
    }

    fn end(&self, partition: u32) -> Result<Option<i64>, LogError> {
        let has_failed = self.condition.lock().read_problems.contains_key(&partition);
        let wait = if has_failed { RETRY_WAIT } else { SHORT_WAIT };
        let end =
            self.brokers.end_of(&self.name, self.shards.of(partition), wait).map_err(|error| {
                // If a broker went down while librdkafka was asking it for the topic's leaders, it would
                // wait a minute for that answer. Looking for an obstacle also makes it ask again.
                self.cannot("find the end of", self.obstacle().unwrap_or_else(|| error.to_string()))
            });
        self.set_read_problem(partition, end.as_ref().err().map(LogError::to_string));
        end.map(Some)
    }

    fn take_over(&self, is_wanted: IsWanted) -> Result<Box<dyn LogWriter>, LogError> {
        Ok(Box::new(Writer::take_over(self, is_wanted)?))
    }

    fn trim(&self, partition: u32, checkpoint: ResumePoint) -> Result<(), LogError> {
        let before = self.at(partition, checkpoint.next_offset);
        let trimmed = block_on(self.brokers.admin.delete_records(&before, &options()));
        let trimmed = trimmed.and_then(|all| all.elements().iter().try_for_each(|it| it.error()));
        trimmed.map_err(|error| self.cannot("trim", error))
    }

    fn condition(&self) -> Condition {
        Condition { medium: "Kafka", ..self.condition.lock().clone() }
    }

    fn weakness(&self) -> Option<String> {
        self.unsafe_setting()
    }
}

impl TopicLog {
    pub fn new(
        brokers: Arc<Brokers>,
        name: String,
        shards: Shards,
        generation: Generation,
    ) -> Self {
        Self { brokers, name, shards, generation, condition: Arc::default() }
    }

    fn set_read_problem(&self, partition: u32, problem: Option<String>) {
        let problems = &mut self.condition.lock().read_problems;
        let shard = self.shard(partition);
        match problem {
            Some(problem) => problems.extend(shard.map(|it| (it, problem.clone()))),
            None => problems.retain(|it, _| !shard.contains(it)),
        }
    }

    /// Why it cannot be used now, if Kafka's metadata shows that. librdkafka retries through all of
    /// these, and says only that it has timed out. It blocks.
    fn obstacle(&self) -> Option<String> {
        let metadata = match self.brokers.metadata(Some(&self.name), SHORT_WAIT) {
            Ok(metadata) => metadata,
            Err(error) => return Some(error.to_string()),
        };
        let of_partition = |partition: &MetadataPartition| {
            let id = partition.id();
            if partition.leader() < 0 {
                return Some(format!("no broker that has its partition {id} is up"));
            }
            let (all, in_sync) = (partition.replicas().len(), partition.isr().len());
            (all >= SAFE_REPLICAS && in_sync < SAFE_IN_SYNC).then(|| {
                format!("only {in_sync} of the {all} replicas of its partition {id} is in sync")
            })
        };
        let topic = metadata.topics().first()?;
        match topic.error().map(Code::from) {
            Some(Code::UnknownTopicOrPartition) => Some("Kafka has no such topic".to_owned()),
            Some(code) => Some(code.to_string()),
            None => topic.partitions().iter().find_map(of_partition),
        }
    }

    fn consumer(
        &self,
        base: &ClientConfig,
        settings: &[(&str, &str)],
    ) -> KafkaResult<BaseConsumer<Context>> {
        let mut config = base.clone();
        // A consumer must name a group, though it never joins it or commits.
        config.set("group.id", &self.name).set("enable.auto.commit", "false");
        config.set("queued.max.messages.kbytes", "1024").set("fetch.max.bytes", "1048576");
        config.set("receive.message.max.bytes", "1000000000").set("check.crcs", "true");
        config.set("fetch.queue.backoff.ms", "5").set("fetch.error.backoff.ms", "100");
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        config.create_with_context(self.brokers.context.clone())
    }

    fn at(&self, partition: u32, offset: i64) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        let added = list.add_partition_offset(
            &self.name,
            self.shards.of(partition) as i32,
            Offset::Offset(offset),
        );
        added.expect("an offset is never negative");
        list
    }

    fn cannot(&self, action: &str, error: impl std::fmt::Display) -> LogError {
        LogError::Unavailable(format!("cannot {action} the Kafka topic {}: {error}", self.name))
    }
}

/// Closing waits for the consumer's threads, which may be stuck after an outage. So another thread does it.
fn close(consumer: BaseConsumer<Context>) {
    let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(|| drop(consumer));
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_WAIT)).operation_timeout(Some(REQUEST_WAIT))
}
