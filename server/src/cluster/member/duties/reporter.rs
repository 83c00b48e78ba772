//! Keeps a job's sequencer told how far the partitions that this node owns have come, all in one call. That is
//! what acknowledges posts, bounds the log's lead, asks for ticks and marks deliveries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::ApiError;
use qstate_proto::wire::Chunk;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::cluster::member::calls::JobCall;
use crate::cluster::membership::Cluster;
use crate::cluster::registry::Registry;
use crate::cluster::session::PartitionLease;
use crate::exec;
use crate::log::Generation;
use crate::router::Blocked;
use crate::runtime::{Call, Deliveries, Job, Lease, ProgressReport, Replica};
use crate::task::HOME;

/// How often a node that has nothing new tells the sequencer so, in case a report was lost.
const PERIOD: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Reports {
    /// By partition. It is `None` while no [`Reporter`] runs.
    terms: Mutex<Option<BTreeMap<u32, Arc<Term>>>>,
    changed: Arc<Notify>,
}

/// One partition, for as long as this node owns it.
pub struct Term {
    replica: Arc<Replica>,
    lease: Arc<PartitionLease>,
    /// By sink index: how far it has been given the partition's outbox.
    delivered: Mutex<Vec<u64>>,
    /// What the last report that the sequencer took had applied.
    reported_until: AtomicU64,
    changed: Arc<Notify>,
}

impl Deliveries for Term {
    fn mark(&self, sink: usize, offsets: &[u64]) -> Result<(), Blocked> {
        self.delivered.lock()[sink] = offsets[0];
        self.changed.notify_one();
        Ok(())
    }
}

impl Term {
    fn report(&self) -> ProgressReport {
        let Replica { partition, tail, view, .. } = &*self.replica;
        let (applied, next_tick) = tail.progress(|log| (log.applied_by_all(), log.next_tick()));
        ProgressReport {
            partition: *partition,
            applied,
            next_tick,
            backlogs: view.outboxes().map(|outbox| outbox.backlog()).collect(),
            changes: view.edges().map(|queue| queue.pending()).collect(),
            delivered: self.delivered.lock().clone(),
            refusals: tail.feedback.backlog_after(self.reported_until.load(Relaxed)),
        }
    }
}

impl Reports {
    /// `reporter` is started unless one runs.
    pub fn begin(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        lease: &Arc<PartitionLease>,
        reporter: Reporter,
    ) -> Arc<Term> {
        let term = Arc::new(Term {
            replica: replica.clone(),
            lease: lease.clone(),
            delivered: Mutex::new(vec![0; replica.view.outboxes().count()]),
            reported_until: AtomicU64::new(0),
            changed: self.changed.clone(),
        });
        let mut terms = self.terms.lock();
        if terms.is_none() {
            drop(exec::spawn(reporter.run(self.clone())));
        }
        terms.get_or_insert_default().insert(replica.partition, term.clone());
        self.changed.notify_one();
        term
    }

    pub fn end(&self, partition: u32) {
        self.terms.lock().as_mut().and_then(|terms| terms.remove(&partition));
        self.changed.notify_one();
    }

    /// `None` tells the reporter to end.
    fn terms(&self) -> Option<Vec<Arc<Term>>> {
        let mut terms = self.terms.lock();
        terms.take_if(|it| it.is_empty());
        Some(terms.as_ref()?.values().cloned().collect())
    }
}

pub struct Reporter {
    pub cluster: Arc<Cluster>,
    pub job: Arc<Job>,
    pub generation: Generation,
}

impl Reporter {
    async fn run(self, reports: Arc<Reports>) -> Result<(), ApiError> {
        let epoch_of_home =
            |it: &Registry| it.owners.get(&(self.job.id, HOME)).map(|it| it.created);
        while let Some(mut terms) = reports.terms() {
            let home = epoch_of_home(&self.cluster.registry());
            let mut made = Vec::new();
            // A successor catches up only with what the log has as it takes over. If a replica reported
            // anything later, a post could be acknowledged that the successor does not show.
            terms.retain(|term| {
                let report = term.report();
                term.lease.holds().then(|| made.push(report)).is_some()
            });
            let applied = Vec::from_iter(made.iter().map(|it| it.applied));
            let is_taken = !made.is_empty() && self.send(made).await.is_ok();
            for (term, applied) in terms.iter().zip(&applied).filter(|_| is_taken) {
                term.reported_until.store(*applied, Relaxed);
            }
            // The sequencer goes by the slowest partition, so there is no news until all are further.
            let slowest = applied.iter().copied().min();
            let progress = async {
                let slowest = slowest?;
                for term in &terms {
                    term.replica
                        .tail
                        .wait_until(|log| log.applied_by_all() > slowest)
                        .await
                        .ok()?;
                }
                Some(())
            };
            tokio::select! {
                biased;
                Some(()) = progress => {}
                () = reports.changed.notified() => {}
                () = self.cluster.until_true(|registry| epoch_of_home(registry) != home) => {}
                () = sleep(if is_taken || home.is_none() { PERIOD } else { RETRY }) => {}
            }
        }
        Ok(())
    }

    async fn send(&self, reports: Vec<ProgressReport>) -> Result<(), ApiError> {
        if let Ok(sequencer) = self.job.sequencer() {
            return sequencer.take_reports(&reports);
        }
        let peers = self.cluster.peers();
        let address = peers.owner_of(self.job.id, HOME)?;
        for some in in_calls(reports) {
            let call = JobCall::Report(self.generation, some).about(self.job.id);
            peers.call::<()>(&address, &call, self.cluster.settings.lease).await?;
        }
        Ok(())
    }
}

/// A call has room for any one partition's refusals, but not for those of many.
fn in_calls(reports: Vec<ProgressReport>) -> Vec<Vec<ProgressReport>> {
    let (mut calls, mut bytes) = (vec![Vec::new()], 0);
    for report in reports {
        if bytes > Chunk::MAX_BYTES {
            calls.push(Vec::new());
            bytes = 0;
        }
        bytes += Call::encode(&report).len();
        calls.last_mut().expect("it starts with one").push(report);
    }
    calls
}
