//! Reads of keys that the caller cannot name: scans and top-N.

use std::sync::Arc;

use futures_util::stream::{self, Stream};
use qstate_proto::report::JobStatus;
use qstate_proto::wire::{self, Content, ReadTarget, Response, WindowQuery};
use qstate_proto::{ErrorCode, Position, Timestamp};

use super::content::timestamp;
use super::{Entry, Stamp, State, View};
use crate::Error;
use crate::routes::Route;

/// The most that a node gives of one key at once.
const MAX_WINDOWS: u32 = 10_000;

/// Which keys to read, in bytewise order. A key must meet every condition.
///
/// ```
/// use qstate_client::Scan;
///
/// let late_routes = Scan::all().prefix("JFK-").from("JFK-M").limit(500);
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct Scan(wire::Scan);

impl Scan {
    /// Every key.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only the keys that start with `prefix`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self(wire::Scan { prefix: prefix.into(), ..self.0 })
    }

    /// Only `key` and those after it.
    pub fn from(self, key: impl Into<String>) -> Self {
        Self(wire::Scan { from_key: key.into(), ..self.0 })
    }

    /// Only the keys before `key`.
    pub fn to(self, key: impl Into<String>) -> Self {
        Self(wire::Scan { to_key: Some(key.into()), ..self.0 })
    }

    /// How many entries a page has at most: by default 100, and up to 10,000.
    pub fn limit(self, entries: u32) -> Self {
        Self(wire::Scan { limit: Some(entries), ..self.0 })
    }

    /// Goes on after the page whose [`next`](Page::next) this is.
    pub fn cursor(self, next: impl Into<String>) -> Self {
        Self(wire::Scan { cursor: Some(next.into()), ..self.0 })
    }
}

/// Which keys to rank, and how. Ties are in key order, and nulls come last.
///
/// ```
/// use qstate_client::Top;
///
/// let worst_delays = Top::greatest(10).by("delay").prefix("JFK-");
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Top(wire::Top);

impl Top {
    /// The `n` keys with the greatest values, greatest first. `n` may be up to 10,000.
    pub fn greatest(n: u32) -> Self {
        Self(wire::Top { n: Some(n), ..wire::Top::default() })
    }

    /// The `n` keys with the least values, least first.
    pub fn least(n: u32) -> Self {
        Self(wire::Top { is_ascending: true, ..Self::greatest(n).0 })
    }

    /// The field to rank by, if values are objects.
    pub fn by(self, field: impl Into<String>) -> Self {
        Self(wire::Top { by: Some(field.into()), ..self.0 })
    }

    /// Ranks only the keys that start with `prefix`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self(wire::Top { prefix: prefix.into(), ..self.0 })
    }
}

/// The answer to a scan or a top-N. Each entry is whole, but together they are no snapshot.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Page<T> {
    /// The entries. A page of large values may be short without being the last.
    pub entries: Vec<Entry<T>>,
    /// The [`cursor`](Scan::cursor) of the next page, if there is one. It holds nothing on the node.
    pub next: Option<String>,
    /// The page shows nothing from the job's log past this point.
    pub position: Option<Position>,
    /// The event time up to which the job took its input to be complete.
    pub watermark: Option<Timestamp>,
    /// A merge reaches back before what the state retains, or before the state began. So a key may be
    /// missing, too.
    pub is_partial: bool,
    /// It is there if the job has failed or is cancelled, so that the values are not kept up to date.
    pub job_status: Option<JobStatus>,
}

impl<T> State<T> {
    /// One page of entries, in key order.
    pub async fn scan(&self, scan: Scan) -> Result<Page<T>, Error> {
        let (stamp, page) = self.view.scan(&scan).await?;
        self.typed_page(stamp, page)
    }

    /// Every entry, in key order. A key that exists all along comes exactly once. It has all of its
    /// windows that are in the view's range, unless that has a [`newest`](crate::WindowRange::newest).
    ///
    /// Pages are fetched as the stream is polled, each with its own deadline, and
    /// [`limit`](Scan::limit) is their size. An error ends the stream.
    pub fn scan_all(
        &self,
        scan: Scan,
    ) -> impl Stream<Item = Result<Entry<T>, Error>> + Unpin + use<T> {
        let start =
            (self.clone(), Vec::<(String, wire::Entry, Stamp)>::new().into_iter(), Some(scan));
        Box::pin(stream::try_unfold(start, |(state, mut entries, mut rest)| async move {
            loop {
                if let Some((key, mut entry, mut stamp)) = entries.next() {
                    state.view.add_older_windows(&key, &mut entry, &mut stamp).await?;
                    return Ok(Some((state.typed(key, entry, stamp)?, (state, entries, rest))));
                }
                let Some(scan) = rest else { return Ok(None) };
                let (stamp, page) = state.view.scan(&scan).await?;
                rest = page.next.map(|next| scan.cursor(next));
                let stamped = page.entries.into_iter().map(|(key, entry)| (key, entry, stamp));
                entries = Vec::from_iter(stamped).into_iter();
            }
        }))
    }

    /// The entries with the greatest or least values, as one page. The node reads every key that
    /// is ranked, so a large state may need a longer [`timeout`](crate::Builder::timeout).
    pub async fn top(&self, top: Top) -> Result<Page<T>, Error> {
        let (stamp, page) = self.view.page(ReadTarget::Top(top.0)).await?;
        self.typed_page(stamp, page)
    }

    fn typed_page(&self, stamp: Stamp, page: wire::Page) -> Result<Page<T>, Error> {
        let entries = page.entries.into_iter().map(|(key, entry)| self.typed(key, entry, stamp));
        Ok(Page {
            entries: entries.collect::<Result<_, _>>()?,
            next: page.next,
            position: stamp.position,
            watermark: stamp.watermark.map(timestamp).transpose()?,
            is_partial: stamp.remarks.partial_before.is_some(),
            job_status: stamp.remarks.job_status,
        })
    }
}

impl View {
    async fn scan(&self, scan: &Scan) -> Result<(Stamp, wire::Page), Error> {
        let (stamp, page) = self.page(ReadTarget::Scan(scan.0.clone())).await?;
        if page.next.is_some() && page.next == scan.0.cursor {
            return Err(Error::bad_answer("the next page is this page"));
        }
        Ok((stamp, page))
    }

    async fn page(&self, target: ReadTarget) -> Result<(Stamp, wire::Page), Error> {
        let target = &target;
        let attempt = |route: Arc<Route>| async move {
            let (nodes, request) = (&self.reader.core.nodes, self.request(&route, target.clone())?);
            let answer = tokio::select! {
                biased;
                answer = nodes.ask_any(&request) => answer,
                silent = nodes.until_another_is_quicker(), if self.accepts_stale => Err(silent),
            };
            match answer?.0 {
                Response::Page(page) => {
                    Ok((Stamp::note(&page.freshness, &route, &self.reader), page))
                }
                _ => Err(Error::wrong_answer()),
            }
        };
        self.reader.retrying(attempt).await
    }

    /// Fetches the windows that a node's default limit left out of `entry`.
    async fn add_older_windows(
        &self,
        key: &str,
        entry: &mut wire::Entry,
        stamp: &mut Stamp,
    ) -> Result<(), Error> {
        let from = match self.windows()? {
            None => None,
            Some(WindowQuery::List { from, limit: None, .. }) => *from,
            Some(_) => return Ok(()),
        };
        let Content::Windows { windows, more } = &mut entry.content else { return Ok(()) };
        let mut limit = MAX_WINDOWS;
        while *more {
            let to = windows.first().ok_or_else(Error::wrong_answer)?.start;
            let older = WindowQuery::List { from, to: Some(to), limit: Some(limit) };
            let view = Self { windows: Ok(Some(older)), ..self.clone() };
            let found = match view.read_one(key).await {
                Err(error) if error.code() == Some(ErrorCode::TooLarge) && limit > 1 => {
                    limit = limit.div_ceil(4);
                    continue;
                }
                found => found?,
            };
            *more = false;
            // The key may have gone meanwhile, and its older windows with it.
            let Some((found, later)) = found else { break };
            match found.content {
                Content::Windows { windows: older, more: has_more }
                    if older.iter().all(|window| window.start < to) =>
                {
                    *more = has_more && !older.is_empty();
                    windows.splice(..0, older);
                }
                _ => return Err(Error::wrong_answer()),
            }
            let both = stamp.position.into_iter().chain(later.position);
            stamp.position = both.max_by_key(|position| position.sequence());
        }
        Ok(())
    }
}
