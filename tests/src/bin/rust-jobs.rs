//! Rust jobs that only tests need. `RUST_JOB` picks one, so that they are linked just once.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use qstate_server::{Fold, Job, Last, Source};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    account: String,
    amount: i64,
    /// Makes the fold of `balances` panic with this message, halfway through its change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    panic: Option<String>,
    /// Makes the fold of `balances` wait for this file, halfway through its change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wait_for: Option<PathBuf>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Balance {
    payments: u64,
    total: i64,
}

fn main() -> ExitCode {
    let job = match env::var("RUST_JOB").as_deref() {
        Ok("ledger") => ledger(Source::http()),
        Ok("ledger-from-file") => ledger(Source::file("payments.jsonl")),
        Ok("twin-states") => twin_states(),
        other => panic!("RUST_JOB names no job: {other:?}"),
    };
    qstate_server::main_with(job)
}

fn ledger(source: Source) -> Job {
    let mut job = Job::new("ledger");
    let by_account = job.source::<Payment>(source).key_by(|payment| payment.account.clone());
    by_account.as_queryable_state(
        "balances",
        Fold::new(Balance::default(), |mut balance: Balance, payment: &Payment| {
            balance.payments += 1;
            if let Some(message) = &payment.panic {
                panic!("{message}");
            }
            if let Some(file) = &payment.wait_for {
                wait_for(file);
            }
            balance.total += payment.amount;
            balance
        }),
    );
    by_account.as_queryable_state(
        "amounts",
        Fold::new(Vec::new(), |mut amounts: Vec<i64>, payment: &Payment| {
            amounts.push(payment.amount);
            amounts
        }),
    );
    by_account.as_queryable_state("lastPayment", Last::new());
    job
}

fn twin_states() -> Job {
    let mut job = Job::new("twins");
    let by_account = job.source::<Payment>(Source::http()).key_by(|p| p.account.clone());
    by_account.as_queryable_state("castor", Last::new());
    by_account.as_queryable_state("castor", Last::new());
    job
}

/// Blocks until `file` exists, having made `FILE.waiting` to tell the test so.
fn wait_for(file: &Path) {
    fs::write(file.with_extension("waiting"), "").expect("the working directory is writable");
    let give_up_at = Instant::now() + Duration::from_secs(300);
    while !file.exists() && Instant::now() < give_up_at {
        thread::sleep(Duration::from_millis(2));
    }
}
