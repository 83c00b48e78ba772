//! Writes the clock into the log when something is due by it, so that an idle job writes nothing.

use std::time::Duration;

use super::{Blocked, IngestGate, Router};
use crate::job::SourcePlan;
use crate::log::{Payload, Progress};
use crate::time::{self, Millis};

/// The least time between two ticks, which is about how late a timer can fire.
const TICK_SPACING: Duration = Duration::from_millis(10);
/// The time of day can be set forward, which no timeout notices.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// How often the watermark moves while it follows the clock.
const IDLE_SPACING: Millis = 250;

impl Router {
    /// When the watermark of a source is to begin following the clock if no input comes, if it ever is.
    ///
    /// The log alone cannot tell: a source that was down, or held back, only looks idle there.
    fn idle_from(&self, source: &SourcePlan) -> Option<Millis> {
        let time = source
            .time
            .as_ref()
            .filter(|it| it.spec.advances_when_idle && !source.source.is_bounded())?;
        let serial = self.serial.lock();
        let active_at = if serial.gate == IngestGate::Open {
            serial.active_at[source.stream]
        } else {
            time::now()
        };
        Some(active_at + time.spec.rule.idle_after)
    }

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
    /// When it last said that a source is idle.
    idle_at: Millis,
}

impl Ticker {
    /// One [turn](crate::exec::Turn) of the job's clock.
    pub fn turn(&mut self, router: &Router, patience: Duration) -> Result<(), Blocked> {
        let log = &router.log;
        if !log.block_until(patience, |log| log.applied_by_all() >= self.last)? {
            return Ok(());
        }
        let next_tick = log.progress(Progress::next_tick);
        let idle_from =
            || router.plan.sources.iter().filter_map(|it| Some((it.stream, router.idle_from(it)?)));
        let next_idle = idle_from()
            .map(|(_, from)| from)
            .min()
            .map(|from| from.max(self.idle_at + IDLE_SPACING));
        let due = next_tick.into_iter().chain(next_idle).min();
        let wait = due.map_or(Duration::MAX, |due| {
            let millis = due.saturating_sub(time::now()).try_into().unwrap_or(0);
            Duration::from_millis(millis).min(MAX_SLEEP)
        });
        if !wait.is_zero() {
            log.block_until(wait.min(patience), |log| log.next_tick() != next_tick)?;
            return Ok(());
        }
        // Timers make output too, so a full outbox stops the clock as it does the source.
        if router.note_outboxes() {
            router.note_activity();
        } else if next_idle.is_some_and(|it| it <= time::now()) {
            self.idle_at = time::now();
            for (stream, _) in idle_from().filter(|(_, from)| *from <= self.idle_at) {
                self.last = router.append(Payload::Idle { stream }, None)?;
            }
        } else {
            self.last = router.tick()?;
        }
        log.block_until(TICK_SPACING.min(patience), |_| false)?;
        Ok(())
    }
}
