//! A training set of the payments, beside DuckDB's as-of join; and a replay's memory at ten times the input.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::data::{SEED, file_source};
use crate::payments::Payments;
use crate::samples::{Samples, take_turns};
use crate::settings::{Settings, provided, scratch_dir};
use crate::table::{Table, Target, grouped};
use crate::usage::Usage;

const EVENTS: usize = 10_000_000;
const EVENTS_PER_LABEL: usize = 10;
const CARDS: usize = 50_000;

/// Its seconds, and its peak in MiB.
fn measure(command: &mut Command) -> Result<[f64; 2]> {
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    while child.try_wait()?.is_none() {
        peak = Usage::of(child.id()).map_or(peak, |it| it.peak_mib);
        std::thread::sleep(Duration::from_millis(5));
    }
    let (seconds, output) = (began.elapsed().as_secs_f64(), child.wait_with_output()?);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok([seconds, peak])
}

fn duckdb(command: &str, arguments: &[impl AsRef<OsStr>]) -> Result<[f64; 2]> {
    let (mut python, script) =
        (Command::new("python3"), include_str!("../../peers/duckdb_replay.py"));
    measure(
        python
            .env("PYTHONPATH", provided("DUCKDB_PY")?)
            .args(["-c", script, command])
            .args(arguments),
    )
}

fn replay(
    settings: &Settings,
    [events, labels, output]: [&Path; 3],
    label_time: &str,
) -> Result<[f64; 2]> {
    let (job, source) = (output.with_extension("toml"), file_source(events));
    fs::write(
        &job,
        format!(
            "name = 'pay'\nsource = {source}\ntime.field = 'at'\n[[state]]\nname = 'byCard'\nkey = 'card'\n{}",
            Payments::TOTALS
        ),
    )?;
    let mut command = Command::new(settings.server()?);
    command.arg("replay").arg(job).args(["--read", "byCard", "--label-time", label_time]);
    measure(command.arg("--labels").arg(labels).arg("-o").arg(output))
}

pub fn run(settings: &Settings) -> Result<Table> {
    let (payments, directory) =
        (Payments::generate(settings.scaled(EVENTS), CARDS)?, scratch_dir()?);
    let [labels, ours, theirs, made_events, made_labels] =
        ["labels.jsonl", "ours.parquet", "theirs.parquet", "events.parquet", "labels.parquet"]
            .map(|it| directory.path().join(it));
    let mut rng = Rng::with_seed(SEED);
    let label = |id| {
        let (payment, _) = payments.draw(rng.usize(..payments.events));
        format!(
            "{{\"id\":{id},\"card\":\"{}\",\"t\":{},\"fraud\":{}}}\n",
            (payments.cards.name)(payment.card),
            payment.at_ms,
            rng.u8(..) == 0
        )
    };
    fs::write(
        &labels,
        String::from_iter((0..payments.events.div_ceil(EVENTS_PER_LABEL)).map(label)),
    )?;
    let runs = take_turns(settings.runs, 2, |turn| match turn {
        0 => replay(settings, [&payments.path, &labels, &ours], "t"),
        _ => duckdb("join", &[&payments.path, &labels, &theirs]),
    })?;
    duckdb("compare", &[&ours, &theirs])?;

    let of = |turn: usize, figure: usize| Samples::of(runs[turn].iter().map(|it| it[figure]));
    let mut table = Table::new(
        format!("a label for every {EVENTS_PER_LABEL} payments"),
        &["Work", "Events", "Milliseconds: median (range)", "Peak MiB"],
    );
    for (turn, name) in ["Replay of JSON", "DuckDB's as-of join"].iter().enumerate() {
        let millis = Samples::of(runs[turn].iter().map(|it| it[0] * 1e3));
        table.row(&[
            name,
            &grouped(payments.events as f64),
            &millis,
            &grouped(of(turn, 1).median()),
        ]);
    }
    let mut peaks = Vec::new();
    for events in [payments.events, 10 * payments.events] {
        for (rows, path) in
            [(events, &made_events), (events.div_ceil(EVENTS_PER_LABEL), &made_labels)]
        {
            duckdb("make", &[rows.to_string().as_ref(), path.as_os_str()])?;
        }
        let [seconds, peak] = replay(settings, [&made_events, &made_labels, &ours], "at")?;
        table.row(&[
            &"Replay of shuffled Parquet",
            &grouped(events as f64),
            &grouped(seconds * 1e3),
            &grouped(peak),
        ]);
        peaks.push(peak);
    }
    table.check(
        "Replay's speed / DuckDB's",
        of(1, 0).median() / of(0, 0).median(),
        Target::AtLeast(1.0),
    );
    table.check("Memory at ten times the input", peaks[1] / peaks[0], Target::Under(1.2));
    Ok(table)
}
