//! The checks that come before a job is made or updated: what it may use, whether the node has the
//! memory for it, and whether its source and sinks can work. They block.
//!
//! Only a job that is new, or an update that makes one larger, is refused for its memory. The jobs that
//! a node already has are always opened.

use std::sync::Arc;

use qstate_proto::{ApiError, ErrorCode};

use super::submission::{Submission, Submitter};
use crate::catalog::JobEntry;
use crate::error::{bad_request, too_large};
use crate::job::{Plan, SourcePlan, SourceSpec, Successor};
use crate::log::Shards;
use crate::runtime::Runtime;
use crate::source::{self, Setup};
use crate::units::Size;
use crate::{sink, time};

// These are measured, as the growth of an idle node. A thread's part is mostly the allocator's.

/// A job's log, clock and source, each with a thread.
const JOB_BYTES: usize = 2 << 20;
const SINK_BYTES: usize = 1 << 20;
/// One state in one partition.
const STATE_BYTES: usize = 4 << 10;

/// How a job's replicas weigh on each node.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// They share the replicas evenly.
    pub nodes: usize,
    pub replicas_per_partition: usize,
    /// What one takes with no state.
    pub replica_bytes: usize,
    /// What a reader of one shard of the log takes.
    pub reader_bytes: usize,
}

pub struct Admission {
    pub runtime: Arc<Runtime>,
    pub footprint: Footprint,
}

impl Admission {
    /// The entry of a new job that has passed every check.
    pub fn check_new(&self, submission: &Submission) -> Result<JobEntry, ApiError> {
        let Submission { plan, submitter, overrides, .. } = submission;
        let mut entry = JobEntry::new(plan, *submitter == Submitter::Network);
        // A new job has nothing to erase, but a misspelt name is still a mistake.
        entry.schema.evolve(Successor { plan, of: &plan.definition }, overrides, time::now())?;
        submission.record_in(&mut entry);
        self.check_access(plan, &entry)?;
        self.check_memory(plan)?;
        plan.sources.iter().try_for_each(|source| self.probe_source(source, &entry))?;
        probe_sinks(plan).map(|()| entry)
    }

    /// The entry that is to take the place of `old`. One that runs just as `old` does needs no checks.
    pub fn check_update(&self, old: &JobEntry, update: &Submission) -> Result<JobEntry, ApiError> {
        let (plan, next) = (&update.plan, update.applied_to(old)?);
        if next.runs_as(old) || update.ends_backfill_of.is_some() {
            return Ok(next);
        }
        self.check_access(plan, &next)?;
        self.check_memory(plan)?;
        // A file that has been read may be gone, and a port that the job holds is not busy.
        let job = self.runtime.job_by_id(old.id)?;
        let old_sources = job.replicas().map_or(&[][..], |it| &it.plan.sources);
        for (source, stored) in plan.sources.iter().zip(&next.schema.sources) {
            let holds_port =
                old_sources.iter().any(|it| it.source.shares_port_with(&source.source));
            let is_as_before = old
                .schema
                .sources
                .iter()
                .any(|it| (it.id, it.place_since) == (stored.id, stored.place_since));
            // The same topic can come with other properties.
            if matches!(source.source, SourceSpec::Kafka(_)) || !(is_as_before || holds_port) {
                self.probe_source(source, &next)?;
            }
        }
        let is_begun = |id| old.schema.sources.iter().any(|it| it.id == id);
        for stream in
            next.schema.sources.iter().filter(|it| !is_begun(it.id)).filter_map(|it| it.history_of)
        {
            let source = Some(&plan.sources[stream]).filter(|it| !it.source.is_pushed());
            source.map(|it| self.probe_source(it, &next)).transpose().map_err(|why| {
                bad_request(format!("there is no history to backfill from: {}. Only posts and sockets can 'keep' theirs", why.message))
            })?;
        }
        probe_sinks(plan).map(|()| next)
    }

    /// It comes before anything is opened, so that a refusal does not tell what exists.
    pub fn check_access(&self, plan: &Plan, entry: &JobEntry) -> Result<(), ApiError> {
        let Some(access) = self.runtime.settings().access_for(entry.confined) else {
            return Ok(());
        };
        plan.check_access(&access).map_err(|problem| ApiError::new(ErrorCode::Forbidden, problem))
    }

    pub fn probe_source(&self, plan: &Arc<SourcePlan>, entry: &JobEntry) -> Result<(), ApiError> {
        let setup = Setup {
            plan: plan.clone(),
            limits: self.runtime.settings().limits,
            marks: Default::default(),
            created_at: entry.created_at,
            access: self.runtime.settings().access_for(entry.confined),
        };
        source::probe(setup).map(drop).map_err(bad_request)
    }

    /// Refuses `plan` if it does not fit beside the other jobs, in place of any of its name.
    pub fn check_memory(&self, plan: &Plan) -> Result<(), ApiError> {
        let (mut own_bytes, mut others_bytes) = (0, 0);
        for job in self.runtime.jobs() {
            let bytes = job.replicas().map_or(0, |replicas| self.idle_bytes(&replicas.plan));
            *(if job.name == plan.name { &mut own_bytes } else { &mut others_bytes }) += bytes;
        }
        let (needed, most) = (self.idle_bytes(plan), self.runtime.settings().max_jobs_bytes);
        if needed <= own_bytes || others_bytes + needed <= most {
            return Ok(());
        }
        let [needed, others, most] = [needed, others_bytes, most].map(Size::of);
        Err(too_large(format!(
            "the job needs {needed} before it has any state, and other jobs take {others} of the \
             {most} that the node has for that (half of --memory); raise --memory, delete a job, or \
             give this one fewer partitions or smaller patterns"
        )))
    }

    /// About what a job takes of this node with no state.
    fn idle_bytes(&self, plan: &Plan) -> usize {
        let Footprint { nodes, replicas_per_partition, replica_bytes, reader_bytes } =
            self.footprint;
        let partitions = plan.partitions as usize;
        let here = (partitions * replicas_per_partition).div_ceil(nodes).min(partitions);
        let sinks = plan.sinks().count();
        JOB_BYTES
            + plan.pattern_bytes
            + sinks * SINK_BYTES
            + here.min(Shards::for_partitions(plan.partitions).count as usize) * reader_bytes
            + here * (replica_bytes + plan.states.len() * STATE_BYTES)
    }
}

pub fn probe_sinks(plan: &Plan) -> Result<(), ApiError> {
    plan.sinks().try_for_each(|sink| sink::probe(&sink.destination)).map_err(bad_request)
}
