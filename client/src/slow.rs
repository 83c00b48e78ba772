//! The calls that take as long as a job's state is large.

use std::time::Duration;

use qstate_proto::report::JobReport;
use qstate_proto::wire::{Request, Response};
use qstate_proto::{Overrides, SubmitOptions};
use tokio::time::{sleep, timeout};

use crate::connection::{Connection, report};
use crate::retry::{Retry, timed_out};
use crate::{Error, QueryableStateClient};

impl QueryableStateClient {
    /// Creates the job that the text of a job file describes, updates it if it differs, or resumes it
    /// if it was cancelled. An update that would lose a state's data is a `conflict`.
    ///
    /// Paths in it are opened by the node, so they should be absolute. It may take any time, like
    /// [`savepoint`](Self::savepoint).
    pub async fn submit(&self, job_file: &str) -> Result<JobReport, Error> {
        self.submit_resetting(job_file, &[]).await
    }

    /// Like [`submit`](Self::submit), and erases the data of the states named in `reset`. That
    /// happens once, however often the client has to send the request.
    pub async fn submit_resetting(
        &self,
        job_file: &str,
        reset: &[&str],
    ) -> Result<JobReport, Error> {
        self.submit_with(job_file, resetting(reset)).await
    }

    /// Like [`submit`](Self::submit), with leave to do what would otherwise be a `conflict`.
    pub async fn submit_with(
        &self,
        job_file: &str,
        overrides: Overrides,
    ) -> Result<JobReport, Error> {
        report(self.ask_patiently(submission(job_file, overrides, None)).await?)
    }

    /// Copies a job to a `file://` or `s3://` URL that the node opens, and returns once the
    /// savepoint is whole. A place that already holds one is a `conflict`.
    ///
    /// It may take any time, as long as the node keeps answering. If the call is dropped, the node
    /// still finishes.
    pub async fn savepoint(&self, job: &str, url: &str) -> Result<(), Error> {
        let (job, url) = (job.to_owned(), url.to_owned());
        match self
            .ask_patiently(Request::Savepoint { job, url, idempotency_key: fresh_key() })
            .await?
        {
            Response::Done => Ok(()),
            _ => Err(Error::wrong_answer()),
        }
    }

    /// Creates the job that the text of a job file describes, with the state in the savepoint at
    /// `url`. The states named in `reset` start empty. A name that exists is a `conflict`.
    ///
    /// It may take any time, like [`savepoint`](Self::savepoint).
    pub async fn restore(
        &self,
        job_file: &str,
        url: &str,
        reset: &[&str],
    ) -> Result<JobReport, Error> {
        self.restore_with(job_file, url, resetting(reset)).await
    }

    /// Like [`restore`](Self::restore), with leave to do what would otherwise be a `conflict`.
    pub async fn restore_with(
        &self,
        job_file: &str,
        url: &str,
        overrides: Overrides,
    ) -> Result<JobReport, Error> {
        report(self.ask_patiently(submission(job_file, overrides, Some(url))).await?)
    }

    /// Gives attempts any time, and the call the client's timeout to get past its first failure.
    pub(crate) async fn ask_patiently(&self, request: Request) -> Result<Response, Error> {
        let mut retry = None;
        loop {
            let failure = match self.attempt(&request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            retry
                .get_or_insert_with(|| Retry::within(self.core.timeout))
                .pause_after(failure)
                .await?;
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Response, Error> {
        // On the shared connection, so long a silence would look like a dead node.
        let connection = self.core.nodes.reachable().await?.dial().await?;
        call_patiently(&connection, request, self.core.timeout).await
    }
}

/// Waits for as long as the node gives a sign of life within each `patience`.
pub(crate) async fn call_patiently(
    connection: &Connection,
    request: &Request,
    patience: Duration,
) -> Result<Response, Error> {
    tokio::select! {
        biased;
        answer = connection.call(request) => answer,
        silence = watch_for_silence(connection, patience) => Err(silence),
    }
}

/// A node that loses power closes no connection, so it is asked something now and then.
async fn watch_for_silence(connection: &Connection, patience: Duration) -> Error {
    loop {
        sleep(patience / 2).await;
        // Any answer will do, and a refusal is one.
        let probe = Request::Status { job: String::new() };
        if timeout(patience, connection.call(&probe)).await.is_err() {
            return timed_out(patience);
        }
    }
}

fn resetting(states: &[&str]) -> Overrides {
    states.iter().fold(Overrides::new(), |overrides, state| overrides.reset(*state))
}

/// The plainest request that says it all, so that nodes of every version understand the usual ones.
fn submission(job_file: &str, overrides: Overrides, from_savepoint: Option<&str>) -> Request {
    let (job_file, from_savepoint) = (job_file.to_owned(), from_savepoint.map(str::to_owned));
    let is_plain = overrides == Overrides::new() && from_savepoint.is_none();
    let idempotency_key = fresh_key().filter(|_| !is_plain);
    if !(overrides.keep.is_empty() && overrides.drop_output.is_empty()) {
        let options = SubmitOptions { overrides, from_savepoint, idempotency_key };
        return Request::SubmitWith { job_file, options: serde_json::json!(options).to_string() };
    }
    let reset = overrides.reset;
    match from_savepoint {
        Some(url) => Request::Restore { job_file, reset, url, idempotency_key },
        None => Request::Submit { job_file, reset, idempotency_key },
    }
}

/// It makes the client's own retries harmless.
fn fresh_key() -> Option<String> {
    Some(format!("{:032x}", fastrand::u128(..)))
}
