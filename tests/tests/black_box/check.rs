//! `qstate-server check`, and the warnings that it shares with `status`.

use std::fs;

use qstate_tests::{Launch, Process, Server, Trial, assert_mentions};
use serde_json::json;

use crate::fixtures::{CLICKS, clicks_from, clicks_on};

const MISSPELT: &str = r#"name = "shop"
partitons = 2

[source]
type = "file"
path = "sales.csv"
format = "cvs"
folow = true

[[step]]
filter = "lenght(item) > 0"

[[step]]
split = { field = "tags", pattern = "(", into = "tag" }

[[state]]
name = "totals"
key = "item ||"
value = "stdev(cents)"

[[state]]
name = "totals"
key = "item"
wehre = "cents > 0"
value = { p = "approx_percentile(cents, 99)" }
"#;

#[test]
fn every_error_is_reported_at_once_with_its_line_and_the_nearest_name() {
    let errors = [
        (2, "partitons", "'partitions'"),
        (7, "cvs", "'csv'"),
        (8, "folow", "'follow'"),
        (11, "lenght", "'length'"),
        (14, "(", "unclosed"),
        (18, "item ||", "expression"),
        (19, "stdev", "'stddev'"),
        (22, "totals", "state"),
        (24, "wehre", "'where'"),
        (25, "approx_percentile", "0 to 1"),
    ];
    let message = Launch::check().job(MISSPELT).refused();
    assert_eq!(message.lines().count(), errors.len(), "{message}");
    for (said, (line, wrong, help)) in message.lines().zip(errors) {
        assert_mentions!(said, "job-1.toml", format!("line {line}:"), wrong, help);
    }
}

#[test]
fn a_job_file_that_is_not_toml_is_refused_with_its_line() {
    let message = Launch::check().job("name = 'shop'\n\n[[state]]\nname = totals\n").refused();
    assert_mentions!(message, "line 4");
}

#[test]
fn checking_needs_no_source_and_leaves_nothing_behind() {
    let launch = Launch::check().job(&clicks_from("not-here-yet.jsonl"));
    let output = Process::run(&mut launch.command());
    assert_mentions!(output.stderr, "clicks", "valid");
    assert_eq!(output.success(), "");

    let launch = launch.file("sample.jsonl", clicks_on(["a"])).flag("--sample", "sample.jsonl");
    let entry = Process::run(launch.command().env("TMPDIR", launch.path("."))).json();
    assert_eq!(
        [&entry["state"], &entry["key"], &entry["value"]],
        [&json!("counts"), &json!("a"), &json!(1)]
    );
    assert_eq!(fs::read_dir(launch.path(".")).unwrap().count(), 2);
}

#[test]
fn a_sample_that_is_missing_is_named() {
    assert_mentions!(
        Launch::check().job(CLICKS).flag("--sample", "gone.csv").refused(),
        "gone.csv"
    );
}

#[test]
fn a_trial_gives_the_state_and_accounts_for_each_record() {
    let job_file = format!("{CLICKS}[[step]]\nfilter = \"item <> 'b'\"");
    let trial = Trial::of(&job_file, "clicks.jsonl", clicks_on(["a", "b", "a", "c"]) + "oops\n");
    assert_eq!(trial.states(), json!({"counts": {"a": 2, "c": 1}}));
    assert_mentions!(trial.0.stderr, "5 records", "3 accepted", "1 filtered", "1 rejected");
    assert_eq!(trial.rejected_lines(), [5]);
}

#[test]
fn check_and_status_warn_of_rejects_and_of_a_field_that_no_record_has() {
    let job_file = CLICKS.replace("count(*)", "sum(price.cents)");
    let good = r#"{"item": "a", "price": {"cents": 1}}"#;
    let cases = [
        (format!("{good}\n{{\"item\": \"b\"}}"), None),
        (r#"{"item": "a", "price": {"cents": null}}"#.to_owned(), None),
        (r#"{"item": "a", "price": {"Cents": 1}}"#.to_owned(), Some("'price.cents'")),
        (format!("{good}\noops"), Some("rejected")),
        (good.replace('1', "\"one\""), Some("'counts'")),
    ];
    for (events, subject) in cases {
        let trial = Trial::of(&job_file, "clicks.jsonl", &events);
        assert_eq!(trial.warnings().len(), usize::from(subject.is_some()), "{trial:#?}");

        let mut server = Server::with_job(&job_file);
        let clicks = server.job("clicks");
        assert!(clicks.report().warnings.is_empty(), "there is nothing to judge by yet");
        clicks.post(&events);
        server.crash_and_recover();
        assert_eq!(clicks.report().warnings, trial.warnings());
        if let Some(subject) = subject {
            let status = server.cli(&["status", "clicks"]);
            assert_mentions!(trial.warnings()[0], subject);
            assert_mentions!(status.stdout + &status.stderr, trial.warnings()[0]);
        }
    }
}
