//! The real etcd.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::CompareOp::Equal;
use etcd_client::{
    Client, Compare, DeleteOptions, Error, EventType, GetOptions, KeyValue, PutOptions, Txn, TxnOp,
    WatchOptions,
};
use tokio::sync::watch;

use super::members::{EtcdSettings, Members, REQUEST_WAIT, failure};
use super::{Condition, Etcd, EtcdError, LeaseId, Step, Transaction};
use crate::backoff::Backoff;
use crate::cluster::registry::{Key, Registry, Stored};
use crate::text::Invalid;

/// The whole registry comes in one answer.
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub struct EtcdClient {
    members: Members,
    prefix: String,
}

#[async_trait]
impl Etcd for EtcdClient {
    async fn get(&self, key: &Key) -> Result<Option<Stored>, EtcdError> {
        let path = &self.path(key);
        let found = self.members.ask_each(|mut it| async move { it.get(&**path, None).await });
        Ok(found.await?.kvs().first().map(value_of))
    }

    async fn commit(&self, transaction: Transaction) -> Result<Option<i64>, EtcdError> {
        let compare = |condition| match condition {
            Condition::Created(key, at) => Compare::create_revision(self.path(&key), Equal, at),
            Condition::Modified(key, at) => Compare::mod_revision(self.path(&key), Equal, at),
        };
        let operation = |step| match step {
            Step::Put(key, value, lease) => {
                let options = lease.map(|lease: LeaseId| PutOptions::new().with_lease(lease.0));
                TxnOp::put(self.path(&key), value, options)
            }
            Step::Delete(key) => TxnOp::delete(self.path(&key), None),
            Step::DeleteCheckpoints(job) => {
                let prefix = format!("{}{}", self.prefix, Key::checkpoints_of(job));
                TxnOp::delete(prefix, Some(DeleteOptions::new().with_prefix()))
            }
        };
        let transaction = &Txn::new()
            .when(Vec::from_iter(transaction.conditions.into_iter().map(compare)))
            .and_then(Vec::from_iter(transaction.steps.into_iter().map(operation)));
        let commit = |mut it: Client| async move { it.txn(transaction.clone()).await };
        let outcome = self.members.ask(REQUEST_WAIT, commit).await?;
        Ok(outcome.header().map(|header| header.revision()).filter(|_| outcome.succeeded()))
    }

    async fn grant(&self, time: Duration) -> Result<(LeaseId, Duration), EtcdError> {
        let grant =
            |mut it: Client| async move { it.lease_grant(time.as_secs() as i64, None).await };
        let lease = self.members.ask_each(grant).await?;
        Ok((LeaseId(lease.id()), Duration::from_secs(lease.ttl().unsigned_abs())))
    }

    async fn renew(&self, lease: LeaseId, patience: Duration) -> Result<bool, EtcdError> {
        let renew = |mut it: Client| async move {
            match it.lease_keep_alive(lease.0).await {
                Err(Error::LeaseKeepAliveError(why)) if why.contains("not found") => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        self.members.ask(patience, renew).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), EtcdError> {
        let revoke = |mut it: Client| async move { it.lease_revoke(lease.0).await };
        self.members.ask(REQUEST_WAIT, revoke).await.map(drop)
    }

    async fn mirror(&self, copy: &watch::Sender<Registry>) {
        let mut backoff = Backoff::default();
        loop {
            let before = copy.borrow().revision;
            let Err(error) = tokio::select! {
                biased;
                ended = self.follow(copy) => ended,
                // A member that has fallen silent would look like a quiet cluster for long.
                () = self.members.replaced() => continue,
            };
            tracing::warn!("{error}");
            if copy.borrow().revision != before {
                backoff = Backoff::default();
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    fn problem(&self) -> Option<String> {
        self.members.problem.lock().clone()
    }
}

impl EtcdClient {
    pub async fn connect(settings: &EtcdSettings, cluster: &str) -> Result<Self, Invalid> {
        let members = Members::connect(settings).await?;
        Ok(Self { members, prefix: format!("/qstate/{cluster}/v1/") })
    }

    async fn follow(&self, copy: &watch::Sender<Registry>) -> Result<Infallible, EtcdError> {
        let shared = &*format!("{}{}", self.prefix, Key::SHARED);
        let key_of = |stored: &KeyValue| {
            String::from_utf8_lossy(&stored.key()[self.prefix.len()..]).into_owned()
        };
        let all = self.members.ask(REQUEST_WAIT, |it| async move {
            let mut keys = it.kv_client().max_decoding_message_size(MAX_ANSWER_BYTES);
            keys.get(shared, Some(GetOptions::new().with_prefix())).await
        });
        let all = all.await?;
        let revision = all.header().map_or(0, |header| header.revision());
        let mut registry = Registry { revision, ..Registry::default() };
        for stored in all.kvs() {
            registry.apply(&key_of(stored), Some(&value_of(stored)));
        }
        copy.send_replace(registry);

        let options = &WatchOptions::new().with_prefix().with_start_revision(revision + 1);
        let changes = self.members.ask(REQUEST_WAIT, |it| async move {
            let mut watches = it.watch_client().max_decoding_message_size(MAX_ANSWER_BYTES);
            watches.watch(shared, Some(options.clone())).await
        });
        let mut changes = changes.await?;
        loop {
            let answer = changes.message().await.map_err(|error| failure(&error))?;
            let answer = answer.filter(|it| !it.canceled());
            let answer = answer.ok_or_else(|| EtcdError("it has ended our watch".into()))?;
            copy.send_modify(|registry| {
                for (event, stored) in answer.events().iter().filter_map(|it| Some((it, it.kv()?)))
                {
                    let value = (event.event_type() == EventType::Put).then(|| value_of(stored));
                    registry.apply(&key_of(stored), value.as_ref());
                    registry.revision = stored.mod_revision();
                }
            });
        }
    }

    fn path(&self, key: &Key) -> String {
        format!("{}{key}", self.prefix)
    }
}

fn value_of(stored: &KeyValue) -> Stored {
    let (created, modified) = (stored.create_revision(), stored.mod_revision());
    Stored { value: stored.value().to_vec(), created, modified }
}
