//! How much of each request with an idempotency key is in the log.
//!
//! A stored receipt is its three counts and then its clock. Receipts are filed by day, so that
//! one range deletion forgets the old ones.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::binary::{Put, Reader};
use crate::disk::DiskError;
use crate::log::{Logged, Receipt};
use crate::store::{Reach, ReadError, Snapshot, Writer, keys};
use crate::time::{DAY, Millis};

/// One task adds to it, and routers read it.
pub struct Receipts(Mutex<ByDay>);

struct ByDay {
    /// By day and request: what is logged, and the clock.
    unsaved: BTreeMap<(u32, u128), (Logged, Millis)>,
    stored: Snapshot,
    /// No receipt of an earlier day is stored.
    first_day: u32,
}

fn day_of(clock: Millis) -> u32 {
    u32::try_from(clock / DAY).unwrap_or(0)
}

impl Receipts {
    pub fn new(stored: Snapshot) -> Self {
        Self(Mutex::new(ByDay { unsaved: BTreeMap::new(), stored, first_day: 0 }))
    }

    /// Whether a receipt that was written at `clock` still holds. A retry counts once for a day.
    pub fn holds(clock: Millis, now: Millis) -> bool {
        now - clock <= DAY
    }

    pub fn add(&self, receipt: Receipt, clock: Millis) {
        self.0.lock().unsaved.insert((day_of(clock), receipt.request), (receipt.logged, clock));
    }

    /// What has been applied of `request`.
    pub fn of(&self, request: u128, now: Millis) -> Result<Logged, ReadError> {
        for day in [day_of(now), day_of(now - DAY)] {
            let by_day = self.0.lock();
            let (unsaved, stored) =
                (by_day.unsaved.get(&(day, request)).copied(), by_day.stored.clone());
            drop(by_day);
            let receipt = match unsaved {
                None => stored.get(&keys::receipt(day, request), Reach::Disk, |bytes| {
                    let mut reader = Reader::new(bytes);
                    let logged = Logged {
                        records: reader.unsigned()?,
                        filtered: reader.unsigned()?,
                        rejected: reader.unsigned()?,
                    };
                    Ok((logged, reader.signed()?))
                })?,
                unsaved => unsaved,
            };
            if let Some((logged, clock)) = receipt {
                return Ok(if Self::holds(clock, now) { logged } else { Logged::default() });
            }
        }
        Ok(Logged::default())
    }

    pub fn memory_bytes(&self) -> usize {
        // A tree's nodes are about two thirds full.
        self.0.lock().unsaved.len() * size_of::<((u32, u128), (Logged, Millis))>() * 3 / 2
    }

    pub fn save(&self, clock: Millis, writer: &mut Writer) -> Result<(), DiskError> {
        let by_day = self.0.lock();
        let yesterday = day_of(clock - DAY);
        if by_day.first_day < yesterday {
            writer.delete_range(&keys::receipt(0, 0), &keys::receipt(yesterday, 0))?;
        }
        let mut value = Vec::new();
        for (&(day, request), &(logged, clock)) in by_day.unsaved.range((yesterday, 0)..) {
            value.clear();
            for count in [logged.records, logged.filtered, logged.rejected] {
                value.put_unsigned(count);
            }
            value.put_signed(clock);
            writer.put(&keys::receipt(day, request), &value)?;
        }
        Ok(())
    }

    /// Says that `stored` has all that [`Self::save`] wrote at `clock`.
    pub fn saved(&self, clock: Millis, stored: Snapshot) {
        *self.0.lock() = ByDay { unsaved: BTreeMap::new(), stored, first_day: day_of(clock - DAY) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Engine, Store};

    #[test]
    fn a_receipt_holds_for_a_day_and_is_then_erased() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::create(&Engine::for_tests(), &directory.path().join("p")).unwrap();
        let receipts = Receipts::new(store.snapshot());
        let checkpoint = |clock| {
            store.checkpoint(|writer| receipts.save(clock, writer)).unwrap();
            receipts.saved(clock, store.snapshot());
        };
        let noon = 100 * DAY + DAY / 2;
        let (logged, nothing) =
            (Logged { records: 7, filtered: 2, rejected: 1 }, Logged::default());
        receipts.add(Receipt { request: 9, logged }, noon);
        assert_eq!(receipts.of(9, noon).unwrap(), logged);
        checkpoint(noon);
        checkpoint(noon + DAY);
        assert_eq!(receipts.of(9, noon + DAY).unwrap(), logged);
        assert_eq!(receipts.of(9, noon + DAY + 1).unwrap(), nothing);

        checkpoint(noon + 2 * DAY);
        assert_eq!(receipts.of(9, noon).unwrap(), nothing, "it is gone from the store");
    }
}
