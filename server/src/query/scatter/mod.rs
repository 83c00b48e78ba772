//! Reads of a whole job, wherever its partitions are.
//!
//! A read is first tried on this node alone. If that lacks a partition, each node is asked for its share,
//! and the parts are put together. If any part fails, so does the whole.

mod keys;
mod pages;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use qstate_proto::wire::{Freshness, ReadTarget, Response};
use qstate_proto::{ApiError, ErrorCode};
use tokio::time::sleep;
pub use watch::Watch;

use crate::query::read::{ReadOptions, Target};
use crate::runtime::{Address, Call, Holders, Replicas, no_owner};

/// A top-N reads a whole state. A node that is dead is given up on far sooner, with its lease.
const READ_WAIT: Duration = Duration::from_secs(600);
/// A read that any replica can answer does not wait long for one that is silent.
const STALE_WAIT: Duration = Duration::from_millis(500);

/// Partitions by the node that is to read them, where `None` is this one.
type Shares = BTreeMap<Option<Address>, Vec<u32>>;

/// Whether a read that has failed on this node is to be passed on to others.
fn is_elsewhere(error: &ApiError, options: &ReadOptions) -> bool {
    error.code == ErrorCode::NotOwner && options.partitions.is_none()
}

impl Target {
    /// `attempt` chooses among the replicas of a read that accepts any, and passes over `silent` nodes.
    fn shares(
        &self,
        partitions: &[u32],
        options: &ReadOptions,
        attempt: usize,
        silent: &[Address],
    ) -> Result<Shares, ApiError> {
        let (Replicas { job, peers, plan, .. }, mut shares) = (&*self.replicas, Shares::new());
        // A standby here is passed over once, since it may never reach the position that is asked for.
        let accepts_own_standby =
            options.accepts_stale && (attempt.is_multiple_of(2) || !silent.is_empty());
        // After an update this node answers from other replicas, so it is asked like any other.
        let is_other =
            |node: &Address| Some(&**node) != peers.address() || self.replicas.has_stopped();
        for &partition in partitions {
            let replica = self.replicas.get(partition);
            let node = if replica.is_some_and(|it| it.begin_read(accepts_own_standby).is_ok()) {
                None
            } else {
                let Holders { owner, standbys } =
                    peers.holders(*job, partition).unwrap_or_default();
                let standbys = standbys.into_iter().filter(|_| options.accepts_stale);
                let mut others = Vec::from_iter(owner.into_iter().chain(standbys).filter(is_other));
                if others.iter().any(|it| !silent.contains(it)) {
                    others.retain(|it| !silent.contains(it));
                }
                let name = &plan.name;
                let chosen = attempt.checked_rem(others.len()).ok_or_else(|| {
                    no_owner(format!("partition {partition} of job '{name}' has no owner now"))
                })?;
                Some(others.swap_remove(chosen))
            };
            shares.entry(node).or_default().push(partition);
        }
        Ok(shares)
    }

    /// Reads every node's share at once, and all again if a partition changes hands meanwhile.
    async fn gather<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        partitions: &[u32],
        options: &ReadOptions,
        read_share: impl Fn(Option<Address>, ReadOptions) -> F,
    ) -> Result<Vec<T>, ApiError> {
        let (read_share, silent) = (&read_share, &Mutex::new(Vec::new()));
        let read_unless_silent = move |node: Option<Address>, share: Vec<u32>| async move {
            let has_choice = |node: &Address| {
                share.iter().all(|it| self.has_another_holder(*it, node, &silent.lock()))
            };
            let watched = node.clone().filter(|it| options.accepts_stale && has_choice(it));
            let read = read_share(node, options.only(share));
            let Some(node) = watched else { return read.await };
            tokio::select! {
                biased;
                outcome = read => outcome,
                error = self.until_silent(&node) => {
                    silent.lock().push(node);
                    Err(error)
                }
            }
        };
        // Each node that falls silent earns another try, however long the read has taken by then.
        let attempt = |attempt| async move {
            loop {
                let known = silent.lock().clone();
                let shares = self.shares(partitions, options, attempt, &known)?.into_iter();
                let reads =
                    Vec::from_iter(shares.map(|(node, share)| read_unless_silent(node, share)));
                match try_join_all(reads).await {
                    Err(_) if silent.lock().iter().any(|it| !known.contains(it)) => {}
                    outcome => return outcome,
                }
            }
        };
        self.replicas.peers.retry(attempt).await
    }

    fn has_another_holder(&self, partition: u32, node: &Address, silent: &[Address]) -> bool {
        let Holders { owner, standbys } =
            self.replicas.peers.holders(self.replicas.job, partition).unwrap_or_default();
        owner.iter().chain(&standbys).any(|it| it != node && !silent.contains(it))
    }

    /// A read may take long on a node that is well, so the node is asked for signs of life meanwhile.
    async fn until_silent(&self, node: &str) -> ApiError {
        loop {
            sleep(STALE_WAIT / 5).await;
            if let Err(error) =
                self.replicas.peers.call::<()>(node, &Call::Ping, STALE_WAIT * 3 / 5).await
            {
                return no_owner(error.message);
            }
        }
    }

    async fn ask(
        &self,
        node: &str,
        read_target: ReadTarget,
        options: &ReadOptions,
    ) -> Result<Response, ApiError> {
        let is_brief = options.accepts_stale && matches!(read_target, ReadTarget::Keys(_));
        let request = options.to_wire(&self.replicas, &self.plan().name, read_target);
        self.replicas.peers.ask(node, &request, if is_brief { STALE_WAIT } else { READ_WAIT }).await
    }

    /// What is known before any part is added. This node may be the first to know of a cancellation.
    fn no_freshness(&self) -> Freshness {
        let mut freshness = Freshness::default();
        freshness.remarks.job_status = self.job_status;
        freshness
    }
}

fn add_freshness(whole: &mut Freshness, part: Freshness) {
    let is_first = whole.positions.is_empty();
    whole.watermark = if is_first { part.watermark } else { whole.watermark.min(part.watermark) };
    whole.is_stale |= part.is_stale;
    whole.remarks = whole.remarks.and(part.remarks);
    whole.positions.resize(whole.positions.len().max(part.positions.len()), None);
    whole.positions.iter_mut().zip(part.positions).for_each(|(known, new)| *known = new.or(*known));
}
