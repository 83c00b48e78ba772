//! The Redis protocol, RESP2 and RESP3, for reading. A Redis key is `JOB:STATE:KEY`.

mod commands;
mod connection;
mod cursors;
mod fault;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod glob;
mod keyspace;
mod reply;
mod session;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

use super::Listener;
use crate::node::Node;
use cursors::Cursors;

/// The Redis whose handshake this is. Clients choose what to send by it.
const REDIS_VERSION: &str = "7.2.0";

/// What all the connections have in common.
struct Shared {
    node: Arc<Node>,
    cursors: Mutex<Cursors>,
    connections_opened: AtomicUsize,
}

/// Serves connections until it is dropped.
pub async fn serve(listener: Listener, node: Arc<Node>) {
    let cursors = Mutex::new(Cursors::new(node.settings().cursors_bytes()));
    let shared = Arc::new(Shared { node, cursors, connections_opened: AtomicUsize::new(0) });
    listener.serve(|stream| connection::serve(stream, shared)).await;
}
