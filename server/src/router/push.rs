//! Routes the records of one request, on a thread that may block.

use std::io::BufRead;
use std::time::{Duration, Instant};

use qstate_proto::report::LineError;
use qstate_proto::{ApiError, ErrorCode};

use super::batch::Batch;
use super::requests::Claim;
use super::{Blocked, Router};
use crate::format::{Bookmark, Format, Options, Parser};
use crate::log::{Ended, Frame, SplitId, Tally};
use crate::source::compression::{self, BLOCK_BYTES};
use crate::source::{Drained, Intake};

/// A request, apart from its body.
pub struct Push {
    /// How rejects name it.
    pub name: String,
    /// `None` is the job's own.
    pub format: Option<Format>,
    /// It is a file as someone saved it, and not a body that a program made.
    pub is_file: bool,
    /// The hash of its idempotency key and its body.
    pub request: Option<u128>,
    /// When to give up, if nothing has been written by then.
    pub deadline: Instant,
}

/// What became of a request's records, in this attempt or an earlier one.
pub struct Pushed {
    pub tally: Tally,
    pub errors: Vec<LineError>,
    /// A frame at or after the last of them.
    pub sequence: u64,
}

impl From<Blocked> for ApiError {
    fn from(blocked: Blocked) -> Self {
        let code = match blocked {
            Blocked::Behind | Blocked::SinkBehind => ErrorCode::Overloaded,
            Blocked::DiskFull { .. } => ErrorCode::DiskFull,
            Blocked::Cancelled | Blocked::Ended(Ended::Failed(_)) => ErrorCode::Conflict,
            Blocked::Ended(Ended::Closed) => ErrorCode::NotReady,
        };
        Self::new(code, blocked.to_string())
    }
}

/// One attempt at a request.
struct Attempt<'r> {
    router: &'r Router,
    push: Push,
    claim: Option<Claim<'r>>,
    /// How many of the request's records are in the log.
    logged: u64,
    /// Of the records that have been routed. Those that an earlier attempt logged are routed again,
    /// and not written, so that a retry gets the same answer.
    tally: Tally,
    /// The last frame that this attempt appended.
    sequence: Option<u64>,
}

impl Router {
    /// Appends the records of `body`. They are not yet durable when this returns.
    pub fn push(&self, push: Push, body: impl BufRead + Send) -> Result<Pushed, ApiError> {
        let claim = push
            .request
            .map(|request| self.requests.claim(request, push.deadline).ok_or(Blocked::Behind));
        let claim = claim.transpose()?;
        let logged = claim.as_ref().map_or(Ok(0), Claim::logged_records);
        let logged =
            logged.map_err(|error| ApiError::new(ErrorCode::Internal, error.to_string()))?;
        let mut attempt =
            Attempt { router: self, push, claim, logged, tally: Tally::default(), sequence: None };
        let errors = attempt.route(body).map_err(|error| match attempt.logged {
            0 => error,
            logged => {
                ApiError::new(error.code, format!("{error}; the first {logged} records were taken"))
            }
        })?;
        let sequence = attempt.sequence.unwrap_or_else(|| self.log.progress(|log| log.appended));
        Ok(Pushed { tally: attempt.tally, errors, sequence })
    }
}

impl Attempt<'_> {
    fn route(&mut self, body: impl BufRead + Send) -> Result<Vec<LineError>, ApiError> {
        let Router { plan, limits, .. } = self.router;
        let unreadable = |error: &dyn std::fmt::Display| {
            ApiError::new(ErrorCode::BadRequest, format!("cannot read the events: {error}"))
        };
        let mut body = compression::decompressed(body).map_err(|error| unreadable(&error))?;
        // The sender knows best, unless all that it says is that the body is text.
        let told = self.push.format.filter(|told| *told != Format::Text);
        let format =
            told.unwrap_or_else(|| plan.input.format_for(Some(Format::Text), &plan.fields));
        // JSON on the wire is UTF-8, so anything else is damage and not an old code page.
        let strict = (format == Format::Json && !self.push.is_file).then_some(encoding_rs::UTF_8);
        let options = Options { encoding: plan.input.encoding.or(strict), ..plan.input.clone() };
        let mut parser = Parser::new(format, &options, &plan.fields, *limits, Bookmark::default());
        let mut batch = Batch::new(plan, *limits);
        let mut at_end = false;
        loop {
            if self.tally.received < self.logged {
                batch.stop_after(self.logged - self.tally.received);
            }
            match batch.drain(&mut parser).map_err(|error| unreadable(&error))? {
                Drained::Full => self.write(batch.take_frame())?,
                Drained::Parser if at_end => break,
                Drained::Parser => {
                    let block = body.fill_buf().map_err(|error| unreadable(&error))?;
                    let length = block.len().min(BLOCK_BYTES);
                    parser.push(&block[..length]);
                    body.consume(length);
                    at_end = length == 0;
                    if at_end {
                        parser.close();
                    }
                }
            }
        }
        if batch.tally().received > 0 {
            self.write(batch.take_frame())?;
        }
        Ok(batch.into_line_errors())
    }

    fn write(&mut self, mut frame: Frame) -> Result<(), Blocked> {
        self.tally.add(&frame.head.mark.tally);
        let records = self.tally.received;
        if records <= self.logged {
            return Ok(());
        }
        self.admit()?;
        frame.head.split = SplitId::PUSH;
        frame.head.source.clone_from(&self.push.name);
        frame.head.receipt = self.claim.as_ref().map(|claim| claim.receipt(records));
        let sequence = self.router.append(frame, true)?;
        if let Some(claim) = &self.claim {
            claim.logged(records, sequence, self.router.log.progress(|log| log.applied_by_all()));
        }
        (self.logged, self.sequence) = (records, Some(sequence));
        Ok(())
    }

    /// `overloaded` promises that nothing was written, so an attempt that has begun waits it out.
    fn admit(&self) -> Result<(), Blocked> {
        if self.sequence.is_none() {
            return self.router.admit(self.push.deadline.saturating_duration_since(Instant::now()));
        }
        loop {
            match self.router.admit(Duration::from_secs(1)) {
                Err(Blocked::Behind | Blocked::SinkBehind) => {}
                outcome => return outcome,
            }
        }
    }
}
