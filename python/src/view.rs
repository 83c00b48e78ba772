//! What a read asks of a state, and how its entries are written.

use std::time::Duration;

use qstate_client::{
    At, Content, Entry, Position, QueryableStateClient, State, Timestamp, WindowRange,
};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

/// A value as the node spelt it, so that no decimal is rounded.
pub type Json = Box<RawValue>;

#[derive(Deserialize)]
pub struct View {
    job: String,
    state: String,
    #[serde(flatten)]
    options: Options,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    after: Option<Position>,
    stale: bool,
    fields: Vec<String>,
    at: Option<When>,
    /// In milliseconds, like `step`.
    spans: Vec<u64>,
    step: Option<u64>,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    windows: Option<u32>,
    merge: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum When {
    Now,
    Latest,
    #[serde(untagged)]
    Time(Timestamp),
}

impl View {
    pub fn of(&self, client: &QueryableStateClient) -> State<Content<Json>> {
        let Options { after, stale, fields, at, spans, step, start, end, windows, merge } =
            &self.options;
        let mut state = client.state::<Json>(&self.job, &self.state);
        state = after.iter().fold(state, |state, it| state.after(*it));
        state = if *stale { state.stale() } else { state };
        state = if fields.is_empty() { state } else { state.fields(fields) };
        let mut range = start.iter().fold(WindowRange::all(), |range, it| range.from(*it));
        range = end.iter().fold(range, |range, it| range.to(*it));
        range = windows.iter().fold(range, |range, it| range.newest(*it));
        let at = at.map(|at| match at {
            When::Now => At::Now,
            When::Latest => At::Latest,
            When::Time(time) => At::Time(time),
        });
        let spans = Vec::from_iter(spans.iter().copied().map(Duration::from_millis));
        match (step.zip(start.zip(*end)), at) {
            _ if !spans.is_empty() => state.spans(&spans, at.unwrap_or_default()).any_shape(),
            (Some((step, (start, end))), _) => {
                state.steps(start, end, Duration::from_millis(step)).any_shape()
            }
            _ if *merge => state.merged(range).any_shape(),
            (_, Some(at)) => state.window_at(at).any_shape(),
            _ if start.or(*end).is_some() || windows.is_some() => state.windows(range).any_shape(),
            _ => state.any_shape(),
        }
    }
}

pub struct Shown(pub Entry<Content<Json>>);

impl Serialize for Shown {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (entry, mut map) = (&self.0, serializer.serialize_map(None)?);
        map.serialize_entry("key", &entry.key)?;
        map.serialize_entry("updated_at", &entry.updated_at.as_millisecond())?;
        map.serialize_entry("position", &entry.position)?;
        map.serialize_entry("watermark", &entry.watermark.map(Timestamp::as_millisecond))?;
        map.serialize_entry("stale", &entry.stale)?;
        match &entry.value {
            Content::Value(value) => map.serialize_entry("value", value)?,
            Content::Windows(windows) => map.serialize_entry("listed", windows)?,
            Content::Merged(merges) => map.serialize_entry("merges", merges)?,
        }
        map.end()
    }
}
