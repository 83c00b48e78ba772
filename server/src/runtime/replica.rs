//! A replica: one node's copy of one partition, which applies the job's log. The one that owns its
//! partition answers reads and feeds sinks, and the others stand by.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::log::{Failure, Feed, Tail};
use crate::sink::Health;
use crate::task::View;

pub struct Replica {
    pub partition: u32,
    pub view: Arc<View>,
    /// Replicas that were opened together share these two.
    pub tail: Arc<Tail>,
    pub feed: Arc<Feed>,
    /// Which of the tail's readers it is.
    pub lane: u32,
    pub(super) ownership: RwLock<Option<Ownership>>,
    /// By sink index. Of the replicas that share a sink, the first has it.
    pub(super) sinks: Mutex<Vec<Option<Arc<Health>>>>,
}

/// The right to answer for a partition.
#[derive(Clone)]
pub enum Ownership {
    /// There is no other copy of the partition, and never will be.
    Permanent,
    Leased(Arc<dyn Lease>),
}

pub trait Lease: Send + Sync {
    /// Whether no other node can own the partition now. One that has lapsed may yet be renewed.
    fn holds(&self) -> bool;

    /// Whether it will never hold again.
    fn is_over(&self) -> bool;
}

impl Ownership {
    pub fn holds(&self) -> bool {
        !matches!(self, Self::Leased(lease) if !lease.holds())
    }

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Leased(lease) if lease.is_over())
    }
}

/// A replica that may answer one read.
pub struct ReadGuard {
    pub replica: Arc<Replica>,
    /// The last frame that it had applied.
    pub applied: u64,
    /// `None` for a standby.
    ownership: Option<Ownership>,
}

impl ReadGuard {
    pub fn is_stale(&self) -> bool {
        self.ownership.is_none()
    }

    /// It is asked after the read. An owner that was paused in the middle of one may since have
    /// applied more than its successor has, and must not show that.
    pub fn still_holds(&self) -> bool {
        self.ownership.as_ref().is_none_or(Ownership::holds)
    }

    /// Damage to the only copy stops the job, so that it is seen and dealt with. What is sound stays
    /// readable.
    pub fn found_damage(&self, failure: Failure) {
        if let Some(Ownership::Permanent) = self.ownership {
            self.replica.tail.fail(failure);
        }
    }
}

/// Why a partition cannot be read here.
pub enum Unready {
    Replaying(Arc<Tail>),
    /// Another node owns it, or none does.
    Elsewhere,
}

impl Replica {
    /// Once it serves as the owner, it must have applied all that an earlier owner can have shown.
    pub fn set_ownership(&self, ownership: Option<Ownership>) {
        *self.ownership.write() = ownership;
    }

    pub fn is_owner(&self) -> bool {
        self.ownership.read().as_ref().is_some_and(Ownership::holds)
    }

    /// A standby answers only a read that `accepts_stale`.
    pub fn begin_read(self: Arc<Self>, accepts_stale: bool) -> Result<ReadGuard, Unready> {
        let (ownership, lane) = (self.ownership.read().clone().filter(Ownership::holds), self.lane);
        match self.tail.progress(|log| log.is_serving(lane).then(|| log.applied[lane as usize])) {
            Some(applied) if accepts_stale || ownership.is_some() => {
                Ok(ReadGuard { replica: self, applied, ownership })
            }
            None if ownership.is_some() => Err(Unready::Replaying(self.tail.clone())),
            _ => Err(Unready::Elsewhere),
        }
    }
}
