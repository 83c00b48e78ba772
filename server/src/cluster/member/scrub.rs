//! The end of a purge in a cluster: every replica scrubs its store, and then every owner replaces its
//! checkpoints and trims its log.

use std::time::Duration;

use futures_util::future::try_join_all;
use qstate_proto::{ApiError, ErrorCode};
use tokio::time::sleep;

use super::calls::{CUT_WAIT, JobCall};
use super::hosted::{Host, HostedJob};
use crate::runtime::no_owner;

const POLL: Duration = Duration::from_millis(50);

impl HostedJob {
    /// As the sequencer.
    pub async fn scrub(&self, sequence: u64) -> Result<(), ApiError> {
        let (peers, job) = (&*self.replicas.peers, self.job.id);
        self.wait_for_nodes(sequence).await?;
        let replace = |partition| async move {
            while !(JobCall::ReplaceCheckpoints { partition, sequence })
                .ask_owner(peers, job, partition)
                .await?
            {
                self.pause().await?;
            }
            Ok::<_, ApiError>(())
        };
        try_join_all((0..self.record.entry.partitions).map(replace)).await?;
        // A node may have fetched an old checkpoint meanwhile.
        self.wait_for_nodes(sequence).await
    }

    /// A node that has left the cluster is not waited for.
    async fn wait_for_nodes(&self, sequence: u64) -> Result<(), ApiError> {
        let call = JobCall::AreScrubbed { sequence }.about(self.job.id);
        let able = || {
            let registry = self.cluster.registry();
            let able = registry.nodes.iter().filter(|(_, node)| node.can_run(&self.record.entry));
            Vec::from_iter(able.map(|(address, _)| address.clone()))
        };
        for address in able() {
            while able().contains(&address) {
                match self.replicas.peers.call(&address, &call, CUT_WAIT).await {
                    Ok(true) => break,
                    Err(error) if error.code != ErrorCode::NotOwner => return Err(error),
                    _ => self.pause().await?,
                }
            }
        }
        Ok(())
    }

    async fn pause(&self) -> Result<(), ApiError> {
        sleep(POLL).await;
        self.sequencing().map(drop).map_err(|_| no_owner("the job's sequencer has moved"))
    }

    /// On any node.
    pub fn are_files_scrubbed(&self, host: &Host, sequence: u64) -> bool {
        let has_unopened_files = |partition| {
            let store = host.store_directory(self.job.id, partition);
            (self.replicas.get(partition).is_none() && store.exists())
                || store.with_extension("download").exists()
        };
        let has_leftovers = (0..self.record.entry.partitions).any(has_unopened_files);
        if has_leftovers {
            host.purging.notify_waiters();
        }
        !has_leftovers && self.replicas.are_scrubbed(sequence)
    }
}
