//! Every route, request and command, tried with no token, a wrong one and each role's.
//!
//! The tables here say what each needs, and are checked against the server's own lists, so nothing
//! can be added there without a row.

use std::collections::BTreeSet;

use qstate_proto::wire::{self, Chunk, Request, Response, Token, Upload, Watched};
use qstate_proto::{ErrorCode, JobId};
use qstate_tests::{ADMIN_TOKEN, Launch, READ_TOKEN, Server, WRITE_TOKEN};
use serde_json::{from_value, json};

use crate::fixtures::{CLICKS, clicks_at, clicks_named, clicks_on, count, windowed_clicks};
use crate::native::get;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Role {
    Anyone,
    Read,
    Write,
    Admin,
}
use Role::{Admin, Anyone, Read, Write};

/// The weakest first, so that a change that gets through too early fails a later caller too.
const CALLERS: [(Option<&str>, Role); 5] = [
    (None, Anyone),
    (Some("admin-5e1f0c9a7c"), Anyone),
    (Some(READ_TOKEN), Read),
    (Some(WRITE_TOKEN), Write),
    (Some(ADMIN_TOKEN), Admin),
];

fn refusal(caller: Role, needed: Role) -> Option<ErrorCode> {
    let code = if caller == Anyone { ErrorCode::Unauthorized } else { ErrorCode::Forbidden };
    (caller < needed).then_some(code)
}

/// Has the job `clicks`, which has counted one `a`.
fn node() -> Server {
    let server = Launch::run().job(CLICKS).flag("--allow-path", ".").tokens().resp().start();
    server.job("clicks").post(clicks_on(["a"]));
    server
}

/// The method and path as the server's table has them, the role, a query and a body, and the status
/// of an allowed call. The job is erased last.
pub const ROUTES: &[(&str, &str, Role, &str, &str, u16)] = &[
    ("GET", "/", Anyone, "", "", 200),
    ("GET", "/dashboard/{*file}", Anyone, "", "", 200),
    ("GET", "/healthz", Anyone, "", "", 200),
    ("GET", "/readyz", Anyone, "", "", 200),
    ("GET", "/v1/jobs", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}", Read, "", "", 200),
    ("GET", "/openapi.json", Read, "", "", 200),
    ("GET", "/metrics", Read, "", "", 200),
    ("GET", "/v1/nodes", Read, "", "", 200),
    ("GET", "/v1/stats", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/backpressure", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/stats", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/rejects", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/states/{state}/keys/{*key}", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/states/{state}/value", Read, "?key=a", "", 200),
    ("GET", "/v1/jobs/{job}/states/{state}/elements", Read, "?key=a", "", 400),
    ("POST", "/v1/jobs/{job}/states/{state}/get", Read, "", r#"{"keys": ["a"]}"#, 200),
    ("GET", "/v1/jobs/{job}/states/{state}/keys", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/states/{state}/top", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/states/{state}/export", Read, "", "", 200),
    ("GET", "/v1/jobs/{job}/states/{state}/watch", Read, "?key=a", "", 200),
    ("POST", "/v1/get", Read, "", r#"{"reads": []}"#, 200),
    ("DELETE", "/v1/jobs/{job}/states/{state}/keys/{*key}", Write, "", "", 204),
    ("DELETE", "/v1/jobs/{job}/states/{state}/value", Write, "?key=a", "", 204),
    ("DELETE", "/v1/jobs/{job}/states/{state}/value", Admin, "?key=a&purge=true", "", 204),
    ("POST", "/v1/jobs/{job}/events", Write, "", r#"{"item": "b"}"#, 200),
    ("POST", "/v1/jobs/{job}/savepoints", Admin, "", "{}", 400),
    ("POST", "/v1/jobs/{job}/cancel", Admin, "", "", 200),
    ("PUT", "/v1/jobs/{job}", Admin, "", CLICKS, 200),
    ("DELETE", "/v1/jobs/{job}", Admin, "", "", 204),
];

#[test]
fn every_route_has_a_row() {
    let source = include_str!("../../../server/src/api/http/routes.rs");
    assert_eq!(source.matches(".route(").count(), 1, "routes are added only from the table");
    let table = source.split_once("fn table()").unwrap().1.split_once("\n}").unwrap().0;
    let served = table.split("route(").skip(1).map(|row| {
        let (method, rest) = row.split_once(',').unwrap();
        (method.trim(), rest.split('"').nth(1).unwrap())
    });
    let tested = ROUTES.iter().map(|(method, path, ..)| (*method, *path));
    assert_eq!(served.collect::<BTreeSet<_>>(), tested.collect());
}

#[test]
fn every_route_needs_its_role_and_a_refusal_tells_nothing() {
    let server = node();
    for &(method, path, needed, query, body, status) in ROUTES {
        for (token, caller) in CALLERS {
            let send = |job: &str| {
                let path = path.replace("{job}", job).replace("{state}", "counts");
                let path = path.replace("{*key}", "a").replace("{*file}", "main.js") + query;
                server.http.with_token(token).request(method, &path).body(body).send()
            };
            let (reply, case) = (send("clicks"), format!("{method} {path} with {token:?}"));
            let Some(code) = refusal(caller, needed) else {
                assert_eq!(reply.status, status, "{case}: {}", reply.text);
                continue;
            };
            assert_eq!(reply.text, send("absent").text, "{case}");
            assert_eq!(reply.headers.contains_key("www-authenticate"), caller == Anyone, "{case}");
            reply.error(code.as_str());
        }
        if path.ends_with("/events") {
            assert_eq!(count(&server.job("clicks"), "b"), 2, "only the allowed posts count");
        }
    }
}

#[test]
fn a_stranger_cannot_tell_which_routes_exist() {
    let server = node();
    for (method, path, status) in [("GET", "/v1/nothing", 404), ("PATCH", "/v1/jobs", 405)] {
        server.http.with_token(None).request(method, path).send().error("unauthorized");
        server.http.with_token(Some(READ_TOKEN)).request(method, path).send().expect(status);
    }
}

/// What each caller sends, in this order on one connection.
pub fn requests(name: &str, id: JobId, savepoint: &str) -> Vec<(Request, Role)> {
    let (job, state) = (|| name.to_owned(), || "counts".to_owned());
    let url = || savepoint.to_owned();
    let upload = Upload { job: job(), file_name: None, idempotency_key: None };
    let chunk = |last| Chunk { bytes: clicks_on(["b"]).into(), last };
    let read = || {
        Box::new(wire::Read {
            job: id,
            state: state(),
            after: vec![],
            windows: None,
            accepts_stale: false,
            partitions: None,
        })
    };
    // What one node asks another for a job's status.
    let mut survey = Vec::new();
    qstate_proto::codec::encode(&(1u32, id, false), &mut survey);
    vec![
        (Request::Locate { job: job(), state: state() }, Read),
        (get(id, "counts", "a"), Read),
        (Request::GetMany { read: read(), keys: vec!["a".to_owned()] }, Read),
        (Request::Scan { read: read(), scan: Box::default() }, Read),
        (Request::Top { read: read(), top: Box::default() }, Read),
        (Request::Watch { read: read(), watched: Watched::Prefix(String::new()) }, Read),
        (
            Request::reading(
                read(),
                wire::ReadTarget::Keys(vec![]),
                Some(&wire::Part::Fields(vec![])),
            ),
            Read,
        ),
        (Request::Abandon, Read),
        (
            Request::Export { job: job(), state: state(), format: qstate_proto::ExportFormat::Csv },
            Read,
        ),
        (Request::ExportMore, Read),
        (Request::Nodes, Read),
        (Request::Peer(survey.into()), Admin),
        (Request::Jobs, Read),
        (Request::Status { job: job() }, Read),
        (Request::Rejects { job: job() }, Read),
        (Request::BackPressure { job: job() }, Read),
        (Request::JobStats { job: job() }, Read),
        (Request::NodeStats, Read),
        (Request::DeleteKey { job: job(), state: state(), key: "c".into(), purges: false }, Write),
        (Request::DeleteKey { job: job(), state: state(), key: "c".into(), purges: true }, Admin),
        (
            Request::IngestAndRead {
                upload: upload.clone(),
                event: clicks_on(["c"]).into(),
                reads: vec![],
            },
            Write,
        ),
        (Request::Ingest { upload, first: chunk(false) }, Write),
        (Request::IngestMore(chunk(true)), Write),
        (Request::WatchMore, Read),
        (Request::Savepoint { job: job(), url: url(), idempotency_key: None }, Admin),
        (Request::Cancel { job: job() }, Admin),
        (
            Request::Submit { job_file: clicks_named(name), reset: vec![], idempotency_key: None },
            Admin,
        ),
        (Request::SubmitWith { job_file: clicks_named(name), options: "{}".into() }, Admin),
        (Request::Delete { job: job() }, Admin),
        (
            Request::Restore {
                job_file: clicks_named("copy"),
                reset: vec![],
                url: url(),
                idempotency_key: None,
            },
            Admin,
        ),
    ]
}

#[test]
fn every_native_request_has_a_row() {
    // serde names all the variants when it meets an unknown one.
    let error = from_value::<Request>(json!("?")).unwrap_err().to_string();
    let known: BTreeSet<_> = error.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    let name = |(request, _): (Request, Role)| {
        format!("{request:?}").chars().take_while(char::is_ascii_alphabetic).collect::<String>()
    };
    // Each caller begins with `Authenticate`.
    let tested = requests("clicks", JobId::from(1), "").into_iter().map(name);
    assert_eq!(known, tested.chain(["Authenticate".to_owned()]).collect());
}

fn refusal_in(response: &Response) -> Option<ErrorCode> {
    let Response::Error(error) = response else { return None };
    Some(error.code)
}

#[test]
fn every_native_request_needs_its_role_and_a_refusal_tells_nothing() {
    let server = node();
    let id = server.job("clicks").report().id;
    let savepoint = format!("file://{}", server.path("saved").display());
    for (token, caller) in CALLERS {
        let mut connection = server.connect_anonymously();
        if let Some(token) = token {
            let answer = connection.ask(&Request::Authenticate(Token(token.to_owned())));
            assert_eq!(refusal_in(&answer), refusal(caller, Read), "{token}");
        }
        let absent = requests("absent", JobId::from(1), &savepoint);
        for ((request, needed), (absent, _)) in
            requests("clicks", id, &savepoint).into_iter().zip(absent)
        {
            if request == Request::WatchMore {
                // Or it would wait for a heartbeat.
                server.job("clicks").post(clicks_on(["a"]));
            }
            let answer = connection.ask(&request);
            assert_eq!(refusal_in(&answer), refusal(caller, needed), "{request:?}: {answer:?}");
            if caller < needed {
                assert_eq!(answer, connection.ask(&absent));
            }
        }
        if caller < Admin {
            assert_eq!(count(&server.job("clicks"), "b"), if caller == Write { 2 } else { 0 });
        }
    }
    server.job("clicks").request("GET", "").send().error("unknown_job");
}

/// Each command with its arguments, where `K` is a key whose value is an object.
pub const COMMANDS: &[(&str, Role)] = &[
    ("auth admin-5e1f0c9a7b", Anyone),
    ("quit", Anyone),
    ("reset", Anyone),
    ("hello 3", Read),
    ("client id", Read),
    ("command count", Read),
    ("config get save", Read),
    ("echo a", Read),
    ("info", Read),
    ("ping", Read),
    ("select 0", Read),
    ("multi", Read),
    ("exec", Read),
    ("discard", Read),
    ("get K", Read),
    ("mget K K", Read),
    ("entry K", Read),
    ("strlen K", Read),
    ("exists K", Read),
    ("type K", Read),
    ("hget K n", Read),
    ("hmget K n n", Read),
    ("hgetall K", Read),
    ("hkeys K", Read),
    ("hvals K", Read),
    ("hlen K", Read),
    ("hexists K n", Read),
    ("hscan K 0", Read),
    ("windows K", Read),
    ("scan 0 match K", Read),
    ("keys K", Read),
    ("dbsize", Read),
    ("ttl K", Read),
    ("pttl K", Read),
    ("expiretime K", Read),
    ("pexpiretime K", Read),
    ("touch K", Read),
    ("object encoding K", Read),
    ("memory usage K", Read),
    ("getrange K 0 1", Read),
    ("substr K 0 1", Read),
    ("hstrlen K n", Read),
    ("time", Read),
    ("role", Read),
    ("readonly", Read),
    ("readwrite", Read),
    ("module list", Read),
    ("slowlog len", Read),
];

/// All that a new connection hears after `line`, having shown `token`.
pub fn redis_answer(server: &Server, token: Option<&str>, line: &str) -> String {
    let mut connection = server.open(server.resp());
    let multi = ["exec", "discard"].contains(&line).then(|| "multi".to_owned());
    for before in token.map(|token| format!("auth {token}")).into_iter().chain(multi) {
        connection.write(format!("{before}\r\n").as_bytes());
        connection.read_through("\r\n");
    }
    connection.write(format!("{line}\r\n").as_bytes());
    connection.finish_writing();
    String::from_utf8(connection.wait_until_closed()).unwrap()
}

#[test]
fn every_redis_command_has_a_row() {
    let list = redis_answer(&node(), Some(READ_TOKEN), "command list");
    let served: BTreeSet<_> = list.lines().skip(2).step_by(2).collect();
    assert_eq!(served, COMMANDS.iter().filter_map(|(line, _)| line.split(' ').next()).collect());
}

#[test]
fn every_redis_command_needs_its_role_and_a_refusal_tells_nothing() {
    let objects = windowed_clicks("type = 'tumbling', size = '1m'");
    let objects = objects.replace(r#""count(*)""#, "{ n = 'count(*)' }");
    let server = Launch::run().job(&objects).tokens().resp().start();
    server.job("clicks").post(clicks_at("a", [0]));
    for (token, caller) in CALLERS {
        let ask = |line: &str, job: &str| {
            redis_answer(&server, token, &line.replace('K', &format!("{job}:counts:a")))
        };
        for &(line, needed) in COMMANDS {
            let answer = ask(line, "clicks");
            if caller >= needed {
                let is_served = !answer.is_empty() && !answer.starts_with('-');
                assert!(is_served, "{line} with {token:?}: {answer}");
            } else {
                assert!(answer.starts_with("-NOAUTH "), "{line} with {token:?}: {answer}");
                assert_eq!(answer, ask(line, "absent"));
            }
        }
        let refusal = if caller == Anyone { "-NOAUTH " } else { "-READONLY " };
        assert!(ask("del K", "clicks").starts_with(refusal), "no role may write");
    }
}
