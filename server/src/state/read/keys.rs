//! Lists a state's keys in order, hot and stored together.

use crate::binary::Corrupt;
use crate::state::shared::State;
use crate::state::stop_if;
use crate::store::{ReadError, Snapshot, keys};

/// One page holds about this much, however large the keys and values are.
const MAX_LISTED_BYTES: usize = 128 << 10;

/// The keys from `from` up to but not including `to`, bytewise.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeyRange {
    pub from: Vec<u8>,
    pub to: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn with_prefix(prefix: &str) -> Self {
        let to = (!prefix.is_empty()).then(|| keys::after_prefix(prefix.as_bytes()));
        Self { from: prefix.into(), to }
    }

    /// The keys that are in both.
    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.into_iter().chain(other.to).min() }
    }

    /// Leaves only the keys after `key`.
    pub fn skip_past(&mut self, key: &str) {
        self.from = [key.as_bytes(), &[0]].concat();
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *key >= *self.from && self.ends_after(key)
    }

    fn ends_after(&self, key: &[u8]) -> bool {
        self.to.as_deref().is_none_or(|to| key < to)
    }
}

/// An entry as a snapshot has it.
pub struct StoredEntry(pub(super) Snapshot, pub(super) Box<[u8]>);

/// A key that may have an entry. Only a read of it tells, since it may be removed or have expired.
pub struct Listed {
    pub key: String,
    pub stored: Option<StoredEntry>,
}

/// A key to read, with its stored entry if [`State::list_keys`] has already found that.
#[derive(Clone, Copy)]
pub struct ReadKey<'k> {
    pub bytes: &'k [u8],
    pub(super) stored: Option<&'k StoredEntry>,
}

impl<'k> From<&'k [u8]> for ReadKey<'k> {
    fn from(bytes: &'k [u8]) -> Self {
        Self { bytes, stored: None }
    }
}

impl<'k> From<&'k str> for ReadKey<'k> {
    fn from(key: &'k str) -> Self {
        key.as_bytes().into()
    }
}

impl<'k> From<&'k Listed> for ReadKey<'k> {
    fn from(listed: &'k Listed) -> Self {
        Self { bytes: listed.key.as_bytes(), stored: listed.stored.as_ref() }
    }
}

/// The first keys of a range.
pub struct KeyPage {
    pub keys: Vec<Listed>,
    limit: usize,
    bytes: usize,
}

impl KeyPage {
    /// Whether the range may have more keys than these.
    pub fn is_full(&self) -> bool {
        self.keys.len() >= self.limit || self.bytes >= MAX_LISTED_BYTES
    }

    fn push(&mut self, key: &[u8], stored: Option<StoredEntry>) -> Result<(), Corrupt> {
        if !self.is_full() {
            self.bytes += key.len() + stored.as_ref().map_or(0, |stored| stored.1.len());
            let key = str::from_utf8(key).map_err(|_| Corrupt)?.to_owned();
            self.keys.push(Listed { key, stored });
        }
        Ok(())
    }
}

impl State {
    /// Up to `limit` keys from the start of `range`, among them every key that has an entry from
    /// before this call until after it. It blocks.
    pub fn list_keys(&self, range: &KeyRange, limit: usize) -> Result<KeyPage, ReadError> {
        // The lock is let go between runs, so that the task never waits for more than one.
        while self.tables.read().entries.table.sort_some_new_keys() {}
        let mut hot = KeyPage { keys: Vec::new(), limit, bytes: 0 };
        let tables = self.tables.read();
        let new_keys = tables.entries.table.first_new_keys(&range.from, limit);
        for key in new_keys.into_iter().filter(|key| range.ends_after(key)) {
            hot.push(key, None)?;
        }
        let (stored, keyspace) = (tables.stored.clone(), tables.entries.keyspace);
        drop(tables);

        // If `hot` is cut short, taking all of it fills this too, so no key after it is listed.
        let mut page = KeyPage { keys: Vec::new(), limit, bytes: 0 };
        let mut hot = hot.keys.into_iter().peekable();
        let to = range.to.as_ref().map(|to| keyspace.stored(to));
        let end = to.unwrap_or_else(|| keys::after_prefix(keyspace.prefix()));
        let from = keyspace.stored(&range.from);
        if from < end {
            stored.scan_keys(keyspace, &from..&end, |key, value| {
                while let Some(earlier) = hot.next_if(|hot| hot.key.as_bytes() < key) {
                    page.push(earlier.key.as_bytes(), None)?;
                }
                // A key that was written blind is among both.
                hot.next_if(|hot| hot.key.as_bytes() == key);
                page.push(key, Some(StoredEntry(stored.clone(), value.into())))?;
                Ok(stop_if(page.is_full()))
            })?;
        }
        hot.try_for_each(|later| page.push(later.key.as_bytes(), None))?;
        Ok(page)
    }
}
