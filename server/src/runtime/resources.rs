//! The threads and memory that all of a node's jobs share.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::scan_pool::ScanPool;
use super::settings::Settings;
use super::watches::Watches;
use crate::disk::{Context, DiskError};
use crate::state::merge_stored_entries;
use crate::store::Engine;
use crate::task::Pool;

pub struct Resources {
    pub settings: Settings,
    pub engine: Engine,
    pub tasks: Pool,
    pub scans: ScanPool,
    /// A permit for each of the largest answers that may be in memory at once.
    pub large_answers: Arc<Semaphore>,
    pub watches: Watches,
}

impl Resources {
    pub fn start(settings: Settings) -> Result<Self, DiskError> {
        let Settings { threads, data_directory, .. } = &settings;
        Ok(Self {
            engine: Engine::new(settings.block_cache_bytes(), *threads, merge_stored_entries),
            tasks: Pool::start(*threads, settings.hot_table_bytes())
                .cannot("start the tasks for", data_directory)?,
            scans: ScanPool::start(*threads, settings.max_sweeps())
                .cannot("start the scan threads for", data_directory)?,
            large_answers: Arc::new(Semaphore::new(settings.max_large_answers())),
            watches: Watches::new(&settings),
            settings,
        })
    }
}
