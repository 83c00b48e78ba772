//! qstate folds event streams into durable per-key state, and serves that state live.
//!
//! Most jobs need only a job file and the `qstate-server` binary. This library is for a job whose
//! logic is Rust: build a [`Job`] and hand it to [`main_with`], and your binary is a whole node.
//!
//! ```no_run
//! use qstate_server::{Fold, Job, Source};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Bump {
//!     item_id: String,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let mut job = Job::new("bumps");
//!     job.source::<Bump>(Source::http())
//!         .key_by(|bump| bump.item_id.clone())
//!         .as_queryable_state("itemCounts", Fold::new(0u64, |count, _| count + 1));
//!     qstate_server::main_with(job)
//! }
//! ```

// A module imports only from its own group and the groups above it; see docs/architecture.md.
mod access;
mod backoff;
mod binary;
mod disk;
mod endpoint;
mod error;
mod exec;
mod memory;
mod meter;
mod s3;
mod text;
mod tls;
mod units;

mod aggregate;
mod expr;
mod format;
mod time;

mod job;

mod kafka;

mod catalog;
mod log;
mod state;
mod store;

mod tabular;

mod operator;
mod sink;
mod source;

mod router;
mod task;

mod savepoint;

mod runtime;

mod replay;

mod coordinator;

mod cluster;
mod local;

mod node;

mod query;

mod api;
mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod harness;
#[cfg(test)]
mod simulation;

#[doc(hidden)]
pub use cli::main;
pub use cli::main_with;
pub use harness::Harness;
pub use job::rust::{
    Context, Declaration, EventTime, Fold, FoldState, Job, Kafka, KeyedStream, Last, ListState,
    MapState, Process, ProcessSettings, QueryableState, Reduce, Registry, Rows, Sink, Source,
    StateSettings, States, Stream, Table, ValueState, Window, WindowedStream,
};
pub use job::user::Timer;
