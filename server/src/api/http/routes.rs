//! Every route, with the role that it needs and its part of the OpenAPI document.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use qstate_proto::{ApiError, ErrorCode};
use serde_json::Value;

use super::handlers::{dashboard, events, export, get, jobs, keys, monitor, reads, watch};
use super::openapi::{self, Operation, operations as doc};
use super::reply::{self, Failure, Reply};
use super::{Api, guard};
use crate::api::Role::{self, Admin, Anyone, Read, Write};
use crate::api::timings::Kind;
use crate::text::Quoted;

const GET: Method = Method::GET;
const POST: Method = Method::POST;
const PUT: Method = Method::PUT;
const DELETE: Method = Method::DELETE;

/// A route for `Anyone` is open to every caller and web page, so it must tell nothing of the jobs.
/// The test of roles reads this table, and fails until it has a row for each route.
fn table() -> Vec<Route> {
    vec![
        route(GET, "/", Anyone, dashboard::page, doc::page),
        route(GET, "/dashboard/{*file}", Anyone, dashboard::file, doc::file),
        route(GET, "/healthz", Anyone, monitor::alive, doc::alive),
        route(GET, "/readyz", Anyone, monitor::ready, doc::ready),
        route(GET, "/openapi.json", Read, document, doc::document),
        route(GET, "/metrics", Read, monitor::metrics, doc::metrics),
        route(GET, "/v1/stats", Read, monitor::node_stats, doc::node_stats),
        route(GET, "/v1/nodes", Read, monitor::nodes, doc::nodes),
        route(POST, "/v1/get", Read, get::all, doc::get_all),
        route(GET, "/v1/jobs", Read, jobs::list, doc::list),
        route(GET, "/v1/jobs/{job}", Read, jobs::status, doc::status),
        route(PUT, "/v1/jobs/{job}", Admin, jobs::submit, doc::submit),
        route(DELETE, "/v1/jobs/{job}", Admin, jobs::delete, doc::delete),
        route(POST, "/v1/jobs/{job}/cancel", Admin, jobs::cancel, doc::cancel),
        route(POST, "/v1/jobs/{job}/savepoints", Admin, jobs::savepoint, doc::savepoint),
        route(GET, "/v1/jobs/{job}/rejects", Read, jobs::rejects, doc::rejects),
        route(GET, "/v1/jobs/{job}/backpressure", Read, monitor::back_pressure, doc::back_pressure),
        route(GET, "/v1/jobs/{job}/stats", Read, monitor::job_stats, doc::job_stats),
        route(POST, "/v1/jobs/{job}/events", Write, events::post, doc::post),
        route(GET, "/v1/jobs/{job}/states/{state}/keys/{*key}", Read, keys::by_path, doc::by_path),
        route(GET, "/v1/jobs/{job}/states/{state}/value", Read, keys::value, doc::value),
        route(
            DELETE,
            "/v1/jobs/{job}/states/{state}/keys/{*key}",
            Write,
            keys::delete_by_path,
            doc::delete_by_path,
        ),
        route(
            DELETE,
            "/v1/jobs/{job}/states/{state}/value",
            Write,
            keys::delete_value,
            doc::delete_value,
        ),
        route(GET, "/v1/jobs/{job}/states/{state}/elements", Read, keys::elements, doc::elements),
        route(POST, "/v1/jobs/{job}/states/{state}/get", Read, reads::get_many, doc::get_many),
        route(GET, "/v1/jobs/{job}/states/{state}/keys", Read, reads::scan, doc::scan),
        route(GET, "/v1/jobs/{job}/states/{state}/top", Read, reads::top, doc::top),
        route(GET, "/v1/jobs/{job}/states/{state}/watch", Read, watch::watch, doc::watch),
        route(GET, "/v1/jobs/{job}/states/{state}/export", Read, export::export, doc::export),
    ]
}

struct Route {
    method: Method,
    path: &'static str,
    needed: Role,
    serve: MethodRouter<Arc<Api>>,
    describe: fn() -> Operation,
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    needed: Role,
    handler: impl Handler<T, Arc<Api>>,
    describe: fn() -> Operation,
) -> Route {
    let filter =
        MethodFilter::try_from(method.clone()).expect("the table has only the usual methods");
    let kind = kind_of(path, needed);
    let serve = on(filter, move |api, request| guard::answer(api, needed, kind, request, handler));
    Route { method, path, needed, serve, describe }
}

/// What a route's requests are timed as.
fn kind_of(path: &str, needed: Role) -> Kind {
    match (path.split_once("{state}/").map(|(_, read)| read), needed) {
        (_, Write) => Kind::Ingest,
        _ if path == "/v1/get" => Kind::MultiGet,
        (Some("keys/{*key}" | "value"), _) => Kind::Get,
        (Some("get"), _) => Kind::MultiGet,
        (Some("keys" | "elements"), _) => Kind::Scan,
        (Some("top"), _) => Kind::Top,
        (Some("watch"), _) => Kind::Watch,
        (_, Admin) => Kind::Admin,
        _ => Kind::Other,
    }
}

pub fn router(api: Api) -> Router {
    let add = |router: Router<_>, route: Route| router.route(route.path, route.serve);
    (table().into_iter().fold(Router::new(), add))
        .fallback(|api, request| guard::answer(api, Read, Kind::Other, request, no_route))
        .method_not_allowed_fallback(|api, request| {
            guard::answer(api, Read, Kind::Other, request, wrong_method)
        })
        .with_state(Arc::new(api))
}

async fn document() -> Reply {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
        let describe = |it: Route| (it.method, it.path, it.needed, (it.describe)());
        openapi::document(table().into_iter().map(describe))
    });
    reply::json(&*DOCUMENT)
}

async fn no_route(uri: Uri) -> Failure {
    let message = format!("there is no route {}; the jobs are at /v1/jobs", Quoted(uri.path()));
    ApiError::new(ErrorCode::NotFound, message).into()
}

async fn wrong_method(method: Method, uri: Uri) -> impl IntoResponse {
    let message = format!("{} does not take {}", Quoted(uri.path()), Quoted(method.as_str()));
    (StatusCode::METHOD_NOT_ALLOWED, Failure::from(ApiError::new(ErrorCode::NotFound, message)))
}
