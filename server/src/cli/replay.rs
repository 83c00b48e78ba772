//! `qstate-server replay`: makes a training set from a job file, its events and some labels.

use std::io;
use std::path::PathBuf;

use qstate_client::OutputFile;

use super::check::tell;
use super::flags::{LimitFlags, size};
use super::{Outcome, samples};
use crate::job::{LabelPlan, Plan};
use crate::replay::{Replay, ReplayError};
use crate::tabular::ExportFormat;
use crate::units::Size;

#[derive(clap::Args)]
pub struct ReplayFlags {
    #[arg(value_name = "JOB.toml")]
    pub job: PathBuf,
    /// The rows to find values for, in any format and order
    #[arg(long, env = "QSTATE_LABELS", value_name = "FILE")]
    labels: PathBuf,
    /// The field that has each label's time. Only events before that count
    #[arg(long, env = "QSTATE_LABEL_TIME", value_name = "FIELD")]
    label_time: String,
    /// A state to read for each label, such as 'byCard?spans=10m,1h'; may be repeated
    #[arg(long, env = "QSTATE_READ", value_name = "STATE[?PARAMETERS]", required = true)]
    read: Vec<String>,
    /// Records in place of the job's source; - is standard input. With NAME=, they are for that source. It may be repeated
    #[arg(long, env = "QSTATE_SAMPLE", value_name = "[NAME=]FILE")]
    sample: Vec<PathBuf>,
    /// csv, jsonl or parquet [default: by the output's extension, or else jsonl]
    #[arg(long, env = "QSTATE_FORMAT")]
    format: Option<ExportFormat>,
    /// The file to write; - is standard output
    #[arg(long, short, env = "QSTATE_OUTPUT", value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// About the most memory to use. The rest goes to temporary files
    #[arg(long, env = "QSTATE_MEMORY", value_name = "SIZE", default_value = "1GiB", value_parser = size(16 << 20, u64::MAX))]
    memory: Size,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn replay(mut plan: Plan, flags: ReplayFlags) -> Outcome {
    let unwritable = |error: io::Error| format!("cannot write {}: {error}", flags.output.display());
    let label_plan = LabelPlan::new(&plan, &flags.label_time, &flags.read)?;
    let scratch = tempfile::Builder::new().prefix("qstate-replay-").tempdir();
    let scratch = scratch.map_err(|error| format!("cannot make a temporary directory: {error}"))?;
    let samples = samples::find(&mut plan, &flags.sample, scratch.path())?
        .into_iter()
        .map(|it| (it.stream, it.path))
        .collect();
    let mut output = OutputFile::create(&flags.output).map_err(unwritable)?;
    let replay = Replay {
        plan,
        samples,
        labels: samples::rereadable(&flags.labels, &scratch.path().join("labels"))?,
        label_plan,
        format: flags
            .format
            .or(ExportFormat::of_file(&flags.output))
            .unwrap_or(ExportFormat::JsonLines),
        limits: flags.limits.limits(flags.memory.bytes()),
        memory_bytes: flags.memory.bytes(),
        threads: std::thread::available_parallelism().map_or(1, usize::from),
    };
    match replay.run(scratch.path(), &mut output) {
        Ok(remarks) => {
            output.finish().map_err(unwritable)?;
            remarks.iter().for_each(|it| tell(it));
            Ok(())
        }
        // A reader that has seen enough, such as `head`, is no error.
        Err(ReplayError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(ReplayError::Output(error)) => Err(unwritable(error).into()),
        Err(other) => Err(other.to_string().into()),
    }
}
