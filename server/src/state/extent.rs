//! Bounds on all that a state has ever taken in one partition. They tell some things about a key without
//! reading it.
//!
//! ```text
//! extent   magnitude: float; newest pane
//! ```

use crate::aggregate::SAFE_MAGNITUDE;
use crate::binary::{Corrupt, Put, Reader};
use crate::disk::DiskError;
use crate::job::StateId;
use crate::store::{Reach, ReadError, Snapshot, Writer, keys};

#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// At least the sum of the [magnitudes](crate::aggregate::Function::magnitude) of all inputs.
    magnitude: f64,
    /// No key has a later pane.
    pub newest_pane: i64,
}

impl Extent {
    pub const NONE: Self = Self { magnitude: 0.0, newest_pane: i64::MIN };
    /// Version 1 of the store has none, and nor has a state with no sums or panes.
    pub const UNKNOWN: Self = Self { magnitude: f64::INFINITY, newest_pane: i64::MAX };

    pub(super) fn open(
        state: StateId,
        stored: &Snapshot,
        has_no_keys: bool,
    ) -> Result<Self, ReadError> {
        let extent = stored.get(&keys::extent(state), Reach::Disk, Self::decode)?;
        Ok(if has_no_keys { Self::NONE } else { extent.unwrap_or(Self::UNKNOWN) })
    }

    /// Whether no key can be near to overflowing.
    #[inline]
    pub fn is_safe(&self) -> bool {
        self.magnitude < SAFE_MAGNITUDE
    }

    /// Counts inputs that are about to be added.
    #[inline]
    pub fn add(&mut self, magnitude: f64) {
        // Rounded up, or a small input would be lost beside a large sum.
        if magnitude > 0.0 {
            self.magnitude = (self.magnitude + magnitude).next_up();
        }
    }

    /// Widens it to hold for the keys of `other` too.
    pub fn cover(&mut self, other: Self) {
        self.magnitude = self.magnitude.max(other.magnitude);
        self.newest_pane = self.newest_pane.max(other.newest_pane);
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut reader = Reader::new(bytes);
        Ok(Self { magnitude: reader.float()?, newest_pane: reader.signed()? })
    }

    pub fn save(&self, state: StateId, writer: &mut Writer) -> Result<(), DiskError> {
        let mut value = Vec::new();
        value.put_float(self.magnitude);
        value.put_signed(self.newest_pane);
        writer.put(&keys::extent(state), &value)
    }
}
