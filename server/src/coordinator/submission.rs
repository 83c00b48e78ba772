//! A request to create or update a job, and what it makes of the job's entry. All of this is pure.

use std::sync::Arc;

use qstate_proto::report::{SubmitAction, SubmitReport};
use qstate_proto::{ApiError, Overrides};

use crate::catalog::{JobEntry, StartedWith};
use crate::error::{conflict, not_ready};
use crate::job::{Definition, Plan, Revision, Schema, Successor};
use crate::time;

/// Who asks for a job.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Submitter {
    /// Whoever started the node.
    Operator,
    Network,
}

/// What becomes of each state as `old` becomes `next`.
pub fn report_on_states(action: SubmitAction, old: &Schema, next: &Schema) -> SubmitReport {
    let mut report = SubmitReport::from(action);
    report.backfilling.extend(next.shadows.0.iter().map(|it| it.state.clone()));
    let (old, next) = (old.without_shadows(), next.without_shadows());
    for state in next.states.iter().filter(|it| it.is_declared()) {
        match old.state(&state.name) {
            Some(was) if was.id == state.id => {}
            Some(_) => report.reset.push(state.name.clone()),
            None => report.added.push(state.name.clone()),
        }
    }
    let is_gone = |name: &String| next.state(name).is_none() && !report.backfilling.contains(name);
    report.removed = old
        .states
        .iter()
        .filter(|it| it.is_declared())
        .map(|it| it.name.clone())
        .filter(is_gone)
        .collect();
    report
}

#[derive(Clone)]
pub struct Submission {
    pub plan: Arc<Plan>,
    pub submitter: Submitter,
    pub overrides: Overrides,
    /// Tells a retry from a new request, so that it resets nothing twice.
    pub request: Option<u128>,
    /// A Rust job may replay a log that another version of it wrote.
    pub forces_replay: bool,
    /// `plan` is the job's own, as it was when the request came.
    pub only_resets: bool,
    /// It only puts the backfilled states in use, if the job's schema still has this revision.
    pub ends_backfill_of: Option<Revision>,
}

impl Submission {
    pub fn new(plan: Arc<Plan>, submitter: Submitter) -> Self {
        let overrides = Overrides::new();
        Self {
            plan,
            submitter,
            overrides,
            request: None,
            forces_replay: false,
            only_resets: false,
            ends_backfill_of: None,
        }
    }

    pub fn record_in(&self, entry: &mut JobEntry) {
        entry.remember(self.request);
        if self.submitter == Submitter::Operator {
            let (definition, reset) = (self.plan.definition.clone(), self.overrides.reset.clone());
            entry.started_with = Some(StartedWith { definition, reset });
        }
    }

    /// What the catalog is to hold in place of `old`.
    pub fn applied_to(&self, old: &JobEntry) -> Result<JobEntry, ApiError> {
        let (plan, mut next, mut overrides) = (&self.plan, old.clone(), self.overrides.clone());
        let (successor, reset) = (Successor { plan, of: &old.definition }, &mut overrides.reset);
        if self.request.is_some_and(|request| old.has_served(request)) {
            return Ok(next);
        }
        if let Some(revision) = self.ends_backfill_of {
            if revision == old.schema.revision
                && plan.definition == old.definition
                && !old.cancelled
            {
                next.schema = old.schema.gone_live(plan, time::now())?;
            }
            return Ok(next);
        }
        if self.only_resets && plan.definition != old.definition {
            return Err(not_ready("the job has just been updated, so nothing was reset"));
        }
        // A node is restarted with the same command, which must neither empty a state again nor
        // undo an update that has come over the network since.
        if let (Submitter::Operator, Some(before)) = (self.submitter, &old.started_with) {
            let was_reset = |name: &String| before.reset.contains(name);
            let is_file = matches!(plan.definition, Definition::File(_));
            if is_file && before.definition == plan.definition && reset.iter().all(was_reset) {
                self.record_in(&mut next);
                return Ok(next);
            }
            let lost = old.schema.states_lost_to(successor);
            reset.retain(|name| !was_reset(name) || lost.contains(name));
        }
        if plan.partitions != old.partitions {
            return Err(conflict(format!(
                "the job has {} partitions, not {}; to change that, restore it from a savepoint",
                old.partitions, plan.partitions
            )));
        }
        next.schema = old.schema.evolve(successor, &overrides, time::now())?;
        if plan.definition != old.definition {
            next.definition = plan.definition.clone();
            next.confined = self.submitter == Submitter::Network;
        }
        if self.submitter == Submitter::Operator || !next.runs_as(old) {
            self.record_in(&mut next);
        }
        Ok(next)
    }

    /// What it does to the job of `old`, which it makes that of `next`.
    pub fn report(&self, old: &JobEntry, next: &JobEntry) -> SubmitReport {
        // Only a request that made the job or changed it is remembered.
        let action = if self.request.is_some_and(|request| old.has_served(request)) {
            let made_it = old.schema.revision == 0 && old.requests.len() == 1;
            if made_it { SubmitAction::Created } else { SubmitAction::Updated }
        } else if next.runs_as(old) {
            SubmitAction::Unchanged
        } else if old.definition == next.definition && !self.overrides.reset.is_empty() {
            SubmitAction::Reset
        } else {
            SubmitAction::Updated
        };
        report_on_states(action, &old.schema, &next.schema)
    }
}
