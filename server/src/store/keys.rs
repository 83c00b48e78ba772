//! The layout of a partition's stored keys.
//!
//! ```text
//! 0                                   the ledger
//! 1, day: u32, request: u128          a receipt
//! 2, state: u32, 0, key               an entry
//! 2, state: u32, 0, key, cell         one of its windows, or panes of windows
//! 2, state: u32, 1, key, id, text     an element of the collection `id`, which is in LEB128
//! 2, state: u32, 2                    the state's next collection id
//! 2, state: u32, 3 + queue, timer     a timer, in order of time
//! 2, state: u32, 16 + slot, offset    a message for one of the state's sinks
//! 2, state: u32, 32 + slot, key       a key, or with its start a window, that met that sink's `when`
//! 2, state: u32, 48                   the state's extent
//! 2, state: u32, 49                   the rows that it is changing, in the middle of a frame
//! 2, state: u32, 64 + edge, offset    a change that has yet to be forwarded to it
//! ```
//!
//! Other integers are big-endian, so that they sort. A key is each of its bytes plus one, and
//! then a zero. UTF-8 has no byte 255, so that keeps the order, and no key is a prefix of another.

use std::ops::Range;

use crate::binary::Put;
use crate::job::StateId;

/// What comes before the key within a state.
const PREFIX_BYTES: usize = 6;

const ENTRIES: u8 = 0;
const ELEMENTS: u8 = 1;
const NEXT_COLLECTION: u8 = 2;
const TIMERS: u8 = 3;
const OUTBOX: u8 = 16;
const MATCHED: u8 = 32;
const EXTENT: u8 = 48;
const CHANGELOG: u8 = 49;
const EDGES: u8 = 64;

pub const LEDGER: &[u8] = &[0];

pub fn receipt(day: u32, request: u128) -> Vec<u8> {
    [&[1][..], &day.to_be_bytes(), &request.to_be_bytes()].concat()
}

fn in_state(state: StateId, kind: u8) -> [u8; PREFIX_BYTES] {
    let [a, b, c, d] = state.0.to_be_bytes();
    [2, a, b, c, d, kind]
}

/// All the keys of the states with these ids.
pub fn of_states(ids: Range<StateId>) -> Range<[u8; PREFIX_BYTES]> {
    in_state(ids.start, 0)..in_state(ids.end, 0)
}

pub fn next_collection(state: StateId) -> [u8; PREFIX_BYTES] {
    in_state(state, NEXT_COLLECTION)
}

pub fn extent(state: StateId) -> [u8; PREFIX_BYTES] {
    in_state(state, EXTENT)
}

pub fn changelog(state: StateId) -> [u8; PREFIX_BYTES] {
    in_state(state, CHANGELOG)
}

/// The bytes of a signed number, which sort as it does.
pub fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

pub fn from_sortable(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

/// Puts the key that `stored` starts with in `key`, and returns what follows it.
pub fn read_key<'a>(stored: &'a [u8], key: &mut Vec<u8>) -> Option<&'a [u8]> {
    let end = memchr::memchr(0, stored)?;
    key.extend(stored[..end].iter().map(|byte| byte - 1));
    Some(&stored[end + 1..])
}

#[inline]
pub fn write_key(key: &[u8], out: &mut Vec<u8>) {
    out.extend(key.iter().map(|byte| byte.wrapping_add(1)));
    out.push(0);
}

/// Makes `out` an element's key within [`Keyspace::elements`].
#[inline]
pub fn write_element(key: &[u8], collection: u64, text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    write_key(key, out);
    out.put_unsigned(collection);
    out.extend_from_slice(text);
}

/// An element's key without its text.
pub fn collection_of(element: &[u8]) -> &[u8] {
    let id = memchr::memchr(0, element).map_or(0, |end| end + 1);
    let id_bytes = element[id..].iter().position(|byte| *byte < 0x80).map_or(0, |last| last + 1);
    &element[..id + id_bytes]
}

/// The stored keys of one kind of one state. A hot table knows them by shorter keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keyspace([u8; PREFIX_BYTES]);

impl Keyspace {
    /// Their short keys are the users' own.
    pub fn entries(state: StateId) -> Self {
        Self(in_state(state, ENTRIES))
    }

    /// Their short keys are from [`write_element`].
    pub fn elements(state: StateId) -> Self {
        Self(in_state(state, ELEMENTS))
    }

    pub fn timers(state: StateId, queue: u8) -> Self {
        Self(in_state(state, TIMERS + queue))
    }

    pub fn outbox(state: StateId, slot: u8) -> Self {
        Self(in_state(state, OUTBOX + slot))
    }

    pub fn edge(state: StateId, number: usize) -> Self {
        Self(in_state(state, EDGES + number as u8))
    }

    pub fn matched(state: StateId, slot: u8) -> Self {
        Self(in_state(state, MATCHED + slot))
    }

    pub fn prefix(&self) -> &[u8] {
        &self.0
    }

    /// Appends the stored form of `key`.
    #[inline]
    pub fn write(self, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
        if self.0[PREFIX_BYTES - 1] == ENTRIES {
            write_key(key, out)
        } else {
            out.extend_from_slice(key)
        }
    }

    pub fn stored(self, key: &[u8]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(key.len() + 16);
        self.write(key, &mut stored);
        stored
    }

    /// Puts the key that `stored` starts with in `key`, and returns what follows it.
    pub fn read<'a>(self, stored: &'a [u8], key: &mut Vec<u8>) -> Option<&'a [u8]> {
        let rest = stored.strip_prefix(&self.0)?;
        key.clear();
        if self.0[PREFIX_BYTES - 1] != ENTRIES {
            key.extend_from_slice(rest);
            return Some(&[]);
        }
        read_key(rest, key)
    }
}

/// What a stored key is for, as far as that decides which partition has it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Receipt,
    /// An entry, a cell, an element, a timer or a match of a user's key.
    Key(StateId),
    NextCollection(StateId),
    Extent(StateId),
    /// With the outbox and the message's offset.
    Outbox(StateId, Keyspace, u64),
    /// The same for an edge's queue.
    Edge(StateId, Keyspace, u64),
}

/// Also puts the user's key, if there is one, in `key`. `None` for the ledger, and for what is no key.
pub fn kind_of(stored: &[u8], key: &mut Vec<u8>) -> Option<Kind> {
    let [2, a, b, c, d, kind, ref rest @ ..] = *stored else {
        return stored.starts_with(&[1]).then_some(Kind::Receipt);
    };
    let state = StateId(u32::from_be_bytes([a, b, c, d]));
    let offset = || rest.try_into().ok().map(u64::from_be_bytes);
    key.clear();
    match kind {
        ENTRIES | ELEMENTS | MATCHED..EXTENT => read_key(rest, key).map(|_| Kind::Key(state)),
        NEXT_COLLECTION => Some(Kind::NextCollection(state)),
        EXTENT => Some(Kind::Extent(state)),
        TIMERS..OUTBOX => read_key(rest.get(size_of::<i64>()..)?, key).map(|_| Kind::Key(state)),
        OUTBOX..MATCHED => Some(Kind::Outbox(state, Keyspace(in_state(state, kind)), offset()?)),
        EDGES.. => Some(Kind::Edge(state, Keyspace(in_state(state, kind)), offset()?)),
        _ => None,
    }
}

/// The least key that is greater than all that start with `prefix`, which is not all 255s.
pub fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|&it| it < u8::MAX).expect("a prefix starts with its kind");
    let mut after = prefix[..=last].to_vec();
    after[last] += 1;
    after
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_keys_keep_their_order_whatever_follows_them() {
        let space = Keyspace::entries(StateId(3));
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
