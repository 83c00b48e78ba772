//! How long to wait before trying a peer again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double with each failure, up to 2 s. Start a new one after a success.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    /// Jitter adds up to as much again, so that those who failed together do not come back together.
    fn default() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_secs(1));
        Self(pauses.with_jitter().without_max_times().build())
    }
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.0.next().expect("the pauses have no end")
    }
}
