//! The bounds on reading one key: how much work it may do, and how much memory it may take.
//!
//! Work is counted in steps, which are roughly equal in time. Where a cost is known beforehand it is
//! charged beforehand, so a read that is too large is refused before it has done the work.

use std::cell::Cell;
use std::sync::Weak;

use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::store::{Reach, ReadError};
use crate::units::Size;

/// An answer that cannot be cut into pages is refused past this size.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;
/// What a read may hold besides its answer, such as the panes of sliding windows.
pub const MAX_HELD_BYTES: usize = 256 << 20;
/// Up to this size, any number of answers may be made at once.
pub const MODEST_BYTES: usize = 4 << 20;
pub const MAX_STEPS: u64 = 100_000_000;

/// Reading one pane or session.
pub const CELL_STEPS: u64 = 30;
/// Reading one element of a collection.
pub const ELEMENT_STEPS: u64 = 10;
/// Copying or merging this much of a row is one step.
pub const STEP_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ReadFailure {
    #[error(transparent)]
    Store(#[from] ReadError),
    /// A Rust job's code cannot show or merge the value.
    #[error(transparent)]
    Value(#[from] Fault),
    #[error("it is larger than {}", Size::of(MAX_ANSWER_BYTES))]
    TooLarge,
    #[error("the read takes more work or memory than one may")]
    TooCostly,
    #[error("the caller has left")]
    Abandoned,
}

impl From<Corrupt> for ReadFailure {
    fn from(corrupt: Corrupt) -> Self {
        Self::Store(corrupt.into())
    }
}

/// Where a read runs, which decides how far it may go. A read that passes the bounds of one of the
/// first three gives [`ReadError::WouldBlock`], and is to be made again at the next.
#[derive(Clone)]
pub enum ReadTier {
    /// On a thread that serves other requests: microseconds, and no disk.
    Instant,
    /// On one of the many threads that wait for the disk: milliseconds.
    Brief,
    /// On one of the few scan threads, for as long as the caller holds the other end of this.
    Modest(Weak<()>),
    /// The same, with as much memory as a read may take.
    Long(Weak<()>),
    /// For a sink, which has no caller to ask for less. Only the size of the answer is bounded.
    Unbounded,
}

impl ReadTier {
    /// The most steps for one key.
    fn max_steps(&self) -> u64 {
        match self {
            Self::Instant => 20_000,
            Self::Brief => 1_000_000,
            Self::Modest(_) | Self::Long(_) => MAX_STEPS,
            Self::Unbounded => u64::MAX,
        }
    }

    /// A read of several keys takes no further key once it has done this many steps.
    pub fn max_total_steps(&self) -> u64 {
        if matches!(self, Self::Instant) { 500_000 } else { self.max_steps() }
    }

    /// The most bytes of the answer, and of all else.
    fn max_bytes(&self) -> (usize, usize) {
        match self {
            Self::Instant => (256 << 10, 1 << 20),
            Self::Brief => (1 << 20, 4 << 20),
            Self::Modest(_) => (MODEST_BYTES, 4 * MODEST_BYTES),
            Self::Long(_) => (MAX_ANSWER_BYTES, MAX_HELD_BYTES),
            Self::Unbounded => (MAX_ANSWER_BYTES, usize::MAX),
        }
    }
}

/// What the read of one key has used so far.
pub struct ReadBudget<'t> {
    tier: &'t ReadTier,
    steps: Cell<u64>,
    answer_bytes: Cell<usize>,
    held_bytes: Cell<usize>,
}

impl<'t> ReadBudget<'t> {
    pub fn new(tier: &'t ReadTier) -> Self {
        Self { tier, steps: 0.into(), answer_bytes: 0.into(), held_bytes: 0.into() }
    }

    pub fn reach(&self) -> Reach {
        if matches!(self.tier, ReadTier::Instant) { Reach::Memory } else { Reach::Disk }
    }

    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    /// Counts work that is about to be done.
    pub fn spend(&self, steps: u64) -> Result<(), ReadFailure> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.steps.get() > self.tier.max_steps() {
            return Err(match self.tier.max_steps() {
                MAX_STEPS => ReadFailure::TooCostly,
                _ => ReadError::WouldBlock.into(),
            });
        }
        self.check_caller()
    }

    /// For a long loop whose steps are already counted.
    pub fn check_caller(&self) -> Result<(), ReadFailure> {
        match self.tier {
            ReadTier::Modest(caller) | ReadTier::Long(caller) if caller.strong_count() == 0 => {
                Err(ReadFailure::Abandoned)
            }
            _ => Ok(()),
        }
    }

    /// Whether the answer could grow by `bytes`.
    pub fn check_fit(&self, bytes: usize) -> Result<(), ReadFailure> {
        if self.answer_bytes.get().saturating_add(bytes) > self.tier.max_bytes().0 {
            return Err(self.refusal(ReadFailure::TooLarge));
        }
        Ok(())
    }

    /// Counts a part of the answer.
    pub fn answer(&self, bytes: usize) -> Result<(), ReadFailure> {
        self.check_fit(bytes)?;
        self.answer_bytes.set(self.answer_bytes.get() + bytes);
        Ok(())
    }

    /// Counts memory that is kept until the answer is made.
    pub fn hold(&self, bytes: usize) -> Result<(), ReadFailure> {
        self.held_bytes.set(self.held_bytes.get().saturating_add(bytes));
        if self.held_bytes.get() > self.tier.max_bytes().1 {
            return Err(self.refusal(ReadFailure::TooCostly));
        }
        Ok(())
    }

    fn refusal(&self, failure: ReadFailure) -> ReadFailure {
        match self.tier {
            ReadTier::Long(_) | ReadTier::Unbounded => failure,
            _ => ReadError::WouldBlock.into(),
        }
    }
}
