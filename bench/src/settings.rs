//! The flags that all benchmarks share, and where they keep their files.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

#[derive(clap::Args)]
pub struct Settings {
    /// The server to measure [default: target/release/qstate-server]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,
    /// In `count` and `decimals`, compare with this other server binary in place of the baseline
    #[arg(long, value_name = "PATH")]
    pub against: Option<PathBuf>,
    /// Multiply sizes and durations by this, such as 0.01 for a quick trial
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    /// How many runs a median is taken over
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// The same for 20 million keys and Nexmark, on which Flink takes many minutes
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub long_runs: u32,
}

impl Settings {
    pub fn server(&self) -> Result<PathBuf> {
        match &self.server {
            Some(path) => Ok(path.clone()),
            None => Ok(target_dir()?.join("release/qstate-server")),
        }
    }

    pub fn is_full_size(&self) -> bool {
        self.scale == 1.0
    }

    /// Never 0.
    pub fn scaled(&self, full_size: usize) -> usize {
        ((full_size as f64 * self.scale).round() as usize).max(1)
    }

    pub fn scaled_time(&self, full_length: Duration) -> Duration {
        full_length.mul_f64(self.scale)
    }
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|&scale| scale > 0.0 && scale <= 10.0);
    scale.ok_or("expected a number above 0 and at most 10")
}

/// What `make` has put in this variable, such as a service's address.
pub fn provided(variable: &str) -> Result<String> {
    env::var(variable).with_context(|| format!("{variable} is not set; run this through `make`"))
}

/// As many as qstate takes by default.
pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Holds the generated data. It is under `target/` because a temporary directory may be in memory,
/// where a sync costs nothing.
pub fn work_dir() -> Result<PathBuf> {
    let path = target_dir()?.join("bench");
    fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// An empty directory for one run.
pub fn scratch_dir() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("run-", work_dir()?)?)
}

fn target_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).context("this program is not under target/")?.to_owned())
}
