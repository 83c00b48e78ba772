//! Deadlines, and the pauses between attempts.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Error, ErrorKind};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Repeats `attempt` until it succeeds, fails for good, or `timeout` has passed.
pub(crate) async fn retrying<T, F>(
    timeout: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut retry = Retry::within(timeout);
    loop {
        match timeout_at(retry.deadline, attempt()).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) => retry.pause_after(error).await?,
            Err(_elapsed) => return Err(retry.give_up()),
        }
    }
}

/// A run of failed attempts at one thing.
pub(crate) struct Retry {
    timeout: Duration,
    pub deadline: Instant,
    backoff: Backoff,
    last_failure: Option<Error>,
}

impl Retry {
    pub fn within(timeout: Duration) -> Self {
        Self::since(Instant::now(), timeout)
    }

    pub fn since(began: Instant, timeout: Duration) -> Self {
        let deadline = began + timeout;
        Self { timeout, deadline, backoff: Backoff::up_to(LONGEST_PAUSE), last_failure: None }
    }

    /// Waits until it is time for another attempt, or fails if there should be none.
    pub async fn pause_after(&mut self, failure: Error) -> Result<(), Error> {
        if !failure.is_transient() {
            return Err(failure);
        }
        tracing::debug!(%failure, "an attempt failed");
        self.last_failure = Some(failure);
        let pause = self.backoff.next_pause();
        if !pause.is_zero() {
            sleep_until(self.deadline.min(Instant::now() + pause)).await;
        }
        if Instant::now() < self.deadline { Ok(()) } else { Err(self.give_up()) }
    }

    pub fn give_up(&self) -> Error {
        match &self.last_failure {
            Some(failure) => timed_out(self.timeout).noting(format!("last failure: {failure}")),
            None => timed_out(self.timeout),
        }
    }
}

/// Pauses that grow.
pub(crate) struct Backoff {
    /// Zero at first: after a restart or a move, the second attempt usually works.
    pause: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { pause: Duration::ZERO, longest }
    }

    pub fn next_pause(&mut self) -> Duration {
        // Jitter keeps callers that failed together from coming back together.
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, self.longest);
        pause
    }
}

pub(crate) fn timed_out(timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?} waiting for the server"))
}
