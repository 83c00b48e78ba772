//! The route that takes events.

use std::collections::BTreeMap;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use itertools::Itertools;
use qstate_proto::report::IngestReport;
use qstate_proto::{ApiError, ErrorCode};
use schemars::JsonSchema;
use serde::Serialize;

use super::get::ResultJson;
use crate::api::Role;
use crate::api::gate::{Room, SMALL_BYTES};
use crate::api::http::body::Input;
use crate::api::http::reply::{self, Failure, Reply, bad_request};
use crate::api::http::request::{JobPath, Parameters, idempotency_key};
use crate::api::http::{Shared, guard};
use crate::api::parameters::Common;
use crate::exec;
use crate::format::Format;
use crate::query::{self, Found, Target};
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
    let source = parameters.text("source");
    let states = Vec::from_iter(parameters.texts("read").into_iter().unique());
    if states.is_empty() {
        parameters.clone().finish_without_reads()?;
    } else {
        guard::check(&api, &headers, Role::Read)?;
    }
    let (name, format) = ("http".to_owned(), declared_format(&headers));
    let request = idempotency_key(&headers).map(|key| query::request_hash(key, format, &body));
    let wait = wait.unwrap_or(Wait::Applied);
    check_encoding(&headers, &body)?;
    let job = api.node.job(&job)?;
    let post = Post {
        job: job.id,
        source,
        name,
        format,
        request,
        wait,
        decoded_by: None,
        may_forward: true,
    };
    let (mut reads, mut spans) = (Vec::new(), Vec::new());
    for state in &states {
        let target = Target::new(&job, state)?;
        let common = Common::shared(parameters.clone(), &target)?;
        reads.push((target, common.options));
        spans = common.spans;
    }
    drop(job);
    let (report, mut found) = query::ingest_and_read(&api.node, post, body, reads).await?;
    if report.rejected == 0 || report.accepted + report.filtered > 0 {
        let bytes = found.iter().flatten().flatten().map(Found::weight_bytes).sum();
        // The event has counted, so only its reads can be refused.
        let room = api.gate.room_for_answer(bytes).unwrap_or_else(|refusal| {
            found.fill_with(|| Err(refusal.clone()));
            Room::default()
        });
        let write = move || {
            let found = Vec::from_iter(found.into_iter().map(Result::transpose));
            let shown = found.iter().map(|it| {
                it.as_ref().map_or(ResultJson::Entry(None), |it| ResultJson::new(it, &spans))
            });
            reply::json(&Posted { report, entries: states.iter().zip(shown).collect() })
        };
        if bytes <= SMALL_BYTES {
            return write();
        }
        return guard::holding(room, exec::unblock(write).await??).await;
    }
    let first = report.errors.first().map(|it| format!("; line {}: {}", it.line, it.reason));
    let message = format!("every record was rejected{}", first.unwrap_or_default());
    let error = ApiError::new(ErrorCode::BadRequest, message);
    let body = reply::json(&AllRejected { error, report })?;
    Ok((StatusCode::BAD_REQUEST, Extension(ErrorCode::BadRequest), body).into_response())
}

#[derive(Serialize, JsonSchema)]
pub struct Posted<'a> {
    #[serde(flatten)]
    report: IngestReport,
    /// For each state that `read` names: the entry of the event's key, once the event is applied.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    entries: BTreeMap<&'a String, ResultJson<'a>>,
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
        "avro/binary" => Some(Format::Avro),
        other if other.ends_with("avro") => Some(Format::Avro),
        other if other.ends_with("protobuf") => Some(Format::Protobuf),
        other if other.ends_with("parquet") => Some(Format::Parquet),
        other if other.ends_with("json") || other.ends_with("jsonl") => Some(Format::Json),
        _ => None,
    }
}
