//! What a sender is told when its request is repeated, slow or one of many.

use std::io::Write;
use std::net::TcpStream;

use qstate_tests::{Launch, Process, Server, Signal, eventually_eq, json_lines};
use serde_json::json;

use crate::fixtures::{CLICKS, clicks_on, count};

#[test]
fn a_body_sent_again_as_another_format_is_no_retry() {
    let server = Server::with_job(CLICKS);
    let clicks = server.job("clicks");
    let post = || clicks.events("item\na\na\n").header("Idempotency-Key", "1");
    post().send().error("bad_request");
    for _ in 0..2 {
        assert_eq!(post().header("Content-Type", "text/csv").send().expect(200)["accepted"], 2);
        assert_eq!(count(&clicks, "a"), 2);
    }
}

#[test]
fn a_retry_is_told_what_was_logged_and_not_what_would_be_now() {
    let mut server = Launch::run().job(CLICKS).flag("--max-record", "100").start();
    let clicks = server.job("clicks");
    let body = json_lines([json!({"item": "a"}), json!({"item": "a", "note": "x".repeat(200)})]);
    for limit in ["1MiB", "2MiB"] {
        let answer = clicks.events(&body).header("Idempotency-Key", "1").send().expect(200);
        assert_eq!((&answer["accepted"], &answer["rejected"]), (&json!(1), &json!(1)));
        assert_eq!(count(&clicks, "a"), 1);
        server.stop(Signal::TERM).success();
        server.set_flag("--max-record", limit);
        server.start_again();
    }
}

#[test]
fn what_a_pipe_has_given_counts_while_it_stays_open() {
    let server = Server::with_job(CLICKS);
    let clicks = server.job("clicks");
    let mut ingest = Process::spawn(&mut server.cli_command(&["ingest", "clicks", "-"]));
    for sent in 1..=2 {
        ingest.type_line(r#"{"item": "a"}"#);
        eventually_eq(|| count(&clicks, "a"), sent);
    }
}

#[test]
fn a_stalled_body_of_unknown_length_leaves_room_for_others() {
    let server = Launch::run().job(CLICKS).flag("--memory", "32MiB").start();
    let (clicks, body) = (server.job("clicks"), clicks_on(["a"]).repeat(20_000));

    let mut stalled = TcpStream::connect(server.http.address()).unwrap();
    let head =
        "POST /v1/jobs/clicks/events HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked";
    write!(stalled, "{head}\r\n\r\n{:x}\r\n{body}\r\n", body.len()).unwrap();

    for _ in 0..3 {
        assert_eq!(clicks.post(&body).accepted, 20_000);
    }
}

#[test]
fn a_parameter_that_a_route_does_not_take_stops_it() {
    let server = Server::with_job(CLICKS);
    server.http.request("DELETE", "/v1/jobs/clicks?dry_run=true").send().error("bad_request");
    server.http.get("/v1/jobs/clicks").expect(200);
    server.http.request("PUT", "/v1/jobs/nope").send().error("unknown_job");
}
