//! What browsers expect of server-sent events.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;

const EVENT_STREAM: &str = "text/event-stream";
pub const HEADERS: [(&str, &str); 3] = [
    ("content-type", EVENT_STREAM),
    ("cache-control", "no-store"),
    // Without it, nginx holds events back until it has a buffer's worth.
    ("x-accel-buffering", "no"),
];

/// Whether the caller asks as a browser's `EventSource` does.
pub fn accepts_only_events(request: &HeaderMap) -> bool {
    request.get(header::ACCEPT).is_some_and(|accepted| accepted == EVENT_STREAM)
}

/// Turns a refusal that may pass into a stream of one `error` event. An `EventSource` gives up for good
/// on any status but 200, and connects again when a stream ends.
pub async fn invite_retry(response: Response) -> Response {
    use StatusCode as Status;
    let passing = [Status::TOO_MANY_REQUESTS, Status::SERVICE_UNAVAILABLE, Status::GATEWAY_TIMEOUT];
    if !passing.contains(&response.status()) {
        return response;
    }
    let (head, body) = response.into_parts();
    let refusal = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
    let event = [&b"event: error\ndata: "[..], refusal.trim_ascii_end(), b"\n\n"].concat();
    // The extensions have the error's code, by which it is counted.
    (head.extensions, HEADERS, event).into_response()
}
