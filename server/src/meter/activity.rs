//! What one stage has been doing, in all and over the last span. Any thread may call it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::SLICES;

/// What a stage can be doing. If several hold at once, the time goes to the last of them here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    /// It has nothing to do, because a later stage is too far behind to be given more.
    Paused,
    /// The job has work waiting for a task that is not working on it.
    Queued,
    Working,
    Checkpointing,
    /// A checkpoint that cannot be put off waits for compaction.
    Compaction,
    DiskFull,
    /// The other end of a source or a sink is down, or refuses.
    Unreachable,
    /// It has something to hand on, and waits for the next stage to take it.
    Blocked,
}

const ACTIVITIES: usize = Activity::Blocked as usize + 1;

/// Since the meter was made.
type Nanos = u64;

/// How long each activity took.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Times([Nanos; ACTIVITIES]);

impl Times {
    /// The times of one thread, from those of two things that it does. What one has waited for the
    /// other is no waiting of the whole.
    pub fn together(self, other: Self) -> Self {
        use Activity::{Checkpointing, Idle, Queued, Working};
        let of = |times: Self, activity: Activity| times.0[activity as usize];
        let work = |times| of(times, Working) + of(times, Checkpointing);
        let mut whole = Self(std::array::from_fn(|at| self.0[at].max(other.0[at])));
        for activity in [Working, Checkpointing] {
            whole.0[activity as usize] = of(self, activity) + of(other, activity);
        }
        let queued = |one, other| of(one, Queued).saturating_sub(work(other));
        whole.0[Queued as usize] = queued(self, other).max(queued(other, self));
        whole.0[Idle as usize] = 0;
        let length = |times: Self| times.0.iter().sum::<Nanos>();
        whole.0[Idle as usize] = length(self).max(length(other)).saturating_sub(length(whole));
        whole
    }

    pub fn seconds(&self, activity: Activity) -> f64 {
        self.0[activity as usize] as f64 / 1e9
    }

    pub fn share(&self, activity: Activity) -> f64 {
        self.0[activity as usize] as f64 / self.0.iter().sum::<Nanos>().max(1) as f64
    }
}

#[derive(Default)]
struct Timeline {
    slice: Nanos,
    /// By activity: how many timers are under way, and when it holds without one.
    running: [u32; ACTIVITIES],
    holds: [Range<Nanos>; ACTIVITIES],
    /// `totals` are up to this moment.
    now: Nanos,
    totals: Times,
    /// The totals as the last slices began, oldest first.
    history: VecDeque<Times>,
}

impl Timeline {
    fn new(span: Duration) -> Self {
        let slice = (span.as_nanos() as Nanos / SLICES).max(1);
        Self { slice, history: VecDeque::from([Times::default()]), ..Self::default() }
    }

    fn advance(&mut self, to: Nanos) {
        // Slices that will have left the span by `to` are passed in one step.
        let first_kept = (to / self.slice).saturating_sub(SLICES) * self.slice;
        while self.now < to {
            let slice_end = first_kept.max((self.now / self.slice + 1) * self.slice);
            let edges = self.holds.iter().flat_map(|hold| [hold.start, hold.end]);
            let until = edges.filter(|edge| *edge > self.now).fold(to.min(slice_end), Nanos::min);
            let holds = |at: &usize| self.running[*at] > 0 || self.holds[*at].contains(&self.now);
            let activity = (0..ACTIVITIES).rfind(holds).unwrap_or(Activity::Idle as usize);
            self.totals.0[activity] += until - self.now;
            self.now = until;
            if until == slice_end {
                if self.history.len() > SLICES as usize {
                    self.history.pop_front();
                }
                self.history.push_back(self.totals);
            }
        }
    }

    fn recent(&self) -> Times {
        let mut recent = Times(std::array::from_fn(|at| self.totals.0[at] - self.history[0].0[at]));
        // Otherwise the first milliseconds of a job would pass for a whole span.
        recent.0[Activity::Idle as usize] += (SLICES * self.slice).saturating_sub(self.now);
        recent
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Meter(Arc<(Instant, Mutex<Timeline>)>);

impl Meter {
    pub fn new(span: Duration) -> Self {
        Self(Arc::new((Instant::now(), Mutex::new(Timeline::new(span)))))
    }

    fn nanos(&self, moment: Instant) -> Nanos {
        moment.saturating_duration_since(self.0.0).as_nanos() as Nanos
    }

    fn update<T>(&self, change: impl FnOnce(&mut Timeline) -> T) -> T {
        let mut timeline = self.0.1.lock();
        timeline.advance(self.nanos(Instant::now()));
        change(&mut timeline)
    }

    /// Counts `activity` until the timer is dropped.
    pub fn begin(&self, activity: Activity) -> ActivityTimer {
        self.update(|timeline| timeline.running[activity as usize] += 1);
        ActivityTimer { meter: self.clone(), activity }
    }

    /// Counts `activity` from a moment that may be yet to come, or with `None` no longer. It is for
    /// a state of affairs that no one thread sees both begin and end, and replaces the last hold.
    pub fn hold(&self, activity: Activity, from: Option<Instant>) {
        let hold = from.map_or(0..0, |from| self.nanos(from)..Nanos::MAX);
        if self.0.1.lock().holds[activity as usize] != hold {
            self.update(|timeline| timeline.holds[activity as usize] = hold);
        }
    }

    /// A hold from now that ends by itself.
    pub fn hold_for(&self, activity: Activity, duration: Duration) {
        let nanos = duration.as_nanos() as Nanos;
        self.update(|it| it.holds[activity as usize] = it.now..it.now + nanos);
    }

    /// The times over the last span, and since the meter was made. Timers that are running count.
    pub fn read(&self) -> (Times, Times) {
        self.update(|timeline| (timeline.recent(), timeline.totals))
    }
}

/// An activity that is under way.
#[must_use = "a timer ends when it is dropped"]
pub struct ActivityTimer {
    meter: Meter,
    activity: Activity,
}

impl ActivityTimer {
    pub fn switch(&mut self, activity: Activity) {
        let old = std::mem::replace(&mut self.activity, activity);
        if old != activity {
            self.meter.update(|timeline| {
                timeline.running[old as usize] -= 1;
                timeline.running[activity as usize] += 1;
            });
        }
    }
}

impl Drop for ActivityTimer {
    fn drop(&mut self) {
        self.meter.update(|timeline| timeline.running[self.activity as usize] -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Blocked, Idle, Paused, Working};
    use super::*;

    /// Its span is 2,000.
    fn timeline() -> Timeline {
        Timeline::new(Duration::from_nanos(2000))
    }

    fn recent_at(timeline: &mut Timeline, now: Nanos) -> [Nanos; 4] {
        timeline.advance(now);
        [Idle, Paused, Working, Blocked].map(|activity| timeline.recent().0[activity as usize])
    }

    #[test]
    fn a_running_timer_counts_and_then_leaves_the_span() {
        let mut timeline = timeline();
        timeline.running[Blocked as usize] = 1;
        assert_eq!(recent_at(&mut timeline, 500), [1500, 0, 0, 500]);
        assert_eq!(recent_at(&mut timeline, 1 << 50), [0, 0, 0, 2000 + (1 << 50) % 100]);

        let end = (1u64 << 50).next_multiple_of(100);
        timeline.advance(end);
        timeline.running[Blocked as usize] = 0;
        assert_eq!(recent_at(&mut timeline, end + 1500), [1500, 0, 0, 500]);
        assert_eq!(recent_at(&mut timeline, end + 2000), [2000, 0, 0, 0]);
        assert_eq!(timeline.totals.0[Blocked as usize], end);
    }

    #[test]
    fn a_hold_begins_and_ends_with_no_one_looking_and_yields_to_work() {
        let mut timeline = timeline();
        timeline.holds[Paused as usize] = 250..1250;
        timeline.advance(500);
        timeline.running[Working as usize] = 1;
        timeline.advance(600);
        timeline.running[Working as usize] = 0;
        assert_eq!(recent_at(&mut timeline, 2000), [1000, 900, 100, 0]);
    }

    #[test]
    fn how_often_it_is_read_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut watched, mut left) = (timeline(), timeline());
        for _ in 0..200 {
            let (start, end) = (left.now, left.now + random.u64(..5000));
            let (timers, hold) = (random.u32(..2), start + random.u64(..3000)..start + 3000);
            for timeline in [&mut watched, &mut left] {
                timeline.running[Working as usize] = timers;
                timeline.holds[Blocked as usize] = hold.clone();
            }
            (start..end).step_by(37).for_each(|now| watched.advance(now));
            assert_eq!(recent_at(&mut watched, end), recent_at(&mut left, end));
        }
    }
}
