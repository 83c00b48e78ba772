//! Reads of several keys: multi-gets, scans, top-N and watches.

mod costs;
mod coverage;
pub mod gathered;
mod model;
mod multi_get;
mod parts;
mod scans;
mod stopped;
mod top;
mod watches;

use qstate_tests::{Job, Output, Process, Reply, Server};
use serde_json::Value;

/// Sends a GET for a path below a state's own, such as `keys?limit=1`.
#[track_caller]
fn ask(job: &Job, state: &str, below: &str) -> Reply {
    job.request("GET", &format!("/states/{state}/{below}")).send()
}

/// Runs `qstate` with the words of `line`.
#[track_caller]
fn cli(server: &Server, line: &str) -> Output {
    server.cli(&Vec::from_iter(line.split(' ')))
}

/// What the REPL prints for some lines.
#[track_caller]
fn repl(server: &Server, job: &str, lines: &[&str]) -> Output {
    let mut repl = Process::spawn(&mut server.cli_command(&[job]));
    lines.iter().for_each(|line| repl.type_line(line));
    repl.wait()
}

fn redis_client(server: &Server) -> redis::Connection {
    redis::Client::open(format!("redis://{}", server.resp())).unwrap().get_connection().unwrap()
}

/// The keys of an answer's entries.
#[track_caller]
fn keys_of(answer: &Value) -> Vec<&str> {
    let entries = answer["entries"].as_array().expect("an answer has entries");
    entries.iter().map(|entry| entry["key"].as_str().expect("an entry has a key")).collect()
}
