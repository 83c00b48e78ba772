//! The native protocol, whose framing is in [`qstate_proto::wire`].

mod connection;
mod export;
mod requests;
mod upload;
mod watch;

use std::sync::Arc;

use qstate_proto::{ApiError, wire::Response};

use super::Listener;
use crate::node::Node;

type Reply = Result<Response, ApiError>;

/// Serves connections until it is dropped.
pub async fn serve(listener: Listener, node: Arc<Node>) {
    listener.serve(|stream| connection::serve(stream, node)).await;
}
