//! A schema as version 1 has it: with one source, without `since`, and with each state's kind and window
//! as text.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use super::source::Place;
use super::timing::Version1Timing;
use super::{Feed, Formula, Kind, Revision, Schema, SourceSchema, StateId, StateSchema};
use crate::time::Bounds;

#[derive(Deserialize)]
pub struct Version1Schema {
    revision: Revision,
    states: Vec<Version1State>,
    next_id: StateId,
    fields: Vec<Option<String>>,
    time: Option<String>,
    time_since: Revision,
    source: Place,
    marks_since: Revision,
    source_since: Revision,
}

#[derive(Deserialize)]
struct Version1State {
    id: StateId,
    name: String,
    #[serde(deserialize_with = "kind_from_text")]
    kind: Kind,
    formula: Option<Formula>,
    ignore_case: bool,
    #[serde(deserialize_with = "Bounds::deserialize_version_1")]
    window: Option<Bounds>,
    follows_time: bool,
    timing: Version1Timing,
    timers_since: Revision,
}

fn kind_from_text<'d, D: Deserializer<'d>>(from: D) -> Result<Kind, D::Error> {
    Kind::deserialize(String::deserialize(from)?.into_deserializer())
}

impl From<Version1Schema> for Schema {
    fn from(old: Version1Schema) -> Self {
        let states = old.states.into_iter().map(|old| StateSchema {
            id: old.id,
            name: old.name,
            kind: old.kind,
            feed: Feed::Sources(vec![String::new()]),
            formula: old.formula,
            ignore_case: old.ignore_case,
            window: old.window,
            follows_time: old.follows_time,
            timing: old.timing.into(),
            timers_since: old.timers_since,
            since: None,
            columns: None,
        });
        let Version1Schema {
            revision,
            next_id,
            fields,
            time,
            time_since,
            source: place,
            marks_since,
            source_since: place_since,
            ..
        } = old;
        let source = SourceSchema {
            fields,
            time,
            time_since,
            place,
            marks_since,
            place_since,
            ..SourceSchema::default()
        };
        Self {
            revision,
            states: states.collect(),
            next_id,
            sources: vec![source],
            ..Self::default()
        }
    }
}
