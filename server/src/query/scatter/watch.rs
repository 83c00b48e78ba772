//! Watches: one at each owner, merged. When a partition moves the whole watch ends with `not_ready`, and
//! its caller starts another.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use qstate_proto::wire::{
    Change, Changes, Freshness, ReadTarget, Request, Response, WATCH_HEARTBEAT, Watched,
};
use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::OwnedSemaphorePermit;

use super::{add_freshness, is_elsewhere};
use crate::error::{not_ready, too_large};
use crate::node::Node;
use crate::query::read::{LocalWatch, ReadOptions, Target};
use crate::runtime::{Address, Replicas, no_owner, senseless};
use crate::units::Size;

pub enum Watch {
    Here(Box<LocalWatch>),
    Merged(MergedWatch, OwnedSemaphorePermit),
}

impl Watch {
    /// Returns the watch with its first changes.
    pub async fn start(
        node: Arc<Node>,
        target: Target,
        watched: Watched,
        options: ReadOptions,
    ) -> Result<(Self, Changes), ApiError> {
        let (Watched::Key(text) | Watched::Prefix(text)) = &watched;
        let (text, max_key_bytes) =
            (target.stored_form(text).into_owned(), node.settings().limits.max_key_bytes);
        if text.len() > max_key_bytes {
            let message = format!("no key is longer than {} (--max-key)", Size::of(max_key_bytes));
            return Err(too_large(message));
        }
        let (partitions, watched) = match watched {
            Watched::Key(_) => (vec![target.partition_of(&text)], Watched::Key(text)),
            Watched::Prefix(_) => {
                ((0..target.replicas.plan.partitions).collect(), Watched::Prefix(text))
            }
        };
        // A standby could go back to an older value once it is replaced by another.
        let options = ReadOptions { accepts_stale: false, ..options };
        let here = options.only(options.partitions.clone().unwrap_or_else(|| partitions.clone()));
        match LocalWatch::start(node.clone(), target.clone(), watched.clone(), here).await {
            Err(error) if is_elsewhere(&error, &options) => {}
            started => return started.map(|(watch, first)| (Self::Here(Box::new(watch)), first)),
        }
        let permit = node.resources.watches.admit()?;
        let start =
            |attempt| MergedWatch::start(&node, &target, &watched, &partitions, &options, attempt);
        let (watch, first) = target.replicas.peers.retry(start).await?;
        Ok((Self::Merged(watch, permit), first))
    }

    /// Waits for changes, but no longer than a heartbeat. After an error the watch is over.
    pub async fn next(&mut self) -> Result<Changes, ApiError> {
        let changes = match self {
            Self::Here(watch) => watch.next().await,
            Self::Merged(watch, _permit) => watch.next().await,
        };
        changes.map_err(|error| match error.code {
            ErrorCode::NotOwner | ErrorCode::Timeout => {
                not_ready(format!("{error}; watch it again"))
            }
            _ => error,
        })
    }
}

type Batches = BoxStream<'static, Result<Changes, ApiError>>;

#[derive(Default)]
pub struct MergedWatch {
    /// The nodes that are still giving their current entries, or whose entries are still to be passed on.
    starting: Vec<Part>,
    live: SelectAll<Batches>,
    freshness: Freshness,
}

struct Part {
    batches: Batches,
    current: VecDeque<(String, Change)>,
    is_live: bool,
}

impl MergedWatch {
    async fn start(
        node: &Arc<Node>,
        target: &Target,
        watched: &Watched,
        partitions: &[u32],
        options: &ReadOptions,
        attempt: usize,
    ) -> Result<(Self, Changes), ApiError> {
        let mut watch = Self::default();
        for (owner, share) in target.shares(partitions, options, attempt, &[])? {
            let (options, watched, replicas) =
                (options.only(share), watched.clone(), &target.replicas);
            let batches = match owner {
                None => {
                    here(LocalWatch::start(node.clone(), target.clone(), watched, options).await?)
                }
                Some(address) => {
                    let request =
                        options.to_wire(replicas, &target.plan().name, ReadTarget::Watch(watched));
                    elsewhere(replicas, address, request).await?
                }
            };
            watch.starting.push(Part { batches, current: VecDeque::new(), is_live: false });
        }
        let first = watch.next_current().await?;
        Ok((watch, first))
    }

    async fn next(&mut self) -> Result<Changes, ApiError> {
        if !self.starting.is_empty() {
            return self.next_current().await;
        }
        self.live.next().await.unwrap_or_else(|| Err(ended()))
    }

    /// The next of the current entries, in key order across the nodes.
    async fn next_current(&mut self) -> Result<Changes, ApiError> {
        for part in self.starting.iter_mut().filter(|part| !part.is_live && part.current.is_empty())
        {
            let batch = part.batches.next().await.ok_or_else(ended)??;
            add_freshness(&mut self.freshness, batch.freshness);
            (part.current, part.is_live) = (batch.changes.into(), batch.is_live);
        }
        // A node that has more may have a key before any that follows its last.
        let unfinished = self.starting.iter().filter(|part| !part.is_live);
        let last = unfinished.map(|part| part.current.back().map(|(key, _)| key.clone())).min();
        let mut changes = Vec::new();
        for Part { current, .. } in &mut self.starting {
            let is_safe =
                |key: &String| last.as_ref().is_none_or(|last| Some(key) <= last.as_ref());
            changes.extend(current.drain(..current.partition_point(|(key, _)| is_safe(key))));
        }
        changes.sort_by(|a, b| a.0.cmp(&b.0));
        if last.is_none() {
            self.live.extend(self.starting.drain(..).map(|part| part.batches));
        }
        Ok(Changes { freshness: self.freshness.clone(), changes, is_live: last.is_none() })
    }
}

fn here((watch, first): (LocalWatch, Changes)) -> Batches {
    let rest = stream::unfold(watch, async |mut watch| Some((watch.next().await, watch)));
    stream::iter([Ok(first)]).chain(rest).boxed()
}

async fn elsewhere(
    replicas: &Replicas,
    address: Address,
    request: Request,
) -> Result<Batches, ApiError> {
    let line = replicas.peers.connect(&address, false).await?;
    let batches = stream::unfold((line, address, request), async |(line, address, request)| {
        let batch = match line.ask(&request, 3 * WATCH_HEARTBEAT).await {
            Ok(Response::Changes(changes)) => Ok(changes),
            Ok(_) => Err(senseless(&address)),
            Err(error) if error.code == ErrorCode::Timeout => Err(no_owner(error.message)),
            Err(error) => Err(error),
        };
        Some((batch, (line, address, Request::WatchMore)))
    });
    Ok(batches.boxed())
}

fn ended() -> ApiError {
    not_ready("the watch has ended")
}
