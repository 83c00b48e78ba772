//! Reading a store as of one checkpoint. Any thread may do so.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use qstate_proto::ApiError;
use rocksdb::{DB, ErrorKind, ReadOptions, ReadTier};

use super::Db;
use super::keys::{self, Keyspace};
use super::to_io;
use crate::binary::Corrupt;
use crate::disk::DiskError;

/// Stepping over this many windows of a key costs about as much as seeking past all of them.
const STEPS_IN_A_SEEK: usize = 16;

/// How far a read may go for its answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    /// It must not block, since its thread serves other requests too.
    Memory,
    Disk,
    /// To the disk, without pushing out of the cache what other reads need.
    Sweep,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    Ascending,
    Descending,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Only with [`Reach::Memory`].
    #[error("the answer is not in memory")]
    WouldBlock,
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    #[error(transparent)]
    Disk(Box<DiskError>),
}

impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        crate::error::internal(error)
    }
}

impl From<DiskError> for ReadError {
    fn from(error: DiskError) -> Self {
        Self::Disk(Box::new(error))
    }
}

type Borrowed<'db> = rocksdb::Snapshot<'db>;

self_cell::self_cell! {
    struct Owned {
        owner: Arc<Db>,
        #[covariant]
        dependent: Borrowed,
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Snapshot(Arc<Owned>);

impl Snapshot {
    pub(super) fn of(db: Arc<Db>) -> Self {
        Self(Arc::new(Owned::new(db, |db| db.snapshot())))
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What all of the store's files take now.
    pub fn store_bytes(&self) -> u64 {
        self.db().property_int_value(c"rocksdb.live-sst-files-size").ok().flatten().unwrap_or(0)
    }

    /// What the keys in `range` take of those files, to within a block of each.
    pub fn approximate_bytes(&self, range: Range<&[u8]>) -> u64 {
        self.db().get_approximate_sizes(&[rocksdb::Range::new(range.start, range.end)]).iter().sum()
    }

    fn db(&self) -> &DB {
        self.0.borrow_owner()
    }

    fn options(&self, reach: Reach) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.set_snapshot(self.0.borrow_dependent());
        match reach {
            // What is in the cache depends on RocksDB's own threads, and a simulation must not.
            #[cfg(test)]
            Reach::Memory if crate::exec::simulated::is_running() => {}
            Reach::Memory => options.set_read_tier(ReadTier::BlockCache),
            Reach::Disk => {}
            Reach::Sweep => options.fill_cache(false),
        }
        options
    }

    #[cold]
    fn failed(&self, error: rocksdb::Error) -> ReadError {
        if error.kind() == ErrorKind::Incomplete {
            return ReadError::WouldBlock;
        }
        DiskError::Io { action: "read", path: self.db().path().into(), source: to_io(error) }.into()
    }

    pub fn get<T>(
        &self,
        key: &[u8],
        reach: Reach,
        decode: impl FnOnce(&[u8]) -> Result<T, Corrupt>,
    ) -> Result<Option<T>, ReadError> {
        #[cfg(test)]
        if reach == Reach::Memory && crate::exec::simulated::is_running() && fastrand::bool() {
            return Err(ReadError::WouldBlock);
        }
        let value = self.db().get_pinned_opt(key, &self.options(reach));
        Ok(value.map_err(|error| self.failed(error))?.as_deref().map(decode).transpose()?)
    }

    /// Fetches `keys` together, and gives `take` the value of each in turn.
    pub fn get_many<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        mut take: impl FnMut(Option<&[u8]>) -> Result<(), Corrupt>,
    ) -> Result<(), ReadError> {
        let family = self.db().cf_handle(rocksdb::DEFAULT_COLUMN_FAMILY_NAME);
        let family = family.expect("a store is opened with its column family");
        let options = self.options(Reach::Disk);
        for value in self.db().batched_multi_get_cf_opt(family, keys, false, &options) {
            take(value.map_err(|error| self.failed(error))?.as_deref())?;
        }
        Ok(())
    }

    /// Shows `visit` each key in `range` with its value, in order, and says whether it saw them all.
    pub fn scan(
        &self,
        range: Range<&[u8]>,
        order: Order,
        reach: Reach,
        visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, ReadError>,
    ) -> Result<bool, ReadError> {
        self.scan_with(range, order, reach, visit)
    }

    /// A sweep over `range` of `keyspace`, which shows `visit` each short key with its value. It passes over
    /// what is stored under a key, such as its windows.
    pub fn scan_keys(
        &self,
        keyspace: Keyspace,
        range: Range<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, ReadError>,
    ) -> Result<bool, ReadError> {
        let mut options = self.options(Reach::Sweep);
        options.set_iterate_range(range);
        let (mut cursor, mut key, mut steps) = (self.db().raw_iterator_opt(options), Vec::new(), 0);
        cursor.seek_to_first();
        while let Some((stored_key, value)) = cursor.item() {
            let is_part = !keyspace.read(stored_key, &mut key).ok_or(Corrupt)?.is_empty();
            if !is_part && visit(&key, value)?.is_break() {
                return Ok(false);
            }
            steps = if is_part { steps + 1 } else { 0 };
            if steps < STEPS_IN_A_SEEK {
                cursor.next()
            } else {
                cursor.seek(keys::after_prefix(&keyspace.stored(&key)))
            }
        }
        cursor.status().map(|()| true).map_err(|error| self.failed(error))
    }

    /// [`Self::scan`] for a visitor with errors of its own. It has a name apart, since a caller of
    /// this one must spell out a type that `?` cannot infer.
    pub fn scan_with<E: From<ReadError>>(
        &self,
        range: Range<&[u8]>,
        order: Order,
        reach: Reach,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, E>,
    ) -> Result<bool, E> {
        let mut options = self.options(reach);
        options.set_iterate_range(range);
        let mut cursor = self.db().raw_iterator_opt(options);
        match order {
            Order::Ascending => cursor.seek_to_first(),
            Order::Descending => cursor.seek_to_last(),
        }
        while let Some((key, value)) = cursor.item() {
            if visit(key, value)?.is_break() {
                return Ok(false);
            }
            if order == Order::Ascending { cursor.next() } else { cursor.prev() }
        }
        cursor.status().map(|()| true).map_err(|error| self.failed(error).into())
    }
}
