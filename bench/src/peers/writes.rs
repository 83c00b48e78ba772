//! Durable writes beside Valkey: one at a time, and many while a reader is timed.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use qstate_client::QueryableStateClient;

use super::board::{Board, Score, Unit};
use super::latency;
use super::reads::{KEYS, LENGTH, Pair, SHORT_RUNS, events, increment};
use super::systems::valkey::Resp;
use crate::samples::take_turns;
use crate::settings::Settings;
use crate::table::Target;

const POSTS_PER_SECOND: u32 = 500;
/// Together 200,000 events a second.
const BATCHES_PER_SECOND: u32 = 200;
const BATCH: usize = 1000;

/// A sender with a connection of its own.
struct Writer<'p> {
    /// Valkey's, or else qstate's.
    address: Result<&'p str, &'p str>,
    names: &'p [String],
    words: &'p [Vec<u8>],
}

impl<'p> Writer<'p> {
    fn to(pair: &'p Pair, is_valkey: bool) -> Self {
        let address =
            if is_valkey { Ok(&*pair.valkey.address) } else { Err(&*pair.server.address) };
        Self { address, names: &pair.names, words: &pair.words }
    }

    /// Sends batches of `size` events, and notes each in `added`. Returns their p50 and p99.
    fn send(
        &self,
        size: usize,
        per_second: u32,
        length: Duration,
        added: &mut [u64],
    ) -> Result<[f64; 2]> {
        let mut random = Rng::new();
        let mut batch = || {
            let keys = Vec::from_iter((0..size).map(|_| random.usize(..KEYS.len)));
            keys.iter().for_each(|key| added[*key] += 1);
            keys
        };
        match self.address {
            Ok(valkey) => {
                let mut connection = Resp::connect(valkey)?;
                latency::at_rate(per_second, length, || {
                    increment(&mut connection, self.words, &batch())
                })
            }
            Err(qstate) => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let client = runtime.block_on(QueryableStateClient::connect(qstate))?;
                let post = || {
                    Ok(runtime
                        .block_on(client.ingest("bumps", events(self.names, &batch())))
                        .map(drop)?)
                };
                latency::at_rate(per_second, length, post)
            }
        }
    }
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let (pair, length) = (Pair::start(settings)?, settings.scaled_time(LENGTH));
    let mut added = [(); 2].map(|()| vec![0; KEYS.len]);
    let mut slowest_batch = [0.0; 2];
    let scores = take_turns(SHORT_RUNS * settings.runs, 2, |turn| {
        let (writer, added) = (Writer::to(&pair, turn == 1), &mut added[turn]);
        thread::scope(|scope| {
            let writing = scope.spawn(|| writer.send(BATCH, BATCHES_PER_SECOND, length, added));
            let [_, p99] =
                pair.single_reads(turn == 1, length, |key, count| count >= Pair::count_of(key))?;
            let [median_micros, _] =
                writing.join().map_err(|_| anyhow!("the writer panicked"))??;
            slowest_batch[turn] = median_micros.max(slowest_batch[turn]);
            Ok(p99)
        })
    })?;
    board.add(
        "Read p99 under 200,000 events a second",
        Unit::Time("µs"),
        &scores[0],
        &[("Valkey", &scores[1], 1.0)],
    );
    // A call is timed from when it was due, so a server that falls behind shows here.
    for (by, micros) in ["qstate", "Valkey"].into_iter().zip(slowest_batch) {
        let name = format!("{by} keeps up with 200,000 events a second, a batch's p50 µs");
        board.table.check(name, micros, Target::Under(1e6 / f64::from(BATCHES_PER_SECOND)));
    }

    let scores = take_turns(SHORT_RUNS * settings.runs, 2, |turn| {
        let post =
            || Writer::to(&pair, turn == 1).send(1, POSTS_PER_SECOND, length, &mut added[turn]);
        let ([figure, _], usage) = pair.metered(turn == 1, post)?;
        Ok(Score { figure, usage })
    })?;
    board.add(
        "One durable event, p50",
        Unit::Time("µs"),
        &scores[0],
        &[("Valkey", &scores[1], 1.0 / 1.5)],
    );

    let ours = pair.server.block_on(pair.state.get_many(&pair.names))?;
    let mut connection = Resp::connect(&pair.valkey.address)?;
    connection.queue("MGET", pair.words.iter().map(Vec::as_slice))?;
    connection.send()?;
    for (key, ours) in ours.into_iter().enumerate() {
        let counts = [ours.context("a key is missing")?, connection.count()?];
        ensure!(
            counts == added.each_ref().map(|it| Pair::count_of(key) + it[key]),
            "a count is wrong"
        );
    }
    Ok(())
}
