//! Decodes a post on the node that takes it, so that a job's posts do not all fall to its sequencer.

use std::io::{self, BufReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use bytes::{Buf, Bytes};
use qstate_proto::ApiError;
use qstate_proto::wire::Chunk;

use super::body::Body;
use super::push_of;
use crate::error::internal;
use crate::exec;
use crate::node::Node;
use crate::router::{Earlier, Upload};
use crate::runtime::{Call, Post};

/// A shorter body costs the sequencer less than the call that would come first.
const MIN_BYTES: usize = 8 << 10;
const ANSWER_WAIT: Duration = Duration::from_secs(2);

/// The post that is to go to the sequencer at `address`. It is left as it is if anything is unusual, and so is
/// then refused, or waited with, as ever.
pub async fn if_worthwhile(
    node: &Node,
    address: &str,
    post: Post,
    body: Body,
) -> Result<(Post, Body), ApiError> {
    let (job, is_whole) = (post.job, matches!(body, Body::Whole { .. }));
    let replicas = node.job_by_id(job)?.replicas()?.clone();
    // Kept input needs the records as they came.
    let source = replicas.plan.source_named(post.source.as_deref()).ok();
    let source =
        source.filter(|it| it.source.takes_posts() && it.kept.is_none() && it.decodes_anywhere());
    let is_short = matches!(&body, Body::Whole { bytes, .. } if bytes.len() < MIN_BYTES);
    let Some((stream, turn)) = source
        .filter(|_| !is_short)
        .and_then(|it| Some((it.stream, replicas.decoding.try_post()?)))
    else {
        return Ok((post, body));
    };
    let (plan, request) = (replicas.decoding.plan, post.request_to_source());
    let earlier = replicas
        .peers
        .call::<Option<Earlier>>(
            address,
            &Call::Earlier { job, plan, stream, request },
            ANSWER_WAIT,
        )
        .await;
    let Ok(Some(earlier)) = earlier else { return Ok((post, body)) };

    let push = push_of(node, &post, &body);
    let ((sender, pieces), inlets) = (mpsc::sync_channel(1), replicas.decoding.inlets.clone());
    drop(exec::unblock(move || {
        let (_turn, upload) = (turn, body.into_stream().and_then(|it| Upload::new(push, it)));
        inlets.decode(stream, upload, earlier, |piece| sender.send(piece).is_ok());
    }));
    let mut decoded = Pieces { pieces, rest: Bytes::new() };
    // One chunk needs no connection of its own. A stream gets one only once there is something to send on it.
    let body = exec::blocking(move || {
        let (mut start, most) = (Vec::new(), if is_whole { Chunk::MAX_BYTES + 1 } else { 1 });
        (&mut decoded).take(most as u64).read_to_end(&mut start).map_err(internal)?;
        Ok(match start.len() < most {
            true => Body::Whole { bytes: start.into(), max_bytes: None },
            false => {
                let bytes = Box::new(BufReader::new(Read::chain(io::Cursor::new(start), decoded)));
                Body::Stream { bytes, waiting_chunks: Default::default() }
            }
        })
    });
    Ok((Post { decoded_by: Some(plan), ..post }, body.await?))
}

struct Pieces {
    pieces: Receiver<Vec<u8>>,
    rest: Bytes,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            self.rest = self.pieces.recv().unwrap_or_default().into();
        }
        (&mut self.rest).reader().read(buffer)
    }
}
