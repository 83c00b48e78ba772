//! Routes the records of one request, on a thread that may block.

mod answer;
mod decoded;

use std::io::{BufRead, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use answer::Answer;
use bytes::Bytes;
pub use decoded::Earlier;
use qstate_proto::{ApiError, ErrorCode};

use super::batch::Batch;
use super::requests::Claim;
use super::{Blocked, PATIENCE, Router};
use crate::disk::Reserve;
use crate::error::bad_request;
use crate::format::{self, Bookmark, Format, Limits, Parser, RandomAccess};
use crate::job::SourcePlan;
use crate::log::{Ended, Logged, Origin, Receipt, Records, Ticket};
use crate::meter::Activity;
use crate::source::compression::{self, BLOCK_BYTES};
use crate::source::{Drained, LocalFile, ReadAhead};

/// How long a post waits for a state that it looks up.
pub(super) const LOOKUP_WAIT: Duration = Duration::from_secs(10);

/// A request, apart from its body.
pub struct Push {
    /// `None` is the only one that takes posts.
    pub source: Option<String>,
    /// How rejects name it.
    pub name: String,
    /// `None` is the job's own.
    pub format: Option<Format>,
    /// For a body that arrives bit by bit: whether more of it is at hand. What has come of such a body is
    /// written without waiting for a frame's worth.
    pub live: Option<Box<dyn Fn() -> bool + Send>>,
    /// The hash of its idempotency key and its body.
    pub request: Option<u128>,
    /// Where a Parquet body is kept while it is read, since that starts from its end.
    pub spool: Reserve,
    /// The body is what [another node](super::Inlets::decode) has made of the real one.
    pub is_decoded: bool,
}

/// What became of a request's records, in this attempt or an earlier one.
pub struct Pushed {
    pub stream: usize,
    pub logged: Logged,
    pub answer: Answer,
    /// A frame at or after the last of them.
    pub sequence: u64,
    /// All of them were in the log already.
    pub is_repeat: bool,
}

impl From<Blocked> for ApiError {
    fn from(blocked: Blocked) -> Self {
        let code = match blocked {
            Blocked::Behind | Blocked::SinkBehind => ErrorCode::Overloaded,
            Blocked::DiskFull { .. } => ErrorCode::DiskFull,
            Blocked::Cancelled | Blocked::Ended(Ended::Failed(_)) => ErrorCode::Conflict,
            Blocked::Lookup(_) | Blocked::Ended(Ended::Closed) => ErrorCode::NotReady,
            Blocked::Ended(Ended::Lost) => ErrorCode::NotOwner,
        };
        Self::new(code, blocked.to_string())
    }
}

/// A request that is being routed. An update of its job can fall between any two of its frames, and
/// it then goes on with the next router.
pub struct Upload {
    push: Push,
    /// Decompressed.
    body: Box<dyn BufRead + Send>,
    /// The body, if it is Parquet.
    spooled: Option<Arc<dyn RandomAccess>>,
    at_end: bool,
    /// What reading ahead has met. It is told once the records before it are taken.
    failure: Option<ApiError>,
    /// `None` until a router has begun.
    parser: Option<ReadAhead>,
    logged: Logged,
    /// How many records have been routed. Those that an earlier attempt logged are routed again, and
    /// not written, to find where the rest begin.
    routed: u64,
    has_written: bool,
    answer: Answer,
}

impl Upload {
    /// It blocks for the first bytes of `body`.
    pub fn new(mut push: Push, mut body: impl BufRead + Send + 'static) -> Result<Self, ApiError> {
        if push.is_decoded {
            return Ok(Self::of(push, Box::new(body), None));
        }
        // What is at hand of a compressed body may be too little to decompress.
        if let Some(has_more) = &mut push.live
            && compression::is_compressed(body.fill_buf().map_err(unreadable)?)
        {
            *has_more = Box::new(|| false);
        }
        let (mut body, mut spooled) = (compression::decompressed(body).map_err(unreadable)?, None);
        if format::is_parquet(body.fill_buf().map_err(unreadable)?) {
            (push.live, spooled) = (None, Some(spool(&mut body, &push.spool)?));
        }
        Ok(Self::of(push, body, spooled))
    }

    fn of(
        push: Push,
        body: Box<dyn BufRead + Send>,
        spooled: Option<Arc<dyn RandomAccess>>,
    ) -> Self {
        Self {
            push,
            body,
            at_end: spooled.is_some(),
            spooled,
            failure: None,
            parser: None,
            logged: Logged::default(),
            routed: 0,
            has_written: false,
            answer: Answer::default(),
        }
    }

    /// How far it has come, for [`Taken::explain`].
    pub fn taken(&self) -> Taken {
        Taken { records: self.logged.records, has_key: self.push.request.is_some() }
    }

    fn parser_for(&mut self, plan: &SourcePlan, limits: Limits) -> ReadAhead {
        if let Some(mut parser) = self.parser.take() {
            parser.refit(&plan.input, &plan.fields);
            return parser;
        }
        let mut parser = new_parser(plan, limits, self.push.format);
        self.spooled.clone().into_iter().for_each(|file| parser.read_parquet(file));
        ReadAhead::new(parser)
    }

    fn is_live(&self) -> bool {
        self.push.live.is_some()
    }

    /// Routes records into `batch`, up to a frame's worth.
    fn fill(&mut self, parser: &mut ReadAhead, batch: &mut Batch) -> Result<Drained, ApiError> {
        if self.routed < self.logged.records {
            batch.stop_after(self.logged.records - self.routed);
        }
        // An update waits for a frame that is begun, so a live body is never waited for within one.
        let drained = loop {
            self.read_ahead(parser, batch);
            let drained = parser.drain(batch).map_err(unreadable)?;
            if drained == Drained::Full || self.at_end || self.is_live() {
                break drained;
            }
            self.feed(parser)?;
        };
        batch.check_is_whole().map_err(Blocked::Lookup)?;
        Ok(drained)
    }

    /// Makes ready for the next [`Self::fill`], and says whether there is to be one.
    fn go_on(&mut self, parser: &mut ReadAhead, last: Drained) -> Result<bool, ApiError> {
        match last {
            Drained::Full => Ok(true),
            Drained::Parser if self.at_end => Ok(false),
            Drained::Parser => self.feed(parser).map(|()| true),
        }
    }

    /// Feeds `parser` for as long as other threads can take more, and that needs no wait.
    fn read_ahead(&mut self, parser: &mut ReadAhead, batch: &mut Batch) {
        while parser.wants_more(batch)
            && !self.at_end
            && self.failure.is_none()
            && self.push.live.as_ref().is_none_or(|it| it())
        {
            self.failure = self.feed(parser).err();
        }
    }

    /// Gives `parser` the next block of the body.
    fn feed(&mut self, parser: &mut ReadAhead) -> Result<(), ApiError> {
        self.failure.take().map_or(Ok(()), Err)?;
        let block = self.body.fill_buf().map_err(unreadable)?;
        let length = block.len().min(2 * BLOCK_BYTES);
        parser.push(Bytes::copy_from_slice(&block[..length]));
        self.body.consume(length);
        self.at_end = length == 0;
        if self.at_end {
            parser.close();
        } else if self.is_live() {
            parser.pause();
        }
        Ok(())
    }
}

/// Copies `body` to a file with no name.
fn spool(body: &mut dyn BufRead, disk: &Reserve) -> Result<Arc<dyn RandomAccess>, ApiError> {
    let failed = |error: std::io::Error| {
        let code = if error.kind() == std::io::ErrorKind::StorageFull {
            ErrorCode::DiskFull
        } else {
            ErrorCode::Internal
        };
        ApiError::new(code, format!("cannot keep the Parquet file while it is read: {error}"))
    };
    let mut file = tempfile::tempfile_in(&disk.directory).map_err(failed)?;
    while let block @ [_, ..] = body.fill_buf().map_err(unreadable)? {
        if disk.shortfall().is_some() {
            return Err(failed(std::io::ErrorKind::StorageFull.into()));
        }
        let length = block.len();
        file.write_all(block).map_err(failed)?;
        body.consume(length);
    }
    Ok(Arc::new(LocalFile::new(Arc::new(file)).map_err(failed)?))
}

pub(super) fn new_parser(plan: &SourcePlan, limits: Limits, told: Option<Format>) -> Parser {
    // The sender knows best, unless all that it says is that the body is text.
    let told = told.filter(|told| *told != Format::Text);
    let format = told.unwrap_or_else(|| plan.input.format_for(Some(Format::Text), &plan.fields));
    Parser::new(format, &plan.input, &plan.fields, limits, Bookmark::default())
}

/// How many of a request's records are in the log.
#[derive(Debug, Clone, Copy, Default)]
pub struct Taken {
    records: u64,
    has_key: bool,
}

impl Taken {
    /// Says how far the request had come when `error` stopped it.
    pub fn explain(self, error: ApiError) -> ApiError {
        use ErrorCode::{NotOwner, NotReady, Overloaded, Timeout};
        let taken = format!("the first {} records were taken", self.records);
        match error.code {
            _ if self.records == 0 => error,
            // Those codes invite a retry, which without a key would count these records twice.
            NotReady | NotOwner | Overloaded if !self.has_key => {
                ApiError::new(Timeout, format!("{error}; only {taken}"))
            }
            code => ApiError::new(code, format!("{error}; {taken}")),
        }
    }
}

pub(super) fn unreadable(error: impl std::fmt::Display) -> ApiError {
    bad_request(format!("cannot read the events: {error}"))
}

/// One router's part in an upload.
struct Attempt<'r> {
    router: &'r Router,
    upload: &'r mut Upload,
    claim: Option<Claim<'r>>,
    ticket: Arc<Ticket>,
    /// When to give up, if nothing has been written by then.
    deadline: Instant,
    /// The last frame that this attempt appended.
    sequence: Option<u64>,
}

impl Router {
    /// Appends the rest of an upload's records. They are not yet durable when this returns. `None`
    /// says that this router is held, and the upload is to go on with its successor.
    pub fn push(&self, upload: &mut Upload, deadline: Instant) -> Result<Option<Pushed>, ApiError> {
        let source = self.plan.source_named(upload.push.source.as_deref()).map_err(bad_request)?;
        let claim = |request| self.requests.claim(request, deadline).ok_or(Blocked::Behind);
        let claim = upload.push.request.map(claim).transpose()?;
        let mut ticket = Arc::default();
        if let Some(claim) = &claim {
            (upload.logged, ticket) = claim.earlier()?;
        }
        let mut parser = upload.parser_for(source, self.inlets.limits);
        let mut batch = self.inlets.batch(source.stream, true, |waited| waited < LOOKUP_WAIT);
        upload.answer.begin_part(&self.plan, source.stream, &ticket);
        let mut attempt = Attempt { router: self, upload, claim, ticket, deadline, sequence: None };
        let is_done = match attempt.upload.push.is_decoded {
            true => attempt.take_decoded(source.stream),
            false => attempt.route(&mut parser, &mut batch),
        };
        let Attempt { upload, sequence, .. } = attempt;
        let is_done = is_done.map_err(|error| upload.taken().explain(error))?;
        upload.answer.add_errors(batch.into_line_errors());
        if !is_done {
            // One that has read nothing is better made afresh, in the next plan's format.
            upload.parser = (upload.at_end || !parser.is_unused()).then_some(parser);
            return Ok(None);
        }
        let is_repeat = sequence.is_none() && upload.logged.records > 0;
        let sequence = sequence.unwrap_or_else(|| self.log.progress(|log| log.appended));
        let answer = std::mem::take(&mut upload.answer);
        Ok(Some(Pushed {
            stream: source.stream,
            logged: upload.logged,
            answer,
            sequence,
            is_repeat,
        }))
    }
}

impl Attempt<'_> {
    /// Says whether it came to the end. It stops early only between frames.
    fn route(&mut self, parser: &mut ReadAhead, batch: &mut Batch) -> Result<bool, ApiError> {
        loop {
            let Some(drafting) = self.router.begin_frame() else { return Ok(false) };
            // Decoding takes several times a body's memory, which a post should not hold while it waits.
            // A retry may have nothing left to write, and then needs no room.
            if self.upload.logged.records == 0 && !self.upload.is_live() {
                self.admit()?;
            }
            let working = self.router.log.stages.router.begin(Activity::Working);
            let drained = self.upload.fill(parser, batch)?;
            if batch.tally().received > 0 {
                self.write(batch.events().to_vec(), batch.take_records())?;
            }
            drop((drafting, working));
            if !self.upload.go_on(parser, drained)? {
                return Ok(true);
            }
        }
    }

    fn write(&mut self, events: Vec<u64>, mut records: Records) -> Result<(), Blocked> {
        let (tally, before) = (&records.mark.tally, self.upload.logged);
        self.upload.answer.add_frame(tally, &events);
        self.upload.routed += tally.received;
        if self.upload.routed <= before.records {
            return Ok(());
        }
        let filtered = before.filtered + tally.filtered;
        let rejected = before.rejected + tally.rejected;
        let logged = Logged { records: self.upload.routed, filtered, rejected };
        self.admit()?;
        records.source.clone_from(&self.upload.push.name);
        let receipt = self.upload.push.request.map(|request| Receipt { request, logged });
        records.origin = Origin::Posted(receipt);
        let sequence = self.router.append(records.into(), Some(&self.ticket))?;
        self.ticket.account().logged.iter_mut().zip(events).for_each(|(sum, more)| *sum += more);
        if let Some(claim) = &self.claim {
            let applied = self.router.log.progress(|log| log.applied_by_all());
            claim.logged(logged, self.ticket.clone(), sequence, applied);
        }
        (self.upload.logged, self.upload.has_written) = (logged, true);
        self.sequence = Some(sequence);
        Ok(())
    }

    /// `overloaded` promises that nothing was written, so an upload that has begun waits it out.
    fn admit(&self) -> Result<(), Blocked> {
        loop {
            match self.router.admit(PATIENCE) {
                // The update that waits for this frame may be the cure, such as for a dead sink.
                Err(Blocked::Behind | Blocked::SinkBehind) if self.router.is_held() => {
                    return Ok(());
                }
                Err(Blocked::Behind | Blocked::SinkBehind)
                    if self.upload.has_written || Instant::now() < self.deadline => {}
                outcome => return outcome,
            }
        }
    }
}
