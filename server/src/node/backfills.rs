//! Puts backfilled states in use. That is an update, which the node that runs the job's sequencer asks for.

use std::sync::Arc;
use std::time::Duration;

use qstate_proto::ApiError;

use super::Node;
use crate::coordinator::{Submission, Submitter};
use crate::runtime::Job;

/// Each attempt holds the job's input for a moment.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

impl Node {
    /// It runs for as long as the node does.
    pub async fn finish_backfills(self: Arc<Self>) {
        loop {
            self.resources.backfilled.notified().await;
            for job in self
                .jobs()
                .into_iter()
                .filter(|it| it.sequencer().is_ok_and(|it| it.is_backfilled()))
            {
                let name = job.name.clone();
                if let Err(error) = self.go_live(job).await {
                    tracing::warn!(job = name, "its backfill will be finished later: {error}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn go_live(&self, job: Arc<Job>) -> Result<(), ApiError> {
        let (plan, name, revision) =
            (job.replicas()?.plan.clone(), job.name.clone(), job.entry.schema.revision);
        drop(job);
        let submission = Submission {
            ends_backfill_of: Some(revision),
            ..Submission::new(plan, Submitter::Network)
        };
        match self.coordinator.entry(&name).await? {
            Some(entry) => self.coordinator.update(&entry, &submission).await.map(drop),
            None => Ok(()),
        }
    }
}
