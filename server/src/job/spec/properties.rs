//! The librdkafka properties that a job sets, and those that qstate sets for it.
//!
//! Only the ones listed here are taken. librdkafka has others that load libraries, run commands and
//! call web services, and a new version may add more.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::access::{Access, SHARED_VARIABLES};
use crate::text::{self, Invalid, Quoted};

const GROUP: &str = "group.id";
/// One property's two names.
const MECHANISM: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

const SECRETS: &[&str] =
    &["sasl.password", "ssl.key.password", "ssl.key.pem", "ssl.keystore.password"];
const FILES: &[&str] = &[
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];
const FOR_BOTH: &[&str] = &[
    "broker.address.family",
    "broker.address.ttl",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "enable.ssl.certificate.verification",
    "message.max.bytes",
    "metadata.max.age.ms",
    "receive.message.max.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.sigalgs.list",
    "topic.metadata.refresh.interval.ms",
];
const FOR_CONSUMERS: &[&str] = &[
    GROUP,
    "check.crcs",
    "fetch.error.backoff.ms",
    "fetch.max.bytes",
    "fetch.message.max.bytes",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "max.partition.fetch.bytes",
    "queued.max.messages.kbytes",
    "queued.min.messages",
];
const FOR_PRODUCERS: &[&str] = &[
    "allow.auto.create.topics",
    "batch.num.messages",
    "batch.size",
    "compression.codec",
    "compression.level",
    "compression.type",
    "linger.ms",
    "request.timeout.ms",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Consumer,
    Producer,
}

impl Role {
    fn own_names(self) -> &'static [&'static str] {
        match self {
            Self::Consumer => FOR_CONSUMERS,
            Self::Producer => FOR_PRODUCERS,
        }
    }

    /// What a job gets unless it says otherwise.
    fn defaults(self) -> &'static [(&'static str, &'static str)] {
        match self {
            // A small queue that is topped up at once is as fast as librdkafka's 64 MiB.
            Self::Consumer => &[
                ("queued.max.messages.kbytes", "4096"),
                ("fetch.queue.backoff.ms", "5"),
                ("fetch.wait.max.ms", "100"),
                ("check.crcs", "true"),
            ],
            // Only the broker knows how large a message may be.
            Self::Producer => &[("message.max.bytes", "1000000000")],
        }
    }

    /// What the promises rest on: a name, its value, and why.
    fn fixed(self) -> &'static [(&'static str, &'static str, &'static str)] {
        match self {
            Self::Consumer => &[
                ("isolation.level", "read_committed", "aborted messages must not count"),
                ("auto.offset.reset", "error", "use 'start' and 'on_data_loss' in [source]"),
                ("enable.auto.commit", "false", "progress is committed only once it is durable"),
                ("enable.partition.eof", "true", "a partition may end in a transaction's marker"),
            ],
            Self::Producer => &[
                ("acks", "all", "a message must outlast its broker"),
                ("enable.idempotence", "true", "a retry must not change the order"),
                ("message.timeout.ms", "0", "a message is sent until it arrives"),
                ("queue.buffering.max.messages", "0", "the outbox is the bound"),
            ],
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
enum Value {
    Text(String),
    File(PathBuf),
    /// The name of an environment variable.
    Variable(String),
}

/// It holds no secret, only the names of the variables that do.
#[derive(Debug, Clone, PartialEq)]
pub struct Properties {
    pub role: Role,
    given: BTreeMap<String, Value>,
}

impl Properties {
    pub fn new(role: Role) -> Self {
        Self { role, given: BTreeMap::new() }
    }

    /// A `value` of `${NAME}` stands for that variable. Relative paths start from `directory`.
    pub fn set(&mut self, name: &str, value: &str, directory: &Path) -> Result<(), Invalid> {
        if let Some((_, fixed, why)) = self.role.fixed().iter().find(|(it, ..)| *it == name) {
            let refusal = || format!("the property '{name}' is always \"{fixed}\": {why}").into();
            return (value == *fixed).then_some(()).ok_or_else(refusal);
        }
        let known = [SECRETS, FILES, FOR_BOTH, self.role.own_names()].concat();
        if !known.contains(&name) {
            let nearest = text::nearest(name, known).map(|it| format!("; the nearest is '{it}'"));
            let nearest = nearest.unwrap_or_default();
            return Err(format!("the property {} cannot be set here{nearest}", Quoted(name)).into());
        }
        let value = match variable(value) {
            Some(_) if FILES.contains(&name) || name == GROUP => {
                let why = format!("the property '{name}' cannot come from the environment");
                return Err(why.into());
            }
            Some(variable) => Value::Variable(variable.to_owned()),
            None if SECRETS.contains(&name) => {
                return Err(Invalid(format!(
                    "the property '{name}' is a secret, and a job is stored as it is written; name \
                     an environment variable of the node, as in \"${{{SHARED_VARIABLES}KAFKA}}\""
                )));
            }
            None => {
                check_value(name, value)?;
                match FILES.contains(&name) {
                    true => Value::File(directory.join(value)),
                    false => Value::Text(value.to_owned()),
                }
            }
        };
        self.given.insert(name.to_owned(), value);
        Ok(())
    }

    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        self.given.values().try_for_each(|value| match value {
            Value::File(path) => access.check_path(path),
            Value::Variable(name) => access.check_variable(name),
            Value::Text(_) => Ok(()),
        })
    }

    /// The consumer group that is told of the job's progress, if the job names one.
    pub fn group(&self) -> Option<&str> {
        if let Some(Value::Text(group)) = self.given.get(GROUP) { Some(group) } else { None }
    }

    /// A client's settings, and the values in them that came from the environment.
    pub fn resolve(&self) -> Result<(ClientConfig, Vec<String>), Invalid> {
        let (mut config, mut secrets) = (Self::common_settings(), Vec::new());
        let fixed = self.role.fixed().iter().map(|(name, value, _)| (*name, *value));
        for (name, value) in self.role.defaults().iter().copied().chain(fixed) {
            config.set(name, value);
        }
        // Only the client that commits is told of the group.
        for (name, value) in self.given.iter().filter(|(name, _)| *name != GROUP) {
            let text = match value {
                Value::Text(text) => text.clone(),
                Value::File(path) => path.to_string_lossy().into_owned(),
                Value::Variable(variable) => {
                    let problem = |what| format!("the node's variable {variable} {what} '{name}'");
                    let secret = std::env::var(variable).ok().filter(|it| !it.is_empty());
                    let secret = secret.ok_or_else(|| problem("is not set, and is needed for"))?;
                    check_value(name, &secret).map_err(|_| problem("has no valid value for"))?;
                    secrets.push(secret.clone());
                    secret
                }
            };
            config.set(name, text);
        }
        Self::check_mechanism(&config).map(|()| (config, secrets))
    }

    /// What every client starts from, a cluster's own too.
    pub fn common_settings() -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "qstate").set("socket.keepalive.enable", "true");
        config.set("reconnect.backoff.max.ms", "2000");
        // A package's OpenSSL looks only where the system that built it keeps its authorities.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) {
            config.set("ssl.ca.location", "probe");
        }
        config
    }

    pub fn is_secret(name: &str) -> bool {
        SECRETS.contains(&name)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.given.keys()
    }

    /// librdkafka's default is Kerberos, and its advice is to compile it again.
    pub fn check_mechanism(config: &ClientConfig) -> Result<(), Invalid> {
        let protocol = config.get("security.protocol").unwrap_or_default().to_ascii_lowercase();
        let mechanism = MECHANISM.iter().find_map(|name| config.get(name)).unwrap_or_default();
        if protocol.starts_with("sasl") && !MECHANISMS.contains(&mechanism) {
            return Err(needs_mechanism().into());
        }
        Ok(())
    }

    /// Without `security.protocol`, librdkafka ignores a login and TLS, and sends all in the clear.
    pub fn check_protocol<'n>(
        mut names: impl Iterator<Item = &'n String> + Clone,
    ) -> Result<(), Invalid> {
        let has_protocol = names.clone().any(|name| name == "security.protocol");
        match names.find(|name| name.starts_with("sasl.") || name.starts_with("ssl.")) {
            Some(name) if !has_protocol => Err(Invalid(format!(
                "the property '{name}' does nothing without 'security.protocol'; set that to \
                 SASL_SSL, SSL or SASL_PLAINTEXT"
            ))),
            _ => Ok(()),
        }
    }
}

fn variable(value: &str) -> Option<&str> {
    let name = value.strip_prefix("${")?.strip_suffix('}')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some(name)
}

fn needs_mechanism() -> String {
    format!("the property 'sasl.mechanism' must be one of {}", MECHANISMS.join(", "))
}

fn check_value(name: &str, value: &str) -> Result<(), Invalid> {
    // librdkafka takes any text here, and with OAUTHBEARER waits for a token that never comes.
    if MECHANISM.contains(&name) && !MECHANISMS.contains(&value) {
        return Err(needs_mechanism().into());
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) if !value.is_empty() => Ok(()),
        Err(KafkaError::ClientConfig(_, problem, ..)) => {
            Err(text::excerpt(problem.trim(), 300).into())
        }
        _ => Err(format!("the property '{name}' is empty, or holds a zero byte").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafka_knows_every_property_that_is_listed() {
        for role in [Role::Consumer, Role::Producer] {
            let config = Properties::new(role).resolve().unwrap().0;
            assert!(config.create_native_config().is_ok(), "{config:?}");
            for name in [SECRETS, FILES, FOR_BOTH, role.own_names()].concat() {
                let value = if MECHANISM.contains(&name) { MECHANISMS[0] } else { "1" };
                let problem = check_value(name, value).err().map(String::from).unwrap_or_default();
                assert!(!problem.contains("No such"), "{problem}");
            }
        }
        assert!(check_value("no.such", "1").unwrap_err().0.contains("No such"));
    }
}
