//! Joins the chunks of an upload into one stream of bytes for the router.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::Either;
use qstate_proto::ApiError;
use qstate_proto::report::IngestReport;
use qstate_proto::wire::{Chunk, KeyReading, Response, StateRead, Upload};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Reply;
use crate::error::{bad_request, internal, too_large};
use crate::format::Format;
use crate::node::Node;
use crate::query::{self, Found, MAX_READS, ReadOptions, Target, as_report};
use crate::runtime::{Post, Wait};
use crate::text::excerpt;

/// An upload holds a thread, so one that falls silent for this long is ended.
const CHUNK_WAIT: Duration = Duration::from_secs(60);
/// Enough to decode on several threads.
const CHUNKS_AHEAD: usize = 3;

/// A connection's current upload. Dropping it breaks the upload off.
#[derive(Default)]
pub struct Uploader(Option<Arc<Mutex<Option<Underway>>>>);

struct Underway {
    chunks: mpsc::Sender<Chunk>,
    /// How many are sent or about to be, and not yet taken. The empty ones of a quiet sender do not count.
    waiting: Arc<AtomicUsize>,
    outcome: JoinHandle<Result<IngestReport, ApiError>>,
}

impl Uploader {
    pub fn start(
        &mut self,
        node: &Arc<Node>,
        upload: Upload,
        first: Chunk,
    ) -> Result<impl Future<Output = Reply> + use<>, ApiError> {
        self.0 = None;
        let post = post_of(node, upload, &first.bytes)?;
        let node = node.clone();
        if !first.last {
            return self.begin(node, post, first).map(Either::Left);
        }
        let body = query::Body::Whole { bytes: first.bytes, max_bytes: None };
        Ok(Either::Right(async move { as_report(&query::ingest(&node, post, body).await?) }))
    }

    pub fn is_under_way(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.try_lock().map_or(true, |it| it.is_some()))
    }

    /// For an upload of several chunks.
    pub fn begin(
        &mut self,
        node: Arc<Node>,
        post: Post,
        first: Chunk,
    ) -> Result<impl Future<Output = Reply> + use<>, ApiError> {
        let (chunks, receiver) = mpsc::channel(CHUNKS_AHEAD);
        let (runtime, waiting) = (Handle::current(), Arc::<AtomicUsize>::default());
        let body = Body {
            receiver,
            waiting: waiting.clone(),
            runtime,
            bytes: Bytes::new(),
            is_last: false,
        };
        let body = query::Body::Stream { bytes: Box::new(body), waiting_chunks: waiting.clone() };
        let outcome = tokio::spawn(async move { query::ingest(&node, post, body).await });
        self.0 = Some(Arc::new(Mutex::new(Some(Underway { chunks, waiting, outcome }))));
        self.send(first)
    }

    pub fn send(&self, chunk: Chunk) -> Result<impl Future<Output = Reply> + use<>, ApiError> {
        let out_of_turn = || bad_request("no upload is waiting for a chunk");
        // The lock is held until the chunk is answered, which keeps chunks in order.
        let guard = self.0.clone().and_then(|upload| upload.try_lock_owned().ok());
        let mut guard = guard.ok_or_else(out_of_turn)?;
        Ok(async move {
            let upload = guard.take().ok_or_else(out_of_turn)?;
            let is_last = chunk.last;
            upload.waiting.fetch_add((!chunk.bytes.is_empty()).into(), Relaxed);
            if upload.chunks.send(chunk).await.is_ok() && !is_last {
                *guard = Some(upload);
                return Ok(Response::Done);
            }
            as_report(&upload.outcome.await.map_err(internal)??)
        })
    }
}

/// `start` is the first of its bytes.
fn post_of(node: &Node, upload: Upload, start: &[u8]) -> Result<Post, ApiError> {
    let (job, source) = upload
        .job
        .split_once('/')
        .map_or((&*upload.job, None), |(job, source)| (job, Some(source.to_owned())));
    let job = node.job(job)?.id;
    let format = upload.file_name.as_deref().and_then(Format::of_file);
    let name = excerpt(upload.file_name.as_deref().unwrap_or("client"), 256);
    let request =
        upload.idempotency_key.map(|key| query::request_hash(key.as_bytes(), format, start));
    Ok(Post {
        job,
        source,
        name,
        format,
        request,
        wait: Wait::Applied,
        decoded_by: None,
        may_forward: true,
    })
}

pub async fn ingest_and_read(
    node: Arc<Node>,
    upload: Upload,
    event: Bytes,
    reads: Vec<StateRead>,
) -> Reply {
    if reads.len() > MAX_READS {
        return Err(too_large(format!("a request takes at most {MAX_READS} reads")));
    }
    let post = post_of(&node, upload, &event)?;
    let job = node.job_by_id(post.job)?;
    let resolve = |StateRead { state, windows, part }| {
        let target = Target::new(&job, &state)?;
        target.check_fields(part.as_ref())?;
        Ok((target, ReadOptions { windows, part, ..ReadOptions::default() }))
    };
    let reads = reads.into_iter().map(resolve).collect::<Result<_, ApiError>>()?;
    drop(job);
    let (report, found) = query::ingest_and_read(&node, post, event, reads).await?;
    let to_wire =
        |Found { key, reading, .. }| KeyReading { key, remarks: reading.remarks, reading };
    let results = found.into_iter().map(|result| result.map(|found| found.map(to_wire))).collect();
    Ok(Response::Scored { report: serde_json::to_string(&report).map_err(internal)?, results })
}

/// The blocking end. It fails if the upload is broken off, so that half a record is never taken for
/// a last one.
struct Body {
    receiver: mpsc::Receiver<Chunk>,
    waiting: Arc<AtomicUsize>,
    runtime: Handle,
    bytes: Bytes,
    is_last: bool,
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.bytes.is_empty() && !self.is_last {
            let next = async { timeout(CHUNK_WAIT, self.receiver.recv()).await };
            let Ok(Some(chunk)) = self.runtime.block_on(next) else {
                return Err(io::Error::other("the upload was broken off"));
            };
            self.waiting.fetch_sub((!chunk.bytes.is_empty()).into(), Relaxed);
            (self.bytes, self.is_last) = (chunk.bytes, chunk.last);
        }
        Ok(&self.bytes)
    }

    fn consume(&mut self, length: usize) {
        self.bytes.advance(length);
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
