//! Jobs that read lines from TCP connections.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use qstate_proto::report::JobStatus;
use qstate_tests::{ClosedPort, Job, Server, Signal, assert_mentions, eventually, eventually_eq};

use crate::fixtures::{CLICKS, assert_comes_to, clicks_on, count, sender_to, wait_for_condition};

fn clicks_over(setting: &str, address: impl std::fmt::Display) -> (Server, Job) {
    let source = format!("[source]\ntype = 'socket'\n{setting} = '{address}'\n");
    let server = Server::with_job(&format!("{CLICKS}{source}"));
    let job = server.job("clicks");
    (server, job)
}

fn send(stream: &mut TcpStream, text: impl AsRef<[u8]>) {
    stream.write_all(text.as_ref()).unwrap();
}

#[track_caller]
fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    eventually("the job connects", || listener.accept()).0
}

#[test]
fn a_job_connects_once_it_can_and_again_whenever_it_must() {
    let port = ClosedPort::any();
    let (mut server, clicks) = clicks_over("connect", port.address());
    assert_mentions!(wait_for_condition(&clicks, "refused"), port.address());
    assert_mentions!(server.cli(&["status", "clicks"]).success(), "refused");
    assert_eq!(clicks.report().status, JobStatus::Running);

    for round in 1..=2 {
        let listener = TcpListener::bind(port.address()).unwrap();
        let mut feed = accept(&listener);
        send(&mut feed, clicks_on(["a"]));
        eventually_eq(|| count(&clicks, "a"), round);
        wait_for_condition(&clicks, &format!("connected to {}", port.address()));
        drop((listener, feed));
        wait_for_condition(&clicks, "retrying");
    }

    server.crash_and_recover();
    send(&mut accept(&TcpListener::bind(port.address()).unwrap()), clicks_on(["b"]));
    eventually_eq(|| count(&clicks, "b"), 1);
    assert_comes_to(&clicks, (3, 0));
}

#[test]
fn half_a_line_is_not_joined_to_the_next_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_server, clicks) = clicks_over("connect", listener.local_addr().unwrap());
    send(&mut accept(&listener), r#"{"item": "a"#);
    send(&mut accept(&listener), clicks_on(["b"]));
    eventually_eq(|| count(&clicks, "b"), 1);
    assert_comes_to(&clicks, (1, 1));
}

#[test]
fn several_senders_do_not_mix_their_lines_or_wait_for_a_silent_one() {
    let (_server, clicks) = clicks_over("listen", "127.0.0.1:0");
    let mut silent = sender_to(&clicks);
    send(&mut silent, r#"{"item": "sl"#);

    let items = ["a", "bb", "ccc", "dddd"];
    thread::scope(|scope| {
        for item in items {
            let mut sender = sender_to(&clicks);
            let lines = clicks_on([item]).repeat(5000);
            scope.spawn(move || lines.as_bytes().chunks(997).for_each(|it| send(&mut sender, it)));
        }
    });
    eventually_eq(|| items.map(|item| count(&clicks, item)), [5000; 4]);
    wait_for_condition(&clicks, " 1 connected");

    // The end of the connection also ends its last line.
    send(&mut silent, r#"ow"}"#);
    drop(silent);
    eventually_eq(|| count(&clicks, "slow"), 1);
    assert_comes_to(&clicks, (20_001, 0));
}

#[test]
fn a_bad_line_names_its_sender_and_the_connection_goes_on() {
    let (_server, clicks) = clicks_over("listen", "127.0.0.1:0");
    let mut sender = sender_to(&clicks);
    let too_long = "x".repeat(3 << 20);
    send(&mut sender, format!("{{\"item\": \"cut\n{too_long}\n{}", clicks_on(["a"])));
    eventually_eq(|| count(&clicks, "a"), 1);
    assert_comes_to(&clicks, (1, 2));

    let rejects = clicks.rejects();
    assert_eq!(rejects.iter().map(|reject| reject.line).collect::<Vec<_>>(), [2, 1]);
    assert_mentions!(rejects[0].reason, "--max-record");
    assert_mentions!(rejects[0].source, sender.local_addr().unwrap());
}

#[test]
fn what_was_read_from_a_socket_survives_a_restart_and_the_port_is_taken_again() {
    let port = ClosedPort::any();
    let (mut server, clicks) = clicks_over("listen", port.address());
    for (round, signal) in (1..).zip([Signal::KILL, Signal::TERM]) {
        // It stays open, which must hold up neither the stop nor the start.
        let mut sender = sender_to(&clicks);
        assert_eq!(sender.peer_addr().unwrap(), port.address());
        send(&mut sender, clicks_on(["a"]));
        eventually_eq(|| count(&clicks, "a"), round);
        let _ = server.stop(signal);
        server.start_again();
        assert_eq!(count(&clicks, "a"), round);
    }
}

#[test]
fn cancelling_closes_the_port() {
    let port = ClosedPort::any();
    let (server, clicks) = clicks_over("listen", port.address());
    drop(sender_to(&clicks));
    server.cli(&["cancel", "clicks"]).success();
    eventually("the port is closed", || TcpStream::connect(port.address()).is_err());
}
