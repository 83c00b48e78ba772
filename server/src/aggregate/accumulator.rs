//! What an aggregate has folded so far.
//!
//! A stored accumulator is a tag byte and then its fields, in the primitives of [`crate::binary`].

use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Datum, Number};
use crate::time::Millis;

/// The common kinds need no allocation, and the rest are boxed to keep them small.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Accumulator {
    /// No input yet.
    #[default]
    Empty,
    Count(u64),
    /// A sum of integers. It is wide so that merging sums cannot overflow.
    WholeSum(Wide),
    /// A sum with a fraction in it, and the rounding error that the sum has lost.
    FloatSum {
        sum: f64,
        error: f64,
    },
    Mean {
        sum: f64,
        count: u64,
    },
    /// A minimum or maximum that is a number.
    Number(Number),
    /// A minimum or maximum that is text.
    Text(Box<str>),
    Pick(Box<Pick>),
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

/// One input that is kept as it came.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pick {
    pub time: Millis,
    encoded: Vec<u8>,
}

impl Pick {
    pub fn new(datum: Datum, time: Millis) -> Self {
        let mut pick = Self::default();
        pick.set(datum, time);
        pick
    }

    pub fn set(&mut self, datum: Datum, time: Millis) {
        self.time = time;
        self.encoded.clear();
        Datum::encode(Some(datum), &mut self.encoded);
    }

    pub fn datum(&self) -> Result<Datum<'_>, Corrupt> {
        Datum::decode(&mut Reader::new(&self.encoded))?.ok_or(Corrupt)
    }

    pub fn heap_bytes(&self) -> usize {
        self.encoded.capacity()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_signed(self.time);
        out.put_bytes(&self.encoded);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self { time: reader.signed()?, encoded: reader.bytes()?.to_vec() })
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
}

impl Accumulator {
    /// The memory that this accumulator owns beyond its own size.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Empty | Self::Count(_) | Self::Number(_) => 0,
            Self::WholeSum(_) | Self::FloatSum { .. } | Self::Mean { .. } => 0,
            Self::Text(text) => text.len(),
            Self::Pick(pick) => size_of::<Pick>() + pick.heap_bytes(),
            Self::Opaque(bytes) => bytes.len(),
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
            Self::Number(Number::Int(int)) => tagged(out, tag::INT).put_signed(*int),
            Self::Number(Number::Float(float)) => tagged(out, tag::FLOAT).put_float(*float),
            Self::Text(text) => tagged(out, tag::TEXT).put_bytes(text.as_bytes()),
            Self::Pick(pick) => pick.encode(tagged(out, tag::PICK)),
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
            tag::INT => Self::Number(Number::Int(reader.signed()?)),
            tag::FLOAT => Self::Number(Number::Float(reader.float()?)),
            tag::TEXT => Self::Text(reader.text()?.into()),
            tag::PICK => Self::Pick(Box::new(Pick::decode(reader)?)),
            tag::OPAQUE => Self::Opaque(reader.bytes()?.into()),
            _ => return Err(Corrupt),
        })
    }
}

fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}
