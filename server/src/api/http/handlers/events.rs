//! The route that takes events.

use axum::Extension;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use qstate_proto::report::IngestReport;
use qstate_proto::{ApiError, ErrorCode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::http::Shared;
use crate::api::http::body::Input;
use crate::api::http::reply::{self, Failure, Reply, bad_request};
use crate::api::http::request::{JobPath, Parameters, idempotency_key};
use crate::format::Format;
use crate::query;
use crate::runtime::{Post, Wait};
use crate::source::compression;
use crate::text::Quoted;

pub async fn post(api: Shared, job: JobPath, mut parameters: Parameters, input: Input) -> Reply {
    let Input { headers, body } = input;
    let wait = parameters.parsed("wait", |wait| match wait {
        "durable" => Ok(Wait::Durable),
        "applied" => Ok(Wait::Applied),
        _ => Err("expected durable or applied"),
    })?;
    parameters.finish()?;
    let (name, format) = ("http".to_owned(), declared_format(&headers));
    let request = idempotency_key(&headers).map(|key| query::request_hash(key, format, &body));
    let wait = wait.unwrap_or(Wait::Applied);
    check_encoding(&headers, &body)?;
    let max_bytes = Some(api.node.settings().max_request_bytes);
    let body = query::Body::Whole { bytes: body, max_bytes };
    let job = api.node.job(&job)?.id;
    let post = Post { job, name, format, request, wait, may_forward: true };
    let report = query::ingest(&api.node, post, body).await?;
    if report.rejected == 0 || report.accepted + report.filtered > 0 {
        return reply::json(&report);
    }
    let first = report.errors.first().map(|it| format!("; line {}: {}", it.line, it.reason));
    let message = format!("every record was rejected{}", first.unwrap_or_default());
    let error = ApiError::new(ErrorCode::BadRequest, message);
    let body = reply::json(&AllRejected { error, report })?;
    Ok((StatusCode::BAD_REQUEST, Extension(ErrorCode::BadRequest), body).into_response())
}

/// Both an error and a report, for callers that look for either.
#[derive(Serialize, JsonSchema)]
pub struct AllRejected {
    error: ApiError,
    #[serde(flatten)]
    report: IngestReport,
}

/// Compression is known by a body's own bytes, so the header only has to agree with them.
fn check_encoding(headers: &HeaderMap, body: &[u8]) -> Result<(), Failure> {
    let Some(encoding) = headers.get(header::CONTENT_ENCODING) else { return Ok(()) };
    let encoding = String::from_utf8_lossy(encoding.as_bytes()).to_lowercase();
    let problem = match encoding.as_str() {
        "identity" => return Ok(()),
        "gzip" | "x-gzip" | "zstd" if compression::is_compressed(body) => return Ok(()),
        "gzip" | "x-gzip" | "zstd" => {
            format!("the body is not {encoding}, as its Content-Encoding says")
        }
        other => format!("Content-Encoding {} is not supported; use gzip or zstd", Quoted(other)),
    };
    Err(bad_request(problem))
}

/// Tools send form and plain-text types by default, whatever the body is, so those tell nothing.
fn declared_format(headers: &HeaderMap) -> Option<Format> {
    let content_type = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.to_ascii_lowercase();
    match content_type.split(';').next()?.trim() {
        "text/csv" | "application/csv" | "text/tab-separated-values" => Some(Format::Csv),
        other if other.ends_with("json") || other.ends_with("jsonl") => Some(Format::Json),
        _ => None,
    }
}
