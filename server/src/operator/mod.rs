//! Operators: what events and timers do to a [state](crate::state).
//!
//! Each state of a partition has one [`Operator`], and [`Operators`] takes a frame through them all.
//!
//! | Operator | A key's value is changed by |
//! |---|---|
//! | [`aggregate`] | The built-in aggregates of a job file |
//! | [`user::Fold`] | A Rust job's `Fold`, `Reduce` or `Last` |
//! | [`user::Process`] | A Rust job's process function, which has states and timers of its own |
//! | [`rows::TableOperator`] | A table's records, each of which replaces or deletes a row |
//! | [`rows::RetractingOperator`] | The built-in aggregates, over rows that can be taken back |
//! | [`rows::JoinOperator`] | A stage, which keeps the two sides of a join here |
//! | [`kept::KeptOperator`] | The router, which keeps a source's input here |
//!
//! The first two share the rest: [`admit`] drops duplicates, [`window`] assigns an event to its window,
//! [`commit`] changes its row, and [`timers`] expires keys and feeds the sinks. [`changes`] tells the stages
//! that come from a state what has become of its rows.

mod admit;
mod aggregate;
mod alerts;
mod chain;
mod changes;
mod commit;
mod kept;
mod outcomes;
mod rearm;
mod rows;
mod timers;
mod turn;
mod user;
mod window;

pub use chain::{FrameProgress, Operators};
pub use outcomes::{KnownEvent, Outcomes, RefusedEvent, StateCounts};
pub use rearm::rearm;
pub use turn::{Flow, FrameContext};
use turn::{Stalled, Turn};

use crate::expr::Fault;
use crate::state::{Located, StateWriter};
use crate::store::ReadError;
use crate::time::Moment;

/// The logic of one state. It must be deterministic: all that it knows of time is in its arguments, so
/// a replay of the log gives the same state.
trait Operator: Send {
    /// Called once, on the thread that will run it.
    fn open(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn close(&mut self) {}

    /// Called before the first event of each frame, and again if it pauses.
    fn begin_frame(&mut self, _: &mut StateWriter, _: &mut Turn) -> Result<Flow, ReadError> {
        Ok(Flow::Done)
    }

    /// Applies one or more events from the start of `run`, whose entries are hot, and counts each with
    /// [`Turn::finish_event`]. If an event stalls, it is offered again once it has what it asked for.
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled>;

    /// Moves the state on to `moment`, and fires the timers that are due by then, in order of time.
    fn on_time(
        &mut self,
        state: &mut StateWriter,
        moment: Moment,
        turn: &mut Turn,
    ) -> Result<Flow, ReadError> {
        timers::fire_due(state, moment, turn)
    }
}
