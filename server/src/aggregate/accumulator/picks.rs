//! Inputs that are kept as they came: by `first`, `last`, `last_n`, `lag`, `min_by` and `max_by`.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Datum, order};
use crate::time::Millis;

#[derive(Debug, Clone, Default)]
pub struct Pick {
    pub time: Millis,
    /// A number, a time or a short text needs no allocation.
    pub(super) encoded: SmallVec<[u8; 16]>,
}

impl Pick {
    pub fn new(datum: Datum, time: Millis) -> Self {
        let mut pick = Self::default();
        pick.set(datum, time);
        pick
    }

    pub fn set(&mut self, datum: Datum, time: Millis) {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        SCRATCH.with_borrow_mut(|scratch| {
            Datum::encode(Some(datum), scratch);
            *self = Self { time, encoded: SmallVec::from_slice(scratch) };
            scratch.clear();
            scratch.shrink_to(4096);
        });
    }

    pub fn datum(&self) -> Result<Datum<'_>, Corrupt> {
        Datum::decode(&mut Reader::new(&self.encoded))?.ok_or(Corrupt)
    }

    pub fn heap_bytes(&self) -> usize {
        if self.encoded.spilled() { self.encoded.capacity() } else { 0 }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_signed(self.time);
        out.put_bytes(&self.encoded);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self { time: reader.signed()?, encoded: SmallVec::from_slice(reader.bytes()?) })
    }
}

/// The input that came with the least or greatest `by`.
#[derive(Debug, Clone)]
pub struct Best {
    pub by: Pick,
    pub pick: Pick,
}

impl Best {
    /// Whether it gives way to an input that arrives now, if that is `wanted` of its `by`. Of equals,
    /// the earlier in time stays, and then the earlier to arrive.
    pub fn loses_to(&self, by: Datum, time: Millis, wanted: Ordering) -> Result<bool, Corrupt> {
        let side = order::rank(by, self.by.datum()?);
        Ok(side == wanted || (side.is_eq() && time < self.pick.time))
    }
}

/// The newest inputs, oldest first: by time, and then by arrival.
#[derive(Debug, Clone, Default)]
pub struct Recent {
    pub(super) picks: VecDeque<Pick>,
    /// The memory that they own.
    picked_bytes: usize,
    /// Their lengths, which unlike their memory are the same in every replica.
    pub(super) encoded_bytes: usize,
}

impl Recent {
    pub fn add(&mut self, pick: Pick, most: usize) {
        self.picked_bytes += pick.heap_bytes();
        self.encoded_bytes += pick.encoded.len();
        self.picks.insert(self.picks.partition_point(|kept| kept.time <= pick.time), pick);
        if self.picks.len() > most
            && let Some(oldest) = self.picks.pop_front()
        {
            self.picked_bytes = self.picked_bytes.saturating_sub(oldest.heap_bytes());
            self.encoded_bytes -= oldest.encoded.len();
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Pick> {
        self.picks.iter()
    }

    pub fn heap_bytes(&self) -> usize {
        self.picks.capacity() * size_of::<Pick>() + self.picked_bytes
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_unsigned(self.picks.len() as u64);
        self.picks.iter().for_each(|pick| pick.encode(out));
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        let picks: VecDeque<_> =
            (0..reader.unsigned()?).map(|_| Pick::decode(reader)).collect::<Result<_, _>>()?;
        let picked_bytes = picks.iter().map(Pick::heap_bytes).sum();
        let encoded_bytes = picks.iter().map(|pick| pick.encoded.len()).sum();
        Ok(Self { picks, picked_bytes, encoded_bytes })
    }
}
