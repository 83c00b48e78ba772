//! Backfills, kept input, exports and replays.

mod backfill;
mod export;
mod kept;
mod replay;
mod twins;

use std::ops::Range;
use std::process::Command;

use qstate_proto::report::{BackfillReport, JobReport};
use qstate_tests::{Job, Output, Process, eventually, json_lines};
use serde_json::{Value, json};

use crate::fixtures::rfc3339;

const CARDS: u64 = 97;

/// A payment every second or so, of which some come minutes late and some twice.
fn payments(numbers: Range<u64>) -> String {
    json_lines(numbers.map(|number| {
        let mut rng = fastrand::Rng::with_seed(number);
        let delay = if rng.u8(..20) == 0 { rng.i64(..=0).rem_euclid(900) } else { 0 };
        json!({
            "id": number / 2,
            "card": format!("c{}", (number / 2) % CARDS),
            "amount": f64::from(rng.u16(..)) / 100.0,
            "at": rfc3339(1_700_000_000 + number as i64 - delay),
        })
    }))
}

/// A job of [`payments`]. `source` and each of `states` are the settings in a table.
fn job_of(source: &str, states: &[&str]) -> String {
    let states = String::from_iter(states.iter().map(|it| format!("[[state]]\n{it}\n")));
    format!(
        "name = 'pay'\npartitions = 4\n[source]\n{source}\n[time]\nfield = 'at'\nmax_delay = '1m'\n{states}"
    )
}

const COUNTS: &str = "name = 'counts'\nkey = 'card'\nvalue = 'count(*)'";

/// In the order of their text.
#[track_caller]
fn rows(job: &Job, state: &str) -> Vec<Value> {
    let reply = eventually("it is exported", || {
        let reply = job.request("GET", &format!("/states/{state}/export")).send();
        if reply.status == 200 { Ok(reply) } else { Err(reply.text) }
    });
    let mut lines = Vec::from_iter(reply.text.lines());
    lines.sort_unstable();
    lines.into_iter().map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn backfill_in(report: &JobReport) -> Option<&BackfillReport> {
    report.states.iter().find_map(|it| it.backfill.as_ref())
}

#[track_caller]
fn wait_until_live(job: &Job) -> JobReport {
    job.wait_for("its backfill has ended", |it| {
        it.figures_unknown.is_none() && backfill_in(it).is_none()
    })
}

/// Sends it until it is acknowledged, through any outage.
fn post_once(job: &Job, numbers: Range<u64>) {
    let (key, body) = (numbers.start.to_string(), payments(numbers));
    let post = || job.events(&body).header("Idempotency-Key", &key).try_send();
    eventually("the post is acknowledged", || post().is_ok_and(|it| it.status == 200));
}

/// Runs `command` where no file can grow past a few kilobytes, which to it is a full disk.
fn with_little_room(command: &Command) -> Output {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::run(shell.current_dir(command.get_current_dir().unwrap()))
}
