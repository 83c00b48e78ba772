//! Which partitions share a part of their job's log.

use std::ops::Range;

/// Each shard costs every write a message, and every node that has a part of it a reader. So a job's partitions
/// share a few, however many they are.
const MAX_SHARDS: u32 = 8;

/// A shard is a run of partitions, whose sections are one run of a frame's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shards {
    pub partitions: u32,
    pub count: u32,
}

impl Shards {
    /// For a new log.
    pub fn for_partitions(partitions: u32) -> Self {
        Self { partitions, count: partitions.min(MAX_SHARDS) }
    }

    pub fn of(self, partition: u32) -> u32 {
        partition * self.count / self.partitions
    }

    pub fn partitions_of(self, shard: u32) -> Range<u32> {
        let first = |shard: u32| (shard * self.partitions).div_ceil(self.count);
        first(shard)..first(shard + 1)
    }

    /// The partitions in the shard of `partition`.
    pub fn around(self, partition: u32) -> Range<u32> {
        self.partitions_of(self.of(partition))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_is_in_its_own_shard_and_no_other() {
        for shards in (1..=256).map(Shards::for_partitions) {
            let listed = (0..shards.count)
                .flat_map(|shard| shards.partitions_of(shard).map(move |it| (it, shard)));
            assert!(listed.eq((0..shards.partitions).map(|it| (it, shards.of(it)))), "{shards:?}");
        }
    }
}
