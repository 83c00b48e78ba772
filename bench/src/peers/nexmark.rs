//! The queries of `examples/nexmark`, beside Flink SQL. The two must arrive at the same answers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use qstate_client::{Scan, WindowRange};
use serde_json::{Value, json};

use super::board::{Board, Unit};
use super::counting::rate;
use super::digest::Digest;
use super::systems::jvm::{Backend, Flink};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::{Settings, scratch_dir};

const EVENTS: usize = 2_000_000;
const QUERIES: [u8; 14] = [3, 4, 5, 7, 8, 9, 11, 12, 15, 16, 17, 18, 19, 20];
const SOURCES: [&str; 3] = ["person", "auction", "bid"];
const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/nexmark/queries");

/// Writes a file for each source. No two events have the same time, so each query has one answer.
fn generate(directory: &Path, events: usize) -> Result<()> {
    let (base_time, rate) = (1_735_689_600_000, 1000);
    let config =
        NexmarkConfig { base_time, first_rate: rate, next_rate: rate, ..Default::default() };
    let create = |source| Ok(BufWriter::new(File::create(directory.join(source))?));
    let mut files = SOURCES.into_iter().map(create).collect::<Result<Vec<_>>>()?;
    for (time, event) in (base_time..).zip(EventGenerator::new(config).take(events)) {
        let (source, mut record) = match event {
            Event::Person(it) => (0, json!(it)),
            Event::Auction(it) => (1, json!(it)),
            Event::Bid(it) => (2, json!(it)),
        };
        // The generator rounds its own through a 32-bit float.
        record["date_time"] = time.into();
        writeln!(files[source], "{record}")?;
    }
    files.into_iter().try_for_each(|file| Ok(file.into_inner()?.sync_all()?))
}

/// The query's job, with files in place of posts.
fn job_file(query: &str, directory: &Path) -> Result<String> {
    let text = fs::read_to_string(format!("{JOBS}/{query}.toml"))?;
    Ok(SOURCES.iter().fold(text, |text, source| {
        let (header, path) = (format!("[sources.{source}]"), json!(directory.join(source)));
        text.replace(&header, &format!("{header}\ntype = 'file'\nformat = 'json'\npath = {path}"))
    }))
}

/// The sum of a value's whole numbers and of the lengths of its texts.
fn weight(value: &Value) -> i64 {
    match value {
        Value::Object(fields) => fields.values().map(weight).sum(),
        Value::String(text) => text.len() as i64,
        number => number.as_f64().unwrap_or_default() as i64,
    }
}

/// As `Nexmark.java` has it: weights by the first part of their key, which count as entries too.
fn digest(server: &Server, query: &str) -> Result<Digest> {
    let (state, scan) = (server.client.state::<Value>(query, "answer"), Scan::all().limit(10_000));
    let has_windows = matches!(query, "q7" | "q11" | "q12" | "q15" | "q16" | "q17");
    let windows = state.windows(WindowRange::all().newest(1000));
    let entries: Vec<(_, i64)> = server.block_on(async {
        if !has_windows {
            return state
                .scan_all(scan)
                .map_ok(|it| (it.key, weight(&it.value)))
                .try_collect()
                .await;
        }
        let sum = |windows: &[qstate_client::Window<Value>]| {
            windows.iter().map(|it| weight(&it.value)).sum()
        };
        windows.scan_all(scan).map_ok(|it| (it.key, sum(&it.value.windows))).try_collect().await
    })?;
    let mut by_key = HashMap::<_, Vec<_>>::new();
    for (key, weight) in entries {
        let first =
            serde_json::from_str(&key).map_or(key, |mut parts: Vec<String>| parts.remove(0));
        by_key.entry(first).or_default().push(weight);
    }
    let (mut digest, mut all) = (Digest::default(), 0);
    for (key, mut weights) in by_key {
        if query == "q19" {
            weights.sort_by(|one, other| other.cmp(one));
            weights.truncate(10);
        }
        let weight = weights.iter().sum();
        digest.add(&key, weight);
        all += weight as u64;
    }
    ensure!(all > 0, "{query} has no answer");
    Ok(Digest { entries: all, ..digest })
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let (events, directory) = (settings.scaled(EVENTS), scratch_dir()?);
    generate(directory.path(), events)?;
    let mut flink = Flink::of_sources(&SOURCES.map(|it| directory.path().join(it)))?;
    let (backend, earlier) = (Backend::RocksDb("1g"), board.leads.len());
    for query in QUERIES.map(|number| format!("q{number}")) {
        let (job_file, mut ours) = (job_file(&query, directory.path())?, Digest::default());
        flink.job.clone_from(&query);
        let scores = take_turns(settings.long_runs, 2, |turn| {
            if turn == 1 {
                return flink.rate(backend, events, ours);
            }
            let server = Server::start(&settings.server()?, &[])?;
            let score = rate(&server, &job_file, events)?;
            ours = digest(&server, &query)?;
            Ok(score)
        })?;
        let work = format!("Nexmark {query}");
        board.add(&work, Unit::PerSecond("events"), &scores[0], &[("Flink SQL", &scores[1], 1.0)]);
        board.check_memory(&work, &scores[0], 1024);
    }
    board.summarize("Nexmark's geometric mean, against Flink SQL", earlier, 5.0);
    Ok(())
}
