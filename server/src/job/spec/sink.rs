//! Where a state's changes are sent.

use std::path::PathBuf;

use redis::IntoConnectionInfo;

use super::Written;
use super::kafka::Topic;
use crate::access::Access;
use crate::endpoint::Endpoint;
use crate::text::{Invalid, printable};
use crate::time::{Millis, SECOND};

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
    /// A URL, which may hold a password and so is never shown.
    Redis(String),
    Kafka(Topic),
    Webhook(Endpoint),
}

impl Destination {
    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        match self {
            Self::Stdout => Ok(()),
            Self::File(path) => access.check_path(path),
            Self::Kafka(topic) => topic.check_access(access),
            Self::Webhook(webhook) => webhook.check_access(access),
            Self::Redis(url) => access.check_host(&redis_host(url)),
        }
    }

    /// Where it is, fit to be shown: it has no user or password.
    pub fn address(&self) -> String {
        match self {
            Self::Stdout => "stdout".to_owned(),
            Self::File(path) => printable(&path.to_string_lossy()),
            Self::Webhook(webhook) => webhook.address(),
            Self::Redis(url) => format!("redis://{}", redis_host(url)),
            Self::Kafka(topic) => format!("kafka://{}/{}", topic.brokers.join(","), topic.name),
        }
    }
}

/// The `host:port` of a URL that has been checked.
fn redis_host(url: &str) -> String {
    let Some(url) = redis::parse_redis_url(url) else { return String::new() };
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(6379))
}

#[derive(Debug, Clone)]
pub struct SinkSpec {
    pub destination: Destination,
    /// A window is sent only once it is final, and not when it completes or changes.
    pub only_final: bool,
    /// Without windows, a key that changes is sent at most this often.
    pub every: Millis,
    /// Only what meets this condition is sent.
    pub when: Option<Written>,
}

impl SinkSpec {
    pub fn new(destination: Destination) -> Self {
        Self { destination, only_final: false, every: SECOND, when: None }
    }

    /// The sink's `type`.
    pub fn kind(&self) -> &'static str {
        match self.destination {
            Destination::Stdout => "stdout",
            Destination::File(_) => "file",
            Destination::Redis(_) => "redis",
            Destination::Kafka(_) => "kafka",
            Destination::Webhook(_) => "webhook",
        }
    }
}

/// Refuses what the client cannot use, and what it would ignore. The URL is not repeated, as it may
/// hold a password.
pub fn check_redis_url(url: &str) -> Result<(), Invalid> {
    let refuse = |why: &str| {
        Err(format!("a Redis sink's url must be like \"redis://user:password@host:6379/0\"{why}")
            .into())
    };
    if url.starts_with("rediss://") {
        return refuse(", as the sink does not use TLS");
    }
    let Some(url) = redis::parse_redis_url(url).filter(|_| url.starts_with("redis://")) else {
        return refuse("");
    };
    let database = url.path().trim_matches('/');
    if !database.is_empty() && database.parse::<u32>().is_err() {
        return refuse(", with a database's number or nothing after the host");
    }
    if url.fragment().is_some() || url.query_pairs().any(|(name, _)| name != "protocol") {
        return refuse(", with no '#' and no parameter but 'protocol'; percent-encode a password");
    }
    if url.port() == Some(0) {
        return refuse(", with a port from 1 on");
    }
    url.into_connection_info().map(drop).or_else(|error| refuse(&format!(": {error}")))
}
