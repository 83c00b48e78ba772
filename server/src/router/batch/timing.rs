//! Gives a batch's events their times, and decides which of those move the watermark.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use crate::expr::{Fault, Scope};
use crate::job::TimePlan;
use crate::time::{self, DAY, MINUTE, Millis};

/// A sender's clock may be this far ahead of ours, and still be taken for right.
const MAX_SKEW: Millis = MINUTE;
/// For this long after a timely event, one from the future is taken for a stray.
const TIMELY_FOR: Millis = MINUTE;

/// The time at which a batch's records arrive. It may be a little old, unless it has just been refreshed.
#[derive(Clone, Copy)]
pub struct Now {
    pub at: Millis,
    /// They are kept input, which arrived then.
    pub is_fixed: bool,
}

impl Now {
    pub fn refresh(&mut self) -> Millis {
        self.at = if self.is_fixed { self.at } else { time::now() };
        self.at
    }
}

/// Tells a stray event from the future from a sender whose clock is always ahead.
///
/// A stray among timely events must not move the watermark at all: if those are a backlog, moving it
/// even up to the clock would close all of their windows. But if every event is from the future, they
/// are all that there is to go by. Each batch of a job has a clone.
#[derive(Clone, Default)]
pub struct Strays {
    /// When the job last had a timely event.
    timely_at: Arc<AtomicI64>,
    /// This batch has had one since it last set `timely_at`.
    has_timely: bool,
    /// This batch has gone by a time from the future, for lack of timely ones.
    pub has_trusted_future: bool,
}

impl Strays {
    #[inline]
    pub fn is_stray(&mut self, time: Millis, now: &mut Now) -> bool {
        if time > now.at + MAX_SKEW {
            now.refresh();
        }
        if time <= now.at + MAX_SKEW {
            self.has_timely = true;
            return false;
        }
        let is_stray = self.has_timely_events(now.at);
        self.has_trusted_future |= !is_stray;
        is_stray
    }

    pub fn has_timely_events(&self, now: Millis) -> bool {
        self.has_timely || now < self.timely_at.load(Relaxed) + TIMELY_FOR
    }

    /// For the time of an event that was judged on another node.
    pub fn note_time(&self, time: Millis) {
        if time <= time::now() + MAX_SKEW {
            self.timely_at.store(time::now(), Relaxed);
        }
    }

    /// For another batch of the same job.
    pub fn fork(&self) -> Self {
        Self { timely_at: self.timely_at.clone(), ..Self::default() }
    }

    pub fn end_frame(&mut self) {
        if std::mem::take(&mut self.has_timely) {
            self.timely_at.store(time::now(), Relaxed);
        }
    }
}

/// `now` is brought up to date before anything depends on it. The time goes
/// into the frame, whose clock is read later still, so a replay never works it out again.
#[inline]
pub fn time_of<'a>(
    rule: &'a TimePlan,
    event: Scope<'_, 'a>,
    now: &mut Now,
) -> Result<Millis, Fault> {
    let datum = rule.field.eval(event)?;
    // A sender's clock that runs ahead must not put a time that has no year into last year.
    let time = rule.spec.reader.read_until(datum, || {
        now.refresh();
        now.at + rule.spec.max_future.min(DAY)
    })?;
    if time > now.at + rule.spec.max_future {
        now.refresh();
        if time > now.at + rule.spec.max_future {
            let (time, limit) = (time::timestamp(time), time::show_duration(rule.spec.max_future));
            let is_number = datum.to_bare_number().is_some();
            let hint = if is_number { "; if that is misread, set 'format' in [time]" } else { "" };
            let problem = format!("is {time}, more than {limit} in the future (max_future){hint}");
            return Err(datum.fault(&problem));
        }
    }
    Ok(time)
}
