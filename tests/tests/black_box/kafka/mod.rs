//! The Kafka source and sink, against real brokers: the one at `KAFKA_BROKERS`, or a test's own.

mod losses;
mod outages;
pub mod properties;
mod rust_options;
mod sink;
mod time;

use qstate_proto::report::JobStatus;
use qstate_tests::{Job, Launch, Server, Signal, Topic, Trial, assert_mentions, eventually_eq};
use serde_json::json;

use crate::fixtures::{CLICKS, assert_comes_to, clicks_on, count, wait_for_condition};

/// `job` with `topic` as its source. `more` settings start with a comma.
fn reading(job: &str, topic: &Topic, more: &str) -> String {
    format!("source = {{ {}{more} }}\n{job}", topic.settings())
}

fn start(job_file: &str) -> (Server, Job) {
    let server = Server::with_job(job_file);
    let job = server.job("clicks");
    (server, job)
}

#[track_caller]
fn wait_until_committed(topic: &Topic, group: &str) {
    let ends = topic.progress(group).into_iter().map(|(_, end)| (Some(end), end));
    let ends = ends.collect();
    eventually_eq(|| topic.progress(group), ends);
}

const BY_KEY: &str = r#"name = "clicks"
partitions = 2
state = [
    { name = "counts", key = "item", value = "count(*)" },
    { name = "keys", key = "_key", value = "count(*)" },
    { name = "ids", key = "_key.id", value = "last(item)" },
]
"#;

#[test]
fn a_message_is_one_record_and_a_bad_one_harms_no_other() {
    let topic = Topic::new(2, &[]);
    let producer = topic.producer(&[]);
    let too_long = format!(r#"{{"item": "{}"}}"#, "x".repeat(2000));
    type Part<'a> = Option<&'a [u8]>;
    let messages: [(Part, Part); 11] = [
        (Some(b"k"), Some(b"\n{\n  \"item\": \"a\",\n  \"_key\": \"inner\"\n}\n")),
        (Some(b"k"), None),
        (None, Some(br#"{"item": "unfinished"#)),
        (None, Some(br#"{"item": "a"}"#)),
        (None, Some(b"{\"item\": \"b\"}\n{\"item\": \"b\"}")),
        (None, Some(b"")),
        (None, Some(b"{\"item\": \"caf\xe9\"}")),
        (Some(b"\xff"), Some(br#"{"item": "b"}"#)),
        (None, Some(b"\0\0\0\0\x01avro")),
        (None, Some(too_long.as_bytes())),
        (Some(br#"{"id": 7}"#), Some(r#"{"item": "café"}"#.as_bytes())),
    ];
    messages.into_iter().for_each(|(key, value)| producer.send(1, key, value));
    producer.flush();

    let server =
        Launch::run().job(&reading(BY_KEY, &topic, "")).flag("--max-record", "1KiB").start();
    let clicks = server.job("clicks");
    let report = clicks.wait_for("all are read", |it| it.events.received == 11);
    assert_eq!((report.events.accepted, report.events.filtered, report.events.rejected), (3, 1, 7));
    assert_eq!(["a", "b", "café"].map(|item| count(&clicks, item)), [2, 0, 1]);
    assert_eq!(["k", "inner"].map(|key| clicks.value("keys", key)), [Some(json!(1)), None]);
    assert_eq!(clicks.value("ids", "7"), Some(json!("café")));

    let reasons = ["--max-record", "registry", "key", "UTF-8", "object", "trailing", "EOF"];
    let rejects = clicks.rejects();
    assert_eq!(rejects.len(), reasons.len());
    for (reject, (offset, reason)) in
        rejects.iter().zip([9, 8, 7, 6, 5, 4, 2].into_iter().zip(reasons))
    {
        assert_eq!(reject.source, format!("{} partition 1 offset {offset}", topic.name));
        assert_mentions!(reject.reason, reason);
    }
    assert_mentions!(clicks.events(clicks_on(["a"])).send().error("conflict"), "kafka");
}

#[test]
fn a_key_has_the_limits_of_a_record() {
    let topic = Topic::new(1, &[]);
    let producer = topic.producer(&[]);
    let deep = format!(r#"{{"id": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    for key in [&deep, &"x".repeat(2000), "plain"] {
        producer.send(0, Some(key.as_bytes()), Some(br#"{"item": "a"}"#));
    }
    producer.flush();
    let server =
        Launch::run().job(&reading(BY_KEY, &topic, "")).flag("--max-record", "1KiB").start();
    let clicks = server.job("clicks");
    assert_comes_to(&clicks, (1, 2));
    let rejects = clicks.rejects();
    assert_mentions!(rejects[0].reason, "--max-record");
    assert_mentions!(rejects[1].reason, "--max-nesting");
}

#[test]
fn csv_and_text_messages_keep_their_newlines() {
    let topic = Topic::new(1, &[]);
    let producer = topic.producer(&[]);
    for message in ["1,\"two\nlines\"\n", "2,\"stray", "3,a"] {
        producer.send(0, None, Some(message.as_bytes()));
    }
    producer.flush();
    let (server, csv) =
        start(&reading(CLICKS, &topic, ", format = 'csv', header = ['id', 'item']"));
    assert_comes_to(&csv, (2, 1));
    assert_eq!([count(&csv, "two\nlines"), count(&csv, "a")], [1, 1]);

    let lines = CLICKS.replace("clicks", "lines").replace("\"item\"", "\"line\"");
    let text = server.submit("lines", &reading(&lines, &topic, ", format = 'text'"));
    assert_comes_to(&text, (3, 0));
    assert_eq!(count(&text, "1,\"two\nlines\""), 1);
}

#[test]
fn messages_are_read_by_the_same_rules_and_settings_as_files() {
    let topic = Topic::new(1, &[]);
    let producer = topic.producer(&[]);
    let messages: [&[u8]; 5] = [
        b"null",
        b"{\"item\": \"a\", \"score\": NaN, \"unused\": \"\xa3\"}",
        b"\xff\xfe{\0\"\0i\0t\0e\0m\0\"\0:\x007\0}\0",
        b"1,'\xa3\xf3d\x9f, \\'90'",
        b"2,\\N",
    ];
    messages.into_iter().for_each(|message| producer.send(0, None, Some(message)));
    producer.flush();
    let (server, json) = start(&reading(CLICKS, &topic, ""));
    let events = json.wait_for("all are read", |it| it.events.received == 5).events;
    assert_eq!((events.filtered, count(&json, "a"), count(&json, "7")), (1, 1, 1));

    let settings = r#", format = 'csv', header = ['id', 'item'], encoding = 'cp1250', quote = "'", escape = '\'"#;
    let csv = server.submit("rows", &reading(&CLICKS.replace("clicks", "rows"), &topic, settings));
    let report = csv.wait_for("all are read", |it| it.events.received == 5);
    assert_eq!((count(&csv, "Łódź, '90"), report.states[0].skipped), (1, 1));
}

#[test]
fn every_codec_is_read() {
    let topic = Topic::new(1, &[]);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let producer = topic.producer(&[("compression.type", codec)]);
        producer.send_lines(0, &clicks_on([codec; 500]));
        producer.flush();
    }
    // A broker that compresses does so with Java's libraries, whose framing differs.
    let others = codecs.map(|codec| {
        let codec = codec.replace("none", "uncompressed");
        let topic = Topic::new(1, &[("compression.type", &codec)]);
        topic.send_lines(0, &clicks_on(["a"; 500]));
        topic
    });
    let (server, clicks) = start(&reading(CLICKS, &topic, ""));
    assert_comes_to(&clicks, (2500, 0));
    assert_eq!(codecs.map(|codec| count(&clicks, codec)), [500; 5]);
    for (codec, topic) in codecs.iter().zip(&others) {
        let job = server.submit(codec, &reading(&CLICKS.replace("clicks", codec), topic, ""));
        assert_comes_to(&job, (500, 0));
    }
}

#[test]
fn only_committed_messages_count_and_the_group_is_told_past_the_markers() {
    let topic = Topic::new(2, &[]);
    let producer = topic.producer(&[("transactional.id", &topic.name)]);
    let (_server, clicks) = start(&reading(CLICKS, &topic, ""));
    producer.transact(true, || producer.send_lines(0, &clicks_on(["a", "a"])));
    producer.transact(false, || {
        producer.send_lines(0, &clicks_on(["aborted"]));
        producer.flush();
        topic.send_lines(1, &clicks_on(["b"]));
        assert_comes_to(&clicks, (3, 0));
    });
    eventually_eq(|| topic.progress("qstate-clicks"), vec![(Some(5), 5), (Some(1), 1)]);
    let report = clicks.wait_for("it has no lag", |report| report.lag.records == 0);
    assert_eq!((report.events.received, count(&clicks, "aborted")), (3, 0));
}

#[test]
fn the_group_is_never_read_back() {
    let topic = Topic::new(1, &[]);
    topic.send_lines(0, &clicks_on(["a"; 3]));
    let job_file = reading(CLICKS, &topic, ", properties = { group.id = 'shared' }");
    for _ in 0..2 {
        let (_server, clicks) = start(&job_file);
        assert_comes_to(&clicks, (3, 0));
        wait_until_committed(&topic, "shared");
    }
}

#[test]
fn the_latest_offsets_are_fixed_once_and_new_partitions_start_at_their_beginning() {
    let topic = Topic::new(2, &[]);
    (0..2).for_each(|partition| topic.send_lines(partition, &clicks_on(["old"])));
    let (mut server, clicks) = start(&reading(CLICKS, &topic, ", start = 'latest'"));
    clicks.wait_until(JobStatus::Running);
    server.kill();
    topic.grow_to(3);
    (0..3).for_each(|partition| topic.send_lines(partition, &clicks_on(["a"])));
    server.start_again();
    assert_comes_to(&clicks, (3, 0));

    topic.grow_to(4);
    topic.send_lines(3, &clicks_on(["a"]));
    assert_comes_to(&clicks, (4, 0));
    assert_eq!([count(&clicks, "old"), count(&clicks, "a")], [0, 4]);
    wait_for_condition(&clicks, "reading 4 partitions");
    server.stop(Signal::TERM).success();
}

#[test]
fn a_cancelled_job_goes_on_from_where_it_was() {
    let topic = Topic::new(1, &[]);
    let job_file = reading(CLICKS, &topic, "");
    let (_server, clicks) = start(&job_file);
    topic.send_lines(0, &clicks_on(["a"; 2]));
    assert_comes_to(&clicks, (2, 0));
    wait_until_committed_at(&topic, 2);
    clicks.request("POST", "/cancel").send().expect(200);
    topic.send_lines(0, &clicks_on(["a"; 3]));
    clicks.put(&job_file).expect(200);
    assert_comes_to(&clicks, (5, 0));
    wait_until_committed_at(&topic, 5);
}

#[test]
fn an_update_keeps_the_offsets_unless_it_names_another_topic() {
    let (first, second) = (Topic::new(1, &[]), Topic::new(1, &[]));
    first.send_lines(0, &clicks_on(["a"; 2]));
    second.send_lines(0, &clicks_on(["b"; 3]));
    let (_server, clicks) = start(&reading(CLICKS, &first, ""));
    assert_comes_to(&clicks, (2, 0));

    clicks.put(&reading(BY_KEY, &first, ", start = 'latest'")).expect(200);
    first.send_lines(0, &clicks_on(["a"]));
    assert_comes_to(&clicks, (3, 0));
    clicks.put(&reading(BY_KEY, &second, "")).expect(200);
    assert_comes_to(&clicks, (6, 0));
    assert_eq!([count(&clicks, "a"), count(&clicks, "b")], [3, 3]);
}

fn wait_until_committed_at(topic: &Topic, offset: i64) {
    eventually_eq(|| topic.progress("qstate-clicks")[0].0, Some(offset));
}

#[test]
fn a_job_that_cannot_take_messages_shows_them_as_lag_and_commits_none() {
    let topic = Topic::new(2, &[]);
    let (mut server, clicks) = start(&reading(CLICKS, &topic, ""));
    topic.send_lines(0, &clicks_on(["a"]));
    assert_comes_to(&clicks, (1, 0));
    server.kill();
    (0..2).for_each(|partition| topic.send_lines(partition, &clicks_on(["a"; 20])));
    server.set_flag("--min-free", "1000000GiB");
    server.start_again();
    wait_for_condition(&clicks, "disk_full");
    clicks.wait_for("its lag shows", |report| report.lag.records == 40);
    eventually_eq(|| topic.progress("qstate-clicks"), vec![(Some(1), 21), (Some(0), 20)]);
}

#[test]
fn a_kafka_job_is_tried_on_a_sample_with_no_broker() {
    let nowhere = qstate_tests::ClosedPort::any();
    let topic = Topic { brokers: nowhere.address().to_string(), name: "clicks".into() };
    let sample = "{\"item\": \"a\", \"_key\": \"k\"}\n{\"item\": \"a\"}\n";
    let states = Trial::of(&reading(BY_KEY, &topic, ""), "messages.txt", sample).states();
    assert_eq!(states, json!({"counts": {"a": 2}, "keys": {"k": 1}}));
}

#[test]
fn a_rust_job_reads_keys_and_writes_to_a_topic() {
    let (input, output) = (Topic::new(1, &[]), Topic::new(1, &[]));
    let producer = input.producer(&[]);
    producer.send(0, Some(b"\"ann\""), Some(br#"{"amount": 5}"#));
    producer.send(0, Some(b"\"ann\""), Some(b"{ }"));
    producer.flush();
    let launch = Launch::rust_job("kafka").env("TOPICS", format!("{} {}", input.name, output.name));
    let server = launch.start();
    assert_comes_to(&server.job("kafka"), (2, 0));
    eventually_eq(|| sink::compacted(&output), json!({"\"ann\"": {"key": "\"ann\"", "value": 5}}));
}
