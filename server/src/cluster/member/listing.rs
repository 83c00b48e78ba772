//! Keeps the node's list of jobs in step with the registry, and starts a supervisor for each job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use itertools::Itertools;
use qstate_proto::{ApiError, JobId};

use super::hosted::{Host, HostedJob, erase};
use super::supervisor::supervise;
use crate::cluster::registry::{JobRecord, Registry};
use crate::exec;
use crate::log::Generation;
use crate::runtime::{Job, Replicas};

/// What the node's list depends on, for one job.
#[derive(Clone, Copy, PartialEq)]
struct Listed {
    generation: Generation,
    is_cancelled: bool,
    has_failed: bool,
}

fn listed_in(registry: &Registry) -> BTreeMap<JobId, Listed> {
    let failed = registry.holdings.iter().filter(|(_, holding)| holding.has_failed);
    let failed = BTreeSet::from_iter(failed.map(|((job, _), it)| (*job, it.generation)));
    let listed = |JobRecord { entry, generation, .. }: &JobRecord| {
        let has_failed = failed.contains(&(entry.id, *generation));
        (entry.id, Listed { generation: *generation, is_cancelled: entry.cancelled, has_failed })
    };
    registry.jobs.values().map(|job| listed(&job.value)).collect()
}

pub struct Listing {
    host: Arc<Host>,
    listed: BTreeMap<JobId, Listed>,
    supervisors: Vec<BoxFuture<'static, Result<(), ApiError>>>,
}

impl Listing {
    /// Lists the jobs, and erases the replicas of those that were deleted while the node was away.
    pub async fn start(host: Arc<Host>) -> Self {
        let mut listing = Self { host, listed: BTreeMap::new(), supervisors: Vec::new() };
        listing.relist();
        let found = std::fs::read_dir(listing.host.replicas_directory());
        for entry in found.into_iter().flatten().flatten() {
            let job = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if job.is_some_and(|job: JobId| !listing.listed.contains_key(&job)) {
                erase(entry.path()).await;
            }
        }
        listing
    }

    /// Ends once the node is leaving, and every supervisor has closed its replicas.
    pub async fn follow(mut self) -> Result<(), ApiError> {
        let host = self.host.clone();
        let is_leaving = || host.is_leaving.load(Ordering::Acquire);
        while !is_leaving() {
            let listed = &self.listed;
            host.cluster.until_true(|it| is_leaving() || listed_in(it) != *listed).await;
            self.relist();
            self.supervisors.retain_mut(|supervisor| supervisor.now_or_never().is_none());
        }
        join_all(self.supervisors).await;
        Ok(())
    }

    fn relist(&mut self) {
        let (host, registry) = (&self.host, self.host.cluster.registry());
        let listed = listed_in(&registry);
        let records = registry.jobs.clone().into_values().sorted_by_key(|record| record.created);
        drop(registry);
        let (old, mut hosted) = (host.jobs.lock().clone(), BTreeMap::new());
        let mut jobs = Vec::new();
        for record in records.map(|record| record.value) {
            let (id, generation) = (record.entry.id, record.generation);
            let is_current = self.listed.get(&id).is_some_and(|it| it.generation == generation);
            let (job, own) = match host.runtime.job_by_id(id) {
                Ok(job) if is_current => (job, old.get(&id).cloned()),
                _ => open(host, record),
            };
            job.set_cancelled(listed[&id].is_cancelled);
            job.set_failed_elsewhere(listed[&id].has_failed);
            hosted.extend(own.map(|own| (id, own)));
            jobs.push(job);
        }
        // In this order, so that no supervisor announces a generation that look-ups cannot find.
        host.runtime.relist(|listed| *listed = jobs);
        host.jobs.lock().clone_from(&hosted);

        let is_kept =
            |it: &Arc<HostedJob>| hosted.get(&it.job.id).is_some_and(|new| Arc::ptr_eq(it, new));
        old.values().filter(|it| !is_kept(it)).for_each(|it| it.replicas.stop());
        for (&id, new) in hosted.iter().filter(|(id, _)| !old.contains_key(id)) {
            let supervisor = supervise(host.clone(), id, new.record.entry.partitions);
            self.supervisors.push(exec::spawn(supervisor.map(Ok)).boxed());
        }
        host.cluster.notify();
        self.listed = listed;
    }
}

/// A job that this node cannot run is listed as failed, and is not hosted.
fn open(host: &Host, record: JobRecord) -> (Arc<Job>, Option<Arc<HostedJob>>) {
    let (Host { runtime, cluster, .. }, entry) = (host, &record.entry);
    match runtime.plan_of(entry) {
        Ok(plan) => {
            let log = (cluster.logs)(entry.id, record.shards(), record.generation);
            let replicas = Replicas::new(&runtime.resources, entry, &plan, log, cluster.peers());
            let hosted = Arc::new(HostedJob::new(record, replicas, cluster.clone()));
            (hosted.job.clone(), Some(hosted))
        }
        Err(failure) => {
            tracing::error!(job = entry.name, "this node cannot run the job: {failure}");
            (Arc::new(Job::new(entry, Err(failure))), None)
        }
    }
}
