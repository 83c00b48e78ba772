//! What the Kafka source keeps in its marks, in the protocol's codec.
//!
//! Each partition is a split. One more split, which never has a record, is the topic itself. Its
//! single frame fixes where all partitions start, so no crash can leave that half decided.

use qstate_proto::codec;
use serde::{Deserialize, Serialize};

use crate::kafka::TopicId;
use crate::log::SplitId;
use crate::source::Read;

/// The topic as the job first saw it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicCursor {
    /// How often the topic has been made anew under the job.
    pub generation: u32,
    pub id: TopicId,
    /// By partition. One that is added later starts at 0.
    pub starts: Vec<i64>,
}

/// How far a partition has been read. It means nothing in another generation.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PartitionCursor {
    pub generation: u32,
    pub partition: usize,
    pub next: i64,
    /// How many offsets were gone before they were read.
    pub lost: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cursor {
    Topic(TopicCursor),
    Partition(PartitionCursor),
}

impl Cursor {
    /// `None` if the mark is not one of this topic's.
    pub fn decode(topic: &str, split: SplitId, bytes: &[u8]) -> Option<Self> {
        let (cursor, _) = codec::decode::<Self>(bytes).ok()?;
        (cursor.split(topic) == split).then_some(cursor)
    }

    pub fn split(&self, topic: &str) -> SplitId {
        match self {
            Self::Topic(_) => split_of_topic(topic),
            Self::Partition(position) => split_of(topic, position.partition as u64),
        }
    }

    /// A read that ends at this cursor. It names the split as rejects and the status do.
    pub fn frame(&self, topic: &str) -> Read {
        let name = match self {
            Self::Topic(_) => topic.to_owned(),
            Self::Partition(position) => format!("{topic} partition {}", position.partition),
        };
        let mut cursor = Vec::new();
        codec::encode(self, &mut cursor);
        Read::Records { split: self.split(topic), name, cursor: cursor.into() }
    }
}

impl TopicCursor {
    /// Where a partition is before anything is read from it.
    pub fn start_of(&self, partition: usize) -> PartitionCursor {
        let next = self.starts.get(partition).copied().unwrap_or(0);
        PartitionCursor { generation: self.generation, partition, next, lost: 0 }
    }
}

/// The split whose mark says where a topic's partitions start.
pub fn split_of_topic(topic: &str) -> SplitId {
    split_of(topic, u64::MAX)
}

fn split_of(topic: &str, seed: u64) -> SplitId {
    // The top bit keeps it apart from pushed input.
    SplitId(xxhash_rust::xxh3::xxh3_64_with_seed(topic.as_bytes(), seed) | 1 << 63)
}
