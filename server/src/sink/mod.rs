//! Sinks: where a state's changes are sent, at least once. A sink sends; the outbox remembers what
//! is still to be sent.

mod health;
mod kafka;
mod lines;
mod redis;
mod webhook;

pub use health::{Health, has_timed_out};
use itertools::chain;
use qstate_proto::Position;
pub use qstate_proto::wire::Removal;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::expr::{Datum, json};
use crate::job::Destination;
use crate::log::Point;
use crate::time::{self, Millis};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Update {
    /// As JSON.
    Value(String),
    /// The key or window is gone, for this reason.
    Removed(Removal),
    /// The key is gone because its state was reset. The state may have gained or lost windows since.
    Reset { had_windows: bool },
    /// All keys of the partition are gone because their state was reset. It has no key of its own, is
    /// only ever the first message of an outbox, and becomes a call of [`Sink::clear`].
    Cleared,
}

/// An upsert or a removal, by key and window start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub key: String,
    /// The start and the end. `None` is the whole key.
    pub window: Option<(Millis, Millis)>,
    pub update: Update,
    pub point: Point,
}

impl Message {
    pub fn new(key: &[u8], window: Option<(Millis, Millis)>, update: Update, point: Point) -> Self {
        Self { key: String::from_utf8_lossy(key).into_owned(), window, update, point }
    }

    /// Appends it as a JSON object. `incarnation` is that of the job's log.
    fn write_json(&self, incarnation: u64, out: &mut Vec<u8>) {
        let text = |edge| time::timestamp(edge).to_string();
        let window = self.window.map(|(start, end)| [("start", text(start)), ("end", text(end))]);
        let edges = window.iter().flatten().map(|(name, edge)| (*name, Datum::Text(edge)));
        let position = Position::new(incarnation, self.point.0).to_string();
        let update = match &self.update {
            Update::Value(value) => ("value", Datum::Json(value)),
            Update::Removed(why) => ("removed", Datum::Text(why.as_str())),
            Update::Reset { .. } | Update::Cleared => ("removed", Datum::Text("reset")),
        };
        let key = ("key", Datum::Text(&self.key));
        let members = chain!([key], edges, [update, ("position", Datum::Text(&position))]);
        json::write_object(members, out, Datum::write_json);
    }
}

/// A sink calls it just before each write, and often while it waits for one that it could take back.
/// That shows that the sink is not stuck. After an error it must write no more, since a successor may
/// be sending newer values.
pub type Step<'s> = &'s dyn Fn() -> Result<(), SinkError>;

/// The destination has not taken the messages, and the caller is to try again. It says what went wrong,
/// and leaves it to the caller to say where.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SinkError(String);

impl SinkError {
    pub fn new(problem: impl ToString) -> Self {
        Self(problem.to_string())
    }
}

pub trait Sink: Send {
    /// Returns once the destination has all of `messages`. After an error the next call must have the
    /// same ones, since a sink may go on from where it was. So no two callers can share a sink.
    fn send(&mut self, messages: &[Message], step: Step) -> Result<(), SinkError>;

    /// Removes the state's keys that `is_cleared`, if the destination can list them.
    fn clear(&mut self, _is_cleared: &dyn Fn(&str) -> bool, _step: Step) -> Result<(), SinkError> {
        Ok(())
    }
}

/// Whose messages a sink sends.
#[derive(Clone)]
pub struct Origin {
    pub job: String,
    pub state: String,
    pub has_windows: bool,
    pub incarnation: u64,
    /// What the job may use, if it is confined.
    pub access: Option<Access>,
}

/// It connects when it is first used.
pub fn open(destination: &Destination, origin: &Origin) -> Box<dyn Sink> {
    let origin = origin.clone();
    match destination.clone() {
        Destination::Stdout => Box::new(lines::Lines { path: None, origin }),
        Destination::File(path) => Box::new(lines::Lines { path: Some(path), origin }),
        Destination::Kafka(topic) => Box::new(kafka::Kafka::new(topic, origin)),
        Destination::Webhook(spec) => Box::new(webhook::Poster::new(spec, origin)),
        Destination::Redis(url) => Box::new(redis::Redis::new(url, origin)),
    }
}

/// Finds what would stop a new job's sink for good, so that the job can be refused instead. A server
/// that is down may come up, so that is not among it.
pub fn probe(destination: &Destination) -> Result<(), SinkError> {
    match destination {
        Destination::File(path) => lines::probe(path)
            .map_err(|error| SinkError(format!("cannot write {}: {error}", path.display()))),
        Destination::Kafka(topic) => crate::kafka::probe(topic).map_err(SinkError::new),
        Destination::Webhook(spec) => webhook::probe(spec),
        Destination::Stdout | Destination::Redis(_) => Ok(()),
    }
}
