//! One operator's turn at a frame, and the bounds on it.
//!
//! A frame is small, but what it touches need not be: each event can bring in a large value, or make
//! millions of timers due. So a turn pauses once it has fired enough timers or taken enough memory, and
//! the task can checkpoint and evict. Both are measured after the work, so every turn makes progress.

use super::outcomes::{Outcome, Outcomes};
use crate::binary::Corrupt;
use crate::log::Point;
use crate::state::{CellId, Located, Locked, MissingElement, StateWriter};
use crate::store::ReadError;
use crate::time::{Horizon, Millis, Moment};

/// What all operators know about a frame.
pub struct FrameContext {
    /// See [`Times::Version1`](crate::log::Times::Version1).
    pub is_version_1: bool,
    /// The end of the frame before.
    pub start: Point,
    pub start_clock: Millis,
    /// The records below this one have been seen before.
    pub first_new_record: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flow {
    Done,
    /// There is more to do, from a [`FrameProgress`](super::FrameProgress).
    Paused,
    /// The same, where the pause is only for the task to make room in memory.
    PausedForMemory,
}

/// What must happen outside the lock before an event can go on. The event has changed nothing.
#[derive(derive_more::From)]
pub enum Stalled {
    /// Timers are due.
    Timers,
    #[from]
    Element(MissingElement),
    /// The key's value must go to the sinks whose `when` it newly meets.
    Alert,
    /// The key's entry is partial, and must be made whole.
    Entry,
    /// This cell must be fetched.
    Cell(CellId),
    /// The sessions that overlap this stretch of time must be fetched.
    Sessions(Millis, Millis),
    /// It has done a part of its work, and goes on from there in the next turn.
    Pause,
    /// It cannot go on at all.
    #[from(ReadError)]
    Failed(Box<ReadError>),
}

impl From<Corrupt> for Stalled {
    fn from(corrupt: Corrupt) -> Self {
        ReadError::from(corrupt).into()
    }
}

pub struct Turn<'t> {
    pub frame: &'t FrameContext,
    /// How time moves through it for this state.
    pub horizon: Horizon,
    pub events_done: usize,
    /// How many more timers may fire.
    pub timers_left: usize,
    /// How much more memory may be taken.
    pub room_bytes: usize,
    pub outcomes: &'t mut Outcomes,
    /// The states that have had their turn. Those of a process function are the last of them.
    pub earlier: &'t mut [StateWriter],
}

impl Turn<'_> {
    #[inline]
    pub fn point(&self) -> Point {
        self.frame.start.plus_events(self.events_done)
    }

    #[inline]
    pub fn moment_of(&self, it: &Located) -> Moment {
        Moment { watermark: it.watermark, ..self.horizon.before }
    }

    /// Moves a state to an event's moment, unless timers must fire first.
    #[inline]
    pub fn begin_event(&self, locked: &mut Locked, it: &Located) -> Result<(), Stalled> {
        (locked.tables.moment, locked.tables.point) = (self.moment_of(it), self.point());
        if locked.effects.timers.next_due(&locked.tables.moment).is_some() {
            return Err(Stalled::Timers);
        }
        if locked.plan.windowing.is_some() {
            locked.touch(it.slot);
        }
        Ok(())
    }

    #[inline]
    pub fn finish_event(&mut self, state: u16, it: &Located, outcome: Outcome) {
        self.outcomes.add(state, &it.event, outcome);
        self.events_done += 1;
    }

    /// Counts what `state` has grown against this turn, and says whether the turn must pause.
    pub fn has_outgrown(&mut self, state: &mut StateWriter) -> bool {
        self.room_bytes = self.room_bytes.saturating_sub(state.measure_growth());
        self.room_bytes == 0
    }
}
