//! The job manager's work. Every node stands ready to do it, and the one that is elected does. It
//! keeps nothing of its own, so its successor simply goes on from the registry.

use std::sync::Arc;

use qstate_proto::{ApiError, JobId};

use super::checkpoints::CheckpointStore;
use super::etcd::{Step, Transaction};
use super::membership::Cluster;
use super::placement::{Loads, Placement, Situation};
use super::registry::{JobRecord, Key, Registry, Stamped};
use super::session::Session;
use crate::backoff::Backoff;
use crate::exec;

fn session_if_elected(cluster: &Cluster, registry: &Registry) -> Option<Arc<Session>> {
    let (_, epoch) = registry.job_manager()?;
    cluster.session().filter(|session| session.epoch == epoch)
}

/// Takes each job's placement a step further whenever there is one to take.
pub async fn place(cluster: &Cluster) {
    loop {
        let step = cluster.until(|registry| {
            let session = session_if_elected(cluster, registry)?;
            registry.jobs.values().find_map(|job| {
                let current = registry.placements.get(&job.entry.id);
                let next = next_placement(cluster, registry, job);
                current.is_none_or(|current| current.value != next).then(|| {
                    let key = Key::Placement(job.entry.id);
                    session
                        .transaction()
                        .if_created(&Key::Job(job.entry.name.clone()), job.created)
                        .if_modified(&key, current.map_or(0, |current| current.modified))
                        .put(&key, &next, None)
                })
            })
        });
        cluster.attempt(step.await).await;
    }
}

fn next_placement(cluster: &Cluster, registry: &Registry, job: &Stamped<JobRecord>) -> Placement {
    let entry = &job.entry;
    let mut open = Vec::from_iter(registry.nodes_open_to(entry).cloned());
    // Ties go to the first node, so each job starts from another, and their sequencers are spread.
    let older = registry.jobs.values().filter(|it| it.created < job.created).count();
    let first = older.checked_rem(open.len()).unwrap_or(0);
    open.rotate_left(first);
    let others = registry.placements.iter().filter(|(id, _)| **id != entry.id);
    let situation = Situation {
        shards: job.shards(),
        standbys: cluster.settings.standbys,
        open,
        is_alive: &|node| registry.nodes.contains_key(node),
        is_warm: &|partition, node| registry.is_warm(entry.id, partition, node),
        others: &|| Loads::of(others.clone().flat_map(|(_, it)| it.goals())),
    };
    let current = registry.placements.get(&entry.id);
    current.map_or(&Placement::default(), |current| &current.value).step(&situation)
}

/// Erases the jobs whose maker or eraser has died half-way, or has given up.
pub async fn erase_abandoned(cluster: &Cluster) {
    let mut backoff = Backoff::default();
    loop {
        let orphan = cluster.until(|registry| {
            session_if_elected(cluster, registry)?;
            let is_alive = |epoch| registry.nodes.values().any(|node| node.created == epoch);
            registry.incomplete.iter().find(|(_, node)| !is_alive(node.value)).map(|(job, _)| *job)
        });
        let job = orphan.await;
        if let Err(error) = erase(cluster, job).await {
            tracing::warn!(%job, "cannot yet erase what is left of a job: {error}");
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }
}

/// Removes the log and the checkpoints of a job that is marked as incomplete.
pub async fn erase(cluster: &Cluster, job: JobId) -> Result<(), ApiError> {
    let (log, interrupt) = ((cluster.logs)(job, Default::default(), 0), cluster.interrupt.clone());
    let root = cluster.settings.checkpoints.clone();
    exec::blocking(move || {
        log.delete()?;
        CheckpointStore::erase(&root, job, interrupt)
    })
    .await?;
    let forget =
        Transaction::default().then(Step::DeleteCheckpoints(job)).delete(&Key::Incomplete(job));
    cluster.sync_to(cluster.etcd.commit(forget).await?.unwrap_or(0)).await;
    Ok(())
}
