//! The routes that list and change jobs.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use qstate_proto::Overrides;
use qstate_proto::report::{JobReport, Reject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::http::Shared;
use crate::api::http::body::Input;
use crate::api::http::reply::{self, Reply, bad_request};
use crate::api::http::request::{JobPath, NoParameters, Parameters, idempotency_key};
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

pub async fn status(api: Shared, job: JobPath, _: NoParameters) -> Reply {
    reply::json(&query::status(&api.node, &*api.node.job(&job)?).await.to_json())
}

pub async fn rejects(api: Shared, job: JobPath, _: NoParameters) -> Reply {
    reply::json(&Rejects { rejects: query::rejects(&api.node, &*api.node.job(&job)?).await? })
}

pub async fn submit(api: Shared, job: JobPath, mut parameters: Parameters, input: Input) -> Reply {
    let (job, job_file) = (Some(job.0), input.body);
    // Each parameter may be repeated, and may list several states.
    let overrides = Overrides::from_lists(["reset", "keep", "drop_output"].map(|name| {
        parameters.texts(name).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }));
    let from_savepoint = parameters.text("from_savepoint");
    parameters.finish()?;
    let idempotency_key = idempotency_key(&input.headers).map(<[u8]>::to_vec);
    let submit = Submit { job, job_file, overrides, from_savepoint, idempotency_key };
    let (report, is_new) = query::submit(&api.node, submit).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, reply::json(&report.to_json())?).into_response())
}

pub async fn savepoint(api: Shared, job: JobPath, _: NoParameters, input: Input) -> Reply {
    let Savepoint { url } = serde_json::from_slice(&input.body)
        .map_err(|_| bad_request(r#"the body must be like {"url": "file:///backups/monday"}"#))?;
    query::take_savepoint(&api.node, job.0, url.clone(), idempotency_key(&input.headers)).await?;
    reply::json(&Savepoint { url })
}

pub async fn cancel(api: Shared, job: JobPath, _: NoParameters) -> Reply {
    reply::json(&query::cancel(&api.node, &job).await?.to_json())
}

pub async fn delete(api: Shared, job: JobPath, _: NoParameters) -> Reply {
    query::delete(&api.node, &job).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
