//! A connection's export.

use std::sync::Arc;

use qstate_proto::ApiError;
use qstate_proto::wire::Response;
use tokio::sync::Mutex;

use super::Reply;
use crate::error::bad_request;
use crate::query::Export;

/// It is locked while a request is under way, and `None` after the last piece or an error.
#[derive(Default)]
pub struct Exporter(Arc<Mutex<Option<Export>>>);

impl Exporter {
    pub fn of(export: Export) -> Self {
        Self(Arc::new(Mutex::new(Some(export))))
    }

    pub fn more(&self) -> Result<impl Future<Output = Reply> + use<>, ApiError> {
        let none = || bad_request("the connection has no export that is waiting to go on");
        let mut guard = self.0.clone().try_lock_owned().map_err(|_| none())?;
        let mut export = guard.take().ok_or_else(none)?;
        Ok(async move {
            let piece = export.next().await?;
            *guard = (!piece.is_last).then_some(export);
            Ok(Response::Exported(piece))
        })
    }
}
