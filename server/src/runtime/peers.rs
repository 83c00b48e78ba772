//! Which other nodes have a job's partitions, and how they are asked. Its coordinator gives each job
//! such a view.
//!
//! Reads travel as the native protocol's own requests, and the rest as a [`Call`] inside
//! `Request::Peer`. Both need the admin token.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use qstate_proto::wire::{Chunk, Request, Response};
use qstate_proto::{ApiError, ErrorCode, JobId, codec};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::error::{bad_request, internal, not_ready};
use crate::format::Format;
use crate::router::{Division, Share};

/// How often a request that found no owner looks again.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// A node's native address, as the others reach it. It is also the node's name.
pub type Address = String;

#[async_trait]
pub trait Peers: Send + Sync {
    /// This node's, unless there can be no others to tell it from.
    fn address(&self) -> Option<&str>;

    /// `None` if no node but this one can ever have the partition.
    fn holders(&self, job: JobId, partition: u32) -> Option<Holders>;

    /// How long a partition may be without an owner.
    fn failover_time(&self) -> Duration;

    /// The connection to `address` that all share, or one for the caller alone.
    async fn connect(&self, address: &str, is_shared: bool) -> Result<Box<dyn Line>, ApiError>;
}

#[derive(Default)]
pub struct Holders {
    pub owner: Option<Address>,
    /// The others whose replicas have caught up.
    pub standbys: Vec<Address>,
}

/// A connection to another node.
#[async_trait]
pub trait Line: Send + Sync {
    /// A failure after which the request may have been carried out is a `timeout`.
    async fn ask(&self, request: &Request, patience: Duration) -> Result<Response, ApiError>;
}

/// A change to these, or to their answers, raises the cluster's protocol version.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Starts an upload at the sequencer, which then goes on like any other.
    Post(Post, Chunk),
    /// Asks what the node knows of a job's progress.
    Survey {
        job: JobId,
        with_rejects: bool,
    },
    /// Asks for the job's stages that run on the node.
    Stages {
        job: JobId,
    },
    /// Asks what the partitions that the node owns hold.
    Usage {
        job: JobId,
    },
    /// From one node's coordinator to another's, in their own terms.
    Coordinator(Bytes),
    /// Asks the sequencer to delete or purge a key.
    Erase(Erase),
    /// Asks for what a stage or a lookup needs, in the terms of a [`Fetcher`](super::Fetcher).
    Fetch {
        job: JobId,
        asks: Bytes,
    },
    /// Asks the sequencer to answer once a state can be looked up, perhaps by one of the job's own sources.
    Lookups {
        job: JobId,
        state: String,
        asker: Option<usize>,
    },
    /// Asks for the next steps of the node's share of a source. The first call has the share. It takes those
    /// steps away, so it is never sent again: a failure ends the division.
    Share {
        job: JobId,
        plan: PlanHash,
        of: (usize, Division),
        share: Option<Share>,
    },
    EndShare {
        job: JobId,
        of: (usize, Division),
    },
    /// Asks the sequencer what decoding a post depends on.
    Earlier {
        job: JobId,
        plan: PlanHash,
        stream: usize,
        request: Option<u128>,
    },
    /// Asks for a sign of life.
    Ping,
}

/// Nodes that have the same one make the same frames of a job's records.
pub type PlanHash = u128;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erase {
    pub job: JobId,
    pub state: String,
    pub key: String,
    pub purges: bool,
}

/// A post of events, apart from its body.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Post {
    pub job: JobId,
    /// `None` is the only one that takes posts.
    pub source: Option<String>,
    /// How rejects name it.
    pub name: String,
    /// `None` is the job's own.
    pub format: Option<Format>,
    /// The hash that tells a retry from any other request.
    pub request: Option<u128>,
    pub wait: Wait,
    /// If its body is frames that another node has made: by which plan.
    pub decoded_by: Option<PlanHash>,
    /// It is from a client. This is not sent, so no post is passed on twice.
    #[serde(skip)]
    pub may_forward: bool,
}

impl Post {
    /// The same key and body for another source are another request.
    pub fn request_to_source(&self) -> Option<u128> {
        let source =
            self.source.as_ref().map_or(0, |name| xxhash_rust::xxh3::xxh3_128(name.as_bytes()));
        self.request.map(|it| it ^ source)
    }
}

/// What the answer to a post waits for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Wait {
    Durable,
    /// Durable and applied, so that the next read sees the events.
    Applied,
}

impl Call {
    pub fn to_request(&self) -> Request {
        Request::Peer(Self::encode(self))
    }

    pub fn answer(answer: &impl Serialize) -> Response {
        Response::Peer(Self::encode(answer))
    }

    pub fn encode(message: &impl Serialize) -> Bytes {
        let mut bytes = Vec::new();
        codec::encode(message, &mut bytes);
        bytes.into()
    }

    pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
        codec::decode(bytes).map(|(message, _)| message).map_err(bad_request)
    }
}

/// Says that a request has reached no owner, and so has done nothing and may be made again.
pub fn no_owner(why: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::NotOwner, why)
}

pub fn senseless(address: &str) -> ApiError {
    internal(format!("the answer of {address} makes no sense"))
}

impl dyn Peers {
    pub fn owner_of(&self, job: JobId, partition: u32) -> Result<Address, ApiError> {
        let owner = self.holders(job, partition).and_then(|holders| holders.owner);
        owner.ok_or_else(|| no_owner(format!("partition {partition} has no owner now")))
    }

    /// One attempt at a request that does no harm if it arrives twice.
    pub async fn ask(
        &self,
        address: &str,
        request: &Request,
        patience: Duration,
    ) -> Result<Response, ApiError> {
        let asked = async { self.connect(address, true).await?.ask(request, patience).await };
        let silent = |_| no_owner(format!("{address} has not answered"));
        let answer = timeout(patience, asked).await.map_err(silent)?;
        answer.map_err(|error| match error.code {
            ErrorCode::Timeout => no_owner(error.message),
            // Its list of jobs is a moment behind this node's, or a moment ahead.
            ErrorCode::UnknownJob | ErrorCode::UnknownState => no_owner(error.message),
            _ => error,
        })
    }

    /// The same for a call, with its answer decoded.
    pub async fn call<T: DeserializeOwned>(
        &self,
        address: &str,
        call: &Call,
        patience: Duration,
    ) -> Result<T, ApiError> {
        let answer = match self.ask(address, &call.to_request(), patience).await? {
            Response::Peer(bytes) => Call::decode(&bytes).ok(),
            Response::Report(json) => serde_json::from_str(&json).ok(),
            _ => None,
        };
        answer.ok_or_else(|| senseless(address))
    }

    /// Repeats `attempt` while it finds no owner, for as long as a failover takes. It is given the
    /// number of attempts before it.
    pub async fn retry<T, F>(&self, mut attempt: impl FnMut(usize) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let deadline = Instant::now() + self.failover_time();
        for earlier in 0.. {
            match attempt(earlier).await {
                Err(error) if error.code == ErrorCode::NotOwner && Instant::now() >= deadline => {
                    return Err(not_ready(error.message));
                }
                Err(error) if error.code == ErrorCode::NotOwner => {}
                outcome => return outcome,
            }
            // The second attempt may be at another node, and need not wait.
            if earlier > 0 {
                sleep(RETRY_PAUSE).await;
            }
        }
        unreachable!("the deadline comes first")
    }
}
