//! The threads for reads of many keys. They are few and of low priority, and take short pieces of
//! work in turn, so a scan is never in the way of a point read, nor for long of another scan.

use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};

use parking_lot::Mutex;
use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use crate::exec::{self, Worker};

/// A read has one piece waiting at a time, so this is how many can be under way.
const MAX_WAITING: usize = 4096;

type Work = Box<dyn FnOnce() + Send>;

/// The threads end when it is dropped.
pub struct ScanPool {
    waiting: SyncSender<Work>,
    pages: Semaphore,
    /// Apart from pages, which must not wait for reads of a whole state.
    rankings: Semaphore,
}

impl ScanPool {
    pub fn start(threads: usize, max_sweeps: usize) -> io::Result<Self> {
        let (sender, waiting) = mpsc::sync_channel::<Work>(MAX_WAITING);
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..threads {
            let waiting = waiting.clone();
            Worker::spawn_in_background("scan", move |patience| {
                let next = waiting.lock().recv_timeout(patience);
                match next {
                    Ok(work) => {
                        let _ = panic::catch_unwind(AssertUnwindSafe(work));
                        Continue(())
                    }
                    Err(RecvTimeoutError::Timeout) => Continue(()),
                    Err(RecvTimeoutError::Disconnected) => Break(()),
                }
            })?;
        }
        let [pages, rankings] = [max_sweeps; 2].map(Semaphore::new);
        Ok(Self { waiting: sender, pages, rankings })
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
        let busy = "the node has as many scans under way as it takes";
        let queued = self.waiting.try_send(Box::new(work));
        queued.map_err(|_| ApiError::new(ErrorCode::Overloaded, busy))?;
        exec::unless_panicked(outcome).await
    }
}
