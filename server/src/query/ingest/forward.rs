//! Sends a post to the node that has the job's sequencer.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use qstate_proto::ApiError;
use qstate_proto::report::IngestReport;
use qstate_proto::wire::{Chunk, Request, Response};

use super::post::Body;
use crate::error::bad_request;
use crate::exec::blocking;
use crate::runtime::{Call, Line, Peers, Post, senseless};

/// Longer than the sequencer itself waits for anything.
const CHUNK_WAIT: Duration = Duration::from_secs(60);

pub async fn send(
    peers: &dyn Peers,
    address: &str,
    post: Post,
    body: Body,
) -> Result<IngestReport, ApiError> {
    let only_chunk = match &body {
        Body::Whole { bytes, .. } => Some(bytes.clone()).filter(|it| it.len() <= Chunk::MAX_BYTES),
        Body::Stream(_) => None,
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
    mut stream: Box<dyn std::io::BufRead + Send>,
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
