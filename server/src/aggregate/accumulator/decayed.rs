//! A count and a sum in which each event's weight halves with every half-life that passes.

use crate::binary::{Corrupt, Put, Reader};
use crate::time::Millis;

/// What they were at `as_of`, the time of the newest event. No weight is above 1, so none can overflow.
#[derive(Debug, Clone, Copy)]
pub struct Decayed {
    as_of: Millis,
    pub count: f64,
    pub sum: f64,
}

impl Decayed {
    pub fn of(value: f64, time: Millis) -> Self {
        Self { as_of: time, count: 1.0, sum: value }
    }

    /// What they are at `time`, or at the newest event if that is later.
    pub fn at(self, time: Millis, half_life: Millis) -> Self {
        let as_of = self.as_of.max(time);
        let weight = (-(as_of.saturating_sub(self.as_of) as f64) / half_life as f64).exp2();
        Self { as_of, count: self.count * weight, sum: self.sum * weight }
    }

    pub fn merged(self, other: Self, half_life: Millis) -> Self {
        let (a, b) = (self.at(other.as_of, half_life), other.at(self.as_of, half_life));
        Self { as_of: a.as_of, count: a.count + b.count, sum: a.sum + b.sum }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_signed(self.as_of);
        out.put_float(self.count);
        out.put_float(self.sum);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self { as_of: reader.signed()?, count: reader.float()?, sum: reader.float()? })
    }
}
