//! The replicas and settings that a log's topic is made with.

use rdkafka::admin::{ConfigResource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::types::RDKafkaErrorCode as Code;

use super::{REQUEST_WAIT, TopicLog, options};
use crate::exec::block_on;
use crate::log::LogError;

pub(super) const SAFE_REPLICAS: usize = 3;
pub(super) const SAFE_IN_SYNC: usize = 2;

/// With any other values, Kafka may drop messages that no checkpoint has.
const RETENTION: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("unclean.leader.election.enable", "false"),
];

/// A managed service may refuse these, and the log also works with Kafka's defaults. The first is
/// for brokers whose own limit is lower. Trimming frees the disk only a segment at a time.
const SIZES: [(&str, &str); 2] = [("max.message.bytes", "1048576"), ("segment.bytes", "268435456")];

impl TopicLog {
    /// Makes it with three replicas, or with fewer if Kafka is meant to have fewer brokers. A topic
    /// keeps its replicas for good, so a broker that is only down must not cost one.
    pub(super) fn create_safely(&self) -> Result<(), LogError> {
        let (mut replicas, mut sizes) = (SAFE_REPLICAS, &SIZES[..]);
        // librdkafka sends the request to the broker that its last metadata named, and waits for that one
        // even if it has since stopped. If this fails, so does the request, which says why.
        let _ = self.brokers.admin.inner().fetch_metadata(None, REQUEST_WAIT / 5);
        loop {
            let factor = TopicReplication::Fixed(replicas as i32);
            let in_sync = if replicas == SAFE_REPLICAS { SAFE_IN_SYNC } else { 1 }.to_string();
            let mut topic = NewTopic::new(&self.name, self.shards.count as i32, factor);
            topic.config = [&RETENTION[..], sizes, &[("min.insync.replicas", &*in_sync)]].concat();
            let created = block_on(self.brokers.admin.create_topics([&topic], &options()));
            let created = created.map_err(|it| self.cannot("create", self.brokers.no_answer(&it)));
            match created?.remove(0) {
                Ok(_) | Err((_, Code::TopicAlreadyExists)) => return Ok(()),
                Err((_, Code::InvalidReplicationFactor)) => replicas = self.fewer_than(replicas)?,
                Err((_, Code::PolicyViolation | Code::InvalidConfig)) if !sizes.is_empty() => {
                    sizes = &[];
                }
                Err((_, code)) => {
                    let settings = topic.config.iter().map(|(name, it)| format!("{name}={it}"));
                    let settings = Vec::from_iter(settings).join(", ");
                    let problem = format!("{code}; it needs {replicas} replicas and {settings}");
                    return Err(self.cannot("create", problem));
                }
            }
        }
    }

    /// How many replicas to ask for, now that Kafka has too few brokers for `refused`.
    ///
    /// Kafka lists only the brokers that are up. That there should be more shows in the replicas of
    /// its other topics, and in those that it wants for transactions, without which no log works.
    fn fewer_than(&self, refused: usize) -> Result<usize, LogError> {
        let metadata = self.brokers.metadata(None, REQUEST_WAIT)?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let of_others = partitions.map(|it| it.replicas().len()).max().unwrap_or(1);
        let of_transactions = metadata.brokers().first().and_then(|broker| {
            let settings = self.settings_of(ResourceSpecifier::Broker(broker.id()))?;
            settings.get("transaction.state.log.replication.factor")?.value.as_ref()?.parse().ok()
        });
        let up = metadata.brokers().len();
        if up.max(of_others).max(of_transactions.unwrap_or(1)).max(1) < refused {
            return Ok(refused - 1);
        }
        let problem = format!(
            "it needs {refused} replicas, and Kafka has only {up} of its brokers up; a Kafka that is \
             meant to have fewer needs a lower transaction.state.log.replication.factor"
        );
        Err(self.cannot("create", problem))
    }

    /// Why acknowledged events could be lost, if they could.
    pub(super) fn unsafe_setting(&self) -> Option<String> {
        let settings = self.settings_of(ResourceSpecifier::Topic(&self.name))?;
        let changed = RETENTION.iter().find_map(|(name, safe)| {
            let value = settings.get(name)?.value.as_ref().filter(|value| value != safe)?;
            Some(format!("{name}={value}, which can lose acknowledged events; set it to {safe}"))
        });
        let problem = changed.or_else(|| {
            let value = settings.get("min.insync.replicas")?.value.as_ref()?;
            let in_sync: usize = value.parse().ok()?;
            (in_sync < SAFE_IN_SYNC).then(|| {
                format!(
                    "min.insync.replicas={in_sync}, so losing a broker can lose acknowledged events; \
                     production needs three replicas and min.insync.replicas=2"
                )
            })
        });
        Some(format!("its log, the topic {}, has {}", self.name, problem?))
    }

    /// It finds no settings if the ACLs hide them.
    fn settings_of(&self, resource: ResourceSpecifier) -> Option<ConfigResource> {
        let described = self.brokers.admin.describe_configs([&resource], &options());
        block_on(described).ok()?.pop()?.ok()
    }
}
