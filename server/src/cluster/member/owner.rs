//! What a replica does only while it is its partition's owner: it answers reads, feeds sinks, uploads
//! checkpoints and reports to the sequencer. The owner of the home partition runs that as well.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::ApiError;
use tokio::time::timeout;

use super::duties::Uploader;
use super::hosted::{HostedJob, Sequencing};
use crate::cluster::session::PartitionLease;
use crate::error::internal;
use crate::exec;
use crate::log::{Ended, Tail};
use crate::meter::Stages;
use crate::router::IngestGate;
use crate::runtime::{
    Carryover, Lease, Ownership, Replica, Sequencer, SinkLocks, no_owner, start_sinks,
};
use crate::task::HOME;

/// How long a sequencer that is giving way waits for the posts that it has taken to be answered.
const WIND_DOWN_WAIT: Duration = Duration::from_secs(3);

pub struct Owner<'o> {
    pub hosted: &'o Arc<HostedJob>,
    pub replica: &'o Arc<Replica>,
    pub lease: &'o Arc<PartitionLease>,
}

impl Owner<'_> {
    /// Acts as the owner until `is_over`, and then releases the lease.
    pub async fn run(&self, is_over: impl Future<Output = ()>) {
        let Self { hosted, replica, lease } = self;
        let term = async {
            if replica.partition == HOME { self.sequence(is_over).await } else { is_over.await }
        };
        // The duties go on while the sequencer winds down, since it waits for their reports.
        tokio::select! {
            biased;
            () = term => {}
            () = self.do_duties() => {}
        }
        lease.release();
        replica.set_ownership(None);
        hosted.reports.end(replica.partition);
        hosted.uploaders.lock().remove(&replica.partition);
        hosted.replicas.wake_watchers();
    }

    async fn do_duties(&self) {
        let Self { hosted, replica, lease } = *self;
        // The last owner has stopped, so this covers all that it can have shown.
        replica.feed.catch_up().await;
        let (ownership, partition) = (Ownership::Leased(lease.clone()), replica.partition);
        replica.set_ownership(Some(ownership.clone()));
        let uploader = Arc::new(Uploader {
            cluster: hosted.cluster.clone(),
            replicas: hosted.replicas.clone(),
            replica: replica.clone(),
            lease: lease.clone(),
            history: Default::default(),
            checksums: Mutex::default(),
            problem: Mutex::default(),
        });
        hosted.uploaders.lock().insert(partition, uploader.clone());
        tracing::info!(job = hosted.job.name, partition, epoch = lease.epoch, "owning");

        // Each partition has sinks of its own, which end with its lease. So one whose message is refused
        // holds up no other, and what it has queued goes with it.
        let (term, owned) = (hosted.begin_reports(replica, lease), std::slice::from_ref(replica));
        start_sinks(&hosted.replicas, owned, &ownership, term, &SinkLocks::default());
        uploader.run().await;
    }

    /// Runs the job's sequencer until `is_over`.
    async fn sequence(&self, is_over: impl Future<Output = ()>) {
        let (hosted, lease, mut is_over) = (self.hosted, self.lease, pin!(is_over));
        let sequencer = tokio::select! {
            biased;
            () = &mut is_over => return,
            started = self.start_sequencer() => match started {
                Ok(sequencer) => sequencer,
                Err(problem) => {
                    tracing::warn!(job = hosted.job.name, "{problem}");
                    // The partition still answers reads, so it is not given up at once.
                    return drop(timeout(Duration::from_secs(1), is_over).await);
                }
            },
        };
        tokio::select! {
            biased;
            () = &mut is_over => {}
            ended = sequencer.tail.broken() => {
                if ended == Ended::Lost {
                    lease.release();
                }
                // The node publishes a failure with what it holds, so that reads on every node tell of it.
                hosted.cluster.notify();
                is_over.await;
            }
        }

        if lease.holds() {
            let held = sequencer.clone();
            let winding_down = async {
                let end = exec::unblock(move || held.hold_input()).await.unwrap_or(0);
                sequencer.settled(end).await
            };
            let _ = timeout(WIND_DOWN_WAIT, winding_down).await;
        }
        hosted.set_sequencing(None);
        hosted.resign(lease);
        sequencer.tail.end(Ended::Lost);
        drop(exec::unblock(move || sequencer.stop_ingest(IngestGate::Stopping)));
    }

    async fn start_sequencer(&self) -> Result<Arc<Sequencer>, ApiError> {
        let (HostedJob { cluster, job, replicas, record, .. }, lease) =
            (&**self.hosted, self.lease);
        // Only a sequencer changes its job's record, so from here on the registry has the last word.
        cluster.sync_to(lease.epoch).await;
        let stored = cluster.registry().job(job.id).map(|it| it.value.clone());
        let Some(stored) = stored.filter(|it| it.generation == record.generation) else {
            return std::future::pending().await;
        };
        let (log, wanted) = (replicas.log.clone(), lease.clone());
        let is_wanted = Box::new(move || !wanted.is_over());
        let writer = exec::blocking(move || Ok(log.take_over(is_wanted)?)).await?;
        let end = self.replica.feed.catch_up().await;
        // A successor takes over the log only after this, and so shuts this writer out.
        if !lease.holds() {
            return Err(no_owner("this node's lease lapsed while it took over the log"));
        }

        let (settings, plan) = (&replicas.resources.settings, &replicas.plan);
        let partitions = plan.partitions as usize;
        let stages =
            Stages::new(settings.averaging_span, &vec![0; partitions], plan.sinks().count());
        let tail = Tail::new(vec![end; partitions], settings.max_lag_bytes(), Vec::new(), stages);
        tail.caught_up(end);
        let (tail, carried) = (Arc::new(tail), Carryover::default());
        let ownership = Ownership::Leased(lease.clone());
        let started =
            Sequencer::start(replicas.clone(), self.replica, tail, writer, ownership, carried);
        let no_thread = |error| internal(format!("cannot start a thread for the log: {error}"));
        let sequencer = started.map_err(no_thread)?;
        if !stored.entry.cancelled {
            sequencer.start_ingest();
        }

        let (log, name, weakness) =
            (replicas.log.clone(), job.name.clone(), Arc::new(OnceLock::new()));
        self.hosted.set_sequencing(Some(Sequencing {
            sequencer: sequencer.clone(),
            lease: lease.clone(),
            turn: Default::default(),
            weakness: weakness.clone(),
        }));
        drop(exec::blocking(move || {
            if let Some(found) = log.weakness() {
                tracing::warn!(job = name, "{}", weakness.get_or_init(|| found));
            }
            Ok(())
        }));
        Ok(sequencer)
    }
}
