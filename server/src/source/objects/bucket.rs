//! Lists and reads the objects of one bucket. Its calls block.

use std::io::{self, BufRead, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::access::Access;
use crate::format::RandomAccess;
use crate::s3::{self, Retries};
use crate::source::SourceError;
use crate::source::compression::{self, BLOCK_BYTES};
use crate::source::reader::Contents;
use crate::text::{excerpt, printable};

/// A stream holds two ranges: the one that it is read from, and the next.
const RANGE_BYTES: u64 = 2 << 20;
/// Enough for most headers, and all that is fetched to tell an object's format.
const FIRST_RANGE_BYTES: u64 = 64 << 10;
/// The job cannot be stopped or updated in the middle of a request.
const WAIT: Duration = Duration::from_secs(20);

/// Why a request has failed.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    reason: String,
    /// The store has answered, and would say the same again.
    pub is_refusal: bool,
}

async fn patiently<T>(
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T, Failure> {
    let timed_out = || Failure { reason: format!("no answer within {WAIT:?}"), is_refusal: false };
    tokio::time::timeout(WAIT, request).await.map_err(|_| timed_out())?.map_err(|error| {
        let reason = printable(&excerpt(&s3::without_answer(&error.to_string()), 1000));
        // A listing's errors are not told apart but by their text.
        let is_refusal = !matches!(error, object_store::Error::Generic { .. })
            || ["400 Bad Request", "403 Forbidden", "404 Not Found"]
                .iter()
                .any(|it| reason.contains(it));
        Failure { reason, is_refusal }
    })
}

pub struct Bucket {
    store: Arc<AmazonS3>,
    /// Its thread fetches while the router decodes. It is `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Bucket {
    pub fn connect(name: &str, access: Option<&Access>) -> Result<Self, SourceError> {
        let store = Arc::new(s3::connect(name, access, Retries::Hasty).map_err(|it| it.message)?);
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("objects")
            .enable_all()
            .build();
        Ok(Self {
            store,
            runtime: Some(runtime.map_err(|error| format!("cannot start a thread: {error}"))?),
        })
    }

    fn handle(&self) -> &Handle {
        self.runtime.as_ref().expect("it is not being dropped").handle()
    }

    /// A page of the objects whose keys start with `prefix`, and the token for the next.
    pub fn list(
        &self,
        prefix: &str,
        page_token: Option<String>,
    ) -> Result<(Vec<ObjectMeta>, Option<String>), Failure> {
        let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
        let request = self.store.list_paginated(Some(prefix).filter(|it| !it.is_empty()), options);
        self.handle()
            .block_on(patiently(request))
            .map(|page| (page.result.objects, page.page_token))
    }

    pub fn open(&self, listed: ObjectMeta) -> Arc<Object> {
        let (store, runtime) = (self.store.clone(), self.handle().clone());
        Arc::new(Object { store, runtime, listed, was_refused: OnceLock::new() })
    }
}

impl Drop for Bucket {
    /// A source may be dropped where nothing may block.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// One version of an object. Every read fails once another has replaced it.
pub struct Object {
    store: Arc<AmazonS3>,
    runtime: Handle,
    pub listed: ObjectMeta,
    was_refused: OnceLock<bool>,
}

type Fetch = JoinHandle<Result<Bytes, Failure>>;

impl Object {
    /// `None` unless a request has failed, in which case an error in reading it says nothing of its contents.
    pub fn was_refused(&self) -> Option<bool> {
        self.was_refused.get().copied()
    }

    fn fetch(&self, offset: u64, length: u64) -> Fetch {
        let (store, key) = (self.store.clone(), self.listed.location.clone());
        let (range, if_match) = (Some((offset..offset + length).into()), self.listed.e_tag.clone());
        let options = GetOptions { range, if_match, ..GetOptions::default() };
        self.runtime
            .spawn(patiently(async move { store.get_opts(&key, options).await?.bytes().await }))
    }

    fn wait_for(&self, fetch: Fetch, length: u64) -> io::Result<Bytes> {
        let Failure { reason, is_refusal } = match self.runtime.block_on(fetch) {
            Ok(Ok(bytes)) if bytes.len() as u64 == length => return Ok(bytes),
            Ok(Err(failure)) => failure,
            _ => Failure { reason: "its answer is cut off".to_owned(), is_refusal: false },
        };
        self.was_refused.get_or_init(|| is_refusal);
        Err(io::Error::other(reason))
    }
}

impl RandomAccess for Object {
    fn length(&self) -> u64 {
        self.listed.size
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        if length == 0 {
            Ok(Bytes::new())
        } else {
            self.wait_for(self.fetch(offset, length as u64), length as u64)
        }
    }
}

/// An object's bytes from some offset on.
pub struct Ranges {
    object: Arc<Object>,
    at_hand: Bytes,
    /// Where that ends.
    offset: u64,
    next: Option<Fetch>,
}

impl Ranges {
    /// `at_hand` are its bytes from `offset` on, as far as they have been fetched.
    pub fn new(object: &Arc<Object>, offset: u64, at_hand: Bytes) -> Self {
        Self { object: object.clone(), offset: offset + at_hand.len() as u64, at_hand, next: None }
    }

    pub fn first_bytes(object: &Object) -> io::Result<Bytes> {
        object.read_at(0, object.length().min(FIRST_RANGE_BYTES) as usize)
    }
}

impl Read for Ranges {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.len().min(out.len());
        self.at_hand.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}

impl BufRead for Ranges {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let object = &self.object;
        if self.at_hand.is_empty() && self.offset < object.length() {
            let length_at = |offset| RANGE_BYTES.min(object.length() - offset);
            let length = length_at(self.offset);
            let fetch = self.next.take().unwrap_or_else(|| object.fetch(self.offset, length));
            self.at_hand = object.wait_for(fetch, length)?;
            self.offset += length;
            self.next = (self.offset < object.length())
                .then(|| object.fetch(self.offset, length_at(self.offset)));
        }
        Ok(&self.at_hand)
    }

    fn consume(&mut self, length: usize) {
        self.at_hand.advance(length);
    }
}

/// What an object holds.
pub struct Stream(Box<dyn BufRead + Send>);

impl Stream {
    /// From `offset` of the contents on. A compressed object is read from its start to get there.
    pub fn open(object: &Arc<Object>, first_bytes: Bytes, offset: u64) -> io::Result<Self> {
        if !compression::is_compressed(&first_bytes) {
            let at_hand = first_bytes.slice(offset.min(first_bytes.len() as u64) as usize..);
            return Ok(Self(Box::new(Ranges::new(object, offset, at_hand))));
        }
        let mut contents = compression::decompressed(Ranges::new(object, 0, first_bytes))?;
        io::copy(&mut (&mut contents).take(offset), &mut io::sink())?;
        Ok(Self(contents))
    }
}

impl Contents for Stream {
    fn next_block(&mut self, _: u64) -> io::Result<Option<Bytes>> {
        let at_hand = self.0.fill_buf()?;
        let block = Bytes::copy_from_slice(&at_hand[..at_hand.len().min(2 * BLOCK_BYTES)]);
        self.0.consume(block.len());
        Ok(Some(block))
    }
}
