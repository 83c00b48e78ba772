//! Tells a job that has been deleted from one that etcd has lost.
//!
//! A node erases its replicas of a job that the registry does not list. But if etcd has lost its
//! records, those replicas are what a snapshot of it needs in order to help. So a registry has a
//! random id, and a node erases only on the word of the one that its replicas came from.

use std::path::Path;

use super::etcd::Transaction;
use super::membership::Cluster;
use super::registry::Key;
use crate::disk::{self, Context};
use crate::text::Invalid;

const FILE: &str = "cluster-id";

impl Cluster {
    /// Notes the registry's id in `data_directory`, unless that has `replicas` from another.
    pub async fn claim(&self, data_directory: &Path, replicas: &Path) -> Result<(), Invalid> {
        let (id, path) = (self.id().await, data_directory.join(FILE));
        let noted = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            read => Some(read.cannot("read", &path).map_err(|error| error.with_advice())?),
        };
        let has_replicas = replicas.read_dir().is_ok_and(|mut all| all.next().is_some());
        match noted {
            Some(noted) if noted == id => Ok(()),
            Some(_) if has_replicas => Err(format!(
                "the data directory has replicas of another cluster, or etcd has lost this one's \
                 records; check --etcd and --cluster-name, or restore etcd. To join anyway, and erase \
                 the replicas of jobs that etcd does not list, remove {}",
                path.display()
            ).into()),
            _ => disk::replace_file(&path, id.as_bytes()).map_err(|error| error.with_advice().into()),
        }
    }

    /// The first node to ask makes it.
    async fn id(&self) -> String {
        loop {
            let known = self.registry().cluster_id.clone();
            if let Some(id) = known {
                return id;
            }
            let (key, id) = (Key::ClusterId, format!("{:032x}", fastrand::u128(..)));
            self.attempt(Transaction::default().if_created(&key, 0).put(&key, &id, None)).await;
        }
    }
}
