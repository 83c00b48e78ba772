//! Where `SCAN`s and `HSCAN`s have got to.
//!
//! Clients parse a cursor as a number, which cannot hold a key, so the node remembers a position for
//! each. The table is the node's, since a pool may go on with a scan on another connection, and a
//! cursor outlives its use, since a client may retry. A position pins nothing but its own bytes.

use lru::LruCache;

/// Some clients keep a cursor in a double. Random numbers make one from before a restart unknown.
const CURSORS: std::ops::Range<u64> = 1..1 << 53;
const ENTRY_BYTES: usize = 128;

/// Where a scan goes on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ScanPosition {
    /// `JOB:STATE:`. If that state is gone, the scan goes on with the next. For `HSCAN`, the key.
    pub state: String,
    /// The cursor of that state's own scan, once that has begun.
    pub cursor: Option<String>,
}

struct Entry {
    position: ScanPosition,
    /// The cursor whose page ended here.
    parent: u64,
}

impl Entry {
    fn bytes(&self) -> usize {
        let ScanPosition { state, cursor } = &self.position;
        ENTRY_BYTES + state.len() + cursor.as_ref().map_or(0, String::len)
    }
}

pub struct Cursors {
    entries: LruCache<u64, Entry>,
    bytes: usize,
    max_bytes: usize,
}

impl Cursors {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, max_bytes }
    }

    pub fn position(&mut self, cursor: u64) -> Option<ScanPosition> {
        let Entry { position, parent } = self.entries.get(&cursor)?;
        let (position, parent) = (position.clone(), *parent);
        // The client has the page before, so that one's cursor is the first to be forgotten. A quick
        // scan thus makes room out of its own past, and not at the cost of a slow one.
        self.entries.demote(&parent);
        Some(position)
    }

    /// A new cursor for `position`, where the page of the cursor `parent` ended.
    pub fn add(&mut self, position: ScanPosition, parent: u64) -> u64 {
        let entry = Entry { position, parent };
        self.bytes += entry.bytes();
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.entries.pop_lru()
        {
            self.bytes -= oldest.bytes();
        }
        let mut cursor = fastrand::u64(CURSORS);
        while self.entries.contains(&cursor) {
            cursor = fastrand::u64(CURSORS);
        }
        self.entries.put(cursor, entry);
        cursor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(number: usize) -> ScanPosition {
        ScanPosition { state: format!("{number:04}"), cursor: None }
    }

    #[test]
    fn the_oldest_of_too_many_scans_is_forgotten() {
        let mut cursors = Cursors::new(3 * (ENTRY_BYTES + 4));
        let added = [0, 1, 2, 3].map(|number| cursors.add(position(number), 0));
        let known = added.map(|cursor| cursors.position(cursor));
        assert_eq!(known, [None, Some(position(1)), Some(position(2)), Some(position(3))]);
    }

    #[test]
    fn a_long_scan_can_retry_and_does_not_push_out_a_slow_one() {
        let mut cursors = Cursors::new(4 * (ENTRY_BYTES + 4));
        let (slow, mut quick) = (cursors.add(position(9999), 0), cursors.add(position(0), 0));
        for page in 0..1000 {
            assert_eq!(cursors.position(quick), Some(position(page)));
            let next = cursors.add(position(page + 1), quick);
            assert_eq!(cursors.position(quick), Some(position(page)));
            quick = next;
        }
        assert_eq!(cursors.position(slow), Some(position(9999)));
    }
}
