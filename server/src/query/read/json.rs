//! An entry as JSON, the same wherever it is shown.

use std::collections::BTreeMap;

use qstate_proto::report::JobStatus;
use qstate_proto::schema::Time;
use qstate_proto::wire::{Content, Entry, Merged, Remarks, Window};
use qstate_proto::{Position, Timestamp, Value};
use schemars::JsonSchema;
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::time::{self, Millis};

/// What a state holds for one key. It has one of `value`, `values` and `windows`.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Entry")]
pub struct EntryJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    state: Option<&'a str>,
    key: &'a str,
    /// Where the merged windows start, or null if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    start: Option<Option<Timestamp>>,
    /// Where they end.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    end: Option<Option<Timestamp>>,
    /// Any JSON: the key's value, or that of its merged windows.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Value")]
    value: Option<Raw<'a>>,
    /// The merged value of each of `spans`.
    #[serde(skip_serializing_if = "Spans::are_not_named")]
    #[schemars(with = "BTreeMap<String, Value>")]
    values: Spans<'a>,
    /// The time that each of those covers.
    #[serde(skip_serializing_if = "Spans::are_not_named", serialize_with = "Spans::ranges")]
    #[schemars(with = "BTreeMap<String, RangeJson>")]
    ranges: Spans<'a>,
    /// A merge reaches back before what is retained, or before the state began.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
    /// Oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Vec<WindowJson>")]
    windows: Option<Vec<WindowJson<'a>>>,
    /// Whether older windows were left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    more: bool,
    /// When the key's newest event arrived.
    #[schemars(with = "Time")]
    updated_at: Timestamp,
    /// An entry in a list has none, since the list has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Position")]
    position: Option<Position>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    watermark: Option<Option<Timestamp>>,
    /// It is from a standby, which may be behind.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stale: bool,
    /// The job has failed or is cancelled, so the entry is not kept up to date. An entry in a list
    /// has none, since the list has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "JobStatus")]
    job_status: Option<JobStatus>,
}

impl<'a> EntryJson<'a> {
    pub fn new(key: &'a str, entry: &'a Entry) -> Self {
        let mut json =
            Self { key, updated_at: time::timestamp(entry.updated_at), ..Self::default() };
        match &entry.content {
            Content::Value(value) => json.value = Some(Raw(value)),
            Content::Windows { windows, more } => {
                (json.windows, json.more) =
                    (Some(windows.iter().map(WindowJson::new).collect()), *more);
            }
            Content::Merged(merged) => {
                json.values.merged = merged;
                if let Some(Merged { covers, value }) = merged.first() {
                    let (start, end) = covers.unzip();
                    [json.start, json.end] =
                        [start, end].map(|edge| Some(edge.map(time::timestamp)));
                    json.value = Some(Raw(value));
                }
            }
        }
        json
    }

    pub fn in_state(self, state: &'a str) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Shows the merged values by these names, if there are any.
    pub fn with_spans(mut self, names: &'a [String]) -> Self {
        self.values.names = names;
        self.ranges = self.values;
        if !self.values.are_not_named() {
            (self.start, self.end, self.value) = (None, None, None);
        }
        self
    }

    pub fn stale(self, stale: bool) -> Self {
        Self { stale, ..self }
    }

    pub fn partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// For an entry that stands alone.
    pub fn remarked(self, remarks: Remarks) -> Self {
        Self { job_status: remarks.job_status, ..self.partial(remarks.partial_before.is_some()) }
    }

    pub fn read_at(self, position: Position, watermark: Option<Millis>) -> Self {
        Self { position: Some(position), watermark: Some(watermark.map(time::timestamp)), ..self }
    }
}

/// JSON text, which is put in as it is.
struct Raw<'a>(&'a str);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Window")]
struct WindowJson<'a> {
    #[schemars(with = "Time")]
    start: Timestamp,
    #[schemars(with = "Time")]
    end: Timestamp,
    /// Any JSON.
    #[schemars(with = "Value")]
    value: Raw<'a>,
    /// Whether the watermark has reached its end.
    complete: bool,
    /// Whether no event can change it any more.
    r#final: bool,
}

impl<'a> WindowJson<'a> {
    fn new(window: &'a Window) -> Self {
        let [start, end] = [window.start, window.end].map(time::timestamp);
        let value = Raw(&window.value);
        Self { start, end, value, complete: window.is_complete, r#final: window.is_final }
    }
}

#[derive(Clone, Copy, Default)]
struct Spans<'a> {
    names: &'a [String],
    merged: &'a [Merged],
}

impl Spans<'_> {
    fn are_not_named(&self) -> bool {
        self.names.is_empty() || self.merged.is_empty()
    }

    fn ranges<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let range =
            |(start, end)| RangeJson { start: time::timestamp(start), end: time::timestamp(end) };
        let ranges = self.merged.iter().map(|merged| merged.covers.map(range));
        serializer.collect_map(self.names.iter().zip(ranges))
    }
}

impl Serialize for Spans<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.names.iter().zip(self.merged.iter().map(|it| Raw(&it.value))))
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Range")]
struct RangeJson {
    #[schemars(with = "Time")]
    start: Timestamp,
    #[schemars(with = "Time")]
    end: Timestamp,
}
