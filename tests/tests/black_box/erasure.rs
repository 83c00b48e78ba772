//! Deleting keys, and purging them.

use std::fs;
use std::path::Path;

use qstate_tests::{Job, Launch, Server, Signal, WRITE_TOKEN, block_on, eventually_eq, json_lines};
use serde_json::json;

use crate::fixtures::{CLICKS, assert_comes_to, clicks_on, count, files_under, minute, sent_to};

/// It sorts after the other keys, since RocksDB notes the last key of each table in its manifest. Its
/// letters and those of the note are such that compression leaves them whole.
pub const CARD: &str = "zq4Jx8Wm2Vb7Ky";
const NOTE: &str = "Hd5Tg9Rp3Nc6Lf";
const OTHERS: usize = 200;
pub const STATES: [&str; 3] = ["plain", "windowed", "sessions"];

/// It has elements, windows, timers, event ids, sinks and rejects.
pub const CARDS: &str = "name = 'cards'\npartitions = 3\ntime.field = 'at'\n\
    [[state]]\nname = 'plain'\nkey = 'card'\nttl = '30d'\ndedup = { by = 'note || n', within = '30d' }\n\
    value = { n = 'count(*)', sum = 'sum(n)', notes = 'count_by(note)', all = 'last_n(note, 500)', top = 'top_k(note, 1)' }\n\
    [[state]]\nname = 'windowed'\nkey = 'card'\nvalue = { n = 'count(*)', notes = 'count(distinct note)', last = 'last(note)' }\n\
    window = { type = 'tumbling', size = '1m', retain = '30d' }\n\
    [[state]]\nname = 'sessions'\nkey = 'card'\nvalue = 'max_by(note, n)'\nwindow = { type = 'session', gap = '1m' }\n";

/// An event of each other card, many of [`CARD`], and two of its own that are rejected.
pub fn round(round: usize) -> String {
    let event = |card: &str, note: &str, n| json!({"card": card, "note": note, "n": n, "at": minute(round as i64 * 3)});
    let others = (0..OTHERS).map(|card| event(&format!("c{card}"), "plain", json!(round)));
    let own = (0..100).map(|n| event(CARD, NOTE, json!(round * 100 + n)));
    json_lines(
        others
            .chain(own)
            .chain([event(CARD, NOTE, json!("many")), json!({"card": CARD, "note": NOTE})]),
    )
}

/// The files under `directory` that have the card or its note: in their bytes, or in a store's records.
pub fn traces_in(directory: &Path) -> Vec<String> {
    let has_trace = |bytes: &[u8]| {
        [CARD, NOTE].iter().any(|it| bytes.windows(it.len()).any(|part| part == it.as_bytes()))
    };
    let mut traces = Vec::new();
    for file in files_under(directory) {
        let path = directory.join(&file);
        if fs::read(&path).is_ok_and(|bytes| has_trace(&bytes)) {
            traces.push(file.display().to_string());
        }
        if file.ends_with("CURRENT")
            && records_of(path.parent().unwrap()).iter().any(|it| has_trace(it))
        {
            traces.push(format!("the records of {}", file.display()));
        }
    }
    traces
}

/// Every key and value, and the operands of every merge.
fn records_of(store: &Path) -> Vec<Vec<u8>> {
    let mut options = rocksdb::Options::default();
    options.set_merge_operator_associative("concatenation", |_, base, operands| {
        Some(base.into_iter().chain(operands).flatten().copied().collect())
    });
    let store = rocksdb::DB::open_for_read_only(&options, store, false).unwrap();
    store
        .iterator(rocksdb::IteratorMode::Start)
        .map(|it| it.map(|(key, value)| [key, value].concat()).unwrap())
        .collect()
}

#[track_caller]
pub fn purge_everywhere(job: &Job) {
    for state in STATES {
        job.request("DELETE", &format!("/states/{state}/keys/{CARD}?purge=true"))
            .send()
            .expect(204);
    }
}

#[track_caller]
pub fn assert_only_the_card_is_gone(job: &Job, rounds: usize) {
    STATES.into_iter().for_each(|state| assert_eq!(job.entry(state, CARD, ""), None));
    for card in (0..OTHERS).map(|card| format!("c{card}")) {
        assert_eq!(job.value("plain", &card).unwrap()["notes"], json!({"plain": rounds}));
        assert_eq!(job.entry("windowed", &card, "merge=true").unwrap()["value"]["n"], rounds);
        assert_eq!(
            job.entry("sessions", &card, "").unwrap()["windows"].as_array().unwrap().len(),
            rounds
        );
    }
}

#[test]
fn after_a_purge_and_a_kill_no_file_has_the_key_and_every_other_is_whole() {
    let job_file = format!("{CARDS}sink = {{ type = 'file', path = 'sent' }}\n");
    let mut server = Server::with_job(&job_file);
    let job = server.job("cards");
    for number in 0..3 {
        job.post(round(number));
        server.stop(Signal::TERM).success();
        let traces = traces_in(&server.path("data"));
        assert!(traces.iter().any(|it| it.starts_with("the records")), "{traces:?}");
        server.start_again();
    }
    job.post(round(3));
    purge_everywhere(&job);
    server.kill();
    assert_eq!(traces_in(&server.path("data")), [""; 0]);

    server.start_again();
    assert_only_the_card_is_gone(&job, 4);
    let last_word = sent_to(&server.path("sent")).into_iter().rfind(|it| it["key"] == CARD);
    assert_eq!(last_word, Some(json!({"key": CARD, "removed": "deleted"})));
    job.post(round(0));
    assert_eq!(job.value("plain", CARD).unwrap()["n"], 100, "its ids are forgotten too");
}

#[test]
fn a_purge_reaches_a_job_that_follows_a_file_which_then_goes_on() {
    let source = "[source]\ntype = 'file'\npath = 'in.jsonl'\nfollow = true\n";
    let first =
        json_lines([json!({"card": CARD, "note": NOTE, "n": -1, "at": minute(0)})]) + &round(0);
    let mut server =
        Launch::run().file("in.jsonl", &first).job(&format!("{CARDS}{source}")).start();
    let job = server.job("cards");
    assert_comes_to(&job, (302, 1));
    purge_everywhere(&job);
    server.kill();
    assert_eq!(traces_in(&server.path("data")), [""; 0]);
    server.start_again();
    let more = String::from_iter(round(1).split_inclusive('\n').take(OTHERS));
    fs::write(server.path("in.jsonl"), first + &more).unwrap();
    assert_comes_to(&job, (502, 1));
    assert_only_the_card_is_gone(&job, 2);
}

#[test]
fn a_deleted_key_stays_gone_through_a_kill_and_starts_again_from_nothing() {
    let mut server = Launch::run().job(CLICKS).tokens().start();
    let job = server.job("clicks");
    job.post(clicks_on(["a", "a", "b", "c", "d", "e", "kept"]));
    let mut watch = job.request("GET", "/states/counts/watch?key=a").listen();
    watch.current();
    let as_writer = |rest: &str| {
        let path = format!("/v1/jobs/clicks/states/counts/{rest}");
        server.http.with_token(Some(WRITE_TOKEN)).request("DELETE", &path).send()
    };
    for rest in ["keys/a", "value?key=b", "keys/never"] {
        as_writer(rest).expect(204);
    }
    as_writer("keys/kept?purge=true").error("forbidden");
    as_writer("keys/kept?purg=true").error("bad_request");
    assert_eq!(watch.change()["removed"], "deleted");
    assert_eq!(
        server.cli(&["delete-key", "clicks", "counts", "c"]).success(),
        "Key 'c' is deleted\n"
    );
    let counts = server.client().state::<u64>("clicks", "counts");
    block_on(async { counts.delete("d").await.and(counts.purge("e").await) }).unwrap();

    server.crash_and_recover();
    job.post(clicks_on(["a"]));
    eventually_eq(
        || ["a", "b", "c", "d", "e", "kept"].map(|item| count(&job, item)),
        [1, 0, 0, 0, 0, 1],
    );
}

#[test]
fn every_spelling_of_a_key_deletes_it_or_is_refused() {
    let state =
        |name, key| format!("[[state]]\nname = '{name}'\nkey = {key}\nvalue = 'count(*)'\n");
    let server = Server::with_job(&format!(
        "name = 'j'\n{}{}",
        state("one", "'a'"),
        state("two", "['a', 'b']")
    ));
    let job = server.job("j");
    job.post(r#"{"a": 12.50, "b": "m"}"#);
    let read = r#"{"reads": [{"job": "j", "state": "one", "key": 12.50}]}"#;
    assert_eq!(
        server.http.request("POST", "/v1/get").body(read).send().expect(200)["results"][0]["value"],
        1
    );

    server.cli(&["delete-key", "j", "two", "12.5"]).failure(2);
    server.cli(&["delete-key", "j", "one", "--key", "12.5", "--key", "m"]).failure(2);
    server.cli(&["delete-key", "j", "one", "--key", "12.5"]).success();
    server.cli(&["delete-key", "j", "two", r#"["12.5", "m"]"#]).success();
    assert_eq!(job.entry("one", "12.5", ""), None);
    assert_eq!(job.entry("two", r#"["12.5","m"]"#, ""), None);
}
