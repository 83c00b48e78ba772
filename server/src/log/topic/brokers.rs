//! The brokers that hold a cluster's logs: how they are reached, and why they do not answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::job::Properties;
use crate::log::LogError;
use crate::text::{Invalid, excerpt, printable};

/// The prefixes of the properties that say how to reach a broker. The rest say how to write and
/// read, and the log's guarantees depend on its own values for those.
const CONNECTION_PROPERTIES: &[&str] = &[
    "broker.address.",
    "client.",
    "connections.",
    "enable.ssl.",
    "metadata.max.age.",
    "metadata.recovery.",
    "reconnect.",
    "retry.backoff.",
    "sasl.",
    "security.",
    "socket.",
    "ssl.",
    "topic.metadata.refresh.",
];

/// Passes on what librdkafka has to say. All of a node's clients share one.
#[derive(Clone, Default)]
pub(super) struct Context {
    secrets: Arc<[String]>,
    /// Why a connection last failed, unless a question has been answered since.
    failure: Arc<Mutex<Option<String>>>,
}

impl Context {
    fn shown(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "[hidden]");
        printable(&excerpt(&self.secrets.iter().fold(text.to_owned(), hide), 400))
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        crate::kafka::warn(&self.shown(line));
    }

    /// One that matters is also logged, or fails a call. Most only tell of a partition's end.
    fn error(&self, error: KafkaError, reason: &str) {
        use Code::{Authentication, BrokerTransportFailure, Resolve, SSL};
        if let KafkaError::Global(Authentication | BrokerTransportFailure | Resolve | SSL) = error {
            *self.failure.lock() = Some(self.shown(reason));
        }
    }
}

impl ConsumerContext for Context {}

/// One for each shard, by its Kafka partition.
pub(super) type Offsets = BTreeMap<i32, i64>;

/// A writer's own context.
pub(super) struct Deliveries {
    pub shared: Context,
    /// Those of the last messages that Kafka has taken of the latest transaction. A negative one is not known.
    pub newest: Mutex<Offsets>,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.shared.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.shared.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    /// A message that is not delivered fails its transaction.
    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Ok(message) = result {
            note_offset(&mut self.newest.lock(), message.partition(), message.offset());
        }
    }
}

/// A batch that Kafka already had may come with no offset. librdkafka then numbers its messages from -1, so
/// those after the first look right and are not.
pub(super) fn note_offset(newest: &mut Offsets, shard: i32, offset: i64) {
    let noted = newest.entry(shard).or_default();
    if *noted >= 0 {
        *noted = offset;
    }
}

pub struct Brokers {
    /// What every client starts from.
    pub(super) config: ClientConfig,
    /// The same for the feeds' consumers, which are many. A standby's is connected before a take-over.
    pub(super) feed_config: ClientConfig,
    pub(super) context: Context,
    pub(super) admin: AdminClient<Context>,
    /// It fetches nothing, so its questions never wait behind a long poll.
    lookups: BaseConsumer<Context>,
}

impl Brokers {
    /// It connects in the background. `properties` are librdkafka's, for every client.
    pub fn new(addresses: &[String], properties: &[(String, String)]) -> Result<Self, Invalid> {
        crate::kafka::prepare_openssl();
        let mut config = connection_settings(properties)?;
        config.set("bootstrap.servers", addresses.join(","));
        config.set("allow.auto.create.topics", "false");
        let secrets = properties.iter().filter(|it| Properties::is_secret(&it.0));
        let secrets = secrets.map(|it| it.1.clone()).filter(|it| !it.is_empty()).collect();
        let context = Context { secrets, ..Context::default() };
        let refused = |error: KafkaError| {
            format!("cannot make a Kafka client: {}", context.shown(&error.to_string()))
        };
        let admin = config.create_with_context(context.clone()).map_err(refused)?;
        let mut committed = config.clone();
        committed.set("isolation.level", "read_committed");
        let lookups = committed.create_with_context(context.clone()).map_err(refused)?;
        let mut feed_config = config.clone();
        // While no broker is up, a consumer tries again after half of the first pause, and never backs off.
        if !properties.iter().any(|(name, _)| name.starts_with("reconnect.")) {
            feed_config.set("reconnect.backoff.ms", "200");
        }
        Ok(Self { config, feed_config, context, admin, lookups })
    }

    /// The brokers that are up, and one topic or all. It blocks.
    pub(super) fn metadata(
        &self,
        topic: Option<&str>,
        wait: Duration,
    ) -> Result<Metadata, LogError> {
        self.ask(|| self.lookups.fetch_metadata(topic, wait))
            .map_err(|error| self.no_answer(&error))
    }

    /// The offset past a partition's committed messages. It blocks.
    pub(super) fn end_of(&self, topic: &str, partition: u32, wait: Duration) -> KafkaResult<i64> {
        Ok(self.ask(|| self.lookups.fetch_watermarks(topic, partition as i32, wait))?.1)
    }

    /// Where some Kafka partitions begin, or where their committed messages end. It blocks.
    pub(super) fn offsets(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        which: Offset,
        wait: Duration,
    ) -> KafkaResult<Offsets> {
        let mut asked = TopicPartitionList::new();
        partitions.into_iter().try_for_each(|it| asked.add_partition_offset(topic, it, which))?;
        let found = self.ask(|| self.lookups.offsets_for_times(asked, wait))?;
        let found = found.elements().into_iter().map(|it| {
            it.error().map(|()| (it.partition(), it.offset().to_raw().unwrap_or(0).max(0)))
        });
        found.collect()
    }

    fn ask<T>(&self, question: impl FnOnce() -> KafkaResult<T>) -> KafkaResult<T> {
        // Nothing else serves this client's queue of errors.
        while self.lookups.poll(Duration::ZERO).is_some() {}
        question().inspect(|_| *self.context.failure.lock() = None)
    }

    /// Words the `error` of a request that got no answer. That only ever says that it timed out, so
    /// a connection's failure, such as a wrong password, is shown in its place. It blocks briefly.
    pub(super) fn no_answer(&self, error: &KafkaError) -> LogError {
        while self.lookups.poll(Duration::from_millis(10)).is_some() {}
        let failure = self.context.failure.lock().clone().unwrap_or_else(|| error.to_string());
        LogError::Unavailable(format!("no answer from Kafka: {failure}"))
    }
}

/// An error names a property and never its value, which may be a secret.
fn connection_settings(properties: &[(String, String)]) -> Result<ClientConfig, Invalid> {
    let mut config = Properties::common_settings();
    config.set_log_level(RDKafkaLogLevel::Warning).set("socket.nagle.disable", "true");
    // librdkafka refuses a longest pause that is shorter than the first.
    if properties.iter().any(|(name, _)| name == "reconnect.backoff.ms") {
        config.remove("reconnect.backoff.max.ms");
    } else {
        // A new client waits half of the first pause before it connects to a broker that it has just heard of.
        config.set("reconnect.backoff.ms", "20").set("reconnect.backoff.max.ms", "500");
    }
    for (name, value) in properties {
        if ClientConfig::new().set(name, value).create_native_config().is_err() {
            let problem = format!("the Kafka property '{name}' is unknown, or has a wrong value");
            return Err(problem.into());
        }
        if CONNECTION_PROPERTIES.iter().any(|start| name.starts_with(start)) {
            config.set(name, value);
        } else {
            tracing::warn!("the Kafka property '{name}' is not used: the log has its own value");
        }
    }
    Properties::check_mechanism(&config)?;
    Properties::check_protocol(properties.iter().map(|(name, _)| name))?;
    Ok(config)
}
