//! Reads one partition of a topic.

use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Code;

use super::brokers::Context;
use super::message::Decoder;
use super::{TopicLog, close};
use crate::log::{Expected, Failure, Frame, LogReader, Next, ReadEnd, ResumePoint};

/// A consumer that has met an error, and then shown no sign of life for this long, is replaced.
const RECOVERY_WAIT: Duration = Duration::from_secs(3);

pub struct TopicReader {
    topic: TopicLog,
    partition: u32,
    expected: Expected,
    /// The offset before which it has given every frame. A new consumer starts from it, so it is
    /// never between two chunks of a frame.
    read_until: i64,
    connection: Option<Connection>,
}

struct Connection {
    consumer: BaseConsumer<Context>,
    decoder: Decoder,
    next_offset: i64,
    error_since: Option<Instant>,
}

impl LogReader for TopicReader {
    fn next(&mut self, patience: Duration) -> Result<Next, ReadEnd> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().map_err(|error| self.failed(error))?,
        };
        let next = self.poll(&mut connection, patience)?;
        if connection.error_since.is_some_and(|it| it.elapsed() > RECOVERY_WAIT) {
            close(connection.consumer);
        } else {
            self.connection = Some(connection);
        }
        Ok(next)
    }
}

impl TopicReader {
    pub fn new(topic: TopicLog, partition: u32, after: ResumePoint) -> Self {
        let expected = Expected { generation: topic.generation, sequence: after.sequence + 1 };
        Self { topic, partition, expected, read_until: after.next_offset, connection: None }
    }

    fn poll(&mut self, connection: &mut Connection, patience: Duration) -> Result<Next, ReadEnd> {
        let Connection { consumer, decoder, next_offset, error_since } = connection;
        let polled = consumer.poll(patience);
        if let Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) = polled {
            *error_since = None;
            self.topic.set_read_problem(self.partition, None);
        }
        match polled {
            // Joining chunks does not rest on librdkafka never fetching a message twice.
            Some(Ok(message)) if message.offset() < *next_offset => {}
            Some(Ok(message)) => {
                *next_offset = message.offset() + 1;
                let decoded = decoder.push(message.payload().unwrap_or_default());
                let decoded = decoded.map_err(|error| self.failed(error))?;
                if let Some((generation, sequence, frame)) = decoded {
                    let is_expected = self.expected.accept(generation, sequence)?;
                    self.read_until = *next_offset;
                    if is_expected {
                        return Ok(Next::Frame(Frame { next_offset: *next_offset, ..frame }));
                    }
                }
            }
            Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                return Err(ReadEnd::Trimmed);
            }
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                return Err(self.failed(error));
            }
            // The position has moved past any markers and aborted messages.
            Some(Err(KafkaError::PartitionEOF(_))) | None => {
                let position = consumer.position().ok().filter(|_| decoder.is_between_frames());
                let offset = position.and_then(|all| all.elements().first()?.offset().to_raw());
                self.read_until = self.read_until.max(offset.unwrap_or(0));
            }
            Some(Err(error)) => {
                let problem = self.topic.cannot("read", error).to_string();
                self.topic.set_read_problem(self.partition, Some(problem));
                error_since.get_or_insert_with(Instant::now);
            }
        }
        Ok(Next::Idle(self.read_until))
    }

    fn connect(&self) -> Result<Connection, KafkaError> {
        let consumer = self.topic.consumer(
            &self.topic.brokers.feed_config,
            &[
                ("isolation.level", "read_committed"),
                ("auto.offset.reset", "error"),
                ("enable.partition.eof", "true"),
            ],
        )?;
        consumer.assign(&self.topic.at(self.partition, self.read_until))?;
        Ok(Connection { consumer, decoder: Decoder::default(), next_offset: 0, error_since: None })
    }

    fn failed(&self, error: impl std::fmt::Display) -> ReadEnd {
        ReadEnd::Failed(Failure::new(self.topic.cannot("read", error)))
    }
}
