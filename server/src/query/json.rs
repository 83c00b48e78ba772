//! An entry as JSON, the same wherever it is shown.

use qstate_proto::wire::{Content, Entry};
use qstate_proto::{Position, Timestamp};
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::time::{self, Millis};

pub struct EntryJson<'a> {
    state: Option<&'a str>,
    key: &'a str,
    entry: &'a Entry,
    reading: Option<(Position, Option<Timestamp>)>,
}

impl<'a> EntryJson<'a> {
    pub fn new(key: &'a str, entry: &'a Entry) -> Self {
        Self { state: None, key, entry, reading: None }
    }

    pub fn in_state(self, state: &'a str) -> Self {
        Self { state: Some(state), ..self }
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

impl Serialize for EntryJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        if let Some(state) = self.state {
            object.serialize_entry("state", state)?;
        }
        object.serialize_entry("key", self.key)?;
        let Content::Value(value) = &self.entry.content;
        object.serialize_entry("value", &Raw(value))?;
        object.serialize_entry("updated_at", &time::timestamp(self.entry.updated_at))?;
        if let Some((position, watermark)) = &self.reading {
            object.serialize_entry("position", position)?;
            object.serialize_entry("watermark", watermark)?;
        }
        object.end()
    }
}
