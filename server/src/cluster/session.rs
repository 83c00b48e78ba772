//! A node's membership, which lasts as long as its lease, and its ownership of a partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use qstate_proto::JobId;

use super::etcd::{Etcd, EtcdError, LeaseId, Transaction};
use super::registry::{Epoch, Key, NodeRecord};
use crate::runtime::{Address, Lease};
use crate::time::{self, Millis};

/// A lease is renewed this many times in its length.
const RENEWALS: u32 = 5;

/// One lease of one node. A node whose lease has ended starts another session, and owns nothing.
pub struct Session {
    pub address: Address,
    pub epoch: Epoch,
    pub lease: LeaseId,
    length: Duration,
    began: Instant,
    /// Counted from `began`.
    valid_for_micros: AtomicU64,
    /// The same moment as a time of day, since `Instant` stands still while the machine sleeps.
    valid_until: AtomicI64,
}

/// One moment on both of the machine's clocks.
#[derive(Clone, Copy)]
struct Moment(Instant, Millis);

impl Moment {
    fn now() -> Self {
        Self(time::instant(), time::now())
    }
}

impl Session {
    /// `None` while an earlier process at this address still has its lease.
    pub async fn open(
        etcd: &dyn Etcd,
        address: &Address,
        record: &NodeRecord,
        length: Duration,
    ) -> Result<Option<Self>, EtcdError> {
        let (began, key) = (Moment::now(), Key::Node(address.clone()));
        let (lease, length) = etcd.grant(length).await?;
        let join = Transaction::default().if_created(&key, 0).put(&key, record, Some(lease));
        let Some(epoch) = etcd.commit(join).await? else {
            return etcd.revoke(lease).await.map(|()| None);
        };
        let session = Self {
            address: address.clone(),
            epoch,
            lease,
            length,
            began: began.0,
            valid_for_micros: 0.into(),
            valid_until: 0.into(),
        };
        session.renewed(began);
        Ok(Some(session))
    }

    /// Whether etcd cannot yet have let the lease go. It goes by this machine's clocks, which run on
    /// while the process is paused. If the time of day is set forward, this is false until a renewal.
    pub fn is_valid(&self) -> bool {
        time::instant() - self.began
            < Duration::from_micros(self.valid_for_micros.load(Ordering::Acquire))
            && time::now() < self.valid_until.load(Ordering::Acquire)
    }

    /// etcd counts from when a renewal arrives, and this from when it left. A tenth is left over, for
    /// clocks that run at different rates.
    fn renewed(&self, asked_at: Moment) {
        let length = self.length * 9 / 10;
        self.valid_until.store(asked_at.1 + length.as_millis() as Millis, Ordering::Release);
        let valid_for = asked_at.0 - self.began + length;
        self.valid_for_micros.store(valid_for.as_micros() as u64, Ordering::Release);
    }

    /// Renews the lease until etcd says that it has ended. A lease outlasts a restart of etcd, so
    /// one that has lapsed here may yet go on.
    pub async fn keep(&self, etcd: &dyn Etcd) {
        // The first try is short, to leave time for another member. The rest allow for a slow etcd.
        let mut patience = self.length / RENEWALS;
        loop {
            let asked_at = Moment::now();
            match etcd.renew(self.lease, patience).await {
                Ok(false) => return self.end(),
                Ok(true) => {
                    self.renewed(asked_at);
                    patience = self.length / RENEWALS;
                    tokio::time::sleep(patience).await;
                }
                Err(_) => {
                    patience = self.length / 2;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// It must come before the lease is revoked, and after the last renewal.
    pub fn end(&self) {
        self.valid_for_micros.store(0, Ordering::Release);
    }

    /// A transaction that happens only while this session lasts.
    pub fn transaction(&self) -> Transaction {
        Transaction::default().if_created(&Key::Node(self.address.clone()), self.epoch)
    }
}

/// One term of owning a partition. No two overlap: the key is created only if there is none, and
/// goes only once its holder has stopped, or must have.
pub struct PartitionLease {
    session: Arc<Session>,
    pub epoch: Epoch,
    pub key: Key,
    is_released: AtomicBool,
}

impl PartitionLease {
    /// `None` if the partition has an owner.
    pub async fn acquire(
        etcd: &dyn Etcd,
        session: &Arc<Session>,
        job: JobId,
        partition: u32,
    ) -> Result<Option<Self>, EtcdError> {
        let key = Key::Owner(job, partition);
        let if_free = session.transaction().if_created(&key, 0);
        let claim = if_free.put(&key, &session.address, Some(session.lease));
        let lease =
            |epoch| Self { session: session.clone(), epoch, key, is_released: false.into() };
        Ok(etcd.commit(claim).await?.map(lease))
    }

    /// Stops acting as the owner. The key is then free to be deleted.
    pub fn release(&self) {
        self.is_released.store(true, Ordering::Release);
    }

    /// A transaction that happens only while the partition has had no other owner.
    pub fn transaction(&self) -> Transaction {
        Transaction::default().if_created(&self.key, self.epoch)
    }
}

impl Lease for PartitionLease {
    fn holds(&self) -> bool {
        !self.is_released.load(Ordering::Acquire) && self.session.is_valid()
    }

    fn is_over(&self) -> bool {
        self.is_released.load(Ordering::Acquire)
            || self.session.valid_for_micros.load(Ordering::Acquire) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_lapses_while_the_machine_sleeps() {
        let (now, length) = (Moment::now(), Duration::from_secs(3600));
        let session = Session {
            address: Address::new(),
            epoch: 1,
            lease: LeaseId::default(),
            length,
            began: now.0,
            valid_for_micros: 0.into(),
            valid_until: 0.into(),
        };
        session.renewed(Moment(now.0, now.1 - time::HOUR));
        assert!(!session.is_valid());
        session.renewed(now);
        assert!(session.is_valid());
    }
}
