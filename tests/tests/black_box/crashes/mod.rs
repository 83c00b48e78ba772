//! Acknowledged means counted once, and a read is never taken back, whenever SIGKILL comes.

mod killer;
mod workload;

use std::fs;

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Process, Server, Signal, block_on, eventually, json_lines};
use serde_json::{Value, json};

use self::killer::Killer;
use self::workload::{Basket, Model, Reader, Sender, purchases};
use crate::fixtures::{CLICKS, clicks_on, count, outcomes, records};

/// The job of the Rust example, as far as a job file can say it.
const SHOP: &str = r#"
name = "shop"
partitions = 4

[[state]]
name = "baskets"
key = "user"
value = { items = "count(*)", cents = "sum(cents)" }

[[state]]
name = "lastPurchase"
key = "user"
value = "last(*)"
"#;

/// With so small a log, checkpoints follow one another closely.
fn checkpointing_often(launch: Launch) -> Server {
    launch.flag("--max-log", "64KiB").start()
}

/// Posts from two senders while the server is killed, and returns what they had acknowledged.
fn post_through_kills(server: &mut Server) -> Model {
    let senders = [0, 1].map(|number| Sender::start(server.job("shop"), number));
    let reader = Reader::start(server.job("shop"));
    let mut killer = Killer::default();
    while !killer.has_had_enough() {
        killer.strike(server);
    }
    let model = Model::of(senders.into_iter().flat_map(Sender::finish));
    reader.finish();
    model
}

#[track_caller]
fn assert_holds(server: &Server, model: &Model) {
    let shop = server.job("shop");
    let report = shop.report();
    assert_eq!(records(&report), (model.purchases, 0));
    for state in ["baskets", "lastPurchase"] {
        assert_eq!(outcomes(&report, state), (model.purchases, 0, 0));
    }
    for (user, expected) in &model.users {
        let basket = shop.value("baskets", user).unwrap();
        let Basket { items, cents, .. } = expected.basket;
        assert_eq!((&basket["items"], &basket["cents"]), (&json!(items), &json!(cents)), "{user}");
        assert_eq!(shop.value("lastPurchase", user), Some(json!(expected.last)));
    }
}

#[test]
fn posted_batches_count_once() {
    let mut server = checkpointing_often(Launch::run().job(SHOP));
    let model = post_through_kills(&mut server);
    assert_holds(&server, &model);
}

#[test]
fn a_file_counts_once() {
    let purchases = purchases(0, 0..60_000);
    let file = json_lines(&purchases);
    let model = Model::of(purchases);
    let job_file = format!("{SHOP}\n[source]\ntype = \"file\"\npath = \"purchases.jsonl\"");

    // Only kills before the end of the file count, so a fast server has to read it several times.
    let mut killer = Killer::default();
    while !killer.has_had_enough() {
        let launch = Launch::run().file("purchases.jsonl", &file).job(&job_file);
        let mut server = checkpointing_often(launch);
        let reader = Reader::start(server.job("shop"));
        while !killer.has_had_enough() && killer.strike(&mut server) {}
        server.job("shop").wait_until(JobStatus::Finished);
        reader.finish();
        assert_holds(&server, &model);
    }
}

#[test]
fn the_rust_example_folds_once_and_reads_alike_everywhere() {
    let mut server = checkpointing_often(Launch::example("shop"));
    let model = post_through_kills(&mut server);
    assert_holds(&server, &model);

    let mut repl = Process::spawn(&mut server.cli_command(&["shop"]));
    model.users.keys().for_each(|user| repl.type_line(user));
    let printed = repl.wait().success();
    assert_eq!(printed.lines().count(), model.users.len());

    let baskets = server.client().state::<Basket>("shop", "baskets");
    for ((user, expected), line) in model.users.iter().zip(printed.lines()) {
        let (in_repl, _timing) = line.split_once(" (query took ").unwrap();
        assert_eq!(serde_json::from_str::<Value>(in_repl).unwrap(), json!(expected.basket));
        assert_eq!(server.job("shop").value("baskets", user), Some(json!(expected.basket)));
        assert_eq!(block_on(baskets.get(user)).unwrap().as_ref(), Some(&expected.basket));
    }
}

#[test]
fn a_value_read_from_an_endless_source_is_no_older_after_a_kill() {
    let mut server = Launch::demo().start();
    let bumps = server.job("bumps");
    let read = || bumps.value("itemCounts", "abc").and_then(|count| count.as_u64());
    eventually("abc has been bumped", read);
    for _ in 0..2 {
        let before = (read(), bumps.report().events.accepted);
        server.crash_and_recover();
        let after = (read(), bumps.report().events.accepted);
        assert!(after.0 >= before.0 && after.1 >= before.1, "{before:?} became {after:?}");
    }
}

#[test]
fn qstate_ingest_counts_once_through_a_kill() {
    const EVENTS: u64 = 200_000;
    let mut server = checkpointing_often(Launch::run().job(CLICKS));
    let file = clicks_on(0..100).repeat(EVENTS as usize / 100);
    fs::write(server.path("clicks.jsonl"), file).unwrap();
    let clicks = server.job("clicks");

    // The command is held still around the kill. If it had finished even so, it is run again.
    for uploads in 1..=10 {
        let before = (uploads - 1) * EVENTS;
        let command = ["ingest", "clicks", "clicks.jsonl", "--json"];
        let mut ingest = Process::spawn(&mut server.cli_command(&command));
        clicks.wait_for("a quarter is in", |report| report.events.accepted > before + EVENTS / 4);
        ingest.freeze();
        server.crash_and_recover();
        let was_cut_short = clicks.report().events.accepted < before + EVENTS;
        if ingest.is_running() {
            ingest.signal(Signal::CONT);
        }

        assert_eq!(ingest.wait().json()["accepted"], EVENTS);
        assert_eq!(records(&clicks.report()), (uploads * EVENTS, 0));
        for item in 0..100 {
            assert_eq!(count(&clicks, &item.to_string()), uploads * EVENTS / 100);
        }
        if was_cut_short {
            return;
        }
    }
    panic!("no kill came in the middle of an upload");
}
