//! Making, stopping and erasing jobs.

use std::sync::Arc;

use bytes::Bytes;
use qstate_proto::report::JobReport;
use qstate_proto::{ApiError, ErrorCode};

use super::{READY_WAIT, blocking, report};
use crate::job::JobFile;
use crate::node::{Job, Node, Submitted, Submitter};
use crate::text::Quoted;

/// Creates or resumes the job in `job_file`, which must be `name` if that is given. With a name and
/// no file, it resumes that job.
pub async fn submit(
    node: &Arc<Node>,
    name: Option<String>,
    job_file: Bytes,
) -> Result<(JobReport, Submitted), ApiError> {
    let node = node.clone();
    let (job, submitted) = blocking(move || {
        let bad = |message: String| ApiError::new(ErrorCode::BadRequest, message);
        let existing = name.as_ref().and_then(|name| Some(node.job(name).ok()?.id));
        if let Some(name) = name.as_ref().filter(|_| job_file.is_empty()) {
            let id = node.job(name)?.id;
            return Ok((node.resume(id)?, Submitted::Existing));
        }
        let plan = JobFile::from_bytes(&job_file).and_then(|file| file.check());
        let plan = Arc::new(plan.map_err(|problems| bad(problems.to_string()))?);
        let name = existing.and_then(|id| Some(node.job_by_id(id).ok()?.name.clone())).or(name);
        if let Some(name) = name.filter(|name| *name != plan.name) {
            return Err(bad(format!("the job file is for '{}', not {}", plan.name, Quoted(&name))));
        }
        let (id, submitted) =
            node.submit(&plan, Submitter::Network).map(|(job, submitted)| (job.id, submitted))?;
        Ok((
            if submitted == Submitted::Existing { node.resume(id)? } else { node.job_by_id(id)? },
            submitted,
        ))
    })
    .await?;
    Ok((settled_report(&job, |log| log.all_are_serving()).await, submitted))
}

pub async fn cancel(node: &Arc<Node>, job: &str) -> Result<JobReport, ApiError> {
    let (node, id) = (node.clone(), node.job(job)?.id);
    let job = blocking(move || node.cancel(id)).await?;
    Ok(settled_report(&job, |log| log.applied_by_all() >= log.appended).await)
}

pub async fn delete(node: &Arc<Node>, job: &str) -> Result<(), ApiError> {
    let (node, id) = (node.clone(), node.job(job)?.id);
    blocking(move || node.delete(id)).await
}

/// A report that has had a moment to show the effect of the change.
async fn settled_report(
    job: &Job,
    has_settled: impl Fn(&crate::log::Progress) -> bool,
) -> JobReport {
    if let Ok(runtime) = &job.runtime {
        let _ = tokio::time::timeout(READY_WAIT, runtime.log.tail.wait_until(has_settled)).await;
    }
    report(job)
}
