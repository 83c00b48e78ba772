//! The command line of `qstate-server`, and of a binary that defines its own job.

mod check;
mod cluster_flags;
mod flags;
mod gate_flags;
mod logging;
mod replay;
mod samples;
mod serve;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, CommandFactory, Parser, Subcommand};
use flags::{LimitFlags, NodeFlags};
use itertools::Itertools;
use serve::serve;

use crate::job::{JobFile, Plan, Problems, rust};
use crate::text::Invalid;

/// Folds event streams into per-key state, and serves that state live
#[derive(Parser)]
#[command(name = "qstate-server", version)]
struct Stock {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the bump counter, which generates its own events
    Demo(NodeFlags),
    /// Run these jobs, and resume those already in the data directory
    Run(Run),
    /// Validate a job file; with a sample, print the state that it makes
    Check {
        #[arg(value_name = "JOB.toml")]
        job: PathBuf,
        /// Records to try the job on, in place of its source; - is standard input. With NAME=, they are for that
        /// source, and it may be repeated: the samples are read in order
        #[arg(long, env = "QSTATE_SAMPLE", value_name = "[NAME=]FILE")]
        sample: Vec<PathBuf>,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Make a training set: for each label, the values that its key had just before its time
    Replay(replay::ReplayFlags),
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Run {
    /// Job files
    #[arg(value_name = "JOB.toml")]
    jobs: Vec<PathBuf>,
    #[command(flatten)]
    flags: NodeFlags,
}

/// A qstate node with a job of its own
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Custom {
    #[command(subcommand)]
    command: Option<CustomCommand>,
    #[command(flatten)]
    flags: NodeFlags,
}

#[derive(Subcommand)]
enum CustomCommand {
    /// Run this binary's job and these, and resume those already in the data directory
    Run(Run),
}

/// What went wrong, a line for each problem.
type Outcome = Result<(), Invalid>;

/// The whole of the `qstate-server` command.
pub fn main() -> ExitCode {
    finish(match Stock::parse().command {
        Command::Demo(flags) => demo(&flags),
        Command::Run(jobs) => {
            logging::start(jobs.flags.log_format);
            run(&jobs, None)
        }
        Command::Check { job, sample, limits } => {
            load(&job).and_then(|plan| check::check(plan, &sample, &limits))
        }
        Command::Replay(flags) => load(&flags.job).and_then(|plan| replay::replay(plan, flags)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Stock::command(), "qstate-server", &mut script);
            let _ = io::stdout().write_all(&script);
            Ok(())
        }
    })
}

/// Runs a node with `job` until it is told to stop, taking the flags of `qstate-server run` from the
/// command line and the environment. Return what it returns from `main`.
pub fn main_with(job: rust::Job) -> ExitCode {
    let arguments = match Custom::parse() {
        Custom { command: Some(CustomCommand::Run(arguments)), .. } => arguments,
        Custom { command: None, flags } => Run { jobs: Vec::new(), flags },
    };
    logging::start(arguments.flags.log_format);
    rust::quiet_contained_panics();
    let plan = job.into_plan().map_err(|problems| Invalid(problems.to_string()));
    finish(plan.and_then(|plan| run(&arguments, Some(Arc::new(plan)))))
}

fn finish(outcome: Outcome) -> ExitCode {
    let Err(Invalid(problems)) = outcome else { return ExitCode::SUCCESS };
    problems.lines().for_each(logging::fatal);
    ExitCode::from(2)
}

fn run(arguments: &Run, built_in: Option<Arc<Plan>>) -> Outcome {
    let plans = arguments.jobs.iter().map(|path| load(path).map(Arc::new)).try_collect()?;
    serve(&arguments.flags, built_in, plans, |_, _, _| {})
}

fn load(path: &Path) -> Result<Plan, Invalid> {
    let in_file = |problems: Problems| {
        let text = problems.to_string();
        Invalid(text.lines().map(|line| format!("{}: {line}", path.display())).join("\n"))
    };
    JobFile::load(path).and_then(|file| file.check()).map_err(in_file)
}

fn demo(flags: &NodeFlags) -> Outcome {
    logging::start(flags.log_format);
    let plan = JobFile::from_bytes(include_bytes!("demo.toml")).and_then(|file| file.check());
    let plan = plan.map_err(|problems| problems.to_string())?;
    serve(flags, None, vec![Arc::new(plan)], |native, http, jobs| {
        let id = jobs[0];
        let server =
            if native.port() == 9069 { String::new() } else { format!(" --server {native}") };
        let _ = writeln!(
            io::stdout(),
            "Job 'bumps' is counting generated events by item. Its id is {id}.\n\
             Any three letters or digits are an item. In another terminal, try:\n\n  \
             qstate{server} {id}\n  \
             qstate{server} get bumps itemCounts ABC\n  \
             qstate{server} status bumps\n  \
             curl {http}/v1/jobs/bumps/states/itemCounts/keys/ABC\n"
        );
    })
}
