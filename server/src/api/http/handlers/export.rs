//! The route that exports a state as a file.

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::stream;
use qstate_proto::{ApiError, ExportFormat};

use crate::api::http::Shared;
use crate::api::http::reply::{Reply, bad_request};
use crate::api::http::request::{Parameters, StatePath};
use crate::query::Export;

pub async fn export(api: Shared, path: StatePath, mut parameters: Parameters) -> Reply {
    let format = parameters.text("format");
    let format =
        format.map_or(Ok(ExportFormat::JsonLines), |it| it.parse()).map_err(bad_request)?;
    parameters.finish()?;
    let (job, state) = &*path;
    let mut export = Export::start(&api.node, api.node.job(job)?, state, format)?;
    let headers = [
        ("content-type", format.media_type().to_owned()),
        // The name is one of the job's states, and so has only letters, digits, '_' and '-'.
        ("content-disposition", format!("attachment; filename=\"{state}.{format}\"")),
        ("x-content-type-options", "nosniff".to_owned()),
        ("qstate-position", export.next().await?.position.to_string()),
    ];
    // An error breaks the body off, so that no client takes half a file for a whole one.
    let pieces = stream::try_unfold(export, async |mut export| {
        let piece = export.next().await?;
        Ok::<_, ApiError>((!piece.is_last).then_some((piece.bytes, export)))
    });
    Ok((headers, Body::from_stream(pieces)).into_response())
}
