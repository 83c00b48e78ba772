//! A chunk of kept input: the records of one frame, as they came.
//!
//! A source's chunks are numbered from 0, and each is an entry of a state that no user sees. So they are logged,
//! spread over the partitions, checkpointed, saved and expired like any other. The source's mark has the next number.
//!
//! ```text
//! key      the number, in 16 hex digits
//! chunk    `Chunk`, in the protocol's codec; then its [text](crate::format::KeptText)
//! ```

use bytes::Bytes;
use qstate_proto::codec;
use serde::{Deserialize, Serialize};

use crate::binary::Corrupt;
use crate::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// The clock of its frame.
    pub arrival: Millis,
    /// How many that frame had. Those that could not be decoded, or have been purged, are not in the text.
    pub records: u64,
}

impl Chunk {
    pub fn key(number: u64) -> String {
        format!("{number:016x}")
    }

    pub fn cursor(next: u64) -> Bytes {
        next.to_le_bytes().to_vec().into()
    }

    /// The number of the first chunk after a mark's `cursor`.
    pub fn next_after(cursor: &[u8]) -> u64 {
        cursor.first_chunk().map_or(0, |it| u64::from_le_bytes(*it))
    }

    pub fn with(self, text: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(text.len() + 24);
        codec::encode(&self, &mut bytes);
        bytes.extend_from_slice(text);
        bytes
    }

    /// Undoes [`Self::with`].
    pub fn split(bytes: &[u8]) -> Result<(Self, &[u8]), Corrupt> {
        codec::decode(bytes).map_err(|_| Corrupt)
    }
}
