//! What one event does to a state. This is all in memory and quick, since it runs under the lock.

use super::entry::{Entry, Row};
use super::state::Contents;
use super::table::SlotId;
use crate::aggregate::Aggregates;
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::log::Event;
use crate::time::Millis;

/// What became of an event.
pub enum Outcome {
    Applied,
    Rejected(Fault),
}

/// Why an event has not been folded. It has changed nothing.
pub enum Stalled {
    /// The element with this key must first be fetched from the store.
    Element(Vec<u8>),
    Corrupt,
}

impl From<Corrupt> for Stalled {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}

impl Contents {
    /// Built-in aggregates cannot fail halfway, so they change the entry in `slot` in place.
    #[inline]
    pub fn aggregate(
        &mut self,
        aggregates: &Aggregates,
        slot: SlotId,
        event: &Event,
        clock: Millis,
    ) -> Result<Outcome, Stalled> {
        let elements = &mut self.elements;
        self.entries.table.update(slot, |entry| {
            if event.is_deletion {
                std::mem::take(entry).row.iter().for_each(|row| elements.drop_all(event.key, row));
                return Ok(Outcome::Applied);
            }
            if let Some(row) = &entry.row {
                if let Some(fault) = aggregates.refusal(row, event.input)? {
                    return Ok(Outcome::Rejected(fault));
                }
                if aggregates.collections() > 0 {
                    let mut missing = None;
                    aggregates.elements(event.input, |column, element| {
                        missing = missing
                            .take()
                            .or_else(|| elements.missing(event.key, &row[column], element));
                    })?;
                    missing.map_or(Ok(()), |key| Err(Stalled::Element(key)))?;
                }
            }
            let Entry { updated_at, row } = entry;
            *updated_at = clock;
            let row = row.get_or_insert_with(|| Row::empty(aggregates.width()));
            aggregates.add(row, event.input, clock, &mut elements.of(event.key))?;
            Ok(Outcome::Applied)
        })
    }
}
