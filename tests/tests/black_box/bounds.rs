//! What callers may hold of a node: connections, requests in flight, time and memory.

use std::sync::mpsc;
use std::thread;

use bytes::BytesMut;
use qstate_proto::ErrorCode;
use qstate_proto::report::IngestReport;
use qstate_proto::wire::{self, Chunk, Request, Response, Token, Upload, Watched};
use qstate_tests::{Connection, Launch, PATIENCE, Server, Signal, assert_mentions, eventually};
use serde_json::from_value;

use crate::fixtures::{CLICKS, Gate, clicks_on, count};
use crate::native::{code_of, farewell, get, value_of};

const MIB: usize = 1 << 20;
const PAYMENT: &str = r#"{"account": "a", "amount": 1}"#;

/// A new connection that has sent the start of a request: its line, a `Host`, and then `rest`.
fn http(server: &Server, line: &str, rest: &str) -> Connection {
    let mut connection = server.open(server.http.address());
    connection.write(format!("{line} HTTP/1.1\r\nHost: localhost\r\n{rest}").as_bytes());
    connection
}

fn text_until_closed(connection: Connection) -> String {
    String::from_utf8(connection.wait_until_closed()).unwrap()
}

fn frames(request: &Request, count: u64) -> Vec<u8> {
    let mut frames = Vec::new();
    (0..count).for_each(|id| wire::write_frame(id, request, &mut frames));
    frames
}

/// A native connection, if the node has a seat for it.
fn seated(server: &Server) -> Option<Connection> {
    let mut connection = server.connect();
    connection.send(1, &Request::Jobs);
    (connection.receive().0 == 1).then_some(connection)
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_a_probe_is_still_answered() {
    let server = Launch::run().flag("--max-connections", 4).start();
    let mut held: Vec<_> = (0..10).map_while(|_| seated(&server)).collect();
    assert_eq!(held.len(), 3, "the harness keeps one HTTP connection");

    // More at once than there are seats to tell them from.
    let crowd: Vec<_> = (0..100).map(|_| server.open(server.native)).collect();
    for mut connection in crowd {
        assert_eq!(connection.read(), wire::greeting());
        let refusal = farewell(connection);
        assert_eq!(refusal.code, ErrorCode::Overloaded);
        assert_mentions!(refusal, "--max-connections");
    }
    let refusal = text_until_closed(http(&server, "GET /v1/jobs", "\r\n"));
    assert_mentions!(refusal, "HTTP/1.1 429", "retry-after", "--max-connections");
    assert_mentions!(text_until_closed(http(&server, "GET /healthz", "\r\n")), "HTTP/1.1 200");

    held.pop();
    eventually("the seat is free", || seated(&server));
}

#[test]
fn more_connections_than_the_open_files_allow_are_refused_at_start() {
    let refusal = Launch::run().flag("--max-connections", u32::MAX).refused();
    assert_mentions!(refusal, "--max-connections", "ulimit -n");
}

fn pay() -> Request {
    let upload = Upload { job: "ledger".to_owned(), file_name: None, idempotency_key: None };
    Request::Ingest { upload, first: Chunk { bytes: PAYMENT.into(), last: true } }
}

#[test]
fn requests_in_flight_are_bounded_and_waiting_changes_keep_no_read_out() {
    let server = Launch::rust_job("ledger").flag("--max-in-flight", 2).start();
    let (ledger, gate) = (server.job("ledger"), Gate::block(&server, "a"));
    let report = ledger.report();
    let post = ledger.request("POST", "/events?wait=durable").body(PAYMENT);
    let after = Some(from_value::<IngestReport>(post.send().expect(200)).unwrap().position);

    let mut senders = [server.connect(), server.connect()];
    for sender in &mut senders {
        sender.send(1, &pay());
        // Answered while the payment waits, which shows that the payment was taken.
        assert!(matches!(sender.ask(&Request::Jobs), Response::Report(_)));
    }
    assert_eq!(code_of(server.connect().ask(&pay())), ErrorCode::Overloaded);
    assert_mentions!(ledger.events(PAYMENT).send().error("overloaded"), "--max-in-flight");

    let (job, state) = (report.id, report.states[0].name.clone());
    let read = Request::Get { job, state, key: "a".to_owned(), after, windows: None };
    let mut reader = server.connect();
    reader.write(&frames(&read, 3));
    let (id, refusal) = reader.receive();
    assert_eq!((id, code_of(refusal)), (2, ErrorCode::Overloaded));

    gate.open();
    for sender in &mut senders {
        assert!(matches!(sender.receive(), (1, Response::Report(_))));
    }
    ledger.post(PAYMENT);
    assert_eq!(ledger.report().events.accepted, 5, "a refused post writes nothing");
}

/// Sends a byte at a time, until the server has hung up.
fn trickle(mut connection: Connection) {
    eventually("the trickle is cut off", || !connection.try_write(b"a"));
}

#[test]
fn a_peer_has_only_so_long_to_begin_and_to_finish_a_request() {
    let server = Launch::run().job(CLICKS).flag("--peer-timeout", "3s").start();
    let half_a_frame = || {
        let mut connection = seated(&server).unwrap();
        connection.write(&500_000u32.to_le_bytes());
        connection
    };
    let post = |bytes: usize| {
        let rest = format!("Content-Length: {MIB}\r\n\r\n{}", clicks_on(["a"]).repeat(bytes / 13));
        http(&server, "POST /v1/jobs/clicks/events", &rest)
    };
    let mut introduced = seated(&server).unwrap();
    let mut kept_alive = http(&server, "GET /healthz", "\r\n");
    kept_alive.read_through("}\n");

    let (mut ungreeted, silent) = (server.open(server.native), server.open(server.http.address()));
    assert_eq!(ungreeted.read(), wire::greeting());
    let natives = [ungreeted, server.connect(), half_a_frame()];
    let (half_a_head, half_a_body) = (http(&server, "GET /v1/jobs", "Acc"), post(100));
    thread::scope(|scope| {
        for connection in [half_a_frame(), http(&server, "GET /", "X-Long: "), post(100_000)] {
            scope.spawn(|| trickle(connection));
        }
    });
    for (connection, cause) in natives.into_iter().zip(["first", "first", "send a request"]) {
        let refusal = farewell(connection);
        assert_eq!(refusal.code, ErrorCode::Timeout);
        assert_mentions!(refusal, cause, "3s", "--peer-timeout");
    }
    assert_eq!(text_until_closed(silent), "");
    assert_mentions!(text_until_closed(half_a_head), "HTTP/1.1 408", "--peer-timeout");
    assert_mentions!(text_until_closed(half_a_body), "HTTP/1.1 400", "--peer-timeout");
    assert_eq!(count(&server.job("clicks"), "a"), 0);

    // Those that were only idle all this time are still served.
    assert!(matches!(introduced.ask(&Request::Jobs), Response::Report(_)));
    kept_alive.write(b"GET /v1/jobs HTTP/1.1\r\nHost: localhost\r\n\r\n");
    assert_mentions!(kept_alive.read_through("\r\n"), "200");
}

#[test]
fn a_stranger_cannot_keep_its_connection_by_asking_or_guessing() {
    let server = Launch::run().tokens().flag("--peer-timeout", "3s").start();
    let mut stranger = server.connect_anonymously();
    let refusal = eventually("it is sent away", || {
        stranger.send(1, &Request::Authenticate(Token("guess".to_owned())));
        Some(stranger.receive()).filter(|(id, _)| *id == wire::NO_REQUEST)
    });
    assert_eq!(code_of(refusal.1), ErrorCode::Timeout);
    for (line, status) in [("GET /v1/jobs", "HTTP/1.1 401"), ("GET /healthz", "HTTP/1.1 200")] {
        assert_mentions!(text_until_closed(http(&server, line, "\r\n")), status);
    }
}

#[test]
fn an_idle_connection_is_closed_and_one_that_waits_for_an_answer_is_not() {
    // Over TLS the harness keeps no connection of its own, which could be closed as it is used.
    let server = Launch::rust_job("ledger").tls().flag("--idle-timeout", "1s").start();
    let gate = Gate::block(&server, "a");
    let rest = format!("Content-Length: {}\r\n\r\n{PAYMENT}", PAYMENT.len());
    let mut http_sender = http(&server, "POST /v1/jobs/ledger/events", &rest);
    let mut native_sender = server.connect();
    native_sender.send(1, &pay());

    assert_mentions!(farewell(seated(&server).unwrap()), "1s", "--idle-timeout");
    assert_mentions!(text_until_closed(http(&server, "GET /v1/jobs", "\r\n")), "HTTP/1.1 200");

    gate.open();
    assert!(matches!(native_sender.receive(), (1, Response::Report(_))));
    assert_mentions!(http_sender.read_through("\r\n"), "200");
}

/// An event stream of the key `a`, which has told its current entry.
fn event_stream(server: &Server) -> Connection {
    let mut stream = http(server, "GET /v1/jobs/clicks/states/counts/watch?key=a", "\r\n");
    stream.read_through(": live");
    stream
}

fn watch(server: &Server, key: &str) -> Request {
    let (job, state) = (server.job("clicks").report().id, "counts".to_owned());
    let read = Box::new(wire::Read {
        job,
        state,
        after: Vec::new(),
        windows: None,
        accepts_stale: false,
        partitions: None,
    });
    Request::Watch { read, watched: Watched::Key(key.to_owned()) }
}

#[test]
fn a_quiet_watch_is_neither_idle_nor_in_flight() {
    let launch = Launch::run().job(CLICKS).tls().flag("--idle-timeout", "2s");
    let server = launch.flag("--max-in-flight", 1).start();
    let (mut stream, watch) = (event_stream(&server), watch(&server, "a"));
    let mut watcher = server.connect();
    assert!(matches!(watcher.ask(&watch), Response::Changes(_)));
    watcher.send(1, &Request::WatchMore);

    assert_mentions!(farewell(seated(&server).unwrap()), "--idle-timeout");
    server.job("clicks").post(clicks_on(["a"]));
    assert_eq!(count(&server.job("clicks"), "a"), 1);
    stream.read_through(r#""value":1"#);
    assert!(matches!(watcher.receive(), (1, Response::Changes(_))));
}

const READ_LARGE: &str = "GET /v1/jobs/clicks/states/counts/keys/large HTTP/1.1\r\n\r\n";

/// Starts a node whose key `large` has most of a MiB, and returns it with a read of that key.
fn with_a_large_value(launch: Launch) -> (Server, Request) {
    let server = launch.job(&CLICKS.replace("count(*)", "last(text)")).start();
    let (clicks, text) = (server.job("clicks"), "x".repeat(900_000));
    clicks.post(format!(r#"{{"item": "large", "text": "{text}"}} {{"item": "small", "text": 1}}"#));
    (server, get(clicks.report().id, "counts", "large"))
}

#[test]
fn a_peer_that_does_not_read_its_answers_is_cut_off() {
    let (server, read) = with_a_large_value(Launch::run().flag("--peer-timeout", "3s"));
    let peers = [
        (server.connect(), frames(&read, 8)),
        (server.open(server.http.address()), READ_LARGE.repeat(8).into_bytes()),
    ];
    thread::scope(|scope| {
        for (mut peer, requests) in peers {
            scope.spawn(move || eventually("it is cut off", || !peer.try_write(&requests)));
        }
    });
}

#[test]
fn unsent_answers_share_a_bound_that_spares_small_ones() {
    let launch = Launch::run().flag("--memory", "64MiB").flag("--peer-timeout", "1h");
    let (server, read) = with_a_large_value(launch);
    let (clicks, mut reader) = (server.job("clicks"), server.connect());
    let watch = watch(&server, "large");
    let is_overloaded =
        |it: &Response| matches!(it, Response::Error(it) if it.code == ErrorCode::Overloaded);
    let stalls = [
        (server.native, [wire::greeting().to_vec(), frames(&read, 32)].concat()),
        (server.http.address(), READ_LARGE.repeat(32).into_bytes()),
    ];
    for (address, requests) in stalls {
        let mut stalled = Vec::new();
        eventually("large answers are refused", || {
            stalled.push(server.open(address));
            stalled.last_mut().unwrap().write(&requests);
            let over_http = clicks.lookup("counts", "large").send();
            let natively = [&read, &watch].map(|request| reader.ask(request));
            over_http.status == 429
                && over_http.error("overloaded").contains("large answers")
                && natively.iter().all(is_overloaded)
        });
        let after_a_gap = reader.ask(&Request::WatchMore);
        assert_eq!(code_of(after_a_gap), ErrorCode::BadRequest);
        assert_eq!(clicks.value("counts", "small").unwrap(), 1);
        drop(stalled);
        eventually("their room is free", || matches!(reader.ask(&read), Response::Reading(_)));
    }
}

#[test]
fn stalled_frames_share_a_bound_that_spares_small_requests() {
    const PEERS: usize = 128;
    // An eighth of the memory has room for seven of these frames, with their lengths.
    let launch = Launch::run().job(CLICKS).flag("--memory", "64MiB").flag("--max-request", "1MiB");
    let mut server = launch.flag("--peer-timeout", "1h").start();
    server.job("clicks").post(clicks_on(["a"]));
    let read = get(server.job("clicks").report().id, "counts", "a");
    let before = server.usage().peak_resident_bytes;

    let almost_all = [&(MIB as u32).to_le_bytes()[..], &vec![1; MIB - 1]].concat();
    let (ended, endings) = mpsc::channel();
    for _ in 0..PEERS {
        let (mut peer, frame, ended) = (server.connect(), almost_all.clone(), ended.clone());
        thread::spawn(move || {
            peer.try_write(&frame);
            let _ = ended.send(peer.wait_until_closed());
        });
    }
    for _ in 7..PEERS {
        let mut last_words = BytesMut::from(&endings.recv_timeout(PATIENCE).unwrap()[..]);
        let (id, refusal) = wire::read_frame(&mut last_words, MIB).unwrap().unwrap();
        assert_eq!((id, code_of(refusal)), (wire::NO_REQUEST, ErrorCode::Overloaded));
    }
    assert_eq!(value_of(server.connect().ask(&read)).as_deref(), Some("1"));
    server.job("clicks").post(clicks_on(["a"]));
    let growth = server.usage().peak_resident_bytes.saturating_sub(before);
    assert!(growth < 48 * MIB as u64, "it took {growth} bytes more");
}

#[test]
fn an_upload_that_has_begun_is_not_told_that_nothing_was_written() {
    let launch = Launch::run().job(CLICKS).flag("--memory", "32MiB").flag("--max-request", "1MiB");
    let server = launch.flag("--peer-timeout", "1h").start();
    let chunk = |clicks| Chunk { bytes: clicks_on(vec!["a"; clicks]).into(), last: false };
    // Between them these hold all the room for large requests, once the server has read them.
    let _stalled = [(); 4].map(|()| {
        let mut peer = server.connect();
        peer.write(&[&(MIB as u32 - 4).to_le_bytes()[..], &vec![1; 32 << 10]].concat());
        peer
    });
    let mut sender = server.connect();
    let upload = Upload { job: "clicks".to_owned(), file_name: None, idempotency_key: None };
    assert!(matches!(sender.ask(&Request::Ingest { upload, first: chunk(1) }), Response::Done));
    let refusal = eventually("a chunk finds no room", || {
        sender.send(1, &Request::IngestMore(chunk(2000)));
        Some(sender.receive().1).filter(|it| !matches!(it, Response::Done))
    });
    assert_eq!(code_of(refusal), ErrorCode::Timeout);
    assert!(count(&server.job("clicks"), "a") > 0);
}

#[test]
fn the_room_of_a_large_request_is_given_back() {
    let launch = Launch::run().job(CLICKS).flag("--memory", "32MiB").flag("--max-request", "1MiB");
    let server = launch.start();
    let job_file = "[".repeat(2) + &" ".repeat(900_000);
    let large = Request::Submit { job_file, reset: vec![], idempotency_key: None };
    // Each stays connected, and together they have sent three times what there is room for.
    let mut peers: Vec<_> = (0..14).map(|_| server.connect()).collect();
    for peer in &mut peers {
        assert_eq!(code_of(peer.ask(&large)), ErrorCode::BadRequest);
    }
}

#[test]
fn a_frame_or_a_head_that_is_too_large_is_told_so() {
    let server = Launch::run().start();
    let mut peer = server.connect();
    peer.write(&(2 * MIB as u32).to_le_bytes());
    assert_eq!(farewell(peer).code, ErrorCode::TooLarge);

    let head = http(&server, "GET /v1/jobs", &format!("X-Long: {}\r\n\r\n", "x".repeat(MIB)));
    assert_mentions!(text_until_closed(head), "HTTP/1.1 431");
}

#[test]
fn stopping_waits_for_no_open_connection_or_event_stream() {
    let mut server = Launch::run().job(CLICKS).flag("--peer-timeout", "1h").start();
    let mut idle = http(&server, "GET /healthz", "\r\n");
    idle.read_through("}\n");
    let _others = (server.open(server.http.address()), server.connect());
    let stream = event_stream(&server);
    let output = server.stop(Signal::TERM);
    assert!(text_until_closed(stream).ends_with("\r\n0\r\n\r\n"), "the stream is ended, not cut");
    assert!(!output.stderr.contains("unanswered"), "{}", output.stderr);
    output.success();
}
