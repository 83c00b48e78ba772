//! The views of a windowed state.

use std::time::Duration;

use qstate_proto::Timestamp;
use qstate_proto::wire::{self, WindowQuery};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::content::{self, Decode};
use super::{State, View};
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
    /// Without it, [`State::scan_all`] gives them all.
    pub fn newest(self, windows: u32) -> Self {
        Self { newest: Some(windows), ..self }
    }

    fn bounds_ms(self) -> [Option<i64>; 2] {
        [self.from, self.to].map(|bound| bound.map(next_millisecond))
    }
}

/// Windows start on whole milliseconds, so rounding a bound up selects the same ones.
fn next_millisecond(time: Timestamp) -> i64 {
    time.as_millisecond() + i64::from(time.subsec_nanosecond() % 1_000_000 > 0)
}

/// The time that a view is about. Each read works it out anew.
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

impl At {
    fn to_wire(self) -> wire::At {
        match self {
            Self::Now => wire::At::Default,
            Self::Latest => wire::At::Latest,
            Self::Time(time) => wire::At::Time(time.as_millisecond()),
        }
    }
}

/// Windows of one key.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Windows<T> {
    /// The windows that hold an event, oldest first.
    pub windows: Vec<Window<T>>,
    /// Whether older windows of the range were left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more: bool,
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

/// One value for several windows of one key.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Merged<T> {
    /// The start of the time that the value covers. `None` for a merge that found no window.
    pub start: Option<Timestamp>,
    /// The end of that time.
    pub end: Option<Timestamp>,
    /// The value of all the windows' events. With none, counts are 0 and other aggregates null.
    pub value: T,
    /// Whether it reaches back before what the state retains, or before the state began, so that it
    /// may lack events.
    #[serde(rename = "partial", skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
}

/// The views of a windowed state, where `T` is the type of one window's value. Making a view asks
/// nothing, and a state without windows refuses its reads.
///
/// ```no_run
/// # use std::time::Duration;
/// # use qstate_client::{At, QueryableStateClient, Top};
/// # async fn example(client: QueryableStateClient) -> Result<(), qstate_client::Error> {
/// let payments = client.state::<u64>("cards", "perMinute");
/// let last_hour = payments.last(Duration::from_hours(1), At::Now);
/// let of_one_card = last_hour.get("4711").await?;
/// let busiest_cards = last_hour.top(Top::greatest(10)).await?;
/// # Ok(())
/// # }
/// ```
impl<T: DeserializeOwned> State<T> {
    /// Each key's newest windows in `range`, open ones too.
    pub fn windows(&self, range: WindowRange) -> State<Windows<T>> {
        let [from, to] = range.bounds_ms();
        self.viewed(Ok(WindowQuery::List { from, to, limit: range.newest }), content::windows)
    }

    /// Each key's window that holds `at`, if it has one. Of several, it is the first to end.
    pub fn window_at(&self, at: At) -> State<Option<Window<T>>> {
        self.viewed(Ok(WindowQuery::Holding { at: at.to_wire() }), content::one_window)
    }

    /// One value for all of a key's tumbling windows in `range`, however many there are. With a
    /// [`newest`](WindowRange::newest) in the range, reads give an error.
    pub fn merged(&self, range: WindowRange) -> State<Merged<T>> {
        let [from, to] = range.bounds_ms();
        let misuse = "a merge takes every window of its range, so it cannot have a `newest`";
        let query = match range.newest {
            None => Ok(WindowQuery::Merge { from, to }),
            Some(_) => Err(Error::new(ErrorKind::Input, misuse)),
        };
        self.viewed(query, content::one_merge)
    }

    /// One value for a key's tumbling windows that overlap the `span` up to `at`. A span that is
    /// longer than the state's `retain` is refused.
    pub fn last(&self, span: Duration, at: At) -> State<Merged<T>> {
        self.viewed(trailing(&[span], at), content::one_merge)
    }

    /// Like [`last`](Self::last) for each of `spans`, in their order and at one position.
    pub fn spans(&self, spans: &[Duration], at: At) -> State<Vec<Merged<T>>> {
        self.viewed(trailing(spans, at), content::merges)
    }

    /// A key's tumbling windows that start from `from` and before `to`, merged into one for each
    /// `step`, as a chart wants them. Steps without an event are there too.
    pub fn steps(&self, from: Timestamp, to: Timestamp, step: Duration) -> State<Windows<T>> {
        let query = milliseconds(&step).map(|step| WindowQuery::Steps {
            from: next_millisecond(from),
            to: next_millisecond(to),
            step,
        });
        self.viewed(query, content::windows)
    }

    /// For a state without windows: its decayed aggregates as they are at `at`.
    pub fn decayed_to(&self, at: At) -> State<T> {
        self.viewed(Ok(WindowQuery::Holding { at: at.to_wire() }), content::plain)
    }

    fn viewed<U>(&self, query: Result<WindowQuery, Error>, decode: Decode<U>) -> State<U> {
        State { view: View { windows: query.map(Some), ..self.view.clone() }, decode }
    }
}

fn milliseconds(span: &Duration) -> Result<i64, Error> {
    i64::try_from(span.as_nanos().div_ceil(1_000_000))
        .map_err(|_| Error::new(ErrorKind::Input, format!("a span of {span:?} is too long")))
}

fn trailing(spans: &[Duration], at: At) -> Result<WindowQuery, Error> {
    let spans = spans.iter().map(milliseconds).collect::<Result<_, _>>()?;
    Ok(WindowQuery::Trailing { spans, at: at.to_wire() })
}
