//! Benchmarks that drive a real `qstate-server` as a child process, and check what it answers.
//!
//! A benchmark is a module of [`benchmarks`]. It takes its events from [`data`], runs them through a
//! [`server::Server`], and returns a [`table::Table`] of figures and targets.

mod baseline;
mod benchmarks;
mod cluster;
mod data;
mod http;
mod payments;
mod peers;
mod process;
mod samples;
mod server;
mod settings;
mod table;
mod topic;
mod usage;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::benchmarks::Benchmark;
use crate::peers::Work;
use crate::settings::Settings;

/// Measures qstate, and checks every result against the true counts.
///
/// Tables go to stdout and progress to stderr. The exit status is 1 if a full-size run misses a
/// target, and 2 after a wrong result or any other fault. Anything else that runs on the machine
/// meanwhile, such as a build, spoils the figures.
#[derive(Parser)]
#[command(name = "qstate-bench")]
struct Cli {
    /// The benchmarks to run [default: all]
    #[arg(value_name = "BENCHMARK", value_delimiter = ',')]
    only: Vec<Benchmark>,
    /// In place of those, run this work beside other systems [default: all]
    #[arg(long, value_name = "WORK", value_delimiter = ',', num_args = 0.., conflicts_with = "only")]
    peers: Option<Vec<Work>>,
    /// Draw the ratios of --peers in this SVG file
    #[arg(long, value_name = "FILE", requires = "peers")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so the baseline and the client are slow");
    }
    match run(&cli) {
        Ok(missed) if missed && cli.settings.is_full_size() => ExitCode::from(1),
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Prints each benchmark's table, and tells whether any target was missed.
fn run(Cli { only, peers, chart, settings }: &Cli) -> Result<bool> {
    let mut missed = false;
    if let Some(work) = peers {
        let table = peers::run(or_all(work), settings, chart.as_deref())?;
        writeln!(io::stdout(), "\n{table}")?;
        missed = table.missed_a_target();
    }
    for benchmark in or_all(only).iter().filter(|_| peers.is_none()) {
        let table = benchmark.run(settings).with_context(|| format!("{benchmark} failed"))?;
        writeln!(io::stdout(), "\n{benchmark}: {table}")?;
        missed |= table.missed_a_target();
    }
    if !settings.is_full_size() {
        writeln!(io::stdout(), "This was a trial: the targets are set for --scale 1.")?;
    }
    Ok(missed)
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}
