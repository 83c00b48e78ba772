//! How long after SIGKILL the state is again as it was, beside Flink.
//!
//! Each is killed three quarters of the way through its events. qstate is timed from
//! the start of its new process until it answers a read. Flink cannot be asked, so it is timed until it
//! has come as far as it had, and only from the job's submission to a warm JVM.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use qstate_client::{JobStatus, WindowRange};

use super::board::{Board, Score, Unit};
use super::counting::{EVENTS, MANY_KEYS};
use super::digest::Digest;
use super::payments::{self, Job, MANY_CARDS};
use super::systems::jvm::{Backend, Flink};
use crate::data::{Bumps, Keys};
use crate::payments::{Payments, Totals};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::{Settings, scratch_dir};

/// Flink begins a checkpoint every 10 seconds. Killed before the first is whole, it starts over.
const CHECKPOINTED_BY: Duration = Duration::from_secs(30);

/// A job for qstate, and how to look at its state.
struct Work<'w> {
    file: String,
    name: &'static str,
    /// The counts of some keys.
    sample: &'w dyn Fn(&Server) -> Result<Vec<Option<u64>>>,
    digest: &'w dyn Fn(&Server) -> Result<Digest>,
}

pub fn of_payments(settings: &Settings, board: &mut Board) -> Result<()> {
    let payments =
        Payments::generate(settings.scaled(payments::EVENTS), settings.scaled(MANY_CARDS))?;
    let (job, keys) = (Job::Minutes, Vec::from_iter((0..100).map(payments.cards.name)));
    let sample = |server: &Server| {
        let state = server.client.state::<Totals>("pay", "byCard").merged(WindowRange::all());
        Ok(Vec::from_iter(
            server.block_on(state.get_many(&keys))?.into_iter().map(|it| Some(it?.value.count)),
        ))
    };
    let work = Work {
        file: job.file(&payments),
        name: "pay",
        sample: &sample,
        digest: &|server| job.digest(server),
    };
    let (flink, truth, backend) =
        (job.flink(&payments)?, job.truth(&payments), Backend::RocksDb("1g"));
    let kill_at = payments.events as u64 * 3 / 4;
    let scores = take_turns(settings.runs, 2, |turn| match turn {
        0 => of_qstate(settings, &work, kill_at, truth),
        _ => of_flink(&flink, backend, kill_at, truth),
    })?;
    board.add(
        "From SIGKILL to the same payments in windows",
        Unit::Time("ms"),
        &scores[0],
        &[(backend.name(), &scores[1], 5.0)],
    );
    Ok(())
}

pub fn of_counts(settings: &Settings, board: &mut Board) -> Result<()> {
    let bumps = Bumps::uniform(settings.scaled(EVENTS), Keys::many(settings.scaled(MANY_KEYS)))?;
    let keys = Vec::from_iter((0..100).map(bumps.keys.name));
    let sample = |server: &Server| {
        Ok(server.block_on(server.client.state("bumps", "itemCounts").get_many(&keys))?)
    };
    let work = Work {
        file: bumps.counting_job(),
        name: "bumps",
        sample: &sample,
        digest: &Digest::of_counts,
    };
    let (flink, truth) = (Flink::prepare("counts", &bumps.path, 0)?, Digest::of_truth(&bumps));
    let (kill_at, backends) =
        (bumps.events as u64 * 3 / 4, [Backend::RocksDb("1g"), Backend::Heap]);
    let scores = take_turns(settings.runs, 3, |turn| match turn.checked_sub(1) {
        Some(peer) => of_flink(&flink, backends[peer], kill_at, truth),
        None => of_qstate(settings, &work, kill_at, truth),
    })?;
    let peers = [0, 1].map(|peer| (backends[peer].name(), &scores[peer + 1][..], 3.0));
    board.add("From SIGKILL to the same counts", Unit::Time("ms"), &scores[0], &peers);
    Ok(())
}

fn of_qstate(settings: &Settings, work: &Work, kill_at: u64, truth: Digest) -> Result<Score> {
    let mut server = Server::start(&settings.server()?, &[])?;
    server.block_on(server.client.submit(&work.file))?;
    let received =
        server.wait_until(work.name, |report| report.events.received >= kill_at)?.events.received;
    let before = (work.sample)(&server)?;
    server.process.kill();

    let began = Instant::now();
    server.process.start_again()?;
    server.process.wait_for_address()?;
    let after = (work.sample)(&server)?;
    ensure!(
        after.iter().zip(&before).all(|(after, before)| after >= before),
        "a read went backwards"
    );
    let report = server.wait_until(work.name, |report| report.status != JobStatus::Starting)?;
    let score = Score { figure: began.elapsed().as_secs_f64() * 1e3, usage: server.usage()? };
    ensure!(report.events.received >= received, "events were lost");
    server.wait_until(work.name, |report| report.status == JobStatus::Finished)?;
    (work.digest)(&server)?.check(truth).map(|()| score)
}

fn of_flink(flink: &Flink, backend: Backend, kill_at: u64, truth: Digest) -> Result<Score> {
    let (first, second) = (scratch_dir()?, scratch_dir()?);
    let mut jvm = flink.start(backend, first.path(), None)?;
    jvm.wait_for("started")?;
    let began = Instant::now();
    while jvm.wait_for("progress")? < vec![kill_at] {}
    drop(jvm);

    let checkpoint = newest_checkpoint(first.path());
    let is_long = began.elapsed() > CHECKPOINTED_BY;
    ensure!(checkpoint.is_some() || !is_long, "Flink has left no checkpoint");
    eprintln!("{} goes on from {checkpoint:?}", backend.name());
    let mut jvm = flink.start(backend, second.path(), checkpoint.as_deref())?;
    jvm.wait_for("submitted")?;
    let (began, before) = (Instant::now(), jvm.usage()?);
    while jvm.wait_for("progress")? < vec![kill_at] {}
    let score =
        Score { figure: began.elapsed().as_secs_f64() * 1e3, usage: jvm.usage()?.since(before) };
    jvm.check(truth).map(|()| score)
}

fn newest_checkpoint(directory: &Path) -> Option<PathBuf> {
    let job = fs::read_dir(directory.join("timed/checkpoints")).ok()?.next()?.ok()?.path();
    let whole = fs::read_dir(job).ok()?.flatten().filter(|it| it.path().join("_metadata").exists());
    let number = |name: &str| name.strip_prefix("chk-")?.parse::<u32>().ok();
    whole.max_by_key(|it| number(&it.file_name().to_string_lossy())).map(|it| it.path())
}
