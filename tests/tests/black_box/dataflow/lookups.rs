//! The `lookup` step.

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, Topic, assert_mentions, eventually_eq};

use super::*;
use crate::fixtures::wait_for_condition;

/// Clicks of customers, which are counted by whether theirs was found.
pub fn clicks_of(customers: &str, clicks: &str) -> String {
    format!(
        "name = 'j'\nsources.clicks = {{ {clicks}, step = [{{ lookup = {{ state = 'customers', key = 'id', into = 'c' }} }}] }}\n\
         sources.customers = {{ {customers}, primary_key = 'id' }}\n\
         state = [{{ name = 's', from = 'clicks', key = 'c IS NOT NULL AND c.id = id', value = 'count(*)' }}]"
    )
}

#[test]
fn a_backlog_waits_for_its_table_to_load_and_again_after_a_kill() {
    let rows = std::env::var("JOIN_ROWS").map_or(100_000, |it| it.parse().unwrap());
    let (customers, topic) =
        (json_lines((0..rows).map(|id| customer(id, "DE"))), Topic::new(2, &[]));
    topic.send_lines(1, &customers);
    let clicks = json_lines((0..rows).rev().step_by(10).map(|id| json!({ "id": id })));
    for source in [
        "type = 'file', path = 'customers.jsonl'".to_owned(),
        "type = 'file', path = 'customers.jsonl', follow = true".to_owned(),
        topic.settings(),
    ] {
        let launch = Launch::run().job(&clicks_of(&source, "type = 'file', path = 'clicks.jsonl'"));
        let mut server =
            launch.file("customers.jsonl", &customers).file("clicks.jsonl", &clicks).start();
        let job = server.job("j");
        job.wait_for("it has begun", |it| it.events.received > 0);
        server.crash_and_recover();
        job.wait_for("all are read", |it| it.events.received == rows + rows / 10);
        assert_eq!(all(&job, "s"), json!({ "true": rows / 10 }), "{source}");
    }
}

#[test]
fn a_topic_has_its_lag_while_it_waits_for_a_lookup() {
    let topic = Topic::new(2, &[]);
    topic.send_lines(1, &json_lines((0..7).map(|id| json!({ "id": id }))));
    let server = Server::with_job(&format!(
        "name = 'j'\nsource = {{ {} }}
        step = [{{ lookup = {{ job = 'absent', state = 's', key = 'id', into = 'found' }} }}]
        state = [{{ name = 's', key = 'id', value = 'count(found)' }}]",
        topic.settings()
    ));
    server.job("j").wait_for("it has a lag", |it| it.lag.records == 7);
}

#[test]
fn a_missing_entry_is_null_or_drops_or_rejects_its_event() {
    let server = Launch::run().start();
    for (missing, expected) in [("null", (2, 0, 0)), ("drop", (1, 1, 0)), ("reject", (1, 0, 1))] {
        let job = server.submit(
            missing,
            &SHOP
                .replace("\"shop\"", &format!("'{missing}'"))
                .replace("\"customer\" } }]", &format!("'customer', missing = '{missing}' }} }}]")),
        );
        posting(&job, "customers&wait=durable", customer(1, "DE").to_string()).send().expect(200);
        let report = post(&job, "clicks", [1, 2].map(|id| json!({ "customer_id": id })));
        assert_eq!((report.accepted, report.filtered, report.rejected), expected);
        assert_eq!(job.value("clicksByCountry", "DE"), Some(json!(1)));
        report
            .errors
            .iter()
            .for_each(|it| assert_eq!(it.reason, "'2' is not a key of 'customers'"));
    }
}

#[test]
fn another_jobs_windows_are_looked_up_once_that_job_is_there() {
    let lookups = [
        ("now", "at = 'latest'"),
        ("hour", "last = '1h', at = 'latest'"),
        ("both", "spans = ['1m', '1h'], at = 'latest'"),
        ("list", "windows = 1"),
    ];
    let steps = lookups.map(|(into, more)| format!("{{ lookup = {{ job = 'pay', state = 'cards', key = 'card', into = '{into}', {more} }} }}")).join(", ");
    let scoring = format!(
        "name = 'j'\nsource = {{ type = 'file', path = 'in.jsonl', follow = true }}\nstep = [{steps}]\nstate = [{{ name = 's', key = 'card', value = 'last(*)' }}]"
    );
    let server = Launch::run().job(&scoring).file("in.jsonl", "").start();
    let job = server.job("j");
    assert_mentions!(
        wait_for_condition(&job, "waiting for"),
        "'cards' of job 'pay'",
        "no such job"
    );
    let pay = server.submit("pay", "name = 'pay'\ntime.field = 'at'\nstate = [{ name = 'cards', key = 'card', value = 'count(*)', ignore_case = true, window = { type = 'tumbling', size = '1m' } }]");
    let events = json_lines(
        ["12:00", "12:30", "12:30"]
            .map(|at| json!({ "card": "c1", "at": format!("2025-01-01T{at}:00Z") })),
    );
    pay.request("POST", "/events?wait=durable").body(events).send().expect(200);
    std::fs::write(server.path("in.jsonl"), "{\"card\":\"C1\"}\n").unwrap();
    let list =
        json!([{ "start": "2025-01-01T12:30:00Z", "end": "2025-01-01T12:31:00Z", "value": 2 }]);
    eventually_eq(
        || job.value("s", "C1"),
        Some(
            json!({ "card": "C1", "now": 2, "hour": 3, "both": { "1m": 2, "1h": 3 }, "list": list }),
        ),
    );
}

#[test]
fn a_lookup_of_a_stage_sees_all_that_was_acknowledged() {
    let server = Server::with_job(
        &SHOP
            .replace(
                "state = \"customers\", key = \"customer_id\"",
                "state = 'revenueByCountry', key = 'country'",
            )
            .replace("coalesce(customer.country, 'none')", "customer.orders"),
    );
    let job = server.job("shop");
    post(&job, "customers", [customer(1, "DE")]);
    for id in 1..=30 {
        posting(&job, "orders&wait=durable", order(id, 1, 1).to_string()).send().expect(200);
        post(&job, "clicks", [json!({ "country": "DE" })]);
    }
    assert_eq!(
        all(&job, "clicksByCountry"),
        Value::from_iter((1..=30).map(|it| (it.to_string(), json!(1))))
    );
    assert_eq!(job.report().status, JobStatus::Running);
}
