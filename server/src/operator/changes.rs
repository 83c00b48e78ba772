//! Tells a state's [`Changelog`] which rows each event may change, before it does.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::outcomes::Outcomes;
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::job::{RowEdit, StatePlan, Takes};
use crate::sink::Removal;
use crate::state::{Changelog, FoundRows, Located, Rows, SlotId, State, StateWriter};
use crate::store::ReadError;
use crate::time::{Millis, Shape};

/// Notes the rows of the first events of `run`, and returns how many events those are: at least one.
///
/// Runs are cut in other places on each replica. So what it flushes depends only on the events so far.
#[inline]
pub fn note(
    state: &mut StateWriter,
    run: &[Located],
    outcomes: &mut Outcomes,
) -> Result<usize, ReadError> {
    let Some(mut watch) = Watch::of(state, outcomes) else { return Ok(run.len()) };
    for (at, it) in run.iter().enumerate() {
        let (key, plan) = (str::from_utf8(it.event.key).map_err(|_| Corrupt)?, &watch.state.plan);
        let Some(windows) = windows_of(plan, it)? else {
            // Its rows can be told only once the events before it are applied.
            if at == 0 {
                watch.note_alone(key, it)?;
            }
            return Ok(at.max(1));
        };
        let plain = plan.windowing.is_none().then_some(None);
        let rows = windows.into_iter().flatten().map(Some).chain(plain);
        if watch.changelog.is_full()
            && !rows.clone().all(|window| watch.changelog.has_noted(key, window))
        {
            if at > 0 {
                return Ok(at);
            }
            watch.flush()?;
        }
        for window in rows {
            if !watch.changelog.has_noted(key, window) {
                let before = watch.rows(key, Rows::Of(window.unwrap_or(0)))?.pop();
                watch.changelog.note(key, window, before.map(|(_, row)| row));
            }
        }
    }
    Ok(run.len())
}

/// Queues the changes of the rows that are noted.
#[inline]
pub fn flush(state: &mut StateWriter, outcomes: &mut Outcomes) -> Result<(), ReadError> {
    Watch::of(state, outcomes).map_or(Ok(()), |mut watch| watch.flush())
}

/// Removes a key between events, and takes back its rows.
pub fn remove_key(
    state: &mut StateWriter,
    slot: SlotId,
    key: &[u8],
    why: Removal,
    outcomes: &mut Outcomes,
) -> Result<(), ReadError> {
    if let Some(mut watch) = Watch::of(state, outcomes) {
        watch.note_anew(str::from_utf8(key).map_err(|_| Corrupt)?, Rows::Retained)?;
    }
    state.write(|locked| {
        locked.touch(slot);
        locked.remove(slot, key, why);
    });
    flush(state, outcomes)
}

/// The windows that an event may change. `None` if that depends on which its key has.
fn windows_of(
    plan: &StatePlan,
    it: &Located,
) -> Result<Option<SmallVec<[RangeInclusive<i64>; 2]>>, Corrupt> {
    let Some(aligned) = plan.aligned().filter(|_| !it.event.is_deletion) else {
        return Ok(plan.windowing.is_none().then(SmallVec::new));
    };
    let holding = |time: Millis| {
        let (first, last) = aligned.windows_of(aligned.pane_of(time));
        first..=last
    };
    match plan.takes {
        Takes::Edits => RowEdit::all_in(it.event.input)
            .map(|edit| Ok(holding(edit?.time)))
            .collect::<Result<_, _>>()
            .map(Some),
        _ => Ok(Some([holding(it.event.time)].into_iter().collect())),
    }
}

/// A state that has followers.
struct Watch<'w> {
    changelog: &'w mut Changelog,
    state: &'w State,
    index: u16,
    outcomes: &'w mut Outcomes,
}

impl<'w> Watch<'w> {
    #[inline]
    fn of(state: &'w mut StateWriter, outcomes: &'w mut Outcomes) -> Option<Self> {
        Some(Self {
            changelog: state.changelog.as_mut()?,
            state: &state.shared,
            index: state.index,
            outcomes,
        })
    }

    /// One that is too large to be read counts as none.
    fn rows(&self, key: &str, which: Rows) -> Result<FoundRows, ReadError> {
        Ok(self.state.rows(key.into(), which)?.unwrap_or_default())
    }

    fn flush(&mut self) -> Result<(), ReadError> {
        self.changelog.flush(|key, window| {
            let rows = self.state.rows(key.into(), Rows::Of(window.unwrap_or(0)))?;
            let rows = rows.inspect_err(|why| {
                let fault = Fault::new(format!(
                    "the states that come from it are not given this key's value: {why}"
                ));
                self.outcomes.reject_timer(
                    self.index,
                    key.as_bytes(),
                    self.state.progress().1.clock,
                    &fault,
                );
            });
            Ok(rows.unwrap_or_default().pop().map(|(_, row)| row))
        })
    }

    fn note_anew(&mut self, key: &str, which: Rows) -> Result<(), ReadError> {
        self.flush()?;
        self.rows(key, which)?
            .into_iter()
            .for_each(|(window, row)| self.changelog.note(key, window, Some(row)));
        Ok(())
    }

    /// For an event that deletes all of a key's windows, or that may begin a session or join two.
    fn note_alone(&mut self, key: &str, it: &Located) -> Result<(), ReadError> {
        match self.state.plan.windowing.as_ref().map(|it| &it.shape) {
            Some(Shape::Session { gap }) if !it.event.is_deletion => {
                self.note_anew(key, Rows::SessionsBefore(it.event.time + gap))?;
                self.changelog.note(key, Some(it.event.time), None);
                Ok(())
            }
            _ => self.note_anew(key, Rows::Retained),
        }
    }
}
