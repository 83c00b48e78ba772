//! Writes the clock into the log when something is due by it, so that an idle job writes nothing.

use std::time::Duration;

use super::{Blocked, Router};
use crate::log::{Payload, Progress};
use crate::time::{self, Millis};

/// The least time between two ticks, which is about how late a timer can fire.
const TICK_SPACING: Duration = Duration::from_millis(10);
/// The time of day can be set forward, which no timeout notices.
const MAX_SLEEP: Duration = Duration::from_secs(1);

impl Router {
    /// Appends a frame that has only the clock, and returns its sequence.
    pub fn tick(&self) -> Result<u64, Blocked> {
        self.append(Payload::Tick, None)
    }

    /// A clock that no event still to be applied is older than. What has expired by then stays
    /// expired, so a read need not wait for the tick that says so.
    pub fn settled_clock(&self) -> Millis {
        let mut serial = self.serial.lock();
        serial.clock = serial.clock.max(time::now());
        self.log.oldest_unapplied_record().unwrap_or(serial.clock).min(serial.expiry_limit)
    }

    /// Stops [`Self::settled_clock`] for good, so the next tick deletes all that reads will ever hide.
    pub fn stop_settled_clock(&self) {
        let mut serial = self.serial.lock();
        serial.expiry_limit = serial.expiry_limit.min(serial.clock);
    }
}

/// Ticks whenever a partition is waiting for one.
#[derive(Default)]
pub struct Ticker {
    /// The sequence of the last tick. What is due next is known only once all have applied it.
    last: u64,
}

impl Ticker {
    /// One [turn](crate::exec::Turn) of the job's clock.
    pub fn turn(&mut self, router: &Router, patience: Duration) -> Result<(), Blocked> {
        let log = &router.log;
        if !log.block_until(patience, |log| log.applied_by_all() >= self.last)? {
            return Ok(());
        }
        let due = log.progress(Progress::next_tick);
        let wait = due.map_or(Duration::MAX, |due| {
            let millis = due.saturating_sub(time::now()).try_into().unwrap_or(0);
            Duration::from_millis(millis).min(MAX_SLEEP)
        });
        if !wait.is_zero() {
            log.block_until(wait.min(patience), |log| log.next_tick() != due)?;
            return Ok(());
        }
        // Timers make output too, so a full outbox stops the clock as it does the source.
        if !router.note_outboxes() {
            self.last = router.tick()?;
        }
        log.block_until(TICK_SPACING.min(patience), |_| false)?;
        Ok(())
    }
}
