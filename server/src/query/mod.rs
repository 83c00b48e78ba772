//! All that can be asked of a node, free of any transport. The APIs are thin skins over this.

mod admin;
mod ingest;
mod json;
mod read;
mod status;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

pub use admin::{cancel, delete, submit};
pub use ingest::{Body, Ingest, Wait, ingest, request_hash};
pub use json::EntryJson;
use qstate_proto::{ApiError, ErrorCode};
pub use read::{Get, Target};
pub use status::{check_ready, rejects, report};

use crate::node::{Job, Runtime};

/// How long a request waits for a job that is starting, or for a position to be reached.
const READY_WAIT: Duration = Duration::from_secs(2);

fn runtime_of(job: &Job) -> Result<&Arc<Runtime>, ApiError> {
    job.runtime
        .as_ref()
        .map_err(|reason| not_ready(format!("job '{}' has failed: {reason}", job.name)))
}

fn not_ready(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::NotReady, message)
}

/// Runs work that may block, away from the threads that serve requests.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| Err(ApiError::new(ErrorCode::Internal, error.to_string())))
}
