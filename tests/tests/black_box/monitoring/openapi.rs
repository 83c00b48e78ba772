//! `/openapi.json`, and real answers held against it by validators that are not our own.

use std::collections::BTreeSet;
use std::fs;

use qstate_tests::{
    Launch, Output, Process, Reply, Server, assert_mentions, eventually, repository,
};
use serde_json::{Value, json};

use super::tool;
use crate::fixtures::{CLICKS, clicks_at, clicks_named, clicks_on, files_in, windowed_clicks};

const JOB: &str = "/v1/jobs/{job}";
const STATE: &str = "/v1/jobs/{job}/states/{state}";

/// Gathers answers, each with the schema that the document promises for it.
struct Examples {
    server: Server,
    document: Value,
    schemas: Vec<Value>,
    bodies: Vec<Value>,
    /// Each as `METHOD PATH STATUS`, in the document's own words.
    seen: BTreeSet<String>,
}

impl Examples {
    /// `call` is a method and one of the document's paths, with any query. `names` fill its gaps.
    #[track_caller]
    fn call(&mut self, call: &str, names: &[&str], body: &str, status: u16) {
        let (method, mut target) =
            call.split_once(' ').map(|(method, it)| (method, it.to_owned())).unwrap();
        for name in names {
            target.replace_range(target.find('{').unwrap()..=target.find('}').unwrap(), name);
        }
        let reply = self.server.http.request(method, &target).body(body).send();
        assert_eq!(reply.status, status, "{call}: {}", reply.text);
        self.add(call, &reply);
    }

    #[track_caller]
    fn add(&mut self, call: &str, reply: &Reply) {
        let (method, path) = call.split('?').next().unwrap().split_once(' ').unwrap();
        let responses = &self.document["paths"][path][method.to_lowercase()]["responses"];
        let listed = Some(reply.status.to_string()).filter(|status| responses[status].is_object());
        let status = listed.or((reply.status >= 400).then(|| "default".to_owned())).expect(call);
        self.seen.insert(format!("{method} {path} {status}"));
        let content = &responses[&status]["content"];
        if matches!(reply.status, 204 | 304) {
            return assert_eq!((content, &*reply.text), (&Value::Null, ""), "{call}");
        }
        let media_type = reply.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        let schema =
            content[media_type].get("schema").unwrap_or_else(|| panic!("{call} gave {media_type}"));
        let body = match media_type {
            "application/json" | "text/event-stream" => {
                serde_json::from_str(&reply.text).expect(call)
            }
            _ => json!(reply.text),
        };
        self.schemas.push(schema.clone());
        self.bodies.push(body);
    }

    /// Holds `bodies` against the gathered schemas, in which a field that is not listed is an error.
    fn validate(&self, bodies: &[Value]) -> Output {
        let mut components = self.document["components"].clone();
        for schema in components["schemas"].as_object_mut().unwrap().values_mut() {
            if schema.get("properties").is_some() {
                schema["additionalProperties"] = false.into();
            }
        }
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "components": components,
            "prefixItems": self.schemas,
        });
        let [schema, bodies] =
            [("schema.json", schema), ("bodies.json", json!(bodies))].map(|(name, json)| {
                fs::write(self.server.path(name), json.to_string()).unwrap();
                self.server.path(name)
            });
        Process::run(tool("check-jsonschema").arg("--schemafile").args([schema, bodies]))
    }
}

/// Each as `(METHOD, path, operation)`.
fn operations(document: &Value) -> impl Iterator<Item = (String, &str, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .iter()
            .map(move |(method, it)| (method.to_uppercase(), &**path, it))
    })
}

fn gather_reads(examples: &mut Examples) {
    for (format, status) in [("jsonl", 200), ("csv", 200), ("xml", 400)] {
        examples.call(
            &format!("GET {STATE}/export?format={format}"),
            &["timed", "counts"],
            "",
            status,
        );
    }
    for query in [
        "",
        "windows=1",
        "merge=true",
        "merge=true&from=2030-01-01T00:00:00Z",
        "spans=1m,1h&at=latest",
    ] {
        examples.call(
            &format!("GET {STATE}/keys/{{key}}?{query}"),
            &["timed", "counts", "a"],
            "",
            200,
        );
    }
    for job in ["clicks", "timed"] {
        let names = [job, "counts"];
        examples.call(&format!("GET {STATE}/value?key=a"), &names, "", 200);
        examples.call(&format!("POST {STATE}/get"), &names, r#"{"keys": ["a", 7]}"#, 200);
        for read in ["keys", "keys?limit=1", if job == "timed" { "top?at=latest" } else { "top" }] {
            examples.call(&format!("GET {STATE}/{read}"), &names, "", 200);
        }
    }
    examples.call(
        &format!("POST {STATE}/get"),
        &["clicks", "counts"],
        r#"{"keys": [1, 2, 3]}"#,
        413,
    );
    for (query, status) in [("key=a&limit=1", 200), ("key=a&count=true", 200), ("key=none", 404)] {
        examples.call(&format!("GET {STATE}/elements?{query}"), &["clicks", "table"], "", status);
    }
    examples.call(&format!("GET {STATE}/keys/{{key}}"), &["timed", "counts", "none"], "", 404);
    examples.call(&format!("GET {STATE}/value?key=none"), &["clicks", "counts"], "", 404);
    examples.call(&format!("GET {STATE}/keys"), &["clicks", "none"], "", 404);
    let reads = ["counts", "none"]
        .map(|state| ["a", "none"].map(|key| json!({"job": "timed", "state": state, "key": key})));
    examples.call("POST /v1/get", &[], &json!({"reads": reads.concat()}).to_string(), 200);
    examples.call(&format!("POST {JOB}/events?read=counts"), &["clicks"], &clicks_on(["c"]), 200);
    examples.call(&format!("DELETE {STATE}/keys/{{key}}"), &["clicks", "counts", "c"], "", 204);
    examples.call(&format!("DELETE {STATE}/value?key=c"), &["clicks", "counts"], "", 204);
    examples.call(&format!("GET {STATE}/top?n=0"), &["clicks", "counts"], "", 400);
}

/// An entry, a removal, and the error that the job's deletion gives.
fn gather_watch(examples: &mut Examples) {
    let clicks = examples.server.job("clicks");
    let watch = || clicks.request("GET", "/states/counts/watch?key=a");
    let (mut reply, mut stream) = (watch().send(), watch().listen());
    let mut events = stream.current();
    clicks.post(r#"{"item": "a", "gone": true}"#);
    events.push(stream.change());
    examples.call(&format!("DELETE {JOB}"), &["clicks"], "", 204);
    events.push(json!({ "error": stream.ending() }));
    for event in events {
        reply.text = event.to_string();
        examples.add(&format!("GET {STATE}/watch"), &reply);
    }
}

fn gather_jobs(examples: &mut Examples) {
    let (put, post) = (format!("PUT {JOB}"), format!("POST {JOB}/events"));
    let table = "[[state]]\nname = 'table'\nkey = 'item'\nvalue = { n = 'count(*)', x = 'sum(x)' }";
    let timed = windowed_clicks("type = 'tumbling', size = '1m'").replace("clicks", "timed");
    let timed = format!(
        "{timed}sink = {{ type = 'file', path = '{}' }}\n",
        examples.server.path("sent").display()
    );
    examples.call(&put, &["clicks"], &format!("{CLICKS}delete_when = 'gone'\n{table}"), 201);
    for status in [201, 200] {
        examples.call(&put, &["timed"], &timed, status);
    }
    examples.call(&put, &["timed"], &clicks_named("timed"), 409);
    examples.call(&put, &["timed"], "name = ", 400);
    let mixed = clicks_on(["a", "b"]) + "oops\n" + r#"{"item": "a", "x": "text"}"#;
    for (body, status) in [(&*mixed, 200), ("oops", 400)] {
        examples.call(&post, &["clicks"], body, status);
    }
    examples.call(&format!("{post}?wait=never"), &["clicks"], "", 400);
    examples.call(&post, &["timed"], &clicks_at("a", (0..20_000).map(|n| n / 10_000)), 200);
    let timed = examples.server.job("timed");
    eventually("it has checkpointed", || timed.stats().partitions[0].checkpoint);
    for (job, below) in ["clicks", "timed"]
        .iter()
        .flat_map(|job| ["", "/rejects", "/backpressure", "/stats"].map(|it| (job, it)))
    {
        examples.call(&format!("GET {JOB}{below}"), &[job], "", 200);
    }
    let url = json!({ "url": format!("file://{}", examples.server.path("saved").display()) });
    examples.call(&format!("POST {JOB}/savepoints"), &["timed"], &url.to_string(), 200);
    examples.call(&format!("POST {JOB}/cancel"), &["timed"], "", 200);
    examples.call(&post, &["timed"], "{}", 409);
}

fn gather_the_rest(examples: &mut Examples) {
    for path in
        ["/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/stats", "/v1/nodes", "/v1/jobs"]
    {
        examples.call(&format!("GET {path}"), &[], "", 200);
    }
    for (path, target) in [("/", "/"), ("/dashboard/{file}", "/dashboard/main.js")] {
        let (call, reply) = (format!("GET {path}"), examples.server.http.get(target));
        let again = examples.server.http.request("GET", target);
        examples.add(
            &call,
            &again.header("If-None-Match", reply.headers["etag"].to_str().unwrap()).send(),
        );
        examples.add(&call, &reply);
    }
    examples.call("GET /dashboard/{file}", &["nothing"], "", 404);
    let document = examples.document.clone();
    for (method, path, _) in operations(&document).filter(|(.., it)| it.get("security").is_none()) {
        let reply = examples
            .server
            .http
            .with_token(None)
            .request(&method, &path.replace(['{', '}'], ""))
            .send();
        assert_eq!(reply.status, 401);
        examples.add(&format!("{method} {path}"), &reply);
    }
}

#[test]
fn real_answers_of_every_route_fit_the_document() {
    let launch = Launch::run().tokens().flag("--max-log", "64KiB").flag("--max-multi-get", 2);
    let server = launch.flag("--allow-path", ".").start();
    let document = server.http.get("/openapi.json").expect(200);
    let mut examples =
        Examples { server, document, schemas: vec![], bodies: vec![], seen: [].into() };
    for gather in [gather_jobs, gather_reads, gather_the_rest, gather_watch] {
        gather(&mut examples);
    }
    for (method, path, operation) in operations(&examples.document) {
        // The routes that are open to all may have no way to fail.
        let statuses = operation["responses"].as_object().unwrap().keys();
        for status in statuses.filter(|it| *it != "default" || operation.get("security").is_none())
        {
            assert!(
                examples.seen.contains(&format!("{method} {path} {status}")),
                "{method} {path} {status}"
            );
        }
    }
    examples.validate(&examples.bodies).success();

    let mut wrong = examples.bodies[0].clone();
    (wrong["partitions"], wrong["novelty"]) = (json!("two"), json!(1));
    wrong["lag"].as_object_mut().unwrap().remove("ms");
    assert_mentions!(examples.validate(&[wrong]).stdout, "'two'", "'novelty'", "'ms'");
}

#[test]
fn the_document_is_valid_and_has_the_parameters_that_the_routes_take() {
    let server = Server::with_job(CLICKS);
    let document = server.http.get("/openapi.json").expect(200);
    fs::write(server.path("openapi.json"), document.to_string()).unwrap();
    Process::run(tool("openapi-spec-validator").arg(server.path("openapi.json"))).success();

    let mut documented = BTreeSet::new();
    for (method, path, operation) in operations(&document) {
        let path =
            path.replace("{job}", "clicks").replace("{state}", "counts").replace("{key}", "a");
        for parameter in
            operation["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query")
        {
            let name = parameter["name"].as_str().unwrap();
            let key = if path.ends_with("/value") && name != "key" { "key=a&" } else { "" };
            let reply = server.http.request(&method, &format!("{path}?{key}{name}=x")).send();
            assert!(!reply.text.contains("unknown parameter"), "{method} {path}: {}", reply.text);
            documented.insert(name.to_owned());
        }
    }
    let folders =
        ["http/handlers", "parameters"].map(|it| repository().join("server/src/api").join(it));
    let handlers = folders.map(|folder| files_in(&folder, "rs")).concat();
    let source: String = handlers.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let calls = [
        "parameters.text(\"",
        "parameters.texts(\"",
        "parameters.parsed(\"",
        "self.text(\"",
        "self.texts(\"",
    ];
    let taken = calls.into_iter().flat_map(|call| source.split(call).skip(1));
    let taken = taken.map(|rest| rest.split('"').next().unwrap());
    // An update's overrides are taken in a loop over their names, and so are those that choose windows.
    let overrides = source.split_once("from_lists([").unwrap().1.split(']').next().unwrap();
    let windows = fs::read_to_string(repository().join("server/src/job/windows.rs")).unwrap();
    let windows =
        windows.split_once("const WINDOW_PARAMETERS").unwrap().1.split_once('=').unwrap().1;
    let lists = [overrides, windows.split(']').next().unwrap()];
    let listed = lists.into_iter().flat_map(|it| it.split('"').skip(1).step_by(2));
    let taken = taken.chain(listed).map(str::to_owned);
    assert_eq!(documented, taken.collect());
}
