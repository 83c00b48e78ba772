//! Tables, and Debezium's envelope.

use qstate_tests::{Launch, Server, Topic, assert_mentions, eventually_eq};

use super::*;

fn table(settings: &str) -> String {
    format!(
        "name = 'j'\npartitions = 3\nsources.t = {{ {settings} }}\nstate = [{{ name = 's', key = '1', value = 'sum(x)' }}]"
    )
}

#[test]
fn an_older_record_replaces_or_deletes_no_newer_row_and_brings_none_back() {
    let mut server = Server::with_job(&table(
        "primary_key = ['a', 'b'], delete_when = 'x < 0', time.field = 'at'",
    ));
    let (job, record) = (
        server.job("j"),
        |b: u64, day: u32, x: i64| json!({ "a": "k", "b": b, "at": format!("2025-01-{day:02}"), "x": x }),
    );
    post(
        &job,
        "t",
        [record(1, 5, 10), record(1, 4, 20), record(1, 3, -1), record(2, 5, 100), record(2, 6, -1)],
    );
    server.stop(qstate_tests::Signal::TERM).success();
    server.start_again();
    let report =
        post(&job, "t", [record(2, 5, 200), json!({ "a": "k", "at": "2025-01-09", "x": 1 })]);
    assert_eq!((report.rejected, &*report.errors[1].reason), (1, "the record has no primary key"));
    assert_eq!(report.states["t"].late, 1);
    assert_eq!(
        (all(&job, "t"), job.value("s", "1")),
        (json!({ r#"["k","1"]"#: record(1, 5, 10) }), Some(json!(10)))
    );
    post(&job, "t", [record(2, 6, 300)]);
    assert_eq!(job.value("s", "1"), Some(json!(310)));
}

#[test]
fn each_of_debeziums_operations_changes_the_table() {
    let settings = "primary_key = 'id', envelope = 'debezium', columns = { x = 'decimal(10, 2)' }, step = [{ filter = 'shown' }]";
    let mut server = Server::with_job(&table(settings));
    let job = server.job("j");
    let put = |op: &str, id: u64, x: &str, note: &str| json!({ "op": op, "before": null, "after": { "id": id, "x": x, "note": note, "shown": note != "hidden" } });
    let wrapped = json!({ "schema": { "fields": [] }, "payload": put("c", 2, "ZA==", "b") });
    let changes = [
        put("r", 1, "BOI=", "long"),
        wrapped,
        put("u", 1, "AQ==", "__debezium_unavailable_value"),
        Value::Null,
        json!({ "id": 1 }),
    ];
    let report = post(&job, "t", changes);
    assert_eq!((report.accepted, report.filtered, report.rejected), (3, 1, 1));
    assert_mentions!(job.lookup("t", "1").send().text, r#""note":"long""#, r#""x":0.01"#);
    assert_eq!(job.value("s", "1"), Some(json!(1.01)));
    post(
        &job,
        "t",
        [
            json!({ "op": "d", "before": { "id": 1, "x": "AA==", "shown": false } }),
            put("u", 2, "ZA==", "hidden"),
        ],
    );
    assert_eq!((all(&job, "t"), all(&job, "s")), (json!({}), json!({})));

    post(&job, "t", (0..9000).map(|id| put("r", id, "AQ==", "")));
    server.stop(qstate_tests::Signal::TERM).success();
    server.start_again();
    post(&job, "t", [put("c", 9000, "AQ==", ""), json!({ "op": "t" }), put("c", 7, "Ag==", "")]);
    server.crash_and_recover();
    assert_eq!(
        (all(&job, "t").as_object().unwrap().len(), job.value("s", "1")),
        (1, Some(json!(0.02)))
    );
    assert!(!job.report().warnings.iter().any(|it| it.contains("no record")));
}

#[test]
fn a_tombstone_deletes_the_row_of_its_key() {
    let server = Launch::run().start();
    for (index, (settings, key, wrap)) in [
        ("", "1", false),
        ("", r#"{"id":1}"#, false),
        (", envelope = 'debezium'", r#"{"schema":{},"payload":{"id":1}}"#, true),
    ]
    .into_iter()
    .enumerate()
    {
        let topic = Topic::new(1, &[]);
        let producer = topic.producer(&[]);
        for row in [json!({ "id": 1, "x": 10 }), json!({ "id": 2, "x": 1 })] {
            producer.send(
                0,
                None,
                Some(
                    if wrap { json!({ "op": "c", "after": row }) } else { row }
                        .to_string()
                        .as_bytes(),
                ),
            );
        }
        producer.send(0, Some(key.as_bytes()), None);
        producer.send(0, None, None);
        producer.flush();
        let name = format!("j{index}");
        let job = server.submit(
            &name,
            &table(&format!("{}, primary_key = 'id'{settings}", topic.settings()))
                .replace("'j'", &format!("'{name}'")),
        );
        job.wait_for("all are read", |it| (it.events.accepted, it.events.filtered) == (3, 1));
        eventually_eq(|| job.value("s", "1"), Some(json!(1)));
    }
}

#[test]
fn a_table_of_csv_has_the_names_and_the_numbers_that_its_events_would() {
    let job_file = |settings: &str| {
        format!(
            "name = 'j'\nsources.t = {{ primary_key = 'product_id'{settings} }}
             sources.clicks.step = [{{ lookup = {{ state = 't', key = 'id', into = 'it' }} }}]
             [[state]]\nname = 's'\nfrom = 't'\nkey = 'category'\nvalue = 'sum(unit_price)'
             [[state]]\nname = 'seen'\nfrom = 'clicks'\nkey = 'it.category'\nvalue = 'sum(it.unit_price)'"
        )
    };
    let (header, rows) = ("Product ID;Unit Price;Category\n", "8;1.250;x\n");
    let csv =
        |job: &Job, body: String| posting(job, "t", body).header("content-type", "text/csv").send();
    let server = Server::with_job(&job_file(""));
    let job = server.job("j");
    assert_mentions!(csv(&job, [header, rows].concat()).error("bad_request"), "decimal comma");
    csv(&job, [header, "1;12,50;tea\n", rows].concat()).expect(200);
    post(&job, "clicks", [json!({ "id": 8 })]);
    assert_eq!(
        [all(&job, "s"), all(&job, "seen")],
        [json!({ "tea": 12.5, "x": 1250 }), json!({ "x": 1250 })]
    );
    assert!(job.report().warnings.iter().all(|it| !it.contains("spelling")));

    job.put(&job_file(", decimal = ','")).expect(200);
    post(&job, "t", [json!({ "product_id": 8, "unit_price": "2.500", "category": "x" })]);
    assert_eq!(job.value("s", "x"), Some(json!(2500)));
}

#[test]
fn a_column_that_no_row_has_is_named_in_a_warning_that_outlasts_an_update() {
    let misspelt =
        SHOP.replace("sum(amount)", "sum(amont)").replace("customer.country", "customer.contry");
    let server = Server::with_job(&misspelt);
    let job = server.job("shop");
    post(&job, "customers", [customer(1, "DE")]);
    post(&job, "orders", [order(1, 1, 5)]);
    post(&job, "clicks", [json!({ "customer_id": 1 })]);
    let warnings =
        || Vec::from_iter(job.report().warnings.into_iter().filter(|it| it.contains("a value in")));
    let expected = [
        "no row of 'orders' has a value in 'amont'; check its spelling",
        "no row of 'customers' has a value in 'contry'; check its spelling",
        "no entry that was looked up in 'customers' has a value in 'contry'; check its spelling",
    ];
    assert_eq!(warnings(), expected);
    job.put(&format!(
        "{misspelt}[[state]]\nname = 'n'\nfrom = 'clicks'\nkey = '1'\nvalue = 'count(*)'"
    ))
    .expect(200);
    assert_eq!(warnings(), expected[..2]);
}
