//! The manual's procedure, on a cluster that the last release has written.

use std::fs;

use qstate_tests::{Cluster, Signal, Topic, eventually, eventually_eq, service};

use super::{ITEMS, assert_each_has, count, fill, hasty, log_of, post_as};
use crate::fixtures::{assert_comes_to, clicks_in, clicks_on};

#[test]
#[ignore = "scripts/soak builds the release, which takes minutes, and runs this"]
fn nothing_is_lost_whether_nodes_are_stopped_or_killed_and_keep_their_disks_or_not() {
    for signal in [Signal::TERM, Signal::KILL] {
        let released =
            |it| hasty(it).program(&service("RELEASED_SERVER")).flag("--checkpoint-every", "3s");
        let (mut cluster, topic) = (Cluster::start_with(3, released), Topic::new(4, &[]));
        let files = [
            clicks_in(12),
            format!(
                "source = {{ {} }}\n{}",
                topic.settings(),
                clicks_in(3).replace("clicks", "views")
            ),
        ];
        let [posted, consumed] = [("clicks", &files[0]), ("views", &files[1])]
            .map(|(name, file)| cluster.any().submit(name, file));
        let feed = |partition| {
            fill(&posted);
            topic.send_lines(partition, &clicks_on(0..ITEMS));
        };
        feed(0);
        let log = log_of(&cluster, &posted);
        eventually("the log is trimmed", || log.offsets().iter().all(|it| it.0 > 0));
        feed(1);
        post_as(&posted, "sent twice", &clicks_on(0..ITEMS));

        for node in 0..3 {
            drop(cluster[node].stop(signal));
            if node == 1 {
                fs::remove_dir_all(cluster[node].path("data")).unwrap();
            }
        }
        cluster.nodes.iter_mut().for_each(|node| {
            node.upgrade();
            node.respawn();
        });
        assert_each_has(&posted, 3);
        post_as(&posted, "sent twice", &clicks_on(0..ITEMS));
        feed(2);
        eventually_eq(|| posted.put(&(files[0].clone() + "where = 'true'")).status, 200);
        cluster[2].kill();
        feed(3);
        assert_each_has(&posted, 5);
        assert_comes_to(&consumed, (4 * ITEMS, 0));
        (0..ITEMS).for_each(|item| eventually_eq(|| count(&consumed, item), 4));
    }
}
