//! Counting a topic's messages exactly once, beside Kafka Streams.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::board::{Board, Score, Unit};
use super::digest::Digest;
use super::systems::jvm::Jvm;
use crate::data::{Bumps, Keys};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::{Settings, provided, scratch_dir, threads};

const MESSAGES: usize = 20_000_000;
const WARM_UP_MESSAGES: usize = 2_000_000;
const PARTITIONS: i32 = 4;

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let (brokers, bumps) = (
        provided("KAFKA_BROKERS")?,
        Bumps::uniform(settings.scaled(MESSAGES), Keys::THREE_CHARACTERS)?,
    );
    let few = settings.scaled(WARM_UP_MESSAGES);
    let (warm_up, topic) = (fill(&brokers, &bumps, few)?, fill(&brokers, &bumps, bumps.events)?);
    let truth = Digest::of_truth(&bumps);
    let scores = take_turns(settings.runs, 2, |turn| {
        if turn == 0 {
            return count(settings, &brokers, &topic, bumps.events, truth);
        }
        let (directory, numbers) =
            (scratch_dir()?, [threads(), few, bumps.events].map(|it| it.to_string()));
        let words = [
            &brokers,
            &numbers[0],
            &*directory.path().to_string_lossy(),
            &warm_up,
            &numbers[1],
            &topic,
            &numbers[2],
        ]
        .map(str::to_owned);
        Jvm::start("STREAMS_CLASSPATH", "1g", &words.each_ref().map(OsStr::new))?
            .rate(bumps.events, truth)
    })?;
    board.add(
        "Count a Kafka topic",
        Unit::PerSecond("events"),
        &scores[0],
        &[("Kafka Streams", &scores[1], 4.0)],
    );
    Ok(())
}

fn count(
    settings: &Settings,
    brokers: &str,
    topic: &str,
    messages: usize,
    truth: Digest,
) -> Result<Score> {
    let server = Server::start(&settings.server()?, &[])?;
    let began = Instant::now();
    server.block_on(server.client.submit(&format!(
        "name = 'bumps'\nsource = {{ type = 'kafka', brokers = '{brokers}', topic = '{topic}' }}\n\
         state = [{{ name = 'itemCounts', key = 'itemId', value = 'count(*)' }}]"
    )))?;
    server.wait_until("bumps", |report| report.events.received >= messages as u64)?;
    let score =
        Score { figure: messages as f64 / began.elapsed().as_secs_f64(), usage: server.usage()? };
    Digest::of_counts(&server)?.check(truth).map(|()| score)
}

/// Makes a topic of the first events, each with its item as the key, and returns its name.
fn fill(brokers: &str, bumps: &Bumps, messages: usize) -> Result<String> {
    let (name, mut config) = (format!("bumps{}", fastrand::u64(..)), ClientConfig::new());
    config.set("bootstrap.servers", brokers);
    let (admin, topic): (AdminClient<_>, _) =
        (config.create()?, NewTopic::new(&name, PARTITIONS, TopicReplication::Fixed(1)));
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
    for (number, line) in
        BufReader::new(File::open(&bumps.path)?).lines().take(messages).enumerate()
    {
        let line = line?;
        let item = line.rsplit('"').nth(1).context("an event has no item")?;
        producer.send(BaseRecord::to(&name).key(item).payload(&line)).map_err(|it| it.0)?;
        if number % 1_000_000 == 999_999 {
            producer.flush(Duration::from_secs(60))?;
        }
    }
    producer.flush(Duration::from_secs(60))?;
    let end = |partition| {
        Ok(producer.client().fetch_watermarks(&name, partition, Duration::from_secs(10))?.1)
    };
    ensure!(
        (0..PARTITIONS).map(end).sum::<Result<i64>>()? == messages as i64,
        "messages were lost"
    );
    Ok(name)
}
