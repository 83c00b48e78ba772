//! Carries a job's changes from state to state, through its own log.
//!
//! A partition queues each change to a state's rows, once for every edge that is from that state. Beside the
//! sequencer, one [`Forwarder`] reads those queues and appends frames of edits for the states at their other
//! ends. So a stage needs no log, placement or checkpoint of its own, and a cut covers all that is between stages.

mod asks;
mod edge;
mod fetch;
mod forwarder;
mod join;
mod outlet;

use std::ops::Range;
use std::sync::Arc;

pub use asks::{Answer, Ask, Windows};
pub use edge::EdgeReader;
pub use fetch::{Fetcher, value_of};
pub use forwarder::{Forwarder, forward};
pub use outlet::Outlet;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::replica::Replica;
use crate::job::Plan;
use crate::time::Millis;

/// How far the changes have come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Settled {
    /// All that follows from the frames up to this one has reached every state.
    pub through: u64,
    /// The frames up to this one have brought it there.
    pub by: u64,
}

/// What the forwarder shares with its sequencer.
pub struct Dataflow {
    pub settled: watch::Sender<Settled>,
    /// The partitions whose queues can be looked at directly.
    attached: Vec<Arc<Replica>>,
    /// For the others, by edge index and partition: the offsets that are pending, as their owners have reported.
    reported: Mutex<Vec<Vec<Range<u64>>>>,
    /// When the changes that are being forwarded were applied, and the edge that they have come to.
    pub working_on: Mutex<Option<(Millis, usize)>>,
}

impl Dataflow {
    pub fn new(plan: &Plan, attached: Vec<Arc<Replica>>) -> Self {
        let reported = Mutex::new(vec![vec![0..0; plan.partitions as usize]; plan.edges().count()]);
        Self { settled: watch::Sender::default(), attached, reported, working_on: Mutex::default() }
    }

    /// Takes partitions' reports, each by edge index, and returns how many bytes all have reported as pending.
    /// Offsets only rise, so a report that comes late does no harm.
    pub fn hear<'r>(&self, reports: impl Iterator<Item = (u32, &'r [Range<u64>])>) -> u64 {
        let mut reported = self.reported.lock();
        for (partition, pending) in reports {
            for (known, Range { start, end }) in
                reported.iter_mut().map(|it| &mut it[partition as usize]).zip(pending)
            {
                *known = known.start.max(*start)..known.end.max(*end);
            }
        }
        reported.iter().flatten().map(|it| it.end.saturating_sub(it.start)).sum()
    }

    /// By partition: the offsets of the changes that the edge with this index has yet to forward.
    pub fn pending(&self, edge: usize) -> Vec<Range<u64>> {
        if self.attached.is_empty() {
            return self.reported.lock()[edge].clone();
        }
        self.attached
            .iter()
            .filter_map(|it| it.view.edges().nth(edge))
            .map(|queue| queue.pending())
            .collect()
    }
}
