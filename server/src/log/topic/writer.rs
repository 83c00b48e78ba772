//! Writes a job's frames to its topic. Its calls block.
//!
//! Kafka confirms a commit before it writes the markers that show it to readers, and Kafka 4.4 drops the marker
//! for a partition that has no leader just then. Those frames hang until the next marker, and share its fate, even
//! if that is an abort. So a writer sees each commit arrive before it begins another, and replaces a lost marker
//! by committing a [blank](message::BLANK).

use std::cell::Cell;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::brokers::Deliveries;
use super::{RETRY_WAIT, SHORT_WAIT, TopicLog, message};
use crate::backoff::Backoff;
use crate::log::{Frame, IsWanted, JobLog, LogError, LogWriter};
use crate::meter::{Activity, Meter};

/// How often a call that waits for Kafka looks whether it should give up.
const PATIENCE: Duration = Duration::from_millis(250);

/// A write that Kafka has not taken after answering for this long is left to a new writer.
const STUCK_WAIT: Duration = Duration::from_secs(15);

/// Kafka aborts a transaction that is open for longer.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

/// A wait for Kafka that has lasted this long is a problem that the job's status shows.
const NOTICE_WAIT: Duration = Duration::from_secs(3);

/// A marker that has not arrived in this long, though Kafka answers, is taken to be lost.
const MARKER_WAIT: Duration = Duration::from_secs(1);

const UNCONFIRMED: &str = "Kafka has not confirmed a write";
const NO_COORDINATOR: &str = "Kafka does not answer for its transactions; that takes as many \
    brokers as transaction.state.log.min.isr and, the first time, transaction.state.log.replication.factor";

pub struct Writer {
    topic: TopicLog,
    producer: BaseProducer<Deliveries>,
    is_wanted: IsWanted,
}

impl LogWriter for Writer {
    fn append(&mut self, first: u64, frames: &[Frame], meter: &Meter) -> Result<(), LogError> {
        self.write(first, frames, &Wait::begin(self, Some(meter)))
    }

    fn after_append(&mut self, meter: &Meter) -> Result<(), LogError> {
        self.settle(&Wait::begin(self, Some(meter)))
    }
}

impl Writer {
    /// Once this returns, whatever the last writer had begun is aborted, or committed and readable.
    pub fn take_over(topic: &TopicLog, is_wanted: IsWanted) -> Result<Self, LogError> {
        let mut config = topic.brokers.config.clone();
        config.set("transactional.id", &topic.name);
        config.set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string());
        config.set("acks", "all").set("linger.ms", "1").set("retry.backoff.ms", "10");
        // librdkafka then derives it from the transaction's timeout, which it must not exceed.
        config.remove("socket.timeout.ms").set("compression.type", "lz4");
        // The tail is the bound.
        config.set("queue.buffering.max.messages", "0");
        config.set("queue.buffering.max.kbytes", i32::MAX.to_string());
        let shared = topic.brokers.context.clone();
        let producer: BaseProducer<_> = config
            .create_with_context(Deliveries { shared, newest: Default::default() })
            .map_err(|error| topic.cannot_write("write to", error))?;
        // Asking now saves the first transaction the wait for the topic's leaders.
        let _ = producer.client().fetch_metadata(Some(&topic.name), PATIENCE);
        let began = Instant::now();
        let keeps_waiting = || {
            topic.note_wait(began, "take over", NO_COORDINATOR);
            is_wanted()
        };
        let taken = retry(&keeps_waiting, || producer.init_transactions(PATIENCE));
        taken.map_err(|error| topic.cannot_write("take over", error))?;
        topic.condition.lock().write_problem = None;

        let writer = Self { topic: topic.clone(), producer, is_wanted };
        let wait = Wait::begin(&writer, None);
        writer.write_blank(&wait)?;
        writer.settle(&wait)?;
        Ok(writer)
    }

    /// Commits `frames` as one transaction.
    fn write(&self, first: u64, frames: &[Frame], wait: &Wait) -> Result<(), LogError> {
        let keeps_waiting = || wait.goes_on(UNCONFIRMED);
        let failed = |error: KafkaError| self.topic.cannot_write("write to", error);
        let mut backoff = Backoff::default();
        loop {
            match self.send(first, frames).and_then(|()| retry(&keeps_waiting, || self.commit())) {
                // No reader sees an aborted transaction, so it can simply be made again.
                Err(KafkaError::Transaction(error))
                    if error.txn_requires_abort() && keeps_waiting() =>
                {
                    let problem = self.topic.cannot_write("write to", error);
                    tracing::warn!("{problem}; trying again");
                    retry(&keeps_waiting, || self.abort()).map_err(failed)?;
                    std::thread::sleep(backoff.next_pause());
                }
                outcome => break outcome.map_err(failed)?,
            }
        }
        self.topic.condition.lock().write_problem = None;
        Ok(())
    }

    /// Its abort would take the frames that hang. So it begins only when every shard takes writes, and then has all
    /// the time that Kafka allows.
    fn write_blank(&self, wait: &Wait) -> Result<(), LogError> {
        while let Some(obstacle) = self.topic.obstacle() {
            wait.pause(&obstacle)?;
        }
        // After an outage, the producer may not know the leaders.
        let _ = self.producer.client().fetch_metadata(Some(&self.topic.name), PATIENCE);
        let wait = Wait { limit: TRANSACTION_TIMEOUT, ..Wait::begin(self, wait.meter) };
        self.write(message::BLANK, &[Frame::default()], &wait)
    }

    /// Waits until the readers of every shard can get all that this writer has committed.
    fn settle(&self, wait: &Wait) -> Result<(), LogError> {
        let TopicLog { brokers, name, .. } = &self.topic;
        let (mut due_since, mut answer_wait) = (Instant::now(), SHORT_WAIT);
        loop {
            // Most markers take a few milliseconds.
            std::thread::sleep(Duration::from_millis(1) + due_since.elapsed() / 4);
            let written = self.producer.context().newest.lock().clone();
            match brokers.shows(name, &written, answer_wait) {
                Ok(true) => break,
                Ok(false) if due_since.elapsed() < MARKER_WAIT => continue,
                Ok(false) => {
                    wait.pause("Kafka does not show a commit to its readers")?;
                    tracing::warn!("a commit to {name} has not arrived, so another is made");
                    self.write_blank(wait)?;
                }
                Err(error) => {
                    // Looking for an obstacle also makes librdkafka ask for the leaders again.
                    wait.pause(&self.topic.obstacle().unwrap_or_else(|| error.to_string()))?;
                    answer_wait = RETRY_WAIT;
                }
            }
            due_since = Instant::now();
        }
        self.topic.condition.lock().write_problem = None;
        Ok(())
    }

    /// Begins a transaction, and queues `frames` in it.
    fn send(&self, first: u64, frames: &[Frame]) -> KafkaResult<()> {
        let TopicLog { name, shards, generation, .. } = &self.topic;
        self.producer.begin_transaction()?;
        for (sequence, frame) in (first..).zip(frames) {
            for shard in 0..shards.count {
                message::encode(
                    *generation,
                    sequence,
                    &frame.part_for(shards.partitions_of(shard)),
                    |bytes| {
                        let record = BaseRecord::<(), [u8]>::to(name).payload(bytes);
                        self.producer.send(record.partition(shard as i32)).map_err(|it| it.0)
                    },
                )?;
            }
        }
        Ok(())
    }

    /// After an error it is not known whether the frames are in the log.
    fn commit(&self) -> KafkaResult<()> {
        // The producer's own flush sleeps for 100 ms at a time.
        for _ in 0..PATIENCE.as_millis() {
            if self.producer.in_flight_count() == 0 {
                break;
            }
            self.producer.poll(Duration::from_millis(1));
        }
        self.producer.commit_transaction(PATIENCE)
    }

    fn abort(&self) -> KafkaResult<()> {
        self.producer.poll(Duration::from_millis(10));
        self.producer.abort_transaction(PATIENCE)
    }
}

/// One wait of a writer for Kafka, which lasts through an outage.
struct Wait<'w> {
    writer: &'w Writer,
    meter: Option<&'w Meter>,
    began: Instant,
    answering_since: Cell<Instant>,
    /// How long it lasts while Kafka answers.
    limit: Duration,
}

impl<'w> Wait<'w> {
    fn begin(writer: &'w Writer, meter: Option<&'w Meter>) -> Self {
        let began = Instant::now();
        Self { writer, meter, began, answering_since: Cell::new(began), limit: STUCK_WAIT }
    }

    /// Shows why the writer is held up, and says whether it should try again.
    fn goes_on(&self, guess: &str) -> bool {
        let Writer { topic, is_wanted, .. } = self.writer;
        let _waiting = self.meter.map(|it| it.begin(Activity::Unreachable));
        if topic.end(0).is_err() {
            self.answering_since.set(Instant::now());
        }
        topic.note_wait(self.began, "write to", guess);
        self.meter.inspect(|it| it.hold_for(Activity::Unreachable, 2 * PATIENCE));
        is_wanted() && self.answering_since.get().elapsed() < self.limit
    }

    /// Sleeps before the next try, or gives up because of `cause`.
    fn pause(&self, cause: &str) -> Result<(), LogError> {
        if !self.goes_on(cause) {
            return Err(self.writer.topic.cannot_write("write to", cause));
        }
        std::thread::sleep(PATIENCE / 5);
        Ok(())
    }
}

impl TopicLog {
    /// Like [`Self::cannot`], and the job's status shows the problem until a write succeeds.
    fn cannot_write(&self, action: &str, error: impl std::fmt::Display) -> LogError {
        let problem = self.cannot(action, error);
        self.condition.lock().write_problem = Some(problem.to_string());
        problem
    }

    /// Says why a wait that `began` long ago goes on. A cause that Kafka has given outranks `guess`.
    fn note_wait(&self, began: Instant, action: &str, guess: &str) {
        if began.elapsed() < NOTICE_WAIT {
            return;
        }
        if let Some(obstacle) = self.obstacle() {
            self.cannot_write(action, obstacle);
        } else if self.condition.lock().write_problem.is_none() {
            self.cannot_write(action, guess);
        }
    }
}

/// Repeats a call that has only timed out, or may work the next time.
fn retry(keeps_waiting: &dyn Fn() -> bool, call: impl Fn() -> KafkaResult<()>) -> KafkaResult<()> {
    loop {
        match call() {
            Err(KafkaError::Transaction(error)) if error.is_retriable() && keeps_waiting() => {}
            Err(KafkaError::Flush(_)) if keeps_waiting() => {}
            outcome => return outcome,
        }
    }
}
