//! The Kafka topics of a Rust job.

use std::path::{Path, PathBuf};

use crate::endpoint::Endpoint;
use crate::job::spec::{KafkaSource, Properties, Role, Topic, kafka};
use crate::text::Invalid;

/// A Kafka topic and how to reach it, for [`Source::kafka`](super::Source::kafka) or
/// [`Sink::kafka`](super::Sink::kafka). The settings are those of a job file.
#[derive(Debug, Clone)]
pub struct Kafka {
    brokers: String,
    topics: Vec<String>,
    properties: Vec<(String, String)>,
    registry: Option<Registry>,
    starts_at_latest: bool,
    skips_losses: bool,
    pub(super) embeds_key: bool,
    pub(super) embeds_metadata: bool,
}

impl Kafka {
    /// `brokers` is one `host:port`, or several with commas.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            topics: vec![topic.into()],
            properties: Vec::new(),
            starts_at_latest: false,
            skips_losses: false,
            embeds_key: false,
            embeds_metadata: false,
            registry: None,
        }
    }

    /// Sets a property of librdkafka. A value of `${NAME}` is read from that environment variable,
    /// as a secret must be.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((name.into(), value.into()));
        self
    }

    /// As a source, a new job leaves out the messages that are already there.
    pub fn start_at_latest(self) -> Self {
        Self { starts_at_latest: true, ..self }
    }

    /// As a source, the job goes on when messages are gone before it has read them, or the topic is
    /// made anew. By default it fails.
    pub fn skip_data_loss(self) -> Self {
        Self { skips_losses: true, ..self }
    }

    /// As a source, each record gets the member `_key`: the message's key as text, or null.
    pub fn with_key(self) -> Self {
        Self { embeds_key: true, ..self }
    }

    /// As a source, each record gets the member `_kafka`, with the message's `key`, `topic`, `partition`,
    /// `offset`, `timestamp` and `headers`.
    pub fn with_metadata(self) -> Self {
        Self { embeds_metadata: true, ..self }
    }

    /// As a source, it reads this topic too.
    pub fn and_topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// As a source, its messages name their schemas in this registry.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    pub(super) fn into_source(self) -> Result<KafkaSource, Invalid> {
        let topics = self.topics(Role::Consumer)?;
        let Self { starts_at_latest, skips_losses, registry, .. } = self;
        let registry = registry.map(|it| it.0.map(Box::new)).transpose()?;
        Ok(KafkaSource { topics, registry, starts_at_latest, skips_losses })
    }

    pub(super) fn into_sink(self) -> Result<Topic, Invalid> {
        let [topic] =
            self.topics(Role::Producer)?.try_into().map_err(|_| "a sink has one topic")?;
        Ok(topic)
    }

    fn topics(&self, role: Role) -> Result<Vec<Topic>, Invalid> {
        let mut properties = Properties::new(role);
        for (name, value) in &self.properties {
            properties.set(name, value, Path::new(""))?;
        }
        let (brokers, names) =
            (kafka::brokers(&self.brokers)?, self.topics.iter().map(String::as_str));
        let topic = |name| Topic { brokers: brokers.clone(), name, properties: properties.clone() };
        Ok(kafka::topic_names(names.collect())?.into_iter().map(topic).collect())
    }
}

/// A schema registry with Confluent's API, for [`Kafka::registry`].
#[derive(Debug, Clone)]
pub struct Registry(Result<Endpoint, Invalid>);

impl Registry {
    /// At a URL such as `https://registry.example:8081`.
    pub fn new(url: &str) -> Self {
        Self(Endpoint::registry(url))
    }

    /// The password is `${NAME}`, which stands for that environment variable.
    pub fn login(self, user: &str, password: &str) -> Self {
        Self(self.0.and_then(|mut it| it.log_in(user, password).map(|()| it)))
    }

    /// Sends this header with each request. Its value may hold `${NAME}` too.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.and_then(|mut it| it.add_header(name, value).map(|()| it)))
    }

    /// Trusts only the authorities in this PEM file.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        if let Ok(endpoint) = &mut self.0 {
            endpoint.ca = Some(path.into());
        }
        self
    }
}
