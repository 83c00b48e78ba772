//! Reads of counts that do not change, beside Valkey. Every answer is checked.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use qstate_client::State;

use super::board::{Board, Score, Unit};
use super::latency;
use super::systems::valkey::{Resp, Valkey, free_address};
use crate::data::{Keys, SEED};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::Settings;
use crate::usage::Usage;

pub const KEYS: Keys = Keys::THREE_CHARACTERS;
pub const LENGTH: Duration = Duration::from_secs(3);
/// They take seconds and vary much, so there are this many for each run of other work.
pub const SHORT_RUNS: u32 = 3;
pub const READS_PER_SECOND: u32 = 2000;
const PIPELINE: usize = 64;
const MULTI_GET: usize = 100;

/// qstate and Valkey with the same counts: that of a key is [`Self::count_of`] its number.
pub struct Pair {
    pub server: Server,
    pub valkey: Valkey,
    pub state: State<u64>,
    /// By key number: its name, and that as the Redis protocol has it.
    pub names: Vec<String>,
    pub words: Vec<Vec<u8>>,
    resp: String,
}

impl Pair {
    pub fn start(settings: &Settings) -> Result<Self> {
        let resp = free_address()?;
        let (server, valkey) =
            (Server::start(&settings.server()?, &["--resp", &resp])?, Valkey::start()?);
        let names = Vec::from_iter((0..KEYS.len).map(KEYS.name));
        let words =
            Vec::from_iter(names.iter().map(|it| Resp::word(&format!("bumps:itemCounts:{it}"))));
        let keys = Vec::from_iter(
            (0..KEYS.len).flat_map(|key| (0..Self::count_of(key)).map(move |_| key)),
        );
        let job_file =
            "name = 'bumps'\nstate = [{ name = 'itemCounts', key = 'itemId', value = 'count(*)' }]";
        server.block_on(server.client.submit(job_file))?;
        let pair = Self {
            state: server.client.state("bumps", "itemCounts"),
            server,
            valkey,
            names,
            words,
            resp,
        };
        pair.server.block_on(pair.server.client.ingest("bumps", events(&pair.names, &keys)))?;
        let mut connection = Resp::connect(&pair.valkey.address)?;
        keys.chunks(10_000).try_for_each(|keys| increment(&mut connection, &pair.words, keys))?;
        Ok(pair)
    }

    pub fn count_of(key: usize) -> u64 {
        1 + key as u64 % 7
    }

    /// What `work` makes Valkey take, or else qstate.
    pub fn metered<T>(
        &self,
        is_valkey: bool,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Usage)> {
        let usage = || if is_valkey { self.valkey.usage() } else { self.server.usage() };
        let before = usage()?;
        Ok((work()?, usage()?.since(before)))
    }

    /// p50 and p99 of single reads. `is_right` is given each key's number and count.
    pub fn single_reads(
        &self,
        is_valkey: bool,
        length: Duration,
        is_right: impl Fn(usize, u64) -> bool,
    ) -> Result<[Score; 2]> {
        let (mut random, mut connection) =
            (Rng::with_seed(SEED), Resp::connect(&self.valkey.address)?);
        let read = || {
            let key = random.usize(..KEYS.len);
            let count = if is_valkey {
                connection.queue("GET", [&*self.words[key]].into_iter())?;
                connection.send()?;
                connection.count()?
            } else {
                self.server.block_on(self.state.get(&self.names[key]))?.unwrap_or(0)
            };
            ensure!(is_right(key, count), "key {} has {count}", self.names[key]);
            Ok(())
        };
        let (figures, usage) =
            self.metered(is_valkey, || latency::at_rate(READS_PER_SECOND, length, read))?;
        Ok(figures.map(|figure| Score { figure, usage }))
    }
}

/// One event on each of `keys`.
pub fn events(names: &[String], keys: &[usize]) -> String {
    keys.iter().flat_map(|key| ["{\"itemId\":\"", &names[*key], "\"}\n"]).collect()
}

/// The same for Valkey, as one pipeline.
pub fn increment(connection: &mut Resp, words: &[Vec<u8>], keys: &[usize]) -> Result<()> {
    keys.iter().try_for_each(|key| connection.queue("INCR", [&*words[*key]].into_iter()))?;
    connection.send()?;
    keys.iter().try_for_each(|_| connection.count().map(drop))
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let (pair, length) = (Pair::start(settings)?, settings.scaled_time(LENGTH));
    let is_right = |key, count| count == Pair::count_of(key);
    let scores = take_turns(SHORT_RUNS * settings.runs, 2, |turn| {
        pair.single_reads(turn == 1, length, is_right)
    })?;
    for (index, name) in ["p50", "p99"].into_iter().enumerate() {
        let [ours, theirs] =
            [0, 1].map(|turn| Vec::from_iter(scores[turn].iter().map(|it| it[index])));
        board.add(
            &format!("One read at a time, {name}"),
            Unit::Time("µs"),
            &ours,
            &[("Valkey", &theirs, 1.0)],
        );
    }
    for (work, is_multi) in [("Pipelined reads", false), ("Multi-gets of 100", true)] {
        let scores = take_turns(SHORT_RUNS * settings.runs, 3, |turn| {
            let mut connection =
                Resp::connect(if turn == 2 { &pair.valkey.address } else { &pair.resp })?;
            let batch = |keys: &[usize], counts: &mut Vec<u64>| match turn {
                0 => native(&pair, is_multi, keys, counts),
                _ => redis(&pair, &mut connection, is_multi, keys, counts),
            };
            let size = if is_multi { MULTI_GET } else { PIPELINE };
            let (figure, usage) =
                pair.metered(turn == 2, || keys_per_second(length, size, batch))?;
            Ok(Score { figure, usage })
        })?;
        for ((protocol, target), ours) in
            [("native", 1.5), ("Redis protocol", 1.0)].into_iter().zip(&scores)
        {
            board.add(
                &format!("{work}, {protocol}"),
                Unit::PerSecond("keys"),
                ours,
                &[("Valkey", &scores[2], target)],
            );
        }
    }
    Ok(())
}

/// `batch` reads `size` keys, and is called again once it has every answer.
fn keys_per_second(
    length: Duration,
    size: usize,
    mut batch: impl FnMut(&[usize], &mut Vec<u64>) -> Result<()>,
) -> Result<f64> {
    let (began, mut random) = (Instant::now(), Rng::with_seed(SEED));
    let (mut keys, mut counts, mut read) = (vec![0; size], Vec::new(), 0);
    while began.elapsed() < length {
        keys.fill_with(|| random.usize(..KEYS.len));
        batch(&keys, &mut counts)?;
        ensure!(
            counts.drain(..).eq(keys.iter().map(|key| Pair::count_of(*key))),
            "a count is wrong"
        );
        read += size;
    }
    Ok(read as f64 / began.elapsed().as_secs_f64())
}

fn native(pair: &Pair, is_multi: bool, keys: &[usize], counts: &mut Vec<u64>) -> Result<()> {
    let names = keys.iter().map(|key| &pair.names[*key]);
    let found = match is_multi {
        true => pair.server.block_on(pair.state.get_many(&Vec::from_iter(names)))?,
        false => pair.server.block_on(try_join_all(names.map(|name| pair.state.get(name))))?,
    };
    counts.extend(found.into_iter().flatten());
    Ok(())
}

fn redis(
    pair: &Pair,
    connection: &mut Resp,
    is_multi: bool,
    keys: &[usize],
    counts: &mut Vec<u64>,
) -> Result<()> {
    let mut words = keys.iter().map(|key| &*pair.words[*key]);
    match is_multi {
        true => connection.queue("MGET", words)?,
        false => words.try_for_each(|word| connection.queue("GET", [word].into_iter()))?,
    }
    connection.send()?;
    keys.iter().try_for_each(|_| connection.count().map(|count| counts.push(count)))
}
