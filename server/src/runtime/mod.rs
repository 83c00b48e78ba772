//! The engine: what runs a job on a node, the same on one machine and in a cluster.
//!
//! A [`Job`] has [`Replica`]s, which apply its log, and on one node a [`Sequencer`], which appends to
//! it. When they start and stop is for the node's [coordinator](crate::coordinator) to decide.

mod dataflow;
mod decoding;
mod history;
mod job;
mod lookups;
mod peers;
mod replica;
mod replicas;
mod resources;
mod scan_pool;
mod sequencer;
mod settings;
mod sinks;
mod watches;
mod workers;

use std::sync::Arc;

pub use dataflow::{Answer, Ask, EdgeReader, Fetcher, Outlet, Windows, forward, value_of};
pub use history::KeptChunks;
pub use job::Job;
use lookups::NodeLookups;
use parking_lot::RwLock;
pub use peers::{Address, Call, Erase, Holders, Line, Peers, Post, Wait, no_owner, senseless};
use qstate_proto::{ApiError, ErrorCode, JobId};
pub use replica::{Lease, Ownership, ReadGuard, Replica, Unready};
pub use replicas::Replicas;
pub use resources::Resources;
pub use sequencer::{Carryover, ProgressReport, Sequencer};
pub use settings::Settings;
pub use sinks::{Deliveries, SinkLocks, start_sinks};

use crate::catalog::JobEntry;
use crate::disk::DiskError;
use crate::job::{Definition, Plan};
use crate::log::Failure;
use crate::text::Quoted;

/// A node's jobs, and what they share. Any thread may look jobs up.
pub struct Runtime {
    pub resources: Arc<Resources>,
    /// A job whose plan cannot be had from its entry, such as one that this binary defines in Rust.
    pub built_in: Option<Arc<Plan>>,
    /// Oldest first.
    jobs: RwLock<Vec<Arc<Job>>>,
}

impl Runtime {
    pub fn start(settings: Settings, built_in: Option<Arc<Plan>>) -> Result<Arc<Self>, DiskError> {
        let resources = Arc::new(Resources::start(settings)?);
        let runtime = Arc::new(Self { resources, built_in, jobs: RwLock::default() });
        runtime.resources.lookups.get_or_init(|| Arc::new(NodeLookups(Arc::downgrade(&runtime))));
        Ok(runtime)
    }

    pub fn settings(&self) -> &Settings {
        &self.resources.settings
    }

    /// Oldest first.
    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.jobs.read().clone()
    }

    pub fn job_by_id(&self, id: JobId) -> Result<Arc<Job>, ApiError> {
        self.find(|job| job.id == id).ok_or_else(|| self.unknown_job(&id.to_string()))
    }

    /// The job with this name or id.
    pub fn job(&self, name: &str) -> Result<Arc<Job>, ApiError> {
        match name.parse() {
            Ok(id) => self.job_by_id(id),
            Err(_) => self.find(|job| job.name == name).ok_or_else(|| self.unknown_job(name)),
        }
    }

    fn find(&self, is_wanted: impl Fn(&Job) -> bool) -> Option<Arc<Job>> {
        self.jobs.read().iter().find(|job| is_wanted(job)).cloned()
    }

    pub fn unknown_job(&self, name: &str) -> ApiError {
        ApiError::new(ErrorCode::UnknownJob, format!("no job is called {}", Quoted(name)))
    }

    /// Changes the list of jobs. Only the coordinator does.
    pub fn relist(&self, change: impl FnOnce(&mut Vec<Arc<Job>>)) {
        // Freeing a job's hot tables takes long, and look-ups must not wait for that.
        let _freed_unlocked = self.jobs();
        change(&mut self.jobs.write());
    }

    /// The plan that the log of `entry` was written by.
    pub fn plan_of(&self, entry: &JobEntry) -> Result<Arc<Plan>, Failure> {
        let built_in = self
            .built_in
            .clone()
            .filter(|plan| plan.name == entry.name && plan.definition == entry.definition)
            .filter(|plan| plan.partitions == entry.partitions && entry.schema.fits(plan));
        match (built_in, &entry.definition) {
            (Some(plan), _) => Ok(plan),
            (None, Definition::File(file)) => file.check().map(Arc::new).map_err(Failure::new),
            (None, Definition::Rust { .. }) => Err(Failure::new(
                "it is written in Rust, and this is not the binary that defines it",
            )),
        }
    }
}
