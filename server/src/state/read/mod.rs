//! Reading one key of a state: its value, its windows, or merges of them. What has expired is never
//! shown, whether or not its timer has fired.

mod budget;
mod collection;
mod estimate;
mod keys;
mod newest;
mod selection;
mod union;
mod values;
mod view;

use std::ops::{Range, RangeInclusive};

use qstate_proto::wire::{self, At, Content, Merged, WindowQuery};

pub use budget::{
    MAX_ANSWER_BYTES, MAX_HELD_BYTES, MAX_STEPS, MODEST_BYTES, ReadBudget, ReadFailure, ReadTier,
};
pub use collection::MAX_GATHERED_BYTES;
pub use keys::{KeyRange, Listed, ReadKey, StoredEntry};
use newest::{CellQuery, NewestWindows};
pub use selection::{Selection, field, inside};
pub use values::empty_value;
use values::merge_steps;
pub use view::ReadRequest;
use view::View;

use super::entry::{Body, Entry, Row};
use super::shared::State;
use super::table::Weigh;
use crate::binary::Corrupt;
use crate::job::{OperatorPlan, StatePlan};
use crate::log::Point;
use crate::text::Invalid;
use crate::time::{self, Aligned, DAY, HOUR, Millis, Moment, Shape, Windowing};

const DEFAULT_WINDOWS: u32 = 100;
const MAX_LOCKED_READ_BYTES: usize = 256;

pub struct Reading {
    /// `None` for an unknown key.
    pub entry: Option<wire::Entry>,
    /// The last event of this state that had been applied.
    pub point: Point,
    pub moment: Moment,
}

/// A window's start and end, if it is one, its value, and when it was read.
type ForSink = (Option<(Millis, Millis)>, String, Point);

impl State {
    /// Reads whole values for a caller that has no other work to hold up.
    pub fn get(&self, key: &str, now: impl Fn() -> Millis) -> Result<Reading, ReadFailure> {
        let budget = ReadBudget::new(&ReadTier::Unbounded);
        self.read(ReadRequest::whole(key.into(), &budget), now)
    }

    /// `now` is where a trailing read ends by default.
    pub fn read(
        &self,
        request: ReadRequest,
        now: impl Fn() -> Millis,
    ) -> Result<Reading, ReadFailure> {
        let Some(windowing) = &self.plan.windowing else {
            if request.selection.is_whole()
                && let Some(reading) = self.read_hot_row(request.key.bytes)
            {
                return reading;
            }
            let view = View::take(self, request, |_| CellQuery::default())?;
            let content = |view: View| Ok(Content::Value(view.into_value()?.ok_or(Corrupt)?));
            return self.reading(view, content);
        };
        let default = match request.selection.is_of_elements() {
            true => WindowQuery::Holding { at: At::Default },
            false => WindowQuery::List { from: None, to: None, limit: None },
        };
        match *request.windows.unwrap_or(&default) {
            WindowQuery::List { from, to, limit } => {
                let limit = limit.unwrap_or(DEFAULT_WINDOWS) as usize;
                self.list(request, windowing, limit, |_| starting(windowing, from, to))
            }
            WindowQuery::Holding { at } => {
                self.holding(request, windowing, |moment| time_of(at, moment, &now))
            }
            WindowQuery::Merge { from, to } => {
                self.merges(request, windowing, |_, _| vec![starting(windowing, from, to)])
            }
            WindowQuery::Trailing { ref spans, at } => {
                let ranges = |aligned: &Aligned, moment: &Moment| {
                    let at = time_of(at, moment, &now);
                    spans.iter().map(|span| trailing(aligned, *span, at)).collect()
                };
                self.merges(request, windowing, ranges)
            }
        }
    }

    /// If `query` is a merge that reaches back before the state is sure to have all of its events, the
    /// time from which it is. Older windows are past `retain`, or from before the state began.
    pub fn partial_before(
        &self,
        query: Option<&WindowQuery>,
        moment: &Moment,
        now: impl Fn() -> Millis,
    ) -> Option<Millis> {
        let windowing = self.plan.windowing.as_ref()?;
        let Shape::Aligned(aligned) = &windowing.shape else { return None };
        let (windows, remembered_from) = match *query? {
            WindowQuery::Merge { from, to } => (starting(windowing, from, to), None),
            WindowQuery::Trailing { ref spans, at } => {
                let at = time_of(at, moment, now);
                // Within a span that is longer than `ttl`, a key may have expired and come back.
                let within_ttl = self.plan.ttl.map(|ttl| trailing(aligned, ttl, at));
                let remembered_from = within_ttl.map(|windows| aligned.start(windows.start));
                (trailing(aligned, *spans.iter().max()?, at), remembered_from)
            }
            WindowQuery::List { .. } | WindowQuery::Holding { .. } => return None,
        };
        let dropped_until = Some(windowing.settled_at(moment.watermark).dropped_until);
        let retained_from = dropped_until
            .filter(|until| *until > Millis::MIN)
            .map(|until| aligned.start(aligned.first_ending_after(until)));
        let whole_from = retained_from.max(remembered_from).max(self.plan.began)?;
        (!windows.is_empty() && aligned.start(windows.start) < whole_from).then_some(whole_from)
    }

    /// The usual read, which needs no copy of the key: its row is hot, small and of built-in
    /// aggregates, so it is written out under the lock.
    #[inline]
    fn read_hot_row(&self, key: &[u8]) -> Option<Result<Reading, ReadFailure>> {
        let OperatorPlan::Aggregates(aggregates) = &self.plan.operator else { return None };
        if aggregates.collections() > 0 {
            return None;
        }
        let tables = self.tables.read();
        let (point, moment) = (tables.point, tables.moment);
        let &Entry { updated_at, body: Body::Row(ref row) } = tables.entries.table.get(key)? else {
            return None;
        };
        let is_small = row.heap_bytes() <= MAX_LOCKED_READ_BYTES
            && row.iter().all(|accumulator| accumulator.collection_len() == 0);
        (is_small && !self.has_expired(updated_at, &moment)).then(|| {
            let mut json = Vec::with_capacity(24);
            aggregates.write_json(row, &mut json)?;
            let content = Content::Value(String::from_utf8(json).map_err(|_| Corrupt)?);
            Ok(Reading { entry: Some(wire::Entry { updated_at, content }), point, moment })
        })
    }

    fn has_expired(&self, updated_at: Millis, moment: &Moment) -> bool {
        self.plan.ttl.is_some_and(|ttl| moment.clock >= updated_at + ttl)
    }

    /// A key's value, or one window by its number or its start, even if it has just expired.
    pub fn for_sink(
        &self,
        key: &[u8],
        window: Option<i64>,
    ) -> Result<Option<ForSink>, ReadFailure> {
        let budget = ReadBudget::new(&ReadTier::Unbounded);
        let request = ReadRequest::whole(key.into(), &budget);
        let (Some(window), Some(windowing)) = (window, &self.plan.windowing) else {
            let view = View::take(self, request, |_| CellQuery::default())?;
            let point = view.point;
            return Ok(view.into_value()?.map(|value| (None, value, point)));
        };
        let newest = NewestWindows::new(windowing, window..window + 1, Millis::MIN, 1);
        let view = View::take(self, request, |_| newest.into_query())?;
        let point = view.point;
        let Content::Windows { mut windows, .. } = view.into_windows()? else { return Ok(None) };
        Ok(windows.pop().map(|window| (Some((window.start, window.end)), window.value, point)))
    }

    fn reading<'v>(
        &self,
        view: View<'v>,
        content: impl FnOnce(View<'v>) -> Result<Content, ReadFailure>,
    ) -> Result<Reading, ReadFailure> {
        let (point, moment, updated_at) = (view.point, view.moment, view.entry.updated_at);
        let has_expired = self.has_expired(updated_at, &moment);
        let windows = self.plan.windowing.as_ref().zip(view.entry.cells());
        let is_dropped =
            windows.is_some_and(|(windowing, cells)| windowing.is_dropped(cells.last_end, &moment));
        let is_shown = view.exists() && !has_expired && !is_dropped;
        let content = is_shown.then(|| content(view)).transpose()?;
        let entry = content.map(|content| wire::Entry { updated_at, content });
        Ok(Reading { entry, point, moment })
    }

    /// The newest `limit` of a range of windows: by number, or for sessions by start.
    fn list(
        &self,
        request: ReadRequest,
        windowing: &Windowing,
        limit: usize,
        range: impl FnOnce(&Moment) -> Range<i64>,
    ) -> Result<Reading, ReadFailure> {
        let view = View::take(self, request, |moment| {
            let dropped_until = windowing.settled_at(moment.watermark).dropped_until;
            NewestWindows::new(windowing, range(moment), dropped_until, limit).into_query()
        })?;
        self.reading(view, View::into_windows)
    }

    /// The window that holds a time. A read of elements needs one value, so it gets that window as a
    /// merge, which is empty if there is none.
    fn holding(
        &self,
        request: ReadRequest,
        windowing: &Windowing,
        time_at: impl FnOnce(&Moment) -> Millis,
    ) -> Result<Reading, ReadFailure> {
        let mut time = 0;
        let mut reading = self.list(request, windowing, 1, |moment| {
            time = time_at(moment);
            match &windowing.shape {
                Shape::Aligned(aligned) => {
                    let window = aligned.first_ending_after(time);
                    window..window + 1
                }
                Shape::Session { .. } => Millis::MIN..time.saturating_add(1),
            }
        })?;
        if let Some(entry) = &mut reading.entry
            && let Content::Windows { windows, more } = &mut entry.content
        {
            windows.retain(|window| (window.start..window.end).contains(&time));
            *more = false;
            if request.selection.is_of_elements() {
                entry.content = Content::Merged(vec![match windows.pop() {
                    Some(it) => Merged { covers: Some((it.start, it.end)), value: it.value },
                    None => {
                        Merged { covers: None, value: empty_value(&self.plan, request.selection)? }
                    }
                }]);
            }
        }
        Ok(reading)
    }

    /// One value for each of some ranges of tumbling windows, which all have the same end. A trailing
    /// span is said to cover its whole range, and any other merge the windows that were found in it.
    fn merges(
        &self,
        request: ReadRequest,
        windowing: &Windowing,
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
            CellQuery { range, merges: true, newest: None }
        })?;
        self.reading(view, |mut view| {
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
                    value: values.write(index, row.as_ref())?,
                };
            }
            Ok(Content::Merged(merged))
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

/// Refuses a query that the state's windows cannot answer.
pub fn check_windows(plan: &StatePlan, query: &WindowQuery) -> Result<(), Invalid> {
    let windowing = plan.windowing.as_ref().ok_or("it has no windows")?;
    match (query, &windowing.shape, &plan.operator) {
        (WindowQuery::List { .. } | WindowQuery::Holding { .. }, ..) => return Ok(()),
        (.., OperatorPlan::Fold(fold)) if !fold.can_merge() => {
            return Err("its fold has no merge function".into());
        }
        (_, Shape::Aligned(aligned), _) if aligned.tumbles() => {}
        _ => return Err("only tumbling windows can be merged".into()),
    }
    if let (WindowQuery::Trailing { spans, .. }, Some(retain)) = (query, windowing.retain)
        && let Some(&span) = spans.iter().find(|span| **span > retain)
    {
        let [span, retain] = [span, retain].map(show_either_way);
        return Err(format!(
            "a span of {span} is longer than its 'retain' of {retain}, so older windows would be \
             missing from it"
        )
        .into());
    }
    Ok(())
}

/// A day is written `24h` as often as `1d`, and only its length is known here.
fn show_either_way(duration: Millis) -> String {
    let shown = time::show_duration(duration);
    if duration > 0 && duration % DAY == 0 {
        format!("{shown} ({}h)", duration / HOUR)
    } else {
        shown
    }
}

/// The windows that overlap the `span` up to `at`.
fn trailing(aligned: &Aligned, span: Millis, at: Millis) -> Range<i64> {
    aligned.first_ending_after(at.saturating_sub(span))..aligned.pane_of(at) + 1
}

pub fn time_of(at: At, moment: &Moment, now: impl Fn() -> Millis) -> Millis {
    match at {
        At::Time(time) => time,
        At::Default if !moment.has_ended => now().max(moment.clock),
        At::Default | At::Latest => moment.latest,
    }
}

/// The windows that start in `from..to`: by number, or for sessions by start.
fn starting(windowing: &Windowing, from: Option<Millis>, to: Option<Millis>) -> Range<i64> {
    let (from, to) = (from.unwrap_or(Millis::MIN), to.unwrap_or(Millis::MAX));
    match &windowing.shape {
        Shape::Aligned(aligned) => {
            aligned.first_starting_from(from)..aligned.first_starting_from(to)
        }
        Shape::Session { .. } => from..to,
    }
}
