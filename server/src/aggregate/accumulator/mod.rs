//! What an aggregate has folded so far.
//!
//! A stored accumulator is a tag byte and then its fields, in the primitives of [`crate::binary`].

pub mod decayed;
pub mod exact;
pub mod picks;
pub mod sketches;
pub mod spilled;

use std::slice;

use crate::binary::{Corrupt, Put, Reader, tagged};
use crate::expr::{Datum, Decimal};
use crate::memory::prefetch;
use crate::time::Time;
use decayed::Decayed;
use exact::ExactSums;
use picks::{Best, Pick, Recent};
use sketches::{Cardinality, Moments, Quantiles};
use spilled::Spilled;

/// The common kinds need no allocation, and the rest are boxed to keep them small.
#[derive(Debug, Clone, Default)]
pub enum Accumulator {
    /// No input yet.
    #[default]
    Empty,
    Count(u64),
    /// A sum of integers. It is wide so that merging sums cannot overflow.
    WholeSum(Wide),
    DecimalSum(Decimal),
    /// A sum with a float in it, and the rounding error that the sum has lost.
    FloatSum {
        sum: f64,
        error: f64,
    },
    Mean {
        sum: f64,
        count: u64,
    },
    /// These five are a minimum or a maximum. A `Number` in their place would be a word larger.
    Int(i64),
    Decimal(Decimal),
    Float(f64),
    Text(Box<str>),
    Time(Time),
    Pick(Box<Pick>),
    Best(Box<Best>),
    /// A histogram, or how many of the inputs that can be taken back were false and true.
    Buckets(Box<[u64]>),
    Decayed(Box<Decayed>),
    Recent(Box<Recent>),
    /// A `last_n` that is too large for its row. A reader gathers it back into `Recent`.
    Spilled(Box<Spilled>),
    Moments(Box<Moments>),
    /// A sum, a mean or a variance that inputs can be taken out of.
    Exact(Box<ExactSums>),
    Cardinality(Box<Cardinality>),
    Quantiles(Box<Quantiles>),
    /// A set or a map of `len` elements. It can grow without bound, so the elements are kept apart
    /// from it, by a [`Collections`](super::Collections). The `hint` is theirs, and is not stored.
    Collection {
        id: u64,
        len: u64,
        hint: u32,
    },
    /// The serialized state of a Rust job.
    Opaque(Box<[u8]>),
}

/// An `i128` without its alignment, which would make every accumulator a third larger.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Wide([u8; 16]);

impl Wide {
    pub fn new(number: i128) -> Self {
        Self(number.to_le_bytes())
    }

    pub fn get(self) -> i128 {
        i128::from_le_bytes(self.0)
    }
}

mod tag {
    pub const EMPTY: u8 = 0;
    pub const COUNT: u8 = 1;
    pub const WHOLE_SUM: u8 = 2;
    pub const WIDE_SUM: u8 = 3;
    pub const FLOAT_SUM: u8 = 4;
    pub const MEAN: u8 = 5;
    pub const INT: u8 = 6;
    pub const FLOAT: u8 = 7;
    pub const TEXT: u8 = 8;
    pub const PICK: u8 = 9;
    pub const OPAQUE: u8 = 10;
    pub const RECENT: u8 = 11;
    pub const MOMENTS: u8 = 12;
    pub const CARDINALITY: u8 = 13;
    pub const QUANTILES: u8 = 14;
    pub const COLLECTION: u8 = 15;
    pub const SPILLED: u8 = 16;
    pub const DECIMAL_SUM: u8 = 17;
    pub const DECIMAL: u8 = 18;
    pub const TIME: u8 = 19;
    pub const BEST: u8 = 20;
    pub const BUCKETS: u8 = 21;
    pub const DECAYED: u8 = 22;
    pub const EXACT: u8 = 23;
}

impl Accumulator {
    /// A minimum or maximum.
    #[inline]
    pub fn extreme(&self) -> Option<Datum<'_>> {
        match self {
            Self::Int(int) => Some(Datum::Int(*int)),
            Self::Decimal(decimal) => Some(Datum::Decimal(*decimal)),
            Self::Float(float) => Some(Datum::Float(*float)),
            Self::Text(text) => Some(Datum::Text(text)),
            Self::Time(time) => Some(Datum::Time(*time)),
            _ => None,
        }
    }

    /// The collection that has the elements of a spilled list, or else the accumulator itself.
    pub fn collection(&self) -> &Self {
        if let Self::Spilled(list) = self { &list.collection } else { self }
    }

    /// How many elements it has, if it is a collection.
    pub fn collection_len(&self) -> u64 {
        if let Self::Collection { len, .. } = self.collection() { *len } else { 0 }
    }

    /// The memory that this accumulator owns beyond its own size.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        // Each event asks this twice, and mostly of numbers.
        match self {
            Self::Empty | Self::Count(_) | Self::Int(_) | Self::Collection { .. } => 0,
            Self::WholeSum(_) | Self::FloatSum { .. } | Self::Mean { .. } => 0,
            Self::DecimalSum(_) | Self::Decimal(_) | Self::Float(_) | Self::Time(_) => 0,
            _ => self.boxed_bytes(),
        }
    }

    #[inline(never)]
    fn boxed_bytes(&self) -> usize {
        match self {
            Self::Best(best) => size_of::<Best>() + best.by.heap_bytes() + best.pick.heap_bytes(),
            Self::Buckets(counts) => size_of_val(&**counts),
            Self::Decayed(_) => size_of::<Decayed>(),
            Self::Text(text) => text.len(),
            Self::Pick(pick) => size_of::<Pick>() + pick.heap_bytes(),
            Self::Recent(recent) => size_of::<Recent>() + recent.heap_bytes(),
            Self::Spilled(list) => size_of::<Spilled>() + list.heap_bytes(),
            Self::Moments(_) => size_of::<Moments>(),
            Self::Exact(sums) => size_of::<ExactSums>() + sums.heap_bytes(),
            Self::Cardinality(sketch) => size_of::<Cardinality>() + sketch.heap_bytes(),
            Self::Quantiles(sketch) => size_of::<Quantiles>() + sketch.heap_bytes(),
            Self::Opaque(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// Starts to fetch the memory that is `depth` pointers behind its own.
    #[inline]
    pub fn prefetch(&self, depth: usize) {
        match (self, depth) {
            (Self::Pick(pick), 0) => prefetch(slice::from_ref(&**pick)),
            (Self::Pick(pick), 1) if pick.encoded.spilled() => prefetch(&pick.encoded),
            (Self::Best(best), 0) => prefetch(slice::from_ref(&**best)),
            (Self::Decayed(decayed), 0) => prefetch(slice::from_ref(&**decayed)),
            (Self::Moments(moments), 0) => prefetch(slice::from_ref(&**moments)),
            (Self::Recent(recent), 0) => prefetch(slice::from_ref(&**recent)),
            (Self::Recent(recent), 1) => {
                let (older, newer) = recent.picks.as_slices();
                [older, newer].into_iter().for_each(prefetch);
            }
            (Self::Buckets(counts), 0) => prefetch(counts),
            (Self::Opaque(bytes), 0) => prefetch(bytes),
            _ => {}
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Empty => out.push(tag::EMPTY),
            Self::Count(count) => tagged(out, tag::COUNT).put_unsigned(*count),
            Self::WholeSum(sum) => match i64::try_from(sum.get()) {
                Ok(narrow) => tagged(out, tag::WHOLE_SUM).put_signed(narrow),
                Err(_) => tagged(out, tag::WIDE_SUM).extend_from_slice(&sum.0),
            },
            Self::FloatSum { sum, error } => {
                tagged(out, tag::FLOAT_SUM).put_float(*sum);
                out.put_float(*error);
            }
            Self::Mean { sum, count } => {
                tagged(out, tag::MEAN).put_float(*sum);
                out.put_unsigned(*count);
            }
            Self::Int(int) => tagged(out, tag::INT).put_signed(*int),
            Self::Float(float) => tagged(out, tag::FLOAT).put_float(*float),
            Self::Text(text) => tagged(out, tag::TEXT).put_bytes(text.as_bytes()),
            Self::DecimalSum(sum) => sum.encode(tagged(out, tag::DECIMAL_SUM)),
            Self::Decimal(decimal) => decimal.encode(tagged(out, tag::DECIMAL)),
            Self::Time(time) => time.encode(tagged(out, tag::TIME)),
            Self::Best(best) => {
                best.by.encode(tagged(out, tag::BEST));
                best.pick.encode(out);
            }
            Self::Buckets(counts) => {
                tagged(out, tag::BUCKETS).put_unsigned(counts.len() as u64);
                counts.iter().for_each(|count| out.put_unsigned(*count));
            }
            Self::Decayed(decayed) => decayed.encode(tagged(out, tag::DECAYED)),
            Self::Pick(pick) => pick.encode(tagged(out, tag::PICK)),
            Self::Recent(recent) => recent.encode(tagged(out, tag::RECENT)),
            Self::Spilled(list) => list.encode(tagged(out, tag::SPILLED)),
            Self::Exact(sums) => sums.encode(tagged(out, tag::EXACT)),
            Self::Moments(moments) => moments.encode(tagged(out, tag::MOMENTS)),
            Self::Cardinality(sketch) => sketch.encode(tagged(out, tag::CARDINALITY)),
            Self::Quantiles(sketch) => sketch.encode(tagged(out, tag::QUANTILES)),
            Self::Collection { id, len, .. } => {
                tagged(out, tag::COLLECTION).put_unsigned(*id);
                out.put_unsigned(*len);
            }
            Self::Opaque(bytes) => tagged(out, tag::OPAQUE).put_bytes(bytes),
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(match reader.byte()? {
            tag::EMPTY => Self::Empty,
            tag::COUNT => Self::Count(reader.unsigned()?),
            tag::WHOLE_SUM => Self::WholeSum(Wide::new(reader.signed()?.into())),
            tag::WIDE_SUM => Self::WholeSum(Wide(reader.array()?)),
            tag::FLOAT_SUM => Self::FloatSum { sum: reader.float()?, error: reader.float()? },
            tag::MEAN => Self::Mean { sum: reader.float()?, count: reader.unsigned()? },
            tag::INT => Self::Int(reader.signed()?),
            tag::FLOAT => Self::Float(reader.float()?),
            tag::TEXT => Self::Text(reader.text()?.into()),
            tag::DECIMAL_SUM => Self::DecimalSum(Decimal::decode(reader)?),
            tag::DECIMAL => Self::Decimal(Decimal::decode(reader)?),
            tag::TIME => Self::Time(Time::decode(reader)?),
            tag::BEST => Self::Best(Box::new(Best {
                by: Pick::decode(reader)?,
                pick: Pick::decode(reader)?,
            })),
            tag::BUCKETS => Self::Buckets(
                (0..reader.unsigned()?).map(|_| reader.unsigned()).collect::<Result<_, _>>()?,
            ),
            tag::DECAYED => Self::Decayed(Box::new(Decayed::decode(reader)?)),
            tag::PICK => Self::Pick(Box::new(Pick::decode(reader)?)),
            tag::RECENT => Self::Recent(Box::new(Recent::decode(reader)?)),
            tag::SPILLED => Self::Spilled(Box::new(Spilled::decode(reader)?)),
            tag::EXACT => Self::Exact(Box::new(ExactSums::decode(reader)?)),
            tag::MOMENTS => Self::Moments(Box::new(Moments::decode(reader)?)),
            tag::CARDINALITY => Self::Cardinality(Box::new(Cardinality::decode(reader)?)),
            tag::QUANTILES => Self::Quantiles(Box::new(Quantiles::decode(reader)?)),
            tag::COLLECTION => {
                Self::Collection { id: reader.unsigned()?, len: reader.unsigned()?, hint: 0 }
            }
            tag::OPAQUE => Self::Opaque(reader.bytes()?.into()),
            _ => return Err(Corrupt),
        })
    }
}
