//! Bounds what one record may be made into. A `split` or a `flat_map` can make many events of it, and
//! each of those can be as large as the record.

use parking_lot::{Mutex, MutexGuard};

use crate::expr::{self, Fault};
use crate::memory;
use crate::units::Size;

/// A frame's bytes are copied twice on their way to the log.
const FRAME_COPIES: usize = 3;
/// About how many times its own size a text takes once it is split into words.
const SPLIT_GROWTH: usize = 32;

/// The memory that one batch has for each of its records.
pub struct Allowance<'r> {
    max_bytes: usize,
    /// Many posts are routed at once, so only the one that holds this may take much. A job's source
    /// has none: it is only one, and must not hold posts up while it is idle.
    turn: Option<&'r Mutex<()>>,
    held: Option<MutexGuard<'r, ()>>,
    /// It is for one of several pieces that are decoded at once, and refuses to take much.
    is_modest: bool,
    /// It has done so, where another allowance might not have.
    pub has_lacked: bool,
}

impl Default for Allowance<'_> {
    fn default() -> Self {
        Self::new(usize::MAX, None)
    }
}

impl<'r> Allowance<'r> {
    pub fn new(max_bytes: usize, turn: Option<&'r Mutex<()>>) -> Self {
        Self { max_bytes, turn, held: None, is_modest: false, has_lacked: false }
    }

    pub fn modest() -> Self {
        Self { is_modest: true, ..Self::new(0, None) }
    }

    /// Whether a frame could have this many bytes with no need of [`Self::take`].
    #[inline]
    pub fn is_small(&self, frame_bytes: usize) -> bool {
        frame_bytes.saturating_mul(FRAME_COPIES) <= self.small_bytes()
    }

    #[inline]
    fn small_bytes(&self) -> usize {
        (self.max_bytes / 16).clamp(2 << 20, 8 << 20)
    }

    /// Lets a record go on whose values take `arena_bytes`, in a frame that has `frame_bytes`. If that
    /// is much, it first waits for the job's turn.
    #[inline]
    pub fn take(&mut self, arena_bytes: usize, frame_bytes: usize) -> Result<(), Fault> {
        if arena_bytes + FRAME_COPIES * frame_bytes <= self.small_bytes() {
            return Ok(());
        }
        self.take_much(arena_bytes, frame_bytes)
    }

    #[cold]
    fn take_much(&mut self, arena_bytes: usize, frame_bytes: usize) -> Result<(), Fault> {
        self.has_lacked = self.is_modest;
        expr::check_expansion(arena_bytes + frame_bytes)?;
        if arena_bytes + FRAME_COPIES * frame_bytes > self.max_bytes {
            let limit = Size::of(self.max_bytes);
            return Err(Fault::new(format!(
                "the job expands this record to more than fits in {limit} (half of --memory)"
            )));
        }
        self.wait_for_turn();
        Ok(())
    }

    /// Waits for the job's turn before a long record is split, so as to wait with nothing made of it.
    #[inline]
    pub fn before_splitting(&mut self, record_bytes: usize) {
        if record_bytes * SPLIT_GROWTH > self.small_bytes() {
            self.wait_for_turn();
        }
    }

    fn wait_for_turn(&mut self) {
        if self.held.is_none() {
            self.held = self.turn.map(Mutex::lock).inspect(|_| memory::give_back());
        }
    }

    /// Ends the turn, if it has one. What it took must be freed, or be in the log.
    #[inline]
    pub fn release(&mut self) {
        self.held = None;
    }
}
