//! The layout of a partition's stored keys.
//!
//! ```text
//! 0                                   the ledger
//! 1, day: u32, request: u128          a receipt
//! 2, state: u16, 0, key               an entry
//! ```
//!
//! Integers are big-endian, so that they sort. A key is each of its bytes plus one, and then a
//! zero. UTF-8 has no byte 255, so that keeps the order, and no stored key is a prefix of another.

pub const LEDGER: &[u8] = &[0];

pub fn receipt(day: u32, request: u128) -> Vec<u8> {
    [&[1][..], &day.to_be_bytes(), &request.to_be_bytes()].concat()
}

/// The stored keys of one kind of one state.
#[derive(Debug, Clone, Copy)]
pub struct Keyspace([u8; 4]);

impl Keyspace {
    pub fn entries(state: u16) -> Self {
        let [high, low] = state.to_be_bytes();
        Self([2, high, low, 0])
    }

    pub fn prefix(&self) -> &[u8] {
        &self.0
    }

    /// Appends the stored form of `key`.
    #[inline]
    pub fn write(self, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
        out.extend(key.iter().map(|byte| byte.wrapping_add(1)));
        out.push(0);
    }

    pub fn stored(self, key: &[u8]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(key.len() + 16);
        self.write(key, &mut stored);
        stored
    }

    /// Puts the key that `stored` starts with in `key`, and returns what follows it.
    pub fn read<'a>(self, stored: &'a [u8], key: &mut Vec<u8>) -> Option<&'a [u8]> {
        let rest = stored.strip_prefix(&self.0)?;
        let end = memchr::memchr(0, rest)?;
        key.clear();
        key.extend(rest[..end].iter().map(|byte| byte - 1));
        Some(&rest[end + 1..])
    }
}

/// The least key that is greater than all that start with `prefix`, which is not all 255s.
pub fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    let last =
        prefix.iter().rposition(|&byte| byte < u8::MAX).expect("a prefix starts with its kind");
    let mut after = prefix[..=last].to_vec();
    after[last] += 1;
    after
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_keys_keep_their_order_whatever_follows_them() {
        let space = Keyspace::entries(3);
        let keys = ["", "\0", "\0\0", "a", "a\0", "a\0b", "a\u{1}", "ab", "\u{10ffff}"];
        for pair in keys.windows(2) {
            let [lower, higher] = [pair[0], pair[1]].map(|key| space.stored(key.as_bytes()));
            assert!([&lower[..], &[255; 8]].concat() < higher, "{pair:?}");

            let mut key = Vec::new();
            assert_eq!(space.read(&[&higher[..], &[0, 9]].concat(), &mut key), Some(&[0, 9][..]));
            assert_eq!(key, pair[1].as_bytes());
        }
    }
}
