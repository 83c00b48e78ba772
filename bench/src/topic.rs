//! Kafka topics of generated events.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

/// Makes a topic of the first lines of a file, and returns its name.
pub fn fill(
    brokers: &str,
    partitions: i32,
    path: &Path,
    messages: usize,
    key_of: fn(&str) -> Option<&str>,
) -> Result<String> {
    let (name, mut config) = (format!("events{}", fastrand::u64(..)), ClientConfig::new());
    config.set("bootstrap.servers", brokers);
    let (admin, topic): (AdminClient<_>, _) =
        (config.create()?, NewTopic::new(&name, partitions, TopicReplication::Fixed(1)));
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime
        .block_on(admin.create_topics([&topic], &AdminOptions::new()))?
        .remove(0)
        .map_err(|it| anyhow!("{it:?}"))?;

    config.set("enable.idempotence", "true").set("compression.type", "lz4").set("linger.ms", "50");
    let producer: BaseProducer = config
        .set("queue.buffering.max.messages", "0")
        .set("delivery.report.only.error", "true")
        .create()?;
    for (number, line) in BufReader::new(File::open(path)?).lines().take(messages).enumerate() {
        let line = line?;
        let key = key_of(&line).context("an event has no key")?;
        producer.send(BaseRecord::to(&name).key(key).payload(&line)).map_err(|it| it.0)?;
        if number % 1_000_000 == 999_999 {
            producer.flush(Duration::from_secs(60))?;
        }
    }
    producer.flush(Duration::from_secs(60))?;
    let end = |partition| {
        Ok(producer.client().fetch_watermarks(&name, partition, Duration::from_secs(10))?.1)
    };
    ensure!(
        (0..partitions).map(end).sum::<Result<i64>>()? == messages as i64,
        "messages were lost"
    );
    Ok(name)
}
