//! `--tokens`: a token that is for some jobs learns nothing of the others, and the file is followed.

use std::fs;

use qstate_proto::JobId;
use qstate_proto::wire::{Request, Token, Watched};
use qstate_tests::{
    ADMIN_TOKEN, Certificates, Cluster, Launch, Server, assert_mentions, block_on, eventually,
};
use regex::Regex;
use serde_json::json;

use crate::fixtures::{clicks_named, clicks_on, count};
use crate::roles::{COMMANDS, ROUTES, redis_answer, requests};

const SHOP: &str = "the-shop-teams-token";
const OTHER: &str = "another-teams-token";

fn entry(name: &str, token: &str, role: &str, jobs: &str) -> String {
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, token.as_bytes()));
    format!("[[token]]\nname = '{name}'\nsha256 = '{hash}'\nrole = '{role}'\njobs = [{jobs}]\n")
}

fn shop_admin() -> String {
    entry("shop team", SHOP, "admin", "'shop-*'")
}

fn shared(launch: Launch) -> Launch {
    let launch = launch.file("tokens.toml", shop_admin()).flag("--tokens", "tokens.toml");
    launch.tokens().flag("--allow-path", ".").resp()
}

fn add_job(server: &Server, name: &str, key: &str) -> JobId {
    let job = server.submit(name, &clicks_named(name));
    job.post(clicks_on([key]));
    job.report().id
}

fn status_with(server: &Server, token: &str, method: &str, path: &str, body: &str) -> u16 {
    server.http.with_token(Some(token)).request(method, path).body(body).send().status
}

/// The answers to every route, request and command, asked about one job with the shop's token.
fn all_answers(server: &Server, job: &str, id: JobId) -> Vec<String> {
    let (http, mut answers) = (server.http.with_token(Some(SHOP)), Vec::new());
    for name in [job.to_owned(), id.to_string()] {
        let reads = json!({"reads": [{"job": name, "state": "counts", "key": "a"}]}).to_string();
        for &(method, path, _, query, body, _) in ROUTES {
            let body = match (method, path) {
                ("PUT", _) => clicks_named(job),
                (_, "/v1/get") => reads.clone(),
                _ if path.ends_with("savepoints") => json!({"url": "file:///saved"}).to_string(),
                _ => body.to_owned(),
            };
            let path = path.replace("{job}", &name).replace("{state}", "counts");
            let path = path.replace("{*key}", "a").replace("{*file}", "main.js") + query;
            let reply = http.request(method, &path).body(body).send();
            answers.push(format!("{method} {path}: {} {}", reply.status, reply.text));
        }
    }
    let mut connection = server.connect_anonymously();
    connection.ask(&Request::Authenticate(Token(SHOP.to_owned())));
    answers.extend(
        requests(job, id, "file:///saved")
            .iter()
            .map(|(it, _)| format!("{it:?}: {:?}", connection.ask(it))),
    );
    for line in COMMANDS.iter().map(|it| it.0).chain(["keys *", "scan 0", "info keyspace"]) {
        let line = line.replace('K', &format!("{job}:counts:a"));
        answers.push(format!("{line}: {}", redis_answer(server, Some(SHOP), &line)));
    }
    answers
}

fn learns_nothing(server: &Server) {
    add_job(server, "shop-1", "tea");
    let id = add_job(server, "payroll", "salary");
    let about_it = all_answers(server, "payroll", id);
    assert_eq!(count(&server.job("payroll"), "salary"), 1);
    assert!(about_it.iter().filter(|it| it.contains("shop-1")).count() > 30, "it sees its own job");
    for answer in all_answers(server, "absent", JobId::from(1)) {
        assert!(
            !["payroll", "salary", &id.to_string()].iter().any(|it| answer.contains(it)),
            "{answer}"
        );
    }
    let exact = |server: &Server| {
        let nodes = server.http.with_token(Some(SHOP)).get("/v1/nodes").expect(200);
        let owned: u64 =
            nodes["nodes"].as_array().unwrap().iter().flat_map(|it| it["owned"].as_u64()).sum();
        (owned, redis_answer(server, Some(SHOP), "dbsize"))
    };
    assert_eq!(
        exact(server),
        (server.job("shop-1").stats().partitions.len() as u64, ":1\r\n".to_owned())
    );

    // The answers are the same once it is gone, apart from what measures the node.
    server.job("payroll").request("DELETE", "").send().expect(204);
    let measures = Regex::new(
        "^(GET /(metrics|v1/(stats|jobs|nodes)):|NodeStats|Nodes|Jobs|info|time|client|hello)",
    )
    .unwrap();
    for (before, after) in about_it.iter().zip(all_answers(server, "payroll", id)) {
        assert!(*before == after || measures.is_match(before), "{before}\n{after}");
    }
}

#[test]
fn no_route_request_or_command_tells_of_another_teams_job() {
    learns_nothing(&shared(Launch::run()).start());
}

#[test]
fn nor_do_they_in_a_cluster() {
    let cluster = Cluster::start_with(2, shared);
    learns_nothing(&cluster[0]);
}

#[test]
fn a_job_cannot_look_up_restore_or_read_the_files_of_another_teams() {
    let server = shared(Launch::run()).start();
    add_job(&server, "shop-1", "tea");
    add_job(&server, "payroll", "salary");
    let url = |job: &str| format!("file://{}", server.path(job).display());
    for job in ["shop-1", "payroll"] {
        let body = json!({"url": url(job)}).to_string();
        server.job(job).request("POST", "/savepoints").body(body).send().expect(200);
    }
    let put = |query: &str, file: &str| {
        status_with(&server, SHOP, "PUT", &format!("/v1/jobs/shop-2{query}"), file)
    };
    let (plain, restore) = (clicks_named("shop-2"), |job| format!("?from_savepoint={}", url(job)));
    let looking_up = |job: &str| {
        format!(
            "step = [{{ lookup = {{ job = '{job}', state = 'counts', key = 'item', into = 'n' }} }}]\n{plain}"
        )
    };
    let reading = |path: &str| {
        format!("source = {{ type = 'file', path = '{}' }}\n{plain}", server.path(path).display())
    };
    assert_eq!([put("", &looking_up("payroll")), put(&restore("payroll"), &plain)], [403, 403]);
    assert_eq!(
        [put("", &reading("payroll/manifest.json")), put("", &reading("tokens.toml"))],
        [403, 403]
    );
    fs::copy(server.path("payroll/manifest.json"), server.path("payroll/manifest.json#1")).unwrap();
    assert_eq!(put("", &reading("payroll/manifest.json#1")), 403);
    for pattern in ["payroll/*.zst", "p*/*", "d*/*", "nothing*/*"] {
        let reply = server
            .http
            .with_token(Some(SHOP))
            .request("PUT", "/v1/jobs/shop-2")
            .body(reading(pattern))
            .send();
        assert_mentions!(reply.error("bad_request"), "no such file");
    }
    let log = format!(
        "type = 'kafka', brokers = '{}', topic = 'qstate-log-{}'",
        server.native,
        server.job("payroll").report().id
    );
    assert_eq!(put("", &format!("source = {{ {log} }}\n{plain}")), 403);
    fs::rename(server.path("tokens.toml"), server.path("renewed.toml")).unwrap();
    std::os::unix::fs::symlink("renewed.toml", server.path("tokens.toml")).unwrap();
    assert_eq!(put("", &reading("renewed.toml")), 403);
    assert_eq!([put(&restore("shop-1"), &plain), put("", &looking_up("shop-1"))], [201, 200]);
}

#[test]
fn a_withdrawn_tokens_connections_and_watches_end_and_the_others_go_on() {
    let mut server = shared(Launch::run()).start();
    let id = add_job(&server, "shop-1", "tea");
    let other = entry("other", OTHER, "read", "'*'");
    fs::write(server.path("tokens.toml"), shop_admin() + &other).unwrap();
    eventually("the new token works", || status_with(&server, OTHER, "GET", "/v1/jobs", "") == 200);

    let watch = |token| {
        let path = "/v1/jobs/shop-1/states/counts/watch?key=tea";
        let mut events = server.http.with_token(Some(token)).request("GET", path).listen();
        events.current();
        events
    };
    let (mut native, mut redis, mut kept) =
        (server.connect_anonymously(), server.open(server.resp()), watch(OTHER));
    native.ask(&Request::Authenticate(Token(SHOP.to_owned())));
    let mut watches = requests("shop-1", id, "").into_iter().map(|it| it.0);
    native.ask(
        &watches
            .find(|it| matches!(it, Request::Watch { watched: Watched::Prefix(_), .. }))
            .unwrap(),
    );
    redis.write(format!("auth {SHOP}\r\n").as_bytes());
    redis.read_through("+OK");
    let mut http = server.open(server.http.address());
    let head = format!(
        "GET /v1/jobs/shop-1/states/counts/watch?key=tea HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {SHOP}\r\n\r\n"
    );
    http.write(head.as_bytes());
    http.read_through("tea");

    fs::write(server.path("tokens.toml"), &other).unwrap();
    [native, redis, http].into_iter().for_each(|it| drop(it.wait_until_closed()));
    assert_eq!(status_with(&server, SHOP, "GET", "/v1/jobs", ""), 401);
    server.job("shop-1").post(clicks_on(["tea"]));
    assert_eq!(kept.change()["value"], 2);

    // A broken file changes nothing, and an empty one lets nobody in.
    fs::write(server.path("tokens.toml"), other.replace("'read'", &format!("'{SHOP}'"))).unwrap();
    eventually("the node says so", || {
        server.http.get("/metrics").text.contains("reload_failing{what=\"tokens\"} 1")
    });
    assert_eq!(status_with(&server, OTHER, "GET", "/v1/jobs", ""), 200);
    let log = server.process().stderr();
    assert!(log.contains("line 1: role must be") && !log.contains(SHOP), "{log}");
}

#[test]
fn a_file_with_no_tokens_lets_nobody_in_and_a_wrong_one_stops_the_start() {
    let launch =
        |text: &str| Launch::run().file("tokens.toml", text).flag("--tokens", "tokens.toml");
    let server = Server::spawn(launch(""));
    server.http.get("/v1/jobs").error("unauthorized");
    let manual = include_str!("../../../docs/security.md").split("```toml").nth(1).unwrap();
    let saved = format!("\u{feff}{}", manual.split("```").next().unwrap().replace('\n', "\r\n"));
    assert_eq!(status_with(&Server::spawn(launch(&saved)), "test", "GET", "/v1/jobs", ""), 200);
    for (text, problem) in [
        (shop_admin().replace("jobs", "job"), "line 5: unknown field `job`"),
        (shop_admin().replace("jobs = ['shop-*']", ""), "missing field `jobs`"),
        (shop_admin().replace("['shop-*']", "'shop-*'"), "jobs must be a list"),
        (shop_admin().repeat(2), "line 6: an earlier token has the same name"),
        (entry("a", "", "read", ""), "an empty token"),
        (format!("token = '{SHOP}'"), "each token is a [[token]] table"),
    ] {
        assert_mentions!(launch(&text).refused(), "--tokens", problem);
    }
    let twice = launch(&entry("a", ADMIN_TOKEN, "read", "")).tokens();
    assert_mentions!(twice.refused(), "the same as --admin-token");
}

#[test]
fn changes_and_purges_are_logged_with_the_tokens_name() {
    let mut server = shared(Launch::run()).start();
    let file = clicks_named("shop-1");
    for (method, below, body, action) in [
        ("PUT", "", &*file, "created"),
        ("PUT", "", &(file.clone() + "where = 'true'"), "updated"),
        ("DELETE", "/states/counts/keys/tea?purge=true", "", "purge"),
        ("POST", "/cancel", "", "cancelled"),
        ("DELETE", "", "", "deleted"),
    ] {
        assert!(status_with(&server, SHOP, method, &format!("/v1/jobs/shop-1{below}"), body) < 300);
        let line = format!("job=\"shop-1\" action=\"{action}\" token=\"shop team\"");
        eventually(&line, || server.process().stderr().contains(&line));
    }
    assert!(!server.process().stderr().contains("tea\""));
}

#[test]
fn a_renewed_certificate_is_taken_up_and_half_of_one_is_not() {
    let (server, next) = (Launch::run().tls().start(), Certificates::generate());
    let is_shown = || {
        let tls = qstate_client::Tls::private_ca(next.authority.as_bytes()).unwrap();
        block_on(
            qstate_client::QueryableStateClient::builder(server.native.to_string())
                .tls(tls)
                .connect(),
        )
        .is_ok()
    };
    fs::write(server.path("cert.pem"), &next.certificate).unwrap();
    eventually("the node says so", || {
        server.http.get("/metrics").text.contains("reload_failing{what=\"certificate\"} 1")
    });
    assert!(!is_shown());
    fs::write(server.path("key.pem"), &next.key).unwrap();
    eventually("the new one is shown", is_shown);
}
