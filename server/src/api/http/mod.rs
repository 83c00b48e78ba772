//! The HTTP API.

mod body;
mod events;
mod jobs;
mod keys;
mod reply;
mod request;
mod windows;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use body::Bodies;
use qstate_proto::{ApiError, ErrorCode};
use reply::{Failure, Reply};
use serde_json::json;
use tokio::net::TcpListener;

use crate::node::Node;
use crate::query;
use crate::text::Quoted;

struct Api {
    node: Arc<Node>,
    bodies: Bodies,
}

type Shared = State<Arc<Api>>;

/// Serves requests until `stop`, and then finishes those under way.
pub async fn serve(
    listener: TcpListener,
    node: Arc<Node>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let api = Api { bodies: Bodies::new(node.settings()), node };
    let routes = Router::new()
        .route("/healthz", get(async || reply::json(&json!({ "status": "ok" }))))
        .route("/readyz", get(ready))
        .route("/v1/jobs", get(jobs::list))
        .route("/v1/jobs/{job}", get(jobs::status).put(jobs::submit).delete(jobs::delete))
        .route("/v1/jobs/{job}/cancel", post(jobs::cancel))
        .route("/v1/jobs/{job}/rejects", get(jobs::rejects))
        .route("/v1/jobs/{job}/events", post(events::post))
        .route("/v1/jobs/{job}/states/{state}/keys/{*key}", get(keys::by_path))
        .route("/v1/jobs/{job}/states/{state}/value", get(keys::by_parameter))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(Arc::new(api));
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, routes).with_graceful_shutdown(stop).await
}

async fn ready(State(api): Shared) -> Reply {
    query::check_ready(&api.node)?;
    reply::json(&json!({ "status": "ready" }))
}

async fn no_route(uri: Uri) -> Failure {
    let message = format!("there is no route {}; the jobs are at /v1/jobs", Quoted(uri.path()));
    ApiError::new(ErrorCode::NotFound, message).into()
}

async fn wrong_method(method: Method, uri: Uri) -> impl IntoResponse {
    let message = format!("{} does not take {}", Quoted(uri.path()), Quoted(method.as_str()));
    (StatusCode::METHOD_NOT_ALLOWED, reply::bad_request(message))
}
