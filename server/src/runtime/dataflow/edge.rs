//! One edge's way to the partitions and to the log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use qstate_proto::ApiError;
use tokio::time::sleep;

use super::asks::{Answer, Ask};
use super::fetch::Fetcher;
use crate::binary::{Corrupt, Reader};
use crate::job::{Edge, Stage};
use crate::log::{Ended, Failure, Forwarded, Origin, Payload, Tail};
use crate::router::{Blocked, Router, StageBatch};
use crate::runtime::replicas::Replicas;
use crate::state::Change;
use crate::time::Millis;

/// How much of an edge's queues makes a frame.
const BATCH_BYTES: u64 = 1 << 20;
const MIN_SHARE_BYTES: u64 = 16 << 10;
/// How many of the forwarder's frames may be waiting to be applied.
const MAX_UNAPPLIED: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Longer than a failover.
const QUIET_WAIT: Duration = Duration::from_secs(15);

/// The job's log, as the forwarder appends to it. Each error says that it has ended.
pub struct Outlet {
    pub replicas: Arc<Replicas>,
    pub router: Arc<Router>,
    pub tail: Arc<Tail>,
    /// The sequences of the last frames that it has appended.
    pub appended: VecDeque<u64>,
}

impl Outlet {
    fn check(&self) -> Result<(), Blocked> {
        self.tail.progress(|log| log.ended.clone()).map_or(Ok(()), |ended| Err(ended.into()))
    }

    pub async fn applied(&self, sequence: u64) -> Result<(), Blocked> {
        self.tail.wait_until(|log| log.applied_by_all() >= sequence || log.ended.is_some()).await?;
        self.check()
    }

    pub fn last(&self) -> u64 {
        self.appended.back().copied().unwrap_or(0)
    }

    pub async fn append(&mut self, payload: Payload) -> Result<(), Blocked> {
        if self.appended.len() == MAX_UNAPPLIED
            && let Some(oldest) = self.appended.pop_front()
        {
            self.applied(oldest).await?;
        }
        while !self.router.can_forward() {
            self.pause().await?;
        }
        self.appended.push_back(self.router.forward(payload)?);
        Ok(())
    }

    async fn pause(&self) -> Result<(), Blocked> {
        sleep(RETRY_PAUSE).await;
        self.check()
    }

    /// Asks until the owners answer, or the job fails because a store is damaged. They may leave out some,
    /// unless it `needs_all`.
    pub async fn fetch(
        &self,
        state: usize,
        asks: &[(u32, Ask)],
        needs_all: bool,
    ) -> Result<Vec<Option<Answer>>, Blocked> {
        let mut warns_at = Instant::now() + QUIET_WAIT;
        loop {
            let fetcher = Fetcher::new(&self.replicas, state, Default::default());
            let answers: Result<_, ApiError> = match needs_all {
                true => {
                    fetcher.fetch_all(asks).await.map(|all| all.into_iter().map(Some).collect())
                }
                false => fetcher.fetch_some(asks).await,
            };
            match answers {
                Ok(answers) => return Ok(answers),
                Err(error) if Instant::now() >= warns_at => {
                    tracing::warn!(job = self.replicas.plan.name, "a stage is waiting: {error}");
                    warns_at = Instant::now() + QUIET_WAIT;
                }
                Err(_) => {}
            }
            drop(fetcher);
            self.pause().await?;
        }
    }

    /// Fails the job, since a queue or a cursor cannot be read.
    pub fn damaged(&self, _: Corrupt) -> Blocked {
        let failure = Failure::new("the changes between two of its states are damaged");
        self.tail.fail(failure.clone());
        Ended::Failed(failure).into()
    }
}

pub struct EdgeReader<'p> {
    pub stage: &'p Stage,
    pub edge: Edge,
    /// By partition: how far its queue has been taken.
    pub sent: Vec<u64>,
}

impl<'p> EdgeReader<'p> {
    /// The next changes of the partitions that have not come to their `ends`. `None` once all have.
    pub async fn take(
        &mut self,
        ends: &[u64],
        outlet: &Outlet,
    ) -> Result<Option<Vec<Bytes>>, Blocked> {
        let behind = Vec::from_iter((0..ends.len()).filter(|it| self.sent[*it] < ends[*it]));
        let Some(max_bytes) =
            BATCH_BYTES.checked_div(behind.len() as u64).map(|it| it.max(MIN_SHARE_BYTES))
        else {
            return Ok(None);
        };
        let ask = |partition: &usize| {
            (
                *partition as u32,
                Ask::Changes { edge: self.edge.number, sent: self.sent[*partition], max_bytes },
            )
        };
        let (asks, mut taken) = (Vec::from_iter(behind.iter().map(ask)), Vec::new());
        for (partition, answer) in
            behind.into_iter().zip(outlet.fetch(self.edge.to, &asks, false).await?)
        {
            if let Some(Answer::Changes(changes, end)) = answer {
                self.sent[partition] = end;
                taken.push(changes);
            }
        }
        Ok(Some(taken))
    }

    /// The payload that has `batch`, and takes all that has been read out of the queues.
    pub fn payload(&self, batch: StageBatch, watermark: Millis, cursor: Bytes) -> Payload {
        let mut records = batch.into_records();
        records.origin = Origin::Forwarded(Forwarded {
            state: self.edge.to,
            edge: self.edge.number,
            offsets: self.sent.clone(),
            watermark,
        });
        records.mark.cursor = cursor;
        records.into()
    }
}

pub fn for_each_change<'c>(
    taken: &'c [Bytes],
    mut visit: impl FnMut(Change<'c>),
) -> Result<(), Corrupt> {
    for mut reader in taken.iter().map(|changes| Reader::new(changes)) {
        while !reader.is_empty() {
            visit(Change::read(&mut reader)?);
        }
    }
    Ok(())
}
