//! Whole files and posts.

use std::fs;

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Process, Server, Trial, assert_mentions, eventually_eq};
use serde_json::json;

use super::*;
use crate::fixtures::{files_in, wait_for_condition};

/// The name of each file of the table, with the settings that it needs.
fn binary_files() -> Vec<(String, String)> {
    let plain = ["avro", "parquet"].into_iter().flat_map(|extension| files_in(&TABLE, extension));
    let mut all = Vec::from_iter(
        plain.map(|it| (it.file_name().unwrap().to_str().unwrap().to_owned(), String::new())),
    );
    assert_eq!(all.len(), 18);
    all.push(("bare.bin".into(), format!("schema = '{}'", TABLE.join("payment.avsc").display())));
    all.push(("table.protobuf".into(), protobuf()));
    all
}

#[test]
fn one_table_gives_the_same_states_in_every_format() {
    for (name, settings) in binary_files().into_iter().chain([("table.csv".into(), String::new())])
    {
        let trial = Trial::of(&with_source(&settings, PAYMENTS), &name, table(&name));
        assert_eq!(trial.states()["cards"], *EXPECTED, "{name}: {}", trial.0.stderr);
        assert_eq!(trial.warnings(), [""; 0], "{name}");
    }
}

#[test]
fn lists_maps_and_nested_records_are_the_json_that_they_would_be() {
    let job = "name = 'j'\nstate = [{ name = 's', key = 'id % 12', value = { m = 'last(merchant)', \
               id = 'last(merchant.id)', t = 'last(tags)', e = 'last(extra)' } }]";
    let expected = Trial::of(job, "table.jsonl", table("table.jsonl")).states();
    assert_eq!(expected["s"]["3"]["t"], json!(["t0", "t1", "t2"]));
    for (name, settings) in binary_files() {
        assert_eq!(
            Trial::of(&with_source(&settings, job), &name, table(&name)).states(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn every_type_becomes_its_value() {
    let job = "name = 'j'\nstate = [{ name = 's', key = '1', value = 'last(*)' }]";
    let whole = |name: &str, settings: &str| {
        let trial =
            Trial::of(&with_source(settings, job), name, fs::read(TYPES.join(name)).unwrap());
        let value =
            trial.0.stdout.split_once(r#""value":"#).unwrap_or_else(|| panic!("{trial:?}")).1;
        value.split(r#","updated_at""#).next().unwrap().to_owned()
    };
    let shared =
        r#""raw":"/wA=","wide":-12345678901234.5000000000,"local":"1969-12-31T23:59:59.999""#;
    let late = r#""clock":"01:02:03.004","uuid":"00012340-0000-0000-0000-000000000000""#;
    assert_eq!(
        whole("types.avro", ""),
        format!(
            r#"{{"tenth":0.1,"nan":null,{shared},{late},"either":{{"a":1}},"chain":{{"value":1,"next":{{"value":2,"next":null}}}}}}"#
        )
    );
    let nested = r#"[{"a":[1,null],"b":null},null,{"a":[],"b":"x"},{"a":null,"b":"y"}]"#;
    assert_eq!(
        whole("types.parquet", ""),
        [
            &format!(r#"{{"huge":18446744073709551615,"large":4294967295,"tenth":0.1,{shared}"#),
            &format!(r#""ancient":"1500-01-01T00:00:00Z","day":"1969-12-31",{late},"json":{{"a":[1]}},"nested":{nested}"#),
            r#""names":{"1":"a","2":null},"nothing":null}"#,
        ]
        .join(",")
    );
    assert_eq!(
        whole("types.protobuf", &format!("schema = '{}'", schemas().join("types.proto").display())),
        [
            r#"{"huge":18446744073709551615,"negative":-5,"tenth":0.1,"raw":"/wA=","unset":null,"stated":"GREEN""#,
            r#""packed":[-1,2],"loose":[0.5],"card":null,"iban":"DE","took":1.5,"wrapped":0"#,
            r#""free":{"a":[null,true,"x"]},"old":{"a":1,"b":2},"names":{"1":"a","2":"b"}}"#,
        ]
        .join(",")
    );
}

#[test]
fn posts_and_uploads_take_each_format_and_a_retry_counts_once() {
    let server = Server::with_job(&with_source(&protobuf(), PAYMENTS));
    let job = server.job("pay");
    let posts = [
        ("table.protobuf", "application/octet-stream"),
        ("snappy.avro", "application/avro"),
        ("zstd.parquet", "application/octet-stream"),
        ("table.jsonl", "application/x-ndjson"),
    ];
    for (name, content_type) in posts.into_iter().chain(posts) {
        let post = job
            .events(table(name))
            .header("Content-Type", content_type)
            .header("Idempotency-Key", name);
        assert_eq!(post.send().expect(200)["accepted"], ROWS, "{name}");
    }
    for name in ["table.protobuf", "xz.avro", "none.parquet"] {
        let said = server.cli(&["ingest", "pay", TABLE.join(name).to_str().unwrap()]).success();
        assert_eq!(said, "3000 accepted, 0 filtered, 0 rejected\n");
    }
    assert_eq!(job.value("cards", "c1").unwrap()["n"], 7 * 600);

    // This one is several chunks long.
    let counts = server.submit("clicks", crate::fixtures::CLICKS);
    server
        .cli(&["ingest", "clicks", CLICK_FILES.join("clicks.parquet").to_str().unwrap()])
        .success();
    assert_eq!(counts.value("counts", "item 6"), Some(json!(CLICKS / 7)));
}

#[test]
fn a_kill_in_a_block_or_a_row_group_loses_and_doubles_nothing() {
    for name in ["clicks.avro", "clicks.parquet"] {
        kill_until_finished(
            Launch::run().job(&summing_clicks(CLICK_FILES.join(name).display())),
            1,
        );
    }
}

#[test]
fn followed_files_count_once_whole_and_one_that_is_replaced_counts_anew() {
    let (avro, parquet) = (table("deflate.avro"), table("none.parquet"));
    let job_file = with_source("type = 'file', path = 'in/*', follow = true", PAYMENTS);
    let mut server = Launch::run()
        .job(&job_file)
        .file("in/a", &avro[..avro.len() / 2])
        .file("in/b", &parquet[..9999])
        .file("in/_SUCCESS", &parquet)
        .start();
    let job = server.job("pay");
    assert_mentions!(wait_for_condition(&job, "in/b"), "still being written");
    assert!(
        job.wait_for("some blocks are read", |it| it.events.received > 0).events.received < ROWS
    );
    server.kill();
    fs::write(server.path("in/a"), avro).unwrap();
    fs::write(server.path("in/b"), &parquet).unwrap();
    server.start_again();
    job.wait_for("both are read", |it| it.events.accepted == 2 * ROWS);

    // Only one value in its middle tells it from the other.
    let (mut other, middle) = (parquet.clone(), parquet.len() / 2);
    let word = parquet[middle..].windows(3).position(|it| it == b"ATM").unwrap();
    other[middle + word] = b'a';
    fs::write(server.path("next"), other).unwrap();
    fs::rename(server.path("next"), server.path("in/b")).unwrap();
    eventually_eq(|| job.value("cards", "c1").map(|it| it["n"].clone()), Some(json!(3 * 600)));
}

#[test]
fn check_names_a_field_that_the_schema_lacks() {
    let misspelt =
        PAYMENTS.replace("merchant.mcc", "merchant.mc").replace("sum(amount)", "sum(Amount)");
    let hints = [
        "no field 'Amount'; did you mean 'amount'?",
        "no field 'merchant.mc'; did you mean 'mcc'?",
    ];
    for settings in [protobuf(), format!("schema = '{}'", TABLE.join("payment.avsc").display())] {
        let said =
            Process::run(&mut Launch::check().job(&with_source(&settings, &misspelt)).command())
                .failure(2);
        assert_mentions!(said, format!("line 13: the schema has {}", hints[0]), hints[1]);
    }
    for name in ["null.avro", "v2.parquet"] {
        assert_mentions!(Trial::of(&misspelt, name, table(name)).0.stderr, hints[0], hints[1]);
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let kafka = "type = 'kafka', brokers = '127.0.0.1:1', topic";
    for (settings, hint) in [
        ("format = 'protobuf'".to_owned(), "as 'schema'"),
        (protobuf().replace("Ledger.Payment", "Refunds"), "did you mean 'Refund'?"),
        (protobuf().replace(", message = 'Ledger.Payment'", ""), "of: Refund, Ledger"),
        ("schema = 'gone.avsc'".into(), "gone.avsc"),
        ("schema = 'bad.proto'".into(), "bad.proto:2:"),
        ("schema = 'alone.proto'".into(), "imports 'other.proto'"),
        ("format = 'csv', schema = 'a.avsc'".into(), "'schema' is for"),
        ("registry = 'http://127.0.0.1:1'".into(), "is for type = \"kafka\""),
        (format!("{kafka} = 't', format = 'avro'"), "set 'registry'"),
        (format!("{kafka} = 't', format = 'parquet'"), "not for messages"),
        (format!("{kafka} = ['t', 't']"), "listed twice"),
        (format!("{kafka} = 't', registry = 'http://me:hush@127.0.0.1:1'"), "with no login"),
        (
            format!(
                "{kafka} = 't', registry = {{ url = 'http://127.0.0.1:1', user = 'me', password = 'hush' }}"
            ),
            "is a secret",
        ),
        ("type = 'file', path = 's3://bucket/folder/'".into(), "end it with /*"),
        ("type = 'file', path = 's3a://bucket/*'".into(), "starts with s3://"),
    ] {
        let launch = Launch::check().job(&with_source(&settings, PAYMENTS));
        let launch = launch
            .file("bad.proto", "syntax = 'proto3';\nmessage {")
            .file("alone.proto", "import 'other.proto';");
        let said = Process::run(&mut launch.command()).failure(2);
        assert_mentions!(said, "line 1: ", hint);
        assert!(!said.contains("hush"), "{said}");
    }
}

#[test]
fn a_schema_is_stored_with_its_job_and_a_sent_job_reads_only_allowed_ones() {
    let schema = |field| format!("syntax = 'proto3'; message Click {{ string item = {field}; }}");
    let launch =
        Launch::run().file("open/click.proto", schema(1)).file("closed/click.proto", "secret");
    let mut server = launch.flag("--allow-path", "open").start();
    let job_file = |path| with_source(&format!("schema = '{path}'"), crate::fixtures::CLICKS);
    let refusal = server.job("clicks").put(&job_file("closed/click.proto")).error("bad_request");
    assert!(refusal.contains("--allow-path") && !refusal.contains("secret"), "{refusal}");

    let (job, both) =
        (server.submit("clicks", &job_file("open/click.proto")), b"\x06\x0a\x01a\x12\x01b");
    fs::remove_file(server.path("open/click.proto")).unwrap();
    server.crash_and_recover();
    assert_eq!(job.wait_until_started().status, JobStatus::Running);
    job.post(both);
    fs::write(server.path("open/click.proto"), schema(2)).unwrap();
    job.put(&job_file("open/click.proto")).expect(200);
    job.post(both);
    assert_eq!(values_of(&job, "counts"), json!({ "a": 1, "b": 1 }));
}
