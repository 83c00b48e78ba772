//! Reading keys.

use std::thread;

use qstate_client::{ErrorCode, Timestamp, Value};
use qstate_tests::{Background, Launch, Server, Signal};
use qstate_tests::{assert_mentions, block_on, eventually, json_lines, percent_encode};
use serde_json::json;

use crate::fixtures::{CLICKS, clicks_on, count};

#[test]
fn an_entry_has_the_documented_shape() {
    let server = Server::with_job(CLICKS);
    let before = Timestamp::now().as_millisecond();
    server.job("clicks").post(clicks_on(["a"]));
    let after = Timestamp::now().as_millisecond();

    let entry = server.http.get("/v1/jobs/clicks/states/counts/keys/a").expect(200);
    assert_eq!((&entry["key"], &entry["value"]), (&json!("a"), &json!(1)));
    assert!(entry["position"].is_string() && entry.get("watermark").is_some(), "{entry}");
    let updated_at = entry["updated_at"].as_str().unwrap();
    assert!(updated_at.ends_with('Z'), "{updated_at} is not in UTC");
    let updated_at: Timestamp = updated_at.parse().unwrap();
    assert!((before..=after).contains(&updated_at.as_millisecond()), "{entry}");

    let typed = block_on(server.client().state::<u64>("clicks", "counts").entry("a"));
    let typed = typed.unwrap().unwrap();
    assert_eq!((typed.key.as_str(), typed.value, typed.updated_at), ("a", 1, updated_at));
}

#[test]
fn a_wrong_job_state_and_key_are_three_different_errors() {
    let server = Server::with_job(CLICKS);
    let get = |job, state| server.job(job).lookup(state, "a").send();
    assert_mentions!(get("nope", "counts").error("unknown_job"), "nope", "clicks");
    assert_mentions!(get("clicks", "nope").error("unknown_state"), "nope", "counts");
    get("clicks", "counts").error("unknown_key");

    let client = server.client();
    let get = |job, state| block_on(client.state::<u64>(job, state).get("a"));
    let (no_job, no_state) =
        (get("nope", "counts").unwrap_err(), get("clicks", "nope").unwrap_err());
    assert_eq!(no_job.code(), Some(ErrorCode::UnknownJob));
    assert_mentions!(no_job, "nope", "clicks");
    assert_eq!(no_state.code(), Some(ErrorCode::UnknownState));
    assert_mentions!(no_state, "nope", "counts");
    assert_eq!(get("clicks", "counts").unwrap(), None);
}

#[test]
fn a_malformed_lookup_is_a_bad_request() {
    let server = Server::with_job(CLICKS);
    for path in ["value", "value?key=%FF", "keys/%FF"] {
        server.http.get(&format!("/v1/jobs/clicks/states/counts/{path}")).error("bad_request");
    }
}

#[test]
fn odd_keys_stay_apart_and_are_reached_in_memory_and_on_disk() {
    let longest = "é".repeat(4096);
    let keys = [
        "",
        ".",
        "..",
        "a",
        "A",
        "a\0",
        "a\0b",
        "ab",
        "a/b",
        "a%2Fb",
        "a b",
        "a+b",
        "a?b=c&d#e",
        "a:b",
        " a",
        "a\n",
        "\"",
        "\\",
        "null",
        "Zürich",
        "東京",
        "🦀",
        &longest,
    ];
    let mut server = Server::with_job(CLICKS);
    let clicks = server.job("clicks");
    let state = server.client().state::<usize>("clicks", "counts");
    clicks.post(clicks_on((1..).zip(keys).flat_map(|(times, key)| vec![key; times])));

    for _ in ["in memory", "on disk"] {
        for (times, key) in (1..).zip(keys) {
            assert_eq!(clicks.value("counts", key), Some(json!(times)), "{key:?}");
            assert_eq!(block_on(state.get(key)).unwrap(), Some(times), "{key:?}");
            if !matches!(key, "" | "." | "..") {
                let path = format!("/states/counts/keys/{}", percent_encode(key));
                let entry = clicks.request("GET", &path).send().expect(200);
                assert_eq!((&entry["key"], &entry["value"]), (&json!(key), &json!(times)));
            }
        }
        server.stop(Signal::TERM).success();
        server.start_again();
    }
}

#[test]
fn a_key_is_text_however_it_was_written() {
    let server = Server::with_job(CLICKS);
    let clicks = server.job("clicks");
    clicks.post([r#"{"item": 42}"#, r#"{"item": "42"}"#, r#"{"item": "\u0034\u0032"}"#].join("\n"));
    clicks.events("item\n42\n007\nNA\n").header("Content-Type", "text/csv").send().expect(200);

    assert_eq!(["42", "007", "7", "NA"].map(|key| count(&clicks, key)), [4, 1, 0, 1]);
}

#[test]
fn ignore_case_folds_keys_when_written_and_when_asked_for() {
    let server = Server::with_job(&format!("{CLICKS}ignore_case = true"));
    let clicks = server.job("clicks");
    let state = server.client().state::<u64>("clicks", "counts");
    let spellings = ["École", "ÉCOLE", "école"];
    clicks.post(clicks_on(spellings));

    for key in spellings {
        assert_eq!(count(&clicks, key), 3);
        assert_eq!(block_on(state.get(key)).unwrap(), Some(3));
    }
}

#[test]
fn each_of_256_polled_counts_rises_and_never_falls() {
    let server = Server::with_job(CLICKS);
    let (clicks, body) = (server.job("clicks"), clicks_on(0..256));
    let endless = Background::repeat((), move |()| drop(clicks.post(&body)));

    let state = server.client().state::<u64>("clicks", "counts");
    let (mut highest, mut rises) = ([0; 256], [0; 256]);
    eventually("every count has risen three times", || {
        for key in 0..256 {
            let count = block_on(state.get(&key.to_string())).unwrap().unwrap_or(0);
            assert!(count >= highest[key], "{key} fell from {} to {count}", highest[key]);
            rises[key] += u32::from(count > highest[key]);
            highest[key] = count;
        }
        rises.iter().all(|&rises| rises >= 3)
    });
    endless.finish();
}

#[test]
fn a_reader_never_sees_half_of_an_event() {
    let job_file = r#"
        name = "transfers"
        [[state]]
        name = "books"
        key = "bank"
        value = { debit = "sum(debit)", transfers = "count(*)", credit = "sum(credit)" }
    "#;
    let server = Launch::run().job(job_file).flag("--max-log", "64KiB").start();
    let job = server.job("transfers");
    let body = json_lines([json!({"bank": "a", "debit": -7, "credit": 7})]).repeat(500);
    job.post(&body);
    let writer = Background::repeat((), move |()| drop(job.post(&body)));

    let books = server.client().state::<Value>("transfers", "books");
    let (mut last, mut changes) = (0, 0);
    eventually("the object has changed 50 times", || {
        for _ in 0..100 {
            let seen = block_on(books.get("a")).unwrap().unwrap();
            let n = seen["transfers"].as_i64().unwrap();
            assert_eq!(seen, json!({"debit": -7 * n, "transfers": n, "credit": 7 * n}));
            changes += u32::from(n != last);
            last = n;
        }
        changes >= 50
    });
    writer.finish();
}

#[test]
fn a_value_of_several_mebibytes_arrives_whole_and_small_reads_go_on() {
    let job_file = format!("{CLICKS}\n[[state]]\nname = 'latest'\nkey = 'item'\nvalue = 'last(*)'");
    let server = Launch::run().job(&job_file).flag("--max-record", "8MiB").start();
    let clicks = server.job("clicks");
    let mut random = fastrand::Rng::with_seed(1);
    let block: String = (0..4099).map(|_| random.alphanumeric()).collect();
    let event = json!({"item": "a", "text": block.repeat(1024)});
    assert_eq!(clicks.post(event.to_string()).accepted, 1);

    // This reader asks for more than its socket holds, and then takes only the first bytes.
    let mut stalled = server.connect();
    let request = crate::native::get(clicks.report().id, "latest", "a");
    (0..4).for_each(|id| stalled.send(id, &request));
    stalled.read::<4>();

    let latest = server.client().state::<Value>("clicks", "latest");
    let counts = server.client().state::<u64>("clicks", "counts");
    thread::scope(|scope| {
        scope.spawn(|| assert!(block_on(latest.get("a")).unwrap().as_ref() == Some(&event)));
        scope.spawn(|| assert!(clicks.value("latest", "a").as_ref() == Some(&event)));
        for _ in 0..100 {
            assert_eq!(block_on(counts.get("a")).unwrap(), Some(1));
        }
    });
}
