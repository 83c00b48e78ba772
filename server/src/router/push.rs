//! Routes the records of one request, on a thread that may block.

use std::io::BufRead;
use std::time::{Duration, Instant};

use qstate_proto::report::LineError;
use qstate_proto::{ApiError, ErrorCode};

use super::batch::Batch;
use super::requests::Claim;
use super::{Blocked, Router};
use crate::format::{Bookmark, Format, Options, Parser};
use crate::log::{Ended, Frame, Logged, SplitId};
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
    /// It arrives bit by bit, so what has come is written without waiting for a frame's worth.
    pub is_live: bool,
    /// The hash of its idempotency key and its body.
    pub request: Option<u128>,
    /// When to give up, if nothing has been written by then.
    pub deadline: Instant,
}

/// What became of a request's records, in this attempt or an earlier one.
pub struct Pushed {
    pub logged: Logged,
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
    logged: Logged,
    /// How many records have been routed. Those that an earlier attempt logged are routed again, and
    /// not written, to find where the rest begin.
    routed: u64,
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
        let logged = claim.as_ref().map_or(Ok(Logged::default()), Claim::earlier);
        let logged =
            logged.map_err(|error| ApiError::new(ErrorCode::Internal, error.to_string()))?;
        let mut attempt = Attempt { router: self, push, claim, logged, routed: 0, sequence: None };
        let errors = attempt.route(body).map_err(|error| attempt.explain(error))?;
        let sequence = attempt.sequence.unwrap_or_else(|| self.log.progress(|log| log.appended));
        Ok(Pushed { logged: attempt.logged, errors, sequence })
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
            if self.routed < self.logged.records {
                batch.stop_after(self.logged.records - self.routed);
            }
            match batch.drain(&mut parser).map_err(|error| unreadable(&error))? {
                Drained::Full => self.write(batch.take_frame())?,
                Drained::Parser if at_end => break,
                Drained::Parser if self.push.is_live && batch.tally().received > 0 => {
                    self.write(batch.take_frame())?
                }
                Drained::Parser => {
                    let block = body.fill_buf().map_err(|error| unreadable(&error))?;
                    let length = block.len().min(BLOCK_BYTES);
                    parser.push(&block[..length]);
                    body.consume(length);
                    at_end = length == 0;
                    if at_end {
                        parser.close();
                    } else if self.push.is_live {
                        parser.pause();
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
        let tally = &frame.head.mark.tally;
        self.routed += tally.received;
        if self.routed <= self.logged.records {
            return Ok(());
        }
        let (filtered, rejected) =
            (self.logged.filtered + tally.filtered, self.logged.rejected + tally.rejected);
        let logged = Logged { records: self.routed, filtered, rejected };
        self.admit()?;
        frame.head.split = SplitId::PUSH;
        frame.head.source.clone_from(&self.push.name);
        frame.head.receipt = self.claim.as_ref().map(|claim| claim.receipt(logged));
        let sequence = self.router.append(frame, true)?;
        if let Some(claim) = &self.claim {
            claim.logged(logged, sequence, self.router.log.progress(|log| log.applied_by_all()));
        }
        (self.logged, self.sequence) = (logged, Some(sequence));
        Ok(())
    }

    /// Says how far a request had come when `error` stopped it.
    fn explain(&self, error: ApiError) -> ApiError {
        match (self.logged.records, error.code) {
            (0, _) => error,
            // That code invites a retry, which without a key would count these records twice.
            (records, ErrorCode::NotReady) if self.claim.is_none() => ApiError::new(
                ErrorCode::Timeout,
                format!("{error}; only the first {records} records were taken"),
            ),
            (records, code) => {
                ApiError::new(code, format!("{error}; the first {records} records were taken"))
            }
        }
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
