//! Whether disk use levels off when new keys come without end and old ones expire.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use qstate_client::{JobStatus, Timestamp};

use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target, grouped};

const LENGTH: Duration = Duration::from_secs(60);
const TTL: Duration = Duration::from_secs(2);
const EVENTS_PER_SECOND: u64 = 50_000;
/// So many that no key comes twice.
const KEYS: u64 = 1_000_000_000_000_000_000;
/// Small, so that the log neither hides the state's size nor holds back its checkpoints.
const MAX_LOG: &str = "4MiB";
/// The peak of the last third over that of the middle third: 1 when level, 1.5 in steady growth.
const LEVEL: f64 = 1.2;

pub fn run(settings: &Settings) -> Result<Table> {
    let binary = settings.server()?;
    let length = settings.scaled_time(LENGTH);
    let events = settings.scaled((EVENTS_PER_SECOND * LENGTH.as_secs()) as usize) as u64;
    let ttl = Duration::from_millis(settings.scaled(TTL.as_millis() as usize) as u64);

    // Nothing here is timed, so the two can share the machine.
    eprintln!("running two servers for {length:.0?}");
    let (expiring, keeping) = thread::scope(|scope| {
        let keeping = scope.spawn(|| peaks_mib(&binary, events, None));
        let expiring = peaks_mib(&binary, events, Some(ttl));
        (expiring, keeping.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    let (expiring, keeping) = (expiring.context("with a ttl")?, keeping.context("with no ttl")?);

    let title = format!(
        "the data directory under {} new keys a second for {length:.0?}, with --max-log {MAX_LOG}",
        grouped(EVENTS_PER_SECOND as f64)
    );
    let mut table =
        Table::new(title, &["ttl", "Peak MiB: first third", "Middle third", "Last third"]);
    for (ttl, peaks) in [(format!("{ttl:?}"), expiring), ("none".to_owned(), keeping)] {
        let [first, middle, last] = peaks.map(|mib| format!("{mib:.1}"));
        table.row(&[&ttl, &first, &middle, &last]);
    }
    let growth = |[_, middle, last]: [f64; 3]| last / middle;
    table.check("Last / middle third, with the ttl", growth(expiring), Target::Under(LEVEL));
    // Otherwise the run is too small to show growth, and the check above proves nothing.
    table.check("Last / middle third, without", growth(keeping), Target::AtLeast(LEVEL));
    Ok(table)
}

/// The data directory's greatest size in each third of a run.
fn peaks_mib(binary: &Path, events: u64, ttl: Option<Duration>) -> Result<[f64; 3]> {
    let server = Server::start(binary, &["--max-log", MAX_LOG])?;
    server.block_on(server.client.submit(&job(events, ttl)))?;
    let started = Instant::now();
    let mut sizes = Vec::new();
    let report = server.wait_until("bumps", |report| {
        sizes.push((started.elapsed(), server.data_mib()));
        report.status == JobStatus::Finished
    })?;
    let length = started.elapsed();

    for state in &report.states {
        ensure!(
            state.applied == events,
            "{} took {} of {events} events",
            state.name,
            state.applied
        );
    }
    check_ends(&server, ttl)?;

    let mut peaks = [0.0; 3];
    for (elapsed, size) in sizes {
        let third = ((3.0 * elapsed.div_duration_f64(length)) as usize).min(2);
        peaks[third] = size?.max(peaks[third]);
    }
    Ok(peaks)
}

/// The state `ends` tells which keys the generator made first and last.
fn job(events: u64, ttl: Option<Duration>) -> String {
    let ttl = ttl.map_or(String::new(), |ttl| format!("ttl = '{}ms'", ttl.as_millis()));
    format!(
        r#"
        name = "bumps"
        source = {{ type = "generator", rate = {EVENTS_PER_SECOND}, count = {events}, keys = {KEYS} }}
        [[state]]
        name = "ends"
        key = "'all'"
        value = {{ first = "first(itemId)", last = "last(itemId)" }}
        [[state]]
        name = "itemCounts"
        key = "itemId"
        value = "count(*)"
        {ttl}
        "#
    )
}

#[derive(serde::Deserialize)]
struct Ends {
    first: String,
    last: String,
}

/// Fails unless the oldest key has expired if it should have, and the newest has not.
fn check_ends(server: &Server, ttl: Option<Duration>) -> Result<()> {
    let ends = server.block_on(server.client.state::<Ends>("bumps", "ends").entry("all"))?;
    let ends = ends.context("the job saw no key")?;
    let count = |key| server.get::<u64>("bumps", "itemCounts", key);
    let (newest, oldest) = (count(&ends.value.last)?, count(&ends.value.first)?);
    let newest_may_be_gone = ttl.is_some_and(|ttl| Timestamp::now() >= ends.updated_at + ttl);

    let truth = ttl.is_none().then_some(1);
    ensure!(oldest == truth, "the oldest key has {oldest:?}, not {truth:?}");
    ensure!(
        newest == Some(1) || newest.is_none() && newest_may_be_gone,
        "the newest key has {newest:?}, not Some(1)"
    );
    Ok(())
}
