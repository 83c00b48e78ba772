//! Exports of whole states.

use std::fs;

use qstate_client::ExportFormat;
use qstate_tests::{Background, Cluster, Server, ask_duckdb, assert_mentions, block_on};

use super::*;

/// Each post adds one to every card, and says at which position.
fn equals_the_state_at_its_position(server: &Server) {
    let (poster, client) = (server.job("pay"), server.client());
    let every_card = json_lines((0..3000).map(|card| json!({ "card": card, "at": 1_700_000_000 })));
    let first = poster.post(&every_card).position;
    let load = Background::repeat(vec![first], move |positions| {
        positions.push(poster.post(&every_card).position)
    });
    let export = async || {
        let (mut export, mut text) =
            (client.export("pay", "counts", ExportFormat::Csv).await.unwrap(), Vec::new());
        while let Some(bytes) = export.next().await.unwrap() {
            text.extend(bytes);
        }
        (export.position(), String::from_utf8(text).unwrap())
    };
    let exports = Vec::from_iter((0..8).map(|_| block_on(export())));
    let positions = load.finish();
    for (position, text) in exports {
        let count = positions.iter().filter(|it| it.sequence() <= position.sequence()).count();
        let mut expected = Vec::from_iter(
            (0..3000).map(|card| format!("{card},{count}")).chain(["key,value".to_owned()]),
        );
        let mut lines = Vec::from_iter(text.lines());
        expected.sort_unstable();
        lines.sort_unstable();
        assert_eq!(lines, expected);
    }
}

#[test]
fn under_load_it_equals_the_state_at_its_position() {
    equals_the_state_at_its_position(&Server::with_job(&job_of("", &[COUNTS])));
}

#[test]
fn so_it_does_in_a_cluster() {
    let cluster = Cluster::start(3);
    cluster.submit("pay", &job_of("", &[COUNTS]));
    cluster.wait_until_even();
    equals_the_state_at_its_position(&cluster[2]);
}

#[test]
fn parquet_has_a_typed_column_for_each_field_and_a_row_for_each_window() {
    let state = "name = 'daily'\nkey = 'card'\nwindow = { type = 'tumbling', size = '1d' }\n\
        value = { n = 'count(*)', total = 'sum(amount)', mean = 'avg(amount)', big = 'bool_or(amount > 5)', shops = 'count_by(shop)', shop = 'last(shop)' }";
    let server = Server::with_job(&job_of("", &[state]));
    let event = |amount: f64, day: u8| json!({ "card": "007", "amount": amount, "shop": "a", "at": format!("2024-03-0{day}T10:00:00Z") });
    server.job("pay").post(json_lines([event(0.1, 1), event(0.2, 1), event(7.25, 2)]));
    server.cli(&["export", "pay", "daily", "-o", "daily.parquet"]).success();
    let from = format!("FROM '{}'", server.path("daily.parquet").display());
    let queries = [
        format!("SELECT column_name || ' ' || column_type FROM (DESCRIBE {from})"),
        format!("SELECT key, epoch(window_start), n, total::TEXT, big, shops {from} ORDER BY 2"),
    ];
    let answers = ask_duckdb("", "a: 'INT'", &queries);
    let mut types = Vec::from_iter(answers[0].iter().map(|it| it[0].as_str().unwrap()));
    types.sort_unstable();
    let zoned = |name: &str| format!("{name} TIMESTAMP WITH TIME ZONE");
    assert_eq!(
        types,
        [
            "big BOOLEAN",
            "key VARCHAR",
            "mean DOUBLE",
            "n BIGINT",
            "shop VARCHAR",
            "shops JSON",
            "total DECIMAL(38,2)",
            &zoned("window_end"),
            &zoned("window_start")
        ]
    );
    assert_eq!(
        json!(answers[1]),
        json!([
            ["007", 1_709_251_200.0, 2, "0.30", false, "{\"a\":2}"],
            ["007", 1_709_337_600.0, 1, "7.25", true, "{\"a\":1}"]
        ])
    );
}

#[test]
fn in_csv_text_that_a_spreadsheet_would_run_stays_text_and_numbers_stay_numbers() {
    let server = Server::with_job(
        &job_of("", &["name = 'notes'\nkey = 'card'\nvalue = 'last(note)'"])
            .replace("partitions = 4", "partitions = 1"),
    );
    let notes = [
        ("=1+1", json!("@SUM(A1)")),
        ("a", json!(-5)),
        ("b", json!("-2+3")),
        ("c", json!("x,\"y\"\nz")),
        ("d", json!("\t=1")),
    ];
    server.job("pay").post(json_lines(
        notes.map(|(card, note)| json!({ "card": card, "note": note, "at": 1_700_000_000 })),
    ));
    let text = server.cli(&["export", "pay", "notes", "--format", "csv"]).success();
    assert_eq!(text, "key,value\n'=1+1,'@SUM(A1)\na,-5\nb,'-2+3\nc,\"x,\"\"y\"\"\nz\"\nd,'\t=1\n");
}

#[test]
fn a_table_and_an_empty_state_are_exported() {
    let server = Server::with_job(
        "name = 'shop'\n[sources.people]\nprimary_key = 'id'\n[[state]]\nname = 'none'\nfrom = 'people'\nwhere = 'id < 0'\nkey = 'id'\nvalue = { n = 'count(*)' }",
    );
    let job = server.job("shop");
    job.post(r#"{"id": 1, "name": "Ada"}"#);
    assert_eq!(rows(&job, "people"), [json!({ "key": "1", "id": 1, "name": "Ada" })]);
    assert_eq!(server.cli(&["export", "shop", "none", "--format", "csv"]).success(), "key,n\n");
    server.cli(&["export", "shop", "none", "-o", "none.parquet"]).success();
    let count = format!("SELECT count(n) FROM '{}'", server.path("none.parquet").display());
    assert_eq!(ask_duckdb("", "a: 'INT'", &[count]), [[[json!(0)]]]);
    assert_mentions!(
        job.request("GET", "/states/people/export?format=xml").send().error("bad_request"),
        "csv, jsonl or parquet"
    );
}

#[test]
fn a_file_that_cannot_be_written_whole_leaves_the_older_one_and_no_draft() {
    let server = Server::with_job(&job_of("", &[COUNTS]));
    server
        .job("pay")
        .post(json_lines((0..5000).map(|card| json!({ "card": card, "at": 1_700_000_000 }))));
    fs::create_dir(server.path("out")).unwrap();
    fs::write(server.path("out/counts.csv"), "older").unwrap();
    let export = server.cli_command(&["export", "pay", "counts", "-o", "out/counts.csv"]);
    assert_mentions!(with_little_room(&export).failure(2), "cannot write out/counts.csv");
    assert_mentions!(
        server.cli(&["export", "pay", "count", "-o", "out/counts.csv"]).failure(2),
        "counts"
    );
    assert_eq!(fs::read_dir(server.path("out")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(server.path("out/counts.csv")).unwrap(), "older");
}

#[test]
fn a_field_called_key_does_not_hide_the_key() {
    let server = Server::with_job(&job_of(
        "",
        &["name = 'odd'\nkey = 'card'\nvalue = { key = 'count(*)' }"],
    ));
    server.job("pay").post(payments(0..2));
    assert_eq!(
        server.cli(&["export", "pay", "odd", "--format", "csv"]).success(),
        "_key,key\nc0,2\n"
    );
}
