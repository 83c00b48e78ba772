//! An entry as JSON, the same wherever it is shown.

use qstate_proto::wire::{Content, Entry, Merged, Window};
use qstate_proto::{Position, Timestamp};
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::time::{self, Millis};

pub struct EntryJson<'a> {
    state: Option<&'a str>,
    key: &'a str,
    entry: &'a Entry,
    /// The name of each merged value, if they are to be shown by name.
    spans: &'a [String],
    reading: Option<(Position, Option<Timestamp>)>,
}

impl<'a> EntryJson<'a> {
    pub fn new(key: &'a str, entry: &'a Entry) -> Self {
        Self { state: None, key, entry, spans: &[], reading: None }
    }

    pub fn in_state(self, state: &'a str) -> Self {
        Self { state: Some(state), ..self }
    }

    pub fn with_spans(self, spans: &'a [String]) -> Self {
        Self { spans, ..self }
    }

    pub fn read_at(self, position: Position, watermark: Option<Millis>) -> Self {
        Self { reading: Some((position, watermark.map(time::timestamp))), ..self }
    }
}

/// JSON text, which is put in as it is.
struct Raw<'a>(&'a str);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

#[derive(Serialize)]
struct WindowJson<'a> {
    start: Timestamp,
    end: Timestamp,
    value: Raw<'a>,
    complete: bool,
    r#final: bool,
}

impl<'a> WindowJson<'a> {
    fn new(window: &'a Window) -> Self {
        let [start, end] = [window.start, window.end].map(time::timestamp);
        Self {
            start,
            end,
            value: Raw(&window.value),
            complete: window.is_complete,
            r#final: window.is_final,
        }
    }
}

struct Spans<'a>(&'a [String], &'a [Merged]);

impl Serialize for Spans<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1.iter().map(|merged| Raw(&merged.value))))
    }
}

impl Serialize for EntryJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        if let Some(state) = self.state {
            object.serialize_entry("state", state)?;
        }
        object.serialize_entry("key", self.key)?;
        match &self.entry.content {
            Content::Value(value) => object.serialize_entry("value", &Raw(value))?,
            Content::Windows { windows, more } => {
                object.serialize_entry(
                    "windows",
                    &windows.iter().map(WindowJson::new).collect::<Vec<_>>(),
                )?;
                if *more {
                    object.serialize_entry("more", more)?;
                }
            }
            Content::Merged(merged) if !self.spans.is_empty() => {
                object.serialize_entry("values", &Spans(self.spans, merged))?
            }
            Content::Merged(merged) => {
                for Merged { covers, value } in merged {
                    let (start, end) = covers.unzip();
                    object.serialize_entry("start", &start.map(time::timestamp))?;
                    object.serialize_entry("end", &end.map(time::timestamp))?;
                    object.serialize_entry("value", &Raw(value))?;
                }
            }
        }
        object.serialize_entry("updated_at", &time::timestamp(self.entry.updated_at))?;
        if let Some((position, watermark)) = &self.reading {
            object.serialize_entry("position", position)?;
            object.serialize_entry("watermark", watermark)?;
        }
        object.end()
    }
}
