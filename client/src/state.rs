//! Typed reads of one state.

mod combine;
pub(crate) mod content;
pub(crate) mod gather;
mod many;
pub(crate) mod parts;
mod reader;
pub(crate) mod scan;
pub(crate) mod watch;
pub(crate) mod windows;

use std::fmt;
use std::sync::Arc;

use qstate_proto::report::JobStatus;
use qstate_proto::wire::{
    self, Part, ReadTarget, Reading, Remarks, Request, Response, WindowQuery,
};
use qstate_proto::{Position, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::content::{Content, Decode, Origin, timestamp};
use self::reader::Reader;
use crate::client::Core;
use crate::retry::{Retry, retrying};
use crate::routes::{HighestSeen, Route, StateName};
use crate::{Error, QueryableStateClient};

/// One state of one job, whose values are read as `T`. Cheap to clone.
///
/// Made by [`QueryableStateClient::state`](crate::QueryableStateClient::state). Use
/// [`Value`](crate::Value) for `T` when the type is not known in advance.
///
/// A windowed state is read through a view, such as [`windows`](Self::windows) or
/// [`last`](Self::last). A view is a `State` too, so every kind of read works on it.
pub struct State<T> {
    view: View,
    decode: Decode<T>,
}

/// The part of a [`State`] that does not depend on the value's type.
#[derive(Clone)]
struct View {
    reader: Arc<Reader>,
    /// An error here is given by each read, which lets views be made without a `?`.
    windows: Result<Option<WindowQuery>, Error>,
    /// Without it, whole values.
    part: Option<Arc<Part>>,
    after: Option<Position>,
    accepts_stale: bool,
}

/// What a state holds for one key.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry<T> {
    /// The key as the state stores it: in lower case, if the state ignores case.
    pub key: String,
    /// The key's value.
    pub value: T,
    /// When the key's newest event arrived.
    pub updated_at: Timestamp,
    /// The value shows nothing from the job's log past this point.
    pub position: Position,
    /// The event time up to which the job took its input to be complete.
    pub watermark: Option<Timestamp>,
    /// It may be from a standby that is behind. Only a [`stale`](State::stale) view gives such entries.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
    /// It is there if the job has failed or is cancelled, so that the value is not kept up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_status: Option<JobStatus>,
}

/// Where reads of one key are sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KeyLocation {
    /// The key as the state stores it: in lower case, if the state ignores case.
    pub key: String,
    /// The partition that holds the key, counting from 0.
    pub partition: u32,
    /// How many partitions the job has.
    pub partitions: u32,
    /// The address of the node that owns that partition.
    pub owner: String,
    /// The addresses of the nodes that keep a warm copy of it.
    pub standbys: Vec<String>,
}

/// How fresh the entries of one answer are.
#[derive(Clone, Copy)]
struct Stamp {
    position: Option<Position>,
    watermark: Option<i64>,
    is_stale: bool,
    remarks: Remarks,
}

impl Stamp {
    /// Also has later reads ask for no less.
    fn note(freshness: &wire::Freshness, route: &Route, reader: &Reader) -> Self {
        reader.note(freshness.remarks);
        for (seen, position) in route.seen().iter().zip(&freshness.positions) {
            position.inspect(|&position| seen.raise(position));
        }
        Self {
            position: freshness.position(),
            watermark: freshness.watermark,
            is_stale: freshness.is_stale,
            remarks: freshness.remarks,
        }
    }
}

impl<T: DeserializeOwned> State<T> {
    pub(crate) fn new(core: Arc<Core>, name: StateName) -> Self {
        let reader = Arc::new(Reader::new(core, name));
        Self {
            view: View { reader, windows: Ok(None), part: None, after: None, accepts_stale: false },
            decode: content::plain,
        }
    }
}

impl<T> State<T> {
    /// A view whose reads wait until the job has applied its log up to `position`.
    ///
    /// Given the position of a write or of another client's read, it shows all that that did.
    pub fn after(&self, position: Position) -> Self {
        Self { view: View { after: Some(position), ..self.view.clone() }, decode: self.decode }
    }

    /// A view that a standby may answer, so that reads go on while a cluster replaces an owner.
    ///
    /// Its values may be behind the owner's, but never behind those that this client has seen.
    pub fn stale(&self) -> Self {
        Self { view: View { accepts_stale: true, ..self.view.clone() }, decode: self.decode }
    }

    /// The same view, giving whatever shape the node answers with, and its values as `U`. This is
    /// for tools that do not know whether a state has windows.
    pub fn any_shape<U: DeserializeOwned>(&self) -> State<Content<U>> {
        State { view: self.view.clone(), decode: content::any }
    }

    /// `Failed` or `Cancelled`, if the latest answer to any view of this state said so of its job. Such
    /// a job still answers, with what it had when it stopped. This asks nothing.
    pub fn job_status(&self) -> Option<JobStatus> {
        self.view.reader.job_status()
    }

    /// The value of `key`, or `None` if the state holds nothing for it.
    ///
    /// An unknown job or state is an error, and so is a value that does not fit `T`.
    pub async fn get(&self, key: impl AsRef<str>) -> Result<Option<T>, Error> {
        let key = key.as_ref();
        if !self.view.is_plain() {
            return Ok(Box::pin(self.get_many(&[key])).await?.pop().flatten());
        }
        let (entry, remarks) = self.view.read_combined(key).await?;
        entry.map(|entry| self.value_of(key, entry.content, remarks)).transpose()
    }

    /// Like [`get`](Self::get), and also tells how fresh the value is.
    pub async fn entry(&self, key: impl AsRef<str>) -> Result<Option<Entry<T>>, Error> {
        let key = key.as_ref();
        if !self.view.is_plain() {
            // Boxed, to keep the rare path out of the size of every read's future.
            return Ok(Box::pin(self.entries(&[key])).await?.pop().flatten());
        }
        let (Reading { position, watermark, entry, remarks }, route) =
            self.view.read_key(key, Retry::within(self.view.reader.core.timeout)).await?;
        let stamp = Stamp { position: Some(position), watermark, is_stale: false, remarks };
        entry.map(|entry| self.typed(route.target(key).key.into_owned(), entry, stamp)).transpose()
    }

    /// Where a read of `key` would go now. This asks a node only if the state's location is not
    /// cached, and does not tell whether the key exists.
    pub async fn locate(&self, key: impl AsRef<str>) -> Result<KeyLocation, Error> {
        let route = self.view.reader.retrying(|route| async { Ok(route) }).await?;
        let target = route.target(key.as_ref());
        Ok(KeyLocation {
            key: target.key.into_owned(),
            partition: target.partition,
            partitions: route.partitions(),
            owner: target.owner.address().to_owned(),
            standbys: route.standbys(target.partition).to_vec(),
        })
    }

    /// Removes `key`, with all its windows. It is no error if there is no such key.
    ///
    /// This goes through the job's log, so watches and sinks hear of it. It needs the write role.
    pub async fn delete(&self, key: impl AsRef<str>) -> Result<(), Error> {
        self.remove(key.as_ref(), false).await
    }

    /// Like [`delete`](Self::delete), and returns only once no file that the job keeps holds the key's
    /// data in this state. That may take any time, as long as the node keeps answering. It needs the
    /// admin role.
    pub async fn purge(&self, key: impl AsRef<str>) -> Result<(), Error> {
        self.remove(key.as_ref(), true).await
    }

    async fn remove(&self, key: &str, purges: bool) -> Result<(), Error> {
        let Reader { core, name, .. } = &*self.view.reader;
        let StateName { job, state } = name.clone();
        let request = Request::DeleteKey { job, state, key: key.to_owned(), purges };
        let response = match purges {
            true => QueryableStateClient { core: core.clone() }.ask_patiently(request).await?,
            false => retrying(core.timeout, || core.nodes.ask_any(&request)).await?.0,
        };
        if response == Response::Done { Ok(()) } else { Err(Error::wrong_answer()) }
    }

    fn typed(&self, key: String, entry: wire::Entry, stamp: Stamp) -> Result<Entry<T>, Error> {
        Ok(Entry {
            value: self.value_of(&key, entry.content, stamp.remarks)?,
            key,
            updated_at: timestamp(entry.updated_at)?,
            position: stamp.position.ok_or_else(|| Error::bad_answer("it has no position"))?,
            watermark: stamp.watermark.map(timestamp).transpose()?,
            stale: stamp.is_stale,
            job_status: stamp.remarks.job_status,
        })
    }

    fn value_of(&self, key: &str, content: wire::Content, remarks: Remarks) -> Result<T, Error> {
        let (state, query) = (&self.view.reader.name.state, self.view.windows()?);
        let part = self.view.part.as_deref();
        let is_of_elements = matches!(part, Some(Part::Elements(_) | Part::Count { .. }));
        let partial_before = remarks.partial_before;
        (self.decode)(&Origin { state, key, query, is_of_elements, partial_before }, content)
    }
}

impl View {
    async fn read_key(&self, key: &str, retry: Retry) -> Result<(Reading, Arc<Route>), Error> {
        let windows = self.windows()?;
        let attempt = |route: Arc<Route>| async move {
            let target = route.target(key);
            let request = Request::Get {
                job: route.job,
                state: self.reader.name.state.clone(),
                // The node folds case itself, so an outdated route cannot make it miss a key.
                key: key.to_owned(),
                after: self.floor(target.seen),
                windows: windows.cloned().map(Box::new),
            };
            let Response::Reading(reading) = target.owner.call(&request).await? else {
                return Err(Error::wrong_answer());
            };
            target.seen.raise(reading.position);
            self.reader.note(reading.remarks);
            Ok((reading, route))
        };
        self.reader.go_on_retrying(retry, attempt).await
    }

    /// Whether one key can be read by the plain request for that.
    fn is_plain(&self) -> bool {
        !self.accepts_stale && self.part.is_none()
    }

    fn request(&self, route: &Route, target: ReadTarget) -> Result<Request, Error> {
        let read = Box::new(wire::Read {
            job: route.job,
            state: self.reader.name.state.clone(),
            after: route.seen().iter().map(|seen| self.floor(seen)).collect(),
            windows: self.windows()?.cloned(),
            accepts_stale: self.accepts_stale,
            partitions: None,
        });
        Ok(Request::reading(read, target, self.part.as_deref()))
    }

    fn windows(&self) -> Result<Option<&WindowQuery>, Error> {
        self.windows.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// The oldest that a partition's answer may be. The caller's position is never recorded as
    /// seen: one that the job will never reach would hold up every later read.
    fn floor(&self, seen: &HighestSeen) -> Option<Position> {
        self.after.map_or_else(|| seen.get(), |after| Some(seen.at_least(after)))
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self { view: self.view.clone(), decode: self.decode }
    }
}

impl<T> fmt::Debug for State<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StateName { job, state } = &self.view.reader.name;
        f.debug_struct("State").field("job", job).field("state", state).finish_non_exhaustive()
    }
}
