//! Lets a request with an idempotency key go on from where its last attempt stopped.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use lru::LruCache;
use parking_lot::{Condvar, Mutex};

use crate::log::{Logged, Ticket};
use crate::state::Receipts;
use crate::store::ReadError;
use crate::time::{self, Millis};

const RECENT_RECEIPTS: usize = 4096;

pub struct Requests {
    state: Mutex<State>,
    released: Condvar,
    applied: Arc<Receipts>,
}

struct State {
    /// The requests that some thread is routing now.
    claimed: HashSet<u128>,
    /// The newest receipts, among them all that are logged and not yet in `applied`. It outgrows
    /// its size only by those, which the log's lag bounds.
    recent: LruCache<u128, Recent>,
}

struct Recent {
    logged: Logged,
    sequence: u64,
    at: Millis,
    ticket: Arc<Ticket>,
}

/// The sole right to route one request.
pub struct Claim<'r> {
    requests: &'r Requests,
    request: u128,
}

impl Requests {
    pub fn new(applied: Arc<Receipts>) -> Self {
        let state = State { claimed: HashSet::new(), recent: LruCache::unbounded() };
        Self { state: Mutex::new(state), released: Condvar::new(), applied }
    }

    /// Waits for any other attempt at `request` to end. `None` if it has not by `deadline`.
    pub fn claim(&self, request: u128, deadline: Instant) -> Option<Claim<'_>> {
        let mut state = self.state.lock();
        while !state.claimed.insert(request) {
            if self.released.wait_until(&mut state, deadline).timed_out() {
                return None;
            }
        }
        Some(Claim { requests: self, request })
    }
}

impl Claim<'_> {
    /// What earlier attempts have put in the log, and their ticket. That is a new one if it is no
    /// longer remembered.
    pub fn earlier(&self) -> Result<(Logged, Arc<Ticket>), ReadError> {
        let (now, state) = (time::now(), self.requests.state.lock());
        let recent = state.recent.peek(&self.request);
        if let Some(recent) = recent.filter(|it| Receipts::holds(it.at, now)) {
            return Ok((recent.logged, recent.ticket.clone()));
        }
        drop(state);
        Ok((self.requests.applied.of(self.request, now)?, Arc::default()))
    }

    /// Notes that the frame `sequence` carries the receipt for `logged`, and that all partitions
    /// have applied the log up to `applied`.
    pub fn logged(&self, logged: Logged, ticket: Arc<Ticket>, sequence: u64, applied: u64) {
        let recent = &mut self.requests.state.lock().recent;
        recent.put(self.request, Recent { logged, sequence, at: time::now(), ticket });
        while recent.len() > RECENT_RECEIPTS
            && recent.peek_lru().is_some_and(|(_, oldest)| oldest.sequence <= applied)
        {
            recent.pop_lru();
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.requests.state.lock().claimed.remove(&self.request);
        self.requests.released.notify_all();
    }
}
