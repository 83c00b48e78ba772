//! Reads do not wait for writes, and senders cannot run far ahead of a task.

use qstate_client::Value;
use qstate_proto::report::JobStatus;
use qstate_tests::{Background, Launch, block_on, eventually, json_lines};
use serde_json::json;
use tokio::task::JoinSet;

use crate::fixtures::{CLICKS, Gate, clicks_on, records};

#[test]
fn blocked_user_code_delays_no_read_and_senders_at_last_get_429_with_nothing_written() {
    let mut server = Launch::rust_job("ledger").flag("--max-log", "64KiB").start();
    let ledger = server.job("ledger");
    ledger.post(r#"{"account": "a", "amount": 5}"#);
    let gate = Gate::block(&server, "a");

    let balances = server.client().state::<Value>("ledger", "balances");
    let assert_reads_go_on = || {
        let before_the_gate = Some(json!({"payments": 1, "total": 5}));
        assert_eq!(ledger.value("balances", "a"), before_the_gate);
        assert_eq!(block_on(balances.get("a")).unwrap(), before_the_gate);
        assert_eq!(ledger.value("balances", "nobody"), None);
    };
    assert_reads_go_on();

    // Each batch has accounts of its own, so a trace of the refused one would show.
    let account = |batch: u64, number: u64| format!("{batch}-{number}");
    let post = |batch| {
        let payments = (0..200).map(|n| json!({"account": account(batch, n), "amount": 1}));
        let request = ledger.request("POST", "/events?wait=durable").body(json_lines(payments));
        request.header("Idempotency-Key", &batch.to_string()).send()
    };
    let mut replies = (0..1000).map(|batch| (batch, post(batch)));
    let (refused, reply) = replies.find(|(_, reply)| reply.status != 200).expect("a bounded log");
    reply.error("overloaded");
    assert_reads_go_on();
    assert!(ledger.report().lag.records >= refused * 200);

    gate.open();
    ledger.wait_for("all is applied", |report| report.lag.records == 0);
    server.crash_and_recover();
    assert_eq!(records(&ledger.report()), (2 + refused * 200, 0));
    assert_eq!(ledger.value("balances", "a"), Some(json!({"payments": 2, "total": 6})));
    assert!((0..200).all(|n| ledger.value("amounts", &account(refused, n)).is_none()));

    post(refused).expect(200);
    eventually("the retry counts", || ledger.value("amounts", &account(refused, 0)));
}

#[test]
fn a_partition_that_is_replaying_says_so_instead_of_an_old_value_or_none() {
    let mut server = Launch::rust_job("ledger").start();
    let ledger = server.job("ledger");
    ledger.post(r#"{"account": "a", "amount": 5}"#);
    let gate = Gate::block(&server, "a");
    server.kill();
    server.respawn();
    gate.wait_until_reached();

    assert_eq!(server.http.get("/healthz").status, 200);
    assert_eq!(server.http.get("/readyz").status, 503);
    assert_eq!(ledger.report().status, JobStatus::Starting);
    let balances = server.client().state::<Value>("ledger", "balances");
    let patient_read = std::thread::spawn(move || block_on(balances.get("a")));
    ledger.lookup("balances", "a").send().error("not_ready");

    gate.open();
    let replayed = Some(json!({"payments": 2, "total": 6}));
    assert_eq!(patient_read.join().unwrap().unwrap(), replayed);
    server.wait_until_ready();
    assert_eq!(ledger.value("balances", "a"), replayed);
}

#[test]
fn thousands_of_reads_are_answered_while_ingest_is_saturated() {
    let server = Launch::run().job(CLICKS).flag("--max-log", "64KiB").start();
    let body = clicks_on(0..5000);
    server.job("clicks").post(&body);
    let senders = [(); 3].map(|()| {
        let (clicks, body) = (server.job("clicks"), body.clone());
        Background::repeat((), move |()| {
            let reply = clicks.request("POST", "/events?wait=durable").body(&body).send();
            assert!(matches!(reply.status, 200 | 429), "{reply:?}");
        })
    });
    server.job("clicks").wait_for("the flood is on", |report| report.events.accepted > 10_000);

    let client = server.client();
    let read = |key: u32| {
        let counts = client.state::<u64>("clicks", "counts");
        async move { counts.get(&key.to_string()).await }
    };
    for answer in block_on(async { (0..5000).map(read).collect::<JoinSet<_>>().join_all().await }) {
        assert!(answer.unwrap() >= Some(1));
    }
    senders.into_iter().for_each(Background::finish);
}
