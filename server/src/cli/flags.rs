//! The flags of a node.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use url::Url;

use super::cluster_flags::ClusterFlags;
use super::gate_flags::GateFlags;
use super::logging::LogFormat;
use crate::access::Access;
use crate::format::Limits;
use crate::node::Consent;
use crate::runtime::Settings;
use crate::text::Invalid;
use crate::units::Size;
use crate::{job, time};

#[derive(Debug, Args)]
pub struct NodeFlags {
    /// Where the jobs and their state are kept
    #[arg(long, env = "QSTATE_DATA_DIR", value_name = "DIR", default_value = "./qstate-data")]
    data_dir: PathBuf,

    /// The memory to stay within, however many keys there are
    #[arg(long, env = "QSTATE_MEMORY", value_name = "SIZE", default_value = "1GiB", value_parser = size(32 << 20, 1 << 42))]
    memory: Size,

    /// How many task threads apply events [default: one for each core]
    #[arg(long, env = "QSTATE_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// The address for the native protocol, which `qstate` and the Rust client use
    #[arg(long, env = "QSTATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9069")]
    pub listen: String,

    /// The address for HTTP
    #[arg(long, env = "QSTATE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8081")]
    pub http: String,

    /// An address for the Redis protocol, which only reads [default: none]
    #[arg(long, env = "QSTATE_RESP", value_name = "ADDR")]
    pub resp: Option<String>,

    /// A directory whose files a job that is sent over the network may use; may be repeated
    #[arg(long, env = "QSTATE_ALLOW_PATH", value_name = "DIR", value_delimiter = ':', value_parser = directory)]
    allow_path: Vec<PathBuf>,

    /// A host that such a job may use; loopback needs no flag on a node that listens only there
    #[arg(long, env = "QSTATE_ALLOW_HOST", value_name = "HOST:PORT", value_delimiter = ',', value_parser = job::address)]
    allow_host: Vec<String>,

    /// Below this much free disk, ingest gets disk_full
    #[arg(long, env = "QSTATE_MIN_FREE", value_name = "SIZE", default_value = "256MiB")]
    min_free: Size,

    /// About how large a job's log may grow before checkpoints let it be trimmed
    #[arg(long, env = "QSTATE_MAX_LOG", value_name = "SIZE", default_value = "256MiB", value_parser = size(64 << 10, 1 << 42))]
    max_log: Size,

    /// How much recent time back pressure and read latencies are averaged over
    #[arg(long, env = "QSTATE_AVERAGING_SPAN", value_name = "DURATION", default_value = "5s", value_parser = span)]
    averaging_span: Duration,

    /// Stop, as for SIGTERM, once standard input is closed. So a node ends with the program that started it
    #[arg(long, env = "QSTATE_STOP_WITH_STDIN", value_parser = clap::builder::FalseyValueParser::new())]
    pub stop_with_stdin: bool,

    /// How the node writes to standard error; RUST_LOG says how much
    #[arg(long, env = "QSTATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub updates: UpdateFlags,

    /// The largest HTTP body or Redis command
    #[arg(long, env = "QSTATE_MAX_REQUEST", value_name = "SIZE", default_value = "64MiB", value_parser = size(1, 1 << 30), help_heading = "Limits")]
    max_request: Size,

    /// The most keys in a multi-get
    #[arg(long, env = "QSTATE_MAX_MULTI_GET", value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = "Limits")]
    max_multi_get: u32,

    /// The most watches at once
    #[arg(long, env = "QSTATE_MAX_WATCHERS", value_name = "N", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(..=1_000_000), help_heading = "Limits")]
    max_watchers: u32,

    #[command(flatten)]
    limits: LimitFlags,

    #[command(flatten)]
    pub gate: GateFlags,

    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Updates")]
#[group(skip)]
pub struct UpdateFlags {
    /// Erase this state's data, once, so that a changed job can take its place; may be repeated
    #[arg(long, env = "QSTATE_RESET", value_name = "[JOB:]STATE", value_delimiter = ',')]
    reset: Vec<String>,

    /// Say that this state's data still means the same under a changed job; may be repeated
    #[arg(long, env = "QSTATE_KEEP", value_name = "[JOB:]STATE", value_delimiter = ',')]
    keep: Vec<String>,

    /// Let a changed job remove this state's sink with output undelivered; may be repeated
    #[arg(long, env = "QSTATE_DROP_OUTPUT", value_name = "[JOB:]STATE", value_delimiter = ',')]
    drop_output: Vec<String>,

    /// Let a new version of a Rust job apply the events that the old one left in its log
    #[arg(long, env = "QSTATE_FORCE_REPLAY")]
    force_replay: bool,

    /// Make the one job from this savepoint, unless an earlier start has: a path, file:// or s3://
    #[arg(long, env = "QSTATE_FROM_SAVEPOINT", value_name = "URL", value_parser = savepoint_url)]
    pub from_savepoint: Option<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// The longest key
    #[arg(long, env = "QSTATE_MAX_KEY", value_name = "SIZE", default_value = "8KiB", value_parser = size(1, 1 << 20))]
    max_key: Size,

    /// The longest record
    #[arg(long, env = "QSTATE_MAX_RECORD", value_name = "SIZE", default_value = "1MiB", value_parser = size(1, 16 << 20))]
    max_record: Size,

    /// How deep the objects and arrays of a record may be nested
    #[arg(long, env = "QSTATE_MAX_NESTING", value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..))]
    max_nesting: u16,
}

pub fn size(least: u64, most: u64) -> impl Fn(&str) -> Result<Size, Invalid> + Clone {
    move |text| match text.parse::<Size>()? {
        size if (least..=most).contains(&size.0) => Ok(size),
        _ => Err(format!("it must be from {} to {}", Size(least), Size(most)).into()),
    }
}

fn span(text: &str) -> Result<Duration, Invalid> {
    match time::duration(text)? {
        millis @ 100..=time::HOUR => Ok(Duration::from_millis(millis as u64)),
        _ => Err("it must be from 100ms to 1h".into()),
    }
}

fn directory(text: &str) -> Result<PathBuf, Invalid> {
    let real = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    if real.is_dir() { Ok(real) } else { Err("it is not a directory".into()) }
}

fn savepoint_url(text: &str) -> Result<String, Invalid> {
    if text.contains("://") {
        return Ok(text.to_owned());
    }
    let url = std::path::absolute(text).ok().and_then(|path| Url::from_file_path(path).ok());
    Ok(url.ok_or("it is no path and no URL")?.into())
}

impl LimitFlags {
    pub fn limits(&self, memory_bytes: usize) -> Limits {
        Limits {
            max_key_bytes: self.max_key.bytes(),
            max_record_bytes: self.max_record.bytes(),
            max_nesting: self.max_nesting.into(),
            max_block_bytes: memory_bytes / 4,
        }
    }
}

impl UpdateFlags {
    pub fn consent(&self) -> Consent {
        let lists = [&self.reset, &self.keep, &self.drop_output].map(Vec::clone);
        let overrides = qstate_proto::Overrides::from_lists(lists);
        Consent { overrides, forces_replay: self.force_replay }
    }
}

impl NodeFlags {
    pub fn settings(&self) -> Settings {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Settings {
            data_directory: self.data_dir.clone(),
            memory_bytes: self.memory.bytes(),
            max_jobs_bytes: self.memory.bytes() / 2,
            threads: self.threads.map_or_else(cores, usize::from),
            min_free_bytes: self.min_free.0,
            max_log_bytes: self.max_log.bytes(),
            max_request_bytes: self.max_request.bytes(),
            max_multi_get_keys: self.max_multi_get as usize,
            max_watchers: self.max_watchers as usize,
            averaging_span: self.averaging_span,
            address: self.listen.clone(),
            http: self.http.clone(),
            limits: self.limits.limits(self.memory.bytes()),
            access: Access {
                directories: self.allow_path.clone(),
                hosts: self.allow_host.clone(),
                hides_stored_state: self.gate.tokens_file.is_some(),
                ..Access::default()
            },
        }
    }
}
