//! An accepted connection, with or without TLS, that gives up on a peer that does not read.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use qstate_proto::{ApiError, ErrorCode};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf, Ready};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout, timeout_at};
use tokio_rustls::server::TlsStream;

use super::gate::{ConnectionPermit, Gate};
use super::rights::Login;

/// How long a peer that is still sending gets to finish, and to see why it was refused.
const LINGER: Duration = Duration::from_secs(5);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// TCP does not tell a peer that has left from one that has only finished writing. So a read goes on
/// for this long after either, and no longer.
pub const HALF_CLOSED_GRACE: Duration = Duration::from_secs(3);

pub struct Stream {
    transport: Transport,
    pub gate: Arc<Gate>,
    pub permit: ConnectionPermit,
    pub login: Arc<Login>,
    /// When the peer must have done its handshake and made a request that it may make.
    pub introduce_by: Instant,
    pub traffic: Arc<Traffic>,
    /// Runs while the peer takes nothing of what is written.
    stall: Option<Pin<Box<Sleep>>>,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Byte counts, which wrap, for a protocol that lends its stream to a library.
#[derive(Default)]
pub struct Traffic {
    pub read: AtomicUsize,
    pub written: AtomicUsize,
}

impl Stream {
    pub async fn open(
        socket: TcpStream,
        permit: ConnectionPermit,
        login: Arc<Login>,
        gate: Arc<Gate>,
    ) -> io::Result<Self> {
        let introduce_by = Instant::now() + gate.bounds.peer_timeout;
        socket.set_nodelay(true)?;
        // A quiet watch has no deadline, so only this finds that its peer has vanished.
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE_AFTER)?;
        let transport = match &gate.tls {
            // Boxed, or every plain connection's task would have room for a handshake.
            Some(tls) => {
                let handshake = Box::pin(timeout_at(introduce_by, tls.read().accept(socket)));
                Transport::Tls(Box::new(handshake.await??))
            }
            None => Transport::Plain(socket),
        };
        Ok(Self {
            transport,
            gate,
            permit,
            login,
            introduce_by,
            traffic: Arc::default(),
            stall: None,
        })
    }

    /// Ends the connection so that the last answer arrives. Closing a socket with unread input would
    /// reset it, and a peer that writes all before it reads would see only that.
    pub async fn close(mut self) {
        let _ = self.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy(self.socket(), &mut tokio::io::sink())).await;
    }

    /// Ends once it has run for [`HALF_CLOSED_GRACE`] and the peer has closed its side, even if not
    /// all of the peer's bytes have been read.
    pub async fn until_abandoned(&self) -> ApiError {
        loop {
            sleep(HALF_CLOSED_GRACE).await;
            let readiness = self.tcp().ready(Interest::READABLE).now_or_never();
            if readiness.is_some_and(|ready| ready.map_or(true, Ready::is_read_closed)) {
                return Self::abandoned();
            }
        }
    }

    pub fn abandoned() -> ApiError {
        let message = "the read was stopped, since its caller had closed the connection";
        ApiError::new(ErrorCode::Timeout, message)
    }

    pub fn tcp(&self) -> &TcpStream {
        match &self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.get_ref().0,
        }
    }

    fn socket(&mut self) -> &mut TcpStream {
        match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.get_mut().0,
        }
    }

    /// Passes on the outcome of a write, or fails it once none has got anywhere for too long.
    fn unless_stalled<T>(
        &mut self,
        context: &mut Context<'_>,
        outcome: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            self.stall = None;
            return outcome;
        }
        let bounds = self.gate.bounds;
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(bounds.peer_timeout)));
        ready!(stall.as_mut().poll(context));
        // Or the kernel would go on holding what is unsent.
        sockopt::set_socket_linger(self.socket(), Some(Duration::ZERO))?;
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, bounds.too_slow("read an answer"))))
    }

    fn wrote(
        &mut self,
        context: &mut Context<'_>,
        outcome: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let length = ready!(self.unless_stalled(context, outcome))?;
        self.traffic.written.fetch_add(length, Relaxed);
        Poll::Ready(Ok(length))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let outcome = ready!(match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_read(context, buffer),
            Transport::Tls(tls) => Pin::new(tls).poll_read(context, buffer),
        });
        self.traffic.read.fetch_add(buffer.filled().len() - before, Relaxed);
        Poll::Ready(match outcome {
            // Many TLS clients just hang up. Every protocol here can tell a request that is cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_write(context, bytes),
            Transport::Tls(tls) => Pin::new(tls).poll_write(context, bytes),
        };
        self.wrote(context, outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_write_vectored(context, slices),
            Transport::Tls(tls) => Pin::new(tls).poll_write_vectored(context, slices),
        };
        self.wrote(context, outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Transport::Tls(tls) = &mut self.transport else { return Poll::Ready(Ok(())) };
        let outcome = Pin::new(tls).poll_flush(context);
        self.unless_stalled(context, outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_shutdown(context),
            Transport::Tls(tls) => Pin::new(tls).poll_shutdown(context),
        };
        self.unless_stalled(context, outcome)
    }
}

/// A timer for a deadline that keeps moving. It is set again only when it rings too early or would
/// ring too late, so a busy connection does not touch the runtime's timers at each request.
pub struct Alarm(Pin<Box<Sleep>>);

impl Alarm {
    pub fn new(deadline: Instant) -> Self {
        Self(Box::pin(sleep_until(deadline)))
    }

    pub fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if deadline < self.0.deadline() {
            self.0.as_mut().reset(deadline);
        }
        ready!(self.0.as_mut().poll(context));
        if deadline > self.0.deadline() {
            self.0.as_mut().reset(deadline);
        }
        self.0.as_mut().poll(context)
    }
}
