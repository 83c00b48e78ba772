//! qstate beside Flink, Kafka Streams, Beava, DuckDB and Valkey, on the same machine and data in one run.
//!
//! Each module is one kind of work. It runs the contenders in turn, checks every result against the
//! truth, and adds its rows to the [`Board`].

mod board;
mod chart;
mod counting;
mod digest;
mod flights;
mod idle;
mod kafka;
mod latency;
mod nexmark;
mod payments;
mod reads;
mod recovery;
mod systems;
mod writes;

use std::path::Path;

use anyhow::{Context, Result};

use self::board::Board;
use crate::settings::Settings;
use crate::table::Table;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Work {
    /// A count and a sum of the payments of 50,000 cards, beside Flink and DuckDB
    Payments,
    /// The same of 4 million cards: in 128 MiB, and in minute windows
    ManyCards,
    /// Every feature of examples/fraud, beside Flink
    Fraud,
    /// Features of posted events, beside Beava
    Features,
    /// A start, reads and a post from Python, beside redis-py and Beava
    Python,
    /// The time from a kill to a right answer about payments in windows, beside Flink
    PaymentsRecovery,
    /// One file with two threads, beside one
    Cores,
    /// A top 10 under ingest, beside point reads
    Top,
    /// Trailing spans of a key with a day of minutes, beside plain reads
    Spans,
    /// Counting JSON events over 46,656 keys, beside Flink
    FewKeys,
    /// The same over 5 million keys
    ManyKeys,
    /// The same over 20 million keys in 256 MiB, skewed and uniform
    ColdKeys,
    /// Four aggregates in daily windows of 10 million flights, beside Flink
    Flights,
    /// Fourteen queries of Nexmark, beside Flink SQL
    Nexmark,
    /// Counting a topic exactly once, beside Kafka Streams
    Kafka,
    /// Single, pipelined and multiple reads, beside Valkey
    Reads,
    /// Reads under durable ingest, and single posts, beside Valkey
    Writes,
    /// The time from a kill to a right count, beside Flink
    Recovery,
    /// What a node with ten idle jobs takes
    Idle,
}

/// With `chart`, it also draws the ratios there.
pub fn run(chosen: &[Work], settings: &Settings, chart: Option<&Path>) -> Result<Table> {
    let mut board = Board::default();
    for work in chosen {
        let run = match work {
            Work::Payments => payments::few_cards,
            Work::ManyCards => payments::many_cards,
            Work::Fraud => payments::fraud::run,
            Work::Features => payments::features::run,
            Work::Python => payments::python::run,
            Work::PaymentsRecovery => recovery::of_payments,
            Work::Cores => payments::cores,
            Work::Top => payments::reads::top,
            Work::Spans => payments::reads::spans,
            Work::FewKeys => counting::few_keys,
            Work::ManyKeys => counting::many_keys,
            Work::ColdKeys => counting::cold_keys,
            Work::Flights => flights::run,
            Work::Nexmark => nexmark::run,
            Work::Kafka => kafka::run,
            Work::Reads => reads::run,
            Work::Writes => writes::run,
            Work::Recovery => recovery::of_counts,
            Work::Idle => idle::run,
        };
        run(settings, &mut board).with_context(|| format!("{work:?} failed"))?;
    }
    if let Some(path) = chart {
        std::fs::write(path, chart::draw(&board.leads))?;
    }
    Ok(board.table)
}
