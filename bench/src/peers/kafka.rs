//! Counting a topic's messages exactly once, beside Kafka Streams.

use std::ffi::OsStr;
use std::time::Instant;

use anyhow::Result;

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
    let fill = |messages| {
        crate::topic::fill(&brokers, PARTITIONS, &bumps.path, messages, |it| it.rsplit('"').nth(1))
    };
    let (warm_up, topic) = (fill(few)?, fill(bumps.events)?);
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
