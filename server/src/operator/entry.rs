//! What a state holds for one key.
//!
//! ```text
//! entry    updated at; row
//! row      width; that many accumulators
//! ```

use std::ops::{Deref, DerefMut};

use super::cache::Cached;
use super::table::{ALLOCATION_BYTES, Weigh};
use crate::aggregate::Accumulator;
use crate::binary::{Corrupt, Put, Reader};
use crate::time::Millis;

/// An accumulator for each of a state's aggregates. One alone needs no allocation.
#[derive(Debug, Clone)]
pub enum Row {
    One(Accumulator),
    Many(Box<[Accumulator]>),
}

impl Row {
    #[inline]
    pub fn empty(width: usize) -> Self {
        match width {
            1 => Self::One(Accumulator::Empty),
            _ => Self::Many(vec![Accumulator::Empty; width].into()),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_unsigned(self.len() as u64);
        self.iter().for_each(|accumulator| accumulator.encode(out));
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        match reader.unsigned()? {
            1 => Accumulator::decode(reader).map(Self::One),
            width => (0..width)
                .map(|_| Accumulator::decode(reader))
                .collect::<Result<_, _>>()
                .map(Self::Many),
        }
    }
}

impl Deref for Row {
    type Target = [Accumulator];

    #[inline]
    fn deref(&self) -> &[Accumulator] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

impl DerefMut for Row {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Accumulator] {
        match self {
            Self::One(one) => std::slice::from_mut(one),
            Self::Many(many) => many,
        }
    }
}

impl Weigh for Row {
    #[inline]
    fn heap_bytes(&self) -> usize {
        let owned =
            |accumulator: &Accumulator| accumulator.heap_bytes().next_multiple_of(ALLOCATION_BYTES);
        match self {
            Self::One(one) => owned(one),
            Self::Many(many) => {
                ALLOCATION_BYTES + size_of_val(&**many) + many.iter().map(owned).sum::<usize>()
            }
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    /// The clock of the key's newest event.
    pub updated_at: Millis,
    /// `None` if the key is known to have no value.
    pub row: Option<Row>,
}

impl Weigh for Entry {
    #[inline]
    fn heap_bytes(&self) -> usize {
        self.row.as_ref().map_or(0, Row::heap_bytes)
    }
}

impl Cached for Entry {
    fn encode(&self, out: &mut Vec<u8>) {
        if let Some(row) = &self.row {
            out.put_signed(self.updated_at);
            row.encode(out);
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut reader = Reader::new(bytes);
        Ok(Self { updated_at: reader.signed()?, row: Some(Row::decode(&mut reader)?) })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_small_entry_fills_one_cache_line() {
        assert_eq!(size_of::<crate::operator::table::Slot<super::Entry>>(), 64);
    }
}
