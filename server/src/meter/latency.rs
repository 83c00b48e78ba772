//! Histograms of how long requests take.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::SLICES;

/// The buckets' upper bounds in each power of ten, in hundredths of its start.
const STEPS: [u64; 6] = [150, 250, 350, 500, 750, 1000];
/// From 1.5 µs to 10 s, in nanoseconds.
const BOUNDS: [u64; 7 * STEPS.len()] = {
    let (mut bounds, mut at) = ([0; _], 0);
    while at < bounds.len() {
        bounds[at] = STEPS[at % STEPS.len()] * 10u64.pow(1 + (at / STEPS.len()) as u32);
        at += 1;
    }
    bounds
};
/// The last is for all that is slower.
const BUCKETS: usize = BOUNDS.len() + 1;
/// Threads count in different places, so that they do not fight over a cache line.
const SHARDS: usize = 16;

thread_local! {
    static SHARD: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Relaxed) % SHARDS
    };
}

#[repr(align(128))]
struct Shard {
    counts: [AtomicU64; BUCKETS],
    nanos: AtomicU64,
}

/// Any thread may record in it, with no lock.
pub struct Histogram(Box<[Shard]>);

impl Default for Histogram {
    fn default() -> Self {
        let shard = |_| Shard { counts: [const { AtomicU64::new(0) }; _], nanos: 0.into() };
        Self((0..SHARDS).map(shard).collect())
    }
}

impl Histogram {
    #[inline]
    pub fn record(&self, took: Duration, times: u64) {
        let (shard, nanos) = (&self.0[SHARD.with(|shard| *shard)], took.as_nanos() as u64);
        shard.counts[BOUNDS.partition_point(|bound| *bound < nanos)].fetch_add(times, Relaxed);
        shard.nanos.fetch_add(nanos * times, Relaxed);
    }
}

/// What some histograms held at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct Latencies {
    counts: [u64; BUCKETS],
    pub sum: Duration,
}

impl Latencies {
    pub fn of<'h>(histograms: impl IntoIterator<Item = &'h Histogram>) -> Self {
        let mut all = Self { counts: [0; _], sum: Duration::ZERO };
        for shard in histograms.into_iter().flat_map(|histogram| &histogram.0) {
            all.counts.iter_mut().zip(&shard.counts).for_each(|(all, it)| *all += it.load(Relaxed));
            all.sum += Duration::from_nanos(shard.nanos.load(Relaxed));
        }
        all
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many took no longer than each of 1, 2.5 and 5 in every power of ten, from 10 µs to 10 s.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        let is_round = |at: &usize| matches!(STEPS[at % STEPS.len()], 250 | 500 | 1000);
        let round = (STEPS.len() - 1..BOUNDS.len()).filter(is_round);
        round.map(|at| (Duration::from_nanos(BOUNDS[at]), self.counts[..=at].iter().sum()))
    }

    /// It takes the times within a bucket to be evenly spread.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let (mut left, mut lower) = (quantile * self.count() as f64, 0);
        for (at, count) in self.counts.iter().map(|count| *count as f64).enumerate() {
            let upper = BOUNDS.get(at).copied().unwrap_or(lower);
            if count > 0.0 && left <= count {
                let within_bucket = (upper - lower) as f64 * left / count;
                return Some(Duration::from_nanos(lower + within_bucket as u64));
            }
            (left, lower) = (left - count, upper);
        }
        None
    }
}

/// Tells what histograms have gained over the last span, by keeping copies of them.
pub struct RecentLatencies {
    start: Instant,
    slice_nanos: u64,
    /// When the next copy is due, in nanoseconds since `start`.
    due: AtomicU64,
    /// For each of the last slices that had a request: its number, and the histograms before that.
    copies: Mutex<VecDeque<(u64, Latencies)>>,
}

impl RecentLatencies {
    pub fn new(span: Duration) -> Self {
        let slice_nanos = (span.as_nanos() as u64 / SLICES).max(1);
        Self { start: Instant::now(), slice_nanos, due: 0.into(), copies: Mutex::default() }
    }

    fn nanos(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.start).as_nanos() as u64
    }

    /// Must come before each request is recorded. `current` reads the histograms.
    #[inline]
    pub fn before_recording(&self, now: Instant, current: impl FnOnce() -> Latencies) {
        let nanos = self.nanos(now);
        if nanos >= self.due.load(Relaxed)
            && let Some(mut copies) = self.copies.try_lock()
        {
            let slice = nanos / self.slice_nanos;
            self.due.fetch_max((slice + 1) * self.slice_nanos, Relaxed);
            copies.retain(|(older, _)| older + SLICES >= slice);
            copies.push_back((slice, current()));
        }
    }

    /// The requests of the last span, if there were any, and how many that is in a second.
    pub fn read(
        &self,
        now: Instant,
        current: impl FnOnce() -> Latencies,
    ) -> Option<(Latencies, f64)> {
        let nanos = self.nanos(now);
        let first = (nanos / self.slice_nanos).saturating_sub(SLICES);
        let copies = self.copies.lock();
        let mut recent = current();
        let (_, earlier) = copies.iter().find(|(slice, _)| *slice >= first)?;
        recent.counts.iter_mut().zip(earlier.counts).for_each(|(now, then)| *now -= then);
        recent.sum = recent.sum.saturating_sub(earlier.sum);
        let span_nanos = (nanos - first * self.slice_nanos).max(SLICES * self.slice_nanos);
        let per_second = recent.count() as f64 * 1e9 / span_nanos as f64;
        Some((recent, per_second))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_near_the_truth_and_a_bound_is_in_its_bucket() {
        let histogram = Histogram::default();
        assert_eq!(Latencies::of([&histogram]).quantile(0.5), None);
        (1..=1000).for_each(|micros| histogram.record(Duration::from_micros(micros), 1));
        let all = Latencies::of([&histogram]);
        assert_eq!([0.5, 0.99].map(|it| all.quantile(it).unwrap().as_micros()), [500, 990]);

        let buckets: Vec<_> = all.cumulative().map(|(le, n)| (le.as_micros(), n)).collect();
        assert_eq!(buckets[..4], [(10, 10), (25, 25), (50, 50), (100, 100)]);
        assert_eq!(buckets.last(), Some(&(10_000_000, 1000)));
    }

    #[test]
    fn only_the_last_span_is_recent() {
        let (histogram, recent) =
            (Histogram::default(), RecentLatencies::new(Duration::from_secs(2)));
        let (at, current) =
            (|secs| recent.start + Duration::from_secs(secs), || Latencies::of([&histogram]));
        for (second, micros) in [(1, 900), (10, 9), (11, 9)] {
            recent.before_recording(at(second), current);
            histogram.record(Duration::from_micros(micros), 1);
        }
        let (latencies, per_second) = recent.read(at(12), current).unwrap();
        assert_eq!((latencies.count(), latencies.sum.as_micros(), per_second), (2, 18, 1.0));
        assert_eq!(recent.read(at(14), current), None);
    }
}
