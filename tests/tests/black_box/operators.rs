//! The Rust operator API in real jobs: steps, windows, process functions and timers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::TcpStream;

use qstate_proto::report::JobStatus;
use qstate_tests::{
    Job, Launch, Server, Signal, assert_mentions, eventually, eventually_eq, json_lines, repository,
};
use serde_json::{Value, json};

use crate::fixtures::sender_to;

fn window_values(job: &Job, state: &str, key: &str) -> Vec<Value> {
    let entry = job.lookup(state, key).send().expect(200);
    entry["windows"].as_array().unwrap().iter().map(|window| window["value"].clone()).collect()
}

/// The lines of JSON in `text`.
fn messages(text: &str) -> Vec<Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
fn steps_are_chained_and_a_panic_in_one_rejects_its_whole_record() {
    let server = Launch::rust_job("readings").start();
    let readings = server.job("readings");
    let report = readings.post(json_lines([
        json!({"sensor": "A", "at": 0, "values": (0..=1024).collect::<Vec<_>>()}),
        json!({"sensor": "a", "at": 0, "values": [-1]}),
        json!({"sensor": "a", "at": 0, "values": [5, 666_666]}),
    ]));
    assert_eq!((report.accepted, report.filtered, report.rejected), (1, 1, 1));
    assert_mentions!(report.errors[0].reason, "an unlucky value");
    assert_eq!(readings.value("total", "a"), Some(json!(["a", 524_800])));
}

#[test]
fn folds_merge_in_order_of_time_over_panes_and_sessions() {
    let mut server = Launch::rust_job("readings").start();
    let readings = server.job("readings");
    let post =
        |at: i64| readings.post(json_lines([json!({"sensor": "a", "at": at, "values": [at]})]));
    post(1500);
    post(100);
    assert_eq!(window_values(&readings, "sessions", "a"), [json!([100]), json!([1500])]);
    server.stop(Signal::TERM).success();
    server.start_again();
    post(900);

    for _ in ["as it happened", "as replayed"] {
        assert_eq!(window_values(&readings, "tumbling", "a"), [json!([100, 900]), json!([1500])]);
        assert_eq!(
            window_values(&readings, "sliding", "a"),
            [json!([100, 900]), json!([100, 900, 1500]), json!([1500])]
        );
        assert_eq!(window_values(&readings, "sessions", "a"), [json!([100, 1500, 900])]);
        let merged =
            readings.request("GET", "/states/tumbling/keys/a?merge=true").send().expect(200);
        assert_eq!(merged["value"], json!([100, 900, 1500]));
        server.crash_and_recover();
    }
}

#[test]
fn a_session_fold_that_cannot_merge_is_refused() {
    assert_mentions!(Launch::rust_job("unmergeable").refused(), "visits", "Fold::merge");
}

/// Event-time timers as simply as they can be had: one set, looked at after every event.
#[derive(Default)]
struct TimerModel {
    highest: Option<i64>,
    timers: BTreeSet<(i64, String)>,
    traces: BTreeMap<String, Vec<(&'static str, i64)>>,
}

impl TimerModel {
    fn take(&mut self, key: &str, at: i64, set: &[i64], cancel: &[i64]) {
        self.traces.entry(key.to_owned()).or_default().push(("event", at));
        self.timers.extend(set.iter().map(|time| (*time, key.to_owned())));
        self.timers.retain(|(time, owner)| owner != key || !cancel.contains(time));
        self.highest = self.highest.max(Some(at));
        while self.timers.first().is_some_and(|(time, _)| Some(time + 20) <= self.highest) {
            let (time, key) = self.timers.pop_first().unwrap();
            self.traces.entry(key).or_default().push(("timer", time));
        }
    }
}

#[test]
fn timers_agree_with_a_naive_model_over_random_orders_and_batch_sizes() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let launch = Launch::rust_job("alarms").env("PARTITIONS", random.u32(1..=5));
        let mut server = launch.flag("--max-log", "64KiB").start();
        let (alarms, mut model, mut now) = (server.job("alarms"), TimerModel::default(), 0);
        for batch in 0..40 {
            let size = if random.bool() { random.usize(1..4) } else { random.usize(1..150) };
            let orders: Vec<_> = (0..size)
                .map(|_| {
                    now += random.i64(0..4);
                    let (key, at) = (format!("k{}", random.u8(..7)), now - random.i64(0..60));
                    let [set, cancel] = [3, 8].map(|most| {
                        (0..random.usize(..most))
                            .map(|_| now + random.i64(-40..120))
                            .collect::<Vec<_>>()
                    });
                    model.take(&key, at, &set, &cancel);
                    json!({"key": key, "at": at, "set": set, "cancel": cancel})
                })
                .collect();
            alarms.post(json_lines(orders));
            if batch % 15 == 14 {
                server.crash_and_recover();
            }
        }
        let mut fired = BTreeSet::new();
        for (key, trace) in &model.traces {
            assert_eq!(alarms.value("trace", key), Some(json!(trace)), "seed {seed}, key {key}");
            fired.extend(
                trace
                    .iter()
                    .filter(|(kind, _)| *kind == "timer")
                    .map(|(_, time)| (key.clone(), *time)),
            );
        }
        assert!(fired.len() > 300, "seed {seed} fired only {}", fired.len());
        eventually_eq(|| BTreeSet::from_iter(sent(&server)), fired);
    }
}

/// The key and the time of each timer that has reached the sink.
fn sent(server: &Server) -> Vec<(String, i64)> {
    let lines = messages(&std::fs::read_to_string(server.path("alarms.jsonl")).unwrap());
    lines
        .iter()
        .map(|line| (line["key"].as_str().unwrap().to_owned(), line["value"].as_i64().unwrap()))
        .collect()
}

#[test]
fn a_burst_of_timers_fires_once_each_through_kills() {
    let mut server = Launch::rust_job("alarms").flag("--memory", "32MiB").start();
    let alarms = server.job("alarms");
    let times: Vec<_> = (1000..31_000).collect();
    alarms.post(json_lines([json!({"key": "a", "at": 0, "set": times})]));
    let jump = alarms
        .request("POST", "/events?wait=durable")
        .body(json!({"key": "b", "at": 99_000}).to_string());
    jump.send().expect(200);
    for _ in 0..2 {
        server.crash_and_recover();
    }
    let expected = [("event", 0)].into_iter().chain(times.iter().map(|time| ("timer", *time)));
    assert!(alarms.value("trace", "a") == Some(json!(expected.collect::<Vec<_>>())));
}

#[test]
fn timers_that_come_due_while_the_node_is_down_fire_once_and_in_order() {
    let mut server = Launch::rust_job("alarms").start();
    let alarms = server.job("alarms");
    alarms.post(json_lines([json!({"key": "a", "at": 0, "after": [1500, 1100, 1300, 3_600_000]})]));
    let posted = std::time::Instant::now();
    server.kill();
    eventually("the timers to be due", || posted.elapsed().as_millis() > 1500);

    for _ in ["after the downtime", "after another crash"] {
        server.start_again();
        let trace: Vec<(String, i64)> =
            serde_json::from_value(alarms.value("trace", "a").unwrap()).unwrap();
        let after_first: Vec<_> =
            trace[1..].iter().map(|(kind, time)| (kind.as_str(), time - trace[1].1)).collect();
        assert_eq!(after_first, [("clock", 0), ("clock", 200), ("clock", 400)]);
        server.kill();
    }
}

#[test]
fn a_function_is_opened_and_closed_in_each_partition_and_cannot_be_queried() {
    let mut server = Launch::rust_job("alarms").env("PARTITIONS", 3).start();
    let alarms = server.job("alarms");
    alarms.wait_until(JobStatus::Running);
    assert_mentions!(
        alarms.lookup("alarms", "a").send().error("unknown_state"),
        "its states are: trace"
    );
    let printed = server.stop(Signal::TERM).success();
    assert_eq!((printed.matches("open\n").count(), printed.matches("close\n").count()), (3, 3));
}

/// Asserts that a word count prints each word's count for the second that it came in.
fn assert_prints_batches(mut server: Server, mut sender: TcpStream) {
    writeln!(sender, "to be or not to be").unwrap();
    let counts = eventually("the batch to be printed", || {
        Some(messages(&server.process().stdout())).filter(|printed| printed.len() == 4)
    });
    let by_word: BTreeMap<_, _> = counts
        .iter()
        .map(|it| (it["key"].as_str().unwrap(), it["value"].as_u64().unwrap()))
        .collect();
    assert_eq!(by_word, [("be", 2), ("not", 1), ("or", 1), ("to", 2)].into());
    let edge = |name: &str| {
        counts[0][name]
            .as_str()
            .unwrap()
            .parse::<qstate_proto::Timestamp>()
            .unwrap()
            .as_millisecond()
    };
    assert_eq!(edge("end") - edge("start"), 1000);
}

fn example(path: &str) -> String {
    std::fs::read_to_string(repository().join("examples").join(path)).unwrap()
}

#[test]
fn the_network_word_count_prints_each_second_as_a_job_file() {
    let server = Server::with_job(&example("word-count/batches.toml").replace(":9999", ":0"));
    let sender = sender_to(&server.job("batches"));
    assert_prints_batches(server, sender);
}

#[test]
fn the_network_word_count_prints_each_second_in_rust() {
    let server = Launch::example("word_count").env("WORDS_ADDRESS", "127.0.0.1:0").start();
    let sender = sender_to(&server.job("batches"));
    assert_prints_batches(server, sender);
}

#[test]
fn the_clicks_example_shows_its_open_window() {
    let server = Server::with_job(&example("clicks/clicks.toml"));
    let clicks = server.job("clicks");
    clicks.post(example("clicks/clicks.jsonl"));
    let entry = clicks.lookup("perMinute", "tea").send().expect(200);
    let windows = entry["windows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["value"].as_u64().unwrap(), it["complete"] == true));
    assert_eq!(windows.collect::<Vec<_>>(), [(3, true), (1, true), (2, false)]);
    for options in [&[][..], &["--spans", "1m,10m", "--at", "latest"]] {
        let printed =
            server.cli(&[&["get", "clicks", "perMinute", "tea"], options].concat()).success();
        assert_mentions!(example("clicks/README.md"), printed);
    }
}

#[test]
fn the_silence_example_flags_only_the_device_that_has_stopped() {
    let mut server = Launch::example("silence").start();
    let devices = server.job("devices");
    let beat = |device, at| json!({"device": device, "at": format!("2025-01-01T{at}Z")});
    devices.post(json_lines([
        beat("pump", "10:00:00"),
        beat("fan", "10:00:10"),
        beat("fan", "10:01:00"),
        beat("fan", "10:01:30"),
    ]));
    assert_eq!(devices.value("health", "pump").unwrap()["silent"], true);
    assert_eq!(devices.value("health", "fan").unwrap()["silent"], false);
    let alerts = messages(&server.stop(Signal::TERM).success());
    assert_eq!(alerts.iter().map(|alert| &alert["key"]).collect::<Vec<_>>(), ["pump"]);
}
