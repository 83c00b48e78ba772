//! Making, changing, stopping and erasing jobs, and taking savepoints. Each goes on to its end if its
//! caller hangs up.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use qstate_proto::report::{FiguresUnknown, JobReport, JobStatus, SubmitAction};
use qstate_proto::{ApiError, Overrides};
use tokio::time::{Instant, sleep, timeout};

use super::READY_WAIT;
use super::ingest::request_hash;
use super::report::status;
use crate::coordinator::{Submission, Submitter};
use crate::error::bad_request;
use crate::exec;
use crate::job::{JobFile, Plan};
use crate::log::Progress;
use crate::node::{Node, Submitted};
use crate::runtime::Job;
use crate::text::Quoted;

/// How long a job that is new or changed gets to find its owners, and its place in its source.
const START_WAIT: Duration = Duration::from_secs(5);

/// A request to create, update or resume a job.
pub struct Submit {
    /// The name or id of the job that the file must be for.
    pub job: Option<String>,
    /// With a `job`, an empty one stands for the job as it is.
    pub job_file: Bytes,
    pub overrides: Overrides,
    /// The URL of a savepoint to create the job from.
    pub from_savepoint: Option<String>,
    /// A retry with the same key changes nothing more.
    pub idempotency_key: Option<Vec<u8>>,
}

impl Submit {
    /// `None` if there is nothing to do but resume the job. It blocks.
    fn plan(&self, node: &Node) -> Result<Option<Arc<Plan>>, ApiError> {
        if let Some(job) = self.job.as_ref().filter(|_| self.job_file.is_empty()) {
            let (job, resets) = (node.job(job)?, !self.overrides.reset.is_empty());
            return resets.then(|| Ok(job.replicas()?.plan.clone())).transpose();
        }
        let guard = |path: &Path| node.settings().access.check_path(path);
        let file = JobFile::from_bytes(&self.job_file).map(|file| file.with_schema(&guard));
        let plan = file.and_then(|file| node.check_job_file(&file)).map_err(bad_request)?;
        node.caller.check_plan(&plan)?;
        let name_of =
            |job: &String| node.job(job).map_or_else(|_| job.clone(), |job| job.name.clone());
        if let Some(name) = self.job.as_ref().map(name_of).filter(|name| *name != plan.name) {
            let message = format!("the job file is for '{}', not {}", plan.name, Quoted(&name));
            return Err(bad_request(message));
        }
        Ok(Some(Arc::new(plan)))
    }
}

/// Also says whether this attempt made the job.
pub async fn submit(node: &Arc<Node>, mut submit: Submit) -> Result<(JobReport, bool), ApiError> {
    let own = node.clone();
    let change = exec::spawn(async move {
        let submitted = match submit.from_savepoint.take() {
            Some(url) => restore(&own, submit, url).await?,
            None => submit_or_resume(own.clone(), submit).await?,
        };
        if submitted.report.action != SubmitAction::Unchanged {
            own.audit(&submitted.job.name, &submitted.report.action.to_string());
        }
        Ok(submitted)
    });
    let Submitted { job, is_new, report: submitted } = change.await?;
    let mut report = settled_report(node, &job, Progress::all_are_serving).await;
    report.submitted = Some(submitted);
    Ok((report, is_new))
}

async fn submit_or_resume(node: Arc<Node>, submit: Submit) -> Result<Submitted, ApiError> {
    let checking = node.clone();
    let (plan, submit) = exec::blocking(move || Ok((submit.plan(&checking)?, submit))).await?;
    let Some(plan) = plan else {
        let (job, report) =
            (node.job(&submit.job.unwrap_or_default())?, SubmitAction::Unchanged.into());
        return resume(&node, Submitted { job, is_new: false, report }).await;
    };
    let asked = [submit.overrides.reset.join(",").as_bytes(), b"\n", &submit.job_file].concat();
    let submission = Submission {
        overrides: submit.overrides,
        request: submit.idempotency_key.map(|key| request_hash(&key, None, &asked)),
        only_resets: submit.job_file.is_empty(),
        ..Submission::new(plan, Submitter::Network)
    };
    let submitted = node.submit(&submission).await?;
    if submitted.is_new { Ok(submitted) } else { resume(&node, submitted).await }
}

async fn resume(node: &Node, submitted: Submitted) -> Result<Submitted, ApiError> {
    let Submitted { job, is_new, mut report } = submitted;
    if report.action == SubmitAction::Unchanged && (job.is_cancelled() || job.failure().is_some()) {
        report.action = SubmitAction::Resumed;
    }
    // A failed job cannot be opened again while it is held.
    let id = job.id;
    drop(job);
    node.coordinator.resume(id).await?;
    Ok(Submitted { job: node.job_by_id(id)?, is_new, report })
}

pub async fn cancel(node: &Arc<Node>, job: &str) -> Result<JobReport, ApiError> {
    let (own, (id, name)) = (node.clone(), node.job(job).map(|it| (it.id, it.name.clone()))?);
    exec::spawn(
        async move { own.coordinator.cancel(id).await.map(|()| own.audit(&name, "cancelled")) },
    )
    .await?;
    Ok(settled_report(node, &*node.job_by_id(id)?, |log| log.applied_by_all() >= log.appended)
        .await)
}

pub async fn delete(node: &Arc<Node>, job: &str) -> Result<(), ApiError> {
    let (own, (id, name)) = (node.clone(), node.job(job).map(|it| (it.id, it.name.clone()))?);
    exec::spawn(
        async move { own.coordinator.delete(id).await.map(|()| own.audit(&name, "deleted")) },
    )
    .await
}

/// A report that has had a moment to show the effect of the change.
async fn settled_report(node: &Node, job: &Job, has_settled: fn(&Progress) -> bool) -> JobReport {
    wait_briefly(job, has_settled).await;
    let deadline = Instant::now() + START_WAIT;
    loop {
        let report = status(node, job).await;
        let is_replaying = report.figures_unknown == Some(FiguresUnknown::Replaying);
        if report.status != JobStatus::Starting || is_replaying || Instant::now() >= deadline {
            return report;
        }
        sleep(Duration::from_millis(25)).await;
    }
}

/// Waits a little for the job's log to come so far, if its sequencer is on this node.
fn wait_briefly(job: &Job, is_met: fn(&Progress) -> bool) -> impl Future<Output = ()> + use<> {
    let tail = job.sequencer().map(|sequencer| sequencer.tail.clone());
    async move {
        if let Ok(tail) = tail {
            let _ = timeout(READY_WAIT, tail.wait_until(is_met)).await;
        }
    }
}

/// Returns once the savepoint is whole.
pub async fn take_savepoint(
    node: &Arc<Node>,
    job: String,
    url: String,
    idempotency_key: Option<&[u8]>,
) -> Result<(), ApiError> {
    let replayed = wait_briefly(&*node.job(&job)?, Progress::all_have_replayed);
    replayed.await;
    let request = idempotency_key.map(|key| request(key, &url, job.as_bytes()));
    run_transfer(node, move |node| node.take_savepoint(&job, &url, request)).await
}

/// Creates the job that `submit` describes from the savepoint at `url`.
async fn restore(node: &Arc<Node>, submit: Submit, url: String) -> Result<Submitted, ApiError> {
    let no_file = || bad_request("restoring needs the job file");
    if submit.job_file.is_empty() {
        return Err(no_file());
    }
    run_transfer(node, move |node| {
        let plan = submit.plan(node)?.ok_or_else(no_file)?;
        let Submit { job_file, overrides, idempotency_key, .. } = submit;
        let request = idempotency_key.map(|key| request(&key, &url, &job_file));
        let submission = Submission::new(plan, Submitter::Network);
        node.restore(&Submission { overrides, request, ..submission }, &url)
    })
    .await
}

/// What a retry has in common with the first attempt.
fn request(idempotency_key: &[u8], url: &str, job: &[u8]) -> u128 {
    request_hash(idempotency_key, None, &[url.as_bytes(), b"\n", job].concat())
}

/// Runs `work` on a thread that may block, once it is its turn among the node's transfers.
async fn run_transfer<T: Send + 'static>(
    node: &Arc<Node>,
    work: impl FnOnce(&Node) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let (turn, node) = (node.transfers.wait_for_turn().await, node.clone());
    exec::blocking(move || {
        let _turn = turn;
        work(&node)
    })
    .await
}
