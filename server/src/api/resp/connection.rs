//! One Redis connection.
//!
//! Answers have no ids, so commands run one at a time, and one that waits for the disk holds up
//! those behind it. A read that memory can answer never leaves this task, and all the answers to
//! one batch of commands go out in one write.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Buf;
use qstate_proto::{ApiError, ErrorCode};

use super::Shared;
use super::commands::{self, Action, Context, Control, entry, hashes, info, keys, scan, strings};
use super::fault::{Fault, Outcome};
use super::frame::{Frame, Limits, Parser};
use super::keyspace::Keyspace;
use super::reply::Reply;
use super::session::Session;
use super::transaction::Transaction;
use crate::api::gate::{Room, SMALL_BYTES};
use crate::api::link::{End, Link, Peer};
use crate::api::rights::{self, Role};
use crate::api::stream::Stream;
use crate::api::timings::{Kind, Protocol};
use crate::query::keeping_permit;

/// A multi-get may be this far past its limit, and still be refused without ending the connection.
const SPARE_ARGUMENTS: usize = 50_000;
/// Enough for any command that shows a token.
const STRANGER_LIMITS: Limits = Limits { max_bytes: SMALL_BYTES / 2, max_arguments: 256 };
/// How many pipelined `GET`s are read as one multi-get, which costs half as much for each.
const GETS_TOGETHER: RangeInclusive<usize> = 4..=128;
/// Answers are sent after a command that takes this long, so that a peer that has left is found out
/// before the rest of its pipeline is run.
const SLOW_COMMAND: Duration = Duration::from_millis(100);

struct Connection {
    link: Link,
    parser: Parser,
    limits: Limits,
    /// A stranger until it has made a request with any token that is needed.
    peer: Peer,
    /// How many more commands are to be taken singly, since they could not be answered together.
    singly: usize,
    caller: Caller,
}

/// All that a command may use or change.
struct Caller {
    session: Session,
    keyspace: Keyspace,
    transaction: Option<Transaction>,
}

/// What a command leaves for the connection to do.
#[derive(Default)]
enum Next {
    #[default]
    Nothing,
    Flush,
    Run(Transaction),
    Close,
}

pub async fn serve(stream: Stream, shared: Arc<Shared>) -> io::Result<()> {
    let settings = shared.node.settings();
    let limits = Limits {
        max_bytes: settings.max_request_bytes.max(SMALL_BYTES),
        max_arguments: settings.max_multi_get_keys + SPARE_ARGUMENTS,
    };
    let caller = Caller {
        keyspace: Keyspace::new(shared.node.clone(), stream.gate.clone()),
        session: Session::new(shared, &stream)?,
        transaction: None,
    };
    let (link, parser) = (Link::new(stream), Parser::default());
    let mut connection =
        Connection { link, parser, limits, peer: Peer::Stranger, singly: 0, caller };
    let outcome = connection.run().await;

    let Connection { link, peer, caller, .. } = connection;
    let protocol = caller.session.protocol;
    drop(caller);
    // A pool would take the reason for the answer to its next command, and fail that. A connection
    // that is simply closed, it replaces.
    let was_idle = peer == Peer::Idle && link.input.is_empty();
    let tell = |refusal: ApiError, output: &mut Vec<u8>| {
        if !was_idle {
            Reply::new(output, protocol).fail(&refusal.into());
        }
    };
    link.close(outcome, tell).await
}

impl Connection {
    async fn run(&mut self) -> Result<(), End> {
        loop {
            while let Some(next) = self.answer_next().await? {
                match next {
                    Next::Nothing => {}
                    Next::Flush => drop(self.send().await?),
                    Next::Run(transaction) => self.run_queued(transaction).await?,
                    Next::Close => return Ok(()),
                }
                if self.link.is_full() {
                    self.flush().await?;
                }
            }
            let has_more = self.flush().await?;
            if !has_more && !self.link.receive(self.peer, None).await? {
                return Ok(());
            }
        }
    }

    /// Answers the command at the front of the input, if that is whole.
    async fn answer_next(&mut self) -> Result<Option<Next>, ApiError> {
        if self.singly == 0 && self.answer_gets().is_some() {
            return Ok(Some(Next::Nothing));
        }
        self.singly = self.singly.saturating_sub(1);
        let needs_token = self.caller.session.role == Role::Anyone;
        let limits = if needs_token { STRANGER_LIMITS } else { self.limits };
        let (input, output, stream) = self.link.parts();
        let frame = self.parser.parse(input, limits).map_err(|error| match error.code {
            ErrorCode::TooLarge if needs_token => rights::no_token(),
            _ => error,
        });
        let Some(frame) = frame? else { return Ok(None) };
        let length = frame.bytes.len();
        let (next, room) = keeping_permit(self.caller.answer(frame, output, stream)).await;
        self.link.input.advance(length);
        self.link.hold(room);
        if self.caller.session.role > Role::Anyone {
            self.peer = Peer::Idle;
        }
        Ok(Some(next))
    }

    /// Answers the `GET`s at the front of the input together, or else changes nothing that a peer sees.
    fn answer_gets(&mut self) -> Option<()> {
        let Caller { session, keyspace, transaction: None } = &mut self.caller else { return None };
        keyspace.use_node(&session.node);
        let (mut keys, mut rest) = (Vec::new(), &self.link.input[..]);
        while keys.len() < *GETS_TOGETHER.end()
            && let Some((key, after)) = self.parser.peek_get(rest)
        {
            keys.push(key);
            rest = after;
        }
        self.singly = keys.len();
        if session.role < Role::Read || !GETS_TOGETHER.contains(&keys.len()) {
            return None;
        }
        let (began, taken_bytes) = (Instant::now(), self.link.input.len() - rest.len());
        let mut answers = Vec::with_capacity(16 * keys.len());
        let mut reply = Reply::new(&mut answers, session.protocol);
        keyspace.values_now(&keys)?.into_iter().for_each(|value| strings::write(value, &mut reply));
        let room = session.gate.room_for_answer(answers.len()).ok()?;
        session.gate.timings.record_gets(Protocol::Redis, began, keys.len() as u64);
        self.link.output.extend_from_slice(&answers);
        self.link.input.advance(taken_bytes);
        self.link.hold(room);
        (self.peer, self.singly) = (Peer::Idle, 0);
        Some(())
    }

    /// Each answer is an element of the array that `EXEC` has begun.
    async fn run_queued(&mut self, transaction: Transaction) -> Result<(), End> {
        let mut rest = &transaction.frames[..];
        while let Some(frame) = self.parser.parse(rest, self.limits)? {
            rest = &rest[frame.bytes.len()..];
            let (_, output, stream) = self.link.parts();
            let (next, room) = keeping_permit(self.caller.answer(frame, output, stream)).await;
            self.link.hold(room);
            if self.link.is_full() {
                self.flush().await?;
            } else if matches!(next, Next::Flush) {
                self.send().await?;
            }
        }
        Ok(())
    }

    /// Returns whether more input came meanwhile. Most clients send a whole pipeline before they read.
    async fn flush(&mut self) -> io::Result<bool> {
        self.caller.keyspace.end_batch();
        self.send().await
    }

    /// [`Self::flush`] in the middle of a batch.
    async fn send(&mut self) -> io::Result<bool> {
        self.caller.keyspace.forget_recent();
        if self.caller.session.role == Role::Anyone {
            return self.link.flush().await.map(|()| false);
        }
        self.link.flush_reading_ahead().await
    }
}

impl Caller {
    /// Appends the answer to `output`. Its room must be kept until it is sent.
    async fn answer(
        &mut self,
        frame: Frame<'_>,
        output: &mut Vec<u8>,
        stream: &Stream,
    ) -> (Next, Room) {
        let mut reply = Reply::new(output, self.session.protocol);
        let (began, mut kind) = (Instant::now(), Kind::Other);
        let mut has_waited = false;
        let abandoned = async {
            has_waited = true;
            stream.until_abandoned().await
        };
        let executed = tokio::select! {
            biased;
            executed = self.execute(frame, &mut reply, &mut kind) => executed,
            refusal = abandoned => Err(refusal.into()),
        };
        let answered = executed
            .and_then(|next| Ok((next, self.session.gate.room_for_answer(reply.written_bytes())?)));
        let error = answered.as_ref().err().map(|fault| fault.code);
        self.session.gate.timings.record(Protocol::Redis, kind, began, error);
        let (next, room) = answered.inspect_err(|fault| reply.fail(fault)).unwrap_or_default();
        match next {
            Next::Nothing if has_waited && began.elapsed() > SLOW_COMMAND => (Next::Flush, room),
            _ => (next, room),
        }
    }

    /// It sets `kind` once it knows what it is to run.
    async fn execute(
        &mut self,
        frame: Frame<'_>,
        reply: &mut Reply<'_>,
        kind: &mut Kind,
    ) -> Outcome<Next> {
        let Self { session, keyspace, transaction } = self;
        let mut arguments = frame.arguments;
        let Some(name) = arguments.next() else { return Ok(Next::Nothing) };
        let command = commands::admit(name, arguments.len(), session.role)
            .inspect_err(|_| transaction.iter_mut().for_each(Transaction::abort))?;
        keyspace.use_node(&session.node);
        if transaction.is_none() {
            *kind = command.action.kind();
        }
        let context = Context { session, keyspace, arguments, reply };
        match command.action {
            Action::Control(control) => return self.control(control, reply),
            _ if let Some(transaction) = transaction => {
                transaction.queue(frame.bytes, session).await?;
                reply.status("QUEUED");
            }
            Action::Get => strings::write(keyspace.value(arguments.at(0), None).await?, reply),
            Action::GetMany => strings::get_many(context).await?,
            Action::Entry => entry::read(context).await?,
            Action::Exists => reply.integer(keyspace.count(arguments).await?),
            Action::Key(question) => keys::answer(question, context).await?,
            Action::Object => keys::object(context).await?,
            Action::Memory => keys::memory(context).await?,
            Action::Range => strings::range(context).await?,
            Action::Length => strings::length(context).await?,
            Action::Hash(hash) => hashes::read(hash, context).await?,
            Action::Scan => scan::scan(context).await?,
            Action::Keys => scan::keys(context).await?,
            Action::Size => reply.integer(scan::count_keys(session).await?.all),
            Action::Info => info::info(context).await?,
            Action::Local(answer) => answer(session, arguments, reply)?,
        }
        Ok(Next::Nothing)
    }

    fn control(&mut self, control: Control, reply: &mut Reply) -> Outcome<Next> {
        let without_multi = |name| Fault::bad("ERR", format!("{name} without MULTI"));
        match control {
            Control::Multi if self.transaction.is_some() => {
                return Err(Fault::bad("ERR", "MULTI calls cannot be nested"));
            }
            Control::Multi => self.transaction = Some(Transaction::default()),
            Control::Discard => {
                self.transaction.take().ok_or_else(|| without_multi("DISCARD"))?;
            }
            Control::Exec => {
                let transaction = self.transaction.take().ok_or_else(|| without_multi("EXEC"))?;
                reply.array(transaction.commands()?);
                return Ok(Next::Run(transaction));
            }
            Control::Reset => {
                self.transaction = None;
                self.session.reset();
                reply.status("RESET");
                return Ok(Next::Nothing);
            }
            Control::Quit => {
                reply.status("OK");
                return Ok(Next::Close);
            }
        }
        reply.status("OK");
        Ok(Next::Nothing)
    }
}
