//! What a read found, as JSON and for people.

use qstate_client::{
    Entry, Error, ErrorKind, Merged, Position, Spans, State, Timestamp, Window, WindowRange,
    Windows,
};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::output::{escape, note, to_json};
use crate::read::{Read, Span};
use crate::table::Align::Left;
use crate::table::Table;

/// Values stay the text that the server sent, so no number loses a digit on the way.
type Json = Box<RawValue>;
pub type AnyState = State<Json>;

/// It serializes to the shapes of the HTTP API.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Value(Entry<Json>),
    Windows(Windows<Json>),
    Merged(Merged<Json>),
    Spans(NamedSpans),
}

impl Answer {
    /// `None` for an unknown key.
    pub async fn fetch(state: &AnyState, key: &str, read: &Read) -> Result<Option<Self>, Error> {
        Ok(match *read {
            Read::Plain => match state.entry(key).await {
                // Any value fits `Json`, so what does not is windows.
                Err(error) if error.kind() == ErrorKind::WrongType => {
                    state.windows(key, WindowRange::all()).await?.map(Self::Windows)
                }
                entry => entry?.map(Self::Value),
            },
            Read::Windows(range) => state.windows(key, range).await?.map(Self::Windows),
            Read::Merge(range) => state.merged(key, range).await?.map(Self::Merged),
            Read::Last(span, at) => state.last(key, span, at).await?.map(Self::Merged),
            Read::Spans(ref spans, at) => {
                let lengths: Vec<_> = spans.iter().map(|span| span.length).collect();
                let found = state.spans(key, &lengths, at).await?;
                found.map(|found| Self::Spans(NamedSpans::new(spans, found)))
            }
        })
    }

    /// Whether [`text`](Self::text) is a table, and not one value.
    pub fn is_table(&self) -> bool {
        matches!(self, Self::Windows(_) | Self::Spans(_))
    }

    pub fn text(&self) -> String {
        match self {
            Self::Value(Entry { value, .. }) | Self::Merged(Merged { value, .. }) => to_json(value),
            Self::Windows(found) => {
                let mut table =
                    Table::new(["START", "END", "STATUS", "VALUE"].map(|heading| (heading, Left)));
                for window in &found.windows {
                    table.row([
                        &window.start,
                        &window.end,
                        &status(window),
                        &to_json(&window.value),
                    ]);
                }
                table.to_string()
            }
            Self::Spans(found) => {
                let mut table = Table::new([("LAST", Left), ("VALUE", Left)]);
                for (name, value) in &found.values {
                    table.row([name, &to_json(value)]);
                }
                table.to_string()
            }
        }
    }

    /// Says on stderr what the text leaves out.
    pub fn note_extent(&self) {
        match self {
            Self::Windows(Windows { key, more: true, .. }) => note(format_args!(
                "[info] Key '{}' has older windows; --windows and --to reach them",
                escape(key)
            )),
            Self::Merged(Merged { key, start: Some(start), end: Some(end), .. }) => {
                note(format_args!("[info] Key '{}' is merged from {start} to {end}", escape(key)))
            }
            _ => {}
        }
    }
}

fn status(window: &Window<Json>) -> &'static str {
    match (window.is_complete, window.is_final) {
        (_, true) => "final",
        (true, false) => "complete",
        (false, false) => "open",
    }
}

#[derive(Serialize)]
pub struct NamedSpans {
    key: String,
    #[serde(serialize_with = "as_object")]
    values: Vec<(String, Json)>,
    updated_at: Timestamp,
    position: Position,
    watermark: Option<Timestamp>,
}

impl NamedSpans {
    fn new(asked: &[Span], found: Spans<Json>) -> Self {
        let Spans { key, values, updated_at, position, watermark, .. } = found;
        let values = asked.iter().map(|span| span.name.clone()).zip(values).collect();
        Self { key, values, updated_at, position, watermark }
    }
}

fn as_object<S: Serializer>(pairs: &[(String, Json)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
