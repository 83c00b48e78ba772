//! Writes a job's frames to its topic. Its calls block.
//!
//! Kafka confirms a commit or an abort before it writes the markers that tell readers of it, and Kafka 4.4 drops the
//! marker for a partition that has no leader just then. Those messages hang until the next marker, and share its
//! fate. So a writer sees each commit arrive before it begins another group. If one does not, and whenever it takes
//! over, it [recovers](Writer::recover).

use std::cell::Cell;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::RDKafkaErrorCode as Code;

use super::brokers::Deliveries;
use super::message::{self, Seal};
use super::{PATIENCE, PAUSE, RETRY_WAIT, SHORT_WAIT, TopicLog, last_group};
use crate::backoff::Backoff;
use crate::log::{Frame, IsWanted, JobLog, LogError, LogWriter};
use crate::meter::{Activity, Meter};

/// Takes the place of [`PATIENCE`] during a take-over, which posts are waiting for.
const FENCE_PATIENCE: Duration = Duration::from_millis(20);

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

/// Queues a message for a shard.
type Queue<'s> = &'s mut dyn FnMut(i32, &[u8]) -> KafkaResult<()>;

pub struct Writer {
    topic: TopicLog,
    producer: BaseProducer<Deliveries>,
    is_wanted: IsWanted,
}

impl LogWriter for Writer {
    fn append(&mut self, first: u64, frames: &[Frame], meter: &Meter) -> Result<(), LogError> {
        let TopicLog { shards, generation, .. } = &self.topic;
        self.write(fastrand::u64(..), &Wait::begin(self, Some(meter)), |send| {
            for (sequence, frame) in (first..).zip(frames) {
                for shard in 0..shards.count {
                    let part = frame.part_for(shards.partitions_of(shard));
                    message::encode(*generation, sequence, &part, |it| send(shard as i32, it))?;
                }
            }
            Ok(())
        })
    }

    fn after_append(&mut self, meter: &Meter) -> Result<(), LogError> {
        let wait = Wait::begin(self, Some(meter));
        if self.markers_arrive(&wait)? { Ok(()) } else { self.recover(&wait) }
    }
}

impl Writer {
    /// Once this returns, whatever the last writer had begun is readable in every shard, or never will be in any.
    pub fn take_over(topic: &TopicLog, is_wanted: IsWanted) -> Result<Self, LogError> {
        let began = Instant::now();
        let keeps_waiting = || {
            topic.note_wait(began, "take over", NO_COORDINATOR);
            is_wanted()
        };
        let mut backoff = Backoff::default();
        let producer = loop {
            let producer = topic.producer()?;
            // Asked after every wait, since a try would shut out a successor.
            if !keeps_waiting() {
                return Err(topic.cannot_write("take over", NO_COORDINATOR));
            }
            match retry(&keeps_waiting, || fence(&producer)) {
                Ok(true) => break producer,
                // librdkafka would ask again only after half a second. A new producer asks at once.
                Ok(false) if began.elapsed() < SHORT_WAIT => {}
                Ok(false) => std::thread::sleep(backoff.next_pause()),
                Err(error) => return Err(topic.cannot_write("take over", error)),
            }
        };
        topic.condition.lock().write_problem = None;

        let writer = Self { topic: topic.clone(), producer, is_wanted };
        writer.recover(&Wait::begin(&writer, None))?;
        Ok(writer)
    }

    /// Makes the shards agree, whichever markers they have lost. It aborts all that hangs, and then commits the
    /// last group again if every shard has all of it, as each does of any group that was committed. Readers skip
    /// the frames that they have had. If this is cut short, the next try finds the same group.
    fn recover(&self, wait: &Wait) -> Result<(), LogError> {
        let failed = |error: KafkaError| self.topic.cannot_write("recover", error);
        loop {
            self.abort_blanks(wait).map_err(failed)?;
            if !self.markers_arrive(wait)? {
                continue;
            }
            let blanks = self.producer.context().newest.lock().clone();
            let last = last_group::find(&self.topic, &blanks, &|| wait.goes_on(UNCONFIRMED));
            let Some(group) = last.map_err(failed)? else { return Ok(()) };
            self.write(group.id, wait, |send| {
                group.messages.iter().try_for_each(|(shard, message)| send(*shard, message))
            })?;
            if self.markers_arrive(wait)? {
                return Ok(());
            }
        }
    }

    /// Sends each shard a blank and aborts those, which also aborts whatever hangs before them.
    fn abort_blanks(&self, wait: &Wait) -> KafkaResult<()> {
        let keeps_waiting = || wait.goes_on(UNCONFIRMED);
        self.begin()?;
        (0..self.topic.shards.count).try_for_each(|it| self.send(it as i32, &message::blank()))?;
        while !self.flush() && keeps_waiting() {}
        retry(&keeps_waiting, || self.abort())
    }

    /// Commits a group's `messages` and its seals as one transaction.
    fn write(
        &self,
        group: u64,
        wait: &Wait,
        messages: impl Fn(Queue) -> KafkaResult<()>,
    ) -> Result<(), LogError> {
        let keeps_waiting = || wait.goes_on(UNCONFIRMED);
        let failed = |error: KafkaError| self.topic.cannot_write("write to", error);
        let mut backoff = Backoff::default();
        loop {
            let queued = self.queue(group, &messages);
            match queued.and_then(|()| retry(&keeps_waiting, || self.commit())) {
                // If a shard loses the abort, its readers only get some of the same frames twice.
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

    /// Waits until every shard's readers can get past the last transaction. It gives `false` if a marker is
    /// overdue, or if Kafka has not said where the transaction is in some shard.
    fn markers_arrive(&self, wait: &Wait) -> Result<bool, LogError> {
        let TopicLog { brokers, name, shards, .. } = &self.topic;
        let written = self.producer.context().newest.lock().clone();
        if written.values().filter(|it| **it >= 0).count() < shards.count as usize {
            wait.pause(UNCONFIRMED)?;
            return Ok(false);
        }
        let (mut due_since, mut answer_wait) = (Instant::now(), SHORT_WAIT);
        loop {
            // Most markers take a few milliseconds.
            std::thread::sleep(Duration::from_millis(1) + due_since.elapsed() / 4);
            match brokers.offsets(name, written.keys().copied(), Offset::End, answer_wait) {
                Ok(ends) if written.iter().all(|(shard, it)| ends.get(shard) > Some(it)) => break,
                Ok(_) if due_since.elapsed() < MARKER_WAIT => {}
                Ok(_) => {
                    wait.pause("Kafka does not show its readers the end of a transaction")?;
                    tracing::warn!(
                        "the end of a transaction in {name} has not arrived; recovering"
                    );
                    return Ok(false);
                }
                Err(error) => {
                    // Looking for an obstacle also makes librdkafka ask for the leaders again.
                    wait.pause(&self.topic.obstacle().unwrap_or_else(|| error.to_string()))?;
                    (due_since, answer_wait) = (Instant::now(), RETRY_WAIT);
                }
            }
        }
        self.topic.condition.lock().write_problem = None;
        Ok(true)
    }

    /// Begins a transaction, and queues a group in it.
    fn queue(&self, group: u64, messages: impl Fn(Queue) -> KafkaResult<()>) -> KafkaResult<()> {
        self.begin()?;
        let mut seals = vec![Seal { group, messages: 0 }; self.topic.shards.count as usize];
        messages(&mut |shard, message| {
            seals[shard as usize].messages += 1;
            self.send(shard, message)
        })?;
        (0..).zip(seals).try_for_each(|(shard, seal)| self.send(shard, &seal.encode()))
    }

    fn begin(&self) -> KafkaResult<()> {
        self.producer.context().newest.lock().clear();
        self.producer.begin_transaction()
    }

    fn send(&self, shard: i32, message: &[u8]) -> KafkaResult<()> {
        let record = BaseRecord::<(), [u8]>::to(&self.topic.name).payload(message);
        self.producer.send(record.partition(shard)).map_err(|it| it.0)
    }

    /// Says whether every message has had its answer. The producer's own flush sleeps for 100 ms at a time.
    fn flush(&self) -> bool {
        (0..PATIENCE.as_millis()).any(|_| {
            let is_done = self.producer.in_flight_count() == 0;
            if !is_done {
                self.producer.poll(Duration::from_millis(1));
            }
            is_done
        })
    }

    /// After an error it is not known whether the frames are in the log.
    fn commit(&self) -> KafkaResult<()> {
        self.flush();
        self.producer.commit_transaction(PATIENCE)
    }

    fn abort(&self) -> KafkaResult<()> {
        self.flush();
        self.producer.abort_transaction(PATIENCE)
    }
}

/// One wait of a writer for Kafka, which lasts through an outage.
struct Wait<'w> {
    writer: &'w Writer,
    meter: Option<&'w Meter>,
    began: Instant,
    answering_since: Cell<Instant>,
}

impl<'w> Wait<'w> {
    fn begin(writer: &'w Writer, meter: Option<&'w Meter>) -> Self {
        let began = Instant::now();
        Self { writer, meter, began, answering_since: Cell::new(began) }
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
        is_wanted() && self.answering_since.get().elapsed() < STUCK_WAIT
    }

    /// Sleeps before the next try, or gives up because of `cause`.
    fn pause(&self, cause: &str) -> Result<(), LogError> {
        if !self.goes_on(cause) {
            return Err(self.writer.topic.cannot_write("write to", cause));
        }
        std::thread::sleep(PAUSE);
        Ok(())
    }
}

impl TopicLog {
    fn producer(&self) -> Result<BaseProducer<Deliveries>, LogError> {
        let mut config = self.brokers.config.clone();
        config.set("transactional.id", &self.name);
        config.set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string());
        config.set("acks", "all").set("linger.ms", "1").set("retry.backoff.ms", "10");
        // librdkafka then derives it from the transaction's timeout, which it must not exceed.
        config.remove("socket.timeout.ms").set("compression.type", "lz4");
        // The tail is the bound.
        config.set("queue.buffering.max.messages", "0");
        config.set("queue.buffering.max.kbytes", i32::MAX.to_string());
        let shared = self.brokers.context.clone();
        let producer: BaseProducer<_> = config
            .create_with_context(Deliveries { shared, newest: Default::default() })
            .map_err(|error| self.cannot_write("write to", error))?;
        // Asking now saves the first transaction the wait for the topic's leaders.
        let _ = producer.client().fetch_metadata(Some(&self.name), PATIENCE);
        Ok(producer)
    }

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

/// Shuts out the last writer. It gives `false` if Kafka must first end a transaction that was left open.
fn fence(producer: &BaseProducer<Deliveries>) -> KafkaResult<bool> {
    match producer.init_transactions(FENCE_PATIENCE) {
        Err(KafkaError::Transaction(error)) if error.code() == Code::ConcurrentTransactions => {
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}

/// Repeats a call that has only timed out, or may work the next time.
fn retry<T>(keeps_waiting: &dyn Fn() -> bool, call: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
    loop {
        match call() {
            Err(KafkaError::Transaction(error)) if error.is_retriable() && keeps_waiting() => {}
            Err(KafkaError::Flush(_)) if keeps_waiting() => {}
            outcome => return outcome,
        }
    }
}
