//! Rewrites a store until none of its files has anything that has been deleted.
//!
//! A full compaction does that for the tables. But RocksDB's manifest lists the first and last key of
//! every table that there has been, so it must be started anew as well.

use std::ffi::{CString, c_char};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use rocksdb::AsRawPtr;

use super::engine::MAX_MANIFEST_BYTES;
use super::{Store, to_io};
use crate::disk::{self, Context, DiskError};
use crate::time::instant;

/// How long after a compaction that has failed, as on a full disk, the next one starts.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// RocksDB's default.
const MANIFEST_GROWTH_PERCENT: usize = 500;

pub struct Scrub {
    /// All that is to go was deleted by this sequence number.
    garbage_at: u64,
    stage: Stage,
}

enum Stage {
    /// Until this time, and for readers to let go of older snapshots.
    Waiting(Instant),
    /// With the tables from before.
    Compacting(Vec<PathBuf>),
    /// These files are no longer part of the store, and may still be open.
    Deleting(Vec<PathBuf>),
}

impl Scrub {
    /// For what the store's checkpoints so far have deleted.
    pub fn of(store: &Store) -> Self {
        Self { garbage_at: store.db.latest_sequence_number(), stage: Stage::Waiting(instant()) }
    }

    /// Goes on if it can, without waiting, and says whether it is done.
    pub fn step(&mut self, store: &mut Store) -> Result<bool, DiskError> {
        match &mut self.stage {
            Stage::Waiting(until) if instant() >= *until => {
                let tables = store.files(|name| name.ends_with(".sst"))?;
                if store.compact_all(self.garbage_at) {
                    self.stage = Stage::Compacting(tables);
                }
            }
            Stage::Compacting(tables) if !store.is_compacting() => {
                let live =
                    store.db.live_files().map_err(to_io).cannot("list", store.directory())?;
                if live.iter().any(|file| {
                    tables.iter().any(|it| it.ends_with(file.name.trim_start_matches('/')))
                }) {
                    self.stage = Stage::Waiting(instant() + RETRY_PAUSE);
                    return Ok(false);
                }
                let mut old = store.files(|name| name.starts_with("MANIFEST-"))?;
                store.start_new_manifest()?;
                old.append(tables);
                self.stage = Stage::Deleting(old);
            }
            Stage::Deleting(old) => {
                // This has RocksDB look for files to delete, which it otherwise does after a compaction.
                let swept = store
                    .db
                    .disable_file_deletions()
                    .and_then(|()| store.db.enable_file_deletions());
                swept.map_err(to_io).cannot("clean", store.directory())?;
                if !old.iter().any(|path| path.exists()) {
                    return disk::sync_parent(&store.directory().join("CURRENT")).map(|()| true);
                }
            }
            _ => {}
        }
        Ok(false)
    }
}

impl Store {
    fn files(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>, DiskError> {
        let all = fs::read_dir(self.directory()).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let all = all.cannot("list", self.directory())?.into_iter();
        Ok(all
            .filter(|it| it.file_name().to_str().is_some_and(&is_wanted))
            .map(|it| it.path())
            .collect())
    }

    /// RocksDB starts one when it is about to write to one that is too large.
    fn start_new_manifest(&self) -> Result<(), DiskError> {
        self.limit_manifest(1, 0)?;
        let written = self.checkpoint(|writer| writer.delete(&[]));
        self.limit_manifest(MAX_MANIFEST_BYTES, MANIFEST_GROWTH_PERCENT).and(written)
    }

    #[expect(
        unsafe_code,
        reason = "`rocksdb` does not wrap the call that changes a database's options"
    )]
    fn limit_manifest(&self, bytes: usize, growth_percent: usize) -> Result<(), DiskError> {
        let names = [c"max_manifest_file_size".as_ptr(), c"max_manifest_space_amp_pct".as_ptr()];
        let values =
            [bytes, growth_percent].map(|it| CString::new(it.to_string()).expect("it is digits"));
        let (values, mut error) =
            (values.each_ref().map(|it| it.as_ptr()), ptr::null_mut::<c_char>());
        // SAFETY: the database is open, and both lists have two strings that outlast the call. An error is
        // a string of RocksDB's, which is copied and then freed.
        let problem = unsafe {
            librocksdb_sys::rocksdb_set_db_options(
                self.db.as_raw_ptr(),
                2,
                names.as_ptr(),
                values.as_ptr(),
                &raw mut error,
            );
            if error.is_null() {
                return Ok(());
            }
            let problem = std::ffi::CStr::from_ptr(error).to_string_lossy().into_owned();
            librocksdb_sys::rocksdb_free(error.cast());
            problem
        };
        Err(super::io_error(problem)).cannot("configure", self.directory())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Engine, Reach};

    #[test]
    fn no_file_has_a_deleted_key_once_the_last_snapshot_of_it_is_gone() {
        const SECRET: &[u8] = b"z-4111-8302-7765";
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::create(&Engine::for_tests(), &directory.path().join("p")).unwrap();
        let holders = |store: &Store| {
            let holds =
                |path: &PathBuf| memchr::memmem::find(&fs::read(path).unwrap(), SECRET).is_some();
            store.files(|_| true).unwrap().into_iter().filter(holds).count()
        };
        store
            .checkpoint(|writer| [b"kept", SECRET].iter().try_for_each(|it| writer.put(it, it)))
            .unwrap();
        let reader = store.snapshot();
        store.checkpoint(|writer| writer.delete(SECRET)).unwrap();
        assert_eq!(holders(&store), 3, "both tables, and the manifest");

        let mut scrub = Scrub::of(&store);
        assert!(!scrub.step(&mut store).unwrap() && matches!(scrub.stage, Stage::Waiting(_)));
        drop(reader);
        let deadline = Instant::now() + Duration::from_secs(60);
        while !scrub.step(&mut store).unwrap() {
            assert!(Instant::now() < deadline);
            std::thread::yield_now();
        }
        assert_eq!(holders(&store), 0);
        assert!(store.snapshot().get(b"kept", Reach::Disk, |_| Ok(())).unwrap().is_some());
    }
}
