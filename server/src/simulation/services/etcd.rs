//! An etcd in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Link, travel};
use crate::cluster::etcd::{Condition, Etcd, EtcdError, LeaseId, Step, Transaction};
use crate::cluster::registry::{Key, Registry, Stored};

/// How often a node's copy of the registry is brought up to date.
const WATCH_PERIOD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct EtcdServer(Mutex<State>);

#[derive(Default)]
struct State {
    revision: i64,
    keys: BTreeMap<String, (Stored, Option<LeaseId>)>,
    /// Each with when it ends, and its length.
    leases: BTreeMap<LeaseId, (Instant, Duration)>,
    leases_granted: i64,
    leases_lost: u64,
    /// Every change to a shared key, with its revision.
    changes: Vec<(i64, String, Option<Stored>)>,
}

impl EtcdServer {
    /// How many leases have run out.
    pub fn leases_lost(&self) -> u64 {
        self.0.lock().leases_lost
    }

    /// The registry as it really is.
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::default();
        self.state().keys.iter().for_each(|(key, (stored, _))| registry.apply(key, Some(stored)));
        registry
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        while let Some((&lease, _)) = state.leases.iter().find(|(_, (end, _))| *end <= now) {
            state.end_lease(lease);
            state.leases_lost += 1;
        }
        state
    }
}

impl State {
    fn end_lease(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        self.revision += 1;
        self.delete(|_, held_by| held_by == Some(lease));
    }

    fn delete(&mut self, is_meant: impl Fn(&str, Option<LeaseId>) -> bool) {
        let deleted = self.keys.extract_if(.., |key, (_, lease)| is_meant(key, *lease));
        Vec::from_iter(deleted).into_iter().for_each(|(key, _)| self.note(key, None));
    }

    fn note(&mut self, key: String, stored: Option<Stored>) {
        if key.starts_with(Key::SHARED) {
            self.changes.push((self.revision, key, stored));
        }
    }

    fn commit(&mut self, transaction: Transaction) -> Result<Option<i64>, EtcdError> {
        let Transaction { conditions, steps } = transaction;
        let stored = |key: &Key| self.keys.get(&key.to_string()).map(|(stored, _)| stored);
        let holds = |condition: &Condition| match condition {
            Condition::Created(key, at) => stored(key).map_or(0, |it| it.created) == *at,
            Condition::Modified(key, at) => stored(key).map_or(0, |it| it.modified) == *at,
        };
        if !conditions.iter().all(holds) {
            return Ok(None);
        }
        let has_ended = |lease| !self.leases.contains_key(lease);
        if steps.iter().any(|it| matches!(it, Step::Put(_, _, Some(lease)) if has_ended(lease))) {
            return Err(EtcdError("requested lease not found".into()));
        }
        self.revision += 1;
        for step in steps {
            match step {
                Step::Put(key, value, lease) => {
                    let (key, modified) = (key.to_string(), self.revision);
                    let created = self.keys.get(&key).map_or(modified, |(it, _)| it.created);
                    let stored = Stored { value, created, modified };
                    self.keys.insert(key.clone(), (stored.clone(), lease));
                    self.note(key, Some(stored));
                }
                Step::Delete(key) => self.delete(|it, _| it == key.to_string()),
                Step::DeleteCheckpoints(job) => {
                    self.delete(|it, _| it.starts_with(&Key::checkpoints_of(job)));
                }
            }
        }
        Ok(Some(self.revision))
    }
}

/// One node's connection.
pub struct SimulatedEtcd {
    pub server: Arc<EtcdServer>,
    pub link: Link,
}

impl SimulatedEtcd {
    async fn ask<T>(&self, request: impl FnOnce(&mut State) -> T) -> Result<T, EtcdError> {
        travel().await;
        self.problem().map_or(Ok(()), |problem| Err(EtcdError(problem)))?;
        let answer = request(&mut self.server.state());
        travel().await;
        Ok(answer)
    }
}

#[async_trait]
impl Etcd for SimulatedEtcd {
    async fn get(&self, key: &Key) -> Result<Option<Stored>, EtcdError> {
        self.ask(|state| state.keys.get(&key.to_string()).map(|(stored, _)| stored.clone())).await
    }

    async fn commit(&self, transaction: Transaction) -> Result<Option<i64>, EtcdError> {
        let revision = self.ask(|state| state.commit(transaction)).await??;
        let is_lost = std::mem::take(&mut self.link.lock().loses_next_answer);
        if is_lost { Err(EtcdError("simulated: a lost answer".into())) } else { Ok(revision) }
    }

    async fn grant(&self, time: Duration) -> Result<(LeaseId, Duration), EtcdError> {
        self.ask(|state| {
            state.leases_granted += 1;
            state.leases.insert(LeaseId(state.leases_granted), (Instant::now() + time, time));
            (LeaseId(state.leases_granted), time)
        })
        .await
    }

    async fn renew(&self, lease: LeaseId, _: Duration) -> Result<bool, EtcdError> {
        let renew = |(end, length): &mut (Instant, Duration)| *end = Instant::now() + *length;
        self.ask(|state| state.leases.get_mut(&lease).map(renew).is_some()).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), EtcdError> {
        self.ask(|state| state.end_lease(lease)).await
    }

    async fn mirror(&self, copy: &watch::Sender<Registry>) {
        // No change has the first revision, and a copy that has it has been read.
        let first = std::cmp::max(1, self.server.state().revision);
        self.server.state().revision = first;
        let mut seen = 0;
        loop {
            sleep(WATCH_PERIOD).await;
            if self.problem().is_none() {
                let changes = self.server.state().changes[seen..].to_vec();
                seen += changes.len();
                copy.send_if_modified(|registry| {
                    changes
                        .iter()
                        .for_each(|(_, key, stored)| registry.apply(key, stored.as_ref()));
                    let revision = changes.last().map_or(registry.revision, |it| it.0).max(first);
                    std::mem::replace(&mut registry.revision, revision) != revision
                });
            }
        }
    }

    fn problem(&self) -> Option<String> {
        self.link.lock().etcd.then(|| "simulated: an outage".to_owned())
    }
}
