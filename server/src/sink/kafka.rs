//! The `kafka` sink, keyed so that a compacted topic reads the same as the whole one.
//!
//! ```text
//! KEY          a value; or a removal, and then a tombstone
//! KEY@START    a window; or the removal of a merged session, and then a tombstone
//! KEY@         the removal of all of a key's windows
//! ```
//!
//! The last kind gets no tombstone. The sink does not know which windows it stands for, so they stay
//! in the topic, and it must stay after them. For that all of a key's messages share a partition.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::health::TIMED_OUT;
use super::{Message, Origin, Sink, SinkError, Step, Update};
use crate::job::Topic;
use crate::kafka::{Producer, Undelivered};
use crate::text::Quoted;
use crate::time;

/// How long a call waits for the brokers. The next one goes on waiting, and sends nothing twice.
const WAIT: Duration = Duration::from_secs(2);
/// How often a wait makes sure that the sink is still to send.
const STEP_PERIOD: Duration = Duration::from_millis(50);
/// About librdkafka's `batch.size`, which suits a topic with Kafka's default limit.
const USUAL_BATCH_BYTES: usize = 1_000_000;

pub struct Kafka {
    topic: Topic,
    origin: Origin,
    /// With whether it partitions keys as those of a state with windows.
    producer: Option<(bool, Producer)>,
    /// Set once the topic has refused a batch whose messages it takes singly.
    batch_bytes: Option<usize>,
    progress: Progress,
}

/// How far the delivery at hand has come.
///
/// After a failure everything from the failed message on is sent again, so each key ends at its
/// newest value. That message goes first and alone, so one that keeps failing floods nothing.
#[derive(Default)]
struct Progress {
    /// All before this have arrived.
    next: usize,
    /// The producer has the messages from `next` to this.
    queued_until: Option<usize>,
    next_has_failed: bool,
    was_too_large: bool,
}

impl Kafka {
    pub fn new(topic: Topic, origin: Origin) -> Self {
        Self { topic, origin, producer: None, batch_bytes: None, progress: Progress::default() }
    }

    /// A removal by a reset goes under the key, and to the partition, that the old state used.
    fn is_for_windows(&self, message: &Message) -> bool {
        match message.update {
            Update::Reset { had_windows } => had_windows,
            _ => self.origin.has_windows,
        }
    }

    fn queue(&self, producer: &Producer, messages: &[Message], numbers: Range<usize>) {
        let mut value = Vec::new();
        for (number, message) in numbers.clone().zip(&messages[numbers]) {
            let is_for_many = self.is_for_windows(message) && message.window.is_none();
            let key = match message.window {
                Some((start, _)) => &format!("{}@{}", message.key, time::timestamp(start)),
                None if is_for_many => &format!("{}@", message.key),
                None => &message.key,
            };
            value.clear();
            message.write_json(self.origin.incarnation, &mut value);
            producer.queue(number, key.as_bytes(), Some(&value));
            if !matches!(message.update, Update::Value(_)) && !is_for_many {
                producer.queue(number, key.as_bytes(), None);
            }
        }
    }

    /// Sends the next part of `messages`, or waits for the one that is on its way.
    fn advance(&mut self, messages: &[Message], step: Step) -> Result<(), SinkError> {
        let Progress { next, queued_until, next_has_failed, was_too_large } = self.progress;
        let for_windows = self.is_for_windows(&messages[next]);
        let access = self.origin.access.as_ref();
        let producer = match self.producer.take() {
            Some((is_for_windows, producer)) if is_for_windows == for_windows => producer,
            _ => Producer::new(&self.topic, access, for_windows, self.batch_bytes)
                .map_err(SinkError::new)?,
        };
        // If a step fails the producer is dropped, with all that it has queued.
        self.progress.queued_until = None;
        step()?;
        let end = queued_until.unwrap_or_else(|| {
            let alike =
                messages[next..].iter().take_while(|it| self.is_for_windows(it) == for_windows);
            let end = next + if next_has_failed { 1 } else { alike.count() };
            self.queue(&producer, messages, next..end);
            end
        });
        let deadline = Instant::now() + WAIT;
        let flushed = loop {
            match producer.flush(STEP_PERIOD) {
                Err(Undelivered::Pending(_)) if Instant::now() < deadline => step()?,
                flushed => break flushed,
            }
        };
        match flushed {
            Ok(()) => {
                self.progress = Progress { next: end, ..Progress::default() };
                if was_too_large {
                    // librdkafka does not split a batch that the broker finds too large.
                    let bytes = self.batch_bytes.unwrap_or(USUAL_BATCH_BYTES);
                    self.batch_bytes = Some((bytes / 8).max(1));
                } else {
                    self.producer = Some((for_windows, producer));
                }
                Ok(())
            }
            Err(Undelivered::Pending(problem)) => {
                self.progress.queued_until = Some(end);
                self.producer = Some((for_windows, producer));
                Err(SinkError::new(format!("{TIMED_OUT}: {problem}")))
            }
            // The producer is dropped, since some failures leave it unusable.
            Err(Undelivered::Failed { number, is_too_large, problem }) => {
                self.progress = Progress {
                    next: number,
                    queued_until: None,
                    next_has_failed: true,
                    was_too_large: is_too_large && !next_has_failed,
                };
                match (is_too_large, next_has_failed) {
                    (true, false) => Ok(()),
                    (true, true) => Err(SinkError::new(self.too_large(&messages[number]))),
                    (false, _) => Err(SinkError::new(problem)),
                }
            }
        }
    }

    fn too_large(&self, message: &Message) -> String {
        let mut value = Vec::new();
        message.write_json(self.origin.incarnation, &mut value);
        format!(
            "the message for the key {} has {} bytes, which is too large; raise the topic's \
             max.message.bytes",
            Quoted(&message.key),
            value.len()
        )
    }
}

impl Sink for Kafka {
    fn send(&mut self, messages: &[Message], step: Step) -> Result<(), SinkError> {
        while self.progress.next < messages.len() {
            self.advance(messages, step)?;
        }
        self.progress = Progress::default();
        Ok(())
    }
}
