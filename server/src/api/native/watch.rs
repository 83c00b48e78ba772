//! A connection's watch.

use std::sync::Arc;

use qstate_proto::ApiError;
use qstate_proto::wire::{Response, Watched};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::Reply;
use crate::error::bad_request;
use crate::node::Node;
use crate::query::{ReadOptions, Target, Watch};

/// Dropping it ends the watch at once, even in the middle of a wait for changes.
pub struct Watcher {
    /// It is locked while a request is under way, and `None` after an error.
    watch: Arc<Mutex<Option<Watch>>>,
    alive: watch::Sender<()>,
}

impl Watcher {
    pub fn start(
        node: Arc<Node>,
        target: Target,
        watched: Watched,
        options: ReadOptions,
    ) -> (Self, impl Future<Output = Reply>) {
        let watcher = Self { watch: Arc::default(), alive: watch::Sender::default() };
        let mut guard = watcher.try_lock().expect("no one else has it yet");
        let first = async move {
            let (watch, changes) = Watch::start(node, target, watched, options).await?;
            *guard = Some(watch);
            Ok(Response::Changes(changes))
        };
        (watcher, first)
    }

    pub fn more(watcher: Option<&Self>) -> Result<impl Future<Output = Reply> + use<>, ApiError> {
        let waiting =
            watcher.and_then(|watcher| Some((watcher.try_lock()?, watcher.alive.subscribe())));
        let (mut guard, mut alive) = waiting.ok_or_else(no_watch)?;
        Ok(async move {
            let mut watch = guard.take().ok_or_else(no_watch)?;
            let changes = tokio::select! {
                changes = watch.next() => changes?,
                _ = alive.changed() => return Err(no_watch()),
            };
            *guard = Some(watch);
            Ok(Response::Changes(changes))
        })
    }

    fn try_lock(&self) -> Option<OwnedMutexGuard<Option<Watch>>> {
        self.watch.clone().try_lock_owned().ok()
    }
}

fn no_watch() -> ApiError {
    bad_request("the connection has no watch that is waiting to go on")
}
