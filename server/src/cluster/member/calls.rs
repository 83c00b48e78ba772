//! What one node's coordinator asks of another's.

use std::time::Duration;

use qstate_proto::{ApiError, JobId, Overrides};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::coordinator::Submitter;
use crate::job::{Definition, Revision};
use crate::log::Generation;
use crate::runtime::{Call, Peers, ProgressReport};

/// It covers a first upload, which is of a whole partition.
pub const CUT_WAIT: Duration = Duration::from_secs(600);

/// It travels after its job's id. A change to these, or to their answers, raises
/// [`NodeRecord::PROTOCOL`](crate::cluster::registry::NodeRecord::PROTOCOL).
#[derive(Debug, Serialize, Deserialize)]
pub enum JobCall {
    /// From the owner of some partitions to the sequencer.
    Report(Generation, Vec<ProgressReport>),
    /// Asks the sequencer to change its job. Answered by the revision of the job's record.
    Change(Change),
    /// Asks the sequencer for a checkpoint of every partition at one frame. Answered by those.
    Cut,
    /// Asks an owner to upload a checkpoint: of what it has now, or of exactly the frame after which
    /// the log is paused. Answered by that.
    Checkpoint { partition: u32, sequence: Option<u64> },
    /// Asks what the node is waiting for before it can do its part of the job.
    Waits,
    /// Asks whether the node's files are scrubbed as of this frame, and has it erase those that it keeps
    /// for no replica. Answered by a `bool`.
    AreScrubbed { sequence: u64 },
    /// Asks an owner to replace its checkpoints and its log up to this frame by one of its scrubbed store.
    /// Answered by whether it has.
    ReplaceCheckpoints { partition: u32, sequence: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    Cancel,
    Resume,
    Update(Box<Update>),
}

/// A [submission](crate::coordinator::Submission), with its plan still to be made.
#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    pub definition: Definition,
    pub submitter: Submitter,
    pub overrides: Overrides,
    pub only_resets: bool,
    pub ends_backfill_of: Option<Revision>,
    pub request: Option<u128>,
}

impl JobCall {
    pub fn about(&self, job: JobId) -> Call {
        Call::Coordinator(Call::encode(&(job, self)))
    }

    /// Asks the owner of `partition`, through a failover if need be.
    pub async fn ask_owner<T: DeserializeOwned>(
        self,
        peers: &(dyn Peers + 'static),
        job: JobId,
        partition: u32,
    ) -> Result<T, ApiError> {
        let call = &self.about(job);
        let ask =
            |_| async move { peers.call(&peers.owner_of(job, partition)?, call, CUT_WAIT).await };
        peers.retry(ask).await
    }
}
