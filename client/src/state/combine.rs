//! Sends concurrent gets of one state as a multi-get for each owner, which costs both ends far less.
//!
//! A get that is alone goes at once, unless the last batch had several. The others join a batch, which a
//! task sends as soon as no caller is ready to add to it. So none waits for a timer, or for another caller.
//!
//! A batch is only a first try. If it fails or is slow, that may be due to one key or one partition, so each get
//! goes alone after all, within what is left of its deadline.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use qstate_proto::wire::{self, Remarks};
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::View;
use super::reader::Reader;
use crate::Error;
use crate::hedge::HEAD_START;
use crate::retry::Retry;

/// A node reads this many keys on the thread that has the request.
const MAX_KEYS: usize = 128;
/// A longer key goes alone, so that a batch always fits in a request.
const MAX_KEY_BYTES: usize = 1024;

/// After a batch has failed, this many gets go alone, so that a node in trouble is not asked everything twice.
const GETS_AFTER_FAILURE: usize = 64 * MAX_KEYS;

type Found = (Option<wire::Entry>, Remarks);

struct Get {
    key: String,
    /// Or else when its batch was opened.
    answer: oneshot::Sender<Result<Found, Instant>>,
}

struct OpenBatch {
    owner: String,
    /// Another runtime may be idle, so only gets on this one may wait for its task.
    runtime: runtime::Id,
    gets: mpsc::Sender<Get>,
}

#[derive(Default)]
pub(super) struct Batches {
    /// Each get that is under way holds a clone.
    under_way: Arc<()>,
    last_had_several: AtomicBool,
    gets_to_go_alone: AtomicUsize,
    open: Mutex<Vec<OpenBatch>>,
}

impl View {
    /// Reads a key, together with any others that are being read. The view must be [plain](Self::is_plain).
    pub(super) async fn read_combined(&self, key: &str) -> Result<Found, Error> {
        let Reader { batches, core, .. } = &*self.reader;
        let under_way = Arc::clone(&batches.under_way);
        let has_company =
            Arc::strong_count(&under_way) > 2 || batches.last_had_several.load(Relaxed);
        let must_go_alone =
            batches.gets_to_go_alone.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
        let mut began = None;
        if has_company
            && !must_go_alone
            && let Some(answer) = self.join_batch(key)
        {
            match answer.await {
                Ok(Ok(found)) => return Ok(found),
                failed => began = failed.ok().and_then(Result::err),
            }
        }
        let retry = Retry::since(began.unwrap_or_else(Instant::now), core.timeout);
        // Boxed, so that a crowd of gets is a crowd of small futures.
        let (reading, _) = Box::pin(self.read_key(key, retry)).await?;
        Ok((reading.entry, reading.remarks))
    }

    /// `None` for a get that cannot share a request with those of the state's other views.
    fn join_batch(&self, key: &str) -> Option<oneshot::Receiver<Result<Found, Instant>>> {
        if !matches!(self.windows, Ok(None)) || self.after.is_some() || key.len() > MAX_KEY_BYTES {
            return None;
        }
        let (route, handle) = (self.reader.current_route()?, Handle::current());
        let (owner, runtime) = (route.target(key).owner.address(), handle.id());
        let (answer, answered) = oneshot::channel();
        let get = Get { key: key.to_owned(), answer };
        let mut open = self.reader.batches.open.lock();
        let refused = match open.iter().find(|it| it.runtime == runtime && it.owner == owner) {
            Some(batch) => batch.gets.try_send(get).err().map(|error| error.into_inner()),
            None => Some(get),
        };
        if let Some(first) = refused {
            let (gets, rest) = mpsc::channel(MAX_KEYS - 1);
            open.retain(|it| !it.gets.is_closed() && it.gets.capacity() > 0);
            open.push(OpenBatch { owner: owner.to_owned(), runtime, gets });
            drop(open);
            handle.spawn(self.clone().send_batch(first, rest, Instant::now()));
        }
        Some(answered)
    }

    async fn send_batch(self, first: Get, mut rest: mpsc::Receiver<Get>, opened: Instant) {
        tokio::task::yield_now().await;
        rest.close();
        let mut gets = vec![first];
        while rest.recv_many(&mut gets, MAX_KEYS).await > 0 {}
        gets.retain(|get| !get.answer.is_closed());
        self.reader.batches.last_had_several.store(gets.len() > 1, Relaxed);
        if gets.is_empty() {
            return;
        }
        let (keys, answers): (Vec<_>, Vec<_>) =
            gets.into_iter().map(|it| (it.key, it.answer)).unzip();
        let read = self.read_many(&keys, |_, _, entry, stamp| Ok((entry, stamp.remarks)));
        let Ok(Ok(found)) = timeout(HEAD_START.min(self.reader.core.timeout / 2), read).await
        else {
            self.reader.batches.gets_to_go_alone.store(GETS_AFTER_FAILURE, Relaxed);
            return answers.into_iter().for_each(|answer| _ = answer.send(Err(opened)));
        };
        for (answer, found) in answers.into_iter().zip(found) {
            let (entry, remarks) = found.unzip();
            _ = answer.send(Ok((entry, remarks.unwrap_or_default())));
        }
    }
}
