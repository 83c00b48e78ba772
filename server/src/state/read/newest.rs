//! Which of a key's cells a read is about, and how far back its newest windows reach.

use std::ops::Range;

use crate::state::entry::CellId;
use crate::store::Order;
use crate::time::{Millis, Shape, Windowing};

/// Which cells a read is about. The default is none. A copy is made for each pass over them.
#[derive(Clone, Default)]
pub struct CellQuery<'w> {
    pub range: Range<i64>,
    /// Further ranges, in order, for cells that come oldest first.
    pub later_ranges: Vec<Range<i64>>,
    /// Whether rows will be merged, which takes the elements of sets and not only their number.
    pub merges: bool,
    /// With this the cells come newest first, and only until it has enough.
    pub newest: Option<NewestWindows<'w>>,
}

impl CellQuery<'_> {
    /// For a merge.
    pub fn of(mut ranges: impl Iterator<Item = Range<i64>>) -> Self {
        let range = ranges.next().unwrap_or_default();
        Self { range, later_ranges: ranges.collect(), merges: true, newest: None }
    }

    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<i64>> {
        [&self.range].into_iter().chain(&self.later_ranges).cloned()
    }

    pub fn order(&self) -> Order {
        if self.newest.is_some() { Order::Descending } else { Order::Ascending }
    }

    /// Given the cells in order, it says at which there have been enough. That one is visited, but
    /// its row is not read.
    pub fn stops_at(&mut self, id: CellId, end: Millis) -> bool {
        self.newest.as_mut().is_some_and(|newest| newest.add(id, end))
    }
}

/// Finds the newest windows of a range, from its cells, newest first.
#[derive(Clone)]
pub struct NewestWindows<'w> {
    pub windowing: &'w Windowing,
    range: Range<i64>,
    /// A window that ends by this time is not shown.
    dropped_until: Millis,
    pub limit: usize,
    /// Newest first, and one more than `limit` if there are more.
    pub windows: Vec<i64>,
}

impl<'w> NewestWindows<'w> {
    pub fn new(
        windowing: &'w Windowing,
        mut range: Range<i64>,
        dropped_until: Millis,
        limit: usize,
    ) -> Self {
        if let Shape::Aligned(aligned) = &windowing.shape {
            range.start = range.start.max(aligned.first_ending_after(dropped_until));
        }
        Self { windowing, range, dropped_until, limit, windows: Vec::new() }
    }

    pub fn into_query(self) -> CellQuery<'w> {
        let (range, merges) = match &self.windowing.shape {
            _ if self.range.is_empty() => (0..0, false),
            Shape::Aligned(aligned) => (
                aligned.panes_of(self.range.start).start..aligned.panes_of(self.range.end - 1).end,
                !aligned.tumbles(),
            ),
            Shape::Session { .. } => (self.range.clone(), false),
        };
        CellQuery { range, later_ranges: Vec::new(), merges, newest: Some(self) }
    }

    /// The first and last window that a cell counts for.
    pub fn windows_of(&self, id: CellId) -> (i64, i64) {
        let Shape::Aligned(aligned) = &self.windowing.shape else { return (id.at, id.at) };
        let (first, last) = aligned.windows_of(id.at);
        (first + i64::from(id.skip), last)
    }

    /// Notes the windows of the next cell, and says whether no further cell can matter.
    pub fn add(&mut self, id: CellId, end: Millis) -> bool {
        if end <= self.dropped_until {
            return true;
        }
        // Cells come in order of their last windows, so whatever is new lies below all that is known.
        let (first, last) = self.windows_of(id);
        let below = self.windows.last().map_or(self.range.end, |lowest| *lowest).min(last + 1);
        let room = self.limit + 1 - self.windows.len();
        self.windows.extend((first.max(self.range.start)..below).rev().take(room));
        self.windows.len() > self.limit && last < self.windows[self.limit - 1]
    }
}
