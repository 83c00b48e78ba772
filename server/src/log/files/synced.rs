//! How far a log has been synced, in a file beside the log's directory.
//!
//! ```text
//! synced   version: u64, incarnation: u64, segment: u64, sequence: u64; CRC-32 of those
//! ```
//!
//! A segment that has lost its end looks just like one whose last write a crash tore. This file
//! tells them apart: frames up to `sequence` may have been acknowledged, so they must be there.
//!
//! It is written after each group is synced and acknowledged, and is never synced itself. So it may
//! be behind the log, by one group after a kill or by some seconds after a power loss, and is never
//! ahead of it. A log is right without this file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{self, Context, DiskError};

const VERSION: u64 = 1;

/// The newest frame that is known to be durable.
#[derive(Debug, Clone, Copy, Default)]
pub struct Synced {
    /// The first sequence of the log's last segment at that time.
    pub segment: u64,
    pub sequence: u64,
}

pub struct SyncedFile {
    file: File,
    path: PathBuf,
    incarnation: u64,
}

impl SyncedFile {
    pub fn path_beside(log: &Path) -> PathBuf {
        log.with_file_name("synced")
    }

    /// What is recorded for the log in the directory `log`. It is zero if nothing is.
    pub fn read(log: &Path, incarnation: u64) -> Result<Synced, DiskError> {
        let path = Self::path_beside(log);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Synced::default()),
            read => read.cannot("read", &path)?,
        };
        let words = match bytes.split_last_chunk() {
            Some((words, sum)) if crc32fast::hash(words) == u32::from_le_bytes(*sum) => words,
            _ => &[],
        };
        match Vec::from_iter(words.as_chunks().0.iter().copied().map(u64::from_le_bytes))[..] {
            [VERSION, found, segment, sequence] if found == incarnation => {
                Ok(Synced { segment, sequence })
            }
            [found, ..] if found > VERSION => Err(DiskError::Newer { path, found: found as u32 }),
            _ => {
                let risk = "a log that has lost its end may go unnoticed";
                tracing::warn!("{} is damaged, so {risk}", path.display());
                Ok(Synced::default())
            }
        }
    }

    pub fn open(log: &Path, incarnation: u64) -> Result<Self, DiskError> {
        let path = Self::path_beside(log);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.cannot("open", &path)?, path, incarnation })
    }

    /// A failure leaves the file behind the log, as it may be anyway, and so is no error.
    pub fn record(&self, Synced { segment, sequence }: Synced) {
        let mut bytes =
            [VERSION, self.incarnation, segment, sequence].map(u64::to_le_bytes).concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let _ = disk::write_at(&self.file, &self.path, 0, &bytes);
    }
}
