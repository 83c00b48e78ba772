//! `qstate ingest`

use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use qstate_client::{IngestReport, InputFormat, QueryableStateClient, StateOutcomes};
use tokio::io::stdin;

use crate::outcome::Failure;
use crate::output::{escape, note, print, to_json};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    Csv,
    Tsv,
    Text,
    Avro,
    Protobuf,
    Parquet,
}

impl From<Format> for InputFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::Json => Self::Json,
            Format::Csv => Self::Csv,
            Format::Tsv => Self::Tsv,
            Format::Text => Self::Text,
            Format::Avro => Self::Avro,
            Format::Protobuf => Self::Protobuf,
            Format::Parquet => Self::Parquet,
        }
    }
}

pub async fn run(
    client: &QueryableStateClient,
    job: &str,
    file: &Path,
    format: Option<Format>,
    json: bool,
) -> Result<(), Failure> {
    let report = send(client, job, file, format.map(InputFormat::from)).await?;
    let IngestReport { accepted, filtered, rejected, .. } = report;
    let printed = if json {
        print(to_json(&report))
    } else {
        note_rejects(&report);
        let records = format!("{accepted} accepted, {filtered} filtered, {rejected} rejected");
        let states = report.states.iter().filter_map(|(name, it)| describe_left_out(name, it));
        print(Vec::from_iter([records].into_iter().chain(states)).join("\n"))
    };
    if rejected > 0 && accepted == 0 && filtered == 0 {
        return Err(Failure::new("every record was rejected"));
    }
    printed
}

async fn send(
    client: &QueryableStateClient,
    job: &str,
    file: &Path,
    format: Option<InputFormat>,
) -> Result<IngestReport, qstate_client::Error> {
    let is_stdin = file == Path::new("-");
    let regular = file.metadata().ok().filter(|metadata| metadata.is_file() && !is_stdin);
    let bar = progress_bar(regular.map(|metadata| metadata.len()));
    let progress = |sent_bytes| bar.set_position(sent_bytes);
    let report = match (is_stdin, format) {
        (true, None) => client.ingest_reader(job, stdin(), progress).await,
        (true, Some(format)) => client.ingest_reader_as(job, stdin(), format, progress).await,
        (false, None) => client.ingest_file(job, file, progress).await,
        (false, Some(format)) => client.ingest_file_as(job, file, format, progress).await,
    };
    bar.finish_and_clear();
    report
}

/// It draws itself on stderr, and only if that is a terminal.
fn progress_bar(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("both templates are well-formed"))
}

pub fn note_rejects(report: &IngestReport) {
    for error in &report.errors {
        let state = error.state.as_ref().map(|state| format!("state '{}': ", escape(state)));
        let state = state.unwrap_or_default();
        note(format_args!("line {}: {state}{}", error.line, escape(&error.reason)));
    }
    let by_states: u64 = report.states.values().map(|it| it.late + it.rejected).sum();
    let unlisted = (report.rejected + by_states).saturating_sub(report.errors.len() as u64);
    if unlisted > 0 {
        note(format_args!("and {unlisted} more; `qstate rejects` shows the newest"));
    }
}

/// A line for a state that has not applied every event that it was offered.
fn describe_left_out(state: &str, outcomes: &StateOutcomes) -> Option<String> {
    let StateOutcomes { applied, skipped, duplicates, late, rejected, unknown, .. } = *outcomes;
    let counts = [
        (skipped, "skipped"),
        (duplicates, "duplicates"),
        (late, "late"),
        (rejected, "rejected"),
        (unknown, "taken by an earlier attempt"),
    ];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let left_out: String = counts.map(|(count, what)| format!(", {count} {what}")).collect();
    (!left_out.is_empty())
        .then(|| format!("state '{}': {applied} applied{left_out}", escape(state)))
}
