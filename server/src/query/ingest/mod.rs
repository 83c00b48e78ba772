//! Posting events. They go to the job's sequencer, on this node or on another.

mod body;
mod decode;
mod here;

use std::io::{BufRead, Read};
use std::time::Duration;

pub use body::{Body, request_hash};
use bytes::Bytes;
use qstate_proto::report::IngestReport;
use qstate_proto::wire::{Chunk, Request, Response};
use qstate_proto::{ApiError, ErrorCode};

use crate::error::{bad_request, not_ready};
use crate::exec::blocking;
use crate::node::Node;
use crate::router::Push;
use crate::runtime::{Call, Line, Peers, Post, no_owner, senseless};
use crate::task::HOME;

/// Longer than the sequencer itself waits for anything.
const CHUNK_WAIT: Duration = Duration::from_secs(60);

/// A whole body is sent again for as long as that is safe. A stream can be read only once.
pub async fn ingest(node: &Node, post: Post, body: Body) -> Result<IngestReport, ApiError> {
    if !post.may_forward {
        return here::ingest(node, post, body).await;
    }
    let Body::Whole { bytes, max_bytes } = body else {
        return attempt(node, &post, body).await.map_err(|error| match error.code {
            ErrorCode::NotOwner => not_ready(error.message),
            _ => error,
        });
    };
    let peers = node.job_by_id(post.job)?.replicas()?.peers.clone();
    let body = || Body::Whole { bytes: bytes.clone(), max_bytes };
    peers.retry(|_| attempt(node, &post, body())).await
}

async fn attempt(node: &Node, post: &Post, body: Body) -> Result<IngestReport, ApiError> {
    let peers = node.job_by_id(post.job)?.replicas()?.peers.clone();
    let owner = peers.holders(post.job, HOME).and_then(|holders| holders.owner);
    let Some(address) = owner.filter(|owner| Some(&**owner) != peers.address()) else {
        return here::ingest(node, post.clone(), body).await;
    };
    let (forwarded, body) = decode::if_worthwhile(node, &address, post.clone(), body).await?;
    let sent = forward(&*peers, &address, forwarded, body).await;
    sent.map_err(|error| match error.code {
        // With its key, whatever did arrive is not counted again.
        ErrorCode::Timeout if post.request.is_some() => no_owner(error.message),
        _ => error,
    })
}

/// Sends a post to the node that has the job's sequencer.
async fn forward(
    peers: &dyn Peers,
    address: &str,
    post: Post,
    body: Body,
) -> Result<IngestReport, ApiError> {
    let only_chunk = match &body {
        Body::Whole { bytes, .. } => Some(bytes.clone()).filter(|it| it.len() <= Chunk::MAX_BYTES),
        Body::Stream { .. } => None,
    };
    let stream = blocking(move || body.into_stream()).await?;
    // A connection carries one upload at a time, apart from those that are one chunk.
    let line = peers.connect(address, only_chunk.is_some()).await?;
    let answer = match only_chunk {
        Some(bytes) => {
            let call = Call::Post(post, Chunk { bytes, last: true });
            line.ask(&call.to_request(), CHUNK_WAIT).await?
        }
        None => send_chunks(&*line, post, stream).await?,
    };
    let Response::Report(json) = answer else { return Err(senseless(address)) };
    serde_json::from_str(&json).map_err(|_| senseless(address))
}

async fn send_chunks(
    line: &dyn Line,
    post: Post,
    mut stream: Box<dyn BufRead + Send>,
) -> Result<Response, ApiError> {
    let mut post = Some(post);
    loop {
        let bytes: Bytes;
        (bytes, stream) = blocking(move || {
            let mut bytes = vec![0; Chunk::MAX_BYTES];
            let unreadable = |error| bad_request(format!("cannot read the events: {error}"));
            let length = stream.read(&mut bytes).map_err(unreadable)?;
            bytes.truncate(length);
            Ok((bytes.into(), stream))
        })
        .await?;
        let chunk = Chunk { last: bytes.is_empty(), bytes };
        let request = match post.take() {
            Some(post) => Call::Post(post, chunk).to_request(),
            None => Request::IngestMore(chunk),
        };
        match line.ask(&request, CHUNK_WAIT).await? {
            Response::Done => {}
            answer => return Ok(answer),
        }
    }
}

fn push_of(node: &Node, post: &Post, body: &Body) -> Push {
    Push {
        source: post.source.clone(),
        name: post.name.clone(),
        format: post.format,
        live: body.readiness(),
        request: post.request_to_source(),
        spool: node.settings().reserve(),
        is_decoded: post.decoded_by.is_some(),
    }
}
