//! The Kafka topics of a Rust job.

use std::path::Path;

use crate::job::spec::{Properties, Role, Topic, kafka};
use crate::text::Invalid;

/// A Kafka topic and how to reach it, for [`Source::kafka`](super::Source::kafka) or
/// [`Sink::kafka`](super::Sink::kafka). The settings are those of a job file.
#[derive(Debug, Clone)]
pub struct Kafka {
    brokers: String,
    topic: String,
    properties: Vec<(String, String)>,
    pub(super) starts_at_latest: bool,
    pub(super) skips_losses: bool,
    pub(super) embeds_key: bool,
}

impl Kafka {
    /// `brokers` is one `host:port`, or several with commas.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            topic: topic.into(),
            properties: Vec::new(),
            starts_at_latest: false,
            skips_losses: false,
            embeds_key: false,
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

    pub(super) fn topic(&self, role: Role) -> Result<Topic, Invalid> {
        let mut properties = Properties::new(role);
        for (name, value) in &self.properties {
            properties.set(name, value, Path::new(""))?;
        }
        let (brokers, name) = (kafka::brokers(&self.brokers)?, kafka::topic_name(&self.topic)?);
        Ok(Topic { brokers, name, properties })
    }
}
