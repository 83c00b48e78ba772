//! What a read found, as JSON and for people.

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use qstate_client::{
    Content, Entry, JobStatus, Merged, QueryableStateClient, State, Timestamp, Window, Windows,
};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::outcome::Failure;
use crate::output::{escape, note, to_json};
use crate::read::{Read, Span};
use crate::table::Align::Left;
use crate::table::Table;

pub const PARTIAL: &str =
    "warning: this is partial: it reaches back before what is retained, or before the state began";

/// Values stay the text that the server sent, so no number loses a digit on the way.
pub type Json = Box<RawValue>;

/// A state that is to be read.
pub struct Subject<'a> {
    pub client: &'a QueryableStateClient,
    pub job: &'a str,
    pub name: &'a str,
    pub state: State<Json>,
}

impl Subject<'_> {
    /// With `fields`, the view gives only those of each value.
    pub async fn view(&self, read: Read, fields: &[String]) -> Result<View, Failure> {
        let zone = &if read.needs_zone() { self.zone().await? } else { TimeZone::UTC };
        let whole = &self.state;
        let state = if fields.is_empty() { whole.clone() } else { whole.fields(fields) };
        let (state, spans) = match read {
            Read::Plain => (state.any_shape(), Vec::new()),
            Read::Windows(range) => (state.windows(range.in_zone(zone)?).any_shape(), Vec::new()),
            Read::Holding(at) => (state.window_at(at.in_zone(zone)?).any_shape(), Vec::new()),
            Read::Merge(range) => (state.merged(range.in_zone(zone)?).any_shape(), Vec::new()),
            Read::Steps { from, to, step } => {
                (state.steps(from.in_zone(zone)?, to.in_zone(zone)?, step).any_shape(), Vec::new())
            }
            Read::Last(span, at) => (state.last(span, at.in_zone(zone)?).any_shape(), Vec::new()),
            Read::Spans(spans, at) => {
                let lengths: Vec<_> = spans.iter().map(|span| span.length).collect();
                (state.spans(&lengths, at.in_zone(zone)?).any_shape(), spans)
            }
        };
        Ok(View { state, job: self.job.to_owned(), spans })
    }

    /// The zone of its windows. If it has none or does not exist, the read itself says so.
    async fn zone(&self) -> Result<TimeZone, Failure> {
        let states = self.client.status(self.job).await?.states;
        let zone = states.into_iter().find(|state| state.name == self.name).and_then(|it| it.zone);
        let Some(zone) = zone else { return Ok(TimeZone::UTC) };
        DateTimeParser::new().parse_time_zone_with(&TimeZoneDatabase::bundled(), &zone).map_err(
            |_| {
                Failure::new(format!(
                    "the windows are in the unknown zone '{zone}'; give an offset"
                ))
            },
        )
    }
}

/// A state, and how the user asked to read it.
#[derive(Clone)]
pub struct View {
    pub state: State<Content<Json>>,
    job: String,
    /// Empty unless the values are to be shown by span.
    spans: Vec<Span>,
}

impl View {
    /// Says on stderr if the latest answer was from a job that has stopped.
    pub fn note_job_status(&self) {
        let job = escape(&self.job);
        let what = match self.state.job_status() {
            None => return,
            Some(JobStatus::Failed) => format!("has failed (`qstate status {job}` says why)"),
            Some(status) => format!("is {status}"),
        };
        note(format_args!("warning: job '{job}' {what}, so its state is not kept up to date"));
    }

    pub fn answer(&self, entry: Entry<Content<Json>>) -> Answer<'_> {
        Answer { entry, spans: &self.spans, shows_freshness: true }
    }
}

/// One key's entry. It serializes to the shapes of the HTTP API.
pub struct Answer<'a> {
    entry: Entry<Content<Json>>,
    spans: &'a [Span],
    shows_freshness: bool,
}

impl Answer<'_> {
    /// For an entry of a page, which tells its position and watermark only once.
    pub fn without_freshness(self) -> Self {
        Self { shows_freshness: false, ..self }
    }

    /// Whether [`text`](Self::text) is a table, and not one value.
    pub fn is_table(&self) -> bool {
        !self.headings().is_empty()
    }

    /// The value alone, without its key.
    pub fn text(&self) -> String {
        let mut table = if self.is_table() { self.table_under(None) } else { Table::default() };
        self.rows().into_iter().for_each(|row| table.push(row));
        table.to_string()
    }

    /// An empty table with the headings for [`add_to`](Self::add_to).
    pub fn keyed_table(&self) -> Table {
        self.table_under(Some("KEY"))
    }

    /// Adds rows that each start with the key.
    pub fn add_to(&self, table: &mut Table) {
        let mut rows = self.rows();
        if rows.is_empty() {
            rows.push(vec!["(no window)".to_owned()]);
        }
        for row in rows {
            table.push([self.entry.key.clone()].into_iter().chain(row));
        }
    }

    /// Whether older windows were left out.
    pub fn has_more(&self) -> bool {
        matches!(self.entry.value, Content::Windows(Windows { more: true, .. }))
    }

    pub fn is_partial(&self) -> bool {
        matches!(&self.entry.value, Content::Merged(all) if all.iter().any(|it| it.is_partial))
    }

    /// How many rows [`add_to`](Self::add_to) adds, at least.
    pub fn height(&self) -> usize {
        if let Content::Windows(found) = &self.entry.value { found.windows.len().max(1) } else { 1 }
    }

    /// Says on stderr what the text leaves out.
    pub fn note_extent(&self) {
        let key = escape(&self.entry.key);
        match &self.entry.value {
            Content::Windows(Windows { more: true, .. }) => note(format_args!(
                "[info] Key '{key}' has older windows; --windows and --to reach them"
            )),
            Content::Merged(merges) if self.spans.is_empty() => {
                if let [Merged { start: Some(start), end: Some(end), .. }] = merges[..] {
                    note(format_args!("[info] Key '{key}' is merged from {start} to {end}"));
                }
            }
            Content::Merged(merges) => {
                for (Span { name, .. }, merge) in self.spans.iter().zip(merges) {
                    if let Some((start, end)) = merge.start.zip(merge.end) {
                        note(format_args!("[info] {} covers {start} to {end}", escape(name)));
                    }
                }
            }
            _ => {}
        }
        if self.is_partial() {
            note(PARTIAL);
        }
    }

    fn table_under(&self, first: Option<&str>) -> Table {
        let headings = first.iter().chain(self.headings()).chain(&["VALUE"]);
        Table::new(headings.map(|heading| (*heading, Left)))
    }

    /// Of the columns that come before the value.
    fn headings(&self) -> &'static [&'static str] {
        match self.entry.value {
            Content::Windows(_) => &["START", "END", "STATUS"],
            Content::Merged(_) if !self.spans.is_empty() => &["LAST"],
            Content::Merged(_) | Content::Value(_) => &[],
        }
    }

    fn rows(&self) -> Vec<Vec<String>> {
        match &self.entry.value {
            Content::Value(value) => vec![vec![to_json(value)]],
            Content::Windows(found) => found.windows.iter().map(window_row).collect(),
            Content::Merged(merges) if self.spans.is_empty() => {
                merges.iter().map(|merge| vec![to_json(&merge.value)]).collect()
            }
            Content::Merged(merges) => {
                let rows = ByName(self.spans, merges).pairs();
                rows.map(|(name, value)| vec![name.to_owned(), to_json(value)]).collect()
            }
        }
    }
}

fn window_row(window: &Window<Json>) -> Vec<String> {
    let status = match (window.is_complete, window.is_final) {
        (_, true) => "final",
        (true, false) => "complete",
        (false, false) => "open",
    };
    vec![window.start.to_string(), window.end.to_string(), status.into(), to_json(&window.value)]
}

impl Serialize for Answer<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Entry { key, value, updated_at, position, watermark, stale, job_status, .. } =
            &self.entry;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("key", key)?;
        match value {
            Content::Value(value) => object.serialize_entry("value", value)?,
            Content::Windows(Windows { windows, more, .. }) => {
                object.serialize_entry("windows", windows)?;
                if *more {
                    object.serialize_entry("more", more)?;
                }
            }
            Content::Merged(merges) if self.spans.is_empty() => {
                for Merged { start, end, value, .. } in merges {
                    object.serialize_entry("start", start)?;
                    object.serialize_entry("end", end)?;
                    object.serialize_entry("value", value)?;
                }
            }
            Content::Merged(merges) => {
                object.serialize_entry("values", &ByName(self.spans, merges))?;
                object.serialize_entry("ranges", &Ranges(self.spans, merges))?
            }
        }
        if self.is_partial() {
            object.serialize_entry("partial", &true)?;
        }
        object.serialize_entry("updated_at", updated_at)?;
        if self.shows_freshness {
            object.serialize_entry("position", position)?;
            object.serialize_entry("watermark", watermark)?;
            if *stale {
                object.serialize_entry("stale", stale)?;
            }
            if let Some(job_status) = job_status {
                object.serialize_entry("job_status", job_status)?;
            }
        }
        object.end()
    }
}

#[derive(Clone, Copy)]
struct ByName<'a>(&'a [Span], &'a [Merged<Json>]);

impl<'a> ByName<'a> {
    fn pairs(self) -> impl Iterator<Item = (&'a str, &'a Json)> {
        self.0.iter().zip(self.1).map(|(span, merge)| (span.name.as_str(), &merge.value))
    }
}

impl Serialize for ByName<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.pairs())
    }
}

struct Ranges<'a>(&'a [Span], &'a [Merged<Json>]);

impl Serialize for Ranges<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Range {
            start: Option<Timestamp>,
            end: Option<Timestamp>,
        }
        let ranges = self.1.iter().map(|merge| Range { start: merge.start, end: merge.end });
        serializer.collect_map(self.0.iter().map(|span| &span.name).zip(ranges))
    }
}
