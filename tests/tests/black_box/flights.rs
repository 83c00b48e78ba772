//! The 2013 New York flights table, against sums worked out here with no code of qstate's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, block_on, repository};
use serde::Deserialize;
use serde_json::from_value;

use crate::fixtures::{outcomes, records};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Carrier {
    flights: u64,
    distance: i64,
    delay: Option<f64>,
}

#[derive(Debug, Default)]
struct Totals {
    flights: u64,
    distance: i64,
    delays: Vec<i32>,
}

impl Totals {
    fn matches(&self, carrier: &Carrier) -> bool {
        let sum = f64::from(self.delays.iter().sum::<i32>());
        let delay_matches = match carrier.delay {
            Some(delay) => (delay - sum / self.delays.len() as f64).abs() < 1e-9,
            None => self.delays.is_empty(),
        };
        (carrier.flights, carrier.distance) == (self.flights, self.distance) && delay_matches
    }
}

/// No cell of the table is quoted, so splitting at commas reads it.
fn totals_by_carrier(table: &str) -> BTreeMap<&str, Totals> {
    let mut rows = table.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let [carrier, distance, delay] = ["carrier", "distance", "dep_delay"]
        .map(|name| header.iter().position(|column| *column == name).unwrap());

    let mut carriers = BTreeMap::<_, Totals>::new();
    for row in rows {
        let totals = carriers.entry(row[carrier]).or_default();
        totals.flights += 1;
        totals.distance += row[distance].parse::<i64>().unwrap();
        if row[delay] != "NA" {
            totals.delays.push(row[delay].parse().unwrap());
        }
    }
    carriers
}

#[track_caller]
fn assert_every_api_agrees_with(server: &Server, table: &str) {
    let job = server.job("flights");
    let rows = table.lines().count() as u64 - 1;
    let report = job.wait_until(JobStatus::Finished);
    assert_eq!(records(&report), (rows, 0));
    assert_eq!(outcomes(&report, "carriers"), (rows, 0, 0));

    let state = server.client().state::<Carrier>("flights", "carriers");
    for (name, totals) in totals_by_carrier(table) {
        let printed = server.cli(&["get", "flights", "carriers", name]).json();
        let answers = [
            ("HTTP", from_value(job.value("carriers", name).unwrap()).unwrap()),
            ("the CLI", from_value(printed).unwrap()),
            ("the client", block_on(state.get(name)).unwrap().unwrap()),
        ];
        for (api, carrier) in answers {
            assert!(totals.matches(&carrier), "{api} is wrong about {name}: {carrier:?}");
        }
    }
}

fn example(file: &str) -> PathBuf {
    repository().join("examples/flights").join(file)
}

/// The file that `FLIGHTS_CSV` names, or else a copy that is fetched once and kept.
pub fn whole_table() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = env::var_os("FLIGHTS_CSV") {
            return repository().join(path);
        }
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("flights.csv");
        if !path.exists() {
            let fetch = Command::new(example("fetch")).arg(&path).output().unwrap();
            assert!(fetch.status.success(), "{}", String::from_utf8_lossy(&fetch.stderr));
        }
        path
    });
    &PATH
}

#[test]
fn the_example_runs_as_it_comes() {
    let server = Launch::run().arg(example("flights.toml").display()).start();
    assert_every_api_agrees_with(&server, &fs::read_to_string(example("sample.csv")).unwrap());
}

#[test]
fn the_whole_table_agrees_with_an_independent_computation() {
    let table = fs::read_to_string(whole_table()).unwrap();
    assert_eq!(table.lines().count(), 1 + 336_776);
    assert!(table.contains(",NA,"));

    let job_file = fs::read_to_string(example("flights.toml")).unwrap();
    let server = Launch::run().file("sample.csv", &table).job(&job_file).start();
    assert_every_api_agrees_with(&server, &table);
}
