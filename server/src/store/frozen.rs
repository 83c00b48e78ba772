//! A copy of a store that shares its files through hard links. It costs little to make, and is not
//! affected when the store is changed, reopened or erased.

use std::path::{Path, PathBuf};

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{DB, ReadOptions};

use super::{Db, Engine, Snapshot, Store, to_io};
use crate::disk::{Context, DiskError};

/// Whoever chose its directory erases it.
pub struct Frozen {
    engine: Engine,
    directory: PathBuf,
}

impl Store {
    /// Copies the newest checkpoint to `directory`, which must not exist.
    pub fn freeze(&self, directory: &Path) -> Result<Frozen, DiskError> {
        let made = Checkpoint::new(&self.db).and_then(|copier| copier.create_checkpoint(directory));
        made.map_err(to_io).cannot("create", directory)?;
        Ok(Frozen { engine: self.engine.clone(), directory: directory.into() })
    }
}

impl Frozen {
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    fn open(&self) -> Result<DB, DiskError> {
        DB::open_for_read_only(self.engine.options(), &self.directory, false)
            .map_err(to_io)
            .cannot("open", &self.directory)
    }

    pub fn snapshot(&self) -> Result<Snapshot, DiskError> {
        Ok(Snapshot::of(Db { db: self.open()?, open: Default::default() }.into()))
    }

    /// Shows `visit` every key with its value, in order.
    pub fn for_each<E: From<DiskError>>(
        &self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let db = self.open()?;
        let mut options = ReadOptions::default();
        // It would push out the blocks that readers need.
        options.fill_cache(false);
        let mut cursor = db.raw_iterator_opt(options);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item() {
            visit(key, value)?;
            cursor.next();
        }
        Ok(cursor.status().map_err(to_io).cannot("read", &self.directory)?)
    }
}
