//! A count and a sum of each card's payments, beside Flink and DuckDB.

pub mod features;
pub mod fraud;
pub mod python;
pub mod reads;

use std::collections::HashMap;

use anyhow::Result;
use futures_util::TryStreamExt;
use qstate_client::{Scan, State, WindowRange};
use serde::de::DeserializeOwned;

use super::board::{Board, Score, Unit};
use super::counting::rate;
use super::digest::Digest;
use super::systems::duckdb;
use super::systems::jvm::{Backend, Flink};
use crate::payments::{MINUTE_MS, Payments, Totals, cents_of};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::{Settings, threads};

pub const EVENTS: usize = 12_000_000;
pub const FEW_CARDS: usize = 50_000;
pub const MANY_CARDS: usize = 4_000_000;
const EVENTS_PER_SECOND: Unit = Unit::PerSecond("events");

/// The state `byCard`: in all, or in minute windows.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Totals,
    Minutes,
}

impl Job {
    pub fn flink(self, payments: &Payments) -> Result<Flink> {
        Flink::prepare(if self == Self::Totals { "totals" } else { "minutes" }, &payments.path, 0)
    }

    pub fn file(self, payments: &Payments) -> String {
        let window = if self == Self::Totals { "" } else { Payments::IN_MINUTES };
        payments.job(&format!("{}\n{window}", Payments::TOTALS))
    }

    /// As `Payments.java` weighs it. It is a sum over payments, so only the entries need counting.
    pub fn truth(self, payments: &Payments) -> Digest {
        let (mut digest, mut newest) = (Digest::default(), HashMap::new());
        for it in payments.all() {
            let minute = if self == Self::Totals { 1 } else { it.at_ms / MINUTE_MS };
            digest.add(&(payments.cards.name)(it.card), ((31 + it.cents) * minute) as i64);
            digest.entries -= u64::from(newest.insert(it.card, minute) == Some(minute));
        }
        digest
    }

    pub fn digest(self, server: &Server) -> Result<Digest> {
        let (state, mut digest) =
            (server.client.state::<Totals>("pay", "byCard"), Digest::default());
        let mut add = |card: &str, it: &Totals, minute| {
            cents_of(&it.total)
                .map(|cents| digest.add(card, (it.count * 31 + cents) as i64 * minute))
        };
        match self {
            Self::Totals => scan(server, &state, |card, it| add(card, &it, 1))?,
            Self::Minutes => scan_minutes(server, &state, add)?,
        }
        Ok(digest)
    }

    fn rate(
        self,
        payments: &Payments,
        truth: Digest,
        flags: &[&str],
        settings: &Settings,
    ) -> Result<Score> {
        let server = Server::start(&settings.server()?, flags)?;
        let score = rate(&server, &self.file(payments), payments.events)?;
        self.digest(&server)?.check(truth).map(|()| score)
    }
}

fn scan<T: Send + 'static>(
    server: &Server,
    state: &State<T>,
    mut visit: impl FnMut(&str, T) -> Result<()>,
) -> Result<()> {
    let mut entries = state.scan_all(Scan::all().limit(10_000));
    while let Some(entry) = server.block_on(entries.try_next())? {
        visit(&entry.key, entry.value)?;
    }
    Ok(())
}

/// Shows `visit` each window of a day, with the number of its minute.
fn scan_minutes<T: DeserializeOwned + Send + 'static>(
    server: &Server,
    state: &State<T>,
    mut visit: impl FnMut(&str, &T, i64) -> Result<()>,
) -> Result<()> {
    scan(server, &state.windows(WindowRange::all().newest(24 * 60)), |key, all| {
        all.windows.iter().try_for_each(|it| visit(key, &it.value, it.start.as_second() / 60))
    })
}

/// A job's payments, and a tenth as many, which must not be much cheaper each.
struct Workload {
    job: Job,
    sizes: [(Payments, Digest); 2],
    memory_mib: u32,
}

impl Workload {
    fn new(job: Job, cards: usize, memory_mib: u32, settings: &Settings) -> Result<Self> {
        let size = |events| {
            let payments = Payments::generate(settings.scaled(events), cards)?;
            let truth = job.truth(&payments);
            anyhow::Ok((payments, truth))
        };
        Ok(Self { job, sizes: [size(EVENTS)?, size(EVENTS / 10)?], memory_mib })
    }

    /// Adds its row, with Flink's target and perhaps DuckDB's.
    fn compare(
        &self,
        work: &str,
        (backend, target): (Backend, f64),
        batch_target: Option<f64>,
        settings: &Settings,
        board: &mut Board,
    ) -> Result<()> {
        let (Self { job, sizes, .. }, (payments, truth)) = (self, &self.sizes[0]);
        let (flink, memory) = (job.flink(payments)?, format!("{}MiB", self.memory_mib));
        let contenders = 3 + usize::from(batch_target.is_some());
        let scores = take_turns(settings.runs, contenders, |turn| match turn {
            0 | 1 => job.rate(&sizes[turn].0, sizes[turn].1, &["--memory", &memory], settings),
            2 => flink.rate(backend, payments.events, *truth),
            _ => duckdb::totals(payments, *truth),
        })?;
        let mut peers = vec![(backend.name(), &scores[2][..], target)];
        peers.extend(batch_target.map(|target| ("DuckDB, as a batch", &scores[3][..], target)));
        peers.push(("itself on a tenth of the events", &scores[1], 1.0 / 1.2));
        board.add(work, EVENTS_PER_SECOND, &scores[0], &peers);
        board.check_memory(work, &scores[0], self.memory_mib);
        Ok(())
    }
}

pub fn few_cards(settings: &Settings, board: &mut Board) -> Result<()> {
    let (workload, flink) =
        (Workload::new(Job::Totals, FEW_CARDS, 1024, settings)?, (Backend::RocksDb("1g"), 12.0));
    workload.compare("Payments of 50,000 cards", flink, Some(0.5), settings, board)
}

pub fn many_cards(settings: &Settings, board: &mut Board) -> Result<()> {
    for (work, job, mib, managed, target) in [
        ("Payments of 4 million cards in 128 MiB", Job::Totals, 128, "128m", 10.0),
        ("Payments of 4 million cards in minute windows", Job::Minutes, 1024, "1g", 8.0),
    ] {
        let workload = Workload::new(job, settings.scaled(MANY_CARDS), mib, settings)?;
        workload.compare(work, (Backend::RocksDb(managed), target), None, settings, board)?;
    }
    Ok(())
}

/// `--threads 1` still decodes on one thread while it folds on another, so it is also run on one core.
pub fn cores(settings: &Settings, board: &mut Board) -> Result<()> {
    let payments = Payments::generate(settings.scaled(EVENTS), FEW_CARDS)?;
    let (job, truth) = (Job::Totals, Job::Totals.truth(&payments));
    let scores = take_turns(settings.runs, 3, |turn| {
        let server =
            Server::start(&settings.server()?, &["--threads", if turn == 0 { "2" } else { "1" }])?;
        server.process.confine(if turn == 2 { 1 } else { threads().min(2) })?;
        let score = rate(&server, &job.file(&payments), payments.events)?;
        job.digest(&server)?.check(truth).map(|()| score)
    })?;
    let peers =
        [("--threads 1", &scores[1][..], 1.6), ("--threads 1 on one core", &scores[2], 1.6)];
    board.add("One file of payments with two threads", EVENTS_PER_SECOND, &scores[0], &peers);
    Ok(())
}
