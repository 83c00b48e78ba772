//! A partition's RocksDB. No other module knows that it is RocksDB.
//!
//! The only write is a checkpoint: one sorted file, ingested whole. That is atomic and durable by
//! itself, so there is no write-ahead log, no memtable and no flush to wait for.

mod engine;
mod frozen;
pub mod keys;
mod scrub;
mod snapshot;

use std::cell::Cell;
use std::ffi::CStr;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fs, io};

pub use engine::Engine;
pub use frozen::Frozen;
use rocksdb::{
    BottommostLevelCompaction, CompactOptions, DB, IngestExternalFileOptions, SstFileWriter,
};
pub use scrub::Scrub;
pub use snapshot::{Order, Reach, ReadError, Snapshot};

use crate::disk::{self, Context, DiskError};
use crate::job::StateId;
use crate::memory;

/// Fewer deleted keys than this are not worth a compaction.
const MIN_RECLAIMED_KEYS: u64 = 1000;
const MIN_RECLAIMED_BYTES: u64 = 64 << 10;
/// A guess at how many keys a range deletion covers.
const KEYS_IN_A_RANGE: u64 = 16;

/// It is closed by whichever thread lets go of it last.
struct Db {
    db: DB,
    /// Dropped after `db`, which holds its lock and may write files until it has closed.
    open: Arc<()>,
}

impl Deref for Db {
    type Target = DB;

    fn deref(&self) -> &DB {
        &self.db
    }
}

pub struct Store {
    db: Arc<Db>,
    engine: Engine,
    /// How many keys have been deleted since the last full compaction, roughly.
    deleted: Cell<u64>,
    last_checkpoint_bytes: Cell<u64>,
    /// How many files call for a compaction.
    trigger: Cell<usize>,
    /// RocksDB has refused the last checkpoint because of a disk quota.
    has_met_quota: Cell<bool>,
    compaction: Option<JoinHandle<()>>,
    /// Enough to be worth a full compaction was deleted by this sequence number.
    garbage_at: Option<u64>,
}

impl Store {
    pub fn create(engine: &Engine, directory: &Path) -> Result<Self, DiskError> {
        Self::open_with(engine, directory, true)
    }

    pub fn open(engine: &Engine, directory: &Path) -> Result<Self, DiskError> {
        // RocksDB would make the directory before it says that there is nothing in it.
        fs::metadata(directory).cannot("open", directory)?;
        Self::open_with(engine, directory, false)
    }

    fn open_with(engine: &Engine, directory: &Path, may_create: bool) -> Result<Self, DiskError> {
        let mut options = engine.options().clone();
        options.create_if_missing(may_create);
        // Naming the column family is what gives a handle for batched reads.
        let family = [(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, directory, family).map_err(to_io);
        let store = Self {
            db: Arc::new(Db { db: db.cannot("open", directory)?, open: Arc::default() }),
            engine: engine.clone(),
            deleted: Cell::new(0),
            last_checkpoint_bytes: Cell::new(0),
            trigger: Cell::new(engine::COMPACTION_TRIGGER),
            has_met_quota: Cell::new(false),
            compaction: None,
            garbage_at: None,
        };
        // A crash may have left one. It was either ingested whole, or not at all.
        let _ = fs::remove_file(store.draft_path());
        Ok(store)
    }

    pub fn directory(&self) -> &Path {
        self.db.path()
    }

    fn draft_path(&self) -> PathBuf {
        self.directory().with_extension("checkpoint")
    }

    /// Tells whether the store and all its snapshots are gone, so that it can be opened again.
    pub fn is_closed(&self) -> impl Fn() -> bool + use<> {
        let open = Arc::downgrade(&self.db.open);
        move || open.strong_count() == 0
    }

    /// Makes each of `directories`, with an empty store in it.
    pub fn create_all(
        engine: &Engine,
        directories: impl Iterator<Item = PathBuf>,
    ) -> Result<Vec<Self>, DiskError> {
        directories
            .map(|path| disk::create_directory(&path).and_then(|()| Self::create(engine, &path)))
            .collect()
    }

    /// A failed read of this store, as an error that names it.
    pub fn blame(&self, error: ReadError) -> DiskError {
        match error {
            ReadError::Disk(error) => *error,
            other => DiskError::damaged(self.directory(), other),
        }
    }

    /// The store as of its newest checkpoint.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(self.db.clone())
    }

    /// Stores all that `write` puts and deletes, or after an error or a crash none of it.
    pub fn checkpoint(
        &self,
        write: impl FnOnce(&mut Writer) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        let stored = self.begin().and_then(|mut writer| {
            write(&mut writer)?;
            self.commit(writer)
        });
        if stored.is_err() {
            let _ = fs::remove_file(self.draft_path());
        }
        stored
    }

    /// The size of the last checkpoint that was written since the store was opened.
    pub fn last_checkpoint_bytes(&self) -> u64 {
        self.last_checkpoint_bytes.get()
    }

    /// Starts a checkpoint, for a caller that fills several stores at once. A store has one at a time.
    pub fn begin(&self) -> Result<Writer<'_>, DiskError> {
        let (file, path) = (SstFileWriter::create(self.engine.options()), self.draft_path());
        #[cfg(test)]
        disk::faults::before_creating().cannot("create", &path)?;
        file.open(&path).map_err(to_io).cannot("create", &path)?;
        Ok(Writer { file, path, deleted: &self.deleted, largest_bytes: 0 })
    }

    /// Stores a checkpoint that is not empty.
    pub fn commit(&self, mut writer: Writer) -> Result<(), DiskError> {
        writer.file.finish().map_err(to_io).cannot("write", &writer.path)?;
        self.last_checkpoint_bytes.set(writer.file.file_size());
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let ingested = self.db.ingest_external_file_opts(&options, vec![&writer.path]);
        let ingested = ingested.map_err(to_io);
        self.has_met_quota
            .set(ingested.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::QuotaExceeded));
        ingested.cannot("checkpoint", self.directory())?;
        let trigger = self.engine.trigger_for(writer.largest_bytes);
        if trigger < engine::COMPACTION_TRIGGER {
            memory::give_back_of_stores();
            self.compact_at(trigger);
        }
        Ok(())
    }

    /// Has compaction start at no more than so many `files`. If RocksDB refuses, the next checkpoint asks again.
    fn compact_at(&self, files: usize) {
        if files >= self.trigger.get() {
            return;
        }
        let [trigger, width] = [files, files.min(engine::MIN_MERGE_WIDTH)].map(|it| it.to_string());
        let options = [
            ("level0_file_num_compaction_trigger", &*trigger),
            ("compaction_options_universal.min_merge_width", &*width),
        ];
        if self.db.set_options(&options).is_ok() {
            self.trigger.set(files);
        }
    }

    /// Whether it will take no checkpoint until it is opened again, and there is room for that.
    ///
    /// RocksDB recovers from a full disk by itself. But once a quota has stopped one of its own
    /// writes, such as a compaction, it gives that error for good.
    pub fn must_be_reopened(&self) -> bool {
        self.has_met_quota.get() && disk::has_room(self.directory())
    }

    /// Whether compaction has fallen so far behind that another checkpoint should wait. Reads would be slow, and
    /// the next merge wide.
    pub fn is_congested(&self) -> bool {
        let is_congested =
            || self.property(c"rocksdb.num-files-at-level0") >= 2 * self.trigger.get() as u64;
        // How far RocksDB's own threads have come must not decide what a simulation does.
        #[cfg(test)]
        while crate::exec::simulated::is_running() && is_congested() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        is_congested()
    }

    /// Calls for a full compaction if much has been deleted. RocksDB would wait for more to be written,
    /// which may be never.
    pub fn note_deleted_keys(&mut self) {
        let live = || self.property(c"rocksdb.estimate-num-keys");
        if self.deleted.get() >= MIN_RECLAIMED_KEYS && self.deleted.get() >= live() / 2 {
            self.garbage_at.get_or_insert(self.db.latest_sequence_number());
        }
    }

    /// Calls for one if the deleted states with these ids take much of the space.
    pub fn note_dropped_states(&mut self, ids: Vec<Range<StateId>>) {
        let keys: Vec<_> = ids.into_iter().map(keys::of_states).collect();
        let ranges = Vec::from_iter(keys.iter().map(|it| rocksdb::Range::new(&it.start, &it.end)));
        let dropped_bytes: u64 = self.db.get_approximate_sizes(&ranges).iter().sum();
        let all_bytes = self.property(c"rocksdb.live-sst-files-size");
        if dropped_bytes >= MIN_RECLAIMED_BYTES.max(all_bytes / 8) {
            self.garbage_at = Some(self.db.latest_sequence_number());
        }
    }

    /// Whether [`Self::reclaim`] has a compaction left to start.
    pub fn holds_garbage(&self) -> bool {
        self.garbage_at.is_some()
    }

    /// Starts the compaction that is called for, once no snapshot still sees what was deleted.
    pub fn reclaim(&mut self) {
        let Some(garbage_at) = self.garbage_at else { return };
        if self.compact_all(garbage_at) {
            self.garbage_at = None;
        }
    }

    fn is_compacting(&self) -> bool {
        self.compaction.as_ref().is_some_and(|it| !it.is_finished())
    }

    /// Starts to rewrite all files, unless one such compaction is running or a snapshot still sees what was
    /// deleted by the sequence number `garbage_at`. It says whether it has.
    fn compact_all(&mut self, garbage_at: u64) -> bool {
        let is_seen = self.property(c"rocksdb.num-snapshots") > 0
            && self.property(c"rocksdb.oldest-snapshot-sequence") < garbage_at;
        if is_seen || self.is_compacting() {
            return false;
        }
        let db = self.db.clone();
        let compact = move || {
            let mut options = CompactOptions::default();
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
        };
        self.compaction = thread::Builder::new().name("compaction".into()).spawn(compact).ok();
        self.deleted.set(0);
        true
    }

    fn property(&self, name: &CStr) -> u64 {
        self.db.property_int_value(name).ok().flatten().unwrap_or(0)
    }

    /// Stops compaction, so that the directory can be erased while readers still hold snapshots.
    pub fn halt(self) {
        self.db.cancel_all_background_work(true);
        let _ = self.compaction.map(JoinHandle::join);
    }
}

/// Takes the changes of one checkpoint. Puts and deletes must come in key order.
pub struct Writer<'a> {
    file: SstFileWriter<'a>,
    path: PathBuf,
    deleted: &'a Cell<u64>,
    /// Of its values.
    largest_bytes: usize,
}

impl Writer<'_> {
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        self.largest_bytes = self.largest_bytes.max(value.len());
        self.file.put(key, value).map_err(to_io).cannot("write", &self.path)
    }

    /// The key's value becomes what the engine's [`Sum`](engine::Sum) makes of it and `addition`.
    pub fn add(&mut self, key: &[u8], addition: &[u8]) -> Result<(), DiskError> {
        self.largest_bytes = self.largest_bytes.max(addition.len());
        self.file.merge(key, addition).map_err(to_io).cannot("write", &self.path)
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<(), DiskError> {
        self.deleted.update(|keys| keys + 1);
        self.file.delete(key).map_err(to_io).cannot("write", &self.path)
    }

    /// An empty value stands for none.
    pub fn put_or_delete(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        if value.is_empty() { self.delete(key) } else { self.put(key, value) }
    }

    /// Deletes what earlier checkpoints stored in `keyspace`. It may come in any order.
    pub fn delete_all(&mut self, keyspace: keys::Keyspace) -> Result<(), DiskError> {
        self.delete_range(keyspace.prefix(), &keys::after_prefix(keyspace.prefix()))
    }

    /// Deletes what earlier checkpoints stored in `from..to`. It may come in any order.
    pub fn delete_range(&mut self, from: &[u8], to: &[u8]) -> Result<(), DiskError> {
        self.deleted.update(|keys| keys + KEYS_IN_A_RANGE);
        self.file.delete_range(from, to).map_err(to_io).cannot("write", &self.path)
    }
}

#[cold]
fn to_io(error: rocksdb::Error) -> io::Error {
    io_error(error.into_string())
}

fn io_error(message: String) -> io::Error {
    // The C API gives only the text of a status. Each C library words a quota in its own way.
    let kind = match message.to_lowercase() {
        text if text.contains("no space left on device") => io::ErrorKind::StorageFull,
        text if text.contains("quota exceeded") => io::ErrorKind::QuotaExceeded,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_values_are_merged_a_few_files_at_a_time() {
        let (directory, engine) = (tempfile::tempdir().unwrap(), Engine::for_tests());
        let store = Store::create(&engine, &directory.path().join("p")).unwrap();
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        for _ in 0..10 {
            store.checkpoint(|writer| writer.put(b"key", &[0; 300 << 10])).unwrap();
            while store.property(c"rocksdb.num-files-at-level0") >= 4 {
                assert!(std::time::Instant::now() < deadline, "no compaction has come");
                std::thread::yield_now();
            }
        }
    }

    #[test]
    fn a_store_can_be_erased_while_its_last_reader_closes_it() {
        let (directory, engine) = (tempfile::tempdir().unwrap(), Engine::for_tests());
        let path = directory.path().join("p");
        for _ in 0..20 {
            let store = Store::create(&engine, &path).unwrap();
            let (snapshot, current) = (store.snapshot(), path.join("CURRENT"));
            let manifest = path.join(fs::read_to_string(current).unwrap().trim());
            (0..100).for_each(|n| fs::write(path.join(format!("{n}.old")), "").unwrap());
            store.halt();
            let reader = thread::spawn(move || {
                while manifest.exists() {
                    std::hint::spin_loop();
                }
                drop(snapshot);
            });
            disk::remove_directory(&path).unwrap();
            reader.join().unwrap();
            assert!(!path.exists());
        }
    }

    #[test]
    fn the_space_of_deleted_keys_comes_back_with_no_further_writes() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::create(&Engine::for_tests(), &directory.path().join("p")).unwrap();
        let size = |store: &Store| {
            store.db.property_int_value(c"rocksdb.live-sst-files-size").unwrap().unwrap()
        };
        let keys = || (0..20_000u64).map(u64::to_be_bytes);
        store.checkpoint(|writer| keys().try_for_each(|key| writer.put(&key, &key))).unwrap();
        let full = size(&store);

        store.checkpoint(|writer| keys().skip(10).try_for_each(|key| writer.delete(&key))).unwrap();
        store.note_deleted_keys();
        store.reclaim();
        store.compaction.take().unwrap().join().unwrap();
        assert!(size(&store) < full / 20, "{} of {full} bytes are left", size(&store));
    }
}
