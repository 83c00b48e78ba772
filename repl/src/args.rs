//! The command line.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use jiff::{Span, SpanRelativeTo};
use qstate_client::{ExportFormat, Position};
use url::Url;

use crate::elements::ElementFlags;
use crate::gather::StateKeys;
use crate::ingest::Format;
use crate::output::escape;
use crate::read::{FieldFlags, Keys, WindowFlags};
use crate::scan::{ScanFlags, TopFlags};
use crate::watch::Watched;

/// Query and manage the jobs of a qstate server
#[derive(Parser)]
#[command(
    name = "qstate",
    version,
    override_usage = "qstate [OPTIONS] <JOB>\n       qstate [OPTIONS] <COMMAND>",
    after_help = "Exit status: 0, 1 for an unknown key, 2 for anything else."
)]
struct Cli {
    /// Open the REPL on this job, by name or id
    job: Option<String>,
    /// Words after a job show that it is a misspelt command.
    #[arg(hide = true, trailing_var_arg = true)]
    strays: Vec<String>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Options {
    /// The server's native address; give several with commas between
    #[arg(long, global = true, env = "QSTATE_SERVER", value_name = "HOST:PORT")]
    #[arg(default_value = "127.0.0.1:9069")]
    pub server: String,

    /// The token that the server asks for. Other users of this machine can see a flag, and not
    /// the variable
    #[arg(long, global = true, env = "QSTATE_TOKEN", hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    pub token: Option<String>,

    /// Speak TLS, and trust the system's certificate authorities
    #[arg(long, global = true, env = "QSTATE_TLS", value_parser = FalseyValueParser::new())]
    pub tls: bool,

    /// Speak TLS, and trust only the authorities in this PEM file
    #[arg(long, global = true, env = "QSTATE_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,

    /// How long to wait for an answer, such as 250ms or 30s
    #[arg(long, global = true, env = "QSTATE_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,

    /// Print JSON, in the shapes of the HTTP API
    #[arg(long, global = true, env = "QSTATE_JSON", value_parser = FalseyValueParser::new())]
    pub json: bool,

    /// In the REPL, say whether each query needed a location lookup
    #[arg(long, global = true, env = "QSTATE_DEBUG", value_parser = FalseyValueParser::new())]
    pub debug: bool,
}

/// The state that a command reads.
#[derive(Debug, PartialEq, Args)]
pub struct Source {
    /// The job's name or id
    pub job: String,
    /// The state's name
    pub state: String,
    /// Wait until the job has applied its log up to this position, such as one from `ingest --json`
    #[arg(long, env = "QSTATE_AFTER", value_name = "POSITION")]
    pub after: Option<Position>,
    /// In a cluster, accept a standby's answer, which may be behind
    #[arg(long, env = "QSTATE_STALE", value_parser = FalseyValueParser::new())]
    pub stale: bool,
}

#[derive(Debug, PartialEq, Subcommand)]
pub enum Command {
    /// Print the script that completes this command in a shell
    #[command(display_order = 100)]
    Completions { shell: clap_complete::Shell },
    /// List the jobs
    Jobs,
    /// List the nodes, and how many partitions each has
    Nodes,
    /// Show a job's status and counters
    Status {
        /// The job's name or id
        job: String,
    },
    /// Print the values or windows of keys
    Get {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        keys: Keys,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// Print one key of each of several states, in one round trip
    Read {
        /// The job's name or id
        job: String,
        #[command(flatten)]
        reads: StateKeys,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// List keys and their values, in key order
    Scan {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        scan: ScanFlags,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// List the keys with the greatest or least values
    Top {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        top: TopFlags,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// Print the current values of a key or a prefix, and then each change
    #[command(override_usage = "qstate watch [OPTIONS] <JOB> <STATE> <KEY|--prefix <TEXT>>")]
    Watch {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        watched: Watched,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// List the elements of one key's value, such as a large `count_by`, a page at a time
    Elements {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        elements: ElementFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// Write every key and window of a state to a file, all from one position
    Export {
        /// The job's name or id
        job: String,
        /// The state's name
        state: String,
        /// csv, jsonl or parquet [default: by the output's extension, or else jsonl]
        #[arg(long, env = "QSTATE_FORMAT")]
        format: Option<ExportFormat>,
        /// The file to write; - is standard output
        #[arg(long, short, env = "QSTATE_OUTPUT", value_name = "FILE", default_value = "-")]
        output: PathBuf,
    },
    /// Create a job from a job file, or update or resume it
    Submit {
        /// Paths inside it are relative to its directory
        #[arg(value_name = "JOB.toml")]
        file: PathBuf,
        /// Erase this state's data, so that the job can change or drop it; may be repeated
        #[arg(long, env = "QSTATE_RESET", value_name = "STATE", value_delimiter = ',')]
        reset: Vec<String>,
        /// Say that this state's data still means the same under the changed job; may be repeated
        #[arg(long, env = "QSTATE_KEEP", value_name = "STATE", value_delimiter = ',')]
        keep: Vec<String>,
        /// Let the job remove this state's sink with output undelivered; may be repeated
        #[arg(long, env = "QSTATE_DROP_OUTPUT", value_name = "STATE", value_delimiter = ',')]
        drop_output: Vec<String>,
        /// Create it with the state in this savepoint
        #[arg(long, env = "QSTATE_FROM_SAVEPOINT", value_name = "URL", value_parser = savepoint_url)]
        from_savepoint: Option<String>,
        /// Wait for the states that are being backfilled, and show how far they have come
        #[arg(long, env = "QSTATE_WAIT", value_parser = FalseyValueParser::new())]
        wait: bool,
    },
    /// Copy a job's state to a directory or to S3, while it runs
    Savepoint {
        /// The job's name or id
        job: String,
        /// s3://BUCKET/PREFIX, or a new directory on the server's machine
        #[arg(value_parser = savepoint_url)]
        url: String,
    },
    /// Send a file's records to a job
    Ingest {
        /// The job's name or id
        job: String,
        /// The file, or - for stdin
        file: PathBuf,
        /// The source that they are for, if several of the job's take posts
        #[arg(long, env = "QSTATE_SOURCE", value_name = "NAME")]
        source: Option<String>,
        /// How the records are written. Without it the extension tells, or else the job
        #[arg(long, env = "QSTATE_FORMAT", ignore_case = true)]
        format: Option<Format>,
        /// For a file of one event: also print the entry of its key in this state; may be repeated
        #[arg(long, env = "QSTATE_READ", value_name = "STATE", value_delimiter = ',')]
        #[arg(conflicts_with = "format")]
        read: Vec<String>,
        #[command(flatten)]
        windows: WindowFlags,
    },
    /// Show a job's newest rejects
    Rejects {
        /// The job's name or id
        job: String,
    },
    /// Stop a job's ingest, and keep its state readable
    Cancel {
        /// The job's name or id
        job: String,
    },
    /// Remove keys from a state
    DeleteKey {
        /// The job's name or id
        job: String,
        /// The state's name
        state: String,
        #[command(flatten)]
        keys: Keys,
        /// Wait until no file that the job keeps holds their data
        #[arg(long, env = "QSTATE_PURGE", value_parser = FalseyValueParser::new())]
        purge: bool,
    },
    /// Erase a job and its state
    Delete {
        /// The job's name or id
        job: String,
    },
    #[command(skip)]
    Repl { job: String },
}

/// Exits with the usage if the command line is wrong.
pub fn parse() -> (Command, Options) {
    Cli::try_parse().and_then(Cli::into_parts).unwrap_or_else(|error| error.exit())
}

pub fn print_completions(shell: clap_complete::Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "qstate", &mut script);
    let _ = io::Write::write_all(&mut io::stdout(), &script);
}

impl Cli {
    fn into_parts(self) -> Result<(Command, Options), clap::Error> {
        if let (Some(word), [_, ..]) = (&self.job, &self.strays[..]) {
            let message =
                format!("'{}' is not a command; `qstate --help` lists them", escape(word));
            return Err(Self::command().error(ErrorKind::InvalidSubcommand, message));
        }
        let (kind, message) = match (self.job, self.command) {
            (Some(job), None) => return Ok((Command::Repl { job }, self.options)),
            (None, Some(command)) => return Ok((command, self.options)),
            (Some(_), Some(_)) => {
                (ErrorKind::ArgumentConflict, "the command comes first, as in `qstate status JOB`")
            }
            (None, None) => (
                ErrorKind::MissingSubcommand,
                "give a job to query, or a command; `qstate jobs` lists the jobs",
            ),
        };
        Err(Self::command().error(kind, message))
    }
}

/// The server has another working directory, so a plain path is made a whole URL here.
fn savepoint_url(text: &str) -> io::Result<String> {
    if text.contains("://") {
        return Ok(text.to_owned());
    }
    let url = Url::from_file_path(std::path::absolute(text)?);
    url.map(String::from).map_err(|()| io::Error::other("it is no path and no URL"))
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let signed = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration = text.parse().and_then(signed).and_then(Duration::try_from);
    let positive = duration.ok().filter(|duration| !duration.is_zero());
    positive.ok_or("write a duration above zero with its unit, such as 250ms or 30s")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Result<Command, clap::Error> {
        Ok(Cli::try_parse_from(line.split(' '))?.into_parts()?.0)
    }

    #[test]
    fn a_word_that_is_no_command_is_a_job() {
        let repl = |job: &str| Command::Repl { job: job.to_owned() };
        assert_eq!(command("qstate --json bumps").unwrap(), repl("bumps"));
        assert_eq!(command("qstate -- jobs").unwrap(), repl("jobs"));
        assert_eq!(command("qstate --json jobs").unwrap(), Command::Jobs);
        assert_eq!(command("qstate jobs --json").unwrap(), Command::Jobs);
        for wrong in ["qstate", "qstate bumps jobs", "qstate get bumps counts"] {
            assert_eq!(command(wrong).unwrap_err().exit_code(), 2, "{wrong}");
        }
    }

    #[test]
    fn a_misspelt_command_is_blamed_and_not_what_follows_it() {
        for wrong in ["qstate stauts shop", "qstate --json stauts shop items --windows 2"] {
            let error = command(wrong).unwrap_err().to_string();
            assert!(error.contains("'stauts' is not a command"), "{error}");
        }
        assert!(Cli::parse_from(["qstate", "bumps", "--debug"]).options.debug);
    }

    #[test]
    fn keys_may_start_with_a_dash() {
        let Command::Get { keys, .. } = command("qstate get j s -5 -- --json").unwrap() else {
            panic!("not a get");
        };
        assert_eq!(keys.whole, ["-5", "--json"]);
    }

    #[test]
    fn a_duration_needs_a_unit_and_is_above_zero() {
        for (text, ms) in [("250ms", 250), ("30s", 30_000), ("15m", 900_000), ("1d", 86_400_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for wrong in ["", "30", "0s", "-1s", "soon", "1mo", "99999999999999999999h"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }
}
