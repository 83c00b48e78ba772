//! A harness for tests that treat qstate as its users do: real processes, sockets and files.
//!
//! ```text
//! let mut server = Launch::run().job(CLICKS).flag("--max-log", "64KiB").start();
//! let clicks = server.job("clicks");
//! clicks.post(r#"{"item": "a"}"#);
//! server.crash_and_recover();
//! assert_eq!(clicks.value("counts", "a"), Some(json!(1)));
//! assert_eq!(server.cli(&["get", "clicks", "counts", "a"]).success(), "1\n");
//! ```
//!
//! Helpers panic rather than return errors, and every wait ends after [`PATIENCE`]. A process is
//! killed when it is dropped, and what it printed is shown if the test failed. Linux only.
//!
//! The binaries are built on first use. To test others, such as a package's, set
//! `QSTATE_TEST_BINARIES` to a directory laid out like `target/release`.

mod binaries;
mod browser;
mod cluster;
mod duckdb;
mod etcd;
mod events;
mod hook;
mod http;
mod job;
mod kafka;
mod launch;
mod native;
mod process;
mod relay;
mod server;
mod tls;
mod trial;
mod wait;

pub use binaries::{binaries, repository};
pub use browser::Browser;
pub use cluster::Cluster;
pub use duckdb::ask_duckdb;
pub use etcd::Etcd;
pub use events::{EventStream, Sent};
pub use hook::{Call, Hook};
pub use http::{Http, Reply, Request, percent_encode};
pub use job::{Job, json_lines};
pub use kafka::{Broker, Producer, Stored, Topic};
pub use launch::{ADMIN_TOKEN, Launch, READ_TOKEN, WRITE_TOKEN};
pub use native::Connection;
pub use process::{Output, Process, qstate, service};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use server::{ClosedPort, Server, Usage};
pub use tls::Certificates;
pub use trial::Trial;
pub use wait::{Background, Outcome, PATIENCE, block_on, eventually, eventually_eq};

/// Asserts that a text contains each of some parts, and shows it if not.
#[macro_export]
macro_rules! assert_mentions {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        for part in [$($part.to_string()),+] {
            assert!(text.contains(&part), "no mention of {part:?} in:\n{text}");
        }
    }};
}
