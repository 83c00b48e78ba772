//! Input that a source keeps.

use std::io::Write;

use qstate_tests::{Server, assert_mentions};

use super::*;
use crate::fixtures::sender_to;

const AGAIN: &str = "name = 'again'\nkey = 'card'\nvalue = 'count(*)'\nbackfill = true";

#[test]
fn posts_of_every_text_format_and_a_sockets_lines_are_read_again_as_they_were() {
    let source = "type = 'socket'\nlisten = '127.0.0.1:0'\nkeep = '1d'";
    let sums = |name: &str| {
        format!("name = '{name}'\nkey = 'card'\nvalue = 'sum(amount)'\nbackfill = true")
    };
    let server = Server::with_job(&job_of(source, &[&sums("old")]));
    let job = server.job("pay");
    let csv = "card;amount;at\r\n\"c\n1\";1,50;2024-03-05T14:00:00Z\r\nbroken\r\nc1;2,25;2024-03-05T14:00:00Z\r\n";
    job.events(csv).header("Content-Type", "text/csv").send().expect(200);
    job.post(r#"[{"card": "c1", "amount": 4, "at": 1700000000}, {"card": "c2", "amount": 1}]"#);
    sender_to(&job).write_all(payments(0..100).as_bytes()).unwrap();
    job.wait_for("it has the lines", |it| it.events.received == 105);
    job.put(&job_of(source, &[&sums("old"), &sums("new")])).expect(200);
    let report = wait_until_live(&job);
    assert_eq!(rows(&job, "new"), rows(&job, "old"));
    assert_eq!(job.value("new", "c\n1"), Some(json!(1.5)));
    assert_eq!((report.events.received, report.events.rejected), (105, 2));
}

#[test]
fn its_size_is_in_the_status_and_what_is_too_old_is_dropped() {
    let server = Server::with_job(&job_of("keep = '3s'", &[COUNTS]));
    let (job, body) = (server.job("pay"), payments(0..20_000));
    job.post(&body);
    let kept = job.wait_for("it has a size", |it| it.source.kept_bytes > Some(0)).source.kept_bytes;
    assert!(kept < Some(body.len() as u64 / 2), "{kept:?}");
    assert_mentions!(server.cli(&["status", "pay"]).success(), "Kept input");
    job.wait_for("only overhead is left", |it| it.source.kept_bytes < kept.map(|all| all / 10));
    job.put(&job_of("keep = '3s'", &[COUNTS, AGAIN])).expect(200);
    assert!(wait_until_live(&job).states[1].since.is_some());
    assert!(rows(&job, "again").is_empty());
}

#[test]
fn a_purge_reaches_it() {
    let server = Server::with_job(&job_of("keep = '1d'", &[COUNTS]));
    let job = server.job("pay");
    job.post(payments(0..1940));
    server.cli(&["delete-key", "pay", "counts", "c7", "--purge"]).success();
    job.put(&job_of("keep = '1d'", &[COUNTS, AGAIN])).expect(200);
    wait_until_live(&job);
    assert_eq!((job.value("again", "c7"), rows(&job, "again").len()), (None, 96));
    assert_eq!(rows(&job, "again"), rows(&job, "counts"));
}

#[test]
fn taking_keep_away_erases_it_and_a_source_that_can_be_read_again_has_none() {
    let server = Server::with_job(&job_of("keep = '1d'", &[COUNTS]));
    let job = server.job("pay");
    job.post(payments(0..10));
    job.put(&job_of("", &[COUNTS])).expect(200);
    assert_eq!(job.report().source.kept_bytes, None);
    assert_mentions!(job.put(&job_of("type = 'generator'\nkeep = '1d'", &[COUNTS])).text, "keep");
}

#[test]
fn a_purge_takes_the_keys_filtered_records_and_no_others() {
    let states = [
        "name = 'users'\nkey = ['user', 'shop']\nvalue = 'count(*)'\nbackfill = true",
        "name = 'shops'\nkey = 'shop'\nvalue = 'count(*)'\nbackfill = true",
        "name = 'alone'\nkey = 'user'\nvalue = 'count(*)'",
    ];
    let unfiltered = job_of("keep = '1d'", &states);
    let server = Server::with_job(&format!("step = [{{ filter = 'ok' }}]\n{unfiltered}"));
    let (job, at) = (server.job("pay"), "2025-01-01T00:00:00Z");
    let records = [
        (json!(7), true),
        (json!(7), false),
        (json!(25), true),
        (json!(null), true),
        (json!(8), false),
    ];
    job.post(json_lines(
        records.map(|(user, ok)| json!({ "user": user, "shop": "x", "ok": ok, "at": at })),
    ));
    server.cli(&["delete-key", "pay", "users", r#"["7","x"]"#, "--purge"]).success();
    server.cli(&["delete-key", "pay", "alone", "25", "--purge"]).success();
    job.put(&unfiltered).expect(200);
    wait_until_live(&job);
    assert_eq!(rows(&job, "users"), [json!({ "key": ["8", "x"], "value": 1 })]);
    assert_eq!(job.value("shops", "x"), Some(json!(2)));
}
