//! The hot keys that the store may lack, in order, so that a scan need not walk the hot table.
//!
//! The task only appends a slot's id, when its key is created. Putting the ids in order is
//! left to whoever scans, so a job that nobody scans pays nothing for it.

use itertools::Itertools;
use parking_lot::Mutex;

use super::SlotId;

/// A scan sorts one run at a time, and the task waits for that.
const RUN_SLOTS: usize = 8192;

#[derive(Default)]
pub struct NewKeys {
    runs: Mutex<Vec<Run>>,
    len: usize,
}

#[derive(Default)]
struct Run {
    slots: Vec<SlotId>,
    is_sorted: bool,
}

impl Run {
    fn sort<'k>(&mut self, key_of: impl Fn(SlotId) -> &'k [u8]) {
        // The stable sort is the one that is quick when all but the newest are in order.
        self.slots.sort_by_key(|slot| key_of(*slot));
        self.is_sorted = true;
    }
}

impl NewKeys {
    #[inline]
    pub fn push(&mut self, slot: SlotId) {
        let runs = self.runs.get_mut();
        if self.len.is_multiple_of(RUN_SLOTS) {
            runs.push(Run::default());
        }
        let run = &mut runs[self.len / RUN_SLOTS];
        run.slots.push(slot);
        (run.is_sorted, self.len) = (false, self.len + 1);
    }

    pub fn count(&self) -> usize {
        self.len
    }

    /// Up to `most` of the slots, evenly spaced.
    pub fn sample(&self, most: usize) -> Vec<SlotId> {
        let (runs, step) = (self.runs.lock(), self.len.div_ceil(most).max(1));
        (0..self.len).step_by(step).map(|at| runs[at / RUN_SLOTS].slots[at % RUN_SLOTS]).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.len * size_of::<SlotId>()
    }

    /// Sorts one run that is full, and says whether there was any left to sort.
    pub fn sort_one<'k>(&self, key_of: impl Fn(SlotId) -> &'k [u8]) -> bool {
        let mut runs = self.runs.lock();
        let run = runs.iter_mut().find(|run| !run.is_sorted && run.slots.len() == RUN_SLOTS);
        run.map(|run| run.sort(key_of)).is_some()
    }

    /// The first `limit` keys that are at least `from`.
    pub fn first<'k>(
        &self,
        from: &[u8],
        limit: usize,
        key_of: impl Fn(SlotId) -> &'k [u8],
    ) -> Vec<&'k [u8]> {
        let mut runs = self.runs.lock();
        runs.iter_mut().filter(|run| !run.is_sorted).for_each(|run| run.sort(&key_of));
        let each_run = runs.iter().map(|Run { slots, .. }| {
            let start = slots.partition_point(|slot| key_of(*slot) < from);
            slots[start..].iter().map(|slot| key_of(*slot))
        });
        each_run.kmerge().take(limit).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_in_order_across_runs_while_more_are_added() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys: Vec<_> = (0..3 * RUN_SLOTS).map(|_| random.u64(..).to_be_bytes()).collect();
        let mut new_keys = NewKeys::default();
        for len in [0, 1, 100, RUN_SLOTS, RUN_SLOTS + 1, keys.len()] {
            (new_keys.len..len).for_each(|slot| new_keys.push(slot as SlotId));
            let mut expected: Vec<_> = keys[..len].iter().filter(|key| key[0] >= 0x80).collect();
            expected.sort();
            expected.truncate(500);
            assert_eq!(new_keys.first(&[0x80], 500, |slot| &keys[slot as usize]), expected);
        }
    }
}
