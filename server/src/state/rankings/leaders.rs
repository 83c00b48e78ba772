//! The best keys of one ranking in one partition.
//!
//! It keeps a bound for each of some keys, and a floor for all the rest. No key ranks better than its bound,
//! or than the floor if it has none. So the task need only report a key that passes the floor. One that
//! falls, expires or is deleted keeps a bound that is too good, until a reader finds that out.
//!
//! ```text
//! bounds   c: 90   a: 70   f: 65        floor  (40, "k")
//! truth    c: 90   a: 12   f: 65        a top 2 reads c, a and f, and needs no other key
//! ```

use std::cmp::Ordering;

use super::rank::{Rank, SortKey};
use crate::expr::order::TextRank;

/// What a bound takes besides its key and any text that it has.
const BOUND_BYTES: usize = 160;

struct Bound {
    rank: Rank,
    /// When it was set, so that a reader corrects only what it has seen.
    version: u64,
}

/// A key that may be among the best.
pub struct Candidate {
    pub bound: SortKey,
    /// `None` if it is no candidate itself, and only stands for all that are left.
    pub version: Option<u64>,
}

pub struct Leaders {
    is_ascending: bool,
    /// It grows to twice this many bounds, and is then cut back.
    pub(super) capacity: usize,
    bounds: foldhash::HashMap<Box<[u8]>, Bound>,
    floor: Option<(Rank, Box<[u8]>)>,
    version: u64,
    pub(super) memory_bytes: usize,
}

impl Leaders {
    /// With room to spare for a top `n`, so that many keys can fall before it runs short.
    pub fn new(n: usize, is_ascending: bool) -> Self {
        let (capacity, bounds) = ((2 * n).max(128), Default::default());
        Self { is_ascending, capacity, bounds, floor: None, version: 0, memory_bytes: 0 }
    }

    #[inline]
    fn order(
        &self,
        (rank, key): (&Rank, &[u8]),
        (other_rank, other_key): (&Rank, &[u8]),
    ) -> Ordering {
        rank.order(other_rank, self.is_ascending).then_with(|| key.cmp(other_key))
    }

    #[inline]
    fn passes_floor(&self, key: &[u8], rank: &Rank) -> bool {
        self.floor
            .as_ref()
            .is_none_or(|floor| self.order((rank, key), (&floor.0, &floor.1)).is_lt())
    }

    /// Says what a key's rank is now.
    #[inline]
    pub fn offer(&mut self, key: &[u8], rank: Rank) {
        if self.passes_floor(key, &rank) {
            self.set(key, rank);
        }
    }

    fn set(&mut self, key: &[u8], rank: Rank) {
        self.version += 1;
        self.memory_bytes += weight(key, &rank);
        let bound = Bound { rank, version: self.version };
        match self.bounds.get_mut(key) {
            Some(old) => self.memory_bytes -= weight(key, &std::mem::replace(old, bound).rank),
            None => _ = self.bounds.insert(key.into(), bound),
        }
        if self.bounds.len() >= 2 * self.capacity {
            let (key, bound) = self.best(self.capacity + 1)[self.capacity];
            self.raise_floor(bound.rank.clone(), key.into());
        }
    }

    fn raise_floor(&mut self, rank: Rank, key: Box<[u8]>) {
        if self.passes_floor(&key, &rank) {
            self.floor = Some((rank, key));
            let mut bounds = std::mem::take(&mut self.bounds);
            bounds.retain(|key, bound| self.passes_floor(key, &bound.rank));
            self.memory_bytes = bounds.iter().map(|(key, bound)| weight(key, &bound.rank)).sum();
            self.bounds = bounds;
        }
    }

    /// Up to `most` bounds, which is not zero. The last is the worst of them.
    fn best(&self, most: usize) -> Vec<(&[u8], &Bound)> {
        let mut all = Vec::from_iter(self.bounds.iter().map(|(key, bound)| (&**key, bound)));
        if let Some(last) = most.min(all.len()).checked_sub(1) {
            all.select_nth_unstable_by(last, |a, b| self.order((&a.1.rank, a.0), (&b.1.rank, b.0)));
        }
        all.truncate(most);
        all
    }

    /// Takes in what a scan has seen of every key. It began after this one did, so a key that has changed
    /// since it was seen has been offered here.
    pub(super) fn take_in(&mut self, scanned: Self) {
        scanned.floor.into_iter().for_each(|(rank, key)| self.raise_floor(rank, key));
        for (key, Bound { rank, .. }) in scanned.bounds {
            if !self.bounds.contains_key(&key) {
                self.offer(&key, rank);
            }
        }
    }

    /// Up to `most` candidates, and then a bound on all other keys, if there can be any.
    pub(super) fn candidates(&self, most: usize) -> Vec<Candidate> {
        let candidate = |key: &[u8], rank: &Rank, version| {
            let key = String::from_utf8_lossy(key).into_owned();
            Candidate {
                bound: SortKey { rank: rank.clone(), is_ascending: self.is_ascending, key },
                version,
            }
        };
        let best = self.best(most.saturating_add(1)).into_iter().enumerate();
        let best = best.map(|(index, (key, it))| {
            candidate(key, &it.rank, (index < most).then_some(it.version))
        });
        best.chain(self.floor.iter().map(|(rank, key)| candidate(key, rank, None))).collect()
    }

    /// Says what a candidate's rank was when it was read, or that it had none.
    pub(super) fn correct(&mut self, key: &[u8], version: u64, rank: Option<Rank>) {
        if self.bounds.get(key).is_some_and(|bound| bound.version == version) {
            self.memory_bytes -= self.bounds.remove(key).map_or(0, |old| weight(key, &old.rank));
            rank.into_iter().for_each(|rank| self.offer(key, rank));
        }
    }
}

fn weight(key: &[u8], rank: &Rank) -> usize {
    BOUND_BYTES
        + key.len()
        + if let Rank::Text(TextRank::Other(text)) = rank { text.len() } else { 0 }
}
