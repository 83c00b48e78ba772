//! Entries that are changed without being read: [`WriteMode::Blind`](crate::job::WriteMode::Blind).
//!
//! Three events for a key that is not hot make an entry that says "3 more". A reader adds that to the
//! stored count. A checkpoint stores it like any entry, but as an operand of the store's merge operator,
//! which is [`merge_stored_entries`].

use super::{Body, Entry, Row};
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::state::table::Cached;

impl Entry {
    /// Whether the store may have more of it.
    #[inline]
    pub fn is_partial(&self) -> bool {
        matches!(self.body, Body::Unread | Body::Added(_))
    }

    /// This stored count with `later` added, which is from [`Body::Added`].
    pub fn plus(self, later: &Self) -> Result<Self, Corrupt> {
        let count = Accumulator::Count(self.count()?.saturating_add(later.count()?));
        Ok(Self { updated_at: later.updated_at, body: Body::Row(Row::One(count)) })
    }

    /// Raises the count of an entry that [is partial](Self::is_partial).
    #[inline]
    pub fn add_blind(&mut self, more: u64) {
        let before = if let Body::Added(count) = self.body { count } else { 0 };
        self.body = Body::Added(before + more);
    }

    fn count(&self) -> Result<u64, Corrupt> {
        match self.body {
            Body::Absent | Body::Row(Row::One(Accumulator::Empty)) => Ok(0),
            Body::Added(count) | Body::Row(Row::One(Accumulator::Count(count))) => Ok(count),
            _ => Err(Corrupt),
        }
    }
}

/// The stored entry that these come to, oldest first. All but the first were additions.
pub fn merge_stored_entries(stored: &mut dyn Iterator<Item = &[u8]>) -> Result<Vec<u8>, Corrupt> {
    let (mut sum, mut bytes) = (Entry::default(), Vec::with_capacity(24));
    for later in stored {
        sum = sum.plus(&Entry::decode(later)?)?;
    }
    sum.encode(&mut bytes);
    Ok(bytes)
}
