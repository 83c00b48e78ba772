//! Threads that take pieces of work from one queue.

use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};

use parking_lot::Mutex;

use super::Worker;

const MAX_WAITING: usize = 4096;

type Work = Box<dyn FnOnce() + Send>;

/// The threads end once it and its clones are dropped.
#[derive(Clone)]
pub struct Pool(SyncSender<Work>);

impl Pool {
    pub fn start(name: &str, threads: usize, gives_way: bool) -> io::Result<Self> {
        let (sender, waiting) = mpsc::sync_channel::<Work>(MAX_WAITING);
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..threads {
            let waiting = waiting.clone();
            let turn = move |patience| {
                let next = waiting.lock().recv_timeout(patience);
                match next {
                    Ok(work) => {
                        let _ = panic::catch_unwind(AssertUnwindSafe(work));
                        Continue(())
                    }
                    Err(RecvTimeoutError::Timeout) => Continue(()),
                    Err(RecvTimeoutError::Disconnected) => Break(()),
                }
            };
            if gives_way {
                Worker::spawn_in_background(name, turn)
            } else {
                Worker::spawn(name, turn)
            }?;
        }
        Ok(Self(sender))
    }

    /// Says whether the queue had room for `work`. If that panics, it is only dropped.
    pub fn offer(&self, work: impl FnOnce() + Send + 'static) -> bool {
        self.0.try_send(Box::new(work)).is_ok()
    }
}
