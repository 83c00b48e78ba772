//! The dashboard's files, which are built into the binary from `server/dashboard`.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use qstate_proto::{ApiError, ErrorCode};
use xxhash_rust::xxh3::xxh3_64;

use crate::api::http::reply::Reply;
use crate::api::http::request::Names;
use crate::text::Quoted;

/// The page may use its own origin's files and API, and nothing else. Trusted types make the browser
/// refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../../../dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "css/charts.css",
    "css/explorer.css",
    "css/layout.css",
    "css/parts.css",
    "css/pressure.css",
    "css/theme.css",
    "icon.svg",
    "lib/address.js",
    "lib/api.js",
    "lib/diagnosis.js",
    "lib/dom.js",
    "lib/feeds.js",
    "lib/fields.js",
    "lib/format.js",
    "lib/history.js",
    "lib/json.js",
    "lib/keys.js",
    "lib/losses.js",
    "lib/reads.js",
    "lib/storage.js",
    "lib/theme.js",
    "lib/watch.js",
    "main.js",
    "parts/backfills.js",
    "parts/basics.js",
    "parts/choosers.js",
    "parts/field-chooser.js",
    "parts/icons.js",
    "parts/line-chart.js",
    "parts/node-charts.js",
    "parts/pipeline.js",
    "parts/pressure.js",
    "parts/values.js",
    "parts/window-chart.js",
    "views/back-pressure.js",
    "views/checkpoints.js",
    "views/dataflow.js",
    "views/explorer.js",
    "views/job.js",
    "views/jobs.js",
    "views/key-elements.js",
    "views/key-list.js",
    "views/key-table.js",
    "views/key-windows.js",
    "views/key.js",
    "views/overview.js",
    "views/partitions.js",
    "views/rejects.js",
    "views/shell.js",
    "views/sign-in.js",
    "views/top.js",
];

pub async fn page(request: HeaderMap) -> Reply {
    answer("text/html; charset=utf-8", include_str!("../../../../dashboard/index.html"), &request)
}

pub async fn file(Names(name): Names<String>, request: HeaderMap) -> Reply {
    let Some((_, content)) = FILES.iter().find(|(known, _)| *known == name) else {
        let message = format!("the dashboard has no file {}; its page is at /", Quoted(&name));
        return Err(ApiError::new(ErrorCode::NotFound, message).into());
    };
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    answer(content_type, content, &request)
}

/// A browser asks each time whether its copy is current, so it never mixes two versions' modules.
fn answer(content_type: &str, content: &'static str, request: &HeaderMap) -> Reply {
    let tag = format!("\"{:016x}\"", xxh3_64(content.as_bytes()));
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::ETAG, &tag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    // The header may be a list, and a proxy that compresses marks the tag as weak.
    let held = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    Ok(if held.is_some_and(|tags| tags.contains(&tag)) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, content).into_response()
    })
}
