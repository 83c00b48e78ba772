//! What a thousand watchers cost a job that is counting as fast as it can. Their clients share the
//! machine with the server, so their work is part of the cost.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;
use qstate_client::{Change, State, Watch};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::{JoinSet, LocalSet};

use super::generated::{self, JOB, KEYS, STATE, applied};
use crate::samples::Samples;
use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target};

const OF_KEYS: usize = 900;
/// Each prefix covers 36 keys.
const OF_PREFIXES: usize = 99;
const WATCHED_KEYS: usize = OF_KEYS + 36 * OF_PREFIXES;
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURE: Duration = Duration::from_secs(4);
const CATCH_UP: Duration = Duration::from_secs(60);

pub fn run(settings: &Settings) -> Result<Table> {
    // Each watcher has a connection, and the usual soft limit is 1,024 files.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let title = format!(
        "unthrottled counting, watched on {OF_KEYS} keys and {OF_PREFIXES} prefixes, and by one stalled watcher of all keys"
    );
    let mut table = Table::new(title, &["Watchers", "Runs", "Events/s: median (range)"]);
    let [alone, watched] =
        Samples::alternate(settings.runs, [false, true], |is_watched| rate(settings, *is_watched))?;
    table.row(&[&0, &settings.runs, &alone]);
    table.row(&[&(OF_KEYS + OF_PREFIXES + 1), &settings.runs, &watched]);
    table.check("Watched / alone", watched.median() / alone.median(), Target::AtLeast(0.8));
    Ok(table)
}

/// The newest count that any watcher has been given for each key, and how many they have been given.
#[derive(Default)]
struct Seen {
    counts: HashMap<String, u64>,
    changes: u64,
}

fn rate(settings: &Settings, is_watched: bool) -> Result<f64> {
    let server = Server::start(&settings.server()?, &[])?;
    server.block_on(server.client.submit(&generated::job_file(generated::UNTHROTTLED)))?;
    server.wait_until(JOB, |report| applied(report) >= 1_000_000)?;
    let (client, state) = (&server.client, server.client.state::<u64>(JOB, STATE));
    server.block_on(LocalSet::new().run_until(async {
        let (seen, mut followers) = (Rc::<RefCell<Seen>>::default(), JoinSet::new());
        let mut _stalled = None;
        if is_watched {
            _stalled = Some(stall(&state).await?);
            for watch in watches(&state).await? {
                followers.spawn_local(follow(watch, seen.clone()));
            }
        }
        tokio::time::sleep(settings.scaled_time(WARM_UP)).await;
        let (before, started) = (applied(&client.status(JOB).await?), Instant::now());
        seen.borrow_mut().changes = 0;
        tokio::time::sleep(settings.scaled_time(MEASURE)).await;
        let (events, seconds) =
            (applied(&client.status(JOB).await?) - before, started.elapsed().as_secs_f64());
        let (rate, changes) = (events as f64 / seconds, seen.borrow().changes as f64 / seconds);
        eprintln!("{rate:.0} events/s, and {changes:.0} changes/s to watchers");

        client.cancel(JOB).await?;
        if is_watched {
            wait_until_right(&state, &seen, &mut followers).await?;
        }
        Ok(rate)
    }))
}

/// A watcher of every key, which takes the current entries and then nothing more.
async fn stall(state: &State<u64>) -> Result<Watch<u64>> {
    let mut watch = state.watch_prefix("").await?;
    while !matches!(watch.try_next().await?, Some(Change::Live) | None) {}
    Ok(watch)
}

/// No two of them cover the same key.
async fn watches(state: &State<u64>) -> Result<Vec<Watch<u64>>> {
    let mut watches = Vec::new();
    for group in 0..OF_KEYS + OF_PREFIXES {
        let key = (KEYS.name)(group * 36);
        watches.push(if group < OF_KEYS {
            state.watch(key).await?
        } else {
            state.watch_prefix(&key[..2]).await?
        });
    }
    Ok(watches)
}

async fn follow(mut watch: Watch<u64>, seen: Rc<RefCell<Seen>>) -> Result<()> {
    loop {
        let entry = match watch.try_next().await? {
            Some(Change::Entry(entry)) => entry,
            Some(Change::Live | Change::JobStatus(_)) => continue,
            other => bail!("a watcher was given {other:?}"),
        };
        let Seen { counts, changes } = &mut *seen.borrow_mut();
        *changes += 1;
        let before = counts.insert(entry.key, entry.value);
        ensure!(before <= Some(entry.value), "a count fell from {before:?} to {}", entry.value);
    }
}

async fn wait_until_right(
    state: &State<u64>,
    seen: &RefCell<Seen>,
    followers: &mut JoinSet<Result<()>>,
) -> Result<()> {
    let started = Instant::now();
    loop {
        if let Some(ended) = followers.try_join_next() {
            ended??;
        }
        let (keys, counts): (Vec<_>, Vec<_>) =
            seen.borrow().counts.iter().map(|(key, count)| (key.clone(), Some(*count))).unzip();
        if keys.len() == WATCHED_KEYS && state.get_many(&keys).await? == counts {
            return Ok(());
        }
        ensure!(started.elapsed() < CATCH_UP, "the watchers do not come to the final counts");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
