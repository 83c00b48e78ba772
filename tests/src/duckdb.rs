//! DuckDB, as a judge of what SQL should give.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, repository, service};

/// The rows of each query, over a table `t` of JSON lines. `columns` is like `a: 'INT', b: 'TEXT'`.
#[track_caller]
pub fn ask_duckdb(lines: &str, columns: &str, queries: &[String]) -> Vec<Vec<Vec<Value>>> {
    let home = TempDir::new().unwrap();
    let table = format!("CREATE TABLE t AS FROM read_json('t.jsonl', columns = {{{columns}}})");
    let statements = json!([&[table], queries].concat());
    fs::write(home.path().join("t.jsonl"), lines).unwrap();
    fs::write(home.path().join("sql.json"), statements.to_string()).unwrap();
    let mut python = Command::new("python3");
    python.arg(repository().join("tests/python/ask_duckdb.py")).arg("sql.json");
    let answers = Process::run(python.current_dir(&home).env("PYTHONPATH", service("DUCKDB_PY")));
    serde_json::from_value::<Vec<_>>(answers.json()).unwrap().split_off(1)
}
