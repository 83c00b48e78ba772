//! `examples/nexmark`, against DuckDB.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use ::nexmark::EventGenerator;
use ::nexmark::config::NexmarkConfig;
use ::nexmark::event::Event;
use qstate_tests::{Launch, Process, repository, service};
use tempfile::TempDir;

use super::*;
use crate::duckdb::agree;

/// Each source's records, over 100 seconds that span a midnight.
fn events() -> BTreeMap<&'static str, Vec<Value>> {
    let (base_time, rate) = (1_735_689_600_000 - 45_000, 100);
    let config =
        NexmarkConfig { base_time, first_rate: rate, next_rate: rate, ..Default::default() };
    let mut events = BTreeMap::<_, Vec<_>>::new();
    for event in EventGenerator::new(config).take(10_000) {
        let (source, record) = match event {
            Event::Person(it) => ("person", json!(it)),
            Event::Auction(it) => ("auction", json!(it)),
            Event::Bid(it) => ("bid", json!(it)),
        };
        events.entry(source).or_default().push(record);
    }
    events
}

/// Each key's value, or the values of its windows in order.
fn answer(job: &Job) -> BTreeMap<String, Value> {
    let (mut all, mut cursor) = (BTreeMap::new(), String::new());
    loop {
        let page = job
            .request("GET", &format!("/states/answer/keys?limit=1000{cursor}"))
            .send()
            .expect(200);
        for entry in page["entries"].as_array().unwrap() {
            let windows = entry["windows"]
                .as_array()
                .map(|all| all.iter().map(|it| it["value"].clone()).collect());
            all.insert(
                entry["key"].as_str().unwrap().to_owned(),
                windows.unwrap_or_else(|| entry["value"].clone()),
            );
        }
        let Some(next) = page["next"].as_str() else { return all };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn every_query_has_duckdbs_answer() {
    let (events, directory) = (events(), TempDir::new().unwrap());
    for (source, records) in &events {
        fs::write(directory.path().join(source), json_lines(records.clone())).unwrap();
    }
    let mut python = Command::new("python3");
    python
        .env("PYTHONPATH", service("DUCKDB_PY"))
        .arg(repository().join("tests/python/nexmark.py"));
    let (answers, server) =
        (Process::run(python.arg(directory.path())).json(), Launch::run().start());
    for file in fs::read_dir(repository().join("examples/nexmark/queries")).unwrap() {
        let path = file.unwrap().path();
        let (name, text) =
            (path.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let job = server.submit(name, &text);
        for part in 0..4 {
            for (source, records) in
                events.iter().filter(|it| text.contains(&format!("[sources.{}]", it.0)))
            {
                post(
                    &job,
                    source,
                    records.chunks(records.len().div_ceil(4)).nth(part).unwrap().to_vec(),
                );
            }
        }
        let (mut ours, theirs) = (answer(&job), answers[name].as_object().unwrap());
        if name == "q12" {
            let sum = |windows: &Value| {
                windows.as_array().unwrap().iter().flat_map(Value::as_u64).sum::<u64>()
            };
            ours.values_mut().for_each(|it| *it = sum(it).into());
        }
        assert!(
            !ours.is_empty() && ours.len() == theirs.len(),
            "{name}: {} keys for {}",
            ours.len(),
            theirs.len()
        );
        for (key, value) in theirs {
            assert!(
                ours.get(key).is_some_and(|it| agree(it, value)),
                "{name}, {key}: {:?} for {value}",
                ours.get(key)
            );
        }
        assert_eq!(job.rejects().len(), 0, "{name}");
    }
    let top =
        server.job("q19").request("GET", "/states/answer/top?key=1000&n=10").send().expect(200);
    let bids = events["bid"].iter().filter(|it| it["auction"] == 1000);
    let mut prices = Vec::from_iter(bids.map(|it| it["price"].as_u64()));
    prices.sort_by(|one, other| other.cmp(one));
    assert_eq!(
        Vec::from_iter(top["entries"].as_array().unwrap().iter().map(|it| it["value"].as_u64())),
        prices[..10]
    );
}
