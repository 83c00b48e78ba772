//! Assigns an event to its pane or its session, without changing anything.

use crate::operator::turn::Stalled;
use crate::state::{CellId, Cells, Entry, Located, Row};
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
    /// `None` if the event is late.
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
