//! Avro, Protobuf and Parquet as other libraries write them, in files, posts, topics and a bucket.

mod damage;
mod files;
pub mod objects;
mod topics;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use qstate_proto::report::JobStatus;
use qstate_tests::{Job, Launch, Process, Server, Trial, repository, service};
use serde_json::{Value, json};

const ROWS: u64 = 3000;
const CLICKS: u64 = 200_000;

/// It uses every column of the table, as far as CSV can have it. None depends on the order of the rows.
const PAYMENTS: &str = r#"name = "pay"
partitions = 2
time = { field = "at" }

[[state]]
name = "cards"
key = "card"

[state.value]
n = "count(*)"
ids = "sum(id)"
total = "sum(amount)"
newest = "max(event_time())"
first_day = "min(CAST(day AS date))"
approved = "count(*) FILTER (WHERE ok)"
score = "sum(score)"
kinds = "count_by(kind)"
notes = "count(note)"
merchants = "count(distinct merchant.id)"
codes = "sum(merchant.mcc)"
tags = "count_by(tags[0])"
extra = "sum(extra.b)"
"#;

fn python(script: &str) -> Command {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", format!("{}:{}", service("WRITERS_PY"), service("DUCKDB_PY")));
    python.arg("-B").arg(repository().join("tests/python/formats").join(script));
    python
}

/// Has the libraries write one set of files, once for all tests.
fn written(set: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("formats-{set}"));
    fs::create_dir_all(&directory).unwrap();
    Process::run(python("write_files.py").arg(set).arg(&directory)).success();
    directory
}

static TABLE: LazyLock<PathBuf> = LazyLock::new(|| written("table"));
static TYPES: LazyLock<PathBuf> = LazyLock::new(|| written("types"));
static CLICK_FILES: LazyLock<PathBuf> = LazyLock::new(|| written("clicks"));

fn table(name: &str) -> Vec<u8> {
    fs::read(TABLE.join(name)).unwrap()
}

fn schemas() -> PathBuf {
    repository().join("tests/python/formats/schemas")
}

/// The settings of a source for the table in Protobuf.
fn protobuf() -> String {
    format!(
        "schema = '{}', message = 'Ledger.Payment'",
        schemas().join("pay/payment.proto").display()
    )
}

/// `job` with these settings as its source.
fn with_source(settings: &str, job: &str) -> String {
    format!("source = {{ {settings} }}\n{job}")
}

/// The state `cards` as the JSON gives it, which is held to what the table's formulas give.
static EXPECTED: LazyLock<Value> = LazyLock::new(|| {
    let cards = Trial::of(PAYMENTS, "table.jsonl", table("table.jsonl")).states()["cards"].take();
    let ids = (0..ROWS as i64).step_by(5);
    let cents: i64 = ids.clone().map(|id| id * 7919 % 60_000 - 20_000).sum();
    let c1 = &cards["c1"];
    assert_eq!(
        [&c1["n"], &c1["ids"], &c1["total"]],
        [&json!(600), &json!(ids.sum::<i64>()), &json!(cents as f64 / 100.0)]
    );
    assert!(c1.as_object().unwrap().values().all(|it| !it.is_null() && *it != json!({})), "{c1}");
    cards
});

/// Each key of a state, with its value.
fn values_of(job: &Job, state: &str) -> Value {
    let page = job.request("GET", &format!("/states/{state}/keys")).send().expect(200);
    let entries = page["entries"].as_array().unwrap().iter();
    entries.map(|it| (it["key"].as_str().unwrap().to_owned(), it["value"].clone())).collect()
}

/// A job over `clicks.*` that is slow enough to be killed again and again.
fn summing_clicks(path: impl std::fmt::Display) -> String {
    let state = |n| {
        format!("{{ name = 's{n}', key = 'item', value = {{ n = 'count(*)', sum = 'sum(n)' }} }}")
    };
    let states = Vec::from_iter((0..8).map(state)).join(", ");
    format!(
        "name = 'clicks'\npartitions = 2\nsource = {{ type = 'file', path = '{path}' }}\nstate = [{states}]"
    )
}

/// Kills the node whenever its job has come further, and then checks that each of `files` has counted once.
#[track_caller]
fn kill_until_finished(launch: Launch, files: u64) -> Server {
    let (mut server, mut stops) = (launch.start(), vec![0]);
    let job = server.job("clicks");
    while stops.len() < 6 {
        let has_moved = |it: &qstate_proto::report::JobReport| {
            it.events.received > stops[stops.len() - 1] + CLICKS / 10
                || it.status == JobStatus::Finished
        };
        stops.push(job.wait_for("it has come further", has_moved).events.received);
        server.crash_and_recover();
    }
    assert!(stops.iter().any(|it| it % CLICKS > 0), "no kill came in the middle: {stops:?}");
    assert_eq!(job.wait_until(JobStatus::Finished).events.accepted, files * CLICKS);
    for item in 0..7 {
        let numbers = (item..CLICKS).step_by(7);
        let expected = json!({ "n": files * numbers.clone().count() as u64, "sum": files * numbers.sum::<u64>() });
        assert_eq!(job.value("s7", &format!("item {item}")), Some(expected));
    }
    server
}
