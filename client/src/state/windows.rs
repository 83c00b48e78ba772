//! Typed reads of a windowed state.

use std::time::Duration;

use qstate_proto::wire::{self, Content, WindowQuery};
use qstate_proto::{Position, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Entry, State, timestamp};
use crate::{Error, ErrorKind};

/// Which of a key's windows to read, by their start.
///
/// ```
/// use qstate_client::WindowRange;
///
/// let march = WindowRange::all()
///     .from("2013-03-01T00:00:00Z".parse()?)
///     .to("2013-04-01T00:00:00Z".parse()?);
/// let its_last_week = march.newest(7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct WindowRange {
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    newest: Option<u32>,
}

impl WindowRange {
    /// Every window.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only the windows that start at `time` or later.
    pub fn from(self, time: Timestamp) -> Self {
        Self { from: Some(time), ..self }
    }

    /// Only the windows that start before `time`.
    pub fn to(self, time: Timestamp) -> Self {
        Self { to: Some(time), ..self }
    }

    /// How many windows [`State::windows`] gives at most: by default 100, and up to 10,000.
    pub fn newest(self, windows: u32) -> Self {
        Self { newest: Some(windows), ..self }
    }

    /// Windows start on whole milliseconds, so rounding both bounds up selects the same ones.
    fn bounds_ms(self) -> [Option<i64>; 2] {
        [self.from, self.to].map(|bound| {
            bound.map(|time| {
                time.as_millisecond() + i64::from(time.subsec_nanosecond() % 1_000_000 > 0)
            })
        })
    }
}

/// Where a trailing read ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum At {
    /// Now by the node's clock, or [`Latest`](Self::Latest) once the job has finished.
    #[default]
    Now,
    /// The job's newest event time.
    Latest,
    /// This time.
    Time(Timestamp),
}

/// Windows of one key. It serializes to the same JSON as the HTTP API's entry.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Windows<T> {
    /// The key as the state stores it: in lower case, if the state ignores case.
    pub key: String,
    /// The windows that hold an event, oldest first.
    pub windows: Vec<Window<T>>,
    /// Whether older windows of the range were left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more: bool,
    /// When the key's newest event arrived.
    pub updated_at: Timestamp,
    /// The point in the job's log as of which the windows were read.
    pub position: Position,
    /// The event time up to which the job took its input to be complete.
    pub watermark: Option<Timestamp>,
}

/// One window of one key.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Window<T> {
    /// The first moment in the window.
    pub start: Timestamp,
    /// The first moment after it.
    pub end: Timestamp,
    /// The value of its events so far.
    pub value: T,
    /// Whether the watermark has reached its end. A late event may still change it.
    #[serde(rename = "complete")]
    pub is_complete: bool,
    /// Whether no event can change it any more.
    #[serde(rename = "final")]
    pub is_final: bool,
}

/// One value for several windows of one key. It serializes to the same JSON as the HTTP API's.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Merged<T> {
    /// The key as the state stores it: in lower case, if the state ignores case.
    pub key: String,
    /// The start of the time that the value covers. `None` for a merge that found no window.
    pub start: Option<Timestamp>,
    /// The end of that time.
    pub end: Option<Timestamp>,
    /// The value of all the windows' events. With none, counts are 0 and other aggregates null.
    pub value: T,
    /// When the key's newest event arrived.
    pub updated_at: Timestamp,
    /// The point in the job's log as of which the value was read.
    pub position: Position,
    /// The event time up to which the job took its input to be complete.
    pub watermark: Option<Timestamp>,
}

/// One key's values over several trailing spans, all read at one position.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Spans<T> {
    /// The key as the state stores it: in lower case, if the state ignores case.
    pub key: String,
    /// A value for each span, in the order that they were asked for.
    pub values: Vec<T>,
    /// When the key's newest event arrived.
    pub updated_at: Timestamp,
    /// The point in the job's log as of which the values were read.
    pub position: Position,
    /// The event time up to which the job took its input to be complete.
    pub watermark: Option<Timestamp>,
}

/// Reads of a windowed state. Each gives `None` for an unknown key, and is refused by a state
/// without windows.
impl<T: DeserializeOwned> State<T> {
    /// The newest windows of `key` in `range`, open ones too.
    pub async fn windows(
        &self,
        key: impl AsRef<str>,
        range: WindowRange,
    ) -> Result<Option<Windows<T>>, Error> {
        let [from, to] = range.bounds_ms();
        let query = WindowQuery::List { from, to, limit: range.newest };
        let Some(entry) = self.raw_entry(key.as_ref(), Some(query)).await? else { return Ok(None) };
        let Entry {
            key,
            value: Content::Windows { windows, more },
            updated_at,
            position,
            watermark,
        } = entry
        else {
            return Err(self.misfit(&entry.value));
        };
        let decode = |window: wire::Window| {
            Ok(Window {
                start: timestamp(window.start)?,
                end: timestamp(window.end)?,
                value: self.decode(&key, &window.value)?,
                is_complete: window.is_complete,
                is_final: window.is_final,
            })
        };
        let windows = windows.into_iter().map(decode).collect::<Result<_, Error>>()?;
        Ok(Some(Windows { key, windows, more, updated_at, position, watermark }))
    }

    /// One value for all the tumbling windows of `key` in `range`, however many there are. A range
    /// with a [`newest`](WindowRange::newest) is an error.
    pub async fn merged(
        &self,
        key: impl AsRef<str>,
        range: WindowRange,
    ) -> Result<Option<Merged<T>>, Error> {
        if range.newest.is_some() {
            let message = "a merge takes every window of its range, so it cannot have a `newest`";
            return Err(Error::new(ErrorKind::Input, message));
        }
        let [from, to] = range.bounds_ms();
        self.one_merge(key.as_ref(), WindowQuery::Merge { from, to }).await
    }

    /// One value for the tumbling windows of `key` that overlap the `span` up to `at`.
    pub async fn last(
        &self,
        key: impl AsRef<str>,
        span: Duration,
        at: At,
    ) -> Result<Option<Merged<T>>, Error> {
        self.one_merge(key.as_ref(), trailing(&[span], at)?).await
    }

    /// Like [`last`](Self::last) for each of `spans`, in one request and at one position.
    pub async fn spans(
        &self,
        key: impl AsRef<str>,
        spans: &[Duration],
        at: At,
    ) -> Result<Option<Spans<T>>, Error> {
        let query = trailing(spans, at)?;
        let Some(entry) = self.raw_entry(key.as_ref(), Some(query)).await? else { return Ok(None) };
        let Entry { key, value, updated_at, position, watermark } = entry;
        let merges = self.merges(&value, spans.len())?.iter();
        let values =
            merges.map(|merge| self.decode(&key, &merge.value)).collect::<Result<_, _>>()?;
        Ok(Some(Spans { key, values, updated_at, position, watermark }))
    }

    async fn one_merge(&self, key: &str, query: WindowQuery) -> Result<Option<Merged<T>>, Error> {
        let Some(entry) = self.raw_entry(key, Some(query)).await? else { return Ok(None) };
        let Entry { key, value, updated_at, position, watermark } = entry;
        let merge = &self.merges(&value, 1)?[0];
        let (start, end) = merge.covers.unzip();
        let (start, end) = (start.map(timestamp).transpose()?, end.map(timestamp).transpose()?);
        let value = self.decode(&key, &merge.value)?;
        Ok(Some(Merged { key, start, end, value, updated_at, position, watermark }))
    }

    fn merges<'a>(&self, content: &'a Content, asked: usize) -> Result<&'a [wire::Merged], Error> {
        match content {
            Content::Merged(merges) if merges.len() == asked => Ok(merges),
            other => Err(self.misfit(other)),
        }
    }

    /// Why `content` is no answer to a read of windows.
    fn misfit(&self, content: &Content) -> Error {
        let Content::Value(_) = content else { return Error::wrong_answer() };
        let state = &self.reader.name.state;
        let message = format!("state '{state}' has no windows; read it with `get` or `entry`");
        Error::new(ErrorKind::WrongType, message)
    }
}

fn trailing(spans: &[Duration], at: At) -> Result<WindowQuery, Error> {
    let milliseconds = |span: &Duration| {
        i64::try_from(span.as_nanos().div_ceil(1_000_000))
            .map_err(|_| Error::new(ErrorKind::Input, format!("a span of {span:?} is too long")))
    };
    let at = match at {
        At::Now => wire::At::Default,
        At::Latest => wire::At::Latest,
        At::Time(time) => wire::At::Time(time.as_millisecond()),
    };
    Ok(WindowQuery::Trailing {
        spans: spans.iter().map(milliseconds).collect::<Result<_, _>>()?,
        at,
    })
}
