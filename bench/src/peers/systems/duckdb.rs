//! DuckDB's batch `GROUP BY`. It keeps nothing durable and answers nothing meanwhile, so it is the limit to
//! approach.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::payments::Payments;
use crate::peers::board::Score;
use crate::peers::digest::Digest;
use crate::settings::provided;
use crate::usage::Usage;

const SCRIPT: &str = include_str!("../../../peers/duckdb_totals.py");

/// Payments a second.
pub fn totals(payments: &Payments, truth: Digest) -> Result<Score> {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", provided("DUCKDB_PY")?).args(["-c", SCRIPT]).arg(&payments.path);
    let output = python.output()?;
    ensure!(output.status.success(), "DuckDB failed: {}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8(output.stdout)?;
    let (timing, cards) = output.split_once('\n').context("DuckDB said nothing")?;
    let timing = timing.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [seconds, cpu_seconds, peak_mib] = timing[..] else { bail!("a timing has three numbers") };
    let mut digest = Digest::default();
    for line in cards.lines() {
        let [card, count, cents] = Vec::from_iter(line.split(' '))[..] else {
            bail!("{line} is no card")
        };
        digest.add(card, count.parse::<i64>()? * 31 + cents.parse::<i64>()?);
    }
    digest.check(truth)?;
    Ok(Score { figure: payments.events as f64 / seconds, usage: Usage { cpu_seconds, peak_mib } })
}
