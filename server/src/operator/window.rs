//! Windows. A key has a cell for each session, or for each pane: the stretch of time that tumbling and
//! sliding windows are made of. An event changes one cell, and a read merges a window from its panes.
//!
//! ```text
//! size 3m, slide 1m    panes     [10:00]  [10:01]  [10:02]  [10:03]
//!                      counts       2        0        5        1
//!                      windows   10:00..10:03 = 7,   10:01..10:04 = 6
//! ```

use super::turn::Stalled;
use crate::binary::Corrupt;
use crate::job::StatePlan;
use crate::log::Point;
use crate::state::{Action, Cell, CellId, Cells, Entry, Located, Row, SideEffects, TimeDomain};
use crate::time::{Aligned, Millis, Shape, Windowing};

/// Where in its entry an event is folded.
#[derive(Debug, Clone, Copy)]
pub enum Assignment {
    Whole,
    Pane(CellId),
    /// The session that it will be in, and the starts of those that become part of that, in order.
    Session {
        start: Millis,
        end: Millis,
        joins: [Option<Millis>; 2],
    },
}

impl Assignment {
    /// `None` if the event is late. It changes nothing.
    #[inline]
    pub fn of(it: &Located, windowing: &Windowing, entry: &Entry) -> Result<Option<Self>, Stalled> {
        match &windowing.shape {
            Shape::Aligned(aligned) => pane(windowing, aligned, entry.cells(), it),
            Shape::Session { gap } => session(windowing, *gap, entry.cells(), it),
        }
    }

    /// The rows that the event is folded into: at most one, unless it joins two sessions.
    #[inline]
    pub fn rows(self, entry: &Entry) -> [Option<&Row>; 2] {
        let row = |id| Some(&entry.cells()?.get(id)?.as_ref()?.row);
        match self {
            Self::Whole => [entry.row(), None],
            Self::Pane(id) => [row(id), None],
            Self::Session { joins, .. } => joins.map(|start| row(CellId::at(start?))),
        }
    }
}

/// `None` if every window that holds the event is final.
#[inline]
fn pane(
    windowing: &Windowing,
    aligned: &Aligned,
    cells: Option<&Cells>,
    it: &Located,
) -> Result<Option<Assignment>, Stalled> {
    let mut id = CellId::at(aligned.pane_of(it.event.time));
    let final_until = windowing.settled_at(it.watermark).final_until;
    if it.event.time < final_until {
        let ((first, last), first_open) =
            (aligned.windows_of(id.at), aligned.first_ending_after(final_until));
        if first_open > last {
            return Ok(None);
        }
        id.skip = (first_open - first).max(0) as u32;
    }
    match cells {
        Some(cells) if !it.has_cells && id.at <= cells.stored_until && cells.get(id).is_none() => {
            Err(Stalled::Cell(id))
        }
        _ => Ok(Some(Assignment::Pane(id))),
    }
}

/// `None` if the event overlaps a final session, or is too old to be the start of one.
fn session(
    windowing: &Windowing,
    gap: Millis,
    cells: Option<&Cells>,
    it: &Located,
) -> Result<Option<Assignment>, Stalled> {
    let (time, is_final) = (it.event.time, |end| windowing.final_at(end) <= it.watermark);
    let (mut start, mut end, mut joins) = (time, time + gap, [None; 2]);
    if let Some(cells) = cells {
        let live = |range| {
            cells.range(range).rev().filter_map(|(id, cell)| Some((id.at, cell.as_ref()?.end)))
        };
        let follows_all_stored =
            cells.stored_until == i64::MIN || live(cells.stored_until..time + 1).next().is_some();
        if !follows_all_stored && !it.has_cells {
            return Err(Stalled::Sessions(start, end));
        }
        // Each session is at least a gap long, so an event overlaps at most two.
        let overlapped = live(i64::MIN..time + gap).take_while(|(_, other_end)| *other_end > time);
        for (other_start, other_end) in overlapped {
            if is_final(other_end) {
                return Ok(None);
            }
            (start, end, joins) =
                (start.min(other_start), end.max(other_end), [Some(other_start), joins[0]]);
        }
    }
    // A session must not grow back to where a final one may have been, and been removed.
    let is_inside = joins[0].is_some_and(|joined| joined <= time);
    Ok((is_inside || !is_final(time + gap)).then_some(Assignment::Session { start, end, joins }))
}

/// A timer that each window has for its end.
#[derive(Clone, Copy)]
pub struct EndTimer {
    /// Of the sink that it gives the window to.
    pub slot: u8,
    pub only_final: bool,
}

impl EndTimer {
    /// There is one for each sink. Without any, only sessions by the clock need one, to ask for the tick
    /// that completes them.
    #[inline]
    pub fn all(plan: &StatePlan) -> impl Iterator<Item = Self> {
        let has_sessions =
            matches!(plan.windowing, Some(Windowing { shape: Shape::Session { .. }, .. }));
        let for_tick = (plan.sinks.is_empty() && has_sessions && !plan.has_event_time)
            .then_some(Self { slot: 0, only_final: false });
        plan.sinks
            .iter()
            .map(|sink| Self { slot: sink.slot, only_final: sink.only_final })
            .chain(for_tick)
    }

    /// The watermark at which it fires for the window that ends at `end`.
    pub fn time(self, windowing: &Windowing, end: Millis) -> Millis {
        if self.only_final { windowing.final_at(end) } else { end }
    }

    pub fn complete(self, window: i64) -> Action {
        Action::Complete { slot: self.slot, window }
    }
}

/// One event's change to its key's windows: it opens, grows or joins cells, and sets their timers.
pub struct WindowChange<'w> {
    pub plan: &'w StatePlan,
    pub windowing: &'w Windowing,
    pub effects: &'w mut SideEffects,
    pub it: &'w Located<'w>,
    pub point: Point,
}

impl WindowChange<'_> {
    #[inline]
    pub fn change(
        &mut self,
        cells: &mut Cells,
        assignment: Assignment,
        width: usize,
        change: impl FnOnce(&mut Row) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        let id = match (assignment, &self.windowing.shape) {
            (Assignment::Pane(id), Shape::Aligned(aligned)) => {
                let is_new = !matches!(cells.get(id), Some(Some(_)));
                if is_new {
                    cells.insert(id, Cell::new(Row::empty(width), aligned.last_end_of(id.at)));
                }
                self.set_pane_timers(aligned, id, is_new);
                id
            }
            (Assignment::Session { start, end, joins }, _) => {
                self.open_session(cells, start, end, joins, width)
            }
            _ => unreachable!("an assignment comes from its state's own windows"),
        };
        cells.update(id, |cell| change(&mut cell.as_mut().ok_or(Corrupt)?.row))
    }

    #[inline]
    pub fn set_pane_timers(&mut self, aligned: &Aligned, id: CellId, is_new: bool) {
        if is_new && self.windowing.retain.is_some() {
            self.set_removal(id, aligned.last_end_of(id.at));
        }
        if !is_new && self.it.event.time >= self.it.watermark {
            return;
        }
        for timer in EndTimer::all(self.plan) {
            let (first, last) = aligned.windows_of(id.at);
            let mut window = first + i64::from(id.skip);
            let time_for = |window| timer.time(self.windowing, aligned.end(window));
            let (timers, key) = (&mut self.effects.timers, self.it.event.key);
            if time_for(window) <= self.it.watermark {
                let last = last.min(aligned.first_ending_after(self.it.watermark) - 1);
                let update = Action::Update { slot: timer.slot, window, last };
                timers.set(TimeDomain::Watermark, time_for(window), key, &update);
                window = last + 1;
            }
            if window <= last {
                timers.set(TimeDomain::Watermark, time_for(window), key, &timer.complete(window));
            }
        }
    }

    /// The first joined session gives the row. If there is a second, the caller merges its row in.
    fn open_session(
        &mut self,
        cells: &mut Cells,
        start: Millis,
        end: Millis,
        joins: [Option<Millis>; 2],
        width: usize,
    ) -> CellId {
        let (id, key) = (CellId::at(start), self.it.event.key);
        let (mut row, mut was_emitted) = (None, false);
        for joined in joins.into_iter().flatten() {
            let Some(cell) = cells.take(CellId::at(joined)) else { continue };
            if joined == start {
                was_emitted = cell.was_emitted;
            } else if cell.was_emitted {
                self.effects.send_merged(key, (joined, cell.end), self.point);
            }
            row.get_or_insert(cell.row);
        }
        let (row, is_new) = (row.unwrap_or_else(|| Row::empty(width)), joins[0] != Some(start));
        cells.insert(id, Cell { row, end, was_emitted });
        if is_new {
            self.set_removal(id, end);
        }
        // Otherwise it has a timer already, which sets itself again if it fires before the end. A
        // session that was complete before the state had a sink has none, and was not emitted.
        let may_be_complete = self.it.event.time < self.it.watermark;
        if is_new || was_emitted || may_be_complete {
            for timer in EndTimer::all(self.plan) {
                let time = timer.time(self.windowing, end);
                self.effects.timers.set(TimeDomain::Watermark, time, key, &timer.complete(start));
            }
        }
        id
    }

    fn set_removal(&mut self, id: CellId, end: Millis) {
        if let Some(time) = self.windowing.removed_at(end) {
            self.effects.timers.set(
                TimeDomain::Retention,
                time,
                self.it.event.key,
                &Action::Drop(id),
            );
        }
    }
}
