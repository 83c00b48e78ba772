//! A node whose every move is made by the test.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use qstate_client::{ErrorCode, JobId, Position, QueryableStateClient, State};
use qstate_proto::ApiError;
use qstate_proto::wire::{self, Content, Entry, Freshness, Location, Reading, Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::join;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

/// Passes only when a test is stuck.
pub const LONG: Duration = Duration::from_secs(30);
/// For tests that let the deadline pass.
pub const SHORT: Duration = Duration::from_secs(1);
pub const JOB: u128 = 7;

pub struct Node(TcpListener);

impl Node {
    pub async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// Its port refuses connections from now on, and stays bound so that no other test is given it.
    pub fn stop(self) -> TcpSocket {
        let (address, port) = (self.0.local_addr().unwrap(), TcpSocket::new_v4().unwrap());
        port.set_reuseaddr(true).unwrap();
        drop(self);
        port.bind(address).unwrap();
        port
    }

    pub fn start_at(port: TcpSocket) -> Self {
        Self(port.listen(16).unwrap())
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    pub async fn accept_saying(&self, greeting: &[u8]) -> Peer {
        let accepted = timeout(LONG, self.0.accept()).await.expect("no client came");
        let mut peer = Peer { stream: accepted.unwrap().0, buffer: BytesMut::new() };
        peer.stream.set_nodelay(true).unwrap();
        let mut theirs = [0; wire::GREETING_BYTES];
        peer.stream.read_exact(&mut theirs).await.unwrap();
        assert_eq!(theirs, wire::greeting());
        peer.send_bytes(greeting).await;
        peer
    }

    pub async fn accept(&self) -> Peer {
        self.accept_saying(&wire::greeting()).await
    }
}

/// The node's end of one connection.
pub struct Peer {
    stream: TcpStream,
    buffer: BytesMut,
}

impl Peer {
    /// `None` once the client has hung up.
    pub async fn next(&mut self) -> Option<(u64, Request)> {
        loop {
            if let Some(frame) = wire::read_frame(&mut self.buffer, 1 << 20).unwrap() {
                return Some(frame);
            }
            let read = timeout(LONG, self.stream.read_buf(&mut self.buffer));
            read.await.expect("the client fell silent").ok().filter(|&bytes| bytes > 0)?;
        }
    }

    pub async fn request(&mut self) -> (u64, Request) {
        self.next().await.expect("the client hung up")
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub async fn send(&mut self, id: u64, response: Response) {
        let mut bytes = Vec::new();
        wire::write_frame(id, &response, &mut bytes);
        self.send_bytes(&bytes).await;
    }

    /// Answers the next request, and returns it.
    pub async fn answer(&mut self, response: Response) -> Request {
        let (id, request) = self.request().await;
        self.send(id, response).await;
        request
    }

    pub async fn answer_lookup(&mut self, response: Response) {
        let request = self.answer(response).await;
        assert!(matches!(request, Request::Locate { .. }), "{request:?}");
    }

    /// Returns the `after` that the read asked for.
    pub async fn answer_read(&mut self, response: Response) -> Option<Position> {
        match self.answer(response).await {
            Request::Get { after, .. } => after,
            other => panic!("expected a read: {other:?}"),
        }
    }

    /// Until the client hangs up, gives each key itself as its value.
    pub async fn echo_keys(mut self) {
        while let Some((id, request)) = self.next().await {
            self.send(id, echo(request)).await;
        }
    }
}

pub fn echo(request: Request) -> Response {
    match request {
        Request::Locate { .. } => here(),
        Request::Get { key, .. } => value(&key),
        Request::GetMany { keys, .. } => Response::Entries(wire::Entries {
            freshness: freshness(&[Some(1)]),
            entries: keys.iter().map(|key| Some(entry(key))).collect(),
        }),
        other => panic!("expected a lookup or a read: {other:?}"),
    }
}

pub async fn connected(deadline: Duration) -> (Node, Peer, QueryableStateClient) {
    let node = Node::start().await;
    let builder = QueryableStateClient::builder(node.address()).timeout(deadline);
    let (client, peer) = join!(builder.connect(), node.accept());
    (node, peer, client.unwrap())
}

/// A state whose location is already cached.
pub async fn located(deadline: Duration) -> (Node, Peer, State<u64>) {
    let (node, mut peer, client) = connected(deadline).await;
    let state = client.state("bumps", "counts");
    join!(state.locate(""), peer.answer_lookup(here())).0.unwrap();
    (node, peer, state)
}

pub fn location(job: u128, owners: &[Option<&Node>]) -> Response {
    let owners = owners.iter().map(|owner| owner.map(Node::address)).collect();
    Response::Location(Location {
        job: JobId::from(job),
        ignore_case: false,
        owners,
        standbys: vec![],
    })
}

pub fn here() -> Response {
    location(JOB, &[None])
}

pub fn value(json: &str) -> Response {
    value_at(json, Position::new(1, 1))
}

pub fn value_at(json: &str, position: Position) -> Response {
    content_at(Content::Value(json.to_owned()), position)
}

pub fn content_at(content: Content, position: Position) -> Response {
    let entry = Entry { updated_at: 1000, content };
    Response::Reading(Reading {
        position,
        watermark: Some(2000),
        entry: Some(entry),
        remarks: Default::default(),
    })
}

pub fn entry(json: &str) -> Entry {
    Entry { updated_at: 1000, content: Content::Value(json.to_owned()) }
}

/// By partition.
pub fn freshness(sequences: &[Option<u64>]) -> Freshness {
    let positions = sequences.iter().map(|sequence| Some(Position::new(1, (*sequence)?)));
    Freshness { positions: positions.collect(), ..Freshness::default() }
}

pub fn refusal(code: ErrorCode) -> Response {
    Response::Error(ApiError::new(code, format!("the node says {code}")))
}

pub fn report(json: &str) -> Response {
    Response::Report(json.to_owned())
}

#[track_caller]
pub fn assert_mentions(error: &qstate_client::Error, parts: &[&str]) {
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}

/// Lets a call make its request, and then drops it.
pub async fn abandon(call: impl Future) {
    let mut call = pin!(tokio::task::unconstrained(call));
    assert!(poll_fn(|context| Poll::Ready(call.as_mut().poll(context).is_pending())).await);
}
