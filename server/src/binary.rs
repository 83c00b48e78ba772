//! The primitives of the hand-laid binary formats: events in a frame, and values in the store.
//!
//! Integers are LEB128, and signed ones are zigzagged first. Floats are 8 bytes, little-endian.
//! Byte strings follow their length.

/// Bytes that passed their checksum do not follow their format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("stored bytes do not follow their format")]
pub struct Corrupt;

pub trait Put {
    fn put_unsigned(&mut self, number: u64);
    fn put_signed(&mut self, number: i64);
    fn put_float(&mut self, number: f64);
    fn put_bytes(&mut self, bytes: &[u8]);
}

/// Appends a tag, and returns `out` for the payload.
#[inline]
pub fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

impl Put for Vec<u8> {
    #[inline]
    fn put_unsigned(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        self.put_unsigned(((number << 1) ^ (number >> 63)) as u64);
    }

    #[inline]
    fn put_float(&mut self, number: f64) {
        self.extend_from_slice(&number.to_le_bytes());
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_unsigned(bytes.len() as u64);
        // A count's input is empty, and even an empty copy is a call.
        if !bytes.is_empty() {
            self.extend_from_slice(bytes);
        }
    }
}

/// Reads back what [`Put`] wrote.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Corrupt> {
        self.0.split_off_first().copied().ok_or(Corrupt)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Corrupt> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Corrupt)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn unsigned(&mut self) -> Result<u64, Corrupt> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Corrupt)
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64, Corrupt> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    pub fn float(&mut self) -> Result<f64, Corrupt> {
        self.array().map(f64::from_le_bytes)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Corrupt> {
        let length = usize::try_from(self.unsigned()?).map_err(|_| Corrupt)?;
        self.0.split_off(..length).ok_or(Corrupt)
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Corrupt> {
        str::from_utf8(self.bytes()?).map_err(|_| Corrupt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_come_back() {
        let mut bytes = Vec::new();
        for number in [0, -1, 63, -64, 64, i64::MIN, i64::MAX] {
            bytes.clear();
            bytes.put_signed(number);
            bytes.put_unsigned(number as u64);
            let mut reader = Reader::new(&bytes);
            assert_eq!(reader.signed(), Ok(number));
            assert_eq!(reader.unsigned(), Ok(number as u64));
            assert!(reader.is_empty());
        }
    }

    #[test]
    fn short_or_endless_input_is_corrupt() {
        assert_eq!(Reader::new(&[5, b'a']).bytes(), Err(Corrupt));
        assert_eq!(Reader::new(&[0x80; 11]).unsigned(), Err(Corrupt));
    }
}
