//! Answers, and errors as answers: in JSON, or as the server-sent events that a browser expects.

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use qstate_proto::{ApiError, ErrorCode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::error::internal;

/// A larger answer is written on a thread that serves no other request.
pub const MAX_QUICK_BYTES: usize = 256 << 10;

const EVENT_STREAM: &str = "text/event-stream";
pub const EVENT_HEADERS: [(&str, &str); 3] = [
    ("content-type", EVENT_STREAM),
    ("cache-control", "no-store"),
    // Without it, nginx holds events back until it has a buffer's worth.
    ("x-accel-buffering", "no"),
];

pub type Reply = Result<Response, Failure>;

/// The body of an error.
#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    pub error: ApiError,
}

#[derive(derive_more::From)]
pub struct Failure(pub ApiError);

pub fn bad_request(message: impl Into<String>) -> Failure {
    Failure(ApiError::new(ErrorCode::BadRequest, message))
}

pub fn json(value: &impl Serialize) -> Reply {
    json_of_size(value, 0)
}

/// For a value of about `bytes`. A large one would be copied again and again as its buffer grew.
pub fn json_of_size(value: &impl Serialize, bytes: usize) -> Reply {
    let mut json = Vec::with_capacity(bytes + bytes / 8 + 256);
    serde_json::to_writer(&mut json, value).map_err(internal)?;
    Ok(json_text(json))
}

/// An answer of JSON that is already written.
fn json_text(mut json: Vec<u8>) -> Response {
    json.push(b'\n');
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ];
    (headers, json).into_response()
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        use ErrorCode as Code;
        let status = match self.0.code {
            Code::UnknownJob | Code::UnknownState | Code::UnknownKey | Code::NotFound => {
                StatusCode::NOT_FOUND
            }
            Code::BadRequest => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::Conflict => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Code::NotReady | Code::NotOwner => StatusCode::SERVICE_UNAVAILABLE,
            Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let (code, body) = (self.0.code, json!(Refusal { error: self.0 }));
        let mut response = (status, json_text(body.to_string().into())).into_response();
        // For the count of errors.
        response.extensions_mut().insert(code);
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Bearer realm="qstate""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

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
    (head.extensions, EVENT_HEADERS, event).into_response()
}
