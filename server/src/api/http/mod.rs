//! The HTTP API.

mod body;
mod connection;
mod guard;
mod handlers;
mod json;
mod openapi;
mod reply;
mod request;
mod routes;
mod sites;

use std::sync::Arc;

use axum::extract::State;
pub use sites::{Sites, parse_name, parse_origin};

use super::{Gate, Listener};
use crate::node::Node;

struct Api {
    node: Arc<Node>,
    gate: Arc<Gate>,
    sites: Arc<Sites>,
}

type Shared = State<Arc<Api>>;

/// Serves requests until `stop`. Then it ends event streams, and finishes the other requests.
pub async fn serve(listener: Listener, node: Arc<Node>, sites: Sites, stop: impl Future) {
    let router = routes::router(Api { node, gate: listener.gate.clone(), sites: Arc::new(sites) });
    let (stopping, is_stopping) = tokio::sync::watch::channel(false);
    tokio::select! {
        () = listener.serve(|stream| connection::serve(stream, router, is_stopping)) => {}
        _ = stop => {}
    }
    stopping.send_replace(true);
    stopping.closed().await;
}
