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
    assert_eq!((report.rejected, &*report.errors[0].reason), (1, "the record has no primary key"));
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
