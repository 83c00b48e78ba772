//! What all of a node's watchers share: their number, their memory and their pace.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::{ApiError, ErrorCode, JobId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::settings::Settings;
use crate::job::StateId;
use crate::state::{InboxMemory, Watchers};

/// What one answer and one change in it cost of a thread's allowance. They are many times the work
/// that they stand for, which is what keeps watchers to a small share of the machine.
const ANSWER_COST: Duration = Duration::from_millis(1);
const CHANGE_COST: Duration = Duration::from_micros(20);
/// No watcher is answered more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(10);

pub struct Watches {
    /// They outlive a job's replicas, so that a watch misses nothing when those are replaced.
    by_state: Mutex<BTreeMap<(JobId, StateId), Weak<Watchers>>>,
    pub memory: Arc<InboxMemory>,
    permits: Arc<Semaphore>,
    max_watchers: usize,
    threads: u32,
    /// The moment up to which the allowance is spent.
    spent_until: Mutex<Instant>,
}

impl Watches {
    pub fn new(settings: &Settings) -> Self {
        Self {
            by_state: Mutex::default(),
            memory: InboxMemory::new(settings.inbox_bytes()),
            permits: Arc::new(Semaphore::new(settings.max_watchers)),
            max_watchers: settings.max_watchers,
            threads: settings.threads as u32,
            spent_until: Mutex::new(Instant::now()),
        }
    }

    pub fn of(&self, job: JobId, state: StateId) -> Arc<Watchers> {
        let mut by_state = self.by_state.lock();
        by_state.retain(|_, watchers| watchers.strong_count() > 0);
        let known = by_state.entry((job, state)).or_default();
        let watchers = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&watchers);
        watchers
    }

    pub fn count(&self) -> usize {
        self.max_watchers - self.permits.available_permits()
    }

    /// A permit for one more watcher.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            let message =
                format!("the node already has {} watchers (--max-watchers)", self.max_watchers);
            ApiError::new(ErrorCode::Overloaded, message)
        })
    }

    /// Charges for an answer, and returns when its watcher may have the next. Paying afterwards
    /// means that a quiet watcher hears of a change at once, however busy the others are.
    pub fn charge(&self, changes: usize) -> Instant {
        let (now, cost) = (Instant::now(), ANSWER_COST + CHANGE_COST * changes as u32);
        let mut spent_until = self.spent_until.lock();
        *spent_until = now.max(*spent_until) + cost / self.threads;
        (now + LEAST_PAUSE).max(*spent_until)
    }
}
