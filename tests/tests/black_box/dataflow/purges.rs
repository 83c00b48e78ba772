//! What the purge of a row reaches in the states that come from it.

use std::thread;

use qstate_tests::{Hook, Launch, Server, assert_mentions, eventually};

use super::*;
use crate::erasure::{CARD, traces_in};

fn purge(job: &Job, state: &str, key: &str) -> Request {
    job.request("DELETE", &format!("/states/{state}/keys/{key}?purge=true"))
}

#[test]
fn it_waits_for_their_sinks_and_leaves_nothing_in_any_partition_or_reject() {
    let hook = Hook::start(None);
    hook.answer_with(500);
    let server = Launch::run().job(&format!(
        "name = 'j'\npartitions = 8\nsources.people.primary_key = 'id'
         [[state]]\nname = 'credit'\nkey = 'card'\nvalue = 'sum(credit)'
         [[state]]\nname = 'cards'\nfrom = 'people'\nkey = 'n || card'\nvalue = 'count(*)'
         sink = {{ type = 'webhook', url = 'http://{}' }}",
        hook.address
    ));
    let server = server.start();
    let job = server.job("j");
    for n in 0..8 {
        post(&job, "people", [json!({ "id": "p1", "n": n, "card": CARD, "credit": "none" })]);
    }
    assert_mentions!(job.rejects()[0].record, CARD);
    let own = job.clone();
    let purged = thread::spawn(move || purge(&own, "people", "p1").send().status);
    eventually("the row is gone", || (all(&job, "cards") == json!({})).then_some(()));
    let calls = hook.calls().len();
    eventually("the sink has tried again", || (hook.calls().len() > calls + 1).then_some(()));
    assert!(!purged.is_finished());
    hook.answer_with(200);
    assert_eq!(purged.join().unwrap(), 204);
    assert_eq!(traces_in(&server.directory_of(&job)), [""; 0]);
}

#[test]
fn what_final_windows_have_left_of_a_row_can_be_purged_too() {
    let server = Server::with_job(
        "name = 'j'\npartitions = 3\ntime.field = 'at'
         [[state]]\nname = 'hourly'\nkey = 'card'\nvalue = 'count(*)'
         window = { type = 'tumbling', size = '1h', retain = '2h' }
         [[state]]\nname = 'ever'\nfrom = 'hourly'\nkey = 'key'\nvalue = 'sum(value)'",
    );
    let job = server.job("j");
    for at in ["2025-01-01", "2025-01-02"] {
        job.post(json_lines([json!({ "card": CARD, "at": at })]));
    }
    assert_eq!(purge(&job, "hourly", CARD).send().status, 204);
    assert_eq!(job.value("ever", CARD), Some(json!(1)));
    let refused = job.request("DELETE", &format!("/states/ever/keys/{CARD}")).send();
    assert_mentions!(refused.error("conflict"), "and then purge");
    assert_eq!(purge(&job, "ever", CARD).send().status, 204);
    assert_eq!((all(&job, "ever"), traces_in(&server.directory_of(&job))), (json!({}), vec![]));
}
