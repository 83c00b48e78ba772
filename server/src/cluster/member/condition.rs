//! What is amiss with a job on this node, and what it is waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::calls::JobCall;
use super::hosted::HostedJob;
use crate::runtime::Address;
use crate::task::HOME;

/// A silent node has already had the whole of a survey's time.
const ANSWER_WAIT: Duration = Duration::from_secs(1);

impl HostedJob {
    /// What is amiss with the job's log and checkpoints, as far as this node can tell.
    pub fn warnings(&self) -> Vec<String> {
        let (sequencing, address) = (self.sequencing().ok(), &self.cluster.settings.address);
        let weakness = sequencing.as_ref().and_then(|it| it.weakness.get().cloned());
        let unwritten = sequencing.and_then(|_| self.replicas.log.condition().write_problem);
        let failure = self.uploaders.lock().values().find_map(|it| it.problem.lock().clone());
        let unopened = self.unopened.lock().first_key_value().map(|(partition, problem)| {
            format!("{address} cannot restore partition {partition}: {problem}")
        });
        [weakness, unwritten, failure, unopened].into_iter().flatten().collect()
    }

    /// What the nodes are waiting for that own the job's partitions, or are to.
    pub async fn waits_of_all(&self) -> Vec<String> {
        let (cluster, job) = (&self.cluster, self.job.id);
        let next_owner = |partition| cluster.registry().next_owner(job, partition).cloned();
        let mut nodes = BTreeSet::from_iter((0..self.record.entry.partitions).map(next_owner));
        // Without etcd, what this node believes of the others may be long out of date.
        if cluster.live_session().is_err() {
            nodes = [Some(cluster.settings.address.clone())].into();
        }
        let call = &JobCall::Waits.about(job);
        let ask = |node: Option<Address>| async move {
            let Some(node) = node else {
                return vec!["a node that can run it, and is not stopping".to_owned()];
            };
            let waits = self.replicas.peers.call(&node, call, ANSWER_WAIT).await;
            let waits: Vec<String> = waits.unwrap_or_else(|error| {
                vec![format!("to answer, or to lose its lease: {}", error.message)]
            });
            Vec::from_iter(waits.iter().map(|wait| format!("{node} {wait}")))
        };
        join_all(Vec::from_iter(nodes.into_iter().map(ask))).await.concat()
    }

    /// Each completes "waiting for this node …". Empty if it is doing all that is asked of it.
    pub fn waits(&self) -> Vec<String> {
        if let Err(error) = self.cluster.live_session() {
            return vec![format!("to renew its lease: {}", error.message)];
        }
        let (mut restoring, mut replaying) = (Vec::new(), Vec::new());
        let mut log = self.replicas.log.condition();
        for partition in (0..self.record.entry.partitions).filter(|it| self.is_to_own(*it)) {
            let abandoned = self.abandoned.lock().get(&partition).cloned();
            match self.replicas.get(partition) {
                Some(replica) if replica.is_owner() => {}
                Some(_) => {
                    replaying.push((partition, log.read_problems.remove(&partition).or(abandoned)));
                }
                None => {
                    let unopened = self.unopened.lock().get(&partition).cloned();
                    restoring.push((partition, unopened.or(abandoned)));
                }
            }
        }
        let takes_over = (self.is_to_own(HOME) && self.sequencing().is_err())
            .then(|| with_cause("to take the job's events", log.write_problem));
        let waits =
            [describe("to restore", restoring), describe("to replay the log of", replaying)];
        waits.into_iter().flatten().chain(takes_over).collect()
    }

    fn is_to_own(&self, partition: u32) -> bool {
        let registry = self.cluster.registry();
        registry.next_owner(self.job.id, partition) == Some(&self.cluster.settings.address)
    }
}

/// One line for all of `partitions`. It names the first that has a problem, or else the first.
fn describe(task: &str, partitions: Vec<(u32, Option<String>)>) -> Option<String> {
    let more = partitions.len().checked_sub(1)?;
    let (partition, problem) = partitions.into_iter().min_by_key(|(_, it)| it.is_none())?;
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    Some(with_cause(&format!("{task} partition {partition}{more}"), problem))
}

fn with_cause(task: &str, cause: Option<String>) -> String {
    cause.map_or_else(|| task.to_owned(), |cause| format!("{task}: {cause}"))
}
