//! What a cluster keeps in etcd. Every node has a copy of it, which follows a watch.
//!
//! ```text
//! /qstate/NAME/v1/
//!   shared/cluster/id                 random text   tells this registry from one made anew
//!   shared/nodes/ADDRESS              NodeRecord    under the node's lease
//!   shared/jobs/NAME                  JobRecord
//!   shared/placements/JOB             Placement     where the job manager wants the partitions
//!   shared/owners/JOB/PARTITION       ADDRESS       under the owner's lease; created at its epoch
//!   shared/holdings/JOB/ADDRESS       Holding       under the node's lease
//!   shared/debris/JOB                 an incomplete job: the epoch of the node that is making or erasing it
//!   checkpoints/JOB/PARTITION         Checkpoint    read only by those who need it
//! ```
//!
//! Values are JSON. An epoch is the etcd revision at which a key was created, so it only rises.

use std::collections::BTreeMap;

use derive_more::{Deref, Display};
use qstate_proto::JobId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::placement::{Placement, Slot};
use crate::catalog::JobEntry;
use crate::job::Definition;
use crate::log::{Generation, Shards};
use crate::runtime::Address;

pub type Epoch = i64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// Its [`NodeRecord::PROTOCOL`].
    #[serde(default = "first_protocol")]
    pub protocol: u32,
    pub http: String,
    /// It is about to stop, and is to be given nothing.
    pub is_draining: bool,
    /// The job that its binary defines in Rust.
    pub rust_job: Option<String>,
    /// The jobs whose checkpoints it is fetching, of which nothing may be removed meanwhile.
    pub fetching: Vec<JobId>,
}

fn first_protocol() -> u32 {
    1
}

impl NodeRecord {
    /// Nodes share a cluster only if they agree on it. Raise it when the calls between nodes change,
    /// or the log's messages, or the checkpoints, or what a frame does to a state.
    pub const PROTOCOL: u32 = 2;

    pub fn new(http: String, rust_job: Option<String>) -> Self {
        Self { protocol: Self::PROTOCOL, http, is_draining: false, rust_job, fetching: Vec::new() }
    }

    pub fn can_run(&self, job: &JobEntry) -> bool {
        let has_code = !matches!(job.definition, Definition::Rust { .. })
            || self.rust_job.as_ref() == Some(&job.name);
        self.protocol == Self::PROTOCOL && has_code
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRecord {
    pub entry: JobEntry,
    pub generation: Generation,
    /// The last frame before this generation. Unless it is 0, every partition has a checkpoint
    /// at or after it.
    pub cut: u64,
    /// How many shards its log has. Without it, each partition has one.
    pub shards: Option<u32>,
}

impl JobRecord {
    pub fn shards(&self) -> Shards {
        let partitions = self.entry.partitions;
        Shards { partitions, count: self.shards.unwrap_or(partitions) }
    }
}

/// What one node has of one job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub generation: Generation,
    /// The partitions whose replicas here have caught up with the log.
    pub warm: Vec<u32>,
    /// The node is the job's sequencer, and the job has failed there.
    #[serde(default)]
    pub has_failed: bool,
}

#[derive(Debug, Clone, PartialEq, Display)]
pub enum Key {
    #[display("shared/cluster/id")]
    ClusterId,
    #[display("shared/nodes/{_0}")]
    Node(Address),
    #[display("shared/jobs/{_0}")]
    Job(String),
    #[display("shared/placements/{_0}")]
    Placement(JobId),
    #[display("shared/owners/{_0}/{_1}")]
    Owner(JobId, u32),
    #[display("shared/holdings/{_0}/{_1}")]
    Holding(JobId, Address),
    #[display("shared/debris/{_0}")]
    Incomplete(JobId),
    #[display("checkpoints/{_0}/{_1}")]
    Checkpoint(JobId, u32),
}

impl Key {
    pub const SHARED: &str = "shared/";

    pub fn checkpoints_of(job: JobId) -> String {
        format!("checkpoints/{job}/")
    }

    /// `None` for a key that a newer qstate has added.
    fn parse(key: &str) -> Option<Self> {
        let (kind, rest) = key.strip_prefix(Self::SHARED)?.split_once('/')?;
        let in_job = || rest.split_once('/').and_then(|(job, it)| Some((job.parse().ok()?, it)));
        Some(match kind {
            "cluster" if rest == "id" => Self::ClusterId,
            "nodes" => Self::Node(rest.into()),
            "jobs" => Self::Job(rest.into()),
            "placements" => Self::Placement(rest.parse().ok()?),
            "owners" => in_job().and_then(|(job, it)| Some(Self::Owner(job, it.parse().ok()?)))?,
            "holdings" => in_job().map(|(job, node)| Self::Holding(job, node.into()))?,
            "debris" => Self::Incomplete(rest.parse().ok()?),
            _ => return None,
        })
    }
}

/// A value, with the revisions at which its key was created and last changed.
#[derive(Debug, Clone, Deref)]
pub struct Stamped<T> {
    #[deref]
    pub value: T,
    pub created: Epoch,
    pub modified: i64,
}

/// A value as etcd has it.
pub type Stored = Stamped<Vec<u8>>;

impl Stored {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<Stamped<T>, serde_json::Error> {
        let Self { created, modified, .. } = *self;
        Ok(Stamped { value: serde_json::from_slice(&self.value)?, created, modified })
    }
}

#[derive(Debug, Default)]
pub struct Registry {
    /// It has every change up to this one. 0 until it is first read.
    pub revision: i64,
    pub cluster_id: Option<String>,
    pub nodes: BTreeMap<Address, Stamped<NodeRecord>>,
    pub jobs: BTreeMap<String, Stamped<JobRecord>>,
    pub placements: BTreeMap<JobId, Stamped<Placement>>,
    pub owners: BTreeMap<(JobId, u32), Stamped<Address>>,
    pub holdings: BTreeMap<(JobId, Address), Stamped<Holding>>,
    pub incomplete: BTreeMap<JobId, Stamped<Epoch>>,
}

impl Registry {
    /// Takes a key's new value, or its deletion.
    pub fn apply(&mut self, key: &str, stored: Option<&Stored>) {
        fn set<K: Ord, V: DeserializeOwned>(
            map: &mut BTreeMap<K, Stamped<V>>,
            key: K,
            stored: Option<&Stored>,
        ) -> Result<(), serde_json::Error> {
            match stored {
                Some(stored) => map.insert(key, stored.decode()?),
                None => map.remove(&key),
            };
            Ok(())
        }
        let applied = match Key::parse(key) {
            Some(Key::ClusterId) => {
                let id = stored.map(Stored::decode).transpose();
                id.map(|id| self.cluster_id = id.map(|id| id.value))
            }
            Some(Key::Node(address)) => set(&mut self.nodes, address, stored),
            Some(Key::Job(name)) => set(&mut self.jobs, name, stored),
            Some(Key::Placement(job)) => set(&mut self.placements, job, stored),
            Some(Key::Owner(job, partition)) => set(&mut self.owners, (job, partition), stored),
            Some(Key::Holding(job, address)) => set(&mut self.holdings, (job, address), stored),
            Some(Key::Incomplete(job)) => set(&mut self.incomplete, job, stored),
            Some(Key::Checkpoint(..)) | None => Ok(()),
        };
        if let Err(error) = applied {
            tracing::error!(key, "ignoring a value in etcd that cannot be read: {error}");
        }
    }

    /// The job manager is the node that has been there longest. It stays so until its lease ends.
    pub fn job_manager(&self) -> Option<(&Address, Epoch)> {
        self.nodes.iter().map(|(address, node)| (address, node.created)).min_by_key(|it| it.1)
    }

    pub fn job(&self, id: JobId) -> Option<&Stamped<JobRecord>> {
        self.jobs.values().find(|job| job.entry.id == id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &JobEntry> {
        self.jobs.values().map(|job| &job.entry)
    }

    /// The nodes that may be given replicas of `job`.
    pub fn nodes_open_to(&self, job: &JobEntry) -> impl Iterator<Item = &Address> {
        self.nodes.iter().filter(|(_, it)| !it.is_draining && it.can_run(job)).map(|it| it.0)
    }

    pub fn slot(&self, job: JobId, partition: u32) -> Option<&Slot> {
        self.placements.get(&job)?.slots.get(partition as usize)
    }

    /// The node that holds a partition's lease now, which may not yet be the one that is to.
    pub fn owner(&self, job: JobId, partition: u32) -> Option<&Address> {
        self.owners.get(&(job, partition)).map(|owner| &owner.value)
    }

    /// A partition's owner, or else the node that is to become it.
    pub fn next_owner(&self, job: JobId, partition: u32) -> Option<&Address> {
        self.owner(job, partition).or_else(|| self.slot(job, partition)?.owner())
    }

    pub fn is_warm(&self, job: JobId, partition: u32, node: &str) -> bool {
        self.holdings.get(&(job, node.to_owned())).is_some_and(|it| it.warm.contains(&partition))
    }

    /// The nodes other than its owner that have a warm replica of a partition.
    pub fn standbys(&self, job: JobId, partition: u32) -> impl Iterator<Item = &Address> {
        let holders = self.slot(job, partition).into_iter().flat_map(|slot| &slot.holders);
        holders.filter(move |node| {
            self.owner(job, partition) != Some(node) && self.is_warm(job, partition, node)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_key_survives_its_text() {
        let (job, node) = (JobId::from(7), || "[::1]:9069".to_owned());
        let keys = [
            Key::ClusterId,
            Key::Node(node()),
            Key::Job("a".into()),
            Key::Placement(job),
            Key::Owner(job, 3),
            Key::Holding(job, node()),
            Key::Incomplete(job),
        ];
        for key in keys {
            assert_eq!(Key::parse(&key.to_string()), Some(key));
        }
        assert_eq!(Key::parse("shared/quotas/a"), None);
    }
}
