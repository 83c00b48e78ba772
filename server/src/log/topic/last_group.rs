//! Finds the last group that is whole in every shard, whether Kafka shows it to readers or not.

use std::collections::BTreeMap;
use std::ops::Range;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::brokers::{Context, Offsets};
use super::message::Seal;
use super::{PATIENCE, PAUSE, RETRY_WAIT, TopicLog, close};

/// How many offsets the search for a seal first goes back, and how many times as far at each next step.
const STRIDE: i64 = 4;

pub struct Group {
    pub id: u64,
    /// Each with its shard, and without the seals.
    pub messages: Vec<(i32, Vec<u8>)>,
}

/// The group whose seal is the last in every shard, less what has been trimmed. `blanks` says where the caller
/// has just put a message in each. It blocks.
///
/// If the shards' last seals differ, there is none. The newer group was never committed, and the older had
/// arrived everywhere before that began. Trimming stops at a frame, so it leaves the last seal.
pub fn find(
    topic: &TopicLog,
    blanks: &Offsets,
    keeps_waiting: &dyn Fn() -> bool,
) -> KafkaResult<Option<Group>> {
    let starts = loop {
        let shards = blanks.keys().copied();
        match topic.brokers.offsets(&topic.name, shards, Offset::Beginning, RETRY_WAIT) {
            Err(_) if keeps_waiting() => std::thread::sleep(PAUSE),
            found => break found?,
        }
    };
    // A new log has nothing to search.
    if starts.iter().any(|(shard, start)| *start >= blanks[shard]) {
        return Ok(None);
    }
    let consumer = topic.consumer(
        &topic.brokers.config,
        &[
            ("isolation.level", "read_uncommitted"),
            ("auto.offset.reset", "earliest"),
            // A fetch that waits at the end would hold up the next assignment.
            ("fetch.wait.max.ms", "1"),
        ],
    )?;
    // Asking now saves the first fetch a pause for the topic's leaders.
    let _ = consumer.fetch_metadata(Some(&topic.name), PATIENCE);
    let search = Search { topic: &topic.name, consumer, starts, keeps_waiting };
    let found = search.last_group(blanks);
    close(search.consumer);
    found
}

struct Search<'s> {
    topic: &'s str,
    consumer: BaseConsumer<Context>,
    /// All before these is trimmed.
    starts: Offsets,
    keeps_waiting: &'s dyn Fn() -> bool,
}

impl Search<'_> {
    fn last_group(&self, ends: &Offsets) -> KafkaResult<Option<Group>> {
        let seals = self.last_seals(ends)?;
        let Some(id) = seals.values().next().map(|(_, seal)| seal.group) else { return Ok(None) };
        if seals.values().filter(|(_, seal)| seal.group == id).count() < ends.len() {
            return Ok(None);
        }
        let sealed =
            seals.iter().map(|(shard, (at, seal))| (*shard, at - i64::from(seal.messages)..*at));
        let mut messages = Vec::new();
        self.read(sealed, |shard, _, message| messages.push((shard, message.to_vec())))?;
        Ok(Some(Group { id, messages }))
    }

    /// With their offsets, for the shards that have one.
    fn last_seals(&self, ends: &Offsets) -> KafkaResult<BTreeMap<i32, (i64, Seal)>> {
        let (mut seals, mut unread, mut step) = (BTreeMap::new(), ends.clone(), STRIDE);
        while !unread.is_empty() {
            let ranges = unread.iter().map(|(shard, end)| (*shard, end - step..*end));
            self.read(ranges, |shard, offset, message| {
                seals.extend(Seal::decode(message).map(|seal| (shard, (offset, seal))));
            })?;
            unread.retain(|shard, end| {
                *end -= step;
                *end > self.starts[shard] && !seals.contains_key(shard)
            });
            step = step.saturating_mul(STRIDE);
        }
        Ok(seals)
    }

    /// Gives `take` each shard's messages in a range, in order and with their offsets.
    ///
    /// Only a message past a range ends it, since a new leader may for a moment show less than it has.
    fn read(
        &self,
        ranges: impl Iterator<Item = (i32, Range<i64>)>,
        mut take: impl FnMut(i32, i64, &[u8]),
    ) -> KafkaResult<()> {
        let (mut unread, mut assignment) = (BTreeMap::from_iter(ranges), TopicPartitionList::new());
        for (shard, range) in &unread {
            let start = Offset::Offset(range.start.max(self.starts[shard]));
            assignment.add_partition_offset(self.topic, *shard, start)?;
        }
        self.consumer.assign(&assignment)?;
        while !unread.is_empty() {
            let timed_out = KafkaError::MessageConsumption(Code::OperationTimedOut);
            let message = match self.consumer.poll(PATIENCE).unwrap_or(Err(timed_out)) {
                Ok(message) => message,
                Err(_) if (self.keeps_waiting)() => continue,
                Err(error) => return Err(error),
            };
            let (shard, offset) = (message.partition(), message.offset());
            match unread.get_mut(&shard) {
                Some(range) if range.contains(&offset) => {
                    range.start = offset + 1;
                    take(shard, offset, message.payload().unwrap_or_default());
                }
                Some(range) if offset >= range.end => _ = unread.remove(&shard),
                _ => {}
            }
        }
        Ok(())
    }
}
