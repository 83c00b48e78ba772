//! What sinks are sent, and when.

mod conditions;
pub mod destinations;
mod redis;
mod resets;
mod stalls;
mod webhook;

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;

use jiff::Timestamp;
use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, assert_mentions, eventually, eventually_eq, json_lines};
use serde_json::{Value, json};

use crate::fixtures::{
    CLICKS, clicks_at, clicks_on, messages, minute, sent_to, wait_for_sinks, windowed_clicks,
};

const TO_FILE: &str = "sink = { type = 'file', path = 'sent' }\n";
const MINUTELY: &str = "type = 'tumbling', size = '1m'";

fn upsert(key: &str, start: i64, value: u64) -> Value {
    json!({"key": key, "start": minute(start), "end": minute(start + 1), "value": value})
}

/// Posts events, and returns all that the file sink has been sent once they have had their effect.
#[track_caller]
fn sent_after(server: &Server, events: &str) -> Vec<Value> {
    server.job("clicks").post(events);
    wait_for_sinks(&server.job("clicks"));
    sent_to(&server.path("sent"))
}

#[test]
fn stdout_gets_a_line_for_each_window_whatever_its_key_holds() {
    let mut server = Server::with_job(&(windowed_clicks(MINUTELY) + "sink = { type = 'stdout' }"));
    let key = "two\nlines \u{1b}[31m\"red\"";
    server.job("clicks").post(clicks_at(key, [0, 0, 1, 2]));
    let expected = vec![upsert(key, 0, 2), upsert(key, 1, 1)];
    eventually_eq(|| messages(&server.process().stdout()), expected);
    assert!(!server.process().stdout().contains('\u{1b}'));
    let sink = &server.job("clicks").report().sinks[0];
    assert_eq!((sink.state.as_str(), sink.kind.as_str()), ("counts", "stdout"));
}

#[test]
fn a_window_is_sent_when_it_completes_and_when_it_changes_but_not_when_it_is_dropped() {
    let window = format!("{MINUTELY}, retain = '5m'");
    let server = Server::with_job(&(windowed_clicks(&window) + TO_FILE));
    assert!(sent_after(&server, &clicks_at("a", [0])).is_empty());
    assert_eq!(sent_after(&server, &clicks_at("b", [1])), [upsert("a", 0, 1)]);
    assert_eq!(sent_after(&server, &clicks_at("a", [0]))[1..], [upsert("a", 0, 2)]);
    assert_eq!(sent_after(&server, &clicks_at("b", [60]))[2..], [upsert("b", 1, 1)]);
    assert_eq!(server.job("clicks").entry("counts", "a", ""), None);
}

#[test]
fn emit_final_sends_a_window_once() {
    let job_file = windowed_clicks(&format!("{MINUTELY}, allowed_lateness = '2m'"))
        + "sink = { type = 'file', path = 'sent', emit = 'final' }";
    let server = Server::with_job(&job_file);
    assert!(sent_after(&server, &clicks_at("a", [0, 2, 0])).is_empty());
    assert_eq!(sent_after(&server, &clicks_at("a", [3, 0])), [upsert("a", 0, 2)]);
}

#[test]
fn changes_are_coalesced_per_every() {
    let sink = "sink = { type = 'file', path = 'sent', every = '500ms' }";
    let server = Server::with_job(&format!("{CLICKS}{sink}"));
    let start = Timestamp::now();
    for _ in 0..100 {
        server.job("clicks").post(clicks_on(["a", "a"]));
    }
    let periods = Timestamp::now().duration_since(start).as_millis() / 500 + 2;
    let sent = || sent_to(&server.path("sent"));
    eventually_eq(|| sent().pop(), Some(json!({"key": "a", "value": 200})));
    assert!(sent().len() as i128 <= periods, "{:?}", sent());
    assert!(sent().is_sorted_by(|a, b| a["value"].as_u64() < b["value"].as_u64()), "{:?}", sent());
}

#[test]
fn the_end_of_a_file_sends_what_was_waiting_for_every() {
    let settings = "sink = { type = 'file', path = 'sent', every = '7d' }\n\
                    [source]\ntype = 'file'\npath = 'clicks.jsonl'";
    let launch = Launch::run().file("clicks.jsonl", clicks_on(["a", "a"]));
    let server = launch.job(&format!("{CLICKS}{settings}")).start();
    server.job("clicks").wait_until(JobStatus::Finished);
    eventually_eq(|| sent_to(&server.path("sent")), vec![json!({"key": "a", "value": 2})]);
}

#[test]
fn a_sink_hears_of_keys_that_are_deleted_or_expire() {
    let settings = "delete_when = 'gone'\nttl = '2s'\n\
                    sink = { type = 'file', path = 'sent', every = '50ms' }";
    let mut server = Server::with_job(&format!("{CLICKS}{settings}"));
    let file = server.path("sent");
    let latest = |key: &str| sent_to(&file).into_iter().rfind(|message| message["key"] == key);
    let deletion = json_lines([json!({"item": "deleted", "gone": true})]);
    server.job("clicks").post(clicks_on(["deleted", "reborn"]) + &deletion);
    server.job("clicks").post(deletion.replace("deleted", "reborn") + &clicks_on(["reborn"]));
    eventually_eq(|| latest("reborn"), Some(json!({"key": "reborn", "value": 1})));

    server.crash_and_recover();
    eventually_eq(|| latest("reborn"), Some(json!({"key": "reborn", "removed": "expired"})));
    assert_eq!(latest("deleted"), Some(json!({"key": "deleted", "removed": "deleted"})));
}

#[test]
fn through_kills_a_file_gets_every_window_and_no_torn_line() {
    let job_file = windowed_clicks(MINUTELY) + TO_FILE;
    let mut server = Launch::run().job(&job_file).flag("--max-log", "64KiB").start();
    let (clicks, file) = (server.job("clicks"), server.path("sent"));
    let (rounds, minutes, items) = (6, 20, 50);
    for round in 0..rounds {
        let events = (round * minutes..(round + 1) * minutes)
            .flat_map(|at| (0..items).map(move |item| clicks_at(&item.to_string(), [at, at])));
        let post = clicks.request("POST", "/events?wait=durable");
        let size = || fs::metadata(&file).map_or(0, |metadata| metadata.len());
        let size_before = size();
        post.body(events.collect::<String>()).send().expect(200);
        if round % 2 == 1 {
            eventually("delivery is under way", || size() > size_before);
        }
        server.kill();
        if round == 3 {
            // What a kill in the middle of a write leaves, which chance would rarely give.
            let mut file = OpenOptions::new().append(true).open(&file).unwrap();
            file.write_all(br#"{"key":"7","sta"#).unwrap();
        }
        server.start_again();
    }

    let sent = sent_after(&server, &clicks_at("end", [rounds * minutes]));
    assert!(fs::read_to_string(&file).unwrap().ends_with('\n'));
    let place = |message: &Value| format!("{} {}", message["key"], message["start"]);
    let sent: BTreeMap<_, _> = sent.iter().map(|message| (place(message), message)).collect();
    assert_eq!(sent.len() as i64, rounds * minutes * items);
    for at in 0..rounds * minutes {
        for expected in (0..items).map(|item| upsert(&item.to_string(), at, 2)) {
            assert_eq!(*sent[&place(&expected)], expected);
        }
    }
}

#[test]
fn a_job_whose_file_cannot_be_written_is_refused() {
    let launch = Launch::run().file("sent/in-the-way", "").job(&format!("{CLICKS}{TO_FILE}"));
    assert_mentions!(launch.refused(), "clicks", "sent", "directory");
}
