//! Messages that are gone before the job has read them, and gaps that are no loss.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use qstate_proto::report::JobStatus;
use qstate_tests::{Broker, Job, Signal, Topic, assert_mentions, eventually};

use super::{reading, start, wait_until_committed};
use crate::fixtures::{CLICKS, assert_comes_to, clicks_on, count, wait_for_condition};

const SKIP: &str = ", on_data_loss = 'skip'";

#[track_caller]
fn failure(job: &Job) -> String {
    let error = job.wait_until(JobStatus::Failed).error.unwrap();
    assert_mentions!(error, "on_data_loss = \"skip\"");
    error
}

#[test]
fn what_compaction_has_removed_is_no_loss() {
    let compact =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let topic = Topic::new(1, &compact);
    let producer = topic.producer(&[]);
    let send = |key: &str| {
        producer.send(0, Some(key.as_bytes()), Some(clicks_on([key]).as_bytes()));
        producer.flush();
    };
    send("a");
    let (mut server, clicks) = start(&reading(CLICKS, &topic, ""));
    assert_comes_to(&clicks, (1, 0));
    server.kill();

    ["a", "b", "a", "b"].into_iter().for_each(send);
    // Only closed segments are compacted, and a segment is closed by the next message.
    let mut fillers = 0;
    let stored = eventually("the topic is compacted", || {
        fillers += 1;
        send(&format!("filler{fillers}"));
        Some(topic.read()).filter(|stored| stored.len() == 2 + fillers)
    });
    assert_eq!(stored[0].offset, 3, "the job's next offset, 1, is gone");
    server.start_again();
    assert_comes_to(&clicks, (1 + stored.len() as u64, 0));
    assert_eq!([count(&clicks, "a"), count(&clicks, "b")], [2, 1]);
}

#[test]
fn retention_of_what_was_read_or_never_wanted_is_no_loss() {
    let topic = Topic::new(1, &[]);
    topic.send_lines(0, &clicks_on(["gone", "gone", "a"]));
    topic.trim(0, 2);
    let (mut server, clicks) = start(&reading(CLICKS, &topic, ""));
    let producer = topic.producer(&[("transactional.id", &topic.name)]);
    producer.transact(true, || producer.send_lines(0, &clicks_on(["a"])));
    super::wait_until_committed_at(&topic, 5);
    server.kill();
    topic.trim(0, 5);
    topic.send_lines(0, &clicks_on(["a"]));
    server.start_again();
    assert_comes_to(&clicks, (3, 0));
}

#[test]
fn retention_of_unread_messages_fails_the_job_until_it_is_told_to_skip_them() {
    let topic = Topic::new(2, &[]);
    topic.send_lines(1, &clicks_on(["a"; 2]));
    let (mut server, clicks) = start(&reading(CLICKS, &topic, ""));
    assert_comes_to(&clicks, (2, 0));
    server.kill();
    topic.send_lines(1, &clicks_on(["gone", "gone", "gone", "b"]));
    topic.trim(1, 5);
    server.respawn();
    assert_mentions!(failure(&clicks), "offsets 2 to 4 of partition 1");
    assert_eq!(count(&clicks, "a"), 2);

    clicks.put(&reading(CLICKS, &topic, SKIP)).expect(200);
    assert_comes_to(&clicks, (3, 0));
    assert_eq!(["a", "gone", "b"].map(|item| count(&clicks, item)), [2, 0, 1]);
    wait_for_condition(&clicks, "3 offsets were lost");
}

#[test]
fn a_topic_that_is_made_anew_fails_the_job_even_if_it_has_grown_past_its_offset() {
    let topic = Topic::new(2, &[]);
    topic.send_lines(0, &clicks_on(["a"; 2]));
    let (mut server, clicks) = start(&reading(CLICKS, &topic, ""));
    assert_comes_to(&clicks, (2, 0));
    server.process().freeze();
    topic.delete();
    topic.create(1, &[]);
    topic.send_lines(0, &clicks_on(["b"; 5]));
    server.process().signal(Signal::CONT);
    assert_mentions!(failure(&clicks), "made anew");

    server.kill();
    server.respawn();
    assert_mentions!(failure(&clicks), "made anew");
    assert_eq!(clicks.report().events.received, 2);

    clicks.put(&reading(CLICKS, &topic, SKIP)).expect(200);
    assert_comes_to(&clicks, (7, 0));
    assert_eq!([count(&clicks, "a"), count(&clicks, "b")], [2, 5]);
    wait_until_committed(&topic, "qstate-clicks");
}

#[test]
fn a_job_that_skips_losses_waits_for_a_deleted_topic_and_reads_the_new_one_whole() {
    let topic = Topic::new(1, &[]);
    let (mut server, clicks) =
        start(&reading(CLICKS, &topic, &format!("{SKIP}, start = 'latest'")));
    clicks.wait_until(JobStatus::Running);
    topic.send_lines(0, &clicks_on(["a"; 3]));
    assert_comes_to(&clicks, (3, 0));
    topic.delete();
    wait_for_condition(&clicks, "Kafka has no topic");
    topic.create(2, &[]);
    (0..2).for_each(|partition| topic.send_lines(partition, &clicks_on(["b"])));
    assert_comes_to(&clicks, (5, 0));

    server.crash_and_recover();
    topic.send_lines(0, &clicks_on(["b"]));
    wait_until_committed(&topic, "qstate-clicks");
    assert_comes_to(&clicks, (6, 0));
    wait_for_condition(&clicks, "made anew");
}

#[test]
fn a_damaged_batch_is_waited_for_and_a_partition_that_is_cut_back_fails_the_job() {
    let mut broker = Broker::start(|_| Vec::new());
    let topic = broker.topic(1);
    ["a", "damaged", "b"].into_iter().for_each(|item| topic.send_lines(0, &clicks_on([item])));
    let segment = broker.directory_of(&topic, 0).join("00000000000000000000.log");
    let at = fs::read(&segment).unwrap().windows(7).position(|it| it == b"damaged").unwrap();
    let file = File::options().write(true).open(&segment).unwrap();
    file.write_all_at(b"D", at as u64).unwrap();
    let (_server, clicks) = start(&reading(CLICKS, &topic, ""));
    wait_for_condition(&clicks, "cannot read partition 0 at offset 1");
    assert_comes_to(&clicks, (1, 0));
    file.write_all_at(b"d", at as u64).unwrap();
    assert_comes_to(&clicks, (3, 0));
    assert_eq!(["a", "damaged", "b"].map(|item| count(&clicks, item)), [1; 3]);

    // As if a replica that had nothing became the leader.
    broker.stop();
    fs::remove_dir_all(broker.directory_of(&topic, 0)).unwrap();
    broker.start_again();
    assert_mentions!(failure(&clicks), "cut back to before offset 3");
    clicks.put(&reading(CLICKS, &topic, SKIP)).expect(200);
    wait_for_condition(&clicks, "3 offsets were lost");
    topic.send_lines(0, &clicks_on(["c"]));
    assert_comes_to(&clicks, (4, 0));
}
