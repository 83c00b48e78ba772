//! A node's decoding of a job's input: for its own sequencer or, as shares and posts, for one on another node.

mod readers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::ApiError;
pub use readers::OtherReaders;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::peers::{Call, PlanHash, no_owner};
use super::resources::Resources;
use crate::access::Access;
use crate::error::internal;
use crate::exec::Waiter;
use crate::job::{Plan, Revision};
use crate::router::{Division, Inlets, Share, Step, Stop};
use crate::time::Millis;

/// How many posts to one job it decodes at once. The sequencer decodes any more.
const MAX_POSTS: usize = 16;
/// How far a share is read ahead of the sequencer. At most every other step has a frame.
const STEPS_AHEAD: usize = 16;
/// How long a call waits for a share's next step.
const STEP_WAIT: Duration = Duration::from_millis(500);
/// A share that is not asked for this long has lost its sequencer, or can be given again.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub struct Decoding {
    pub plan: PlanHash,
    pub inlets: Arc<Inlets>,
    posts: Arc<Semaphore>,
    /// By source.
    shares: Mutex<BTreeMap<usize, Reading>>,
    waiter: Waiter,
}

/// Dropping it ends its thread.
struct Reading {
    division: Division,
    steps: Arc<tokio::sync::Mutex<mpsc::Receiver<Step>>>,
    stop: Arc<Stop>,
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.stop.set();
    }
}

impl Decoding {
    pub fn new(resources: &Resources, plan: &Arc<Plan>, revision: Revision) -> Self {
        let Resources { settings, decoders, waiter, .. } = resources;
        let inlets = Inlets::new(plan.clone(), settings.limits, settings.max_expansion_bytes());
        Self {
            plan: xxhash_rust::xxh3::xxh3_128(&Call::encode(&(revision, &plan.definition))),
            inlets: Arc::new(inlets.with_services(decoders.as_ref(), resources.lookups())),
            posts: Arc::new(Semaphore::new(MAX_POSTS)),
            shares: Mutex::default(),
            waiter: waiter.clone(),
        }
    }

    /// Refuses to work with a node that is on the other side of an update.
    pub fn check(&self, plan: PlanHash) -> Result<(), ApiError> {
        if plan == self.plan { Ok(()) } else { Err(no_owner("the job is being updated")) }
    }

    pub fn try_post(&self) -> Option<OwnedSemaphorePermit> {
        self.posts.clone().try_acquire_owned().ok()
    }

    /// The answer to [`Call::Share`].
    pub async fn steps(
        &self,
        (stream, division): (usize, Division),
        share: Option<Share>,
        rights: (Millis, Option<Access>),
    ) -> Result<Vec<Step>, ApiError> {
        if let Some(share) = share {
            let ((sender, steps), stop) = (mpsc::channel(STEPS_AHEAD), Arc::new(Stop::default()));
            let (inlets, waiter, stopped) =
                (self.inlets.clone(), self.waiter.clone(), stop.clone());
            let send = move |step| match sender.try_send(step) {
                Err(mpsc::error::TrySendError::Full(step)) => {
                    waiter.block_on(sender.send_timeout(step, ABANDONED_AFTER)).is_ok()
                }
                sent => sent.is_ok(),
            };
            let read = move || inlets.read_share(stream, share, rights, &stopped, send);
            thread::Builder::new().name("router".into()).spawn(read).map_err(internal)?;
            self.shares
                .lock()
                .insert(stream, Reading { division, steps: Arc::new(steps.into()), stop });
        }
        let gone = || no_owner("it no longer has its share");
        let steps = self
            .shares
            .lock()
            .get(&stream)
            .filter(|it| it.division == division)
            .map(|it| it.steps.clone());
        let (mut steps, mut taken) = (steps.ok_or_else(gone)?.lock_owned().await, Vec::new());
        match timeout(STEP_WAIT, steps.recv_many(&mut taken, STEPS_AHEAD)).await {
            Ok(0) => Err(gone()),
            _ => Ok(taken),
        }
    }

    pub fn end(&self, (stream, division): (usize, Division)) {
        self.shares.lock().retain(|own, it| (*own, it.division) != (stream, division));
    }

    pub fn stop(&self) {
        self.shares.lock().clear();
    }
}
