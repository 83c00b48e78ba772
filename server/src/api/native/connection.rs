//! One native connection.
//!
//! A read that memory can answer is answered on the spot, with no hand-off to another thread, and
//! all the answers to one batch of requests go out in one write. Anything slower becomes a task of
//! its own, so that it holds up nothing behind it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;
use std::{io, mem};

use bytes::Buf;
use qstate_proto::wire::{self, Chunk, Part, ProtocolError, Read, Request, Response};
use qstate_proto::{ApiError, ErrorCode, Overrides, SubmitOptions};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep_until;

use super::Reply;
use super::export::Exporter;
use super::requests::{Admission, admission};
use super::upload::{self, Uploader};
use super::watch::Watcher;
use crate::api::gate::{Gate, InFlight, Room, SMALL_BYTES};
use crate::api::link::{End, Link, Peer};
use crate::api::rights::{self, Role};
use crate::api::stream::{HALF_CLOSED_GRACE, Stream};
use crate::api::timings::{Kind, Protocol};
use crate::error::{bad_request, too_large};
use crate::node::Node;
use crate::query::{self, ReadOptions, Target, as_report};
use crate::runtime::{Call, Erase};

/// A request is a key, a job file or a chunk, and this leaves room for any of them.
const MAX_REQUEST_BYTES: usize = 4 * Chunk::MAX_BYTES;
/// With this many slow requests under way, a connection is not read until one ends.
const MAX_SLOW_REQUESTS: usize = 128;

struct Connection {
    node: Arc<Node>,
    gate: Arc<Gate>,
    link: Link,
    role: Role,
    has_asked: bool,
    /// What the request that is being started holds. A slow one takes it along.
    claim: Claim,
    slow: JoinSet<Answer>,
    /// Those of `slow` that are reads, by request id. They are stopped if their caller leaves.
    long_reads: HashMap<u64, AbortHandle>,
    uploader: Uploader,
    watcher: Option<Watcher>,
    exporter: Exporter,
}

#[derive(Default)]
struct Claim {
    id: u64,
    /// What it is timed as, and since when.
    timing: Option<(Kind, Instant)>,
    is_read: bool,
    is_of_stream: bool,
    is_long_read: bool,
    in_flight: Option<InFlight>,
    _request_room: Room,
}

/// The answer to a slow request, which is in flight until the connection gets to send it.
struct Answer {
    id: u64,
    frame: Vec<u8>,
    room: Room,
    /// It had a watch's changes or an export's bytes, and was refused, so to go on would leave a gap.
    ends_stream: bool,
    _in_flight: Option<InFlight>,
}

/// A request's answer, or `None` if a task will give it.
type Started = Result<Option<Response>, ApiError>;

pub async fn serve(stream: Stream, node: Arc<Node>) -> io::Result<()> {
    let mut connection = Connection {
        node,
        gate: stream.gate.clone(),
        role: stream.gate.tokens.anonymous().role,
        link: Link::new(stream),
        has_asked: false,
        claim: Claim::default(),
        slow: JoinSet::new(),
        long_reads: HashMap::new(),
        uploader: Uploader::default(),
        watcher: None,
        exporter: Exporter::default(),
    };
    let outcome = connection.run().await.map_err(|end| connection.farewell(end));
    let tell = |refusal, output: &mut Vec<u8>| {
        wire::write_frame(wire::NO_REQUEST, &Response::Error(refusal), output)
    };
    connection.into_link().close(outcome, tell).await
}

impl Connection {
    async fn run(&mut self) -> Result<(), End> {
        self.greet().await?;
        let (mut peer_has_more, mut give_up_at) = (true, tokio::time::Instant::now());
        loop {
            while self.slow.len() < MAX_SLOW_REQUESTS
                && let Some((id, request)) = self.next_request()?
            {
                self.take(id, request);
                if self.link.is_full() {
                    self.link.flush().await?;
                }
            }
            self.link.flush().await?;
            let may_read = peer_has_more && self.slow.len() < MAX_SLOW_REQUESTS;
            let (peer, request_bytes) = (self.peer(), wire::frame_bytes(&self.link.input));
            let is_abandoned = !peer_has_more && !self.long_reads.is_empty();
            tokio::select! {
                biased;
                Some(answer) = self.slow.join_next() => {
                    let answer = match answer {
                        Err(error) if error.is_cancelled() => continue,
                        answer => answer.map_err(io::Error::from)?,
                    };
                    self.long_reads.remove(&answer.id);
                    if self.link.output.is_empty() && answer.frame.len() > SMALL_BYTES {
                        self.link.output = answer.frame;
                    } else {
                        self.link.output.extend_from_slice(&answer.frame);
                    }
                    self.link.hold(answer.room);
                    if answer.ends_stream { (self.watcher, self.exporter) = Default::default(); }
                }
                has_more = self.link.receive(peer, request_bytes), if may_read => {
                    peer_has_more = has_more?;
                    if !peer_has_more {
                        self.watcher = None;
                        give_up_at = tokio::time::Instant::now() + HALF_CLOSED_GRACE;
                    }
                }
                () = async { sleep_until(give_up_at).await }, if is_abandoned => self.give_up_reads(),
                else => return Ok(()),
            }
        }
    }

    /// The peer may still be listening, so each gets an answer.
    fn give_up_reads(&mut self) {
        for (id, read) in self.long_reads.drain() {
            read.abort();
            wire::write_frame(id, &Response::Error(Stream::abandoned()), &mut self.link.output);
        }
    }

    /// It stands for the answer to all that is under way, and `overloaded` would promise that none of that was written.
    fn farewell(&self, end: End) -> End {
        let is_at_work = !self.slow.is_empty() || self.uploader.is_under_way();
        match end {
            End::Refused(ApiError { code: ErrorCode::Overloaded, message, .. }) if is_at_work => {
                let advice =
                    "events that were sent may count, so retry only with the same idempotency key";
                End::Refused(ApiError::new(ErrorCode::Timeout, format!("{message}; {advice}")))
            }
            end => end,
        }
    }

    /// Drops the work under way, which must not outlast the answers to it.
    fn into_link(self) -> Link {
        self.link
    }

    /// Nothing after a wrong greeting is read, so a browser's request to this port does nothing.
    async fn greet(&mut self) -> Result<(), End> {
        self.link.output.extend_from_slice(&wire::greeting());
        self.link.flush().await?;
        loop {
            if let Some(greeting) = self.link.input.first_chunk() {
                wire::parse_greeting(greeting).map_err(io::Error::other)?;
                self.link.input.advance(wire::GREETING_BYTES);
                return Ok(());
            }
            if !self.link.receive(Peer::Stranger, None).await? {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
    }

    fn peer(&self) -> Peer {
        match self.role {
            role if role == Role::Anyone || !self.has_asked => Peer::Stranger,
            _ if self.slow.is_empty() => Peer::Idle,
            _ => Peer::Waiting,
        }
    }

    fn next_request(&mut self) -> Result<Option<(u64, Request)>, ApiError> {
        let needs_token = self.role == Role::Anyone;
        let max_key_bytes = self.node.settings().limits.max_key_bytes;
        let max_bytes =
            if needs_token { SMALL_BYTES / 2 } else { MAX_REQUEST_BYTES + max_key_bytes };
        wire::read_frame(&mut self.link.input, max_bytes).map_err(|error| match error {
            ProtocolError::TooLarge { .. } if needs_token => rights::no_token(),
            ProtocolError::TooLarge { .. } => too_large(error),
            _ => bad_request(error),
        })
    }

    fn take(&mut self, id: u64, request: Request) {
        self.has_asked = true;
        let (request, part) = request.without_part();
        self.claim.id = id;
        let started = self.admit(&request).and_then(|()| self.start(request, part));
        let claim = mem::take(&mut self.claim);
        if let Some(answer) = started.transpose() {
            let room = write_answer(&self.gate, &claim, answer, &mut self.link.output);
            self.link.hold(room.unwrap_or_default());
        }
    }

    fn admit(&mut self, request: &Request) -> Result<(), ApiError> {
        let Admission { needed, kind, starts_in_flight } = admission(request);
        let claim = &mut self.claim;
        claim.timing = kind.map(|kind| (kind, Instant::now()));
        claim._request_room = self.link.take_room();
        self.role.require(needed)?;
        if starts_in_flight {
            claim.in_flight = Some(self.gate.admit(needed)?);
        }
        claim.is_read = needed == Role::Read;
        claim.is_of_stream =
            matches!(request, Request::Watch { .. } | Request::WatchMore | Request::ExportMore);
        claim.is_long_read = request.is_long_read() || matches!(request, Request::Get { .. });
        Ok(())
    }

    /// Answers a request, or starts the task that will.
    fn start(&mut self, request: Request, part: Option<Part>) -> Started {
        let node = &self.node;
        match request {
            Request::Get { job, state, key, after, windows } => {
                let target = Target::new(&*node.job_by_id(job)?, &state)?;
                let (after, windows) = (after.into(), windows.map(|query| *query));
                let options = ReadOptions { after, windows, part, ..ReadOptions::default() };
                if let Some(reading) = target.get_now(&key, &options)? {
                    return Ok(Some(Response::Reading(reading)));
                }
                self.claim.in_flight = Some(self.gate.admit(Role::Read)?);
                // A client asks the owner itself, and must hear if that has changed.
                let options = options.only(target.partitions_of(&[&key]));
                let read =
                    async move { Ok(Response::Reading(target.get(&key, &options).await?.0)) };
                self.later(read)
            }
            Request::Authenticate(token) => {
                // A wrong token does not leave the role of an earlier one.
                let shown = self.gate.tokens.grant_of(token.0.as_bytes());
                let grant = shown.clone().unwrap_or_else(|_| self.gate.tokens.anonymous());
                // Or they would outlast the withdrawal of the token that they were begun with.
                (self.watcher, self.exporter, self.uploader) = Default::default();
                self.link.login().set(&grant);
                (self.role, self.node) = (grant.role, node.seen_by(&grant.caller));
                shown.map(|_| Some(Response::Done))
            }
            Request::GetMany { read, keys } => {
                let (target, options) = resolve(node, *read, part)?;
                // A client asks the owners itself, and must hear if they have changed.
                let options = target.narrowed(&options, &keys).into_owned();
                if let Some(entries) = target.get_many_now(&keys, &options)? {
                    return Ok(Some(Response::Entries(entries)));
                }
                self.claim.in_flight = Some(self.gate.admit(Role::Read)?);
                let read =
                    async move { target.get_many(keys, &options).await.map(Response::Entries) };
                self.later(read)
            }
            Request::Scan { read, scan } => {
                let (target, options) = resolve(node, *read, part)?;
                self.later(async move { target.scan(&scan, &options).await.map(Response::Page) })
            }
            Request::Top { read, top } => {
                let (target, options) = resolve(node, *read, part)?;
                self.later(async move { target.top(&top, &options).await.map(Response::Page) })
            }
            Request::Watch { read, watched } => {
                self.watcher = None;
                let (target, options) = resolve(node, *read, part)?;
                let (watcher, first) = Watcher::start(node.clone(), target, watched, options);
                self.watcher = Some(watcher);
                self.later(first)
            }
            Request::Select { .. } => unreachable!("its part has been taken off"),
            Request::Abandon => {
                self.long_reads.remove(&self.claim.id).inspect(AbortHandle::abort);
                Ok(Some(Response::Done))
            }
            Request::WatchMore => self.later(Watcher::more(self.watcher.as_ref())?),
            Request::Export { job, state, format } => {
                self.exporter =
                    Exporter::of(query::Export::start(node, node.job(&job)?, &state, format)?);
                self.later(self.exporter.more()?)
            }
            Request::ExportMore => self.later(self.exporter.more()?),
            Request::Locate { job, state } => {
                Ok(Some(Response::Location(Target::new(&*node.job(&job)?, &state)?.location())))
            }
            Request::Jobs => {
                let node = node.clone();
                self.later(async move { as_report(&query::statuses(&node).await) })
            }
            Request::Status { job } => {
                let (job, node) = (node.job(&job)?, node.clone());
                self.later(async move { as_report(&query::status(&node, &job).await) })
            }
            Request::Rejects { job } => {
                let (job, node) = (node.job(&job)?, node.clone());
                self.later(async move { as_report(&query::rejects(&node, &job).await?) })
            }
            Request::Nodes => as_report(&query::nodes(node)).map(Some),
            Request::Peer(_) if !node.caller.has_all_jobs() => {
                Err(ApiError::new(ErrorCode::Forbidden, "this needs a token for every job"))
            }
            Request::Peer(call) => match Call::decode(&call)? {
                Call::Post(post, first) if !first.last => {
                    let sent = self.uploader.begin(node.clone(), post, first)?;
                    self.later(sent)
                }
                call => self.later(query::answer_peer(node.clone(), call)),
            },
            Request::BackPressure { job } => {
                let (job, node) = (node.job(&job)?, node.clone());
                self.later(async move { as_report(&query::back_pressure(&node, &job).await?) })
            }
            Request::JobStats { job } => {
                let (job, node) = (node.job(&job)?, node.clone());
                self.later(async move { as_report(&query::job_stats(&node, &job).await?) })
            }
            Request::NodeStats => as_report(&self.gate.node_stats(node)).map(Some),
            Request::Submit { job_file, reset, idempotency_key } => {
                let overrides = Overrides::from_lists([reset, Vec::new(), Vec::new()]);
                let options = SubmitOptions { overrides, from_savepoint: None, idempotency_key };
                self.later(submit(node.clone(), job_file, Ok(options)))
            }
            Request::Restore { job_file, reset, url, idempotency_key } => {
                let overrides = Overrides::from_lists([reset, Vec::new(), Vec::new()]);
                let options =
                    SubmitOptions { overrides, from_savepoint: Some(url), idempotency_key };
                self.later(submit(node.clone(), job_file, Ok(options)))
            }
            Request::SubmitWith { job_file, options } => {
                self.later(submit(node.clone(), job_file, serde_json::from_str(&options)))
            }
            Request::Savepoint { job, url, idempotency_key } => {
                let node = node.clone();
                self.later(async move {
                    let key = idempotency_key.as_deref().map(str::as_bytes);
                    query::take_savepoint(&node, job, url, key).await.map(|()| Response::Done)
                })
            }
            Request::Cancel { job } => {
                let node = node.clone();
                self.later(async move { as_report(&query::cancel(&node, &job).await?) })
            }
            Request::Delete { job } => {
                let node = node.clone();
                self.later(async move { query::delete(&node, &job).await.map(|()| Response::Done) })
            }
            Request::Ingest { upload, first } => {
                let sent = self.uploader.start(node, upload, first)?;
                self.later(sent)
            }
            Request::IngestAndRead { upload, event, reads } => {
                self.later(upload::ingest_and_read(node.clone(), upload, event, reads))
            }
            Request::DeleteKey { job, state, key, purges } => {
                let (job, node) = (node.job(&job)?.id, node.clone());
                let erase = Erase { job, state, key, purges };
                self.later(async move { query::erase(&node, erase).await.map(|()| Response::Done) })
            }
            Request::IngestMore(chunk) => self.later(self.uploader.send(chunk)?),
        }
    }

    fn later(&mut self, answer: impl Future<Output = Reply> + Send + 'static) -> Started {
        let (gate, claim) = (self.gate.clone(), mem::take(&mut self.claim));
        let Claim { id, is_long_read, .. } = claim;
        let task = self.slow.spawn(query::keeping_permit(async move {
            let (answer, mut frame) = (answer.await, Vec::new());
            if let Ok(Response::Entries(found)) = &answer {
                let entries = found.entries.iter().flatten();
                // A large frame would be copied again and again as it grew.
                frame.reserve(entries.map(|entry| query::weight_bytes("", entry)).sum());
            }
            let room = write_answer(&gate, &claim, answer, &mut frame);
            let ends_stream = claim.is_of_stream && room.is_none();
            let room = room.unwrap_or_default();
            Answer { id, frame, room, ends_stream, _in_flight: claim.in_flight }
        }));
        if is_long_read {
            self.long_reads.insert(id, task);
        }
        Ok(None)
    }
}

/// Appends an answer and returns its room, or appends the refusal of a read that there is none for.
fn write_answer(gate: &Gate, claim: &Claim, answer: Reply, output: &mut Vec<u8>) -> Option<Room> {
    let (start, mut error) = (output.len(), answer.as_ref().err().map(|error| error.code));
    wire::write_response(claim.id, answer.unwrap_or_else(Response::Error), output);
    let room = match gate.room_for_answer(output.len() - start) {
        Err(refusal) if claim.is_read => {
            error = Some(refusal.code);
            output.truncate(start);
            output.shrink_to_fit();
            wire::write_frame(claim.id, &Response::Error(refusal), output);
            None
        }
        room => Some(room.unwrap_or_default()),
    };
    if let Some((kind, began)) = claim.timing {
        gate.timings.record(Protocol::Native, kind, began, error);
    }
    room
}

fn resolve(node: &Node, read: Read, part: Option<Part>) -> Result<(Target, ReadOptions), ApiError> {
    let target = Target::new(&*node.job_by_id(read.job)?, &read.state)?;
    // Another node has checked them, or is asking for a Redis client, who may name any field.
    if read.partitions.is_none() {
        target.check_fields(part.as_ref())?;
    }
    Ok((target, ReadOptions::from_wire(read, part)))
}

async fn submit(
    node: Arc<Node>,
    job_file: String,
    options: serde_json::Result<SubmitOptions>,
) -> Reply {
    let SubmitOptions { overrides, from_savepoint, idempotency_key } =
        options.map_err(|error| bad_request(format!("bad options: {error}")))?;
    let (job_file, idempotency_key) = (job_file.into(), idempotency_key.map(String::into_bytes));
    let submit = query::Submit { job: None, job_file, overrides, from_savepoint, idempotency_key };
    as_report(&query::submit(&node, submit).await?.0)
}
