//! All that can be asked of a node, free of any transport. The APIs only translate to and from this.

mod admin;
mod erase;
mod export;
mod gather;
mod ingest;
mod peers;
mod read;
mod report;
mod scatter;

use std::time::Duration;

pub use admin::{Submit, cancel, delete, submit, take_savepoint};
pub use erase::erase;
pub use export::Export;
pub use gather::{Found, KeyRead, MAX_READS, get_all, ingest_and_read};
pub use ingest::{Body, ingest, request_hash};
pub use peers::{answer_peer, as_report};
pub use read::*;
pub use report::*;
pub use scatter::Watch;

/// How long a request waits for a job that is starting, or for a position to be reached.
const READY_WAIT: Duration = Duration::from_secs(2);
