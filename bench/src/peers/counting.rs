//! Counting JSON events from a file, beside Flink.

use anyhow::Result;

use super::board::{Board, Score, Unit};
use super::digest::Digest;
use super::systems::jvm::{Backend, Flink};
use crate::data::{Bumps, Keys};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::Settings;

pub const EVENTS: usize = 20_000_000;
pub const MANY_KEYS: usize = 5_000_000;
const COLD_KEYS: usize = 20_000_000;
/// After each cold key has had one event.
const COLD_REPEATS: usize = 10_000_000;

pub fn few_keys(settings: &Settings, board: &mut Board) -> Result<()> {
    let bumps = Bumps::uniform(settings.scaled(EVENTS), Keys::THREE_CHARACTERS)?;
    let peers = [(Backend::RocksDb("1g"), 10.0), (Backend::Heap, 2.0)];
    compare("Count 46,656 keys", &bumps, 1024, &peers, settings.runs, settings, board)
}

pub fn many_keys(settings: &Settings, board: &mut Board) -> Result<()> {
    let bumps = Bumps::uniform(settings.scaled(EVENTS), Keys::many(settings.scaled(MANY_KEYS)))?;
    let peers = [(Backend::RocksDb("1g"), 10.0), (Backend::Heap, 1.0)];
    compare("Count 5 million keys in 1 GiB", &bumps, 1024, &peers, settings.runs, settings, board)
}

pub fn cold_keys(settings: &Settings, board: &mut Board) -> Result<()> {
    let (keys, repeats) = (Keys::many(settings.scaled(COLD_KEYS)), settings.scaled(COLD_REPEATS));
    for (name, is_skewed) in [("skewed", true), ("uniform", false)] {
        let bumps = Bumps::covering(keys, repeats, is_skewed)?;
        let work = format!("Count 20 million keys in 256 MiB, {name}");
        let peers = [(Backend::RocksDb("256m"), 3.0)];
        compare(&work, &bumps, 256, &peers, settings.long_runs, settings, board)?;
    }
    Ok(())
}

fn compare(
    work: &str,
    bumps: &Bumps,
    memory_mib: u32,
    peers: &[(Backend, f64)],
    runs: u32,
    settings: &Settings,
    board: &mut Board,
) -> Result<()> {
    let (flink, truth) = (Flink::prepare("counts", &bumps.path, 0)?, Digest::of_truth(bumps));
    let scores = take_turns(runs, 1 + peers.len(), |turn| match turn.checked_sub(1) {
        Some(peer) => flink.rate(peers[peer].0, bumps.events, truth),
        None => {
            let server =
                Server::start(&settings.server()?, &["--memory", &format!("{memory_mib}MiB")])?;
            let score = rate(&server, &bumps.counting_job(), bumps.events)?;
            Digest::of_counts(&server)?.check(truth).map(|()| score)
        }
    })?;
    let peers =
        peers.iter().zip(&scores[1..]).map(|((peer, target), it)| (peer.name(), &it[..], *target));
    board.add(work, Unit::PerSecond("events"), &scores[0], &Vec::from_iter(peers));
    board.check_memory(work, &scores[0], memory_mib);
    Ok(())
}

/// Records a second, from submitting a job until it has finished.
pub fn rate(server: &Server, job_file: &str, records: usize) -> Result<Score> {
    let figure = records as f64 / server.run_to_end(job_file)?.as_secs_f64();
    Ok(Score { figure, usage: server.usage()? })
}
