//! The one place that knows the binary encoding of messages: bincode's standard layout, with
//! little-endian variable-length integers.

use bincode::config::standard;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The bytes are not a message of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

/// Appends the encoding of `message` to `out`.
pub fn encode<T: Serialize + ?Sized>(message: &T, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(message, out, standard())
        .expect("messages are plain data, and a Vec takes any write");
}

/// Decodes a message from the start of `bytes`, and returns it with the bytes that follow it.
///
/// A length inside the message cannot make this allocate much more than the input's own size.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    // bincode's limit is a compile-time constant, and counts an integer at its full width however
    // few bytes encode it. So take the smallest of a few limits that a true message cannot reach.
    match bytes.len().saturating_mul(16) {
        0..=0x1_0000 => decode_within::<T, 0x1_0000>(bytes),
        0x1_0001..=0x10_0000 => decode_within::<T, 0x10_0000>(bytes),
        0x10_0001..=0x100_0000 => decode_within::<T, 0x100_0000>(bytes),
        0x100_0001..=0x1000_0000 => decode_within::<T, 0x1000_0000>(bytes),
        _ => decode_within::<T, 0x7fff_ffff>(bytes),
    }
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(
    bytes: &[u8],
) -> Result<(T, &[u8]), Malformed> {
    bincode::serde::decode_from_slice(bytes, standard().with_limit::<LIMIT>())
        .map(|(message, used)| (message, &bytes[used..]))
        .map_err(|error| Malformed(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_frozen() {
        let message = (7u32, 300u64, -2i64, "ab".to_owned(), Some(true));
        let mut bytes = Vec::new();
        encode(&message, &mut bytes);
        assert_eq!(bytes, [7, 251, 44, 1, 3, 2, b'a', b'b', 1, 1]);

        bytes.push(9);
        assert_eq!(decode(&bytes).unwrap(), (message, &[9u8][..]));
    }

    #[test]
    fn a_false_length_is_refused_before_it_is_allocated() {
        let claims_a_gibibyte = [252, 0, 0, 0, 64, b'a'];
        let error = decode::<String>(&claims_a_gibibyte).unwrap_err();
        assert!(error.to_string().contains("LimitExceeded"), "{error}");
    }
}
