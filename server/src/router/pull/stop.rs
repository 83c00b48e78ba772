//! Tells a router thread to stop.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Stop {
    is_set: Mutex<bool>,
    changed: Condvar,
    deadline: Option<Instant>,
}

impl Stop {
    /// One that is set by itself.
    pub fn after(wait: Duration) -> Self {
        Self { deadline: Some(Instant::now() + wait), ..Self::default() }
    }

    pub fn set(&self) {
        *self.is_set.lock() = true;
        self.changed.notify_all();
    }

    /// Sleeps for `duration` or until stopped, and says whether it is stopped.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut is_set = self.is_set.lock();
        if !*is_set && !duration.is_zero() {
            self.changed.wait_for(&mut is_set, duration);
        }
        *is_set || self.deadline.is_some_and(|it| it <= Instant::now())
    }
}
