//! Input that is decoded on several threads gives just what it gives on one.

use std::fmt::Write;

use fastrand::Rng;
use qstate_proto::report::JobStatus;
use qstate_tests::{Job, Launch};
use serde_json::{Value, json};

use crate::fixtures::minute;

const STATES: &str = r#"
[[state]]
name = "s"
key = "k"
value = { n = "count(*)", sum = "sum(x)", first = "first(x)", last = "last(x)" }
"#;

/// About 1.5 MB, in which some records are broken and some span lines that look like records themselves.
fn input(name: &str, rng: &mut Rng) -> String {
    let (start, end) = match name {
        "array.json" => ("[\n", "null]"),
        "table.csv" => ("k,x,note\r\n", ""),
        _ => ("", ""),
    };
    let mut text = start.to_owned();
    for x in 0..15_000 {
        let (key, note) = (rng.u8(..50), "n".repeat(rng.usize(..150)));
        let object = json!({"k": key, "x": x, "note": note});
        match (name, rng.u16(..400)) {
            ("table.csv", 0) => write!(text, "{key},word,{note}\r\n"),
            ("table.csv", 1..60) => write!(text, "{key},{x},\"a\n7,7,{note}\nb\"\r\n"),
            ("table.csv", _) => write!(text, "{key},{x},{note}\r\n"),
            ("array.json", 0) => writeln!(text, "{x},"),
            ("array.json", _) => writeln!(text, "{object},"),
            (_, 0) => writeln!(text, "{{\"k\": {key}, \"x\":"),
            ("spread.json", 1..100) => {
                writeln!(text, "{{\n\"k\": {key}, \"x\": {x}, \"more\": [\n{object}\n]}}")
            }
            _ => writeln!(text, "{object}"),
        }
        .unwrap();
    }
    text + end
}

fn outcome(job: &Job) -> Value {
    let entries = job.request("GET", "/states/s/keys").send().expect(200)["entries"].take();
    let entries = Vec::from_iter(
        entries.as_array().unwrap().iter().map(|it| json!([it["key"], it["value"]])),
    );
    let rejects = Vec::from_iter(job.rejects().iter().map(|it| json!([it.line, it.reason])));
    assert!(entries.len() >= 50 && rejects.len() > 10, "{entries:?} {rejects:?}");
    json!([job.report().events, entries, rejects])
}

#[test]
fn a_file_a_post_and_an_upload_are_the_same_with_one_thread_and_with_four() {
    for name in ["lines.json", "spread.json", "array.json", "table.csv"] {
        let text = input(name, &mut Rng::with_seed(1));
        let source = format!("format = '{}', quote = '\"'", &name[name.find('.').unwrap() + 1..]);
        let source = if name.ends_with("csv") { &source } else { "format = 'json'" };
        let [one, four] = [1, 4].map(|threads| {
            let job = |job, kind: &str| {
                format!("name = '{job}'\nsource = {{ {kind}, {source} }}\n{STATES}")
            };
            // With so little memory the pieces are small, and so there are many.
            let server = (Launch::run()
                .flag("--threads", threads)
                .flag("--memory", "32MiB")
                .file(name, &text))
            .job(&job("file", &format!("type = 'file', path = '{name}'")))
            .job(&job("post", "type = 'http'"))
            .job(&job("upload", "type = 'http'"))
            .start();
            server.job("file").wait_until(JobStatus::Finished);
            let errors = server.job("post").post(&text).errors;
            let _partly_rejected = server.cli(&["ingest", "upload", name]);
            (["file", "post", "upload"].map(|job| outcome(&server.job(job))), errors)
        });
        assert_eq!(one, four, "{name}");
        assert!(one.0.iter().all(|it| *it == one.0[0]), "{name}: {one:?}");
    }
}

#[test]
fn a_stray_from_the_future_closes_no_window_of_a_backlog_whichever_piece_it_starts() {
    let ahead = (jiff::Timestamp::now() + jiff::SignedDuration::from_mins(10)).to_string();
    let line =
        |at: &str| format!("{}\n", json!({"k": 1, "x": 1, "at": at, "note": "n".repeat(200)}));
    let text = (line(&minute(0)) + &line(&ahead).repeat(9)).repeat(1000);
    let window = "window = { type = 'tumbling', size = '1m', allowed_lateness = '0s' }";
    let job = format!(
        "name = 'j'\nsource = {{ type = 'file', path = 'in' }}\ntime.field = 'at'\n{STATES}{window}"
    );
    let server = Launch::run()
        .flag("--threads", 4)
        .flag("--memory", "32MiB")
        .file("in", text)
        .job(&job)
        .start();
    let state = &server.job("j").wait_until(JobStatus::Finished).states[0];
    assert_eq!((state.applied, state.late), (10_000, 0));
}
