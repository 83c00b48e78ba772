//! What readers and operators see of a backfill.

use std::fs;
use std::sync::mpsc;

use qstate_proto::report::JobStatus;
use qstate_tests::{
    Background, Launch, PATIENCE, Process, Relay, Server, assert_mentions, service,
};

use super::*;
use crate::binary::objects::{Folder, node_at};
use crate::dashboard::browse;

const KEPT: &str = "keep = '1d'";
const TENFOLD: &str = "name = 'counts'\nkey = 'card'\nvalue = 'sum(10)'\nbackfill = true";
const ADDED: &str = "name = 'added'\nkey = 'card'\nvalue = 'count(*)'\nbackfill = true";

#[test]
fn a_reader_of_a_changed_state_sees_the_old_answers_and_then_the_new() {
    let server = Server::with_job(&job_of(KEPT, &[COUNTS]));
    let (job, reader) = (server.job("pay"), server.job("pay"));
    job.post(payments(0..194 * 500));
    let (changes, changed) = mpsc::channel();
    let reads = Background::repeat(Vec::new(), move |seen| {
        let value = reader.value("counts", "c1");
        if seen.last() != Some(&value) {
            seen.push(value);
            changes.send(()).unwrap();
        }
    });
    changed.recv_timeout(PATIENCE).expect("the reader has the old answer");
    job.put(&job_of(KEPT, &[TENFOLD])).expect(200);
    wait_until_live(&job);
    eventually("the new version answers", || job.value("counts", "c1") == Some(json!(10_000)));
    changed.recv_timeout(PATIENCE).expect("the reader has the new answer");
    std::iter::repeat_n((), 20).for_each(|()| _ = job.report());
    assert_eq!(reads.finish(), [Some(json!(1000)), Some(json!(10_000))]);
    job.post(payments(2..3));
    assert_eq!(job.value("counts", "c1"), Some(json!(10_010)));
}

/// A job that has read one object, and whose store has then become unreachable.
fn cut_off() -> (Server, Relay, String) {
    let (folder, endpoint) = (Folder::new(), service("AWS_ENDPOINT_URL"));
    folder.write("a.jsonl", payments(0..194));
    let relay = Relay::to(&endpoint);
    let source = format!("type = 'file'\npath = '{}/*.jsonl'\nfollow = true", folder.0);
    let server =
        node_at(&relay.url()).flag("--allow-path", ".").job(&job_of(&source, &[COUNTS])).start();
    server.job("pay").wait_for("it has read the object", |it| it.events.received == 194);
    relay.cut();
    (server, relay, source)
}

#[test]
fn a_new_state_is_not_ready_while_its_history_cannot_be_read_and_the_status_says_why() {
    let (server, relay, source) = cut_off();
    let job = server.job("pay");
    job.put(&job_of(&source, &[TENFOLD, ADDED])).expect(200);
    let report =
        job.wait_for("it says why", |it| backfill_in(it).is_some_and(|it| it.condition.is_some()));
    assert_eq!(backfill_in(&report).map(|it| (it.done, it.total)), Some((0, 194)));
    assert_mentions!(job.lookup("added", "c1").send().error("not_ready"), "backfill");
    assert_mentions!(
        job.request("GET", "/states/added/export").send().error("not_ready"),
        "backfill"
    );
    assert_mentions!(server.cli(&["status", "pay"]).success(), "backfill at 0 of 194");
    assert_eq!(job.value("counts", "c1"), Some(json!(2)));
    let browser = browse(&server, "#/jobs/pay");
    browser.sees_mention("main", "0 of 194");
    browser.sees_mention("main", "waiting: ");
    relay.mend();
    wait_until_live(&job);
    assert_eq!(
        ["counts", "added"].map(|it| job.value(it, "c1")),
        [Some(json!(20)), Some(json!(2))]
    );
}

#[test]
fn submitting_the_earlier_job_file_cancels_a_backfill_and_loses_nothing() {
    let (server, _relay, source) = cut_off();
    let job = server.job("pay");
    job.put(&job_of(&source, &[TENFOLD, ADDED])).expect(200);
    job.put(&job_of(&source, &[COUNTS])).expect(200);
    let report = job.report();
    assert_eq!((backfill_in(&report), report.states.len()), (None, 1));
    assert_eq!(job.value("counts", "c1"), Some(json!(2)));
}

#[test]
fn a_savepoint_in_the_middle_of_a_backfill_is_restored_and_goes_on() {
    let (server, relay, source) = cut_off();
    let (job, job_file) = (server.job("pay"), job_of(&source, &[TENFOLD, ADDED]));
    job.put(&job_file).expect(200);
    server.cli(&["savepoint", "pay", "saved"]).success();
    server.cli(&["delete", "pay"]).success();
    relay.mend();
    fs::write(server.path("next.toml"), job_file.replace("partitions = 4", "partitions = 3"))
        .unwrap();
    server.cli(&["submit", "next.toml", "--from-savepoint", "saved", "--wait"]).success();
    assert_eq!(
        ["counts", "added"].map(|it| job.value(it, "c1")),
        [Some(json!(20)), Some(json!(2))]
    );
}

#[test]
fn with_no_history_it_is_refused_and_names_keep() {
    let server = Server::with_job(&job_of("", &[COUNTS]));
    let job = server.job("pay");
    job.post(payments(0..10));
    for source in ["", KEPT] {
        assert_mentions!(
            job.put(&job_of(source, &[COUNTS, ADDED])).error("bad_request"),
            "'added'",
            "keep"
        );
    }
    assert_eq!(job.report().states.len(), 1);
}

#[test]
fn a_finished_job_is_backfilled_and_submit_waits_for_it() {
    let source = "type = 'file'\npath = 'a.jsonl'";
    let server = Launch::run()
        .flag("--allow-path", ".")
        .file("a.jsonl", payments(0..1940))
        .job(&job_of(source, &[COUNTS]))
        .start();
    let job = server.job("pay");
    job.wait_until(JobStatus::Finished);
    fs::write(server.path("next.toml"), job_of(source, &[COUNTS, ADDED])).unwrap();
    let told = server.cli(&["submit", "next.toml", "--wait"]).success();
    assert_mentions!(told, "State 'added' is being backfilled", "State 'added' is live");
    assert_eq!(rows(&job, "added"), rows(&job, "counts"));
    job.wait_until(JobStatus::Finished);
}

#[test]
fn since_says_from_when_the_history_is_whole() {
    let source = "type = 'file'\npath = '*.jsonl'\nfollow = true";
    let payment_on =
        |day: usize| json!({ "card": "c1", "at": format!("2025-01-0{day}T00:00:00Z") });
    for gone in [1, 2] {
        let add = |launch: Launch, day| {
            launch.file(&format!("{day}.jsonl"), json_lines([payment_on(day)]))
        };
        let launch = (1..=3).fold(Launch::run().flag("--allow-path", "."), add);
        let server = launch.job(&job_of(source, &[COUNTS])).start();
        let job = server.job("pay");
        job.wait_for("it has read all", |it| it.events.received == 3);
        fs::remove_file(server.path(format!("{gone}.jsonl"))).unwrap();
        job.put(&job_of(source, &[COUNTS, ADDED])).expect(200);
        let since = Vec::from_iter(wait_until_live(&job).states.iter().map(|it| it.since));
        assert_eq!(json!(since), json!([null, payment_on(gone + 1)["at"]]));
        assert_eq!(job.value("added", "c1"), Some(json!(2)));
    }
}

#[test]
fn a_derived_state_is_backfilled_from_the_state_before_it_with_no_kept_input() {
    let server = Server::with_job(&job_of("", &[COUNTS]));
    let job = server.job("pay");
    job.post(payments(0..200));
    let derived =
        "name = 'cards'\nfrom = 'counts'\nkey = 'value'\nvalue = 'count(*)'\nbackfill = true";
    job.put(&job_of("", &[COUNTS, derived])).expect(200);
    wait_until_live(&job);
    assert_eq!(
        rows(&job, "cards"),
        [json!({ "key": "2", "value": 94 }), json!({ "key": "4", "value": 3 })]
    );
}

#[test]
fn check_says_what_a_lookup_sees() {
    let job_file = "name = 'shop'\n[sources.people]\nprimary_key = 'id'\n[sources.clicks]\nkeep = '1d'\n\
        step = [{ lookup = { state = 'people', key = 'who', into = 'person' } }]\n\
        [[state]]\nname = 'n'\nfrom = 'clicks'\nkey = 'person.country'\nvalue = 'count(*)'\nbackfill = true";
    let output = Process::run(Launch::check().file("job.toml", job_file).command().arg("job.toml"));
    assert_mentions!(output.stderr, "each lookup sees 'people' as it is then");
}

#[test]
fn a_step_that_feeds_a_condition_is_a_change_and_a_new_ttl_is_none() {
    let job_file = |least: u32, more: &str| {
        let state = format!("{ADDED}\nwhere = 'is_late'\n{more}");
        format!("step = [{{ set = {{ is_late = 'id >= {least}' }} }}]\n{}", job_of(KEPT, &[&state]))
    };
    let server = Server::with_job(&job_file(900, ""));
    let job = server.job("pay");
    job.post(payments(0..1940));
    job.put(&job_file(100, "")).expect(200);
    wait_until_live(&job);
    assert_eq!(job.value("added", "c1"), Some(json!(16)));
    let answer = job.put(&job_file(100, "ttl = '365d'")).expect(200);
    assert_eq!(answer["states"][0].get("backfill"), None, "{answer}");
}
