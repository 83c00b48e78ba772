//! A scan's cursor is the range that is left, so the node keeps nothing between pages:
//!
//! ```text
//! base64url of    CRC-32 of the rest; 1, the version; from; to, unless the range has no end
//! ```

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::binary::{self, Put};
use crate::state::KeyRange;

const VERSION: u8 = 1;

pub fn encode(range: &KeyRange) -> String {
    let mut bytes = vec![VERSION];
    [&range.from].into_iter().chain(&range.to).for_each(|bound| bytes.put_bytes(bound));
    seal(&bytes)
}

pub fn seal(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode([&crc32fast::hash(bytes).to_le_bytes(), bytes].concat())
}

pub fn decode(cursor: &str) -> Option<KeyRange> {
    let bytes = URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let (checksum, bytes) = bytes.split_first_chunk()?;
    let mut reader = binary::Reader::new(bytes);
    if u32::from_le_bytes(*checksum) != crc32fast::hash(bytes) || reader.byte().ok()? != VERSION {
        return None;
    }
    let from = reader.bytes().ok()?.to_vec();
    let to = if reader.is_empty() { None } else { Some(reader.bytes().ok()?.to_vec()) };
    // No text has this byte, and the store's keys cannot hold it.
    let is_possible = !to.iter().chain([&from]).any(|bound| bound.contains(&u8::MAX));
    is_possible.then_some(KeyRange { from, to })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text_and_a_changed_one_is_refused() {
        for range in [KeyRange::default(), KeyRange::with_prefix("a\0/é")] {
            let cursor = encode(&range);
            assert_eq!(decode(&cursor), Some(range));
            assert_eq!(decode(&cursor[..cursor.len() - 1]), None);
            assert_eq!(decode(&format!("{cursor}AA")), None);
        }
        assert_eq!(decode(&encode(&KeyRange { from: vec![u8::MAX], to: None })), None);
    }
}
