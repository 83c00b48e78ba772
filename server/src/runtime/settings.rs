//! A node's settings, and how it divides its memory.

use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use crate::access::Access;
use crate::catalog;
use crate::disk::{self, Context, DiskError, Reserve};
use crate::format::Limits;
use crate::router::Bounds;
use crate::state::MAX_ANSWER_BYTES;

#[derive(Debug, Clone)]
pub struct Settings {
    pub data_directory: PathBuf,
    pub memory_bytes: usize,
    /// For what all jobs take before they have any state.
    pub max_jobs_bytes: usize,
    pub threads: usize,
    pub min_free_bytes: u64,
    pub max_log_bytes: usize,
    pub max_request_bytes: usize,
    pub max_multi_get_keys: usize,
    pub max_watchers: usize,
    pub limits: Limits,
    pub access: Access,
    /// How much recent time back pressure and read latencies cover.
    pub averaging_span: Duration,
    /// Where it listens for the native protocol.
    pub address: String,
    /// The URL of its HTTP API.
    pub http: String,
}

impl Settings {
    /// What a job may use, if it is confined.
    pub fn access_for(&self, is_confined: bool) -> Option<Access> {
        is_confined.then(|| self.access.clone())
    }

    /// A directory for work that a crash makes worthless.
    pub fn scratch(&self) -> Result<TempDir, DiskError> {
        let parent = catalog::scratch_in(&self.data_directory);
        disk::create_directory(&parent)?;
        TempDir::new_in(&parent).cannot("create a directory in", &parent)
    }

    /// The default `--memory`, which a trial has the limits of.
    pub const TRIAL_BYTES: usize = 1 << 30;

    /// For trying a job on a sample.
    pub fn for_trial(data_directory: PathBuf, limits: Limits) -> Self {
        Self {
            data_directory,
            memory_bytes: Self::TRIAL_BYTES / 2,
            max_jobs_bytes: usize::MAX,
            threads: 1,
            min_free_bytes: 0,
            max_log_bytes: 256 << 20,
            max_request_bytes: 0,
            max_multi_get_keys: 0,
            max_watchers: 0,
            limits,
            access: Access::default(),
            averaging_span: Duration::from_secs(1),
            address: String::new(),
            http: String::new(),
        }
    }
}

// What these leave of the memory is for buffers, compaction and the allocator's slack. Part of that
// is the same at any size, and so is taken off first.
impl Settings {
    pub fn hot_table_bytes(&self) -> usize {
        (self.memory_bytes / 2).saturating_sub(32 << 20).max(self.memory_bytes / 4)
    }

    pub fn block_cache_bytes(&self) -> usize {
        (self.memory_bytes / 4).saturating_sub(16 << 20).max(self.memory_bytes / 8)
    }

    /// For all large requests that are held at once. One of the largest always fits.
    pub fn requests_bytes(&self) -> usize {
        (self.memory_bytes / 8).max(self.max_request_bytes)
    }

    /// For all large answers that wait for their peers to read them.
    pub fn answers_bytes(&self) -> usize {
        (self.memory_bytes / 8).max(16 << 20)
    }

    /// How many of the largest answers are in memory at once.
    pub fn max_large_answers(&self) -> usize {
        (self.answers_bytes() / MAX_ANSWER_BYTES).max(1)
    }

    /// How many pages are put together at once, and how many top-N. Full pages take an eighth.
    pub fn max_sweeps(&self) -> usize {
        (self.memory_bytes / (64 << 20)).max(4)
    }

    /// For the changed keys that watchers have yet to read.
    pub fn inbox_bytes(&self) -> usize {
        self.memory_bytes / 32
    }

    /// For the merged windows of the keys whose spans are read.
    pub fn rollup_bytes(&self) -> usize {
        self.memory_bytes / 16
    }

    /// For the places of the Redis protocol's scans.
    pub fn cursors_bytes(&self) -> usize {
        self.memory_bytes / 256
    }

    /// How far one job's log may run ahead of its slowest partition.
    pub fn max_lag_bytes(&self) -> usize {
        (self.memory_bytes / 64).min(8 << 20).min(self.max_log_bytes / 4)
    }

    /// For one job's input that is being decoded on several threads.
    pub fn read_ahead_bytes(&self) -> usize {
        self.memory_bytes / 64
    }

    pub fn segment_bytes(&self) -> u64 {
        self.max_log_bytes as u64 / 8
    }

    /// For all that is made of one record.
    pub fn max_expansion_bytes(&self) -> usize {
        self.memory_bytes / 2
    }

    pub fn reserve(&self) -> Reserve {
        Reserve { directory: self.data_directory.clone(), min_free_bytes: self.min_free_bytes }
    }

    pub fn bounds(&self) -> Bounds {
        Bounds {
            reserve: self.reserve(),
            max_outbox_bytes: (self.memory_bytes as u64 / 64).min(8 << 20),
        }
    }
}
