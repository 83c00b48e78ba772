//! Gathers the parts of a report from the nodes that own a job's partitions.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;

use crate::runtime::{Address, Call, Replicas};

const ANSWER_WAIT: Duration = Duration::from_secs(2);

/// One node's part. A node that is alone has no name.
pub type Part<T> = (Option<Address>, T);

/// This node's `own` part, and that of each other owner which answers `call` in time, by address.
pub async fn with_others<T: DeserializeOwned>(
    replicas: &Replicas,
    own: T,
    call: Call,
) -> Vec<Part<T>> {
    let (Replicas { job, peers, plan, .. }, call) = (replicas, &call);
    let mut others =
        BTreeSet::from_iter((0..plan.partitions).flat_map(|it| peers.owner_of(*job, it)));
    others.retain(|owner| Some(&**owner) != peers.address());
    let ask = |owner: Address| async move {
        peers.call(&owner, call, ANSWER_WAIT).await.ok().map(|answer| (Some(owner), answer))
    };
    let answers = join_all(Vec::from_iter(others.into_iter().map(ask))).await;
    let mut parts = Vec::from_iter(answers.into_iter().flatten());
    parts.push((peers.address().map(str::to_owned), own));
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    parts
}

/// The name of a stage, among those of other nodes.
pub fn name_at(name: &str, node: Option<&str>) -> String {
    node.map_or_else(|| name.to_owned(), |node| format!("{name}@{node}"))
}
