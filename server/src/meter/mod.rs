//! Measures how a node spends its time. It reads the machine's clock, which is safe because no
//! result depends on what it finds.
//!
//! Nothing here has a thread or a timer. History is brought up to date by whoever next records or
//! asks, so an idle node sleeps.

mod activity;
mod latency;
mod rate;
mod stages;

pub use activity::{Activity, ActivityTimer, Meter, Times};
pub use latency::{Histogram, Latencies, RecentLatencies};
pub use rate::Rate;
pub use stages::Stages;

/// A span of recent time moves on in this many steps.
const SLICES: u64 = 20;
