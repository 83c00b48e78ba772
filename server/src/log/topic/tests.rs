//! What a new writer makes of shards that disagree, as they may once Kafka has lost a marker. It needs `KAFKA_BROKERS`.

use std::time::Instant;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::message::{self, Seal};
use super::*;
use crate::log::{Frame, Head, Next};
use crate::meter::Meter;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The second group's frames. There are more than the search for a seal first reads.
const SECOND: Range<u64> = 2..30;

/// The clock of the frame that the new writer adds.
const LAST: i64 = 100;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Committed,
    Aborted,
    /// Its last frame and its seal never came.
    Torn,
    Missing,
    /// It was applied, too.
    Trimmed,
}

/// Each call of what it returns opens the same new topic afresh, as another node would.
pub fn opener(partitions: u32) -> impl Fn() -> TopicLog {
    let addresses = [std::env::var("KAFKA_BROKERS").expect("use `scripts/services kafka`")];
    let brokers = Arc::new(Brokers::new(&addresses, &[]).unwrap());
    let (name, shards) = (format!("log-{}", fastrand::u64(..)), Shards::for_partitions(partitions));
    move || TopicLog::new(brokers.clone(), name.clone(), shards, 0)
}

fn tick(clock: i64) -> Frame {
    Frame { head: Head { revision: 0, clock }, ..Frame::default() }
}

fn append(topic: &TopicLog, sequence: u64, clock: i64) {
    let (mut writer, meter) = (topic.take_over(Box::new(|| true)).unwrap(), Meter::new(TIMEOUT));
    writer.append(sequence, &[tick(clock)], &meter).unwrap();
    writer.after_append(&meter).unwrap();
}

/// The frames of a shard up to the one whose clock is `last`.
fn read(topic: &TopicLog, shard: u32, after: ResumePoint, last: i64) -> Vec<Frame> {
    let (mut reader, deadline) = (topic.read(shard, after), Instant::now() + TIMEOUT);
    let mut frames: Vec<Frame> = Vec::new();
    while frames.last().is_none_or(|it| it.head.clock != last) {
        assert!(Instant::now() < deadline, "shard {shard} ends after {} frames", frames.len());
        if let Next::Frame(frame) = reader.next(Duration::from_millis(50)).unwrap() {
            frames.push(frame);
        }
    }
    frames
}

/// Leaves the second group in a shard as a lost marker would, and returns where its readers then are.
fn leave(topic: &TopicLog, shard: u32, fate: Fate) -> ResumePoint {
    let mut messages = Vec::new();
    for sequence in SECOND {
        let keep = |it: &[u8]| {
            messages.push(it.to_vec());
            Ok::<_, ()>(())
        };
        message::encode(0, sequence, &tick(sequence as i64), keep).unwrap();
    }
    messages.push(Seal { group: 7, messages: messages.len() as u32 }.encode());
    match fate {
        Fate::Missing => return ResumePoint::default(),
        Fate::Torn => messages.truncate(messages.len() - 2),
        Fate::Committed | Fate::Aborted | Fate::Trimmed => {}
    }
    let mut config = topic.brokers.config.clone();
    let producer: BaseProducer = config.set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    for message in &messages {
        let record = BaseRecord::<(), [u8]>::to(&topic.name).payload(message);
        producer.send(record.partition(shard as i32)).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    match fate {
        Fate::Committed | Fate::Trimmed => producer.commit_transaction(TIMEOUT).unwrap(),
        _ => producer.abort_transaction(TIMEOUT).unwrap(),
    }
    if fate != Fate::Trimmed {
        return ResumePoint::default();
    }
    let sequence = SECOND.end - 1;
    let last = read(topic, shard, ResumePoint::default(), sequence as i64).pop().unwrap();
    let checkpoint = ResumePoint { sequence, next_offset: last.next_offset };
    topic.trim(shard, checkpoint).unwrap();
    checkpoint
}

/// After a first group of one frame and a second with these fates, each shard must have the frames before `end`.
fn assert_ends_at(fates: [Fate; 2], end: u64) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let topic = opener(2)();
    topic.create().unwrap();
    append(&topic, 1, 1);
    let places = [0, 1].map(|shard| leave(&topic, shard, fates[shard as usize]));

    // What one writer has found, the next must find too.
    drop(topic.take_over(Box::new(|| true)).unwrap());
    append(&topic, end, LAST);
    for (shard, after) in (0..).zip(places) {
        let clocks =
            Vec::from_iter(read(&topic, shard, after, LAST).iter().map(|it| it.head.clock));
        assert_eq!(clocks, Vec::from_iter((after.sequence as i64 + 1..end as i64).chain([LAST])));
    }
    topic.delete().unwrap();
}

#[test]
fn a_group_that_one_shard_shows_is_given_to_the_other() {
    assert_ends_at([Fate::Aborted, Fate::Committed], SECOND.end);
    assert_ends_at([Fate::Trimmed, Fate::Aborted], SECOND.end);
}

#[test]
fn a_group_whose_commit_every_shard_has_lost_is_kept() {
    assert_ends_at([Fate::Aborted, Fate::Aborted], SECOND.end);
}

#[test]
fn a_group_that_did_not_reach_every_shard_is_dropped() {
    assert_ends_at([Fate::Aborted, Fate::Torn], SECOND.start);
    assert_ends_at([Fate::Missing, Fate::Aborted], SECOND.start);
}

#[test]
fn a_batch_with_no_offset_leaves_its_shards_offset_unknown() {
    let mut newest = brokers::Offsets::new();
    for (shard, offset) in [(0, 40), (1, 40), (0, -1), (0, 0), (0, 1), (1, 41)] {
        brokers::note_offset(&mut newest, shard, offset);
    }
    assert_eq!(newest, [(0, -1), (1, 41)].into());
}

#[test]
fn a_node_that_no_longer_wants_the_log_leaves_its_writer_alone() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let open = opener(2);
    let (topic, meter) = (open(), Meter::new(TIMEOUT));
    topic.create().unwrap();
    let mut successor = topic.take_over(Box::new(|| true)).unwrap();
    assert!(open().take_over(Box::new(|| false)).is_err());
    successor.append(1, &[tick(LAST)], &meter).unwrap();
    assert_eq!(read(&topic, 0, ResumePoint::default(), LAST).len(), 1);
    topic.delete().unwrap();
}
