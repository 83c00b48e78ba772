//! The event ids that a key has counted.
//!
//! An id is an element of the key's [`DEDUP_COLLECTION`]. Its value is each event time at which it
//! has counted and that is not yet forgotten, as 8 bytes, little-endian. There is rarely more than one.

use super::{CollectionStore, DEDUP_COLLECTION, ElementValue, MissingElement, with_key};
use crate::time::Millis;

impl CollectionStore {
    /// The times at which `id` has counted for `key`, unless they must first be fetched.
    pub fn times_of(
        &self,
        key: &[u8],
        id: &[u8],
    ) -> Result<impl Iterator<Item = Millis>, MissingElement> {
        let times = self.get(key, DEDUP_COLLECTION, id)?.bytes().unwrap_or_default();
        Ok(times.as_chunks().0.iter().map(|time| Millis::from_le_bytes(*time)))
    }

    /// Remembers or forgets one time of an id that is in memory.
    pub fn set_time_of(&mut self, key: &[u8], id: &[u8], time: Millis, is_remembered: bool) {
        let others = self.times_of(key, id).into_iter().flatten().filter(|other| *other != time);
        let times: Box<[u8]> =
            others.chain(is_remembered.then_some(time)).flat_map(Millis::to_le_bytes).collect();
        let payload =
            if times.is_empty() { ElementValue::Absent } else { ElementValue::Bytes(times) };
        // This collection is never read whole, so its dirty elements need no chain.
        let slot = with_key(key, DEDUP_COLLECTION, id, |element| self.slot_for(element));
        self.cache.table.update(slot, |element| element.payload = payload);
    }
}
