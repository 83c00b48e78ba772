//! Exports of whole states.

use std::time::Duration;

use bytes::Bytes;
use qstate_proto::wire::{Exported, Request, Response};
use qstate_proto::{ExportFormat, Position};

use crate::connection::Connection;
use crate::retry::Retry;
use crate::slow::call_patiently;
use crate::{Error, QueryableStateClient};

/// A file with every key and window of a state, which comes a piece at a time. Dropping it stops the export.
pub struct Export {
    connection: Connection,
    timeout: Duration,
    latest: Exported,
}

impl QueryableStateClient {
    /// Starts to export a state, as it is at one position that has all that is acknowledged.
    pub async fn export(
        &self,
        job: &str,
        state: &str,
        format: ExportFormat,
    ) -> Result<Export, Error> {
        let request = Request::Export { job: job.to_owned(), state: state.to_owned(), format };
        let (timeout, mut retry) = (self.core.timeout, Retry::within(self.core.timeout));
        loop {
            let attempt = async {
                let connection = self.core.nodes.reachable().await?.dial().await?;
                let latest = piece(&connection, &request, timeout).await?;
                Ok(Export { connection, timeout, latest })
            };
            match attempt.await {
                Ok(export) => return Ok(export),
                Err(failure) => retry.pause_after(failure).await?,
            }
        }
    }
}

async fn piece(
    connection: &Connection,
    request: &Request,
    timeout: Duration,
) -> Result<Exported, Error> {
    match call_patiently(connection, request, timeout).await? {
        Response::Exported(piece) => Ok(piece),
        _ => Err(Error::wrong_answer()),
    }
}

impl Export {
    /// The position that every row is from.
    pub fn position(&self) -> Position {
        self.latest.position
    }

    /// How much of the work is done, and about how much there is in all.
    pub fn progress(&self) -> (u64, u64) {
        (self.latest.done, self.latest.total)
    }

    /// The file's next bytes, or `None` once it is whole. They are empty if only the progress is new. After an error
    /// the file is not whole, and must be started again.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.latest.is_last {
            self.latest = piece(&self.connection, &Request::ExportMore, self.timeout).await?;
        }
        Ok((!self.latest.is_last).then(|| self.latest.bytes.clone()))
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Export").field("position", &self.position()).finish_non_exhaustive()
    }
}
