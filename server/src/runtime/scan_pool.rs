//! The threads for reads of many keys. They are few and of low priority, and take short pieces of
//! work in turn, so a scan is never in the way of a point read, nor for long of another scan.

use std::io;

use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use crate::exec::{self, Pool};

/// The threads end when it is dropped.
pub struct ScanPool {
    /// A read has one piece waiting at a time.
    threads: Pool,
    pages: Semaphore,
    /// Apart from pages, which must not wait for reads of a whole state.
    rankings: Semaphore,
}

impl ScanPool {
    pub fn start(threads: usize, max_sweeps: usize) -> io::Result<Self> {
        let [pages, rankings] = [max_sweeps; 2].map(Semaphore::new);
        Ok(Self { threads: Pool::start("scan", threads, true)?, pages, rankings })
    }

    /// A read that takes turns holds its answer so far between them, so it first waits for a permit.
    pub async fn permit(&self, is_page: bool) -> SemaphorePermit<'_> {
        let permits = if is_page { &self.pages } else { &self.rankings };
        permits.acquire().await.expect("the semaphores are never closed")
    }

    /// Runs `work` in its turn, unless the caller has gone by then.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, outcome) = oneshot::channel();
        let work = move || {
            if !sender.is_closed() {
                let _ = sender.send(work());
            }
        };
        if !self.threads.offer(work) {
            let busy = "the node has as many scans under way as it takes";
            return Err(ApiError::new(ErrorCode::Overloaded, busy));
        }
        exec::unless_panicked(outcome).await
    }
}
