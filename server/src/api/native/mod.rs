//! The native protocol, whose framing is in [`qstate_proto::wire`].

mod connection;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::node::Node;

/// Serves connections until it is dropped.
pub async fn serve(listener: TcpListener, node: Arc<Node>) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let node = node.clone();
                tokio::spawn(async move {
                    if let Err(error) = connection::serve(stream, node).await {
                        tracing::debug!(%peer, "closed a native connection: {error}");
                    }
                });
            }
            Err(error) => {
                // Most likely out of file descriptors, which only other connections can give back.
                tracing::warn!("cannot accept a native connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
