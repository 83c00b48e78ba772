//! What all of a node's callers share: the tokens, the certificate, and the bounds on what they
//! hold of the node.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use qstate_proto::report::NodeStats;
use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connections::Connections;
use super::rights::{Reloader, Role, Tokens};
use super::timings::Timings;
use crate::node::Node;
use crate::query::{self, LargePermit};
use crate::time::{self, Millis};

/// A request or an answer this small costs about what its connection does. It needs no room set
/// aside, so it is never stuck behind large ones.
pub const SMALL_BYTES: usize = 16 << 10;
const ROOM_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub max_connections: usize,
    /// For reads, and as many again for changes.
    pub max_in_flight: usize,
    /// How long a peer may keep the node waiting.
    pub peer_timeout: Duration,
    pub idle_timeout: Duration,
    /// For all the large requests that are arriving or being worked on.
    pub requests_bytes: usize,
    /// For all the large answers that are not yet sent.
    pub answers_bytes: usize,
}

impl Bounds {
    /// How many connections past `max_connections` are open at once, to be told so.
    pub const SPARE_CONNECTIONS: usize = 64;

    /// `what` completes "the peer took too long to …".
    pub fn too_slow(&self, what: &str) -> ApiError {
        let limit = show(self.peer_timeout);
        let message = format!("it took more than {limit} to {what} (--peer-timeout)");
        ApiError::new(ErrorCode::Timeout, message)
    }

    pub fn too_idle(&self) -> ApiError {
        let limit = show(self.idle_timeout);
        let message = format!("the connection was idle for {limit} (--idle-timeout)");
        ApiError::new(ErrorCode::Timeout, message)
    }

    pub fn too_many_connections(&self) -> ApiError {
        let limit = self.max_connections;
        overloaded(format!("the node has all the {limit} connections it takes (--max-connections)"))
    }
}

fn show(duration: Duration) -> String {
    time::show_duration(duration.as_millis() as Millis)
}

fn overloaded(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::Overloaded, message)
}

pub struct Gate {
    pub tokens: Arc<Tokens>,
    pub tls: Option<Arc<RwLock<TlsAcceptor>>>,
    /// It keeps those two up to date.
    pub reloader: Arc<Reloader>,
    pub bounds: Bounds,
    pub connections: Connections,
    pub(super) timings: Timings,
    /// A permit for each connection.
    places: Arc<Semaphore>,
    spare_places: Arc<Semaphore>,
    /// Apart from changes, so that senders who wait for a job never keep a reader out.
    reads: Arc<Semaphore>,
    changes: Arc<Semaphore>,
    /// A permit for each KiB.
    requests: Arc<Semaphore>,
    answers: Arc<Semaphore>,
}

/// A connection's place among those that are open.
pub struct ConnectionPermit {
    _permit: OwnedSemaphorePermit,
    /// The connection is past the limit, and is open only to be told so.
    pub is_spare: bool,
}

/// A request's place among those in flight.
pub type InFlight = OwnedSemaphorePermit;

/// Memory that is set aside until this is dropped.
#[derive(Default)]
pub struct Room {
    permit: Option<OwnedSemaphorePermit>,
    /// For one of the largest answers, which keeps the next from being made until it is sent.
    place: Option<LargePermit>,
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.permit.as_ref().map_or(0, |permit| permit.num_permits() << 10)
    }

    /// Both must be for requests, or both for answers.
    pub fn add(&mut self, more: Self) {
        self.place = more.place.or(self.place.take());
        match (&mut self.permit, more.permit) {
            (Some(held), Some(more)) => held.merge(more),
            (None, more) => self.permit = more,
            (Some(_), None) => {}
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes().saturating_sub(bytes) >> 10;
        drop(self.permit.as_mut().and_then(|permit| permit.split(excess)));
    }
}

fn kibibytes(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}

impl Gate {
    /// Read latencies are averaged over `span`.
    pub fn new(
        tokens: Arc<Tokens>,
        tls: Option<Arc<RwLock<TlsAcceptor>>>,
        reloader: Reloader,
        bounds: Bounds,
        span: Duration,
    ) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            tokens,
            tls,
            reloader: Arc::new(reloader),
            bounds,
            connections: Connections::default(),
            timings: Timings::new(span),
            places: permits(bounds.max_connections),
            spare_places: permits(Bounds::SPARE_CONNECTIONS),
            reads: permits(bounds.max_in_flight),
            changes: permits(bounds.max_in_flight),
            requests: permits(bounds.requests_bytes.div_ceil(1024)),
            answers: permits(bounds.answers_bytes.div_ceil(1024)),
        }
    }

    pub(super) fn node_stats(&self, node: &Node) -> NodeStats {
        let mut stats = query::node_stats(node);
        stats.max_connections = self.bounds.max_connections as u64;
        stats.connections = stats.max_connections - self.places.available_permits() as u64;
        stats.reads = self.timings.read_stats();
        stats
    }

    /// Waits only while the spare permits are taken too.
    pub(super) async fn connection_permit(&self) -> ConnectionPermit {
        let (permit, is_spare) = tokio::select! {
            biased;
            permit = self.places.clone().acquire_owned() => (permit, false),
            permit = self.spare_places.clone().acquire_owned() => (permit, true),
        };
        ConnectionPermit { _permit: permit.expect("the semaphores are never closed"), is_spare }
    }

    /// Counts a request that needs the role `needed` as in flight.
    pub(super) fn admit(&self, needed: Role) -> Result<InFlight, ApiError> {
        let (permits, kind) =
            if needed > Role::Read { (&self.changes, "changes") } else { (&self.reads, "reads") };
        permits.clone().try_acquire_owned().map_err(|_| {
            let limit = self.bounds.max_in_flight;
            overloaded(format!("the node has all the {limit} {kind} it takes (--max-in-flight)"))
        })
    }

    /// Grows `room` to hold a request of `bytes`, and waits a little for that if it must.
    pub(super) async fn room_for_request(
        &self,
        room: &mut Room,
        bytes: usize,
    ) -> Result<(), ApiError> {
        let lacking = bytes.min(self.bounds.requests_bytes).saturating_sub(room.bytes());
        let more = timeout(ROOM_WAIT, self.requests.clone().acquire_many_owned(kibibytes(lacking)));
        let more = more.await.ok().and_then(Result::ok);
        let busy = || overloaded("the node's memory for large requests is in use (--memory)");
        room.add(Room { permit: Some(more.ok_or_else(busy)?), place: None });
        Ok(())
    }

    /// Grows `room` to `bytes` if that leaves half of all the room for requests that cannot wait.
    pub(super) fn room_for_reading_ahead(&self, room: &mut Room, bytes: usize) -> bool {
        let lacking = kibibytes(bytes.saturating_sub(room.bytes()));
        let kept = kibibytes(self.bounds.requests_bytes / 2);
        if self.requests.available_permits() < lacking as usize + kept as usize {
            return false;
        }
        let more = self.requests.clone().try_acquire_many_owned(lacking);
        more.map(|more| room.add(Room { permit: Some(more), place: None })).is_ok()
    }

    /// Room for an answer until it is sent. It never waits, since the answer already takes memory.
    /// One that is larger than all the room takes all of it.
    ///
    /// Only a read may be refused so: `overloaded` promises that nothing was written.
    pub(super) fn room_for_answer(&self, bytes: usize) -> Result<Room, ApiError> {
        if bytes <= SMALL_BYTES {
            return Ok(Room::default());
        }
        let wanted = kibibytes(bytes.min(self.bounds.answers_bytes));
        let permit = self.answers.clone().try_acquire_many_owned(wanted);
        let busy = |_| overloaded("the node's memory for large answers is in use (--memory)");
        // The next large answer might find no room beside this one, and be made for nothing.
        let place = query::kept_permit().filter(|_| bytes > self.bounds.answers_bytes / 4);
        Ok(Room { permit: Some(permit.map_err(busy)?), place })
    }
}
