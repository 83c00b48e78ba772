//! The RocksDB settings, and the cache and threads that all of a node's stores share.

use std::sync::Arc;

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompactionStyle, DBCompressionType, LogLevel,
    LruCacheOptions, MergeOperands, Options, UniversalCompactOptions,
};

use crate::binary::Corrupt;

pub(super) const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// Makes one value of a stored value, if there is one, and the additions to it, oldest first. Additions that
/// have yet to meet their value are joined end to end, so each must show where it ends.
pub type Sum = fn(Option<&[u8]>, &mut dyn Iterator<Item = &[u8]>) -> Result<Vec<u8>, Corrupt>;

/// How many files call for a compaction, and the fewest that one merges. Fewer and wider merges rewrite each key
/// less often, and filters spare a read most of the files.
pub(super) const COMPACTION_TRIGGER: usize = 12;
pub(super) const MIN_MERGE_WIDTH: usize = 6;

#[derive(Clone)]
pub struct Engine {
    options: Arc<Options>,
    cache: Cache,
    cache_capacity_bytes: usize,
}

impl Engine {
    pub fn new(cache_bytes: usize, compaction_threads: usize, sum: Sum) -> Self {
        let mut cache = LruCacheOptions::default();
        cache.set_capacity(cache_bytes);
        cache.set_num_shard_bits(4);
        let cache = Cache::new_lru_cache_opts(&cache);

        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&cache);
        // Most misses of the hot table are new keys, which a filter answers with no block read.
        tables.set_bloom_filter(10.0, false);
        // Indexes and filters grow with the keys, so they too must live in the cache, and in pieces.
        tables.set_cache_index_and_filter_blocks(true);
        tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        tables.set_partition_filters(true);
        tables.set_pin_top_level_index_and_filter(true);

        let mut options = Options::default();
        options.set_block_based_table_factory(&tables);
        options.set_compression_type(DBCompressionType::Lz4);
        let merge = move |_: &[u8], value: Option<&[u8]>, additions: &MergeOperands| {
            sum(value, &mut additions.iter()).ok()
        };
        let join = |_: &[u8], _: Option<&[u8]>, additions: &MergeOperands| {
            let mut joined = Vec::with_capacity(additions.iter().map(<[u8]>::len).sum());
            additions.iter().for_each(|it| joined.extend_from_slice(it));
            Some(joined)
        };
        options.set_merge_operator("qstate.sum", merge, join);
        // Each checkpoint spans all keys, so leveled compaction would rewrite the whole store after
        // every few of them.
        options.set_compaction_style(DBCompactionStyle::Universal);
        options.set_level_zero_file_num_compaction_trigger(COMPACTION_TRIGGER as i32);
        let mut tiers = UniversalCompactOptions::default();
        tiers.set_size_ratio(25);
        tiers.set_min_merge_width(MIN_MERGE_WIDTH as i32);
        tiers.set_max_size_amplification_percent(100);
        options.set_universal_compaction_options(&tiers);
        // The default takes 2 MiB for each file that is being compacted.
        options.set_compaction_readahead_size(256 << 10);
        // This sizes the one pool of the default environment, which every store uses.
        options.increase_parallelism(i32::try_from(compaction_threads).unwrap_or(i32::MAX));
        // Memtables are never written, but each reserves a first block in proportion.
        options.set_write_buffer_size(1 << 20);
        options.set_manifest_preallocation_size(0);
        options.set_max_open_files(256);
        options.set_max_file_opening_threads(1);
        options.set_max_manifest_file_size(MAX_MANIFEST_BYTES);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(2);
        options.set_max_log_file_size(1 << 20);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        Self { options: Arc::new(options), cache, cache_capacity_bytes: cache_bytes }
    }

    /// Its stores take no additions.
    #[cfg(test)]
    pub fn for_tests() -> Self {
        Self::new(1 << 20, 1, |_, _| Err(Corrupt))
    }

    /// What the block cache holds.
    pub fn cache_bytes(&self) -> usize {
        self.cache.get_usage()
    }

    pub(super) fn options(&self) -> &Options {
        &self.options
    }

    /// A compaction holds a value of each file that it merges, and up to twice its trigger can gather. With this
    /// trigger, values of `value_bytes` then take no more than the cache does.
    pub(super) fn trigger_for(&self, value_bytes: usize) -> usize {
        (self.cache_capacity_bytes / 2 / value_bytes.max(1)).max(2)
    }
}
