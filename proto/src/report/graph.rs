//! How a job's sources and states feed one another.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::EventCounts;

/// A job's sources, and the edges from those and from its states.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Graph {
    /// In the order that the job declares them.
    pub sources: Vec<GraphSource>,
    /// In the order of what they lead to.
    pub edges: Vec<GraphEdge>,
    /// The state whose stage has been taking the time, while changes wait for over a second or the sources are paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_up_by: Option<String>,
}

/// One of a job's sources.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct GraphSource {
    /// Its name, or `source` if it has none.
    pub name: String,
    /// Its `type` in a job file, such as `http`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it has a primary key.
    pub table: bool,
    /// What it is doing or waiting for, if it has something to say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// What became of its records.
    pub events: EventCounts,
    /// Its records a second, over the last few seconds.
    pub per_second: f64,
    /// About how many of its records are waiting to be read.
    pub lag_records: u64,
    /// The event time up to which it is taken to be complete.
    #[cfg_attr(feature = "schema", schemars(with = "Option<crate::schema::Time>"))]
    pub watermark: Option<Timestamp>,
}

/// A way by which one source or state feeds another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct GraphEdge {
    /// A source or a state. One of another job is `JOB/STATE`.
    pub from: String,
    /// A state, or for a lookup its source.
    pub to: String,
    /// `events`, `rows`, `join` or `lookup`.
    #[serde(rename = "type")]
    pub kind: String,
    /// How many records or changes it has carried. For a lookup, the records of its source.
    pub count: u64,
    /// The same in a second, over the last few seconds.
    pub per_second: f64,
    /// The changes that are waiting.
    pub pending_bytes: u64,
    /// For about how long they, or a source's records, have been.
    pub lag_ms: u64,
}
