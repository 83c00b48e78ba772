//! What each route takes and gives.

use qstate_proto::ExportFormat;
use qstate_proto::report::{BackPressure, JobReport, JobStats, NodeStats};
use schemars::SchemaGenerator;
use serde_json::{Map, Value};

use super::{Content, Operation, Parameter};
use crate::api::http::handlers::events::{AllRejected, Posted};
use crate::api::http::handlers::get::{Reads, Results};
use crate::api::http::handlers::jobs::{Jobs, Rejects, Savepoint};
use crate::api::http::handlers::keys::{Paged, Unknown};
use crate::api::http::handlers::monitor::{Health, Nodes};
use crate::api::http::handlers::reads::{Answer, Keys, Order};
use crate::api::http::handlers::watch::Event;
use crate::api::http::reply::Refusal;
use crate::query::EntryJson;
use crate::runtime::Wait;

const NO_SUCH_KEY: &str = "There is no such key, state or job";

pub fn page() -> Operation {
    let page = Operation::new("getDashboard", "The dashboard");
    page.gives(200, "Its page", [Content::text("text/html")]).gives(304, "Unchanged", [])
}

pub fn file() -> Operation {
    let kinds = ["text/css", "text/javascript", "image/svg+xml"].map(Content::text);
    let file = Operation::new("getDashboardFile", "One of the dashboard's files");
    file.gives(200, "The file", kinds).gives(304, "Unchanged", [])
}

pub fn alive() -> Operation {
    Operation::new("checkAlive", "Whether the node is alive").answers::<Health>("It is")
}

pub fn ready() -> Operation {
    Operation::new("checkReady", "Whether every partition serves").answers::<Health>("They do")
}

pub fn metrics() -> Operation {
    let metrics = Operation::new("getMetrics", "The node's metrics");
    metrics.gives(200, "In Prometheus's text format", [Content::text("text/plain")])
}

pub fn document() -> Operation {
    Operation::new("getOpenApi", "This document").answers::<Map<String, Value>>("OpenAPI 3.1")
}

pub fn node_stats() -> Operation {
    Operation::new("getNodeStats", "The node's memory and callers")
        .answers::<NodeStats>("As of now")
}

pub fn nodes() -> Operation {
    Operation::new("listNodes", "The nodes of the cluster, or the only one")
        .answers::<Nodes>("Oldest first")
}

pub fn list() -> Operation {
    Operation::new("listJobs", "Every job").answers::<Jobs>("Oldest first")
}

pub fn status() -> Operation {
    Operation::new("getJob", "A job's status and counters").answers::<JobReport>("As of now")
}

pub fn submit() -> Operation {
    Operation::new("submitJob", "Creates or updates a job from a job file, or resumes it")
        .takes([
            Parameter::texts("reset", "States whose data may be erased"),
            Parameter::texts("keep", "States whose data still means the same"),
            Parameter::texts(
                "drop_output",
                "States whose sinks may be removed with output undelivered",
            ),
            Parameter::text("from_savepoint", "The URL of a savepoint to create the job from"),
            idempotency_key(),
        ])
        .may_read([Content::text("application/toml")])
        .answers::<JobReport>("The job was there already")
        .gives(201, "The job is new", [Content::json::<JobReport>()])
}

pub fn delete() -> Operation {
    Operation::new("deleteJob", "Erases a job and its state").gives(204, "It is gone", [])
}

pub fn cancel() -> Operation {
    Operation::new("cancelJob", "Stops a job's ingest, and keeps its state readable")
        .answers::<JobReport>("The cancelled job")
}

pub fn savepoint() -> Operation {
    Operation::new("takeSavepoint", "Copies a job's state, as of one moment, to a URL")
        .takes([idempotency_key()])
        .reads([Content::json::<Savepoint>()])
        .answers::<Savepoint>("The savepoint is whole")
}

pub fn rejects() -> Operation {
    Operation::new("listRejects", "A job's newest rejects").answers::<Rejects>("Newest first")
}

pub fn back_pressure() -> Operation {
    Operation::new("getBackPressure", "Which stage holds a job up")
        .answers::<BackPressure>("Over the last few seconds")
}

pub fn job_stats() -> Operation {
    Operation::new("getJobStats", "A job's log, partitions and hottest keys")
        .answers::<JobStats>("As of now")
}

pub fn post() -> Operation {
    let either = |schemas: &mut SchemaGenerator| {
        let kinds = [schemas.subschema_for::<AllRejected>(), schemas.subschema_for::<Refusal>()];
        schemars::json_schema!({ "anyOf": kinds })
    };
    let [lines, csv, text] = ["application/x-ndjson", "text/csv", "text/plain"].map(Content::text);
    let [avro, protobuf, parquet] =
        ["application/avro", "application/x-protobuf", "application/vnd.apache.parquet"]
            .map(Content::text);
    let refused = [Content(super::JSON, either)];
    Operation::new("postEvents", "Gives a job events")
        .takes([Parameter::query::<Wait>("wait", "What the answer waits for"), idempotency_key()])
        .takes([Parameter::query::<String>(
            "source",
            "Which source they are for, if several take posts",
        )])
        .takes([Parameter::texts(
            "read",
            "States in which to read the key of the post's one event. It needs the read role",
        )])
        .takes(of_windows())
        .reads([Content::json::<Value>(), lines, csv, text, avro, protobuf, parquet])
        .answers::<Posted>("The good records are durable")
        .gives(400, "Every record was rejected, or the request is wrong", refused)
}

pub fn by_path() -> Operation {
    Operation::new("getKey", "One key's entry")
        .takes(of_every_read())
        .answers::<EntryJson>("The entry")
        .gives(404, NO_SUCH_KEY, [Content::json::<Unknown>()])
}

pub fn value() -> Operation {
    Operation::new("getValue", "One key's entry, in a form that reaches any key")
        .takes([key().required()])
        .takes(of_every_read())
        .answers::<EntryJson>("The entry")
        .gives(404, NO_SUCH_KEY, [Content::json::<Unknown>()])
}

pub fn delete_by_path() -> Operation {
    deletion(Operation::new("deleteKey", "Removes one key"))
}

pub fn delete_value() -> Operation {
    deletion(
        Operation::new("deleteValue", "Removes one key, in a form that reaches any key")
            .takes([key().required()]),
    )
}

fn deletion(operation: Operation) -> Operation {
    let about = "Answers once no file of the job holds the key's data. It needs the admin role";
    operation.takes([Parameter::query::<bool>("purge", about)]).gives(
        204,
        "The state has no such key",
        [],
    )
}

pub fn get_all() -> Operation {
    Operation::new("getAll", "Keys of any states, of any jobs")
        .reads([Content::json::<Reads>()])
        .answers::<Results>("A result for each read")
}

pub fn elements() -> Operation {
    let unused = ["field", "windows", "spans", "step"];
    Operation::new("getElements", "A page of the elements of one key's value, or their number")
        .takes([
            key().required(),
            Parameter::text("of", "The field whose elements are meant, if not the value's own"),
            Parameter::text("prefix", "Only the elements whose names start with this"),
            Parameter::query::<u32>("limit", "How many elements: 1,000, and at most 10,000"),
            Parameter::text("cursor", "The `next` of the page before"),
            Parameter::query::<bool>("count", "How many there are, in place of a page"),
        ])
        .takes(of_every_read().filter(|it| !unused.contains(&it.name)))
        .answers::<Paged>("The page is the entry's `value`")
        .gives(404, NO_SUCH_KEY, [Content::json::<Unknown>()])
}

pub fn get_many() -> Operation {
    Operation::new("getKeys", "Several keys' entries")
        .takes(of_every_read())
        .reads([Content::json::<Keys>()])
        .answers::<Answer>("In the order asked for, with null for an unknown key")
}

pub fn scan() -> Operation {
    Operation::new("scanKeys", "A page of entries")
        .takes([
            Parameter::text("prefix", "Only the keys that start with this"),
            Parameter::texts("key", "Or only those whose first parts are these"),
            Parameter::text("from_key", "Only this key and those after it"),
            Parameter::text("to_key", "Only the keys before this one"),
            Parameter::query::<u32>("limit", "How many entries: 100, and at most 10,000"),
            Parameter::text("cursor", "The `next` of the page before"),
        ])
        .takes(of_every_read())
        .answers::<Answer>("In key order")
}

pub fn top() -> Operation {
    Operation::new("getTop", "The entries with the highest or lowest values")
        .takes([
            Parameter::query::<u32>("n", "How many entries: 10, and at most 10,000"),
            Parameter::text("by", "The field to rank by, if the value is an object"),
            Parameter::query::<Order>("order", "Which end to start from"),
            Parameter::text("prefix", "Only the keys that start with this"),
            Parameter::texts("key", "Or only those whose first parts are these"),
        ])
        .takes(of_every_read())
        .answers::<Answer>("With ties in key order, and nulls last")
}

pub fn watch() -> Operation {
    let events = Content("text/event-stream", SchemaGenerator::subschema_for::<Event>);
    Operation::new("watchKeys", "The current entries, and then their changes")
        .takes([key(), Parameter::text("prefix", "Or all the keys that start with this")])
        .takes(of_every_read())
        .gives(200, "Server-sent events. The schema is that of each one's `data`", [events])
}

fn idempotency_key() -> Parameter {
    let about = "The same request with the same key takes effect once";
    Parameter { place: "header", ..Parameter::text("Idempotency-Key", about) }
}

fn key() -> Parameter {
    Parameter::texts("key", "The key, or each of its parts")
}

fn of_every_read() -> impl Iterator<Item = Parameter> {
    let others = [
        Parameter::texts("field", "Only these fields of each value. Dots lead inside one"),
        Parameter::text("after", "Waits until this position of the job has been reached"),
        Parameter::query::<bool>("stale", "Accepts a replica that may be behind"),
    ];
    others.into_iter().chain(of_windows())
}

fn of_windows() -> [Parameter; 8] {
    [
        Parameter::text(
            "from",
            "Only the windows that start at or after this time. Without an offset it is in their zone",
        ),
        Parameter::text("to", "Only the windows that start before this time"),
        Parameter::query::<u32>(
            "windows",
            "How many of the newest windows: 100, and at most 10,000",
        ),
        Parameter::query::<bool>("merge", "One value, merged over the windows from `from` to `to`"),
        Parameter::text("step", "The windows from `from` to `to`, merged into steps such as `5m`"),
        Parameter::text("last", "One value, merged over the windows of a span such as `15m`"),
        Parameter::text("spans", "Several such merges, as in `10m,1h,24h`"),
        Parameter::text("at", "The time that spans end at, or `latest` for the newest event time"),
    ]
}

pub fn export() -> Operation {
    let formats = [ExportFormat::JsonLines, ExportFormat::Csv, ExportFormat::Parquet];
    Operation::new("exportState", "Every key and window, from one position")
        .takes([Parameter::text("format", "`jsonl`, which is the default, `csv` or `parquet`")])
        .gives(200, "A file, whose position is in `Qstate-Position`. If the export fails, the body is broken off", formats.map(|it| Content::text(it.media_type().trim_end_matches("; charset=utf-8"))))
}
