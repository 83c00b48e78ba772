//! Updates that leave a state's data in the right form and may change what it means.

use qstate_client::Overrides;
use qstate_tests::{Job, Launch, Reply, Server, Signal, assert_mentions, block_on, json_lines};
use serde_json::json;

use crate::fixtures::{CLICKS, count};

/// Its state `counts` has the key `k`, which a step sets from `field`.
fn keyed_by_step(field: &str) -> String {
    let step = format!("[[step]]\nset = {{ k = '{field}' }}\n[[state]]");
    CLICKS.replace("[[state]]", &step).replace("\"item\"", "\"k\"")
        + "[[state]]\nname = 'pages'\nkey = 'page'\nvalue = 'count(*)'\n"
}

#[track_caller]
fn put_with(job: &Job, job_file: &str, query: &str) -> Reply {
    job.request("PUT", &format!("?{query}")).body(job_file).send()
}

#[test]
fn a_step_that_gives_a_key_another_meaning_is_a_conflict_for_the_states_that_read_it() {
    let server = Launch::run().start();
    let clicks = server.submit("clicks", &keyed_by_step("user"));
    let click = json_lines([json!({"user": "ann", "item": "hat", "page": "home"})]);
    clicks.post(&click);

    let message = clicks.put(&keyed_by_step("item")).error("conflict");
    assert_mentions!(message, "'counts' changes how the steps set 'k'");
    assert_mentions!(message, "--reset counts", "--keep counts", "?keep=counts");
    assert!(!message.contains("pages"), "{message}");
    clicks.post(&click);
    assert_eq!([count(&clicks, "ann"), count(&clicks, "hat")], [2, 0]);

    put_with(&clicks, &keyed_by_step("item"), "reset=counts").expect(200);
    clicks.post(&click);
    assert_eq!([count(&clicks, "ann"), count(&clicks, "hat")], [0, 1]);
    assert_eq!(clicks.value("pages", "home"), Some(json!(3)));
}

#[test]
fn a_new_split_is_a_conflict_since_it_changes_what_is_counted() {
    let server = Launch::run().start();
    let clicks = server.submit("clicks", CLICKS);
    let split = "[[step]]\nsplit = { field = 'tags', into = 'tag' }\n[[state]]";
    let message = clicks.put(&CLICKS.replace("[[state]]", split)).error("conflict");
    assert_mentions!(message, "'counts'", "split");
}

#[test]
fn a_kept_state_goes_on_under_renamed_fields_however_the_update_is_made() {
    let mut server = Launch::run().flag("--allow-path", ".").start();
    let clicks = server.submit("clicks", &keyed_by_step("a"));
    let assert_goes_on = |field: &str, expected: u64| {
        clicks.post(json_lines([json!({field: "ann"})]));
        assert_eq!(count(&clicks, "ann"), expected);
    };
    assert_goes_on("a", 1);

    put_with(&clicks, &keyed_by_step("b"), "keep=counts").expect(200);
    assert_goes_on("b", 2);
    let (client, keep) = (server.client(), Overrides::new().keep("counts"));
    block_on(client.submit_with(&keyed_by_step("c"), keep)).unwrap();
    assert_goes_on("c", 3);
    std::fs::write(server.path("d.toml"), keyed_by_step("d")).unwrap();
    server.cli(&["submit", "d.toml", "--keep", "counts"]).success();
    assert_goes_on("d", 4);

    server.cli(&["savepoint", "clicks", "saved"]).success();
    server.cli(&["delete", "clicks"]).success();
    std::fs::write(server.path("e.toml"), keyed_by_step("e")).unwrap();
    let restore = ["submit", "e.toml", "--from-savepoint", "saved", "--keep", "counts"];
    assert_mentions!(server.cli(&restore[..4]).failure(2), "how the steps set 'k'");
    server.cli(&restore).success();
    assert_goes_on("e", 5);
    server.crash_and_recover();
    assert_goes_on("e", 6);
}

#[test]
fn a_node_that_starts_with_a_changed_step_needs_to_be_told() {
    let mut server = Launch::run().file("job.toml", keyed_by_step("a")).arg("job.toml").start();
    server.job("clicks").post(r#"{"a": "ann"}"#);
    server.stop(Signal::TERM).success();
    std::fs::write(server.path("job.toml"), keyed_by_step("b")).unwrap();
    assert_mentions!(server.refused_again(), "--keep counts");
    server.set_flag("--keep", "clicks:counts");
    server.start_again();
    server.job("clicks").post(r#"{"b": "ann"}"#);
    assert_eq!(count(&server.job("clicks"), "ann"), 2);
}

#[test]
fn only_data_of_the_right_form_can_be_kept() {
    let job_file = |value: &str, more: &str| CLICKS.replace("count(*)", value) + more;
    let server = Server::with_job(&job_file("sum(price)", ""));
    let clicks = server.job("clicks");
    clicks.post(r#"{"item": "a", "price": 5}"#);
    for unlike in [
        job_file("max(price)", ""),
        job_file("sum(price)", "ignore_case = true"),
        job_file("sum(price)", "window = { type = 'tumbling', size = '1h' }"),
    ] {
        let message = put_with(&clicks, &unlike, "keep=counts").error("conflict");
        assert_mentions!(message, "cannot be kept", "--reset counts");
    }
    let renamed = job_file("sum(cost)", "");
    put_with(&clicks, &renamed, "keep=counts&reset=counts").error("bad_request");
    assert_mentions!(put_with(&clicks, &renamed, "keep=cuonts").error("bad_request"), "'counts'");

    put_with(&clicks, &renamed, "keep=counts").expect(200);
    clicks.post(r#"{"item": "a", "cost": 2}"#);
    assert_eq!(count(&clicks, "a"), 7);
}

#[test]
fn a_key_with_another_number_of_parts_cannot_be_kept() {
    let keyed = |key| format!("name = 'j'\n[[state]]\nname = 's'\nkey = {key}\nvalue = 'count(*)'");
    let server = Launch::run().start();
    let job = server.submit("j", &keyed("'u'"));
    assert_mentions!(
        put_with(&job, &keyed("['u', 'v']"), "keep=s").error("conflict"),
        "cannot be kept"
    );
}
