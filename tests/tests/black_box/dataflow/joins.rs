//! Joins, from both sides.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use qstate_tests::{Launch, Server, assert_mentions, eventually};

use super::*;

#[test]
fn a_join_follows_both_sides_and_a_lookup_stays_as_it_was() {
    let server = Server::with_job(SHOP);
    let job = server.job("shop");
    post(&job, "orders", [order(1, 1, 900), order(2, 1, 200), order(3, 2, 5)]);
    assert_eq!(all(&job, "revenueByCountry"), json!({}));
    post(&job, "customers", [customer(1, "DE"), customer(2, "FR")]);
    post(&job, "clicks", [json!({ "customer_id": 1 }), json!({ "customer_id": 7 }), json!({})]);
    assert_eq!(
        all(&job, "revenueByCountry"),
        json!({ "DE": { "orders": 2, "total": 1100 }, "FR": { "orders": 1, "total": 5 } })
    );
    assert_eq!(all(&job, "countriesBySize"), json!({ "large": 1, "small": 1 }));

    let report = post(&job, "customers", [customer(1, "FR")]);
    assert_eq!(Vec::from_iter(report.states.keys()), ["customers"]);
    assert_eq!(job.entry("countriesBySize", "small", &format!("after={}", report.position)), None);
    assert_eq!(all(&job, "revenueByCountry"), json!({ "FR": { "orders": 3, "total": 1105 } }));
    post(&job, "orders", [deleted(1), deleted(99)]);
    assert_eq!(all(&job, "countriesBySize"), json!({ "small": 1 }));
    job.request("DELETE", "/states/customers/keys/1").send().expect(204);
    assert_eq!(all(&job, "revenueByCountry"), json!({ "FR": { "orders": 1, "total": 5 } }));
    assert_eq!(all(&job, "clicksByCountry"), json!({ "DE": 1, "none": 2 }));
    assert_mentions!(
        job.request("DELETE", "/states/revenueByCountry/keys/FR").send().error("conflict"),
        "its last row"
    );

    let graph = job.report().graph.unwrap();
    let edges = Vec::from_iter(
        graph.edges.iter().map(|it| format!("{} {} {} {}", it.from, it.kind, it.to, it.count)),
    );
    assert_eq!(
        edges[..4],
        [
            "customers lookup clicks 3",
            "clicks events clicksByCountry 3",
            "orders rows revenueByCountry 4",
            "customers join revenueByCountry 4"
        ]
    );
    assert_mentions!(
        server.cli(&["status", "shop"]).success(),
        "http table",
        "revenueByCountry  countriesBySize"
    );
}

#[test]
fn a_post_names_its_source() {
    let server = Launch::run().job(SHOP).file("customers.csv", "id,country\n1,DE\n").start();
    let job = server.job("shop");
    assert_mentions!(
        job.events("{}").send().error("bad_request"),
        "?source=",
        "customers, orders, clicks"
    );
    assert_mentions!(
        posting(&job, "order", "{}").send().error("bad_request"),
        "did you mean 'orders'?"
    );
    server
        .cli(&[
            "ingest",
            "shop",
            server.path("customers.csv").to_str().unwrap(),
            "--source",
            "customers",
        ])
        .success();
    let scored =
        posting(&job, "clicks&read=clicksByCountry", r#"{"customer_id": 1}"#).send().expect(200);
    assert_eq!(scored["entries"]["clicksByCountry"]["key"], "DE");
    for source in ["customers", "orders", "orders"] {
        posting(&job, source, r#"{"id": 5}"#).header("Idempotency-Key", "same").send().expect(200);
    }
    assert_eq!(
        (job.report().events.received, all(&job, "orders")),
        (4, json!({ "5": { "id": 5 } }))
    );
}

#[test]
fn a_reader_never_sees_a_dip() {
    let everything = "[[state]]\nname = 'everything'\nfrom = 'revenueByCountry'\nkey = '1'\nvalue = 'sum(total)'";
    let server = Server::with_job(&format!("{SHOP}{everything}"));
    let (job, is_over) = (server.job("shop"), AtomicBool::new(false));
    post(&job, "customers", (0..8).map(|id| customer(id, if id < 4 { "DE" } else { "FR" })));
    post(&job, "orders", (0..600).map(|id| order(id, id % 8, 10)));
    thread::scope(|threads| {
        let reader = threads.spawn(|| {
            let mut reads = 0;
            while !is_over.load(Relaxed) {
                let total = job.value("revenueByCountry", "DE").unwrap();
                assert_eq!(total["total"], total["orders"].as_u64().unwrap() * 10);
                assert!(total["orders"].as_u64() >= Some(300), "{total}");
                assert_eq!(job.value("everything", "1"), Some(json!(6000)));
                reads += 1;
            }
            reads
        });
        // Each order moves to another customer of its country, and one customer moves in and out.
        for round in 1..60 {
            post(
                &job,
                "orders",
                (0..600).map(|id| order(id, id % 8 / 4 * 4 + (id + round) % 4, 10)),
            );
            post(&job, "customers", [customer(7, ["FR", "DE"][round as usize % 2])]);
        }
        is_over.store(true, Relaxed);
        assert!(reader.join().unwrap() > 20);
    });
}

#[test]
fn an_entry_of_very_many_rows_changes_within_memory_through_a_kill() {
    let rows = std::env::var("JOIN_ROWS").map_or(150_000, |it| it.parse().unwrap());
    let mut server = Launch::run().job(SHOP).flag("--memory", "64MiB").start();
    let job = server.job("shop");
    post(&job, "customers", [customer(1, "DE")]);
    // No two amounts are the same, so neither are the rows that the join keeps.
    (0..rows).step_by(50_000).for_each(|first| {
        _ = post(&job, "orders", (first..first + 50_000).map(|id| order(id, 1, id as i64)))
    });
    let moving = || {
        posting(&job, "customers", customer(1, "FR").to_string()).header("Idempotency-Key", "move")
    };
    let first = moving();
    let sending = thread::spawn(move || drop(first.try_send()));
    let moved = eventually("some rows have moved", || job.value("revenueByCountry", "FR"));
    let peak = server.usage().peak_resident_bytes;
    server.crash_and_recover();
    sending.join().unwrap();
    assert!(moved["orders"].as_u64() < Some(rows), "the reads waited for all of them");
    moving().send().expect(200);
    assert_eq!(
        all(&job, "revenueByCountry"),
        json!({ "FR": { "orders": rows, "total": rows * (rows - 1) / 2 } })
    );
    let peak = peak.max(server.usage().peak_resident_bytes);
    assert!(peak < 200 << 20, "{} MiB", peak >> 20);
}

#[test]
fn a_row_that_a_stage_cannot_use_is_a_reject_and_is_not_taken_back() {
    let server = Server::with_job(SHOP);
    let job = server.job("shop");
    post(&job, "customers", [customer(1, "DE")]);
    post(&job, "orders", [order(1, 1, 5), json!({ "id": 2, "customer_id": 1, "amount": "lots" })]);
    let reject = job.rejects().remove(0);
    assert_eq!(
        (reject.source.as_str(), reject.state.as_deref()),
        ("orders", Some("revenueByCountry"))
    );
    assert_mentions!(reject.record, r#""amount":"lots""#);
    post(&job, "orders", [order(2, 1, 7)]);
    assert_eq!(
        (all(&job, "revenueByCountry"), job.rejects().len()),
        (json!({ "DE": { "orders": 2, "total": 12 } }), 1)
    );
}

#[test]
fn a_stalled_sink_of_the_last_stage_holds_the_source_back_and_the_stage_is_named() {
    let port = qstate_tests::ClosedPort::any();
    let job_file = format!(
        "name = 'j'\nsource = {{ type = 'http', primary_key = 'id' }}
        [[state]]\nname = 'copy'\nkey = 'id'\nvalue = 'max(text)'
        sink = {{ type = 'redis', url = 'redis://{}', every = '1ms' }}",
        port.address()
    );
    let server = Launch::run().flag("--memory", "64MiB").start();
    let job = server.submit("j", &job_file);
    let post = |id: u64| {
        let row = json!({ "id": id, "text": "x".repeat(600_000) });
        job.events(row.to_string()).send()
    };
    // The second row fills the outbox, and leaves no change waiting.
    for id in 1..=2 {
        post(id).expect(200);
        job.wait_for("the row has passed", |it| it.states[1].applied == id);
    }
    job.wait_for("the stage is named", |it| {
        it.graph.as_ref().is_some_and(|it| {
            it.held_up_by.as_deref() == Some("copy") && it.edges[0].pending_bytes == 0
        })
    });
    post(3).expect(429);
}

#[test]
fn changes_wait_behind_a_stage_whose_sink_is_stalled_until_the_sink_is_dropped() {
    let port = qstate_tests::ClosedPort::any();
    let sink =
        format!(", sink = {{ type = 'redis', url = 'redis://{}', every = '1ms' }}", port.address());
    let copying = |sink: &str| {
        format!(
            "name = 'j'\nsource = {{ type = 'file', path = 'rows.jsonl', primary_key = 'id' }}\nstate = [{{ name = 'copy', key = 'id', value = 'max(text)'{sink} }},
            {{ name = 'all', from = 'copy', key = '1', value = 'count(*)' }}]"
        )
    };
    let rows = json_lines((0..40_000).map(|id| json!({ "id": id, "text": "x".repeat(1000) })));
    let server = Launch::run()
        .file("rows.jsonl", rows)
        .flag("--memory", "64MiB")
        .flag("--allow-path", ".")
        .start();
    let job = server.submit("j", &copying(&sink));
    let held = job.wait_for("the stage is named", |it| {
        it.graph
            .as_ref()
            .is_some_and(|it| it.held_up_by.as_deref() == Some("copy") && it.edges[1].lag_ms > 2000)
    });
    assert!(held.events.received < 30_000 && held.graph.unwrap().edges[1].pending_bytes > 0);
    job.request("PUT", "?drop_output=copy").body(copying("")).send().expect(200);
    assert_eq!(job.wait_until(qstate_proto::report::JobStatus::Finished).states[1].applied, 40_000);
}

#[test]
fn no_window_becomes_final_while_a_joined_table_is_loading() {
    let orders = (1..=10).map(
        |day| json!({ "id": day, "customer_id": 100_000 - day, "at": format!("2025-01-{day:02}") }),
    );
    let job_file = "name = 'j'
        sources.orders = { type = 'file', path = 'orders.jsonl', primary_key = 'id', time.field = 'at' }
        sources.customers = { type = 'file', path = 'customers.jsonl', primary_key = 'id' }
        [[state]]\nname = 'daily'\nfrom = 'orders'\nkey = \"coalesce(c.country, 'none')\"\nvalue = 'count(*)'
        join = { state = 'customers', on = 'customer_id', into = 'c' }
        window = { type = 'tumbling', size = '1d', allowed_lateness = '1d' }";
    let customers = json_lines((0..100_000).map(|id| customer(id, "DE")));
    let launch = qstate_tests::Launch::run().job(job_file).file("orders.jsonl", json_lines(orders));
    let server = launch.file("customers.jsonl", customers).start();
    let job = server.job("j");
    job.wait_until(qstate_proto::report::JobStatus::Finished);
    let daily = all(&job, "daily");
    assert_eq!((daily["DE"].as_object().unwrap().len(), daily.get("none")), (10, None));
}
