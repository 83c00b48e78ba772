//! The jobs on a node's command line. All are brought up to date before any job reads an event.

use std::sync::Arc;

use qstate_proto::{ApiError, ErrorCode, JobId, Overrides};

use super::{Node, Submitted};
use crate::backoff::Backoff;
use crate::catalog::JobEntry;
use crate::coordinator::{Submission, Submitter};
use crate::error::bad_request;
use crate::job::Plan;
use crate::text::Quoted;

/// What the operator allows an update at start-up to do.
#[derive(Debug, Clone, Default)]
pub struct Consent {
    /// Each name is `STATE` or `JOB:STATE`.
    pub overrides: Overrides,
    pub forces_replay: bool,
}

type ListIn = fn(&mut Overrides) -> &mut Vec<String>;

/// Each flag, with the list that it fills.
const FLAGS: [(&str, ListIn); 3] = [
    ("--reset", |it| &mut it.reset),
    ("--keep", |it| &mut it.keep),
    ("--drop-output", |it| &mut it.drop_output),
];

impl Node {
    /// Makes the one job that [`Self::begin`] is to be given from a savepoint. Every start with the
    /// same URL is the same request, so only the first one does. It blocks.
    pub fn restore_first(
        &self,
        plans: &[Arc<Plan>],
        consent: &Consent,
        url: &str,
    ) -> Result<(), ApiError> {
        let [plan] = self.built_in.iter().chain(plans).collect::<Vec<_>>()[..] else {
            return Err(bad_request("--from-savepoint needs exactly one job to restore"));
        };
        let (own, mut overrides) = (format!("{}:", plan.name), consent.overrides.clone());
        for (_, list_in) in FLAGS {
            for given in list_in(&mut overrides) {
                *given = given.strip_prefix(&own).unwrap_or(given).to_owned();
            }
        }
        let submission = Submission {
            overrides,
            request: Some(xxhash_rust::xxh3::xxh3_128(url.as_bytes())),
            ..Submission::new(plan.clone(), Submitter::Operator)
        };
        self.restore(&submission, url).map(drop).map_err(|error| in_job(&plan.name, error))
    }

    /// Creates or updates the binary's own job and those of `plans`, and then lets events into every
    /// job. Returns the ids of the first two kinds.
    pub async fn begin(
        &self,
        plans: &[Arc<Plan>],
        consent: &Consent,
    ) -> Result<Vec<JobId>, ApiError> {
        let entries = Vec::from_iter(self.jobs().iter().map(|job| job.entry.clone()));
        let mut ids = Vec::new();
        for submission in submissions(&entries, self.built_in.iter().chain(plans), consent)? {
            let Plan { name, definition, .. } = &*submission.plan;
            let submitted = self.submit_when_ready(&submission).await;
            let Submitted { job, .. } = submitted.map_err(|error| in_job(name, error))?;
            if job.replicas().is_ok_and(|replicas| replicas.plan.definition != *definition) {
                let why = "it was updated over the network, and its file has not changed since";
                tracing::warn!(job = name, "the job differs from its file: {why}");
            }
            ids.push(job.id);
        }
        self.coordinator.begin();
        Ok(ids)
    }

    /// A node that starts together with the services that it needs has no caller who would try again.
    async fn submit_when_ready(&self, submission: &Submission) -> Result<Submitted, ApiError> {
        let (job, mut backoff) = (&submission.plan.name, Backoff::default());
        loop {
            match self.submit(submission).await {
                Err(error) if error.code == ErrorCode::NotReady => {
                    tracing::warn!(job, "waiting to submit the job: {}", error.message);
                }
                outcome => return outcome,
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }
}

/// A conflict is found here, so that it stops the node before any of its jobs is changed.
fn submissions<'p>(
    entries: &[JobEntry],
    plans: impl Iterator<Item = &'p Arc<Plan>>,
    consent: &Consent,
) -> Result<Vec<Submission>, ApiError> {
    let mut all: Vec<Submission> = Vec::new();
    for plan in plans {
        if all.iter().any(|earlier| earlier.plan.name == plan.name) {
            return Err(bad_request(format!("two of the jobs are called '{}'", plan.name)));
        }
        let submission = Submission::new(plan.clone(), Submitter::Operator);
        all.push(Submission { forces_replay: consent.forces_replay, ..submission });
    }
    let mut overrides = consent.overrides.clone();
    let given = FLAGS.into_iter().flat_map(|(flag, list_in)| {
        std::mem::take(list_in(&mut overrides)).into_iter().map(move |it| (flag, list_in, it))
    });
    for (flag, list_in, given) in given {
        let (job, state) = given.split_once(':').map_or((None, &*given), |it| (Some(it.0), it.1));
        let mut owners = all.iter_mut().filter(|Submission { plan, .. }| {
            job.is_none_or(|job| job == plan.name) && has_had(entries, plan, state)
        });
        let problem = match (owners.next(), owners.next()) {
            (Some(owner), None) => {
                list_in(&mut owner.overrides).push(state.to_owned());
                continue;
            }
            (None, _) => "no job on the command line has that state",
            (Some(_), Some(_)) => "several jobs have that state, so write JOB:STATE",
        };
        return Err(bad_request(format!("{flag} {}: {problem}", Quoted(&given))));
    }
    for submission in &all {
        if let Some(old) = entries.iter().find(|it| it.name == submission.plan.name) {
            submission.applied_to(old).map_err(|error| in_job(&old.name, error))?;
        }
    }
    Ok(all)
}

/// A state that an earlier start removed still counts, for as long as the same flag is given.
fn has_had(entries: &[JobEntry], plan: &Plan, state: &str) -> bool {
    plan.states.iter().any(|known| known.name == state)
        || entries.iter().find(|it| it.name == plan.name).is_some_and(|entry| {
            let mut reset = entry.started_with.iter().flat_map(|before| &before.reset);
            entry.schema.state(state).is_some() || reset.any(|name| name == state)
        })
}

fn in_job(job: &str, error: ApiError) -> ApiError {
    ApiError::new(error.code, format!("job '{job}': {error}"))
}
