//! Whether a sink is delivering. The sink's thread writes it, and any thread may read it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::job::Destination;
use crate::meter::{Activity, Meter};

/// A sink that gets no further for this long has timed out, though it goes on waiting.
const STALL: Duration = Duration::from_secs(3);
/// How the problem starts when a destination neither takes output nor refuses it.
pub(super) const TIMED_OUT: &str = "timed out";

/// A write to a full pipe or a hung disk cannot be broken off, so the thread that is stuck in it can
/// report nothing. It notes when it began instead, and the reader tells that it has timed out.
pub struct Health {
    prefix: String,
    meter: Meter,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    waiting_since: Option<Instant>,
    /// Why the last attempt failed. It stands until one succeeds.
    problem: Option<String>,
}

impl Health {
    /// `meter` counts the time for which the sink has a condition as unreachable.
    pub fn new(destination: &Destination, meter: Meter) -> Self {
        meter.hold(Activity::Unreachable, None);
        Self { prefix: prefix(destination), meter, status: Mutex::default() }
    }

    /// Says that the sink begins to wait for its destination, or that a wait has got somewhere.
    pub fn waits(&self) {
        self.change(|status| status.waiting_since = Some(Instant::now()));
    }

    pub fn stops_waiting(&self) {
        self.change(|status| status.waiting_since = None);
    }

    /// Notes how an attempt has ended. The log gets a line when an outage begins and when it ends.
    pub fn note(&self, problem: Option<String>) {
        let old = self.change(|status| {
            std::mem::replace(status, Status { waiting_since: None, problem: problem.clone() })
        });
        match (old.problem, problem) {
            (None, Some(problem)) => tracing::warn!("a sink {}{problem}", self.prefix),
            (Some(problem), None) => tracing::info!("resolved: a sink {}{problem}", self.prefix),
            _ => {}
        }
    }

    /// Why the sink delivers nothing, such as `cannot write to redis://cache:6379: timed out`.
    pub fn condition(&self) -> Option<String> {
        let status = self.status.lock();
        let is_stalled = status.waiting_since.is_some_and(|since| since.elapsed() >= STALL);
        let problem = if is_stalled { TIMED_OUT } else { status.problem.as_deref()? };
        Some(format!("{}{problem}", self.prefix))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        let status = &mut *self.status.lock();
        let outcome = change(status);
        let failing_from = match status.problem {
            Some(_) => Some(Instant::now()),
            None => status.waiting_since.map(|since| since + STALL),
        };
        self.meter.hold(Activity::Unreachable, failing_from);
        outcome
    }
}

fn prefix(destination: &Destination) -> String {
    format!("cannot write to {}: ", destination.address())
}

/// Whether a [condition](Health::condition) of a sink to `destination` says that it has timed out.
pub fn has_timed_out(destination: &Destination, condition: &str) -> bool {
    condition.strip_prefix(&prefix(destination)).is_some_and(|it| it.starts_with(TIMED_OUT))
}
