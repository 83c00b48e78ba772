//! What a cluster needs of etcd: transactions, leases and a watch, in our own terms.

mod client;
mod members;

use std::time::Duration;

use async_trait::async_trait;
pub use client::EtcdClient;
pub use members::EtcdSettings;
use qstate_proto::{ApiError, ErrorCode, JobId};
use serde::Serialize;
use tokio::sync::watch;

use super::registry::{Epoch, Key, Registry, Stored};

/// The simulation has one of its own.
#[async_trait]
pub trait Etcd: Send + Sync {
    /// The value as it is now, and not as some copy has it.
    async fn get(&self, key: &Key) -> Result<Option<Stored>, EtcdError>;

    /// The revision at which it happened, or `None` if a condition did not hold.
    async fn commit(&self, transaction: Transaction) -> Result<Option<i64>, EtcdError>;

    /// Returns the time that was granted, which may be longer than was asked for.
    async fn grant(&self, time: Duration) -> Result<(LeaseId, Duration), EtcdError>;

    /// Says whether the lease was still there to renew.
    async fn renew(&self, lease: LeaseId, patience: Duration) -> Result<bool, EtcdError>;

    async fn revoke(&self, lease: LeaseId) -> Result<(), EtcdError>;

    /// Keeps `copy` up with etcd, for ever.
    async fn mirror(&self, copy: &watch::Sender<Registry>);

    /// Why the last request failed, if it did.
    fn problem(&self) -> Option<String>;
}

/// After it, a transaction may or may not have happened.
#[derive(Debug, thiserror::Error)]
#[error("no answer from etcd: {0}")]
pub struct EtcdError(pub String);

impl From<EtcdError> for ApiError {
    fn from(error: EtcdError) -> Self {
        Self::new(ErrorCode::NotReady, error.to_string())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseId(pub i64);

/// Its steps all happen if all of its conditions hold, and otherwise none does.
#[must_use]
#[derive(Default)]
pub struct Transaction {
    pub conditions: Vec<Condition>,
    pub steps: Vec<Step>,
}

/// A revision of 0 says that there is no such key.
pub enum Condition {
    Created(Key, Epoch),
    Modified(Key, i64),
}

pub enum Step {
    /// With a lease, the key goes when that ends.
    Put(Key, Vec<u8>, Option<LeaseId>),
    Delete(Key),
    DeleteCheckpoints(JobId),
}

impl Transaction {
    pub fn if_created(mut self, key: &Key, epoch: Epoch) -> Self {
        self.conditions.push(Condition::Created(key.clone(), epoch));
        self
    }

    pub fn if_modified(mut self, key: &Key, revision: i64) -> Self {
        self.conditions.push(Condition::Modified(key.clone(), revision));
        self
    }

    pub fn put(self, key: &Key, value: &impl Serialize, lease: Option<LeaseId>) -> Self {
        let value = serde_json::to_vec(value).expect("records are plain data");
        self.then(Step::Put(key.clone(), value, lease))
    }

    pub fn delete(self, key: &Key) -> Self {
        self.then(Step::Delete(key.clone()))
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}
