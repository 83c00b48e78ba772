//! The routes that show how jobs and the node are doing.

use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use qstate_proto::ApiError;
use qstate_proto::report::NodeReport;
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::http::reply::{self, Reply};
use crate::api::http::request::{JobPath, NoParameters};
use crate::api::http::{Shared, guard};
use crate::api::{Role, metrics};
use crate::query;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// `ok` or `ready`.
    status: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Nodes {
    nodes: Vec<NodeReport>,
}

pub async fn alive() -> Reply {
    reply::json(&Health { status: "ok" })
}

pub async fn ready(api: Shared, headers: HeaderMap) -> Reply {
    api.node.coordinator.check_ready().map_err(|detail| {
        match guard::check(&api, &headers, Role::Read) {
            Ok(grant) if grant.caller.has_all_jobs() => detail,
            _ => ApiError::new(detail.code, "not every job is ready"),
        }
    })?;
    reply::json(&Health { status: "ready" })
}

pub async fn back_pressure(api: Shared, job: JobPath, _: NoParameters) -> Reply {
    reply::json(&query::back_pressure(&api.node, &*api.node.job(&job)?).await?)
}

pub async fn job_stats(api: Shared, job: JobPath, _: NoParameters) -> Reply {
    reply::json(&query::job_stats(&api.node, &api.node.job(&job)?).await?.to_json())
}

pub async fn nodes(api: Shared, _: NoParameters) -> Reply {
    reply::json(&Nodes { nodes: query::nodes(&api.node) })
}

pub async fn node_stats(api: Shared, _: NoParameters) -> Reply {
    reply::json(&api.gate.node_stats(&api.node))
}

/// It refuses no parameter, since a scraper may be set up to send the same ones to all of its targets.
pub async fn metrics(api: Shared) -> Reply {
    let text = metrics::scrape(&api.node, &api.gate).await;
    let headers = [
        (header::CONTENT_TYPE, metrics::CONTENT_TYPE),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, text).into_response())
}
