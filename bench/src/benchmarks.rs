//! The benchmarks, by name.

mod backfill;
mod collections;
mod count;
mod decimals;
mod expiry;
mod failover;
mod formats;
mod generated;
mod growth;
mod memory;
mod reads;
mod replay;
mod scaling;
mod scans;
mod scoring;
mod stages;
mod timers;
mod watchers;
mod windows;

use std::fmt;

use anyhow::Result;

use crate::settings::Settings;
use crate::table::Table;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Benchmark {
    /// Durable counting from a file, beside one RocksDB get and put for each event
    Count,
    /// Summing payments as exact decimals, beside floats
    Decimals,
    /// The payments as Avro, Protobuf and Parquet, beside JSON
    Formats,
    /// Ten reads in one request, beside one
    Scoring,
    /// A job with a lookup beside one without, and a post to a third stage beside one to a first
    Stages,
    /// A backfill beside plain ingest, and posts with `keep` beside those without
    Backfill,
    /// A training set beside DuckDB's as-of join, and its memory at ten times the input
    Replay,
    /// Read latency and pipelined reads per second, idle and under ingest
    Reads,
    /// Read latency during a scan and a top-N of every key
    Scans,
    /// Unthrottled counting with 1,000 watchers, one of them stalled, and with none
    Watchers,
    /// Peak memory with far more keys than fit in --memory
    Memory,
    /// count(distinct) and count_by on one key, with few elements and with many
    Collections,
    /// Plain counting, beside tumbling windows and sliding ones with 60 overlaps
    Windows,
    /// Peak memory with millions of pending timers
    Timers,
    /// Disk use under endless new keys, with a ttl and without
    Expiry,
    /// How cost grows with ten times the keys, events, partitions, states and clients
    Growth,
    /// How long callers of a cluster wait after a kill, and in a rolling restart
    Failover,
    /// A cluster's CPU time on four nodes beside one, and 128 partitions beside 8
    Scaling,
}

impl Benchmark {
    /// A wrong result is an error; a missed target is only noted in the table.
    pub fn run(self, settings: &Settings) -> Result<Table> {
        match self {
            Self::Count => count::run(settings),
            Self::Decimals => decimals::run(settings),
            Self::Formats => formats::run(settings),
            Self::Scoring => scoring::run(settings),
            Self::Stages => stages::run(settings),
            Self::Backfill => backfill::run(settings),
            Self::Replay => replay::run(settings),
            Self::Reads => reads::run(settings),
            Self::Scans => scans::run(settings),
            Self::Watchers => watchers::run(settings),
            Self::Memory => memory::run(settings),
            Self::Collections => collections::run(settings),
            Self::Windows => windows::run(settings),
            Self::Timers => timers::run(settings),
            Self::Expiry => expiry::run(settings),
            Self::Growth => growth::run(settings),
            Self::Scaling => scaling::run(settings),
            Self::Failover => failover::run(settings),
        }
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
