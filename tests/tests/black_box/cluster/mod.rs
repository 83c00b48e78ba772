//! Many nodes, on real Kafka, etcd and S3.

mod brokers;
mod chaos;
mod containers;
mod failures;
mod features;
mod history;
mod jobs;
mod logins;
mod monitoring;
mod outages;
mod reads;
mod security;
mod shards;
mod shares;
mod sinks;
mod upgrade;
mod waits;

use qstate_proto::report::IngestReport;
use qstate_tests::{Cluster, Job, Launch, Topic, eventually};

use crate::fixtures::{clicks_in, clicks_on};

/// More than there are partitions, so that each has some.
const ITEMS: u64 = 30;

/// For a test in which a node dies.
fn hasty(launch: Launch) -> Launch {
    launch.flag("--lease", "3s")
}

/// A cluster whose job `clicks` has six partitions, and one click on each of the [`ITEMS`].
#[track_caller]
fn filled(cluster: Cluster) -> Cluster {
    fill(&cluster.submit("clicks", &clicks_in(6)));
    cluster
}

/// Adds one click on each of the [`ITEMS`].
#[track_caller]
fn fill(job: &Job) {
    post(job, &clicks_on(0..ITEMS));
}

/// Posts as a careful sender does, who tries again with the same idempotency key.
#[track_caller]
fn post(job: &Job, events: &str) -> IngestReport {
    post_as(job, &fastrand::u64(..).to_string(), events)
}

#[track_caller]
fn post_as(job: &Job, key: &str, events: &str) -> IngestReport {
    eventually("the events are taken", || {
        let reply = job.events(events).header("Idempotency-Key", key).send();
        match reply.status {
            429 | 503 | 504 => Err(reply.text),
            _ => Ok(serde_json::from_value(reply.expect(200)).unwrap()),
        }
    })
}

/// An item's count, or 0 for `unknown_key`. It waits out `not_ready`, and takes the first other answer.
#[track_caller]
fn count(job: &Job, item: impl ToString) -> u64 {
    eventually("the key's partition is ready", || {
        let reply = job.lookup("counts", &item.to_string()).send();
        match reply.status {
            503 => Err(reply.error("not_ready")),
            404 => Ok(reply.error("unknown_key")).map(|_| 0),
            _ => Ok(reply.expect(200)["value"].as_u64().unwrap()),
        }
    })
}

/// Asserts that each of the [`ITEMS`] has this count.
#[track_caller]
fn assert_each_has(job: &Job, clicks: u64) {
    (0..ITEMS).for_each(|item| assert_eq!(count(job, item), clicks, "item {item}"));
}

/// The topic that is a job's log.
fn log_of(cluster: &Cluster, job: &Job) -> Topic {
    Topic::named(format!("{}-log-{}", cluster.name, job.report().id))
}

/// Keeps checkpoints in a directory, where a test can see them.
fn shelved_in(shelf: &tempfile::TempDir) -> impl Fn(Launch) -> Launch + use<> {
    let url = format!("file://{}", shelf.path().display());
    move |launch| launch.flag("--checkpoints", &url).flag("--checkpoint-every", "200ms")
}
