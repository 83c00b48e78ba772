//! Sinks with `when`, several sinks of one state, and windows that an idle source leaves open.

use std::fs;

use jiff::Timestamp;
use qstate_tests::{
    Launch, Process, Server, assert_mentions, eventually, eventually_eq, json_lines,
};
use serde_json::{Value, json};

use super::{MINUTELY, sent_after, upsert};
use crate::fixtures::{CLICKS, clicks_at, clicks_on, sent_to, windowed_clicks};

const BALANCES: &str =
    "name = 'clicks'\npartitions = 2\n[[state]]\nname = 's'\nkey = 'k'\nvalue = { n = 'sum(x)' }\n";

fn to_file(path: &str, when: &str) -> String {
    format!("{{ type = 'file', path = '{path}', every = '10ms', when = \"{when}\" }}")
}

fn latest(server: &Server, path: &str, key: &str) -> Option<Value> {
    sent_to(&server.path(path)).into_iter().rfind(|it| it["key"] == key)
}

#[test]
fn a_key_is_sent_while_it_meets_the_condition_and_once_when_it_stops() {
    let sinks = [to_file("high", "n > 5"), to_file("all", "key <> ''")].join(", ");
    let mut server = Server::with_job(&format!("{BALANCES}sink = [{sinks}]"));
    let add = |server: &Server, key: &str, x: i64, sum: i64| {
        server.job("clicks").post(json!({"k": key, "x": x}).to_string());
        eventually_eq(
            || latest(server, "all", key),
            Some(json!({"key": key, "value": {"n": sum}})),
        );
    };
    let (six, unmatched) =
        (json!({"key": "a", "value": {"n": 6}}), json!({"key": "a", "removed": "unmatched"}));
    add(&server, "low", 1, 1);
    add(&server, "a", 6, 6);
    eventually_eq(|| latest(&server, "high", "a"), Some(six.clone()));
    server.stop(qstate_tests::Signal::TERM).success();
    server.start_again();
    add(&server, "a", -3, 3);
    eventually_eq(|| latest(&server, "high", "a"), Some(unmatched.clone()));
    add(&server, "a", -1, 2);
    server.job("clicks").request("DELETE", "/states/s/keys/low").send().expect(204);
    add(&server, "a", 4, 6);
    eventually_eq(|| sent_to(&server.path("high")), vec![six.clone(), unmatched, six]);
    let report = server.job("clicks").report();
    assert_eq!(
        Vec::from_iter(report.sinks.iter().map(|it| it.when.as_deref())),
        [Some("n > 5"), Some("key <> ''")]
    );
}

#[test]
fn a_window_that_a_late_event_takes_out_of_the_condition_is_unmatched() {
    let server = Server::with_job(&format!(
        "{}sink = {{ type = 'file', path = 'sent', when = 'value = 2' }}",
        windowed_clicks(MINUTELY)
    ));
    assert_eq!(sent_after(&server, &clicks_at("a", [0, 0, 1, 2])), [upsert("a", 0, 2)]);
    let mut unmatched = upsert("a", 0, 0);
    unmatched.as_object_mut().unwrap().remove("value");
    unmatched["removed"] = json!("unmatched");
    assert_eq!(sent_after(&server, &clicks_at("a", [0]))[1..], [unmatched]);
    assert_eq!(sent_after(&server, &clicks_at("a", [0, 1]))[2..], [upsert("a", 1, 2)]);
}

#[test]
fn an_update_of_the_condition_or_of_the_list_sends_each_sink_what_it_lacks() {
    let with = |sinks: &[String]| format!("{CLICKS}sink = [{}]", sinks.join(", "));
    let server =
        Launch::run().flag("--allow-path", ".").job(&with(&[to_file("one", "value > 1")])).start();
    let job = server.job("clicks");
    job.post(clicks_on(["a", "b", "b"]));
    eventually_eq(|| sent_to(&server.path("one")), vec![json!({"key": "b", "value": 2})]);
    let both = with(&[to_file("two", "value > 0"), to_file("one", "value = 1")]);
    job.put(&both).expect(200);
    eventually_eq(|| latest(&server, "one", "a"), Some(json!({"key": "a", "value": 1})));
    eventually_eq(
        || latest(&server, "one", "b"),
        Some(json!({"key": "b", "removed": "unmatched"})),
    );
    eventually_eq(|| sent_to(&server.path("two")).len(), 2);

    server.cli(&["savepoint", "clicks", "saved"]).success();
    let copy = both
        .replace("\"clicks\"\npartitions = 2", "'copy'\npartitions = 3")
        .replace("'one'", "'three'");
    fs::write(server.path("copy.toml"), copy.replace("'two'", "'four'")).unwrap();
    server.cli(&["submit", "copy.toml", "--from-savepoint", "saved"]).success();
    server.job("copy").wait_until_started();
    server.job("copy").post(clicks_on(["a"]));
    eventually_eq(
        || latest(&server, "three", "a"),
        Some(json!({"key": "a", "removed": "unmatched"})),
    );
    eventually_eq(|| latest(&server, "four", "a"), Some(json!({"key": "a", "value": 2})));
}

#[test]
fn check_finds_a_condition_on_what_the_value_lacks() {
    let launch = Launch::check().job(&format!("{BALANCES}sink = {}", to_file("out", "m > 5")));
    assert_mentions!(Process::run(&mut launch.command()).failure(2), "unknown field 'm'");
}

#[test]
fn the_watermark_follows_the_clock_while_the_source_is_idle_only_if_asked() {
    let job_file = |name: &str, setting: &str| {
        let timed = windowed_clicks("type = 'tumbling', size = '1s'").replace("clicks", name);
        let timed = timed.replace("[time]", &format!("[time]\nidle_after = '200ms'\n{setting}"));
        format!("{timed}sink = {{ type = 'file', path = '{name}' }}")
    };
    let server = Launch::run()
        .job(&job_file("waits", ""))
        .job(&job_file("advances", "advance_when_idle = true"))
        .start();
    let event = json_lines([json!({"item": "a", "time": Timestamp::now().to_string()})]);
    for name in ["waits", "advances"] {
        server.job(name).post(&event);
    }
    assert_eq!(eventually("the window is sent", || latest(&server, "advances", "a"))["value"], 1);
    assert_eq!(
        server.job("waits").entry("counts", "a", "").unwrap()["windows"][0]["complete"],
        false
    );
}

#[test]
fn a_deletion_reaches_a_sink_only_if_it_was_sent_a_window_though_that_is_dropped() {
    let job_file = windowed_clicks("type = 'tumbling', size = '1m', retain = '2m'");
    let server = Server::with_job(&format!(
        "{job_file}sink = {{ type = 'file', path = 'sent', when = 'value = 2' }}"
    ));
    let job = server.job("clicks");
    job.post(clicks_at("unsent", [0]));
    assert_eq!(sent_after(&server, &clicks_at("a", [0, 0, 10])), [upsert("a", 0, 2)]);
    for key in ["unsent", "unknown", "a"] {
        job.request("DELETE", &format!("/states/counts/keys/{key}?purge=true")).send().expect(204);
    }
    assert_eq!(sent_to(&server.path("sent"))[1..], [json!({"key": "a", "removed": "deleted"})]);
}

#[test]
fn a_sink_that_gains_a_condition_still_hears_of_the_windows_that_it_has() {
    let with = |more| {
        format!("{}sink = {{ type = 'file', path = 'sent'{more} }}", windowed_clicks(MINUTELY))
    };
    let server = Launch::run().flag("--allow-path", ".").job(&with("")).start();
    let job = server.job("clicks");
    job.post(clicks_at("b", [0]));
    assert_eq!(sent_after(&server, &clicks_at("a", [0, 2])).len(), 2);
    job.put(&with(", when = 'value > 5'")).expect(200);
    job.post(clicks_at("a", [0]));
    eventually_eq(
        || latest(&server, "sent", "a").map(|it| it["removed"].clone()),
        Some(json!("unmatched")),
    );
    job.request("DELETE", "/states/counts/keys/b?purge=true").send().expect(204);
    assert_eq!(latest(&server, "sent", "b"), Some(json!({"key": "b", "removed": "deleted"})));
}

#[test]
fn of_two_sinks_with_one_destination_each_keeps_its_own_matches() {
    let with = |sinks: &[String]| format!("{CLICKS}sink = [{}]", sinks.join(", "));
    let [low, high] = ["value > 0", "value > 100"].map(|when| to_file("out", when));
    let server = Launch::run().flag("--allow-path", ".").job(&with(&[low, high.clone()])).start();
    let job = server.job("clicks");
    job.post(clicks_on(["a"]));
    eventually_eq(|| latest(&server, "out", "a"), Some(json!({"key": "a", "value": 1})));
    job.put(&with(&[high])).expect(200);
    job.request("DELETE", "/states/counts/keys/a?purge=true").send().expect(204);
    assert_eq!(latest(&server, "out", "a"), Some(json!({"key": "a", "value": 1})));
}

#[test]
fn a_match_is_sent_once_though_the_next_event_ends_it() {
    let mut server = Server::with_job(&format!("{BALANCES}sink = {}", to_file("high", "n > 5")));
    let events = [("a", 1), ("a", 5), ("a", 1), ("a", 1), ("a", -8)];
    server.job("clicks").post(json_lines(events.map(|(key, x)| json!({"k": key, "x": x}))));
    let expected =
        [json!({"key": "a", "value": {"n": 6}}), json!({"key": "a", "removed": "unmatched"})];
    eventually_eq(|| sent_to(&server.path("high")), expected.to_vec());
    server.kill();
    server.start_again();
    server.job("clicks").post(json!({"k": "b", "x": 9}).to_string());
    eventually("the next match is sent", || latest(&server, "high", "b"));
    assert_eq!(latest(&server, "high", "a").as_ref(), expected.last());
}

#[test]
fn check_finds_arithmetic_on_aggregates_of_times() {
    let job_file = BALANCES.replace("sum(x)", "last(event_time()) - lag(event_time())");
    assert_mentions!(
        Process::run(&mut Launch::check().job(&job_file).command()).failure(2),
        "date_diff"
    );
}
