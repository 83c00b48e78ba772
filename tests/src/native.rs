//! The native protocol without the client, for tests that need to choose each byte.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use bytes::BytesMut;
use qstate_proto::wire::{self, Request, Response};

use crate::PATIENCE;

/// A TCP connection to a server.
pub struct Connection {
    stream: TcpStream,
    received: BytesMut,
}

impl Connection {
    /// Connects, and sends nothing.
    #[track_caller]
    pub fn silent(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, received: BytesMut::new() }
    }

    #[track_caller]
    pub(crate) fn greeted(address: SocketAddr) -> Self {
        let mut connection = Self::silent(address);
        connection.write(&wire::greeting());
        wire::parse_greeting(&connection.read()).unwrap();
        connection
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    /// Receives exactly `N` bytes.
    #[track_caller]
    pub fn read<const N: usize>(&mut self) -> [u8; N] {
        while self.received.len() < N {
            assert!(self.fill(), "the server closed the connection");
        }
        self.received.split_to(N)[..].try_into().unwrap()
    }

    /// Sends a request, without waiting for its response.
    #[track_caller]
    pub fn send(&mut self, id: u64, request: &Request) {
        let mut frame = Vec::new();
        wire::write_frame(id, request, &mut frame);
        self.write(&frame);
    }

    /// Receives the next response, with its request's id.
    #[track_caller]
    pub fn receive(&mut self) -> (u64, Response) {
        loop {
            if let Some(frame) = wire::read_frame(&mut self.received, usize::MAX).unwrap() {
                return frame;
            }
            assert!(self.fill(), "the server closed the connection");
        }
    }

    /// Sends a request, and receives its response.
    #[track_caller]
    pub fn ask(&mut self, request: &Request) -> Response {
        self.send(7, request);
        let (id, response) = self.receive();
        assert_eq!(id, 7);
        response
    }

    /// Tells the server that nothing more will be sent.
    pub fn finish_writing(&mut self) {
        self.stream.shutdown(Shutdown::Write).unwrap();
    }

    /// Waits for the server to close the connection, and returns the bytes not yet taken.
    #[track_caller]
    pub fn wait_until_closed(mut self) -> Vec<u8> {
        while self.fill() {}
        self.received.to_vec()
    }

    /// Reads some more, or returns false if the connection is closed.
    #[track_caller]
    fn fill(&mut self) -> bool {
        let mut chunk = [0; 16 << 10];
        let length = match self.stream.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => 0,
            result => result.expect("the server sends something, or closes the connection"),
        };
        self.received.extend_from_slice(&chunk[..length]);
        length > 0
    }
}
