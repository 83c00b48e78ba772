//! Reads records from TCP connections: one that it makes and keeps up, or any that it accepts.
//!
//! A socket has no acknowledgement, so what was read and not yet logged at a crash is lost. While
//! the job is behind nothing is read, and TCP holds the sender back.

use std::collections::VecDeque;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read as _};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::compression::BLOCK_BYTES;
use super::{Drained, Intake, Read, Setup, Source, SourceError};
use crate::backoff::Backoff;
use crate::format::{Bookmark, Format, Parser};
use crate::job::{Socket, SourcePlan, SourceSpec};
use crate::log::SplitId;
use crate::meter::Activity;

/// Further senders wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 256;
const CONNECT_WAIT: Duration = Duration::from_secs(1);
/// How long it waits after it could not accept a connection.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How long one call waits for input.
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

struct Connection {
    stream: TcpStream,
    peer: SocketAddr,
    parser: Parser,
    /// The parser may have whole records already.
    has_backlog: bool,
    /// The last read filled its block, so more is likely waiting.
    filled_block: bool,
    has_ended: bool,
    /// It was accepted, and has sent nothing yet.
    may_be_browser: bool,
}

pub struct SocketSource {
    setup: Setup,
    settings: Socket,
    listener: Option<TcpListener>,
    /// The one that was read last is at the back, so each gets its turn.
    connections: VecDeque<Connection>,
    retry_at: Instant,
    backoff: Backoff,
    last_problem: Option<String>,
    block: Vec<u8>,
}

impl SocketSource {
    pub fn new(setup: Setup, settings: Socket) -> Self {
        Self {
            setup,
            settings,
            listener: None,
            connections: VecDeque::new(),
            retry_at: Instant::now(),
            backoff: Backoff::default(),
            last_problem: None,
            block: vec![0; BLOCK_BYTES],
        }
    }

    /// Binds or connects.
    fn establish(&mut self) -> Result<(), SourceError> {
        match self.settings.clone() {
            Socket::Listen(address) => self.listener = Some(listen(&address)?),
            Socket::Connect(address) => {
                let connected = connect(&address).and_then(|stream| self.add(stream));
                connected.map_err(|error| format!("cannot connect to {address}: {error}"))?;
            }
        }
        self.last_problem = None;
        Ok(())
    }

    fn add(&mut self, stream: TcpStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        // Otherwise a peer that vanishes without a word would be waited for for ever.
        rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
        rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(30))?;
        let format = self.setup.plan.input.format_for(Some(Format::Text), &self.setup.plan.fields);
        self.connections.push_back(Connection {
            peer: stream.peer_addr()?,
            stream,
            parser: self.setup.parser(format, Bookmark::default()),
            has_backlog: false,
            filled_block: false,
            has_ended: false,
            may_be_browser: self.listener.is_some(),
        });
        Ok(())
    }

    fn back_off(&mut self, problem: String) {
        self.last_problem = Some(problem);
        self.retry_at = Instant::now() + self.backoff.next_pause();
    }

    /// Waits a moment for input, accepts who is waiting, and takes out the first connection with any.
    fn next_ready(&mut self) -> io::Result<Option<Connection>> {
        if let Some(index) = self.connections.iter().position(|connection| connection.has_backlog) {
            return Ok(self.connections.remove(index));
        }
        let listener = self.listener.as_ref().filter(|_| self.connections.len() < MAX_CONNECTIONS);
        let streams = self.connections.iter().map(|it| PollFd::new(&it.stream, PollFlags::IN));
        let listener_fd = listener.map(|listener| PollFd::new(listener, PollFlags::IN));
        let mut fds: Vec<_> = streams.chain(listener_fd).collect();
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&POLL)))?;
        let ready = fds[..self.connections.len()].iter().position(|fd| !fd.revents().is_empty());
        match listener.map(TcpListener::accept) {
            Some(Ok((stream, _))) => self.add(stream)?,
            Some(Err(error)) if error.kind() != WouldBlock && ready.is_none() => return Err(error),
            _ => {}
        }
        Ok(ready.and_then(|index| self.connections.remove(index)))
    }
}

impl Connection {
    /// Gives `intake` what has arrived, and says whether the connection has more to give.
    fn read(&mut self, block: &mut [u8], intake: &mut dyn Intake) -> io::Result<bool> {
        if !self.has_backlog {
            self.filled_block = false;
            match self.stream.read(block) {
                // Only a clean close makes a record of a last line that has no newline.
                Ok(0) => {
                    self.parser.close();
                    self.has_ended = true;
                }
                Ok(length) if self.may_be_browser && is_from_browser(&block[..length]) => {
                    return Err(io::Error::other("it sent an HTTP request; post events to --http"));
                }
                Ok(length) => {
                    self.may_be_browser = false;
                    self.filled_block = length == block.len();
                    self.parser.push(&block[..length]);
                    self.parser.pause();
                }
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        self.has_backlog =
            intake.drain(&mut self.parser).map_err(io::Error::other)? == Drained::Full;
        Ok(self.has_backlog || !self.has_ended)
    }
}

impl Source for SocketSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        if self.listener.is_none() && self.connections.is_empty() {
            if let Some(wait) = self.retry_at.checked_duration_since(Instant::now()) {
                return Ok(Read::Idle(wait));
            }
            if let Err(error) = self.establish() {
                self.back_off(error.0);
            }
            return Ok(Read::Idle(Duration::ZERO));
        }
        let mut connection = match self.next_ready() {
            Ok(Some(connection)) => connection,
            Ok(None) => return Ok(Read::Idle(Duration::ZERO)),
            Err(error) => {
                self.last_problem = Some(format!("cannot accept a connection: {error}"));
                return Ok(Read::Idle(ACCEPT_PAUSE));
            }
        };
        let peer = connection.peer;
        match connection.read(&mut self.block, intake) {
            Ok(true) => {
                self.backoff = Backoff::default();
                self.connections.push_back(connection);
            }
            Ok(false) if self.listener.is_some() => {}
            Ok(false) => self.back_off(format!("{peer} closed the connection")),
            Err(error) => self.back_off(format!("dropped the connection with {peer}: {error}")),
        }
        let name = format!("socket {peer}");
        Ok(Read::Records { split: SplitId::PUSH, name, cursor: Bytes::new() })
    }

    fn take_over(&mut self, setup: &Setup) -> bool {
        let SourcePlan { source, input, fields, .. } = &*setup.plan;
        if *source != SourceSpec::Socket(self.settings.clone()) {
            return false;
        }
        // A stream cannot change its format halfway, so its sender must start again.
        let format = input.format_for(Some(Format::Text), fields);
        self.connections.retain(|connection| connection.parser.format() == format);
        self.connections.iter_mut().for_each(|connection| connection.parser.refit(input, fields));
        self.setup = setup.clone();
        true
    }

    fn activity(&self) -> Activity {
        let is_down = self.listener.is_none() && self.connections.is_empty();
        match self.connections.back() {
            _ if is_down && self.last_problem.is_some() => Activity::Unreachable,
            Some(last) if last.has_backlog || last.filled_block => Activity::Working,
            _ => Activity::Idle,
        }
    }

    fn condition(&self) -> Option<String> {
        let address = self.listener.as_ref().and_then(|listener| listener.local_addr().ok());
        let count = self.connections.len();
        Some(match (address, self.connections.front(), &self.last_problem) {
            (Some(address), _, None) => format!("listening on {address}, {count} connected"),
            (Some(address), _, Some(problem)) => {
                format!("listening on {address}, {count} connected; last problem: {problem}")
            }
            (None, Some(connection), _) => format!("connected to {}", connection.peer),
            (None, None, Some(problem)) => format!("retrying: {problem}"),
            (None, None, None) => "starting".to_owned(),
        })
    }
}

/// Any web page can make a browser post to this port, and the lines of the body would be records.
/// A browser's first read has its `Host` on the second line, unless a long path pushes that out.
fn is_from_browser(start: &[u8]) -> bool {
    const LONG_LINE_BYTES: usize = 1024;
    let methods = ["GET /", "HEAD /", "POST /", "OPTIONS /"];
    let mut lines = start.split(|byte| *byte == b'\n');
    methods.iter().any(|method| start.starts_with(method.as_bytes()))
        && (lines.next().is_some_and(|line| line.len() >= LONG_LINE_BYTES)
            || lines.next().is_some_and(|line| line.starts_with(b"Host:")))
}

pub fn listen(address: &str) -> Result<TcpListener, SourceError> {
    let listener = TcpListener::bind(address).and_then(|it| it.set_nonblocking(true).map(|()| it));
    listener.map_err(|error| SourceError(format!("cannot listen on {address}: {error}")))
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_WAIT));
    }
    outcome
}
