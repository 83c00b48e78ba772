//! Carries frames from a job's log into the tail that its partitions apply.

use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{SetOnce, watch};

use super::job_log::{JobLog, Next, ReadEnd, ResumePoint};
use super::tail::Tail;
use crate::backoff::Backoff;
use crate::exec::{self, Worker};
use crate::meter::Activity;

/// How often a feed with nothing to read looks whether its tail has ended.
const PATIENCE: Duration = Duration::from_millis(200);

pub struct Feed {
    log: Arc<dyn JobLog>,
    partition: u32,
    tail: Arc<Tail>,
    /// The offset before which every frame is in the tail.
    read_until: watch::Receiver<i64>,
    end: Arc<SetOnce<ReadEnd>>,
    worker: Worker,
}

impl Feed {
    /// Reads the log of `partition` from `after`, until that or `tail` ends.
    pub fn start(
        job: String,
        log: Arc<dyn JobLog>,
        partition: u32,
        after: ResumePoint,
        tail: Arc<Tail>,
    ) -> io::Result<Self> {
        let (advance, read_until) = watch::channel(after.next_offset);
        let (mut reader, end) = (log.read(partition, after), Arc::new(SetOnce::new()));
        let (fed, ended) = (tail.clone(), end.clone());
        let mut timer = tail.stages.log.begin(Activity::Working);
        let worker = Worker::spawn("feed", move |patience| {
            timer.switch(Activity::Blocked);
            match fed.block_for_room(patience) {
                Ok(true) => timer.switch(Activity::Working),
                Ok(false) => return Continue(()),
                Err(_) => return Break(()),
            }
            let offset = match reader.next(patience.min(PATIENCE)) {
                Ok(Next::Idle(offset)) => offset,
                Ok(Next::Frame(frame)) => {
                    let offset = frame.next_offset;
                    fed.replay(frame);
                    offset
                }
                Ok(Next::End) => {
                    fed.recovered(fed.progress(|log| log.durable));
                    return Break(());
                }
                Err(end) => {
                    let _ = ended.set(end.clone());
                    if let ReadEnd::Failed(failure) = end {
                        tracing::error!(job, "{failure}");
                        fed.fail(failure);
                    }
                    return Break(());
                }
            };
            advance.send_if_modified(|until| offset > std::mem::replace(until, offset.max(*until)));
            Continue(())
        })?;
        Ok(Self { log, partition, tail, read_until, end, worker })
    }

    /// Waits until the partitions have applied all that any reader of the log can have been given by
    /// now, and returns the last frame of that. It outlasts an outage, and never returns if the feed
    /// [stops](Self::stopped).
    pub async fn catch_up(&self) -> u64 {
        let mut backoff = Backoff::default();
        let end = loop {
            let (log, partition) = (self.log.clone(), self.partition);
            match exec::blocking(move || Ok(log.end(partition)?)).await {
                Ok(end) => break end,
                Err(error) => tracing::debug!(partition, "{error}"),
            }
            tokio::time::sleep(backoff.next_pause() / 4).await;
        };
        let is_read = match end {
            Some(end) => self.read_until.clone().wait_for(|offset| *offset >= end).await.is_ok(),
            None => self.tail.wait_until(|log| log.all_have_replayed()).await.is_ok(),
        };
        let last = self.tail.progress(|log| log.durable);
        if is_read && self.tail.wait_until(|log| log.applied_by_all() >= last).await.is_ok() {
            return last;
        }
        std::future::pending().await
    }

    /// Waits until the partitions cannot go on from this feed, and says why.
    pub async fn stopped(&self) -> ReadEnd {
        tokio::select! {
            biased;
            end = self.end.wait() => end.clone(),
            Err(ended) = self.tail.wait_until(|_| false) => ReadEnd::Failed(super::Failure::new(ended)),
        }
    }

    /// Blocks until it has let go of the log. Its tail must have ended.
    pub fn join(&self) {
        self.worker.join();
    }
}
