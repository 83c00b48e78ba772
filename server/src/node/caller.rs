//! Whom a node is answering. Each request goes through a view of the node that has only its caller's jobs, so
//! that to the caller no other job exists.

use std::sync::Arc;

use glob::Pattern;
use qstate_proto::{ApiError, ErrorCode, JobId};

use super::Node;
use crate::job::Plan;
use crate::runtime::Job;
use crate::text::Quoted;

#[derive(Debug, Default, PartialEq)]
pub struct Caller {
    /// Its token's, if the node has tokens.
    pub name: Option<String>,
    /// `None` is every job.
    pub jobs: Option<Vec<Pattern>>,
}

impl Caller {
    pub fn has_all_jobs(&self) -> bool {
        self.jobs.is_none()
    }

    pub fn has_job(&self, name: &str) -> bool {
        self.jobs.as_ref().is_none_or(|jobs| jobs.iter().any(|it| it.matches(name)))
    }

    /// A job that looks another up could show all of it. The refusal is the same whether or not that exists.
    pub fn check_plan(&self, plan: &Plan) -> Result<(), ApiError> {
        let looked_up = plan.sources.iter().flat_map(|it| &it.lookups).flat_map(|it| &it.job);
        // An id could fit a pattern that its job's name does not.
        let is_own = |name: &&String| {
            self.has_all_jobs() || (self.has_job(name) && name.parse::<JobId>().is_err())
        };
        match looked_up.chain([&plan.name]).find(|name| !is_own(name)) {
            Some(name) => Err(ApiError::new(
                ErrorCode::Forbidden,
                format!("the token is not for a job called {}", Quoted(name)),
            )),
            None => Ok(()),
        }
    }
}

impl Node {
    pub fn seen_by(&self, caller: &Arc<Caller>) -> Arc<Self> {
        Arc::new(Self { shared: self.shared.clone(), caller: caller.clone() })
    }

    /// Oldest first.
    pub fn jobs(&self) -> Vec<Arc<Job>> {
        let mut jobs = self.runtime.jobs();
        jobs.retain(|job| self.caller.has_job(&job.name));
        jobs
    }

    /// Other nodes ask by id, and pass the error on to callers of their own. So it names no other job.
    pub fn job_by_id(&self, id: JobId) -> Result<Arc<Job>, ApiError> {
        let job = self.runtime.job_by_id(id)?;
        if self.caller.has_job(&job.name) {
            Ok(job)
        } else {
            Err(self.unknown_job(&id.to_string()))
        }
    }

    /// The job with this name or id.
    pub fn job(&self, name: &str) -> Result<Arc<Job>, ApiError> {
        self.runtime.job(name).ok().filter(|job| self.caller.has_job(&job.name)).ok_or_else(|| {
            let mut error = self.unknown_job(name);
            error.message += &match Vec::from_iter(self.jobs().iter().map(|it| it.name.clone())) {
                names if names.is_empty() => "; there are no jobs".to_owned(),
                names => format!("; the jobs are: {}", names.join(", ")),
            };
            error
        })
    }

    /// Logs a change that the caller has made to `job`.
    pub fn audit(&self, job: &str, action: &str) {
        tracing::info!(target: "qstate_server::audit", job, action, token = self.caller.name, "changed by a caller");
    }
}
