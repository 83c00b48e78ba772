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
use tokio::time::timeout;

use crate::error::{bad_request, not_ready};
use crate::exec::blocking;
use crate::node::Node;
use crate::router::Push;
use crate::runtime::{Call, Line, Peers, Post, no_owner, senseless};
use crate::task::HOME;

/// Longer than the sequencer itself waits for anything.
const CHUNK_WAIT: Duration = Duration::from_secs(60);
/// How often the sequencer is sent an empty chunk while the sender is quiet, so that it goes on waiting.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

type Stream = Box<dyn BufRead + Send>;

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

async fn send_chunks(line: &dyn Line, post: Post, stream: Stream) -> Result<Response, ApiError> {
    let mut post = Some(post);
    let mut reading = Box::pin(next_chunk(stream));
    loop {
        let chunk = match timeout(KEEP_ALIVE, &mut reading).await {
            Ok(read) => {
                let (chunk, stream) = read?;
                reading.set(next_chunk(stream));
                chunk
            }
            Err(_) => Chunk { bytes: Bytes::new(), last: false },
        };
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

async fn next_chunk(mut stream: Stream) -> Result<(Chunk, Stream), ApiError> {
    blocking(move || {
        let mut bytes = vec![0; Chunk::MAX_BYTES];
        let unreadable = |error| bad_request(format!("cannot read the events: {error}"));
        let length = stream.read(&mut bytes).map_err(unreadable)?;
        bytes.truncate(length);
        Ok((Chunk { bytes: bytes.into(), last: length == 0 }, stream))
    })
    .await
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

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Write};

    use parking_lot::Mutex;
    use qstate_proto::JobId;

    use super::*;
    use crate::runtime::Wait;

    /// It keeps the chunks that follow the first.
    #[derive(Default)]
    struct Sequencer(Mutex<Vec<Chunk>>);

    #[async_trait::async_trait]
    impl Line for Sequencer {
        async fn ask(&self, request: &Request, _: Duration) -> Result<Response, ApiError> {
            let Request::IngestMore(chunk) = request else { return Ok(Response::Done) };
            self.0.lock().push(chunk.clone());
            Ok(if chunk.last { Response::Report(String::new()) } else { Response::Done })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_sequencer_goes_on_hearing_of_a_quiet_upload() {
        let ((body, mut sender), sequencer) = (std::io::pipe().unwrap(), Sequencer::default());
        let post = Post {
            job: JobId::default(),
            source: None,
            name: String::new(),
            format: None,
            request: None,
            wait: Wait::Applied,
            decoded_by: None,
            may_forward: false,
        };
        let sending = async {
            for _ in 0..100 {
                tokio::time::advance(Duration::from_secs(1)).await;
            }
            assert!(sequencer.0.lock().len() >= 2);
            sender.write_all(b"{}").unwrap();
            drop(sender);
        };
        let (answer, ()) =
            tokio::join!(send_chunks(&sequencer, post, Box::new(BufReader::new(body))), sending);
        assert!(answer.is_ok());
        assert_eq!(
            Vec::from_iter(sequencer.0.lock().iter().flat_map(|it| it.bytes.to_vec())),
            b"{}"
        );
    }
}
