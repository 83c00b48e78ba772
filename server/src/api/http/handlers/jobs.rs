//! The routes that list and change jobs.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use qstate_proto::Overrides;
use qstate_proto::report::{JobReport, Reject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::http::Shared;
use crate::api::http::reply::{self, Reply, bad_request};
use crate::api::http::request::{Names, NoParameters, Parameters, idempotency_key};
use crate::query::{self, Submit};

#[derive(Serialize, JsonSchema)]
pub struct Jobs {
    #[schemars(with = "Vec<JobReport>")]
    jobs: Vec<serde_json::Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct Rejects {
    rejects: Vec<Reject>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Savepoint {
    /// A `file://` or `s3://` URL.
    url: String,
}

pub async fn list(api: Shared, _: NoParameters) -> Reply {
    let reports = query::statuses(&api.node).await;
    reply::json(&Jobs { jobs: reports.iter().map(JobReport::to_json).collect() })
}

pub async fn status(api: Shared, Names(job): Names<String>, _: NoParameters) -> Reply {
    reply::json(&query::status(&api.node, &*api.node.job(&job)?).await.to_json())
}

pub async fn rejects(api: Shared, Names(job): Names<String>, _: NoParameters) -> Reply {
    reply::json(&Rejects { rejects: query::rejects(&api.node, &*api.node.job(&job)?).await? })
}

pub async fn submit(
    api: Shared,
    Names(job): Names<String>,
    mut parameters: Parameters,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let job_file = api.read_body(body).await?;
    // Each parameter may be repeated, and may list several states.
    let overrides = Overrides::from_lists(["reset", "keep", "drop_output"].map(|name| {
        let lists: Vec<_> = std::iter::from_fn(|| parameters.text(name)).collect();
        lists.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }));
    let from_savepoint = parameters.text("from_savepoint");
    parameters.finish()?;
    let idempotency_key = idempotency_key(&headers).map(<[u8]>::to_vec);
    let submit = Submit { job: Some(job), job_file, overrides, from_savepoint, idempotency_key };
    let (report, is_new) = query::submit(&api.node, submit).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, reply::json(&report.to_json())?).into_response())
}

pub async fn savepoint(
    api: Shared,
    Names(job): Names<String>,
    _: NoParameters,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let body = api.read_body(body).await?;
    let Savepoint { url } = serde_json::from_slice(&body)
        .map_err(|_| bad_request(r#"the body must be like {"url": "file:///backups/monday"}"#))?;
    query::take_savepoint(&api.node, job, url.clone(), idempotency_key(&headers)).await?;
    reply::json(&Savepoint { url })
}

pub async fn cancel(api: Shared, Names(job): Names<String>, _: NoParameters) -> Reply {
    reply::json(&query::cancel(&api.node, &job).await?.to_json())
}

pub async fn delete(api: Shared, Names(job): Names<String>, _: NoParameters) -> Reply {
    query::delete(&api.node, &job).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
