//! Posting events. They go to the job's sequencer, on this node or on another.

mod forward;
mod here;
mod post;

pub use post::{Body, Ingest, Wait, request_hash};
use qstate_proto::report::IngestReport;
use qstate_proto::{ApiError, ErrorCode, JobId};

use crate::error::not_ready;
use crate::node::Node;
use crate::runtime::no_owner;
use crate::task::HOME;

/// A whole body is sent again for as long as that is safe. A stream can be read only once.
pub async fn ingest(
    node: &Node,
    job: JobId,
    ingest: Ingest,
    body: Body,
) -> Result<IngestReport, ApiError> {
    if !ingest.may_forward {
        return here::ingest(node, job, ingest, body).await;
    }
    let Body::Whole { bytes, max_bytes } = body else {
        return attempt(node, job, &ingest, body).await.map_err(|error| match error.code {
            ErrorCode::NotOwner => not_ready(error.message),
            _ => error,
        });
    };
    let peers = node.job_by_id(job)?.replicas()?.peers.clone();
    let body = || Body::Whole { bytes: bytes.clone(), max_bytes };
    peers.retry(|_| attempt(node, job, &ingest, body())).await
}

async fn attempt(
    node: &Node,
    job: JobId,
    ingest: &Ingest,
    body: Body,
) -> Result<IngestReport, ApiError> {
    let peers = node.job_by_id(job)?.replicas()?.peers.clone();
    let owner = peers.holders(job, HOME).and_then(|holders| holders.owner);
    let Some(address) = owner.filter(|owner| Some(&**owner) != peers.address()) else {
        return here::ingest(node, job, ingest.clone(), body).await;
    };
    let sent = forward::send(&*peers, &address, ingest.for_peer(job), body).await;
    sent.map_err(|error| match error.code {
        // With its key, whatever did arrive is not counted again.
        ErrorCode::Timeout if ingest.request.is_some() => no_owner(error.message),
        _ => error,
    })
}
