//! Reading one key of a state: its value, its windows, or merges of them. What has expired is never
//! shown, whether or not its timer has fired.

mod budget;
mod collection;
mod estimate;
mod keys;
mod merges;
mod newest;
mod rows;
mod selection;
mod union;
mod values;
mod view;
mod windows;

use std::ops::Range;

use qstate_proto::wire::{self, At, Content, Merged, WindowQuery};

pub use budget::{
    MAX_ANSWER_BYTES, MAX_HELD_BYTES, MAX_STEPS, MODEST_BYTES, ReadBudget, ReadFailure, ReadTier,
};
pub use collection::MAX_GATHERED_BYTES;
pub use keys::{KeyRange, Listed, ReadKey, StoredEntry};
use newest::{CellQuery, NewestWindows};
pub use rows::{FoundRows, Joined, Rows};
pub use selection::{Selection, field, inside};
pub use values::empty_value;
pub use view::ReadRequest;
use view::View;
pub use windows::time_of;
use windows::{starting, trailing};

use super::entry::{Body, Entry};
use super::shared::State;
use super::table::Weigh;
use crate::binary::Corrupt;
use crate::job::OperatorPlan;
use crate::log::Point;
use crate::time::{Aligned, Millis, Moment, Shape, Windowing};

const DEFAULT_WINDOWS: u32 = 100;
const MAX_LOCKED_READ_BYTES: usize = 256;

pub struct Reading {
    /// `None` for an unknown key.
    pub entry: Option<wire::Entry>,
    /// The last event of this state that had been applied.
    pub point: Point,
    pub moment: Moment,
}

/// The time of day, for a read that needs it.
type Now<'n> = &'n dyn Fn() -> Millis;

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
        let now = &now;
        let Some(windowing) = &self.plan.windowing else {
            if request.selection.is_whole()
                && let Some(reading) = self.read_hot_row(request, now)
            {
                return reading;
            }
            let view = View::take(self, request, |_| CellQuery::default())?;
            let content = |view: View| Ok(Content::Value(view.into_value()?.ok_or(Corrupt)?));
            return self.reading(view, request.decays_to(now), content);
        };
        let default = match request.selection.is_of_elements() {
            true => WindowQuery::Holding { at: At::Default },
            false => WindowQuery::List { from: None, to: None, limit: None },
        };
        match *request.windows.unwrap_or(&default) {
            WindowQuery::List { from, to, limit } => {
                let limit = limit.unwrap_or(DEFAULT_WINDOWS) as usize;
                self.list(request, windowing, limit, now, |_| starting(windowing, from, to))
            }
            WindowQuery::Holding { at } => self.holding(request, windowing, at, now),
            WindowQuery::Merge { from, to } => {
                self.merges(request, windowing, now, |_, _| vec![starting(windowing, from, to)])
            }
            WindowQuery::Trailing { ref spans, at } if let Some(all) = self.rolls_up(&request) => {
                self.spans(request, (all, windowing), (spans, at), now)
            }
            WindowQuery::Trailing { ref spans, at } => {
                let ranges = |aligned: &Aligned, moment: &Moment| {
                    let at = time_of(at, moment, now);
                    spans.iter().map(|span| trailing(aligned, *span, at)).collect()
                };
                self.merges(request, windowing, now, ranges)
            }
            WindowQuery::Steps { from, to, step } => {
                self.steps(request, windowing, starting(windowing, Some(from), Some(to)), step, now)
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
            WindowQuery::Steps { from, to, .. } => {
                (starting(windowing, Some(from), Some(to)), None)
            }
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
    fn read_hot_row(&self, request: ReadRequest, now: Now) -> Option<Result<Reading, ReadFailure>> {
        let OperatorPlan::Aggregates(aggregates) = &self.plan.operator else { return None };
        if aggregates.collections() > 0 {
            return None;
        }
        let tables = self.tables.read();
        let (point, moment) = (tables.point, tables.moment);
        let &Entry { updated_at, body: Body::Row(ref row) } =
            tables.entries.table.get(request.key.bytes)?
        else {
            return None;
        };
        let is_small = row.heap_bytes() <= MAX_LOCKED_READ_BYTES
            && row
                .iter()
                .take(aggregates.width())
                .all(|accumulator| accumulator.collection_len() == 0);
        (is_small && !self.has_expired(updated_at, &moment)).then(|| {
            let mut json = Vec::with_capacity(24);
            let at = if aggregates.decay() { request.decays_to(now)(&moment) } else { 0 };
            aggregates.write_json(row, at, &mut json)?;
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
        mut view: View<'v>,
        decays_to: impl Fn(&Moment) -> Millis,
        content: impl FnOnce(View<'v>) -> Result<Content, ReadFailure>,
    ) -> Result<Reading, ReadFailure> {
        let (point, moment, updated_at) = (view.point, view.moment, view.entry.updated_at);
        if self.plan.decays() {
            view.decays_to = decays_to(&moment);
        }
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
        now: Now,
        range: impl FnOnce(&Moment) -> Range<i64>,
    ) -> Result<Reading, ReadFailure> {
        let view = View::take(self, request, |moment| {
            let dropped_until = windowing.settled_at(moment.watermark).dropped_until;
            NewestWindows::new(windowing, range(moment), dropped_until, limit).into_query()
        })?;
        self.reading(view, request.decays_to(now), View::into_windows)
    }

    /// The window that holds a time. A read of elements needs one value, so it gets that window as a
    /// merge, which is empty if there is none.
    fn holding(
        &self,
        request: ReadRequest,
        windowing: &Windowing,
        at: At,
        now: Now,
    ) -> Result<Reading, ReadFailure> {
        let mut time = 0;
        let mut reading = self.list(request, windowing, 1, now, |moment| {
            time = time_of(at, moment, now);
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
}

impl ReadRequest<'_> {
    /// The time that its values decay to, at a given moment.
    fn decays_to(self, now: Now) -> impl Fn(&Moment) -> Millis {
        let (at, most) = match self.windows {
            Some(WindowQuery::Holding { at } | WindowQuery::Trailing { at, .. }) => (*at, None),
            Some(WindowQuery::Merge { to, .. }) => (At::Default, *to),
            _ => (At::Default, None),
        };
        move |moment| time_of(at, moment, now).min(most.unwrap_or(Millis::MAX))
    }
}
