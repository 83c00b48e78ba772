//! What a node writes to standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::{panic, thread};

use clap::ValueEnum;
use itertools::Itertools;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    /// An object on each line
    Json,
}

/// Standard error is the process's, and so is its format.
static FORMAT: OnceLock<LogFormat> = OnceLock::new();

fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

pub fn start(format: LogFormat) {
    FORMAT.get_or_init(|| format);
    // A lenient filter would print its complaints itself, and not as JSON.
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env();
    let problem = filter.as_ref().err().map(ToString::to_string);
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| EnvFilter::new("info")))
        .log_internal_errors(false)
        .with_writer(io::stderr);
    // A binary with its own job may have set up its own logging.
    let _ = match format {
        LogFormat::Text => {
            logger.with_target(false).with_ansi(io::stderr().is_terminal()).try_init()
        }
        LogFormat::Json => {
            panic::set_hook(Box::new(|panic| {
                let (trace, thread) = (Backtrace::capture(), thread::current());
                let trace =
                    (trace.status() == BacktraceStatus::Captured).then(|| trace.to_string());
                let fields = [("thread", thread.name()), ("backtrace", trace.as_deref())];
                write_json("ERROR", &panic.to_string(), &fields);
            }));
            logger.json().flatten_event(true).try_init()
        }
    };
    if let Some(problem) = problem {
        tracing::warn!("RUST_LOG is ignored: {problem}");
    }
}

/// Tells where the node listens, for each protocol that it serves.
pub fn listening(addresses: &[(&str, Option<&str>)]) {
    let mut each = addresses.iter().filter_map(|&(name, at)| Some(format!("{name} {}", at?)));
    let message = format!("qstate is listening: {}", each.join(", "));
    if is_json() {
        write_json("INFO", &message, addresses);
    } else {
        let _ = writeln!(io::stderr(), "{message}");
    }
}

/// Tells why the command fails.
pub fn fatal(problem: &str) {
    if is_json() {
        write_json("ERROR", problem, &[]);
    } else {
        let _ = writeln!(io::stderr(), "error: {}", printable(problem));
    }
}

/// A line like the logger's, for what no `RUST_LOG` may silence.
fn write_json(level: &str, message: &str, fields: &[(&str, Option<&str>)]) {
    let now = crate::time::timestamp(crate::time::now()).to_string();
    let head = [("timestamp", &*now), ("level", level), ("message", message)];
    let fields = fields.iter().filter_map(|(name, value)| Some((*name, (*value)?)));
    let line: serde_json::Value =
        head.into_iter().chain(fields).chain([("target", "qstate_server")]).collect();
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
