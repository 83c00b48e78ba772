//! Reads that merge tumbling windows: a range, trailing spans, and steps.

mod spans;

use std::iter;
use std::ops::{Range, RangeInclusive};

use qstate_proto::wire::{self, Content, Merged, WindowQuery};

use super::budget::ReadFailure;
use super::newest::CellQuery;
use super::values::merge_steps;
use super::view::{ReadRequest, View};
use super::windows::windows_in;
use super::{Now, Reading};
use crate::binary::Corrupt;
use crate::state::entry::Row;
use crate::state::shared::State;
use crate::state::table::Weigh;
use crate::time::{Aligned, Millis, Moment, Shape, Windowing};

impl State {
    /// One value for each of some ranges of tumbling windows, which all have the same end. A trailing
    /// span is said to cover its whole range, and any other merge the windows that were found in it.
    pub(super) fn merges(
        &self,
        request: ReadRequest,
        windowing: &Windowing,
        now: Now,
        ranges: impl FnOnce(&Aligned, &Moment) -> Vec<Range<i64>>,
    ) -> Result<Reading, ReadFailure> {
        let Shape::Aligned(aligned) = &windowing.shape else { return Err(Corrupt.into()) };
        let covers_range = matches!(request.windows, Some(WindowQuery::Trailing { .. }));
        let mut merges = Vec::new();
        let view = View::take(self, request, |moment| {
            let merge = |(place, range)| Merge { place, range, row: None, found: None };
            merges.extend(ranges(aligned, moment).into_iter().enumerate().map(merge));
            // Longest first, so that those which hold a window are always the first few.
            merges.sort_by_key(|merge| merge.range.start);
            let retained =
                aligned.first_ending_after(windowing.settled_at(moment.watermark).dropped_until);
            let range =
                merges.first().map_or(0..0, |it| it.range.start.max(retained)..it.range.end);
            CellQuery::of(iter::once(range))
        })?;
        self.reading(view, request.decays_to(now), |mut view| {
            let hot = view.take_hot();
            let mut values = view.values(merges.len());
            view.walk(hot, |id, _, cell| {
                let holders = merges.partition_point(|merge| merge.range.start <= id.at);
                let row = values.add(cell, 0..holders);
                view.budget.spend(merge_steps(&row) * holders as u64)?;
                for Merge { row: merged, found, .. } in &mut merges[..holders] {
                    values.merge(merged, &row)?;
                    *found = Some(found.as_ref().map_or(id.at, |found| *found.start())..=id.at);
                }
                Ok(())
            })?;
            let mut merged = vec![Merged { covers: None, value: String::new() }; merges.len()];
            for (index, Merge { place, range, row, found }) in merges.into_iter().enumerate() {
                let covered = if covers_range { Some(range.start..=range.end - 1) } else { found };
                merged[place] = Merged {
                    covers: covered.map(|it| (aligned.start(*it.start()), aligned.end(*it.end()))),
                    value: values.write(index, row.as_ref(), view.decays_to)?,
                };
            }
            Ok(Content::Merged(merged))
        })
    }

    /// Tumbling `windows`, merged into runs that each last a `step`.
    pub(super) fn steps(
        &self,
        request: ReadRequest,
        windowing: &Windowing,
        windows: Range<i64>,
        step: Millis,
        now: Now,
    ) -> Result<Reading, ReadFailure> {
        let Shape::Aligned(aligned) = &windowing.shape else { return Err(Corrupt.into()) };
        let length = windows_in(step, aligned).map_err(|_| Corrupt)?;
        let firsts = Vec::from_iter(windows.clone().step_by(length as usize));
        request.budget.hold(firsts.len() * size_of::<wire::Window>())?;
        let view = View::take(self, request, |moment| {
            let retained =
                aligned.first_ending_after(windowing.settled_at(moment.watermark).dropped_until);
            CellQuery::of(iter::once(windows.start.max(retained)..windows.end))
        })?;
        self.reading(view, request.decays_to(now), |mut view| {
            let hot = view.take_hot();
            let (mut values, mut rows) = (view.values(firsts.len()), vec![None; firsts.len()]);
            view.walk(hot, |id, _, cell| {
                let index = ((id.at - windows.start) / length) as usize;
                let row = values.add(cell, index..index + 1);
                view.budget.spend(merge_steps(&row))?;
                if rows[index].is_none() {
                    view.budget.hold(row.heap_bytes())?;
                }
                values.merge(&mut rows[index], &row)
            })?;
            let steps = firsts.iter().zip(rows).enumerate().map(|(index, (first, row))| {
                let end = aligned.end(windows.end.min(first.saturating_add(length)) - 1);
                let value = values.write(index, row.as_ref(), end.min(view.decays_to))?;
                Ok(view.window(windowing, (aligned.start(*first), end, value)))
            });
            Ok(Content::Windows {
                windows: steps.collect::<Result<_, ReadFailure>>()?,
                more: false,
            })
        })
    }
}

/// One value that is being merged from a range of tumbling windows.
struct Merge {
    /// Its index in the answer.
    place: usize,
    range: Range<i64>,
    row: Option<Row>,
    /// The first and last window that were there.
    found: Option<RangeInclusive<i64>>,
}
