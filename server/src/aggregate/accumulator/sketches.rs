//! Summaries of a bounded size: for `stddev`, `variance` and the approximate aggregates.

use std::hash::{BuildHasherDefault, DefaultHasher};

use hyperloglockless::HyperLogLog;
use qstate_proto::codec;
use sketches_ddsketch::{Config, DDSketch};

use crate::binary::{Corrupt, Put, Reader};

/// A mean and the squared distances from it. Unlike a sum of squares, these lose nothing when the
/// values are large and close together.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moments {
    count: u64,
    mean: f64,
    squares: f64,
}

impl Moments {
    pub fn of(value: f64) -> Self {
        Self { count: 1, mean: value, squares: 0.0 }
    }

    /// Chan's formula. Neither side is empty.
    pub fn merged(self, other: Self) -> Self {
        let count = self.count + other.count;
        let (distance, share) = (other.mean - self.mean, other.count as f64 / count as f64);
        let squares =
            self.squares + other.squares + distance * distance * self.count as f64 * share;
        Self { count, mean: self.mean + distance * share, squares }
    }

    pub fn is_finite(self) -> bool {
        self.mean.is_finite() && self.squares.is_finite()
    }

    pub fn sample_variance(self) -> Option<f64> {
        (self.count > 1).then(|| self.squares / (self.count - 1) as f64)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_unsigned(self.count);
        out.put_float(self.mean);
        out.put_float(self.squares);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self { count: reader.unsigned()?, mean: reader.float()?, squares: reader.float()? })
    }
}

/// 2^14 registers give a standard error of 0.81%.
const PRECISION: u8 = 14;
const REGISTERS: usize = 1 << PRECISION;
/// Up to this many hashes are kept as they are, which is exact and smaller than the registers.
const MAX_FEW: usize = 1024;

/// The sketch is given hashes, so its own hasher is never used.
type Registers = HyperLogLog<BuildHasherDefault<DefaultHasher>>;

/// Counts distinct 64-bit hashes.
#[derive(Debug, Clone)]
pub enum Cardinality {
    /// Sorted.
    Few(Vec<u64>),
    Many(Registers),
}

impl Cardinality {
    pub fn add(&mut self, hash: u64) {
        let hashes = match self {
            Self::Many(registers) => return registers.insert_hash(hash),
            Self::Few(hashes) => hashes,
        };
        if let Err(place) = hashes.binary_search(&hash) {
            hashes.insert(place, hash);
        }
        if hashes.len() > MAX_FEW {
            let mut registers = Registers::with_hasher(PRECISION, BuildHasherDefault::new());
            hashes.iter().for_each(|hash| registers.insert_hash(*hash));
            *self = Self::Many(registers);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Few(hashes)) => hashes.iter().for_each(|hash| self.add(*hash)),
            (Self::Many(ours), Self::Many(theirs)) => {
                ours.union(theirs).expect("there is one precision")
            }
            (Self::Few(_), Self::Many(_)) => {
                let few = std::mem::replace(self, other.clone());
                self.merge(&few);
            }
        }
    }

    pub fn estimate(&self) -> usize {
        match self {
            Self::Few(hashes) => hashes.len(),
            Self::Many(registers) => registers.count(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        if let Self::Few(hashes) = self { hashes.capacity() * size_of::<u64>() } else { REGISTERS }
    }

    /// The hashes, or the registers. Their length tells which.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Few(hashes) => out
                .put_bytes(&hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<_>>()),
            Self::Many(registers) => out.put_bytes(registers.parts().0),
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        let bytes = reader.bytes()?;
        if bytes.len() != REGISTERS {
            let hashes = bytes.as_chunks().0.iter().map(|hash| u64::from_le_bytes(*hash));
            return Ok(Self::Few(hashes.collect()));
        }
        let zeros = bytes.iter().filter(|register| **register == 0).count();
        let sum = bytes.iter().map(|register| 0.5f64.powi((*register).into())).sum();
        Ok(Self::Many(Registers::from_parts(bytes.into(), BuildHasherDefault::new(), zeros, sum)))
    }
}

/// Percentiles within half a percent of their value, for magnitudes from 1e-12 that span up to 35
/// powers of ten.
#[derive(Clone)]
pub struct Quantiles(DDSketch);

impl std::fmt::Debug for Quantiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Quantiles of {} values", self.0.count())
    }
}

impl Quantiles {
    pub fn of(value: f64) -> Self {
        let mut sketch = DDSketch::new(Config::new(0.005, 8192, 1e-12));
        sketch.add(value);
        Self(sketch)
    }

    pub fn add(&mut self, value: f64) {
        self.0.add(value);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0).expect("there is one configuration");
    }

    /// The least value that at least `fraction` of the values are at or below.
    pub fn percentile(&self, fraction: f64) -> Option<f64> {
        let count = self.0.count() as f64;
        // The sketch rounds a rank down, which would make the 99th percentile of two values the lesser.
        let rank = (fraction * count).ceil() - 1.0;
        let adjusted = if rank <= 0.0 { 0.0 } else { ((rank + 0.5) / (count - 1.0)).min(1.0) };
        Some(self.0.quantile(adjusted).ok()??.clamp(self.0.min()?, self.0.max()?))
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.length() * size_of::<u64>()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut bytes = Vec::new();
        codec::encode(&self.0, &mut bytes);
        out.put_bytes(&bytes);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        codec::decode(reader.bytes()?).map(|(sketch, _)| Self(sketch)).map_err(|_| Corrupt)
    }
}
