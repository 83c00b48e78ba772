//! `examples/shop`, on the real PostgreSQL that the `PG*` variables name.

use std::fs;
use std::process::Command;

use qstate_tests::{Process, Server, eventually_eq, repository, service};

use super::*;

fn psql(arguments: [&str; 2]) -> String {
    let mut psql = Command::new("psql");
    psql.args(["--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]);
    Process::run(psql.args(["--port", &service("PGPORT")]).args(arguments)).success()
}

/// What the database itself says of `SELECT key, fields`, as a state would have it.
fn selected(select: &str) -> Value {
    let query = format!("SELECT jsonb_object_agg(key, to_jsonb(it) - 'key') FROM ({select}) it");
    serde_json::from_str(&psql(["--command", &query])).unwrap()
}

#[track_caller]
fn wait_until_equal(job: &Job) {
    let revenue = selected(
        "SELECT country AS key, count(*) AS orders, sum(amount) AS total, max(amount) AS largest
         FROM orders JOIN customers ON customers.id = customer_id WHERE status <> 'cancelled' GROUP BY 1",
    );
    let days = selected(
        r#"SELECT due AS key, count(*) AS orders, sum(length(note)) AS notes,
           rtrim(rtrim(to_char(max(placed), 'YYYY-MM-DD"T"HH24:MI:SS.MS'), '0'), '.') || 'Z' AS latest
           FROM orders GROUP BY 1"#,
    );
    eventually_eq(|| [all(job, "revenueByCountry"), all(job, "ordersByDay")], [revenue, days]);
}

#[test]
fn joined_totals_equal_the_databases_own_after_a_snapshot_and_changes_with_kills() {
    let example = |name: &str| repository().join("examples/shop").join(name);
    psql(["--file", example("shop.sql").to_str().unwrap()]);
    let mut server = Server::with_job(&fs::read_to_string(example("shop.toml")).unwrap());
    let (job, url) = (server.job("shop"), format!("http://{}/v1/jobs/shop", server.http.address()));
    let _follower =
        Process::spawn(Command::new(example("follow")).arg(url).arg(server.path("offsets")));
    wait_until_equal(&job);

    let mut trade = Command::new("pgbench");
    trade.args(["--no-vacuum", "--client=2", "--rate=200", "--time=120", "--file"]);
    let trade = Process::spawn(trade.arg(example("trade.sql")));
    for _ in 0..4 {
        let before = job.report().events.received;
        job.wait_for("changes have come", |it| it.events.received > before + 500);
        server.crash_and_recover();
    }
    drop(trade);
    // No statement that was under way may commit after the tables are read.
    let traders = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'";
    eventually_eq(|| psql(["--command", traders]).trim().to_owned(), "0".to_owned());
    wait_until_equal(&job);

    psql([
        "--command",
        "TRUNCATE orders; INSERT INTO orders (customer_id, amount) VALUES (1, 0.10)",
    ]);
    wait_until_equal(&job);
    assert_eq!(job.rejects().len(), 0);
}
