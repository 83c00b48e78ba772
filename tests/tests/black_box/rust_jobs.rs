//! Jobs written in Rust, in the user's own binary.

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Signal, assert_mentions, block_on, json_lines};
use serde_json::json;

use crate::fixtures::{CLICKS, clicks_on, count, outcomes, records};

fn payments(amounts: impl IntoIterator<Item = i64>) -> String {
    json_lines(amounts.into_iter().map(|amount| json!({"account": "a", "amount": amount})))
}

#[test]
fn the_numbers_0_to_1024_go_to_one_key_across_a_checkpoint() {
    let mut server = Launch::rust_job("ledger").start();
    let ledger = server.job("ledger");
    ledger.post(payments(0..500));
    server.stop(Signal::TERM).success();
    server.start_again();
    ledger.post(payments(500..=1024));

    assert_eq!(ledger.value("balances", "a"), Some(json!({"payments": 1025, "total": 524_800})));
    assert_eq!(ledger.value("lastPayment", "a"), Some(json!({"account": "a", "amount": 1024})));
    let amounts = block_on(server.client().state::<Vec<i64>>("ledger", "amounts").get("a"));
    assert_eq!(amounts.unwrap(), Some((0..=1024).collect()));
}

#[test]
fn a_panic_is_a_reject_of_that_state_and_leaves_the_old_value() {
    let mut server = Launch::rust_job("ledger").start();
    let ledger = server.job("ledger");
    ledger.post(json_lines([
        json!({"account": "a", "amount": 1}),
        json!({"account": "a", "amount": 10, "panic": "the books do not balance"}),
        json!({"account": "a", "amount": 100}),
        json!({"account": "new", "amount": 1, "panic": "the books do not balance"}),
    ]));

    for _ in ["as it happened", "as replayed"] {
        assert_eq!(ledger.value("balances", "a"), Some(json!({"payments": 2, "total": 101})));
        assert_eq!(ledger.value("balances", "new"), None);
        assert_eq!(ledger.value("amounts", "a"), Some(json!([1, 10, 100])));

        let report = ledger.report();
        assert_eq!(report.status, JobStatus::Running);
        assert_eq!(outcomes(&report, "balances"), (2, 0, 2));
        assert_eq!(outcomes(&report, "amounts"), (4, 0, 0));
        let reject = &ledger.rejects()[0];
        assert_eq!(reject.state.as_deref(), Some("balances"));
        assert_mentions!(reject.reason, "the books do not balance");
        server.crash_and_recover();
    }
}

#[test]
fn a_record_that_does_not_fit_the_event_type_is_rejected_with_the_reason() {
    let server = Launch::rust_job("ledger").start();
    let report = server.job("ledger").post(payments([1]) + r#"{"account": "a"}"#);
    assert_eq!((report.accepted, report.rejected, report.errors[0].line), (1, 1, 2));
    assert_mentions!(report.errors[0].reason, "amount");
}

#[test]
fn a_rust_job_reads_a_file_once() {
    let launch = Launch::rust_job("ledger-from-file").file("payments.jsonl", payments(1..=100));
    let mut server = launch.start();
    let ledger = server.job("ledger");
    let id = ledger.wait_until(JobStatus::Finished).id;
    server.crash_and_recover();

    let report = ledger.wait_until(JobStatus::Finished);
    assert_eq!((report.id, records(&report)), (id, (100, 0)));
    assert_eq!(ledger.value("balances", "a"), Some(json!({"payments": 100, "total": 5050})));
}

#[test]
fn job_files_run_beside_a_rust_job() {
    let server = Launch::rust_job("ledger").job(CLICKS).start();
    server.job("clicks").post(clicks_on(["a"]));
    server.job("ledger").post(payments([5]));
    assert_eq!(count(&server.job("clicks"), "a"), 1);
    assert_eq!(server.job("ledger").value("amounts", "a"), Some(json!([5])));
}

#[test]
fn two_states_of_one_name_are_refused() {
    assert_mentions!(Launch::rust_job("twin-states").refused(), "castor");
}
