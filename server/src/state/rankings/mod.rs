//! The top-N indexes of one state in one partition. Each is built by the first read that needs it, kept up
//! by the task, and dropped when nobody has read it for a while. None is stored.

mod leaders;
mod rank;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bumpalo::Bump;
pub use leaders::{Candidate, Leaders};
pub use rank::{Rank, SortKey};

use crate::aggregate::{Accumulator, Aggregates};
use crate::time::instant;

/// Each costs every event some time, so the least recently read gives way to another.
const MAX_RANKINGS: usize = 8;
const UNUSED_AFTER: Duration = Duration::from_secs(300);
/// One whose keys or texts take more is dropped.
const MAX_BYTES: usize = 1 << 20;

/// What is ranked.
#[derive(Debug, Clone, PartialEq)]
pub struct RankingId {
    /// Among the fields of the state's value.
    pub field: usize,
    pub is_ascending: bool,
    /// Only the keys that start with this.
    pub prefix: String,
    /// A tumbling window, by its number.
    pub window: Option<i64>,
}

struct Ranking {
    id: RankingId,
    leaders: Leaders,
    /// The read that is scanning for it, until that is done.
    builder: Option<Weak<()>>,
    read_at: Instant,
}

#[derive(Default)]
pub struct Rankings(Vec<Ranking>);

impl Rankings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.iter().map(|it| it.leaders.memory_bytes).sum()
    }

    fn find(&mut self, id: &RankingId) -> Option<&mut Ranking> {
        self.0.iter_mut().find(|it| it.id == *id)
    }

    fn add(&mut self, ranking: Ranking) {
        self.0.retain(|it| it.id != ranking.id);
        if self.0.len() == MAX_RANKINGS {
            self.0.sort_by_key(|it| (it.read_at, it.id.window));
            self.0.remove(0);
        }
        self.0.push(ranking);
    }

    /// Starts a ranking afresh, unless another read is building it. It says whether `builder` is to scan all
    /// keys and then [finish](Self::finish). There is none for a window that has had no event.
    pub(super) fn begin(&mut self, id: &RankingId, n: usize, builder: Option<&Arc<()>>) -> bool {
        let others = self.find(id).and_then(|it| it.builder.as_ref()).map_or(0, Weak::strong_count);
        if others == 0 {
            let (leaders, builder) =
                (Leaders::new(n, id.is_ascending), builder.map(Arc::downgrade));
            self.add(Ranking { id: id.clone(), leaders, builder, read_at: instant() });
        }
        builder.is_some()
    }

    pub fn finish(&mut self, id: &RankingId, builder: &Arc<()>, scanned: Leaders) {
        let is_ours = |it: &mut Weak<()>| it.as_ptr() == Arc::as_ptr(builder);
        if let Some(ranking) = self.find(id)
            && ranking.builder.take_if(is_ours).is_some()
        {
            ranking.leaders.take_in(scanned);
            ranking.read_at = instant();
        }
    }

    /// See [`Leaders::candidates`]. `None` if there is no such ranking, or it is not built yet.
    pub fn candidates(&mut self, id: &RankingId, most: usize) -> Option<Vec<Candidate>> {
        let ranking = self.find(id).filter(|it| it.builder.is_none())?;
        ranking.read_at = instant();
        Some(ranking.leaders.candidates(most))
    }

    /// See [`Leaders::correct`].
    pub fn correct(&mut self, id: &RankingId, key: &[u8], version: u64, rank: Option<Rank>) {
        if let Some(ranking) = self.find(id).filter(|it| it.builder.is_none()) {
            ranking.leaders.correct(key, version, rank);
        }
    }

    /// Tells each ranking of the row that a key, or its `window`, has now.
    #[inline]
    pub fn offer(
        &mut self,
        key: &[u8],
        window: Option<i64>,
        all: &Aggregates,
        row: &[Accumulator],
        arena: &mut Bump,
    ) {
        if self.is_empty() {
            return;
        }
        arena.reset();
        self.0.retain_mut(|Ranking { id, leaders, .. }| {
            if id.window != window
                || !(id.prefix.is_empty() || key.starts_with(id.prefix.as_bytes()))
            {
                return true;
            }
            let field = all.field_of(row, id.field, 0, arena);
            field.map(|it| leaders.offer(key, Rank::of_datum(it))).is_some()
                && leaders.memory_bytes <= MAX_BYTES
        });
    }

    /// For the first event of a window. Whoever ranks the newest window will soon ask for this one, which
    /// needs no scan if it is followed from its start.
    pub fn open_window(&mut self, window: i64) {
        let followed = self.0.iter().filter(|it| it.id.window.is_some_and(|it| it < window));
        let next = Vec::from_iter(followed.map(|it| {
            (
                RankingId { window: Some(window), ..it.id.clone() },
                it.leaders.capacity / 2,
                it.read_at,
            )
        }));
        for (id, n, read_at) in next {
            match self.find(&id) {
                Some(known) => known.read_at = known.read_at.max(read_at),
                None => self.add(Ranking {
                    leaders: Leaders::new(n, id.is_ascending),
                    id,
                    builder: None,
                    read_at,
                }),
            }
        }
    }

    pub(super) fn drop_unused(&mut self) {
        self.0.retain(|it| match &it.builder {
            Some(builder) => builder.strong_count() > 0,
            None => instant() - it.read_at < UNUSED_AFTER,
        });
    }
}
