//! Typed reads of one state.

pub(crate) mod windows;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use qstate_proto::wire::{Content, Reading, Request, Response, WindowQuery};
use qstate_proto::{ErrorCode, Position, Timestamp};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::client::Core;
use crate::retry::retrying;
use crate::routes::{Route, StateName};
use crate::{Error, ErrorKind};

/// One state of one job, whose values are read as `T`. Cheap to clone.
///
/// Made by [`QueryableStateClient::state`](crate::QueryableStateClient::state). Use
/// [`Value`](crate::Value) for `T` when the type is not known in advance.
pub struct State<T> {
    reader: Arc<Reader>,
    value: PhantomData<fn() -> T>,
}

/// What a state holds for one key. It serializes to the same JSON as the HTTP API's entry.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry<T> {
    /// The key as the state stores it: in lower case, if the state ignores case.
    pub key: String,
    /// The key's value.
    pub value: T,
    /// When the key's newest event arrived.
    pub updated_at: Timestamp,
    /// The point in the job's log as of which the value was read.
    pub position: Position,
    /// The event time up to which the job took its input to be complete.
    pub watermark: Option<Timestamp>,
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
}

impl<T> State<T> {
    pub(crate) fn new(core: Arc<Core>, name: StateName) -> Self {
        let reader = Arc::new(Reader { core, name, last_route: Mutex::default() });
        Self { reader, value: PhantomData }
    }

    /// Where a read of `key` would go now. This asks a node only if the state's location is not
    /// cached, and does not tell whether the key exists.
    pub async fn locate(&self, key: impl AsRef<str>) -> Result<KeyLocation, Error> {
        let route = retrying(self.reader.core.timeout, || self.reader.route()).await?;
        let target = route.target(key.as_ref());
        Ok(KeyLocation {
            key: target.key.into_owned(),
            partition: target.partition,
            partitions: route.partitions(),
            owner: target.owner.address().to_owned(),
        })
    }
}

impl<T: DeserializeOwned> State<T> {
    /// The value of `key`, or `None` if the state holds nothing for it.
    ///
    /// An unknown job or state is an error, and so is a value that does not fit `T`. A windowed
    /// state is read with [`windows`](Self::windows) instead.
    pub async fn get(&self, key: impl AsRef<str>) -> Result<Option<T>, Error> {
        let key = key.as_ref();
        let (reading, _) = self.reader.read(key, None).await?;
        reading.entry.map(|entry| self.plain_value(key, &entry.content)).transpose()
    }

    /// Like [`get`](Self::get), and also tells how fresh the value is.
    pub async fn entry(&self, key: impl AsRef<str>) -> Result<Option<Entry<T>>, Error> {
        let Some(entry) = self.raw_entry(key.as_ref(), None).await? else { return Ok(None) };
        let Entry { key, value, updated_at, position, watermark } = entry;
        let value = self.plain_value(&key, &value)?;
        Ok(Some(Entry { key, value, updated_at, position, watermark }))
    }

    async fn raw_entry(
        &self,
        key: &str,
        windows: Option<WindowQuery>,
    ) -> Result<Option<Entry<Content>>, Error> {
        let (reading, route) = self.reader.read(key, windows.as_ref()).await?;
        let Some(entry) = reading.entry else { return Ok(None) };
        Ok(Some(Entry {
            key: route.target(key).key.into_owned(),
            value: entry.content,
            updated_at: timestamp(entry.updated_at)?,
            position: reading.position,
            watermark: reading.watermark.map(timestamp).transpose()?,
        }))
    }

    fn plain_value(&self, key: &str, content: &Content) -> Result<T, Error> {
        match content {
            Content::Value(json) => self.decode(key, json),
            Content::Windows { .. } => {
                let message = format!(
                    "state '{}' has a value for each window; \
                     read it with `windows`, `merged`, `last` or `spans`",
                    self.reader.name.state
                );
                Err(Error::new(ErrorKind::WrongType, message))
            }
            Content::Merged(_) => Err(Error::wrong_answer()),
        }
    }

    fn decode(&self, key: &str, json: &str) -> Result<T, Error> {
        serde_json::from_str(json).map_err(|mismatch| {
            if let Err(fault) = serde_json::from_str::<IgnoredAny>(json) {
                return Error::bad_answer(format_args!("the value is not JSON: {fault}"));
            }
            let (state, held, asked) = (&self.reader.name.state, json_type(json), type_name::<T>());
            let message = format!(
                "state '{state}' holds a JSON {held} for key {key:?}, \
                 which cannot be read as the Rust type {asked}: {mismatch}"
            );
            Error::new(ErrorKind::WrongType, message)
        })
    }
}

fn timestamp(epoch_ms: i64) -> Result<Timestamp, Error> {
    Timestamp::from_millisecond(epoch_ms).map_err(Error::bad_answer)
}

fn json_type(valid_json: &str) -> &'static str {
    match valid_json.trim_start().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self { reader: Arc::clone(&self.reader), value: PhantomData }
    }
}

impl<T> fmt::Debug for State<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StateName { job, state } = &self.reader.name;
        f.debug_struct("State").field("job", job).field("state", state).finish_non_exhaustive()
    }
}

/// The part of a [`State`] that does not depend on the value's type.
struct Reader {
    core: Arc<Core>,
    name: StateName,
    /// Spares each read a visit to the client's cache.
    last_route: Mutex<Option<Arc<Route>>>,
}

impl Reader {
    async fn read(
        &self,
        key: &str,
        windows: Option<&WindowQuery>,
    ) -> Result<(Reading, Arc<Route>), Error> {
        let outcome = retrying(self.core.timeout, || self.try_read(key, windows)).await;
        // An owner that died without a word looks like this.
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout)
            && let Some(route) = &*self.last_route.lock()
        {
            route.discard();
        }
        outcome
    }

    async fn try_read(
        &self,
        key: &str,
        windows: Option<&WindowQuery>,
    ) -> Result<(Reading, Arc<Route>), Error> {
        let route = self.route().await?;
        let target = route.target(key);
        let request = Request::Get {
            job: route.job,
            state: self.name.state.clone(),
            // The node folds case itself, so an outdated route cannot make it miss a key.
            key: key.to_owned(),
            after: target.seen.get(),
            windows: windows.cloned().map(Box::new),
        };
        match target.owner.call(&request).await {
            Ok(Response::Reading(reading)) => {
                target.seen.raise(reading.position);
                Ok((reading, route))
            }
            Ok(_) => Err(Error::wrong_answer()),
            Err(error) if discredits_route(&error) => {
                route.discard();
                Err(error.into_transient())
            }
            // The node has stopped waiting for a position, but the caller's deadline is what counts.
            Err(error) if error.code() == Some(ErrorCode::Timeout) => Err(error.into_transient()),
            Err(error) => Err(error),
        }
    }

    async fn route(&self) -> Result<Arc<Route>, Error> {
        if let Some(route) = self.last_route.lock().clone().filter(|route| route.is_current()) {
            return Ok(route);
        }
        // Boxed, to keep the rare path out of the size of every read's future.
        let route = Box::pin(self.core.routes.find(&self.name, &self.core.nodes)).await?;
        *self.last_route.lock() = Some(Arc::clone(&route));
        Ok(route)
    }
}

/// A job that was deleted and submitted again has a new id, so only a fresh lookup may say that a
/// job or state is unknown.
fn discredits_route(error: &Error) -> bool {
    use ErrorCode::{NotOwner, UnknownJob, UnknownState};
    error.kind() == ErrorKind::Unreachable
        || matches!(error.code(), Some(NotOwner | UnknownJob | UnknownState))
}
