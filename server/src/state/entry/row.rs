//! The accumulators of one key, or of one of its windows.
//!
//! ```text
//! row      width; that many accumulators
//! ```

use std::ops::{Deref, DerefMut};

use itertools::Itertools;

use crate::aggregate::Accumulator;
use crate::binary::{Corrupt, Put, Reader};
use crate::memory::prefetch;
use crate::state::table::{ALLOCATION_BYTES, Weigh};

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

    /// See [`Value::prefetch`](crate::state::table::Value::prefetch).
    #[inline]
    pub fn prefetch(&self, depth: usize) {
        match (self, depth) {
            (Self::One(one), _) => one.prefetch(depth),
            (Self::Many(many), 0) => prefetch(many),
            (Self::Many(many), _) => many.iter().for_each(|it| it.prefetch(depth - 1)),
        }
    }

    /// The value of a Rust job.
    pub fn opaque(&self) -> Option<&[u8]> {
        if let Self::One(Accumulator::Opaque(value)) = self { Some(value) } else { None }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_unsigned(self.len() as u64);
        self.iter().for_each(|accumulator| accumulator.encode(out));
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(match reader.unsigned()? {
            1 => Self::One(Accumulator::decode(reader)?),
            width => Self::Many((0..width).map(|_| Accumulator::decode(reader)).try_collect()?),
        })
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
