//! A `last_n` that has outgrown its row.
//!
//! A row is read and written whole, so a large one would cost its whole size again and again. Past
//! [`MAX_ROW_BYTES`] each input becomes an element of a collection, and the row keeps only their order.
//!
//! ```text
//! spilled   collection id; arrivals; count; for each input, the change in time and its arrival
//! element   its time, with the sign bit flipped, and its arrival, in 16 hex digits each
//! ```
//!
//! So the elements sort in the order of the list. An element's value is the encoded input.

use std::collections::VecDeque;

use super::Accumulator;
use super::picks::{Pick, Recent};
use crate::aggregate::Collections;
use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Datum, Fault};
use crate::time::Millis;

/// The longest list of numbers stays below this.
const MAX_ROW_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy)]
struct SortKey {
    time: Millis,
    arrival: u64,
}

impl SortKey {
    fn element(self) -> String {
        format!("{:016x}{:016x}", self.time ^ Millis::MIN, self.arrival)
    }

    fn time_of(element: &str) -> Option<Millis> {
        Some(u64::from_str_radix(element.get(..16)?, 16).ok()? as Millis ^ Millis::MIN)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Spilled {
    /// An [`Accumulator::Collection`].
    pub collection: Accumulator,
    /// Oldest first.
    order: VecDeque<SortKey>,
    /// How many inputs have come, which orders those of one time.
    arrivals: u64,
}

impl Spilled {
    fn add(&mut self, pick: Pick, most: usize, collections: &mut impl Collections) {
        let sort_key = SortKey { time: pick.time, arrival: self.arrivals };
        let at = self.order.partition_point(|kept| kept.time <= sort_key.time);
        if at == 0 && self.order.len() >= most {
            return;
        }
        self.arrivals += 1;
        self.order.insert(at, sort_key);
        collections.set(
            &mut self.collection,
            &sort_key.element(),
            Some(pick.encoded.into_boxed_slice()),
        );
        if self.order.len() > most
            && let Some(oldest) = self.order.pop_front()
        {
            collections.set(&mut self.collection, &oldest.element(), None);
        }
        // The oldest was removed without being read, so the collection could not count it.
        if let Accumulator::Collection { len, .. } = &mut self.collection {
            *len = self.order.len() as u64;
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.order.capacity() * size_of::<SortKey>()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let Accumulator::Collection { id, .. } = self.collection else {
            unreachable!("a list is spilled with at least one input")
        };
        out.put_unsigned(id);
        out.put_unsigned(self.arrivals);
        out.put_unsigned(self.order.len() as u64);
        let mut last_time = 0;
        for SortKey { time, arrival } in &self.order {
            out.put_signed(time.wrapping_sub(std::mem::replace(&mut last_time, *time)));
            out.put_unsigned(*arrival);
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        let (id, arrivals, len) = (reader.unsigned()?, reader.unsigned()?, reader.unsigned()?);
        let mut time: Millis = 0;
        let order = (0..len).map(|_| {
            time = time.wrapping_add(reader.signed()?);
            Ok(SortKey { time, arrival: reader.unsigned()? })
        });
        let order = order.collect::<Result<_, Corrupt>>()?;
        Ok(Self { collection: Accumulator::Collection { id, len, hint: 0 }, order, arrivals })
    }
}

/// Adds an input to the accumulator of a `last_n` that keeps `most`.
pub fn add_to_list(
    list: &mut Accumulator,
    pick: Pick,
    most: usize,
    collections: &mut impl Collections,
) {
    match list {
        Accumulator::Spilled(spilled) => spilled.add(pick, most, collections),
        Accumulator::Recent(recent) => {
            recent.add(pick, most);
            if recent.encoded_bytes > MAX_ROW_BYTES {
                let mut spilled = Box::<Spilled>::default();
                recent.picks.drain(..).for_each(|pick| spilled.add(pick, most, collections));
                *list = Accumulator::Spilled(spilled);
            }
        }
        empty => {
            *empty = Accumulator::Recent(Box::default());
            add_to_list(empty, pick, most, collections);
        }
    }
}

/// Appends the JSON of an element's value.
pub fn show_input(value: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let input = Datum::decode(&mut Reader::new(value)).and_then(|input| input.ok_or(Corrupt));
    input.map(|input| input.write_json(out)).map_err(Fault::new)
}

impl Recent {
    /// Appends the next element of a spilled list, which is being gathered in order.
    pub fn push_element(&mut self, element: &str, value: &[u8]) -> Result<(), Corrupt> {
        let time = SortKey::time_of(element).ok_or(Corrupt)?;
        self.add(Pick { time, encoded: value.into() }, usize::MAX);
        Ok(())
    }
}
