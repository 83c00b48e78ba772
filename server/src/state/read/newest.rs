//! Lists a key's newest windows, each merged from the cells that count for it.

use std::ops::Range;

use qstate_proto::wire::{self, Content};

use super::budget::ReadFailure;
use super::values::{RowCopy, merge_steps};
use super::view::{CellQuery, View};
use crate::aggregate::Accumulator;
use crate::state::entry::CellId;
use crate::state::table::Weigh;
use crate::store::Order;
use crate::time::{Aligned, Millis, Shape, Windowing};

/// What a pane takes in memory besides its row's own bytes.
const PANE_BYTES: usize = 128;

/// Finds the newest windows of a range, from its cells, newest first.
#[derive(Clone)]
pub struct NewestWindows<'w> {
    windowing: &'w Windowing,
    range: Range<i64>,
    /// A window that ends by this time is not shown.
    dropped_until: Millis,
    limit: usize,
    /// Newest first, and one more than `limit` if there are more.
    windows: Vec<i64>,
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

    pub fn query(&self) -> CellQuery<impl FnMut(CellId, Millis) -> bool + Clone + use<'w>> {
        let (range, merges) = match &self.windowing.shape {
            _ if self.range.is_empty() => (0..0, false),
            Shape::Aligned(aligned) => (
                aligned.panes_of(self.range.start).start..aligned.panes_of(self.range.end - 1).end,
                !aligned.tumbles(),
            ),
            Shape::Session { .. } => (self.range.clone(), false),
        };
        let mut newest = self.clone();
        let stop = move |id, end| newest.add(id, end);
        CellQuery { range, order: Order::Descending, merges, stop }
    }

    /// The first and last window that a cell counts for.
    fn windows_of(&self, id: CellId) -> (i64, i64) {
        let Shape::Aligned(aligned) = &self.windowing.shape else { return (id.at, id.at) };
        let (first, last) = aligned.windows_of(id.at);
        (first + i64::from(id.skip), last)
    }

    /// Notes the windows of the next cell, and says whether no further cell can matter.
    fn add(&mut self, id: CellId, end: Millis) -> bool {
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

    pub fn list<Stop: FnMut(CellId, Millis) -> bool + Clone>(
        mut self,
        mut view: View<Stop>,
    ) -> Result<Content, ReadFailure> {
        let (hot, windowing) = (view.take_hot(), self.windowing);
        let mut found = Vec::new();
        match &windowing.shape {
            Shape::Aligned(aligned) if !aligned.tumbles() => {
                let mut panes = Vec::new();
                view.walk(hot, |id, end, row| {
                    self.add(id, end);
                    view.budget.hold(PANE_BYTES + row.row.heap_bytes())?;
                    panes.push((self.windows_of(id), row));
                    Ok(())
                })?;
                panes.reverse();
                found = self.merge_panes(aligned, panes, &view)?;
            }
            // A window is one cell, which is written and let go before the next is read.
            shape => {
                view.walk(hot, |id, end, row| {
                    let known = self.windows.len();
                    self.add(id, end);
                    if self.windows.len() > known && known < self.limit {
                        let start = match shape {
                            Shape::Aligned(aligned) => aligned.start(id.at),
                            Shape::Session { .. } => id.at,
                        };
                        found.push((start, end, view.values(1).only(row)?));
                    }
                    Ok(())
                })?;
                found.reverse();
            }
        }
        let complete_until = view.moment.complete_until();
        let windows = found.into_iter().map(|(start, end, value)| wire::Window {
            start,
            end,
            value,
            is_complete: end <= complete_until,
            is_final: windowing.final_at(end) <= complete_until,
        });
        Ok(Content::Windows { windows: windows.collect(), more: self.windows.len() > self.limit })
    }

    /// The start, end and value of each sliding window, oldest first. So are `panes`, each with the
    /// first and last window that it counts for.
    fn merge_panes<Stop: FnMut(CellId, Millis) -> bool + Clone>(
        &self,
        aligned: &Aligned,
        panes: Vec<((i64, i64), RowCopy)>,
        view: &View<Stop>,
    ) -> Result<Vec<(Millis, Millis, String)>, ReadFailure> {
        let windows = Vec::from_iter(self.windows.iter().copied().take(self.limit).rev());
        let (mut values, mut rows) = (view.values(windows.len()), Vec::with_capacity(panes.len()));
        for ((first, last), pane) in panes {
            let holders = windows.partition_point(|window| *window < first)
                ..windows.partition_point(|window| *window <= last);
            let row = values.add(pane, holders.clone());
            // A pane that has only collections costs nothing more for each window that holds it.
            if row.iter().any(|accumulator| !matches!(accumulator, Accumulator::Empty)) {
                view.budget.spend(merge_steps(&row).saturating_mul(holders.len() as u64))?;
                rows.push(((first, last), row));
            }
        }
        let each = windows.iter().enumerate().map(|(index, &window)| {
            let last_holder = aligned.windows_of(aligned.panes_of(window).end - 1).1;
            let from = rows.partition_point(|((_, last), _)| *last < window);
            let to = rows.partition_point(|((_, last), _)| *last <= last_holder);
            let mut merged = None;
            for (_, row) in rows[from..to].iter().filter(|((first, _), _)| *first <= window) {
                view.budget.check_caller()?;
                values.merge(&mut merged, row)?;
            }
            Ok((aligned.start(window), aligned.end(window), values.write(index, merged.as_ref())?))
        });
        each.collect()
    }
}
