//! What a state's earlier settings, and its absence, mean for it now.

use serde::{Deserialize, Serialize};

use crate::job::{StatePlan, Timing};
use crate::time::{Millis, Settled};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub settled: Settled,
    /// The event time before which it may lack events.
    pub began: Option<Millis>,
    /// The `within` by which its `dedup` is forgetting ids.
    pub dedup_within: Option<Millis>,
    /// The ids of events up to this time may be forgotten.
    pub forgotten_until: Option<Millis>,
}

impl Past {
    /// This, and what the state's settings have done by `watermark`.
    pub fn at(self, watermark: Millis, timing: Timing) -> Self {
        let forgotten_until = self.dedup_within.map(|within| watermark.saturating_sub(within));
        Self {
            settled: self.settled.at(watermark, timing.lateness, timing.retain),
            forgotten_until: self.forgotten_until.max(forgotten_until),
            ..self
        }
    }

    pub fn apply_to(&self, state: &mut StatePlan) {
        state.began = self.began;
        state.windowing.iter_mut().for_each(|windowing| windowing.settled = self.settled);
        let late_until = self.forgotten_until.unwrap_or(Millis::MIN);
        state.dedup.iter_mut().for_each(|dedup| dedup.late_until = late_until);
    }
}
