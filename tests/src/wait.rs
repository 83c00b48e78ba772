//! Waiting for conditions, futures and threads.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

/// How long anything may take. Only a failing test waits this long, so it can suit a slow machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// What one try at a condition gives: a `bool`, an `Option` or a `Result`.
pub trait Outcome {
    /// What a successful try yields.
    type Value;

    /// The value, or what to say if this was the last try.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("; the last try gave {error:?}"))
    }
}

/// Tries until it succeeds. `what` completes the sentence "waited in vain until …".
#[track_caller]
pub fn eventually<O: Outcome>(what: &str, mut attempt: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match attempt().into_result() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < PATIENCE, "waited in vain until {what}{last}"),
        }
        // Quick at first, to catch brief states; then slower, to leave the cores to the server.
        let pause = start.elapsed() / 16;
        thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
}

/// Reads until the answer is `expected`.
#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(mut read: impl FnMut() -> T, expected: T) {
    eventually(&format!("the answer is {expected:?}"), || match read() {
        actual if actual == expected => Ok(()),
        actual => Err(actual),
    });
}

/// Runs a future of the Rust client, from any thread. All tests share the runtime behind it.
#[track_caller]
pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let bounded = async { tokio::time::timeout(PATIENCE, future).await };
    RUNTIME.block_on(bounded).expect("the future hangs")
}

/// A thread that repeats a step beside the test, until it is finished or dropped.
pub struct Background<S> {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<S>>,
}

impl<S: Send + 'static> Background<S> {
    /// Calls `step` on `state` again and again, and at least once.
    pub fn repeat(mut state: S, mut step: impl FnMut(&mut S) + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = thread::spawn(move || {
            loop {
                step(&mut state);
                if stopped.load(Ordering::Relaxed) {
                    return state;
                }
            }
        });
        Self { stop, thread: Some(thread) }
    }

    /// Lets the current step end and returns the state, or passes on the step's panic.
    pub fn finish(mut self) -> S {
        let thread = self.thread.take().expect("only `finish` takes the thread");
        drop(self);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<S> Drop for Background<S> {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
