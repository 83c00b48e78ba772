//! Objects in the real store at `CHECKPOINTS_URL`.

use std::fs;
use std::path::PathBuf;

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Process, Relay, assert_mentions, eventually_eq, service};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::fixtures::{clicks_on, wait_for_condition};

/// A prefix that no other test or run uses.
pub struct Folder(pub String);

impl Folder {
    pub fn new() -> Self {
        Self(format!("{}/events/{}", service("CHECKPOINTS_URL"), fastrand::u64(..)))
    }

    /// Uploads each file under its key.
    fn put<K: AsRef<str>>(&self, files: impl IntoIterator<Item = (K, PathBuf)>) {
        let mut upload = python("put_objects.py");
        upload.env("AWS_EC2_METADATA_DISABLED", "true");
        for (key, path) in files {
            upload.arg(format!("{}/{}", self.0, key.as_ref())).arg(path);
        }
        Process::run(&mut upload).success();
    }

    pub fn write(&self, key: &str, bytes: impl AsRef<[u8]>) {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("object"), bytes).unwrap();
        self.put([(key, directory.path().join("object"))]);
    }

    pub fn read_by(&self, pattern: &str, more: &str, job: &str) -> String {
        with_source(&format!("type = 'file', path = '{}/{pattern}'{more}", self.0), job)
    }
}

/// A node with the store's keys, which reaches it at `endpoint`.
pub fn node_at(endpoint: &str) -> Launch {
    let launch = Launch::run().env("AWS_ENDPOINT_URL_S3", endpoint);
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
        .iter()
        .fold(launch, |launch, name| launch.env(name, service(name)))
}

pub fn node() -> Launch {
    node_at(&service("AWS_ENDPOINT_URL"))
}

#[test]
fn the_table_gives_the_same_states_from_objects() {
    let (folder, server) = (Folder::new(), node().start());
    let names = ["table.jsonl", "table.csv", "zstandard.avro", "spark.parquet"];
    folder.put(names.map(|name| (format!("day-1/{name}"), TABLE.join(name))));
    for (index, name) in names.into_iter().enumerate() {
        let job_file = folder.read_by(
            &format!("*/{name}"),
            "",
            &PAYMENTS.replace("\"pay\"", &format!("'j{index}'")),
        );
        let job = server.submit(&format!("j{index}"), &job_file);
        job.wait_until(JobStatus::Finished);
        assert_eq!(values_of(&job, "cards"), *EXPECTED, "{name}");
    }
    let refusal =
        server.job("pay").put(&folder.read_by("*.parquet", "", PAYMENTS)).error("bad_request");
    assert_mentions!(refusal, folder.0, "no such object");
}

#[test]
fn a_kill_in_an_object_loses_and_doubles_nothing() {
    for name in ["clicks.avro", "clicks.parquet", "clicks.jsonl"] {
        let folder = Folder::new();
        folder.put([(name, CLICK_FILES.join(name))]);
        kill_until_finished(node().job(&summing_clicks(format!("{}/*", folder.0))), 1);
    }
}

#[test]
fn a_listing_of_several_pages_is_read_whole() {
    let (folder, directory) = (Folder::new(), TempDir::new().unwrap());
    let path = directory.path().join("object");
    fs::write(&path, clicks_on(["a"])).unwrap();
    let ending = |number| if number % 100 == 0 { "jsonl" } else { "crc" };
    folder.put((0..=1100).map(|number| (format!("{number:04}.{}", ending(number)), path.clone())));
    let server = node().job(&folder.read_by("*.jsonl", "", crate::fixtures::CLICKS)).start();
    assert_eq!(server.job("clicks").wait_until(JobStatus::Finished).events.accepted, 12);
}

#[test]
fn followed_objects_count_once_through_an_outage_and_a_damaged_one_holds_up_no_other() {
    let (folder, relay) = (Folder::new(), Relay::to(&service("AWS_ENDPOINT_URL")));
    let mut server = node_at(&relay.url())
        .job(&folder.read_by("**/*", ", follow = true", crate::fixtures::CLICKS))
        .start();
    let job = server.job("clicks");
    wait_for_condition(&job, "waiting for s3://");
    folder.write("_temporary/0/b.jsonl", clicks_on(["b"]));
    folder.write("b.jsonl", clicks_on(["b"]));
    folder.write("cut.parquet", &table("none.parquet")[..999]);
    assert_mentions!(wait_for_condition(&job, "cut.parquet"), "cut off");
    eventually_eq(|| values_of(&job, "counts"), json!({ "b": 1 }));

    relay.cut();
    folder.write("deep/a.csv", "item\na\n");
    wait_for_condition(&job, "retrying");
    server.crash_and_recover();
    relay.mend();
    folder.write("b.jsonl", clicks_on(["c"]));
    job.wait_for("all are read", |it| it.events.accepted == 3);
    eventually_eq(|| values_of(&job, "counts"), json!({ "a": 1, "b": 1, "c": 1 }));
}

#[test]
fn a_sent_job_needs_leave_for_the_stores_host() {
    let launch = node().tokens().flag("--http", "0.0.0.0:0");
    let refusal =
        launch.start().job("pay").put(&Folder::new().read_by("*", "", PAYMENTS)).error("forbidden");
    assert_mentions!(refusal, "--allow-host");
}
