//! A stage's way to the partitions that it reads, and to those that it writes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qstate_proto::ApiError;
use tokio::time::sleep;

use super::asks::{Answer, Ask};
use super::fetch::Fetcher;
use crate::binary::Corrupt;
use crate::log::{Ended, Failure, Payload, Tail};
use crate::router::{Blocked, Router};
use crate::runtime::replicas::Replicas;

/// How many of the forwarder's frames may be waiting to be applied.
const MAX_UNAPPLIED: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Longer than a failover.
const QUIET_WAIT: Duration = Duration::from_secs(15);

/// A running job has a [`LogOutlet`]. A replay has its own, which applies each frame at once.
pub trait Outlet {
    fn partitions(&self) -> u32;

    /// The owners may leave out some answers, unless it `needs_all`.
    async fn fetch(
        &self,
        state: usize,
        asks: &[(u32, Ask)],
        needs_all: bool,
    ) -> Result<Vec<Option<Answer>>, Blocked>;

    async fn append(&mut self, payload: Payload) -> Result<(), Blocked>;

    /// Waits for all that it has appended.
    async fn all_applied(&self) -> Result<(), Blocked>;

    /// Fails the job, since a queue or a cursor cannot be read.
    fn damaged(&self, corrupt: Corrupt) -> Blocked;
}

/// The job's log, as the forwarder appends to it. Each error says that it has ended.
pub struct LogOutlet {
    pub replicas: Arc<Replicas>,
    pub router: Arc<Router>,
    pub tail: Arc<Tail>,
    /// The sequences of the last frames that it has appended.
    pub appended: VecDeque<u64>,
}

impl LogOutlet {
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

    async fn pause(&self) -> Result<(), Blocked> {
        sleep(RETRY_PAUSE).await;
        self.check()
    }
}

impl Outlet for LogOutlet {
    fn partitions(&self) -> u32 {
        self.replicas.plan.partitions
    }

    /// It asks until the owners answer, or the job fails because a store is damaged.
    async fn fetch(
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

    async fn append(&mut self, payload: Payload) -> Result<(), Blocked> {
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

    fn damaged(&self, _: Corrupt) -> Blocked {
        let failure = Failure::new("the changes between two of its states are damaged");
        self.tail.fail(failure.clone());
        Ended::Failed(failure).into()
    }

    async fn all_applied(&self) -> Result<(), Blocked> {
        self.applied(self.last()).await
    }
}
