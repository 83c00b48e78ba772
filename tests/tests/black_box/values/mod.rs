//! What a field's text is taken for: a time, an amount, or a place in an order.

mod amounts;
mod cost;
mod money;
mod order;
mod times;

use qstate_tests::Trial;
use serde_json::Value;

/// A job with one state, `s`, keyed by `k`. `settings` go at the top of the file.
fn job(settings: &str, state: &str) -> String {
    format!("name = 'j'\npartitions = 1\n{settings}\n[[state]]\nname = 's'\nkey = 'k'\n{state}\n")
}

/// Each key's value, from a CSV of which nothing may be rejected.
#[track_caller]
fn values_of(job_file: &str, table: &str) -> Value {
    let trial = Trial::of(job_file, "table.csv", table);
    assert!(trial.0.status.success() && trial.warnings().is_empty(), "{trial:#?}");
    trial.states()["s"].take()
}
