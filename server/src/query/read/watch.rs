//! Watches: the current entries of a key or a prefix, and then what becomes of them.
//!
//! A watch subscribes before it reads anything, so there is no gap between the two. It works only
//! when it is asked for more, and between those times it holds nothing of its job.

use std::sync::Arc;
use std::time::Duration;

use qstate_proto::report::JobStatus;
use qstate_proto::wire::{Change, Changes, Entries, Entry, WATCH_HEARTBEAT, Watched};
use qstate_proto::{ApiError, ErrorCode, JobId, codec};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::options::{After, ReadOptions};
use super::reader::KeyReader;
use super::scan;
use super::target::Target;
use crate::error::not_ready;
use crate::node::Node;
use crate::state::{ChangedKeys, KeyRange, Subscription};

const MAX_CHANGES: usize = 1024;
const MAX_CHANGES_BYTES: usize = 256 << 10;
/// Time alone completes windows and moves spans, so one key's windows are read this often.
const WINDOWS_PERIOD: Duration = Duration::from_secs(1);
/// How often to look whether a job that has stopped has gone on.
const SUCCESSOR_PERIOD: Duration = Duration::from_millis(20);

/// A watch of the partitions that are on this node.
pub struct LocalWatch {
    node: Arc<Node>,
    job: JobId,
    state: String,
    options: ReadOptions,
    subscription: Subscription,
    /// The current entries of a prefix that are still to be given.
    backlog: Option<KeyRange>,
    changed: ChangedKeys,
    /// For a watch of one key: a hash of the entry that it last gave.
    shown: Option<u64>,
    /// When to read one key again even if it has not changed.
    reread_at: Option<Instant>,
    not_before: Instant,
    /// As of the last read.
    job_status: Option<JobStatus>,
    _permit: OwnedSemaphorePermit,
}

impl LocalWatch {
    /// `watched` must be in its stored form.
    pub async fn start(
        node: Arc<Node>,
        target: Target,
        watched: Watched,
        options: ReadOptions,
    ) -> Result<(Self, Changes), ApiError> {
        let backlog = match &watched {
            Watched::Key(_) => None,
            Watched::Prefix(prefix) => Some(KeyRange::with_prefix(prefix)),
        };
        let watches = &target.replicas.resources.watches;
        let _permit = watches.admit()?;
        let subscription = target.watchers().subscribe(watched, &watches.memory);
        let mut watch = Self {
            node,
            job: target.replicas.job,
            state: target.plan().name.clone(),
            options,
            changed: ChangedKeys::new(&watches.memory),
            subscription,
            backlog,
            shown: None,
            reread_at: Some(Instant::now()),
            not_before: Instant::now(),
            job_status: None,
            _permit,
        };
        let first = watch.read().await?;
        watch.options.after = After::Nothing;
        Ok((watch, first))
    }

    pub async fn next(&mut self) -> Result<Changes, ApiError> {
        if self.backlog.is_some() {
            return self.read().await;
        }
        let heartbeat = Instant::now() + WATCH_HEARTBEAT;
        loop {
            sleep_until(self.not_before.min(heartbeat)).await;
            if self.changed.keys().len() == 0 {
                let deadline = self.reread_at.map_or(heartbeat, |at| at.min(heartbeat));
                let _ = timeout_at(deadline, self.subscription.wait()).await;
                self.changed = self.subscription.take().ok_or_else(too_far_behind)?;
            }
            let job_status = self.job_status;
            let changes = self.read().await?;
            let has_changed = !changes.changes.is_empty() || self.job_status != job_status;
            if has_changed || Instant::now() >= heartbeat {
                return Ok(changes);
            }
        }
    }

    async fn read(&mut self) -> Result<Changes, ApiError> {
        let target = self.target().await?;
        self.job_status = target.job_status;
        let mut reader = target.reader(&self.options).await?;
        reader.is_watching = true;
        if let Some(range) = self.backlog.take() {
            let page;
            (page, self.backlog) =
                scan::page(reader, range, MAX_CHANGES, MAX_CHANGES_BYTES).await?;
            self.reread_at = None;
            let changes = page.entries.into_iter().map(|(key, entry)| (key, Change::Entry(entry)));
            let is_live = self.backlog.is_none();
            return Ok(Changes { freshness: page.freshness, changes: changes.collect(), is_live });
        }
        if let Watched::Key(key) = &self.subscription.watched
            && self.reread_at.is_some()
        {
            if self.changed.keys().len() == 0 {
                self.changed.insert(key.clone(), None);
            }
            self.reread_at =
                target.plan().windowing.as_ref().map(|_| Instant::now() + WINDOWS_PERIOD);
        }
        let changes = self.read_changed(reader).await?;
        if !changes.changes.is_empty() {
            self.not_before = target.replicas.resources.watches.charge(changes.changes.len());
        }
        Ok(changes)
    }

    /// The changes may be from replicas that have yet to take the place of stopped ones.
    async fn target(&self) -> Result<Target, ApiError> {
        let deadline = Instant::now() + WATCH_HEARTBEAT / 2;
        while Instant::now() < deadline {
            let target = Target::new(&*self.node.job_by_id(self.job)?, &self.state)?;
            if !Arc::ptr_eq(target.watchers(), &self.subscription.watchers) {
                return Err(not_ready(format!("state '{}' was reset; watch it again", self.state)));
            }
            if !target.replicas.has_stopped() {
                return Ok(target);
            }
            drop(target);
            sleep(SUCCESSOR_PERIOD).await;
        }
        Err(not_ready("the job is stopping or being updated; watch it again"))
    }

    async fn read_changed(&mut self, reader: KeyReader) -> Result<Changes, ApiError> {
        // A standby on this node reports its keys too.
        if !reader.reads_all_partitions() {
            self.changed.retain(|key| reader.state_in(reader.target.partition_of(key)).is_some());
        }
        let keys = self.changed.keys().take(MAX_CHANGES).cloned().collect();
        let Entries { freshness, entries } = reader.read_first(keys, MAX_CHANGES_BYTES).await?;
        let mut changes = Vec::new();
        let taken = std::iter::from_fn(|| self.changed.pop());
        for (entry, (key, why)) in entries.into_iter().zip(taken) {
            let hash = matches!(self.subscription.watched, Watched::Key(_))
                .then(|| entry.as_ref().map(hash_of));
            // A key that is gone with no reason given has a removal on its way, which will say why.
            let Some(change) = entry.map(Change::Entry).or(why.map(Change::Removed)) else {
                continue;
            };
            if hash.is_none_or(|hash| std::mem::replace(&mut self.shown, hash) != hash) {
                changes.push((key, change));
            }
        }
        Ok(Changes { freshness, changes, is_live: true })
    }
}

fn hash_of(entry: &Entry) -> u64 {
    let mut bytes = Vec::new();
    codec::encode(entry, &mut bytes);
    xxhash_rust::xxh3::xxh3_64(&bytes)
}

fn too_far_behind() -> ApiError {
    let message = "the watcher fell too far behind the changes; read faster, or watch fewer keys";
    ApiError::new(ErrorCode::Overloaded, message)
}
