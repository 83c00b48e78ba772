//! Jobs that pull their events: from a file, or from the generator.

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, Signal, assert_mentions};

use crate::fixtures::{clicks_from, clicks_on, count, outcomes, records};

fn reading(name: &str, content: impl AsRef<[u8]>) -> Server {
    let server = Launch::run().file(name, content).job(&clicks_from(name)).start();
    server.job("clicks").wait_until(JobStatus::Finished);
    server
}

fn generator(settings: &str) -> String {
    format!(
        "name = 'bumps'\n[source]\ntype = 'generator'\n{settings}\n\
         [[state]]\nname = 'counts'\nkey = 'itemId'\nvalue = 'count(*)'\n\
         [[state]]\nname = 'latest'\nkey = 'itemId'\nvalue = 'last(*)'"
    )
}

#[test]
fn a_finished_file_stays_readable_and_is_not_read_again() {
    let mut server = reading("clicks.jsonl", clicks_on(["a", "b", "a"]).trim_end());
    let clicks = server.job("clicks");
    for signal in [Signal::KILL, Signal::TERM] {
        let _ = server.stop(signal);
        server.start_again();
        assert_eq!(records(&clicks.wait_until(JobStatus::Finished)), (3, 0));
        assert_eq!((count(&clicks, "a"), count(&clicks, "b")), (2, 1));
    }
    clicks.events(clicks_on(["a"])).send().error("conflict");
}

#[test]
fn an_empty_file_finishes() {
    for (name, content) in [("clicks.jsonl", ""), ("clicks.csv", ""), ("clicks.csv", "item\n")] {
        assert_eq!(records(&reading(name, content).job("clicks").report()), (0, 0));
    }
}

#[test]
fn a_malformed_line_deep_in_a_file_is_rejected_by_name_and_number() {
    let good = clicks_on(["a"]).repeat(100_000);
    let server = reading("clicks.jsonl", format!("{good}{{\"item\": oops}}\n{}", clicks_on(["a"])));
    let clicks = server.job("clicks");

    assert_eq!(records(&clicks.report()), (100_001, 1));
    assert_eq!(count(&clicks, "a"), 100_001);
    let reject = &clicks.rejects()[0];
    assert_eq!((reject.line, reject.record.as_str()), (100_001, "{\"item\": oops}"));
    assert_mentions!(reject.source, "clicks.jsonl");
}

#[test]
fn csv_cells_may_be_quoted_or_empty_and_a_ragged_row_is_rejected() {
    let rows = ["user,item", "ann,a", "\"two\nlines\",\"a,\"\"b\"", "bob,", "cy,a,extra", "di,a"];
    let server = reading("clicks.csv", rows.join("\n"));
    let clicks = server.job("clicks");

    let report = clicks.report();
    assert_eq!((records(&report), outcomes(&report, "counts")), ((4, 1), (3, 1, 0)));
    assert_eq!((count(&clicks, "a"), count(&clicks, "a,\"b")), (2, 1));
    assert_eq!(clicks.rejects()[0].line, 6);
}

#[test]
fn a_path_is_relative_to_the_job_file() {
    let server = Launch::run()
        .file("jobs/clicks.toml", clicks_from("clicks.jsonl"))
        .file("jobs/clicks.jsonl", clicks_on(["beside"]))
        .file("clicks.jsonl", clicks_on(["elsewhere"]))
        .arg("jobs/clicks.toml")
        .start();
    let clicks = server.job("clicks");
    clicks.wait_until(JobStatus::Finished);
    assert_eq!((count(&clicks, "beside"), count(&clicks, "elsewhere")), (1, 0));
}

#[test]
fn a_seeded_generator_gives_the_same_state_through_a_kill() {
    let job_file = generator("count = 30000\nkeys = 4\nseed = 7\nrate = 60000");
    let run = |is_killed: bool| {
        let mut server = Server::with_job(&job_file);
        let bumps = server.job("bumps");
        if is_killed {
            bumps.wait_for("it has begun", |report| report.events.accepted > 0);
            server.crash_and_recover();
        }
        assert_eq!(records(&bumps.wait_until(JobStatus::Finished)), (30_000, 0));
        let keys = ["000", "001", "002", "003"];
        assert_eq!(keys.iter().map(|key| count(&bumps, key)).sum::<u64>(), 30_000);
        keys.map(|key| (count(&bumps, key), bumps.value("latest", key)))
    };
    assert_eq!(run(true), run(false));
}

#[test]
fn cancelling_stops_an_endless_source_and_putting_it_again_resumes_it() {
    let job_file = generator("rate = 10000");
    let mut server = Launch::run().start();
    let bumps = server.submit("bumps", &job_file);
    bumps.wait_for("it has begun", |report| report.events.accepted > 0);
    bumps.events("{}").send().error("conflict");

    bumps.request("POST", "/cancel").send().expect(200);
    let stopped = bumps.wait_for("all is applied", |report| report.lag.records == 0).events;
    server.crash_and_recover();
    assert_eq!(bumps.report().events, stopped);

    bumps.put(&job_file).expect(200);
    bumps.wait_for("it goes on", |report| report.events.accepted > stopped.accepted);
}
