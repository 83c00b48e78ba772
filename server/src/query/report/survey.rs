//! What the nodes that run a job know of it. A job's status is made from these.

use std::collections::BTreeSet;

use qstate_proto::ApiError;
use qstate_proto::report::FiguresUnknown;
use serde::{Deserialize, Serialize};

use super::graph::Flows;
use super::owners::with_others;
use crate::node::Node;
use crate::runtime::{Call, Job};
use crate::task::Ledger;
use crate::time::Millis;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// For the partitions that have an owner.
    pub ledgers: Vec<Ledger>,
    /// Why the ledgers may lack what has been read before.
    pub figures_unknown: Option<FiguresUnknown>,
    /// By sink index: the bytes that it has yet to take, and why it last failed.
    pub sinks: Vec<(u64, Option<String>)>,
    /// By source: about how much kept input it has.
    pub kept_bytes: Vec<u64>,
    /// From the node that takes the job's events.
    pub intake: Option<Intake>,
    /// Of trouble with the disk or with a cluster's services.
    pub warnings: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Intake {
    pub failure: Option<String>,
    pub condition: Option<String>,
    pub lag_records: u64,
    /// The clock of the oldest frame that is not yet applied.
    pub lag_since: Option<Millis>,
    pub flows: Flows,
    /// What a backfill is waiting for.
    pub backfill_condition: Option<String>,
}

impl Survey {
    /// What this node knows by itself.
    pub fn here(node: &Node, job: &Job, with_rejects: bool) -> Result<Self, ApiError> {
        let (replicas, sequencer) = (job.replicas()?, job.sequencer().ok());
        // Looked at before the counters, so that a job never shows as running with old ones.
        let is_replaying =
            sequencer.iter().any(|it| !it.tail.progress(|log| log.all_are_serving()));
        let mut survey = Self {
            figures_unknown: is_replaying.then_some(FiguresUnknown::Replaying),
            sinks: replicas.sink_problems().into_iter().map(|it| (0, it)).collect(),
            warnings: node.coordinator.warnings(job.id).into_iter().collect(),
            ..Self::default()
        };
        for replica in replicas.owned() {
            let ledger = replica.view.ledger.lock();
            let copy = if with_rejects { ledger.clone() } else { ledger.without_rejects() };
            survey.ledgers.push(copy);
            for ((pending, _), outbox) in survey.sinks.iter_mut().zip(replica.view.outboxes()) {
                *pending += outbox.pending_bytes();
            }
        }
        let kept_in =
            |state: usize| replicas.owned().map(|it| it.view.states[state].entry_bytes()).sum();
        survey.kept_bytes =
            replicas.plan.sources.iter().map(|it| it.kept.map_or(0, kept_in)).collect();
        survey.intake = sequencer.map(|sequencer| {
            let flows = Flows::of(&sequencer);
            let ((records, lag_since), refusal) = (sequencer.tail.lag(), sequencer.lack_of_disk());
            survey.warnings.extend(refusal.iter().map(|it| format!("no events are taken: {it}")));
            Intake {
                failure: sequencer.failure().map(|it| it.reason),
                condition: refusal
                    .map(|it| format!("disk_full: {it}"))
                    .or(flows.condition(&replicas.plan)),
                lag_records: flows.sources.iter().map(|it| it.lag_records).sum::<u64>() + records,
                lag_since,
                flows,
                backfill_condition: sequencer.backfill.progress.condition.lock().clone(),
            }
        });
        Ok(survey)
    }

    /// What all the job's owners know. Those that do not answer are left out.
    pub async fn of_all(node: &Node, job: &Job, with_rejects: bool) -> Result<Self, ApiError> {
        let (own, entry) = (Self::here(node, job, with_rejects)?, &job.entry);
        let call = Call::Survey { job: job.id, with_rejects };
        let mut whole = Self {
            sinks: vec![(0, None); own.sinks.len()],
            kept_bytes: vec![0; own.kept_bytes.len()],
            ..Self::default()
        };
        for (_, part) in with_others(job.replicas()?, own, call).await {
            whole.warnings.extend(part.warnings);
            // In the middle of an update, an owner's lists may be by other states.
            let is_current = |it: &Ledger| it.schema.revision == entry.schema.revision;
            whole.ledgers.extend(part.ledgers.into_iter().filter(is_current));
            whole.kept_bytes.iter_mut().zip(part.kept_bytes).for_each(|(sum, more)| *sum += more);
            whole.intake = whole.intake.or(part.intake);
            whole.figures_unknown = whole.figures_unknown.or(part.figures_unknown);
            for (all, (pending, problem)) in whole.sinks.iter_mut().zip(part.sinks) {
                *all = (all.0 + pending, all.1.take().or(problem));
            }
        }
        if whole.intake.is_none() || whole.ledgers.len() != entry.partitions as usize {
            whole.figures_unknown = Some(FiguresUnknown::NoOwner);
        }
        Ok(whole)
    }
}
