use std::borrow::Cow;

/// The partition that holds `key`. Stored data depends on this function, so it can never change.
///
/// # Panics
///
/// If `partitions` is zero.
#[inline]
pub fn partition_of(key: &str, partitions: u32) -> u32 {
    let hash = xxhash_rust::xxh3::xxh3_64(key.as_bytes());
    // The same result without a division, for the usual counts.
    if partitions.is_power_of_two() {
        hash as u32 & (partitions - 1)
    } else {
        (hash % u64::from(partitions)) as u32
    }
}

/// The form in which a state with `ignore_case` stores a key, and hashes it.
#[inline]
pub fn fold_case(key: &str) -> Cow<'_, str> {
    let is_folded = |byte: u8| byte.is_ascii() && !byte.is_ascii_uppercase();
    if key.bytes().all(is_folded) {
        return Cow::Borrowed(key);
    }
    // A sigma has another form at the end of a word, which a prefix would not share with its keys.
    let lower = key.to_lowercase();
    Cow::Owned(if lower.contains('ς') { lower.replace('ς', "σ") } else { lower })
}

/// The text of a key of several parts: the compact JSON array of their texts, such as `["c1","m7"]`.
pub fn key_of_parts(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut key = Vec::with_capacity(64);
    key.push(b'[');
    for (index, part) in parts.into_iter().enumerate() {
        key.extend((index > 0).then_some(b','));
        serde_json::to_writer(&mut key, part.as_ref()).expect("a Vec takes any write");
    }
    key.push(b']');
    String::from_utf8(key).expect("JSON is written as UTF-8")
}

/// What all the keys that start with these parts start with, and no others do.
pub fn prefix_of_parts(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut prefix = key_of_parts(parts);
    prefix.pop();
    prefix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_hash_is_frozen() {
        // The 64-bit XXH3 of each key, from the reference implementation.
        let vectors: [(&str, u64); 4] = [
            ("", 0x2d06800538d394c2),
            ("abc", 0x78af5f94892f3950),
            ("Zürich", 0x0ba44fcc12cca74e),
            ("customer-0000000042/eu-west", 0xad6e302f218ea28d),
        ];
        for (key, hash) in vectors {
            for partitions in [1, 3, 8, u32::MAX] {
                let expected = hash % u64::from(partitions);
                assert_eq!(u64::from(partition_of(key, partitions)), expected);
            }
        }
    }

    #[test]
    fn case_is_folded_in_any_script() {
        assert_eq!(fold_case("AbC1"), "abc1");
        assert_eq!(fold_case("ÉЖ"), "éж");
        assert_eq!(["ΟΔΟΣ", "οδος", "ΟΔΟΣΑ"].map(fold_case), ["οδοσ", "οδοσ", "οδοσα"]);
        assert!(matches!(fold_case("abc"), Cow::Borrowed("abc")));
    }
}
