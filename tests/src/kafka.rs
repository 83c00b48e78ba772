//! Real Kafka brokers, and topics on them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic};
use rdkafka::admin::{ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tempfile::TempDir;

use crate::{ClosedPort, PATIENCE, Process, Signal, block_on, eventually, repository};

/// A shutdown takes under 4 s, even on a busy machine.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(15);

/// A broker of one test's own, which it may stop. It takes some seconds to start.
pub struct Broker {
    process: Process,
    /// For clients, for the controller, and for clients that log in with SCRAM.
    ports: [ClosedPort; 3],
    command: Command,
    directory: TempDir,
}

impl Broker {
    /// Starts a broker. `settings` is given its address for clients and its controller's, and returns
    /// lines such as `num.partitions=2`.
    pub fn start(settings: impl FnOnce([SocketAddr; 2]) -> Vec<String>) -> Self {
        let ports = [(); 3].map(|()| ClosedPort::any());
        let controller = ports[1].address();
        let settings = settings([ports[0].address(), controller]);
        Self::launch(&[], ports, controller, &settings)
    }

    /// Starts the first of three brokers. It is their controller too, so it must stay up.
    pub fn first_of_three() -> Self {
        Self::member(1, None)
    }

    /// Starts broker 2 or 3 beside the first.
    pub fn add(&self, number: u32) -> Self {
        Self::member(number, Some(self.ports[1].address()))
    }

    fn member(number: u32, controller: Option<SocketAddr>) -> Self {
        let ports = [(); 3].map(|()| ClosedPort::any());
        let role = ["--member".into(), number.to_string(), ports[2].address().port().to_string()];
        let controller = controller.unwrap_or(ports[1].address());
        Self::launch(&role, ports, controller, &[])
    }

    fn launch(
        role: &[String],
        ports: [ClosedPort; 3],
        controller: SocketAddr,
        settings: &[String],
    ) -> Self {
        let directory = TempDir::with_prefix("qstate-kafka-").unwrap();
        let mut command = Command::new(repository().join("scripts/kafka/broker"));
        command.args(role).arg(directory.path());
        command.args([ports[0].address(), controller].map(|it| it.port().to_string()));
        Self { process: run(command.args(settings)), ports, command, directory }
    }

    /// For one of three: its address for the user `qstate`, with the password `qstate-secret`.
    pub fn scram_address(&self) -> SocketAddr {
        self.ports[2].address()
    }

    /// Its address for clients.
    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    /// Creates a topic on it.
    pub fn topic(&self, partitions: i32) -> Topic {
        Topic::on(self.address().to_string(), partitions, &[])
    }

    /// The directory in which it keeps a partition of `topic`.
    pub fn directory_of(&self, topic: &Topic, partition: i32) -> PathBuf {
        self.directory.path().join(format!("data/{}-{partition}", topic.name))
    }

    /// Its process.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Shuts it down. It is killed if that hangs, since Kafka's shutdown is not what is tested.
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        let asked = Instant::now();
        eventually("the broker exits", || {
            !self.process.is_running() || asked.elapsed() > SHUTDOWN_WAIT
        });
        self.process.kill();
    }

    /// Starts it again, with the same addresses and topics.
    pub fn start_again(&mut self) {
        self.process = run(&mut self.command);
    }
}

fn run(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("the broker has started", || {
        assert!(process.is_running(), "the broker has exited");
        process.stderr().contains("Kafka Server started")
    });
    process
}

/// A topic with a name that no other test uses.
pub struct Topic {
    /// The broker's address.
    pub brokers: String,
    /// The topic's name.
    pub name: String,
}

/// A message that was read from a [`Topic`].
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its key.
    pub key: String,
    /// `None` is a tombstone.
    pub value: Option<String>,
}

impl Topic {
    /// Creates one on the broker that all tests share, with settings such as `cleanup.policy`.
    pub fn new(partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::on(crate::service("KAFKA_BROKERS"), partitions, settings)
    }

    /// One that something else has made on that broker, or will.
    pub fn named(name: String) -> Self {
        Self { brokers: crate::service("KAFKA_BROKERS"), name }
    }

    fn on(brokers: String, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self { brokers, name: format!("topic{}", fastrand::u64(..)) };
        topic.create(partitions, settings);
        topic
    }

    /// The settings that name it in a job file's source or sink, with commas between them.
    pub fn settings(&self) -> String {
        format!("type = 'kafka', brokers = '{}', topic = '{}'", self.brokers, self.name)
    }

    /// Creates it again after [`Self::delete`].
    pub fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        block_on(self.admin().create_topics([&topic], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(partitions);
    }

    /// Deletes it.
    pub fn delete(&self) {
        block_on(self.admin().delete_topics(&[&self.name], &options())).unwrap().remove(0).unwrap();
        eventually("the topic is gone", || self.partitions() == 0);
    }

    /// Adds partitions, until it has this many.
    pub fn grow_to(&self, partitions: i32) {
        let change = NewPartitions::new(&self.name, partitions as usize);
        block_on(self.admin().create_partitions([&change], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(partitions);
    }

    /// Replaces all of its settings.
    pub fn configure(&self, settings: &[(&str, &str)]) {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(&self.name));
        change.entries = settings.iter().copied().collect();
        block_on(self.admin().alter_configs([&change], &options())).unwrap().remove(0).unwrap();
    }

    /// Removes a partition's messages before `offset`, as retention does.
    pub fn trim(&self, partition: i32, offset: i64) {
        let offsets = self.list([partition], Offset::Offset(offset));
        let trimmed = block_on(self.admin().delete_records(&offsets, &options())).unwrap();
        trimmed.elements()[0].error().unwrap();
    }

    /// A producer for it, with properties such as `compression.type`.
    pub fn producer(&self, properties: &[(&str, &str)]) -> Producer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        config.extend(properties.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let client: BaseProducer<_> = config.create_with_context(MustArrive).unwrap();
        if config.get("transactional.id").is_some() {
            client.init_transactions(PATIENCE).unwrap();
        }
        Producer { client, topic: self.name.clone() }
    }

    /// Writes each line as a message, and waits until they are there.
    pub fn send_lines(&self, partition: i32, lines: &str) {
        let producer = self.producer(&[]);
        producer.send_lines(partition, lines);
        producer.flush();
    }

    /// All that it has, by partition and offset.
    pub fn read(&self) -> Vec<Stored> {
        let (consumer, mut unfinished) = (self.consumer("reader"), self.partitions());
        consumer.assign(&self.list(0..unfinished, Offset::Beginning)).unwrap();
        let (mut stored, mut ended) = (BTreeMap::new(), vec![false; unfinished as usize]);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        while unfinished > 0 {
            match consumer.poll(PATIENCE).expect("the topic can be read") {
                Ok(message) => {
                    let (partition, offset) = (message.partition(), message.offset());
                    let (key, value) = (message.key().map(text), message.payload().map(text));
                    let key = key.unwrap_or_default();
                    stored.insert((partition, offset), Stored { partition, offset, key, value });
                }
                Err(KafkaError::PartitionEOF(partition)) => {
                    unfinished -=
                        i32::from(!std::mem::replace(&mut ended[partition as usize], true));
                }
                Err(error) => panic!("{error}"),
            }
        }
        stored.into_values().collect()
    }

    /// For each partition, what a consumer group has committed, and where the partition ends.
    pub fn progress(&self, group: &str) -> Vec<(Option<i64>, i64)> {
        let (consumer, all) =
            (self.consumer(group), self.list(0..self.partitions(), Offset::Invalid));
        let committed =
            eventually("the group answers", || consumer.committed_offsets(all.clone(), PATIENCE));
        let progress = committed.elements().into_iter().map(|it| {
            let (_, end) = consumer.fetch_watermarks(&self.name, it.partition(), PATIENCE).unwrap();
            (it.offset().to_raw().filter(|offset| *offset >= 0), end)
        });
        progress.collect()
    }

    /// For each partition, the offset of its first message and the one after its last.
    pub fn offsets(&self) -> Vec<(i64, i64)> {
        let admin = self.admin();
        let of =
            |partition| admin.inner().fetch_watermarks(&self.name, partition, PATIENCE).unwrap();
        (0..self.partitions()).map(of).collect()
    }

    /// How many partitions it has, which is 0 if it does not exist.
    pub fn partitions(&self) -> i32 {
        let metadata = self.admin().inner().fetch_metadata(Some(&self.name), PATIENCE).unwrap();
        metadata.topics()[0].partitions().len() as i32
    }

    /// For each partition, how many replicas it has.
    pub fn replicas(&self) -> Vec<usize> {
        let metadata = self.admin().inner().fetch_metadata(Some(&self.name), PATIENCE).unwrap();
        metadata.topics()[0].partitions().iter().map(|it| it.replicas().len()).collect()
    }

    fn wait_for_leaders(&self, partitions: i32) {
        eventually("the broker knows the partitions", || self.partitions() == partitions);
        let admin = self.admin();
        for partition in 0..partitions {
            let wait = Duration::from_secs(5);
            eventually("it leads them", || {
                admin.inner().fetch_watermarks(&self.name, partition, wait)
            });
        }
    }

    fn list(&self, partitions: impl IntoIterator<Item = i32>, at: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition_offset(&self.name, partition, at).unwrap();
        }
        list
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap()
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

/// Made by [`Topic::producer`].
pub struct Producer {
    client: BaseProducer<MustArrive>,
    topic: String,
}

impl Producer {
    /// Queues a message. No `value` makes a tombstone.
    pub fn send(&self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        let record = BaseRecord { key, payload: value, ..BaseRecord::to(&self.topic) };
        self.client.send(record.partition(partition)).map_err(|(error, _)| error).unwrap();
    }

    /// Queues each line as a message with no key.
    pub fn send_lines(&self, partition: i32, lines: &str) {
        lines.lines().for_each(|line| self.send(partition, None, Some(line.as_bytes())));
    }

    /// Waits until all that is queued has arrived.
    pub fn flush(&self) {
        self.client.flush(PATIENCE).unwrap();
    }

    /// Writes what `send` queues in a transaction, and then commits it or aborts it. The producer
    /// needs a `transactional.id`.
    pub fn transact(&self, commits: bool, send: impl FnOnce()) {
        self.client.begin_transaction().unwrap();
        send();
        self.flush();
        match commits {
            true => self.client.commit_transaction(PATIENCE).unwrap(),
            false => self.client.abort_transaction(PATIENCE).unwrap(),
        }
    }
}

struct MustArrive;

impl ClientContext for MustArrive {}

impl ProducerContext for MustArrive {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult, (): ()) {
        if let Err((error, _)) = outcome {
            assert!(std::thread::panicking(), "a message has not arrived: {error}");
        }
    }
}
