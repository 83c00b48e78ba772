//! Reads of several states in one request, keys of several parts, and steps.

use std::time::Duration;

use qstate_client::{At, Content, Scan, key_of_parts, prefix_of_parts};
use qstate_tests::{
    Launch, READ_TOKEN, Server, assert_mentions, block_on, json_lines, percent_encode,
};
use serde_json::{Value, json};

use crate::fixtures::minute;

pub const PAY: &str = "name = 'pay'\npartitions = 6\ntime.field = 'at'\n\
    [[state]]\nname = 'byCard'\nkey = 'card'\nvalue = 'count(*)'\nwindow = { type = 'tumbling', size = '1m' }\n\
    [[state]]\nname = 'pairs'\nkey = ['card', 'merchant.id']\nvalue = 'count(*)'\n\
    [[state]]\nname = 'declines'\nkey = 'card'\nwhere = 'declined'\nvalue = 'count(*)'\n";

pub fn payment(card: &str, merchant: impl Into<Value>, at: i64) -> Value {
    json!({"card": card, "merchant": {"id": merchant.into()}, "at": minute(at), "declined": at == 0})
}

fn filled(launch: Launch) -> Server {
    let server = launch.job(PAY).start();
    let payments = [
        payment("c1", "m7", 0),
        payment("c1", "m7", 1),
        payment("c1", 8, 11),
        payment("c10", "a\"b", 11),
        payment("c2", Value::Null, 11),
    ];
    assert_eq!(server.job("pay").post(json_lines(payments)).states["pairs"].skipped, 1);
    server
}

fn keys_in(page: &Value) -> Vec<&str> {
    page["entries"].as_array().unwrap().iter().map(|it| it["key"].as_str().unwrap()).collect()
}

#[test]
fn a_key_of_several_parts_is_taken_wherever_a_key_is() {
    let server = filled(Launch::run());
    let (job, whole) = (server.job("pay"), r#"["c1","m7"]"#);
    let get = |rest: &str| job.request("GET", &format!("/states/pairs/{rest}")).send();
    let encoded = percent_encode(whole);
    for rest in ["value?key=c1&key=m7", &format!("value?key={encoded}"), &format!("keys/{encoded}")]
    {
        let entry = get(rest).expect(200);
        assert_eq!((&entry["key"], &entry["value"]), (&json!(whole), &json!(2)), "{rest}");
    }
    assert_eq!(keys_in(&get("keys?key=c1").expect(200)), [r#"["c1","8"]"#, whole]);
    assert_eq!(keys_in(&get("top?key=c1").expect(200)), [whole, r#"["c1","8"]"#]);
    assert_eq!(keys_in(&get("keys?key=c10&key=a%22b").expect(200)), [r#"["c10","a\"b"]"#]);
    let many = job
        .request("POST", "/states/pairs/get")
        .body(json!({"keys": [["c1", 8], whole]}).to_string());
    assert_eq!(keys_in(&many.send().expect(200)), [r#"["c1","8"]"#, whole]);
    assert_eq!(
        job.request("GET", "/states/pairs/watch?key=c1&key=m7").listen().current()[0]["value"],
        2
    );
    for wrong in ["value?key=c1", "value?key=c1&key=m7&key=x", "keys?key=a&key=b&key=c"] {
        assert_mentions!(get(wrong).error("bad_request"), "has 2 parts");
    }
    assert_mentions!(
        job.request("GET", "/states/byCard/keys?key=c1").send().error("bad_request"),
        "has no parts"
    );

    assert_eq!(server.cli(&["get", "pay", "pairs", "--key", "c1", "--key", "m7"]).success(), "2\n");
    assert_eq!(
        keys_in(&server.cli(&["top", "pay", "pairs", "--key", "c10", "--json"]).json()).len(),
        1
    );
    let pairs = server.client().state::<u64>("pay", "pairs");
    assert_eq!(block_on(pairs.get(key_of_parts(["c1", "8"]))).unwrap(), Some(1));
    assert_eq!(
        block_on(pairs.scan(Scan::all().prefix(prefix_of_parts(["c1"])))).unwrap().entries.len(),
        2
    );
}

#[test]
fn one_request_reads_any_states_and_a_bad_read_costs_only_itself() {
    let server = filled(Launch::run());
    let get = |body: Value| server.http.request("POST", "/v1/get").body(body.to_string()).send();
    let read = |state: &str, key: Value| json!({"job": "pay", "state": state, "key": key});
    let mut spans = read("byCard", json!("c1"));
    (spans["spans"], spans["at"]) = (json!("5m,1h"), json!("latest"));
    let mut misspelt = read("byCard", json!("c1"));
    misspelt["span"] = json!("5m");
    let reads = [
        spans,
        read("pairs", json!(["c1", "m7"])),
        read("declines", json!("c2")),
        read("nope", json!("c1")),
        misspelt,
        json!(7),
    ];
    let results = get(json!({"reads": reads})).expect(200)["results"].take();
    assert_eq!(
        results[0],
        server.job("pay").entry("byCard", "c1", "spans=5m,1h&at=latest").unwrap()
    );
    assert_eq!(results[0]["values"], json!({"5m": 1, "1h": 3}));
    assert_eq!((&results[1]["value"], &results[2]), (&json!(2), &Value::Null));
    let codes = [3, 4, 5].map(|at| results[at]["error"]["code"].as_str().unwrap());
    assert_eq!(codes, ["unknown_state", "bad_request", "bad_request"]);

    let many = |count| json!({"reads": vec![read("declines", json!("c1")); count]});
    assert_eq!(get(many(1000)).expect(200)["results"][999]["value"], 1);
    assert_mentions!(get(many(1001)).error("too_large"), "1000");
    assert_mentions!(get(json!([])).error("bad_request"), "\"reads\"");

    let printed =
        server.cli(&["read", "pay", "byCard=c1", "declines=c1", "--last", "1h", "--at", "latest"]);
    assert_eq!(printed.success(), "byCard: 3\ndeclines: 1\n");
    server.cli(&["read", "pay", "declines=c2"]).failure(1);
}

#[test]
fn a_post_reads_the_keys_of_its_one_event_with_that_counted() {
    let server = filled(Launch::run().tokens());
    let job = server.job("pay");
    let post =
        |query: &str, body: String| job.request("POST", &format!("/events?{query}")).body(body);
    let (all, event) = (
        "read=byCard&read=pairs&read=declines&spans=5m,1h&at=latest",
        payment("c1", "m7", 12).to_string(),
    );
    for wait in ["applied", "durable"] {
        let answer = post(&format!("{all}&wait={wait}"), event.clone())
            .header("Idempotency-Key", "once")
            .send()
            .expect(200);
        let entries = &answer["entries"];
        assert_eq!(entries["byCard"]["values"], json!({"5m": 2, "1h": 4}));
        // The event is not one that `declines` takes, and still has a key there.
        assert_eq!([&entries["pairs"]["value"], &entries["declines"]["value"]], [3, 1]);
    }
    let answer = post(all, payment("c3", Value::Null, 12).to_string()).send().expect(200);
    assert_eq!([&answer["entries"]["pairs"], &answer["entries"]["declines"]], [&Value::Null; 2]);

    let before = job.report().events.received;
    post(all, format!("{event}\n{event}")).send().error("bad_request");
    post(all, String::new()).send().error("bad_request");
    post("read=nope", event.clone()).send().error("unknown_state");
    post("read=byCard&spans=soon", event.clone()).send().error("bad_request");
    post("spans=5m", event.clone()).send().error("bad_request");
    let as_reader =
        server.http.with_token(Some(READ_TOKEN)).request("POST", "/v1/jobs/pay/events?read=pairs");
    as_reader.body(&event).send().error("forbidden");
    assert_eq!(job.report().events.received, before, "a post that is refused counts nothing");

    let client = server.client();
    let hour = client
        .state::<u64>("pay", "byCard")
        .last(Duration::from_hours(1), At::Latest)
        .any_shape::<u64>();
    let pairs = client.state::<u64>("pay", "pairs").any_shape::<u64>();
    let scored = block_on(client.ingest_and_read(&event, &[&hour, &pairs])).unwrap();
    let values = Vec::from_iter(scored.entries.into_iter().map(|it| it.unwrap().unwrap().value));
    assert!(
        matches!(&values[..], [Content::Merged(hour), Content::Value(4)] if hour[0].value == 5),
        "{values:?}"
    );
    std::fs::write(server.path("event.json"), &event).unwrap();
    assert_eq!(
        server.cli(&["ingest", "pay", "event.json", "--read", "pairs"]).success(),
        "pairs: 5\n"
    );
}

#[test]
fn steps_cover_their_range_with_empty_ones_too() {
    let server = filled(Launch::run());
    let (job, range) = (server.job("pay"), format!("from={}&to={}", minute(0), minute(15)));
    let steps = job.entry("byCard", "c1", &format!("{range}&step=5m")).unwrap();
    let steps = steps["windows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["start"], it["end"], it["value"]]));
    let expected = [(0, 2), (5, 0), (10, 1)]
        .map(|(start, count)| json!([minute(start), minute(start + 5), count]));
    assert_eq!(Vec::from_iter(steps), expected);
    let flags = [
        "get",
        "pay",
        "byCard",
        "c1",
        "--from",
        &minute(0),
        "--to",
        &minute(15),
        "--step",
        "5m",
        "--json",
    ];
    assert_eq!(server.cli(&flags).json()["windows"][1]["value"], 0);
    // As Grafana fills in a panel's range.
    let in_millis = job.entry("byCard", "c1", "from=1704067200000&to=1704068100000&step=5m");
    assert_eq!(in_millis.unwrap()["windows"][2]["value"], 1);
    for wrong in [
        "step=5m",
        &format!("{range}&step=90s"),
        &format!("{range}&step=0s"),
        &format!("{range}&step=5m&merge=true"),
        "from=2000-01-01&to=2024-01-01&step=1m",
    ] {
        job.request("GET", &format!("/states/byCard/keys/c1?{wrong}")).send().error("bad_request");
    }
}

#[test]
fn redis_clients_ask_for_spans_with_entry() {
    let server = filled(Launch::run().resp());
    let mut redis = redis::Client::open(format!("redis://{}", server.resp())).unwrap();
    let mut entry =
        |arguments: &[&str]| redis::cmd("ENTRY").arg(arguments).query::<Option<String>>(&mut redis);
    let spans = entry(&["pay:byCard:c1", "SPANS", "5m,1h", "at", "latest"]).unwrap().unwrap();
    let expected = server.job("pay").entry("byCard", "c1", "spans=5m,1h&at=latest");
    assert_eq!(spans.parse::<Value>().ok(), expected);
    assert_mentions!(entry(&[r#"pay:pairs:["c1","m7"]"#]).unwrap().unwrap(), "\"value\":2");
    assert_eq!(entry(&["pay:byCard:c9"]), Ok(None));
    assert_mentions!(entry(&["pay:byCard:c1", "SPAN", "5m"]).unwrap_err(), "did you mean 'spans'");
    assert_mentions!(entry(&["pay:byCard:c1", "SPANS"]).unwrap_err(), "syntax");
}
