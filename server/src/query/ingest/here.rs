//! Gives a post to the job's sequencer on this node, and waits for its answer.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use qstate_proto::report::IngestReport;
use qstate_proto::{ApiError, ErrorCode, Position};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::body::Body;
use super::push_of;
use crate::error::{bad_request, conflict, not_ready};
use crate::exec;
use crate::log::{Ended, Point};
use crate::meter::{Activity, Stages};
use crate::node::Node;
use crate::query::READY_WAIT;
use crate::router::{Blocked, Pushed, Taken, Upload};
use crate::runtime::{Job, Post, Sequencer, Wait};

/// How long a sender waits for a job that is behind, before it is told `overloaded`.
const ROOM_WAIT: Duration = Duration::from_secs(5);
/// How long it waits for what was written to be durable and applied.
const ANSWER_WAIT: Duration = Duration::from_secs(30);
/// How long it waits for an update of the job.
const UPDATE_WAIT: Duration = Duration::from_secs(120);

/// Makes an upload, on a thread that may block.
type Start = Box<dyn FnOnce() -> Result<Upload, ApiError> + Send>;

pub async fn ingest(node: &Node, post: Post, body: Body) -> Result<IngestReport, ApiError> {
    let push = push_of(node, &post, &body);
    let (is_live, has_key) = (push.live.is_some(), push.request.is_some());
    let Post { job, source, wait, decoded_by, .. } = post;
    let mut start: Start = Box::new(move || Upload::new(push, body.into_stream()?));
    let mut taken = Taken::default();
    loop {
        let job = node.job_by_id(job).map_err(|error| taken.explain(error))?;
        let (sequencer, turn, deadline) = take_turn(&job, source.as_deref(), is_live)
            .await
            .map_err(|error| taken.explain(error))?;
        decoded_by.iter().try_for_each(|plan| sequencer.replicas.decoding.check(*plan))?;
        let replaced = job.replaced.clone();
        drop(job);
        let routing = sequencer.clone();
        let routed = exec::blocking(move || {
            let (_turn, mut upload) = (turn, start()?);
            let pushed =
                routing.router.get().expect("it was waited for").push(&mut upload, deadline)?;
            Ok(pushed.ok_or_else(|| Box::new(upload)))
        });
        match routed.await? {
            Ok(pushed) => return answer(&sequencer, pushed, wait, has_key).await,
            // The job is being updated.
            Err(held) => (taken, start) = (held.taken(), Box::new(|| Ok(*held))),
        }
        // The post goes on with a successor on this node, unless the log has passed to another writer.
        let tail = sequencer.tail.clone();
        drop(sequencer);
        let successor = async {
            tokio::select! {
                biased;
                Ended::Lost = tail.broken() => Err(Blocked::Ended(Ended::Lost).into()),
                _ = replaced.wait() => Ok(()),
            }
        };
        let slow = ApiError::new(ErrorCode::Overloaded, "the job is still being updated");
        let waited = timeout(UPDATE_WAIT, successor).await.unwrap_or(Err(slow));
        waited.map_err(|error| taken.explain(error))?;
    }
}

/// Waits until the job can route one more post. Also returns the deadline for room in the log.
async fn take_turn(
    job: &Job,
    source: Option<&str>,
    is_live: bool,
) -> Result<(Arc<Sequencer>, OwnedSemaphorePermit, Instant), ApiError> {
    let sequencer = job.sequencer()?;
    let (name, source) =
        (&job.name, sequencer.replicas.plan.source_named(source).map_err(bad_request)?);
    if !source.source.takes_posts() {
        let kind = source.source.kind();
        return Err(conflict(match &*source.name {
            "" => format!("job '{name}' has a {kind} source, and takes no posted events"),
            own => format!("source '{own}' is a {kind} source, and takes no posted events"),
        }));
    }
    if let Some(failure) = sequencer.failure() {
        return Err(Blocked::Ended(Ended::Failed(failure)).into());
    }
    if job.is_cancelled() {
        return Err(Blocked::Cancelled.into());
    }
    let starting = |_| not_ready(format!("job '{name}' is replaying its log"));
    timeout(READY_WAIT, sequencer.router.wait()).await.map_err(starting)?;

    let deadline = Instant::now() + ROOM_WAIT;
    // A stream may be silent for long, so it must not use up the turns of whole bodies.
    let turns = if is_live { &sequencer.streams } else { &sequencer.pushes };
    let turn = timeout(ROOM_WAIT, as_sender(&sequencer, turns.clone().acquire_owned())).await;
    let Ok(Ok(turn)) = turn else {
        let message = "the job has as many uploads under way as it takes";
        let busy = ApiError::new(ErrorCode::Overloaded, message);
        return Err(if is_live { busy } else { Blocked::Behind.into() });
    };
    Ok((sequencer, turn, deadline))
}

async fn answer(
    sequencer: &Sequencer,
    pushed: Pushed,
    wait: Wait,
    has_key: bool,
) -> Result<IngestReport, ApiError> {
    let Pushed { stream, logged, answer, sequence, is_repeat } = pushed;
    if is_repeat && has_key {
        // Its receipt is from this node's replica, which also applies what a successor writes.
        sequencer.check_is_current()?;
    }
    // Only the frame that brings its changes to the last stage is a position that covers them.
    let reaches_a_stage = sequencer.replicas.plan.reaches_a_stage(stream);
    let reached = async {
        match wait {
            _ if reaches_a_stage => return sequencer.settled(sequence).await,
            Wait::Applied => sequencer.applied(sequence).await?,
            Wait::Durable => {
                sequencer.tail.wait_until(|log| log.durable >= sequence).await?;
                sequencer.acknowledged.fetch_max(sequence, SeqCst);
            }
        }
        Ok(sequence)
    };
    let advice = "the events may yet count, so retry only with the same idempotency key";
    let unsure = |code, why: &str| ApiError::new(code, format!("{why}; {advice}"));
    let reached = timeout(ANSWER_WAIT, as_sender(sequencer, reached)).await;
    let reached = reached.map_err(|_| unsure(ErrorCode::Timeout, "the job is slow"))?;
    let position = reached.map_err(|ended| {
        let code = match ended {
            // With its key, it can be sent to the next sequencer, which counts only what did not arrive.
            Ended::Lost if has_key => ErrorCode::NotOwner,
            Ended::Lost => ErrorCode::Timeout,
            _ => ErrorCode::Internal,
        };
        unsure(code, &ended.to_string())
    })?;

    let mut report = IngestReport::default();
    (report.accepted, report.filtered, report.rejected) =
        (logged.records - logged.filtered - logged.rejected, logged.filtered, logged.rejected);
    let is_applied = sequencer.tail.progress(|log| log.applied_by_all() >= sequence);
    (report.states, report.errors) = answer.finish(is_applied);
    report.position = Position::new(sequencer.replicas.incarnation, Point::after(position).0);
    Ok(report)
}

/// Senders are a job's source, which is blocked while one of them is kept waiting.
async fn as_sender<T>(sequencer: &Sequencer, wait: impl Future<Output = T>) -> T {
    let mut wait = pin!(wait);
    if let Ok(outcome) = timeout(Stages::GRACE, &mut wait).await {
        return outcome;
    }
    let _blocked = sequencer.tail.stages.source.begin(Activity::Blocked);
    wait.await
}
