//! The buffers and deadlines of a connection whose protocol is parsed here, and not by a library.
//!
//! A protocol loops: take the whole requests out of `input`, append their answers to `output`,
//! [`Link::flush`], [`Link::receive`]. However that ends, it calls [`Link::close`].

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::{io, mem};

use bytes::{BufMut, BytesMut};
use qstate_proto::ApiError;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::Instant;

use super::gate::{Room, SMALL_BYTES};
use super::rights::Login;
use super::stream::{Alarm, Stream};

/// Answers are sent once this many bytes wait, so a peer that does not read cannot pile them up.
const FLUSH_BYTES: usize = 32 << 10;

pub struct Link {
    pub input: BytesMut,
    pub output: Vec<u8>,
    stream: Stream,
    /// For `input`, while that holds a large request.
    input_room: Room,
    output_room: Room,
    /// The length of `input` after the last read. If it is shorter now, a request was taken.
    received_bytes: usize,
    /// When the node began to wait for the rest of the request at the front of `input`.
    partial_since: Option<Instant>,
    alarm: Alarm,
}

/// What a peer is to the node, which decides how long it may be silent.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// It has made no request yet, or has not shown the token that the node needs.
    Stranger,
    /// It has no request under way.
    Idle,
    /// It is waiting for an answer, so its silence is no fault.
    Waiting,
}

/// Why a connection ends before its peer is done.
#[derive(derive_more::From)]
pub enum End {
    /// The peer is to be told, in the protocol's own shape.
    Refused(ApiError),
    Broken(io::Error),
}

impl Link {
    pub fn new(stream: Stream) -> Self {
        Self {
            input: BytesMut::new(),
            output: Vec::new(),
            alarm: Alarm::new(stream.introduce_by),
            stream,
            input_room: Room::default(),
            output_room: Room::default(),
            received_bytes: 0,
            partial_since: None,
        }
    }

    pub fn login(&self) -> &Login {
        &self.stream.login
    }

    /// `input` and `output`, and the stream to listen to while the one is answered into the other.
    pub fn parts(&mut self) -> (&BytesMut, &mut Vec<u8>, &Stream) {
        (&self.input, &mut self.output, &self.stream)
    }

    /// Reads more into `input`, or returns false if the peer has sent all. It is safe to cancel.
    ///
    /// `request_bytes` is the whole length of the request at the front of `input`, if that is known.
    /// The protocol must have refused one that is past its limit.
    pub async fn receive(&mut self, peer: Peer, request_bytes: Option<usize>) -> Result<bool, End> {
        let bounds = self.stream.gate.bounds;
        if self.stream.permit.is_spare {
            return Err(bounds.too_many_connections().into());
        }
        let unknown = || bounds.too_slow("make a first request, with a token if one is needed");
        // Checked first, since a stranger that never stops sending would never be waited for.
        if peer == Peer::Stranger && Instant::now() >= self.stream.introduce_by {
            return Err(unknown().into());
        }
        drop(self.take_room());
        let space = self.make_space(request_bytes).await?;

        let is_partial = !self.input.is_empty();
        let deadline = match peer {
            Peer::Stranger => Some(self.stream.introduce_by),
            _ if is_partial => {
                Some(*self.partial_since.get_or_insert_with(Instant::now) + bounds.peer_timeout)
            }
            Peer::Idle => Some(Instant::now() + bounds.idle_timeout),
            Peer::Waiting => None,
        };
        let Self { stream, input, alarm, .. } = self;
        let mut space = input.limit(space);
        let rings =
            poll_fn(|context| deadline.map_or(Poll::Pending, |at| alarm.poll_until(context, at)));
        let length = tokio::select! {
            biased;
            length = stream.read_buf(&mut space) => length?,
            () = rings => return Err(End::Refused(match peer {
                Peer::Stranger => unknown(),
                _ if is_partial => bounds.too_slow("send a request"),
                _ => bounds.too_idle(),
            })),
        };
        self.received_bytes = self.input.len();
        Ok(length > 0)
    }

    /// Call it after taking a request out of `input`, to keep its room while it is worked on.
    pub fn take_room(&mut self) -> Room {
        if self.input.len() == self.received_bytes {
            return Room::default();
        }
        (self.received_bytes, self.partial_since) = (self.input.len(), None);
        if self.input_room.bytes() == 0 || self.input.len() >= SMALL_BYTES {
            return Room::default();
        }
        self.input = BytesMut::from(&self.input[..]);
        mem::take(&mut self.input_room)
    }

    /// Returns how many bytes may be read. Room is taken only once a peer has filled what is free,
    /// and then for all of a known length: requests that each hold a part can block one another.
    async fn make_space(&mut self, request_bytes: Option<usize>) -> Result<usize, ApiError> {
        let length = self.input.len();
        let allowed = self.input_room.bytes().max(SMALL_BYTES);
        if length < allowed {
            self.input.reserve(allowed - length);
            return Ok(allowed - length);
        }
        let wanted = request_bytes.filter(|bytes| *bytes > length).unwrap_or(2 * length);
        self.stream.gate.room_for_request(&mut self.input_room, wanted).await?;
        self.move_input(wanted.max(self.input_room.bytes()));
        // The wait for room was not the peer's fault.
        self.partial_since = None;
        Ok(wanted - length)
    }

    fn move_input(&mut self, capacity_bytes: usize) {
        let mut moved = BytesMut::with_capacity(capacity_bytes);
        moved.extend_from_slice(&self.input);
        self.input = moved;
    }

    /// Keeps the room of an answer in `output` until that is sent.
    pub fn hold(&mut self, room: Room) {
        self.output_room.add(room);
    }

    /// Whether `output` must be flushed before another request is taken.
    pub fn is_full(&self) -> bool {
        self.output.len() >= FLUSH_BYTES
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        let mut sent_bytes = 0;
        poll_fn(|context| self.poll_send(context, &mut sent_bytes)).await
    }

    /// [`Self::flush`] for a peer that may send all of its requests before it reads an answer. While
    /// it takes nothing, they are read as far as there is room. Returns whether `input` has grown.
    pub async fn flush_reading_ahead(&mut self) -> io::Result<bool> {
        let (before, mut sent_bytes) = (self.input.len(), 0);
        poll_fn(|context| {
            let sent = self.poll_send(context, &mut sent_bytes);
            // The end of the input, or an error, is met again by a later call.
            while sent.is_pending()
                && self.make_space_ahead()
                && let Poll::Ready(Ok(length @ 1..)) =
                    pin!(self.stream.read_buf(&mut self.input)).poll(context)
            {
                self.received_bytes += length;
            }
            sent
        })
        .await?;
        Ok(self.input.len() > before)
    }

    /// Once all of `output` is sent, it empties that and gives its room back.
    fn poll_send(&mut self, context: &mut Context, sent_bytes: &mut usize) -> Poll<io::Result<()>> {
        while let unsent @ [_, ..] = &self.output[*sent_bytes..] {
            match ready!(Pin::new(&mut self.stream).poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => *sent_bytes += length,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.output.clear();
        self.output.shrink_to(2 * FLUSH_BYTES);
        self.output_room = Room::default();
        Poll::Ready(Ok(()))
    }

    /// Says whether `input` can take more.
    fn make_space_ahead(&mut self) -> bool {
        let wanted = SMALL_BYTES.max(2 * self.input.len());
        if self.input.len() == self.input.capacity()
            && (wanted == SMALL_BYTES
                || self.stream.gate.room_for_reading_ahead(&mut self.input_room, wanted))
        {
            self.move_input(wanted);
        }
        self.input.len() < self.input.capacity()
    }

    /// Ends the connection. If it was refused, `tell` first appends the refusal to the output.
    pub async fn close(
        mut self,
        outcome: Result<(), End>,
        tell: impl FnOnce(ApiError, &mut Vec<u8>),
    ) -> io::Result<()> {
        (self.input, self.input_room) = Default::default();
        let outcome = match outcome {
            Ok(()) => Ok(()),
            Err(End::Broken(error)) => return Err(error),
            Err(End::Refused(refusal)) => {
                tell(refusal.clone(), &mut self.output);
                Err(io::Error::other(refusal))
            }
        };
        self.flush().await?;
        self.stream.close().await;
        outcome
    }
}
