//! The ways in which a node runs work side by side: a future, a call that blocks, and a
//! [`Worker`] with a thread of its own.
//!
//! The engine starts work only through here. That lets the simulation run whole nodes on one thread,
//! in an order that a seed decides.

mod pool;
#[cfg(test)]
pub mod simulated;

use std::io;
use std::ops::ControlFlow;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
pub use pool::Pool;
use qstate_proto::ApiError;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::error::internal;

/// What a user is told of a panic.
pub const BUG: &str = "qstate met a bug of its own; the node's standard error has the details";

/// How long a worker on its own thread may wait within one turn.
const PATIENCE: Duration = Duration::from_secs(3600);

/// Starts `task`, which goes on even if the future that is returned for its outcome is dropped.
pub fn spawn<T, F>(task: F) -> impl Future<Output = Result<T, ApiError>> + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T, ApiError>> + Send + 'static,
{
    let (sender, outcome) = oneshot::channel();
    let task = Some(Box::pin(async move { drop(sender.send(task.await)) }));
    #[cfg(test)]
    let task = simulated::unless_taken(task, |it| simulated::Work::Task(it));
    task.map(tokio::spawn);
    unless_panicked(outcome)
}

/// The same for a call that may block. It runs away from the threads that serve requests.
pub fn blocking<T, F>(call: F) -> impl Future<Output = Result<T, ApiError>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T, ApiError> + Send + 'static,
{
    let (sender, outcome) = oneshot::channel();
    let call = Some(move || drop(sender.send(call())));
    #[cfg(test)]
    let call = simulated::unless_taken(call, |it| simulated::Work::Call(Box::new(it)));
    call.map(tokio::task::spawn_blocking);
    unless_panicked(outcome)
}

/// [`blocking`] for a call that fails only by a panic.
pub fn unblock<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, ApiError>> {
    blocking(move || Ok(call()))
}

pub async fn unless_panicked<T>(
    outcome: oneshot::Receiver<Result<T, ApiError>>,
) -> Result<T, ApiError> {
    outcome.await.unwrap_or_else(|_| Err(internal(BUG)))
}

/// Waits for `future` from within a [`blocking`] call.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

/// Lets a thread that is not tokio's wait for futures, on the timers and connections of the node.
#[derive(Clone)]
pub struct Waiter(Option<Handle>);

impl Waiter {
    /// For the runtime that the caller is in. Only a simulation has none.
    pub fn current() -> Self {
        Self(Handle::try_current().ok())
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("a node is started within a runtime").block_on(future)
    }

    /// Runs a future that also computes and blocks, on a thread of its own.
    pub fn spawn(
        &self,
        name: &str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let (task, waiter) = (Some(Box::pin(task)), self.clone());
        #[cfg(test)]
        let task = simulated::unless_taken(task, |it| simulated::Work::Task(it));
        task.map(|task| {
            thread::Builder::new().name(name.into()).spawn(move || waiter.block_on(task))
        })
        .transpose()
        .map(drop)
    }
}

/// One turn of a worker: it does a piece of work, and waits at most the given time for there to be
/// one. It breaks once it is finished.
pub trait Turn: FnMut(Duration) -> ControlFlow<()> + Send + 'static {}

impl<F: FnMut(Duration) -> ControlFlow<()> + Send + 'static> Turn for F {}

/// A thread that takes [turns](Turn) until it is finished. Dropping this leaves it running.
pub struct Worker {
    pub thread: Thread,
    join: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Worker {
    pub fn spawn(name: &str, turn: impl Turn) -> io::Result<Self> {
        Self::spawn_with(name, || {}, turn)
    }

    /// A worker that gives way to all others.
    fn spawn_in_background(name: &str, turn: impl Turn) -> io::Result<Self> {
        let lower_priority = || {
            // Only on Linux does a thread have a priority of its own.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(5);
        };
        Self::spawn_with(name, lower_priority, turn)
    }

    fn spawn_with(name: &str, prepare: fn(), mut turn: impl Turn) -> io::Result<Self> {
        #[cfg(test)]
        if simulated::is_running() {
            let join = Mutex::new(Some(simulated::take_worker(name, turn)));
            return Ok(Self { thread: thread::current(), join });
        }
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            prepare();
            while turn(PATIENCE).is_continue() {
                // Otherwise a read that wakes on this core would wait for the rest of a time slice.
                thread::yield_now();
            }
        })?;
        let thread = handle.thread().clone();
        Ok(Self { thread, join: Mutex::new(Some(Box::new(|| drop(handle.join())))) })
    }

    /// Blocks until it is finished, which the caller must have asked of it.
    pub fn join(&self) {
        if let Some(join) = self.join.lock().take() {
            join();
        }
    }
}

/// The end of a turn: a worker goes on until it has an error.
pub fn until_error<E>(outcome: Result<(), E>) -> ControlFlow<()> {
    outcome.map_or(ControlFlow::Break(()), ControlFlow::Continue)
}
