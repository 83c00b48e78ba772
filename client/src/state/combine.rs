//! Sends concurrent gets of one state as a multi-get for each owner, which costs both ends far less.
//!
//! A get that is alone goes at once, unless the last batch had several. The others join a batch, which a
//! task sends as soon as no caller is ready to add to it. So none waits for a timer, or for another caller.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use qstate_proto::wire::{self, Remarks};
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};

use super::View;
use crate::{Error, ErrorKind};

/// A node reads this many keys on the thread that has the request.
const MAX_KEYS: usize = 128;
/// A longer key goes alone, so that a batch always fits in a request.
const MAX_KEY_BYTES: usize = 1024;

type Answer = Result<(Option<wire::Entry>, Remarks), Error>;

struct Get {
    key: String,
    /// It is dropped if the get must go alone after all.
    answer: oneshot::Sender<Answer>,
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
    open: Mutex<Vec<OpenBatch>>,
}

impl View {
    /// Reads a key, together with any others that are being read. The view must be [plain](Self::is_plain).
    pub(super) async fn read_combined(&self, key: &str) -> Answer {
        let batches = &self.reader.batches;
        let under_way = Arc::clone(&batches.under_way);
        let is_alone = Arc::strong_count(&under_way) == 2;
        if (!is_alone || batches.last_had_several.load(Relaxed))
            && let Some(answer) = self.join_batch(key)
            && let Ok(answer) = answer.await
        {
            return answer;
        }
        // Boxed, so that a crowd of gets is a crowd of small futures.
        let (reading, _) = Box::pin(self.read_key(key)).await?;
        Ok((reading.entry, reading.remarks))
    }

    /// `None` for a get that cannot share a request with those of the state's other views.
    fn join_batch(&self, key: &str) -> Option<oneshot::Receiver<Answer>> {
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
            handle.spawn(self.clone().send_batch(first, rest));
        }
        Some(answered)
    }

    async fn send_batch(self, first: Get, mut rest: mpsc::Receiver<Get>) {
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
        match self.read_many(&keys, |_, _, entry, stamp| Ok((entry, stamp.remarks))).await {
            Ok(found) => answers.into_iter().zip(found).for_each(|(answer, found)| {
                let (entry, remarks) = found.unzip();
                _ = answer.send(Ok((entry, remarks.unwrap_or_default())));
            }),
            Err(error) if error.kind() == ErrorKind::Timeout => {
                answers.into_iter().for_each(|answer| _ = answer.send(Err(error.clone())));
            }
            // It may be about one key, or about their number.
            Err(_) => {}
        }
    }
}
