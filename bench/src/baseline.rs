//! Counting the usual way: one RocksDB get and one put for each event.
//!
//! It has every advantage that this way allows: no process or network in between, no write-ahead
//! log and no final flush, a bloom filter, and a block cache that holds all the keys.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anyhow::Result;
use rocksdb::{BlockBasedOptions, Cache, DB, Options, ReadOptions, WriteOptions};
use serde::Deserialize;

use crate::data::Bumps;
use crate::settings::scratch_dir;

const BLOCK_CACHE_BYTES: usize = 256 << 20;
const BLOOM_BITS_PER_KEY: f64 = 10.0;

#[derive(Deserialize)]
struct Bump<'a> {
    #[serde(rename = "itemId")]
    item_id: &'a str,
}

/// Counts the events on this thread, checks the counts, and returns how long the counting took.
pub fn count(bumps: &Bumps) -> Result<Duration> {
    let directory = scratch_dir()?;
    let db = DB::open(&options(), directory.path())?;
    let read_options = ReadOptions::default();
    let mut write_options = WriteOptions::default();
    write_options.disable_wal(true);
    let get = |key: &str| -> Result<Option<u64>> {
        let Some(bytes) = db.get_pinned_opt(key, &read_options)? else { return Ok(None) };
        Ok(Some(u64::from_le_bytes(bytes.as_ref().try_into()?)))
    };

    let started = Instant::now();
    let mut reader = BufReader::with_capacity(1 << 20, File::open(&bumps.path)?);
    let mut line = String::new();
    while reader.read_line(&mut line)? > 0 {
        let Bump { item_id } = serde_json::from_str(&line)?;
        let count = get(item_id)?.unwrap_or(0) + 1;
        db.put_opt(item_id, count.to_le_bytes(), &write_options)?;
        line.clear();
    }
    let elapsed = started.elapsed();

    for key in 0..bumps.keys.len {
        bumps.check(key, get(&(bumps.keys.name)(key))?)?;
    }
    Ok(elapsed)
}

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(BLOOM_BITS_PER_KEY, false);
    table.set_block_cache(&Cache::new_lru_cache(BLOCK_CACHE_BYTES));
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options
}
