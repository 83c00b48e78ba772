//! Jobs with more partitions than their logs have shards.

use std::fs;

use futures_util::TryStreamExt;
use qstate_client::Scan;
use qstate_tests::{Cluster, Server, block_on, eventually};

use super::{ITEMS, assert_each_has, fill, hasty, log_of, post};
use crate::fixtures::{clicks_in, clicks_on};

#[test]
fn the_log_is_trimmed_by_its_slowest_partition_and_replicas_come_back_from_any_place() {
    let mut cluster =
        Cluster::start_with(3, |it| it.flag("--checkpoint-every", "2s").flag("--lease", "5s"));
    let job = cluster.submit("clicks", &clicks_in(20));
    let log = log_of(&cluster, &job);
    assert_eq!(log.partitions(), 8);
    let mut rounds = 0;
    eventually("every shard is trimmed", || {
        fill(&job);
        rounds += 1;
        log.offsets().iter().all(|it| it.0 > 0)
    });
    cluster.nodes.iter_mut().for_each(|node| node.process().freeze());
    cluster.nodes.iter_mut().for_each(Server::kill);
    (0..2).for_each(|node| fs::remove_dir_all(cluster[node].path("data")).unwrap());
    cluster.nodes.iter_mut().for_each(Server::respawn);
    fill(&job);
    assert_each_has(&job, rounds + 1);

    // The replicas of a shard end up with one reader.
    cluster.wait_until_even();
    for node in &mut cluster.nodes {
        let threads = format!("/proc/{}/task", node.process().id());
        let names = || {
            fs::read_dir(&threads)
                .unwrap()
                .flat_map(|it| fs::read_to_string(it.unwrap().path().join("comm")))
        };
        eventually("it has a reader for each shard at most", || {
            (1..=8).contains(&names().filter(|it| it == "feed\n").count())
        });
    }
}

#[test]
fn a_purge_leaves_nothing_in_a_shard() {
    let cluster = Cluster::start_with(2, hasty);
    let job = cluster.submit("clicks", &clicks_in(20));
    cluster.wait_until_even();
    post(&job, &clicks_on(["a-card-number"]));
    fill(&job);
    job.request("DELETE", "/states/counts/keys/a-card-number?purge=true").send().expect(204);
    assert!(log_of(&cluster, &job).offsets().iter().all(|it| it.0 > 0));
    assert!(
        !log_of(&cluster, &job)
            .read()
            .iter()
            .any(|it| it.value.as_ref().is_some_and(|it| it.contains("a-card")))
    );
    assert_each_has(&job, 1);
}

#[test]
fn a_stale_scan_does_not_wait_for_a_silent_node() {
    let mut cluster = Cluster::start_with(3, |it| it.flag("--lease", "1h"));
    fill(&cluster.submit("clicks", &clicks_in(20)));
    cluster.wait_until_even();
    let client = cluster[0].client();
    let state = client.state::<u64>("clicks", "counts").stale();
    let keys =
        || block_on(state.scan_all(Scan::all()).try_collect::<Vec<_>>()).unwrap().len() as u64;
    assert_eq!(keys(), ITEMS);

    cluster[0].process().freeze();
    let ranked = || {
        cluster[1]
            .job("clicks")
            .request("GET", "/states/counts/top?n=100&stale=true")
            .send()
            .expect(200)
    };
    eventually("the standbys have every key", || {
        ranked()["entries"].as_array().unwrap().len() as u64 == ITEMS
    });
    assert_eq!(keys(), ITEMS);
}
