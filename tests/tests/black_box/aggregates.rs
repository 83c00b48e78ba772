//! What job files compute, and what becomes of events that a state cannot take.

use qstate_tests::{Job, Server, Signal, assert_mentions, json_lines};
use serde_json::json;

use crate::fixtures::{outcomes, records};

const NUMBERS: &str = r#"
name = "numbers"
partitions = 2

[[state]]
name = "stats"
key = "k"
value = { all = "count(*)", given = "count(n)", sum = "sum(n)", min = "min(n)", max = "max(n)", avg = "avg(n)" }

[[state]]
name = "latest"
key = "k"
value = "last(*)"
"#;

fn numbers() -> (Server, Job) {
    let server = Server::with_job(NUMBERS);
    let job = server.job("numbers");
    (server, job)
}

#[test]
fn the_numbers_0_to_1024_go_to_one_key() {
    let (_server, job) = numbers();
    job.post(json_lines((0..=1024).map(|n| json!({"k": "a", "n": n}))));

    let stats =
        json!({"all": 1025, "given": 1025, "sum": 524_800, "min": 0, "max": 1024, "avg": 512.0});
    assert_eq!(job.value("stats", "a"), Some(stats));
    assert_eq!(job.value("latest", "a"), Some(json!({"k": "a", "n": 1024})));
}

#[test]
fn nulls_and_missing_fields_are_left_out() {
    let (_server, job) = numbers();
    job.post(json_lines([
        json!({"k": "some", "n": null}),
        json!({"k": "some", "n": -3}),
        json!({"k": "some"}),
        json!({"k": "none"}),
    ]));

    let some = json!({"all": 3, "given": 1, "sum": -3, "min": -3, "max": -3, "avg": -3.0});
    let none = json!({"all": 1, "given": 0, "sum": null, "min": null, "max": null, "avg": null});
    assert_eq!(job.value("stats", "some"), Some(some));
    assert_eq!(job.value("stats", "none"), Some(none));
}

#[test]
fn integers_fractions_and_text_that_spells_a_number_mix() {
    let (_server, job) = numbers();
    job.post(json_lines([json!(10), json!(0.5), json!("9")].map(|n| json!({"k": "a", "n": n}))));

    let stats = json!({"all": 3, "given": 3, "sum": 19.5, "min": 0.5, "max": 10, "avg": 6.5});
    assert_eq!(job.value("stats", "a"), Some(stats));
}

#[test]
fn integers_are_exact_and_overflow_is_a_reject_of_that_state_alone() {
    let (_server, job) = numbers();
    job.post(json_lines([i64::MAX - 1, 1].map(|n| json!({"k": "a", "n": n}))));
    let full = job.value("stats", "a").unwrap();
    assert_eq!((&full["sum"], &full["max"]), (&json!(i64::MAX), &json!(i64::MAX - 1)));

    job.post(r#"{"k": "a", "n": 2}"#);
    assert_eq!(job.value("stats", "a"), Some(full), "no aggregate of the state changes");
    assert_eq!(job.value("latest", "a"), Some(json!({"k": "a", "n": 2})));

    let report = job.report();
    assert_eq!(records(&report), (3, 0));
    assert_eq!(outcomes(&report, "stats"), (2, 0, 1));
    assert_eq!(outcomes(&report, "latest"), (3, 0, 0));
    let reject = &job.rejects()[0];
    assert_eq!(reject.state.as_deref(), Some("stats"));
    assert_mentions!(reject.reason, "overflow");
}

#[test]
fn a_wrong_type_is_a_reject_that_does_not_create_the_key() {
    let (_server, job) = numbers();
    job.post(r#"{"k": "a", "n": "plenty"}"#);

    assert_eq!(job.value("stats", "a"), None);
    assert_eq!(outcomes(&job.report(), "stats"), (0, 0, 1));
    assert_mentions!(job.rejects()[0].reason, "plenty");
}

#[test]
fn counters_and_rejects_add_up_and_survive_any_restart() {
    let (mut server, job) = numbers();
    let body = [
        r#"{"k": "a", "n": 9223372036854775807}"#,
        r#"{"k": "a", "n": 9223372036854775807}"#,
        r#"{"k": "b", "n": 1}"#,
        r#"{"k": null, "n": 1}"#,
        r#"{"n": 1}"#,
        r#"{"k": oops}"#,
    ];
    job.post(body.join("\n"));
    let rejects = job.rejects();
    assert_eq!(rejects.len(), 2);

    // From the log, then from a checkpoint, then from that checkpoint again.
    for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
        let _ = server.stop(signal);
        server.start_again();
        let report = job.report();
        assert_eq!(records(&report), (5, 1));
        assert_eq!(outcomes(&report, "stats"), (2, 2, 1));
        assert_eq!(outcomes(&report, "latest"), (3, 2, 0));
        assert_eq!(report.lag.records, 0);
        assert_eq!(job.rejects(), rejects);
    }
}

#[test]
fn every_aggregate_goes_on_from_its_checkpoint() {
    let (mut server, job) = numbers();
    job.post(json_lines([4, 1].map(|n| json!({"k": "a", "n": n}))));
    server.stop(Signal::TERM).success();
    server.start_again();
    assert_eq!(job.value("latest", "a"), Some(json!({"k": "a", "n": 1})));

    job.post(r#"{"k": "a", "n": 2.5}"#);
    let stats = json!({"all": 3, "given": 3, "sum": 7.5, "min": 1, "max": 4, "avg": 2.5});
    assert_eq!(job.value("stats", "a"), Some(stats));
    assert_eq!(job.value("latest", "a"), Some(json!({"k": "a", "n": 2.5})));
}
