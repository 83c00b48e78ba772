//! A cut: a copy of each of a job's partitions as of the end of one frame.
//!
//! Nothing is paused for it. Every partition is told the frame before it can have passed it, and
//! makes its copy when it gets there. So a cut that fails, or that nobody waits for any longer,
//! leaves nothing to undo.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::oneshot;

use super::ledger::Ledger;
use crate::disk::DiskError;
use crate::log::Tail;
use crate::store::Frozen;

/// How many cuts may wait for one partition.
const MAX_WAITING: usize = 4;
const PATIENCE: Duration = Duration::from_secs(300);

/// One partition at a cut.
pub struct Slice {
    pub ledger: Ledger,
    pub store: Frozen,
}

#[derive(Debug)]
pub enum CutFailure {
    /// A partition has failed or been released.
    Stopped,
    /// A partition is stuck before the cut.
    Behind,
    Disk(DiskError),
}

/// What one partition is asked for.
pub(super) struct Order {
    sequence: u64,
    pub directory: PathBuf,
    pub reply: oneshot::Sender<Result<Slice, DiskError>>,
}

/// The end at which any thread asks a partition for its slice.
pub struct Orders(SyncSender<Order>);

/// The partition's own end. Dropping it refuses the orders that wait.
pub(super) struct Waiting {
    next: Option<Order>,
    later: Receiver<Order>,
}

pub(super) fn channel() -> (Orders, Waiting) {
    let (orders, later) = mpsc::sync_channel(MAX_WAITING);
    (Orders(orders), Waiting { next: None, later })
}

impl Waiting {
    /// An order for the frame that the partition has just `applied`.
    pub fn due(&mut self, applied: impl FnOnce() -> u64) -> Option<Order> {
        self.next = self.next.take().or_else(|| self.later.try_recv().ok());
        self.next.take_if(|order| order.sequence == applied())
    }
}

/// Cuts a job after all that is durable in its `log`, which every partition must have replayed.
/// The slices are by partition, and their files are in `directory`.
pub async fn cut(
    log: &Tail,
    partitions: &[&Orders],
    directory: &Path,
) -> Result<Vec<Slice>, CutFailure> {
    let order = |sequence, (index, orders): (usize, &&Orders)| {
        let (reply, answer) = oneshot::channel();
        let directory = directory.join(format!("partition-{index}"));
        orders.0.try_send(Order { sequence, directory, reply }).map_err(|error| match error {
            TrySendError::Full(_) => CutFailure::Behind,
            TrySendError::Disconnected(_) => CutFailure::Stopped,
        })?;
        Ok(async { answer.await.or(Err(CutFailure::Stopped))?.map_err(CutFailure::Disk) })
    };
    let ask_all = |sequence| partitions.iter().enumerate().map(|it| order(sequence, it)).collect();
    let slices: Result<Vec<_>, CutFailure> = log.at_durable_end(ask_all);
    tokio::time::timeout(PATIENCE, try_join_all(slices?)).await.or(Err(CutFailure::Behind))?
}
