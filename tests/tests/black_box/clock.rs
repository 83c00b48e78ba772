//! What follows the clock: `ttl`, and the windows of a job without event time.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use qstate_tests::{Job, Server, Signal, block_on, eventually};
use serde_json::{Value, from_value, json};

use crate::fixtures::{CLICKS, clicks_on, files_in, sent_to, wait_for_sinks};

const TTL: Duration = Duration::from_secs(2);

/// `lasting` outlives the test, and tells when the others' events arrived.
const EXPIRING: &str = r#"name = "clicks"
partitions = 2

[[state]]
name = "lasting"
key = "item"
value = "count(*)"
ttl = "1h"

[[state]]
name = "plain"
key = "item"
value = { clicks = "count(*)", users = "count(distinct user)", by_user = "count_by(user)" }
ttl = "2s"

[[state]]
name = "windowed"
key = "item"
value = "count(*)"
window = { type = "tumbling", size = "1d" }
ttl = "2s"
"#;

/// Returns the time of its arrival.
fn click(job: &Job, user: &str) -> Timestamp {
    job.post(json!({"item": "a", "user": user}).to_string());
    from_value(job.entry("lasting", "a", "").unwrap()["updated_at"].take()).unwrap()
}

fn wait_past(time: Timestamp) {
    eventually(&format!("it is {time}"), || Timestamp::now() > time + Duration::from_millis(1));
}

fn assert_expires_through(interruption: Option<Signal>) {
    let mut server = Server::with_job(EXPIRING);
    let clicks = server.job("clicks");
    click(&clicks, "ann");
    let arrival = click(&clicks, "bob");
    let stopped = interruption.map(|signal| server.stop(signal));
    wait_past(arrival + TTL);
    if stopped.is_some() {
        server.start_again();
    }

    for state in ["plain", "windowed"] {
        assert_eq!(clicks.entry(state, "a", ""), None);
        clicks.request("GET", &format!("/states/{state}/keys/a")).send().error("unknown_key");
        server.cli(&["get", "clicks", state, "a"]).failure(1);
    }
    for query in ["merge=true", "last=1h", "spans=1h,2d"] {
        assert_eq!(clicks.entry("windowed", "a", query), None);
    }
    assert_eq!(block_on(server.client().state::<Value>("clicks", "plain").get("a")).unwrap(), None);

    click(&clicks, "ann");
    let afresh = json!({"clicks": 1, "users": 1, "by_user": {"ann": 1}});
    assert_eq!(clicks.value("plain", "a"), Some(afresh));
    assert_eq!(clicks.entry("windowed", "a", "merge=true").unwrap()["value"], 1);
    assert_eq!(clicks.value("lasting", "a"), Some(json!(3)));
}

#[test]
fn an_expired_key_is_absent_at_once_and_starts_again_from_empty() {
    assert_expires_through(None);
}

#[test]
fn a_key_in_the_log_expires_while_the_server_is_down() {
    assert_expires_through(Some(Signal::KILL));
}

#[test]
fn a_stored_key_expires_while_the_server_is_down() {
    assert_expires_through(Some(Signal::TERM));
}

#[test]
fn a_key_lives_until_its_ttl_after_its_last_event() {
    let server = Server::with_job(EXPIRING);
    let clicks = server.job("clicks");
    wait_past(click(&clicks, "ann") + TTL / 4);
    let last = click(&clicks, "bob");
    eventually("the key expires", || clicks.value("plain", "a").is_none());
    assert!(Timestamp::now() >= last + TTL);
}

#[test]
fn windows_close_with_no_traffic_and_then_the_idle_job_writes_nothing() {
    let settings = "window = { type = 'tumbling', size = '200ms', retain = '1h' }\n\
                    sink = { type = 'file', path = 'sent' }\n";
    let server = Server::with_job(&format!("{CLICKS}{settings}"));
    let clicks = server.job("clicks");
    clicks.post(clicks_on(["a"]));
    let sent = eventually("the window is sent", || sent_to(&server.path("sent")).pop());
    let (start, end) = (&sent["start"], &sent["end"]);
    assert_eq!(sent, json!({"key": "a", "start": start, "end": end, "value": 1}));
    assert!(Timestamp::now() >= from_value::<Timestamp>(end.clone()).unwrap());
    let window = json!({"start": start, "end": end, "value": 1, "complete": true, "final": true});
    assert_eq!(clicks.entry("counts", "a", "").unwrap()["windows"], json!([window]));

    wait_for_sinks(&clicks);
    let directory = server.directory_of(&clicks).join("log");
    let log = || Vec::from_iter(files_in(&directory, "log").iter().map(|it| fs::read(it).unwrap()));
    let before = log();
    assert!(!before.is_empty());
    // There is no condition to wait for: several windows' time must pass with nothing done.
    sleep(Duration::from_millis(1200));
    assert!(log() == before, "the log has changed");
}

#[test]
fn with_no_sink_to_wait_for_it_a_session_still_closes_and_is_dropped() {
    let window = "window = { type = 'session', gap = '100ms', retain = '2s' }\n";
    let server = Server::with_job(&format!("{CLICKS}{window}"));
    let clicks = server.job("clicks");
    clicks.post(clicks_on(["a"]));
    eventually("the session is complete", || {
        let session = clicks.entry("counts", "a", "").expect("it is retained")["windows"][0].take();
        assert_eq!(session["complete"], session["final"]);
        session["complete"] == true
    });
    eventually("the session is dropped", || clicks.entry("counts", "a", "").is_none());
}
