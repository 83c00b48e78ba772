//! The cases in `tests/golden`. Each is a directory of `job.toml`, `events.jsonl` and `expected.json`.
//!
//! `expected.json` is worked out from the manual, and is never the server's own output. It has the
//! job's `status`, the answers to some `reads` below `/states/`, and what was `sent` to the sink
//! `sent.jsonl`, by key and start. An answer may have members that it leaves out.

use std::fs;
use std::path::Path;

use qstate_tests::{Server, repository};
use serde_json::{Value, json};

use crate::fixtures::{sent_to, wait_for_sinks};

#[test]
fn each_case_as_it_is() {
    for_each_case(1, |server, events| drop(server.job("golden").post(events.concat())));
}

#[test]
fn each_case_with_a_kill_in_the_middle() {
    for_each_case(1, |server, events| {
        let (before, after) = events.split_at(events.len() / 2);
        server.job("golden").post(before.concat());
        server.crash_and_recover();
        server.job("golden").post(after.concat());
    });
}

#[test]
fn each_case_with_other_partitions_and_batches() {
    for_each_case(5, |server, events| {
        for event in events {
            // A body of one bad record gets 400, and is counted all the same.
            let reply = server.job("golden").events(event).send();
            assert!(matches!(reply.status, 200 | 400), "{reply:?}");
        }
    });
}

fn for_each_case(partitions: u32, feed: impl Fn(&mut Server, &[&str])) {
    let cases = fs::read_dir(repository().join("tests/golden")).unwrap();
    let cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).collect();
    assert!(!cases.is_empty());
    let mut faults = Vec::new();
    for case in &cases {
        let read = |name| fs::read_to_string(case.join(name)).unwrap();
        let job_file = read("job.toml");
        assert!(job_file.contains("partitions = 1\n"), "{}", case.display());
        let job_file = job_file.replace("partitions = 1", &format!("partitions = {partitions}"));
        let mut server = Server::with_job(&job_file);
        feed(&mut server, &read("events.jsonl").split_inclusive('\n').collect::<Vec<_>>());
        faults.extend(compare(
            &server,
            case,
            &serde_json::from_str(&read("expected.json")).unwrap(),
        ));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Describes each answer that is wrong.
fn compare(server: &Server, case: &Path, expected: &Value) -> Vec<String> {
    let job = server.job("golden");
    let get = |path: &str| serde_json::from_str(&job.request("GET", path).send().text).unwrap();
    let mut answers = vec![("status", get(""), &expected["status"])];
    for (path, expected) in expected["reads"].as_object().unwrap() {
        answers.push((path, get(&format!("/states/{path}")), expected));
    }
    if let Some(expected) = expected.get("sent") {
        wait_for_sinks(&job);
        answers.push((
            "sent",
            json!(without_repeats(sent_to(&server.path("sent.jsonl")))),
            expected,
        ));
    }
    answers.retain(|(_, actual, expected)| !agrees(actual, expected));
    let describe = |(what, actual, expected)| {
        format!("{}: {what}\n     got {actual}\nexpected {expected}", case.display())
    };
    answers.into_iter().map(describe).collect()
}

fn without_repeats(messages: Vec<Value>) -> Vec<Value> {
    let mut firsts = Vec::new();
    for message in messages {
        if !firsts.contains(&message) {
            firsts.push(message);
        }
    }
    firsts.sort_by_key(|message| (message["key"].to_string(), message["start"].to_string()));
    firsts
}

fn agrees(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(name, expected)| actual.get(name).is_some_and(|it| agrees(it, expected))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| agrees(a, b))
        }
        _ => actual == expected,
    }
}
