//! How the serializers of Confluent's registry name a message's schema.
//!
//! ```text
//! in the message    0; id: u32, high byte first; for Protobuf, indexes; the record
//! in a header       1; a GUID of 16 bytes; for Protobuf, indexes
//! indexes           how many, and each, as zigzag varints; none stands for the first message
//! ```

use std::fmt;

use smallvec::SmallVec;

use super::Message;
use crate::format::binary::{unzigzag, varint};

const KEY_HEADER: &[u8] = b"__key_schema_id";
const VALUE_HEADER: &[u8] = b"__value_schema_id";
/// No compiler nests messages deeper.
const MAX_INDEXES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(bytes) => f.write_str(&crate::format::binary::uuid(bytes)),
        }
    }
}

pub struct Framed<'a> {
    pub id: SchemaId,
    /// What follows the id, if that is in a header.
    in_header: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Framed<'a> {
    #[inline]
    pub fn value_of(message: &Message<'a>) -> Option<Self> {
        Self::of(message.value?, VALUE_HEADER, message)
    }

    pub fn key_of(message: &Message<'a>) -> Option<Self> {
        Self::of(message.key?, KEY_HEADER, message)
    }

    #[inline]
    fn of(bytes: &'a [u8], header: &[u8], message: &Message<'a>) -> Option<Self> {
        let header =
            message.headers.iter().rfind(|(name, _)| *name == header).and_then(|(_, value)| *value);
        let (id, rest) = match header.unwrap_or(bytes) {
            // A registry's ids are signed.
            [0, rest @ ..]
                if let Some((id @ [..0x80, ..], rest)) = rest.split_first_chunk::<4>() =>
            {
                (SchemaId::Number(u32::from_be_bytes(*id)), rest)
            }
            [1, rest @ ..] if header.is_some() => {
                rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(*id), rest))?
            }
            _ => return None,
        };
        Some(Self {
            id,
            in_header: header.and(Some(rest)),
            payload: if header.is_some() { bytes } else { rest },
        })
    }

    #[inline]
    pub fn take_indexes(&mut self) -> Option<SmallVec<[usize; 4]>> {
        let input = self.in_header.as_mut().unwrap_or(&mut self.payload);
        let mut next = || usize::try_from(unzigzag(varint(input)?)).ok();
        match next()? {
            0 => Some(smallvec::smallvec![0]),
            count @ ..=MAX_INDEXES => (0..count).map(|_| next()).collect(),
            _ => None,
        }
    }
}
