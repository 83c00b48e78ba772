//! Durable file operations, and errors that name their file.

#[cfg(test)]
pub mod faults;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

/// Enough to open a store and to begin a segment, many times over.
const PROBED_BYTES: usize = 1 << 20;

/// A file of the data directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} is damaged: {problem}", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("{} has format version {found}, which needs a newer qstate", path.display())]
    Newer { path: PathBuf, found: u32 },
}

impl DiskError {
    pub fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), problem: problem.to_string() }
    }

    /// Whether a file is missing, or is not as it was written.
    pub fn is_damage(&self) -> bool {
        match self {
            // RocksDB's errors come only as text.
            Self::Io { action: "open" | "read" | "checkpoint", source, .. } => {
                let text = source.to_string();
                ["Corruption", "No such file", "does not exist"].iter().any(|it| text.contains(it))
            }
            other => matches!(other, Self::Damaged { .. }),
        }
    }

    /// The error, and what an operator can do about it.
    pub fn with_advice(&self) -> String {
        let text = self.to_string();
        if self.is_damage() {
            text + "; put back a good copy of the data directory, or restore from a savepoint"
        } else if self.is_disk_full() {
            text + "; free some space"
        } else if text.contains("Too many open files") {
            text + "; raise the limit (ulimit -n), and start the node again"
        } else {
            text
        }
    }

    /// Whether the operation may work once there is room.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

pub trait Context<T> {
    /// Completes the sentence "cannot `action` `path`".
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|source| DiskError::Io { action, path: path.into(), source: source.into() })
    }
}

/// Makes the creation, renaming or removal of `path` survive a power loss.
pub fn sync_parent(path: &Path) -> Result<(), DiskError> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    File::open(parent).and_then(|directory| directory.sync_all()).cannot("sync", parent)
}

/// Creates a directory and its missing parents, durably.
pub fn create_directory(path: &Path) -> Result<(), DiskError> {
    create_directory_with_mode(path, 0o777)
}

/// The same, but a new directory is closed to other users. One that exists is left as it is.
pub fn create_private_directory(path: &Path) -> Result<(), DiskError> {
    create_directory_with_mode(path, 0o700)
}

fn create_directory_with_mode(path: &Path, mode: u32) -> Result<(), DiskError> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_directory)?;
    let created = fs::DirBuilder::new().recursive(true).mode(mode).create(path);
    created.cannot("create the directory", path)?;
    sync_parent(path)
}

/// Removes a directory and all that it holds, durably. It need not exist.
pub fn remove_directory(path: &Path) -> Result<(), DiskError> {
    const MAX_REMOVALS: usize = 1000;
    // A store that closes meanwhile finds its manifest gone, and writes a few files to replace it.
    let has_new_files = |error: &io::Error| error.kind() == io::ErrorKind::DirectoryNotEmpty;
    let mut attempts = (0..MAX_REMOVALS).map(|_| fs::remove_dir_all(path));
    let removed = attempts.find(|it| !it.as_ref().is_err_and(has_new_files));
    match removed.unwrap_or_else(|| Err(io::ErrorKind::DirectoryNotEmpty.into())) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.cannot("remove", path).and_then(|()| sync_parent(path)),
    }
}

/// Gives a directory a name that is not in use, durably.
pub fn move_directory(from: &Path, to: &Path) -> Result<(), DiskError> {
    to.parent().map_or(Ok(()), create_directory)?;
    fs::rename(from, to).cannot("create", to)?;
    sync_parent(from).and_then(|()| sync_parent(to))
}

/// Writes a file so that a crash leaves either what was there before or all of `contents`.
pub fn replace_file(path: &Path, contents: &[u8]) -> Result<(), DiskError> {
    let draft = path.with_extension("draft");
    #[cfg(test)]
    faults::before_creating().cannot("create", &draft)?;
    let mut file = File::create(&draft).cannot("create", &draft)?;
    file.write_all(contents).cannot("write", &draft)?;
    file.sync_all().cannot("sync", &draft)?;
    fs::rename(&draft, path).cannot("replace", path)?;
    sync_parent(path)
}

/// Writes into the open file at `path`. Only [`sync`] makes that durable.
pub fn write_at(file: &File, path: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
    #[cfg(test)]
    faults::before_writing(path, offset as usize..offset as usize + bytes.len())
        .cannot("write", path)?;
    file.write_all_at(bytes, offset).cannot("write", path)
}

/// After an error, what was written can still be read, but no later sync makes it durable.
pub fn sync(file: &File, path: &Path) -> Result<(), DiskError> {
    #[cfg(test)]
    faults::before_syncing(path).cannot("sync", path)?;
    file.sync_data().cannot("sync", path)
}

/// Whether files in `directory` can grow. Only a write can tell, since free space says nothing of
/// a quota.
pub fn has_room(directory: &Path) -> bool {
    let probe = tempfile::tempfile_in(directory).and_then(|mut file| {
        file.write_all(&vec![1; PROBED_BYTES])?;
        file.sync_data()
    });
    probe.is_ok()
}

/// The least free space that a file system must keep for ingest to go on.
#[derive(Debug, Clone)]
pub struct Reserve {
    pub directory: PathBuf,
    pub min_free_bytes: u64,
}

impl Reserve {
    /// `None` if the file system cannot say.
    pub fn free_bytes(&self) -> Option<u64> {
        let stats = rustix::fs::statvfs(&self.directory).ok()?;
        Some(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// The free bytes, if they are fewer than the minimum. If that is unknown, a write that fails will tell.
    pub fn shortfall(&self) -> Option<u64> {
        self.free_bytes().filter(|free_bytes| *free_bytes < self.min_free_bytes)
    }
}
