//! The threads and memory that all of a node's jobs share.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::scan_pool::ScanPool;
use super::settings::Settings;
use super::watches::Watches;
use crate::disk::{Context, DiskError};
use crate::exec::Waiter;
use crate::router::{Decoders, Lookups};
use crate::state::{Rollups, apply_additions};
use crate::store::Engine;
use crate::task::Pool;

pub struct Resources {
    pub settings: Settings,
    pub engine: Engine,
    pub tasks: Pool,
    pub scans: ScanPool,
    pub decoders: Option<Decoders>,
    /// A permit for each of the largest answers that may be in memory at once.
    pub large_answers: Arc<Semaphore>,
    pub watches: Watches,
    pub rollups: Arc<Rollups>,
    /// A post that reads is decoded once more, on whichever node takes it, to find its keys. As with
    /// a job's posts, only some are decoded at once, and only one may take much memory.
    pub key_searches: Arc<Semaphore>,
    pub expansion_turn: Mutex<()>,
    pub waiter: Waiter,
    /// Some job's backfill has caught up.
    pub backfilled: Notify,
    /// It reads the runtime's jobs, so it is set just after this is made.
    pub(super) lookups: OnceLock<Arc<dyn Lookups>>,
}

impl Resources {
    pub fn start(settings: Settings) -> Result<Self, DiskError> {
        let Settings { threads, data_directory, .. } = &settings;
        Ok(Self {
            engine: Engine::new(settings.block_cache_bytes(), *threads, apply_additions),
            tasks: Pool::start(*threads, settings.hot_table_bytes())
                .cannot("start the tasks for", data_directory)?,
            scans: ScanPool::start(*threads, settings.max_sweeps())
                .cannot("start the scan threads for", data_directory)?,
            decoders: Decoders::start(*threads, settings.read_ahead_bytes())
                .cannot("start the decoders for", data_directory)?,
            large_answers: Arc::new(Semaphore::new(settings.max_large_answers())),
            watches: Watches::new(&settings),
            rollups: Rollups::new(settings.rollup_bytes()),
            key_searches: Arc::new(Semaphore::new(2 * threads)),
            expansion_turn: Mutex::default(),
            waiter: Waiter::current(),
            backfilled: Notify::new(),
            lookups: OnceLock::new(),
            settings,
        })
    }

    pub fn lookups(&self) -> Arc<dyn Lookups> {
        self.lookups.get().expect("the runtime has set it").clone()
    }
}
