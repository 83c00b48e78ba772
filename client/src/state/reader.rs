//! Keeping a state's route, and telling from a failure whether to look for a new one.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use qstate_proto::ErrorCode;
use qstate_proto::report::JobStatus;
use qstate_proto::wire::Remarks;
use tokio::time::{Instant, timeout_at};

use super::combine::Batches;
use crate::client::Core;
use crate::hedge::HEAD_START;
use crate::retry::Retry;
use crate::routes::{Route, StateName};
use crate::{Error, ErrorKind};

/// What all the views of a state share.
pub(super) struct Reader {
    pub core: Arc<Core>,
    pub name: StateName,
    pub batches: Batches,
    /// Spares each read a visit to the client's cache.
    last_route: Mutex<Option<Arc<Route>>>,
    /// As of the latest answer.
    job_status: Mutex<Option<JobStatus>>,
}

impl Reader {
    pub fn new(core: Arc<Core>, name: StateName) -> Self {
        let (batches, last_route, job_status) = Default::default();
        Self { core, name, batches, last_route, job_status }
    }

    pub fn note(&self, remarks: Remarks) {
        *self.job_status.lock() = remarks.job_status;
    }

    pub fn job_status(&self) -> Option<JobStatus> {
        *self.job_status.lock()
    }

    /// Repeats `attempt`, each time on the current route, until it works or the deadline passes.
    pub fn retrying<T, F>(
        &self,
        attempt: impl Fn(Arc<Route>) -> F,
    ) -> impl Future<Output = Result<T, Error>>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.go_on_retrying(Retry::within(self.core.timeout), attempt)
    }

    pub async fn go_on_retrying<T, F>(
        &self,
        mut retry: Retry,
        attempt: impl Fn(Arc<Route>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        // Every read's future is as large as this one, and is moved several times. So all that is
        // rare is boxed.
        loop {
            let route = match self.current_route() {
                Some(route) => Ok(route),
                None => Box::pin(timeout_at(retry.deadline, self.route()))
                    .await
                    .map_err(|_| retry.give_up())?,
            };
            let failure = match route {
                Ok(route) => {
                    let mut asked = pin!(attempt(Arc::clone(&route)));
                    let patience = match route.is_in_cluster() {
                        true => retry.deadline.min(Instant::now() + HEAD_START),
                        false => retry.deadline,
                    };
                    let outcome = match timeout_at(patience, &mut asked).await {
                        Ok(outcome) => outcome,
                        Err(_) => Box::pin(self.unless_moved(asked, &route, &retry)).await?,
                    };
                    match outcome {
                        Ok(done) => return Ok(done),
                        Err(failure) => judge(failure, &route),
                    }
                }
                Err(failure) => failure,
            };
            Box::pin(retry.pause_after(failure)).await?;
        }
    }

    /// Goes on waiting for an attempt that is slow. The outer error is the deadline's.
    async fn unless_moved<T>(
        &self,
        asked: impl Future<Output = Result<T, Error>> + Unpin,
        route: &Route,
        retry: &Retry,
    ) -> Result<Result<T, Error>, Error> {
        let outdated = pin!(route.outdated(&self.name, &self.core.nodes));
        match timeout_at(retry.deadline, select(asked, outdated)).await {
            Ok(Either::Left((outcome, _))) => Ok(outcome),
            Ok(Either::Right(_)) => {
                Ok(Err(Error::new(ErrorKind::Unreachable, "a partition has moved")))
            }
            Err(_) => {
                // An owner that died without a word looks like this.
                route.discard();
                Err(retry.give_up())
            }
        }
    }

    pub fn current_route(&self) -> Option<Arc<Route>> {
        self.last_route.lock().clone().filter(|route| route.is_current())
    }

    pub async fn route(&self) -> Result<Arc<Route>, Error> {
        if let Some(route) = self.current_route() {
            return Ok(route);
        }
        let route = self.core.routes.find(&self.name, &self.core.nodes).await?;
        *self.last_route.lock() = Some(Arc::clone(&route));
        Ok(route)
    }
}

/// Decides whether a read that failed on `route` is worth another attempt, and on which route.
pub(super) fn judge(failure: Error, route: &Route) -> Error {
    use ErrorCode::{NotOwner, Timeout, UnknownJob, UnknownState};
    match (failure.kind(), failure.code()) {
        // A job that was deleted and submitted again has a new id, so only a fresh lookup may say
        // that a job or state is unknown.
        (ErrorKind::Unreachable, _) | (_, Some(NotOwner | UnknownJob | UnknownState)) => {
            route.discard();
            failure.into_transient()
        }
        // The node has stopped waiting for a position, but the caller's deadline is what counts.
        (_, Some(Timeout)) => failure.into_transient(),
        _ => failure,
    }
}
