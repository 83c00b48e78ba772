//! What a node says about its jobs. Reports are JSON on every protocol, so they can gain fields.

mod events;
mod graph;
mod pressure;
mod stats;
mod submit;
mod unknown;

use std::fmt;

pub use events::{IngestReport, LineError, Reject, RejectedEvent, StateOutcomes};
pub use graph::{Graph, GraphEdge, GraphSource};
use jiff::Timestamp;
pub use pressure::{BackPressure, Cause, Level, Stage, StagePressure};
use serde::{Deserialize, Serialize};
pub use stats::{
    CheckpointStats, DiskStats, HotKey, JobStats, LogStats, MemoryStats, NodeStats, PartitionStats,
    ReadStats,
};
pub use submit::{SubmitAction, SubmitReport};
pub use unknown::FiguresUnknown;

use crate::JobId;

/// Where a job stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobStatus {
    /// Its partitions are replaying the log.
    #[default]
    Starting,
    /// It is taking events.
    Running,
    /// Its bounded source is fully applied. The state stays readable.
    Finished,
    /// Ingest was stopped on request. The state stays readable.
    Cancelled,
    /// A fault stopped it; the job's `error` says which.
    Failed,
    /// A status that is newer than this library.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unrecognized,
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Unrecognized => "unrecognized",
        })
    }
}

/// A job's status and counters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct JobReport {
    /// The job's id.
    pub id: JobId,
    /// The job's name.
    pub name: String,
    /// Where the job stands.
    pub status: JobStatus,
    /// What stopped a failed job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// If it is set, the counters, `lag` and `pending_bytes` mean nothing, and are null in JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub figures_unknown: Option<FiguresUnknown>,
    /// How many partitions its keys are spread over.
    pub partitions: u32,
    /// Where its events come from. Of several sources: the first one's type, and each one's condition.
    pub source: SourceReport,
    /// How its sources and states feed one another, unless it has one source of events and nothing more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<Graph>,
    /// What became of the sources' records.
    #[serde(deserialize_with = "unknown::or_default")]
    pub events: EventCounts,
    /// The event time up to which the job takes its input to be complete: the least of its sources'.
    #[cfg_attr(feature = "schema", schemars(with = "Option<crate::schema::Time>"))]
    pub watermark: Option<Timestamp>,
    /// The split of the source that keeps the watermark from moving on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark_held_by: Option<String>,
    /// The newest event time, which is what a read with `at=latest` is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<crate::schema::Time>"))]
    pub latest: Option<Timestamp>,
    /// How far the slowest partition is behind the log.
    #[serde(deserialize_with = "unknown::or_default")]
    pub lag: Lag,
    /// The job's states, in the order that it declares them.
    #[serde(deserialize_with = "unknown::or_default")]
    pub states: Vec<StateReport>,
    /// The job's sinks.
    #[serde(deserialize_with = "unknown::or_default")]
    pub sinks: Vec<SinkReport>,
    /// Signs that the job may not be doing what was meant.
    pub warnings: Vec<String>,
    /// In the answer to a submission: what that did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted: Option<SubmitReport>,
}

/// A job's source.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SourceReport {
    /// The source's `type` in a job file, such as `http`.
    #[serde(rename = "type")]
    pub kind: String,
    /// What the source is doing or waiting for, if it has something to say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// About how much the input takes that the job's sources keep, if any has `keep`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_bytes: Option<u64>,
}

/// How far a state's backfill has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct BackfillReport {
    /// How many records of its sources it has read.
    pub done: u64,
    /// How many those have had. It grows while they go on, and they may no longer have them all.
    pub total: u64,
    /// What it is waiting for, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// What became of a job's records: `received = accepted + filtered + rejected`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(transform = unknown::nullable(unknown::EVENTS)))]
#[serde(default)]
#[non_exhaustive]
pub struct EventCounts {
    /// Records read from the source.
    pub received: u64,
    /// Records that gave the states at least one event.
    pub accepted: u64,
    /// Records that a step dropped.
    pub filtered: u64,
    /// Records that could not be decoded or failed in a step.
    pub rejected: u64,
}

/// What is in the log and not yet applied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(transform = unknown::nullable(unknown::LAG)))]
#[serde(default)]
#[non_exhaustive]
pub struct Lag {
    /// How many source records are waiting.
    pub records: u64,
    /// How long the oldest of them has waited, in milliseconds.
    pub ms: u64,
}

/// What became of the events offered to one state. Each is in exactly one counter.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(transform = unknown::nullable(unknown::STATE)))]
#[serde(default)]
#[non_exhaustive]
pub struct StateReport {
    /// The state's name.
    pub name: String,
    /// The `type` of its windows, such as `tumbling`, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
    /// How far its windows are moved, such as `3d`, if they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
    /// When an update added it or reset it, or as far back as its backfill could read. Without that, it has all of the job's input.
    #[cfg_attr(feature = "schema", schemars(with = "Option<crate::schema::Time>"))]
    pub since: Option<Timestamp>,
    /// While it is being worked out from history. Meanwhile the rest describes its old version, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<BackfillReport>,
    /// The `zone` of its windows, if they have one: a name such as `Asia/Tokyo`, or an offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The names in its value, if that is a table of aggregates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// The function of each of `fields`, such as `count_by`, or that of a value with no fields. A Rust
    /// job has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<String>,
    /// How many parts its keys have, if they are lists of parts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_parts: Option<u32>,
    /// Whether it is a part of a Rust job that cannot be queried.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    /// Events folded into the state.
    pub applied: u64,
    /// Events left out by `where`, or with a NULL key.
    pub skipped: u64,
    /// Events dropped by `dedup`.
    pub duplicate: u64,
    /// Events that came after their window was final, or after `dedup` had forgotten their time. For a table,
    /// records that were older than their rows.
    pub late: u64,
    /// Events that the state could not take, such as one that would overflow a sum.
    pub rejected: u64,
}

/// Where one state's changes are sent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(transform = unknown::nullable(unknown::SINK)))]
#[serde(default)]
#[non_exhaustive]
pub struct SinkReport {
    /// The state's name.
    pub state: String,
    /// The sink's `type` in a job file, such as `redis`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The condition that it sends by, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// How much output has not yet been delivered.
    pub pending_bytes: u64,
    /// Why the last delivery failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// One node of a cluster, or the only one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct NodeReport {
    /// A short name, which is the same for as long as its address is.
    pub id: String,
    /// Where it serves the native protocol.
    pub address: String,
    /// The URL of its HTTP API.
    pub http: String,
    /// How many partitions it owns, of all jobs.
    pub owned: u32,
    /// How many partitions it is a warm standby for.
    pub standby: u32,
    /// Whether it is the node that places partitions.
    pub job_manager: bool,
    /// Whether it is handing its partitions over, in order to stop.
    pub draining: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_report_still_reads() {
        let newer = r#"{"name": "bumps", "status": "migrating", "colour": "teal"}"#;
        let report: JobReport = serde_json::from_str(newer).unwrap();
        assert_eq!(report.name, "bumps");
        assert_eq!(report.status, JobStatus::Unrecognized);
    }
}
