//! Topics behind a schema registry, Kafka's own fields, and several topics.

use std::ops::Range;

use qstate_tests::{
    Certificates, Cluster, Launch, Process, Relay, Server, Topic, assert_mentions, eventually,
    eventually_eq, service,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::fixtures::{clicks_on, wait_for_condition};

struct Registry {
    url: String,
    /// Those of Confluent's client.
    settings: Value,
    process: Process,
}

impl Registry {
    fn start() -> Self {
        Self::with(&[], "http", json!({}))
    }

    fn with(arguments: &[&str], scheme: &str, mut settings: Value) -> Self {
        let process = Process::spawn(python("registry.py").args(arguments));
        let port = eventually("the registry has a port", || {
            process.stdout().strip_suffix('\n').map(str::to_owned)
        });
        let url = format!("{scheme}://127.0.0.1:{port}");
        settings["url"] = json!(url);
        Self { url, settings, process }
    }

    fn produce(&self, topic: &Topic, kind: &str, rows: Range<u64>) {
        let mut produce = python("produce.py");
        produce.args([&service("KAFKA_BROKERS"), &topic.name, &self.settings.to_string(), kind]);
        Process::run(produce.args([rows.start, rows.end].map(|it| it.to_string()))).success();
    }
}

/// Its messages have the table's times, which are long past.
fn topic(partitions: i32) -> Topic {
    Topic::new(partitions, &[("retention.ms", "-1")])
}

fn reading(topic: &Topic, more: &str) -> String {
    with_source(&format!("{}, {more}", topic.settings()), PAYMENTS)
}

#[test]
fn the_table_gives_the_same_states_from_each_of_confluents_serializers() {
    let (registry, server) = (Registry::start(), Launch::run().start());
    for (format, kinds) in [
        ("avro", &["avro", "avro-header"][..]),
        ("protobuf", &["protobuf", "protobuf-header", "text"]),
        ("json", &["json"]),
    ] {
        let (topic, share) = (topic(2), ROWS / kinds.len() as u64);
        (0..).zip(kinds).for_each(|(part, kind)| {
            registry.produce(&topic, kind, part * share..(part + 1) * share)
        });
        let job_file =
            reading(&topic, &format!("format = '{format}', registry = '{}'", registry.url));
        let job = server.submit(format, &job_file.replace("\"pay\"", &format!("'{format}'")));
        job.wait_for("all are read", |it| it.events.received == ROWS);
        assert_eq!(job.rejects().first().map(|it| &it.reason), None);
        eventually_eq(|| values_of(&job, "cards"), EXPECTED.clone());
    }
}

#[test]
fn a_schema_that_gains_and_loses_fields_counts_exactly_through_kills_and_an_outage() {
    let (registry, topic) = (Registry::start(), topic(2));
    let relay = Relay::to(&registry.url);
    let mut server = Server::with_job(&reading(&topic, &format!("registry = '{}'", relay.url())));
    let job = server.job("pay");
    registry.produce(&topic, "version-id-card-at-amount", 0..1000);
    job.wait_for("the first version is read", |it| it.events.accepted == 1000);

    relay.cut();
    registry.produce(&topic, "version-id-card-at-amount", 1000..1500);
    job.wait_for("a known schema needs no registry", |it| it.events.accepted == 1500);
    registry.produce(&topic, "version-merchant-at-score-card-id", 1500..4000);
    for _ in 0..2 {
        assert_mentions!(
            wait_for_condition(&job, "retrying"),
            "from the registry at http://127.0.0.1"
        );
        assert_eq!(job.report().events.received, 1500);
        server.crash_and_recover();
    }
    relay.mend();
    job.wait_for("it goes on", |it| it.events.accepted > 1500);
    server.crash_and_recover();
    registry.produce(&topic, "version-card-amount-id-at", 4000..5000);
    server.crash_and_recover();
    let events = job.wait_for("all are read", |it| it.events.received == 5000).events;
    assert_eq!(events.accepted, 5000);

    let ids = || (0..5000i64).step_by(5);
    let cents: i64 =
        ids().filter(|id| !(1500..4000).contains(id)).map(|id| id * 7919 % 60_000 - 20_000).sum();
    let codes: i64 = ids().filter(|id| (1500..4000).contains(id)).map(|id| id % 9 - 2).sum();
    let read =
        || ["ids", "total", "codes"].map(|field| job.value("cards", "c1").unwrap()[field].take());
    eventually_eq(read, [json!(ids().sum::<i64>()), json!(cents as f64 / 100.0), json!(codes)]);
}

#[test]
fn a_broken_message_or_an_unknown_schema_costs_only_itself() {
    let (registry, topic) = (Registry::start(), topic(1));
    registry.produce(&topic, "version-card-at", 0..2);
    let (producer, long) = (topic.producer(&[]), b"\0\0\0\0\x02\x02a\x00more");
    for value in
        [&b"{}"[..], b"\0\0\0\x01\0abc", b"\0\0\0\0\x02\x7eab", long, b"\0\xff\xff\xff\xffabc"]
    {
        producer.send(0, None, Some(value));
    }
    producer.send(0, None, None);
    producer.flush();
    registry.produce(&topic, "version-card-at", 2..4);
    let server = Server::with_job(&reading(&topic, &format!("registry = '{}'", registry.url)));
    let job = server.job("pay");
    let events = job.wait_for("all are read", |it| it.events.received == 10).events;
    assert_eq!((events.accepted, events.filtered, events.rejected), (4, 1, 5));
    let reasons = [
        "does not name its schema",
        "has no schema 256",
        "ends before",
        "goes on after",
        "does not name",
    ];
    job.rejects()
        .iter()
        .rev()
        .zip(reasons)
        .for_each(|(reject, reason)| assert_mentions!(reject.reason, reason));
    assert_eq!(registry.process.stderr().matches("GET /schemas/ids/2 ").count(), 1);
}

#[test]
fn a_registry_is_reached_with_tls_and_a_login_and_a_wrong_one_rejects_nothing() {
    let (certificates, directory, topic) =
        (Certificates::generate(), TempDir::new().unwrap(), topic(1));
    let [authority, certificate, key] = [
        ("ca", &certificates.authority),
        ("cert", &certificates.certificate),
        ("key", &certificates.key),
    ]
    .map(|(name, pem)| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        directory.path().join(name).display().to_string()
    });
    let settings = json!({ "ssl.ca.location": authority, "basic.auth.user.info": "me:hush" });
    let registry = Registry::with(&[&certificate, &key, "me:hush"], "https", settings);
    registry.produce(&topic, "avro", 0..10);
    let more = format!(
        "registry = {{ url = '{}', ca = '{authority}', user = 'me', password = '${{PASSWORD}}' }}",
        registry.url
    );
    let mut server = Launch::run().job(&reading(&topic, &more)).env("PASSWORD", "wrong").start();
    let job = server.job("pay");
    assert!(!wait_for_condition(&job, "401 Unauthorized").contains("wrong"));
    let sent = reading(&topic, &more).replace("\"pay\"", "'sent'");
    assert_mentions!(server.job("sent").put(&sent).error("forbidden"), "--allow-path");
    server.set_env("PASSWORD", "hush");
    server.crash_and_recover();
    assert_eq!(job.wait_for("all are read", |it| it.events.received == 10).events.accepted, 10);
}

#[test]
fn kafkas_own_fields_are_read_and_a_key_by_its_schema() {
    let (registry, topic) = (Registry::start(), topic(1));
    registry.produce(&topic, "avro", 0..ROWS);
    let job = r#"name = "j"
time = { field = "_kafka.timestamp" }
[[state]]
name = "s"
key = "_kafka.key.card"
[state.value]
place = "last(_kafka.topic || '/' || _kafka.partition || '/' || _kafka.offset)"
at = "max(event_time())"
same = "count(*) FILTER (WHERE _kafka.headers['kind'] = kind AND _key.card = card AND _kafka.headers['no'] IS NULL)"
"#;
    let job_file =
        with_source(&format!("{}, registry = '{}'", topic.settings(), registry.url), job);
    let server = Server::with_job(&job_file);
    let expected = json!({ "place": format!("{}/0/2995", topic.name), "at": "2025-01-21T19:10:20Z", "same": 600 });
    eventually_eq(|| server.job("j").value("s", "c1"), Some(expected));
    let refusal = server
        .job("j")
        .put(&job_file.replace("_kafka.offset", "_kafka.ofset"))
        .error("bad_request");
    assert_mentions!(refusal, "did you mean 'offset'?");
}

#[test]
fn several_topics_count_once_as_updates_add_and_remove_them() {
    let topics = [topic(1), topic(2), topic(1)];
    let job_file = |chosen: &[usize]| {
        let names = json!(Vec::from_iter(chosen.iter().map(|it| &topics[*it].name)));
        let source =
            format!("type = 'kafka', brokers = '{}', topic = {names}", service("KAFKA_BROKERS"));
        with_source(
            &source,
            "name = 'j'\nstate = [{ name = 's', key = '_kafka.topic', value = 'count(*)' }]",
        )
    };
    let send = || topics.iter().for_each(|topic| topic.send_lines(0, &clicks_on(["a"; 1000])));
    let mut server = Launch::run().start();
    let job = server.submit("j", &job_file(&[0]));
    let counts = || {
        topics.each_ref().map(|it| job.value("s", &it.name).map_or(0, |it| it.as_u64().unwrap()))
    };
    send();
    eventually_eq(counts, [1000, 0, 0]);
    job.put(&job_file(&[2, 0, 1])).expect(200);
    send();
    server.crash_and_recover();
    job.wait_until_started();
    eventually_eq(counts, [2000; 3]);
    job.put(&job_file(&[1, 2])).expect(200);
    send();
    eventually_eq(counts, [2000, 3000, 3000]);
    assert_eq!(job.report().events.received, 8000);
}

#[test]
fn a_cluster_reads_plain_protobuf_with_a_schema_that_no_node_has_any_longer() {
    let (directory, topic) = (TempDir::new().unwrap(), topic(1));
    let (allowed, path) =
        (directory.path().display().to_string(), directory.path().join("click.proto"));
    std::fs::write(&path, "message Click { optional string item = 1; }").unwrap();
    let mut cluster = Cluster::start_with(2, move |launch| launch.flag("--allow-path", &allowed));
    let source = format!("{}, schema = '{}'", topic.settings(), path.display());
    cluster.submit("clicks", &with_source(&source, crate::fixtures::CLICKS));
    std::fs::remove_file(path).unwrap();
    let producer = topic.producer(&[]);
    for round in 1..=2 {
        cluster.wait_until_even();
        let _ = cluster.nodes[round - 1].stop(qstate_tests::Signal::TERM);
        producer.send(0, None, Some(b"\x0a\x01a"));
        producer.flush();
        let job = cluster.any().job("clicks");
        eventually("it is counted", || {
            job.lookup("counts", "a").send().text.contains(&format!("\"value\":{round}"))
        });
        cluster.nodes[round - 1].start_again();
    }
}

#[test]
fn debeziums_changes_in_avro_keep_a_table_whose_columns_are_values() {
    let (registry, topic) = (Registry::start(), topic(1));
    let arguments = [&service("KAFKA_BROKERS"), &topic.name, &registry.url];
    Process::run(python("produce_changes.py").args(arguments)).success();
    let server = Server::with_job(&format!(
        "name = 'shop'
         sources.orders = {{ {}, registry = '{}', primary_key = 'id', envelope = 'debezium' }}
         state = [{{ name = 'totals', key = 'details.colour', value = 'sum(amount * rate)' }}]",
        topic.settings(),
        registry.url
    ));
    let job = server.job("shop");
    job.wait_for("all are read", |it| it.events.received == 7);
    assert_eq!(job.rejects().first().map(|it| &it.reason), None);
    eventually_eq(|| values_of(&job, "totals"), json!({"red": 15.875}));
    let row = json!({
        "id": 1, "amount": 12.5, "rate": 1.25, "placed": "2024-03-05T14:07:00.123Z",
        "due": "2024-03-05", "details": {"colour": "red"}, "note": "long",
    });
    assert_eq!(job.value("orders", "1"), Some(row));
}
