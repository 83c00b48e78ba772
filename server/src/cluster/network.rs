//! Connections to the other nodes.

use std::time::Duration;

use async_trait::async_trait;
use qstate_client::peers::{self, Failure};
use qstate_proto::wire::{Request, Response};
use qstate_proto::{ApiError, ErrorCode};
use tokio::time::timeout;

use crate::runtime::{Address, Line, no_owner};

/// The simulation has one of its own.
#[async_trait]
pub trait Network: Send + Sync {
    /// The connection to `address` that all share, or one for the caller alone.
    async fn connect(&self, address: &str, is_shared: bool) -> Result<Box<dyn Line>, ApiError>;

    /// Closes the shared connections to the nodes that have gone.
    fn retain(&self, _is_there: &dyn Fn(&str) -> bool) {}
}

#[async_trait]
impl Network for peers::Peers {
    async fn connect(&self, address: &str, is_shared: bool) -> Result<Box<dyn Line>, ApiError> {
        match if is_shared { self.shared(address).await } else { self.dial(address).await } {
            Ok(line) => Ok(Box::new(NativeLine { address: address.into(), line })),
            Err(Failure::Refused(error)) => Err(no_owner(error.message)),
            Err(Failure::Unsent(why) | Failure::Lost(why)) => Err(no_owner(why)),
        }
    }

    fn retain(&self, is_there: &dyn Fn(&str) -> bool) {
        peers::Peers::retain(self, is_there);
    }
}

struct NativeLine {
    address: Address,
    line: peers::Line,
}

#[async_trait]
impl Line for NativeLine {
    async fn ask(&self, request: &Request, patience: Duration) -> Result<Response, ApiError> {
        let silence =
            |_| Err(Failure::Lost(format!("{} has not answered in {patience:?}", self.address)));
        let answer = timeout(patience, self.line.call(request)).await.unwrap_or_else(silence);
        answer.map_err(|failure| match failure {
            Failure::Refused(error) => error,
            Failure::Unsent(why) => no_owner(why),
            Failure::Lost(why) => ApiError::new(ErrorCode::Timeout, why),
        })
    }
}
