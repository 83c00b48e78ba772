//! Answers what another node asks.

use std::sync::Arc;

use qstate_proto::ApiError;
use qstate_proto::wire::Response;

use super::erase::erase_here;
use super::ingest::{Body, ingest};
use super::report::{Survey, stages_here, usage_here};
use crate::error::internal;
use crate::exec;
use crate::node::Node;
use crate::runtime::{Call, Fetcher};

/// A post must be of one chunk.
pub async fn answer_peer(node: Arc<Node>, call: Call) -> Result<Response, ApiError> {
    match call {
        Call::Post(post, chunk) => {
            let body = Body::Whole { bytes: chunk.bytes, max_bytes: None };
            as_report(&ingest(&node, post, body).await?)
        }
        Call::Survey { job, with_rejects } => {
            Ok(Call::answer(&Survey::here(&node, &*node.job_by_id(job)?, with_rejects)?))
        }
        Call::Stages { job } => as_report(&stages_here(&*node.job_by_id(job)?)?),
        Call::Usage { job } => {
            as_report(&exec::blocking(move || usage_here(&*node.job_by_id(job)?)).await?)
        }
        Call::Erase(erase) => Ok(Call::answer(&erase_here(node, erase).await?)),
        Call::Fetch { job, asks } => {
            exec::blocking(move || {
                Ok(Call::answer(&Fetcher::answer(node.job_by_id(job)?.replicas()?, &asks)?))
            })
            .await
        }
        Call::Lookups { job, state, asker } => {
            let sequencer = node.job_by_id(job)?.sequencer()?;
            Ok(Call::answer(&sequencer.wait_for_lookups(&state, asker).await?))
        }
        Call::Share { job, plan, of, share } => {
            let replicas = node.job_by_id(job)?.replicas()?.clone();
            replicas.decoding.check(plan)?;
            let rights = (replicas.created_at, replicas.access.clone());
            Ok(Call::answer(&replicas.decoding.steps(of, share, rights).await?))
        }
        Call::EndShare { job, of } => {
            Ok(Call::answer(&node.job_by_id(job)?.replicas()?.decoding.end(of)))
        }
        Call::Earlier { job, plan, stream, request } => {
            let sequencer = node.job_by_id(job)?.sequencer()?;
            sequencer.replicas.decoding.check(plan)?;
            exec::unblock(move || {
                Call::answer(&sequencer.router.get().and_then(|it| it.earlier(stream, request)))
            })
            .await
        }
        Call::Ping => Ok(Call::answer(&())),
        Call::Coordinator(call) => node.coordinator.answer(&call).await,
    }
}

/// Reports travel as JSON, so that they can gain fields.
pub fn as_report(report: &impl serde::Serialize) -> Result<Response, ApiError> {
    serde_json::to_string(report).map(Response::Report).map_err(internal)
}
