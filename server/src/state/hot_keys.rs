//! Finds the keys that get the most events, from a sample, in a few kilobytes.
//!
//! The sample thins as events come, so a flood costs little more than a trickle. It goes into a
//! Space-Saving sketch (Metwally, Agrawal and El Abbadi), which is started anew in each period of the
//! log's clock. Nothing here is stored, and no result depends on it.

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::time::{Millis, SECOND};

/// A report covers this period and the one before.
const PERIOD: Millis = 30 * SECOND;
/// A key with more than one in this many of a partition's events cannot be missed.
const COUNTERS: usize = 32;
/// One sample stands for about one in this many of the period's events so far.
const RESOLUTION: u64 = 256;
/// Longer keys are cut short, and told apart by their hash.
const MAX_KEY_BYTES: usize = 256;
/// But this many of them, the hottest, are kept whole so that they can be looked up.
const WHOLE_KEYS: usize = 4;

struct Counter {
    hash: u64,
    key: Vec<u8>,
    /// An upper bound on `events`: it includes the count of the key that this one replaced.
    at_most: u64,
    events: u64,
}

#[derive(Default)]
struct Sketch {
    period: i64,
    events: u64,
    counters: Vec<Counter>,
}

impl Sketch {
    fn add(&mut self, whole: &[u8], weight: u64) {
        let (hash, key) = (xxh3_64(whole), &whole[..whole.len().min(MAX_KEY_BYTES)]);
        self.events += weight;
        if let Some(index) = self.counters.iter().position(|counter| counter.hash == hash) {
            let counter = &mut self.counters[index];
            counter.at_most += weight;
            counter.events += weight;
            if counter.key.len() < whole.len() {
                self.keep_whole(index, whole);
            }
        } else if self.counters.len() < COUNTERS {
            // Some key has to be drawn, so being drawn once shows no more than that one event.
            self.counters.push(Counter { hash, key: key.into(), at_most: weight, events: 1 });
        } else if let Some(least) = self.counters.iter_mut().min_by_key(|it| it.at_most) {
            least.key = key.into();
            (least.hash, least.at_most, least.events) = (hash, least.at_most + weight, 1);
        }
    }

    /// Gives a counter its whole key, unless [`WHOLE_KEYS`] hotter ones have theirs.
    fn keep_whole(&mut self, index: usize, key: &[u8]) {
        let (events, is_long) =
            (self.counters[index].events, |it: &Counter| it.key.len() > MAX_KEY_BYTES);
        if self.counters.iter().filter(|it| is_long(it)).count() >= WHOLE_KEYS {
            let colder = self.counters.iter_mut().filter(|it| is_long(it) && it.events < events);
            let Some(coldest) = colder.min_by_key(|it| it.events) else { return };
            coldest.key = coldest.key[..MAX_KEY_BYTES].into();
        }
        self.counters[index].key = key.into();
    }
}

/// The readers' side: the sketches of an even and an odd period.
#[derive(Default)]
pub struct HotKeys(Mutex<[Sketch; 2]>);

impl HotKeys {
    pub fn clear(&self) {
        *self.0.lock() = Default::default();
    }

    /// Where the time that [`Self::read`] covers starts.
    pub fn since(&self, now: Millis) -> Millis {
        (now.div_euclid(PERIOD) - 1) * PERIOD
    }

    /// Shows `visit` each hot key's hash, the key or its start, and about how many events it has had
    /// lately, in one part or two. Returns that count for all keys together.
    pub fn read(&self, now: Millis, mut visit: impl FnMut(u64, &[u8], u64)) -> u64 {
        let sketches = self.0.lock();
        let recent = || sketches.iter().filter(|it| it.period + 1 >= now.div_euclid(PERIOD));
        recent().flat_map(|it| &it.counters).for_each(|it| visit(it.hash, &it.key, it.events));
        recent().map(|sketch| sketch.events).sum()
    }
}

/// The task's side.
pub struct Sampler {
    /// Gaps are random, so that input that repeats cannot hide a key.
    random: fastrand::Rng,
    period: i64,
    /// How many events to pass over, and how many the one after them stands for.
    skip: usize,
    weight: u64,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { random: fastrand::Rng::with_seed(0), period: 0, skip: 0, weight: 1 }
    }
}

impl Sampler {
    /// Samples a run of `events`, whose keys `key_at` gives. Mostly that is one subtraction.
    #[inline]
    pub fn offer<'k>(
        &mut self,
        hot: &HotKeys,
        clock: Millis,
        events: usize,
        key_at: impl Fn(usize) -> &'k [u8],
    ) {
        let period = clock.div_euclid(PERIOD);
        if period != self.period {
            (self.period, self.skip, self.weight) = (period, 0, 1);
        }
        while self.skip < events {
            self.take(hot, key_at(self.skip));
        }
        self.skip -= events;
    }

    #[cold]
    fn take(&mut self, hot: &HotKeys, key: &[u8]) {
        let sketch = &mut hot.0.lock()[self.period.rem_euclid(2) as usize];
        if sketch.period != self.period {
            *sketch = Sketch { period: self.period, ..Sketch::default() };
        }
        sketch.add(key, self.weight);
        self.weight = self.random.u64(1..=1 + 2 * (sketch.events / RESOLUTION));
        self.skip += self.weight as usize;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;

    /// Those of at least 1%, in percent.
    fn shares(hot: &HotKeys, now: Millis) -> BTreeMap<u32, u64> {
        let mut found = BTreeMap::<_, u64>::new();
        let all = hot.read(now, |_, key, events| {
            *found.entry(u32::from_be_bytes(key.try_into().unwrap())).or_default() += events;
        });
        let shares = found.into_iter().map(|(key, events)| (key, events * 100 / all));
        shares.filter(|(_, percent)| *percent > 0).collect()
    }

    #[test]
    fn a_hot_key_among_a_million_is_found_from_few_samples_and_then_forgotten() {
        let (hot, mut sampler, samples) = (HotKeys::default(), Sampler::default(), Cell::new(0));
        let keys: Vec<_> =
            (1..=1u32 << 20).map(|n| if n % 4 == 0 { 0 } else { n }.to_be_bytes()).collect();
        for run in keys.chunks(128) {
            sampler.offer(&hot, PERIOD, run.len(), |at| {
                samples.update(|samples| samples + 1);
                &run[at]
            });
        }
        let found = shares(&hot, 2 * PERIOD);
        assert!(found.len() == 1 && (20..=30).contains(&found[&0]), "{found:?}");
        assert!(samples.get() < 3000, "{samples:?}");

        assert_eq!(shares(&hot, 3 * PERIOD), [].into());
        sampler.offer(&hot, 3 * PERIOD, 4, |at| &keys[at % 2]);
        assert_eq!(shares(&hot, 3 * PERIOD), [(1, 50), (2, 50)].into());
    }
}
