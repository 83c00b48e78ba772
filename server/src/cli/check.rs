//! `qstate-server check`: validates a job file, and tries it on a sample.
//!
//! The trial is a real node in a temporary directory, so it cannot disagree with a real run.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::ApiError;
use qstate_proto::report::{JobReport, JobStatus};
use qstate_proto::wire::{Scan, WindowQuery};

use super::Outcome;
use super::flags::LimitFlags;
use crate::catalog::Catalog;
use crate::coordinator::{Submission, Submitter};
use crate::error::bad_request;
use crate::format::{Format, Limits, Schema};
use crate::job::{Files, Plan, SourceSpec};
use crate::local::Local;
use crate::node::Node;
use crate::query::{self, MAX_WINDOWS, ReadOptions, Target};
use crate::runtime::{Job, Runtime, Settings};
use crate::source::{self, Setup};
use crate::text::printable;
use crate::time::MAX_DURATION;

/// How many of the newest rejects are shown.
const SHOWN_REJECTS: usize = 10;

pub fn check(mut plan: Plan, sample: Option<&Path>, limits: &LimitFlags) -> Outcome {
    let limits = limits.limits(Settings::TRIAL_BYTES);
    let Some(sample) = sample else {
        let states: Vec<_> = plan.states.iter().map(|state| state.name.as_str()).collect();
        tell(&format!("job '{}' is valid; its states are: {}", plan.name, states.join(", ")));
        plan.warnings().iter().for_each(|warning| tell(&format!("warning: {warning}")));
        name_lacking_fields(&plan, limits);
        return Ok(());
    };
    let directory = tempfile::Builder::new().prefix("qstate-check-").tempdir();
    let directory =
        directory.map_err(|error| format!("cannot make a temporary directory: {error}"))?;
    let mut path = sample.to_owned();
    let is_stdin = sample == Path::new("-");
    // A pipe can be read only once, and a file source reads a file's start twice.
    if is_stdin || sample.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        path = directory.path().join("sample");
        let input = File::open(if is_stdin { Path::new("/dev/stdin") } else { sample });
        let copied = input.and_then(|mut input| io::copy(&mut input, &mut File::create(&path)?));
        copied.map_err(|error| format!("cannot read {}: {error}", sample.display()))?;
    }
    // Binary messages can be tried as lines of JSON too, which can have `_key` and `_kafka` as members.
    if plan.input.format.is_some_and(Format::is_binary) {
        let hint = Format::of_file(&sample.to_string_lossy()).filter(|it| *it != Format::Text);
        plan.input.format = hint.or(plan.input.schema.as_ref().map(Schema::format));
    }
    // The result does not depend on the partitions, and one is the quickest to make.
    (plan.source, plan.partitions) = (SourceSpec::File(Files { path, follow: false }), 1);

    name_lacking_fields(&plan, limits);

    // A trial changes nothing outside, and its keys must last until they are printed.
    for state in &mut plan.states {
        (state.sinks, state.ttl) = (Vec::new(), state.ttl.map(|_| MAX_DURATION));
    }

    let settings = Settings::for_trial(directory.path().join("data"), limits);
    let catalog = Catalog::open(&settings.data_directory).map_err(|error| error.to_string())?;
    let runtime = Runtime::start(settings, None).map_err(|error| error.to_string())?;
    let node = Node::new(runtime.clone(), Arc::new(Local::open(runtime, catalog)));
    let threads = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let threads = threads.map_err(|error| format!("cannot start threads: {error}"))?;
    Ok(threads.block_on(run_trial(&node, plan)).map_err(|error| error.message)?)
}

/// By the schema in the first of its files, if that is on this machine. Other files may have another.
fn name_lacking_fields(plan: &Plan, limits: Limits) {
    if let SourceSpec::File(_) = plan.source {
        let setup = Setup {
            plan: Arc::new(plan.clone()),
            limits,
            marks: Default::default(),
            created_at: 0,
            access: None,
        };
        source::probe(setup)
            .unwrap_or_default()
            .iter()
            .for_each(|line| tell(&format!("warning: {line}")));
    }
}

async fn run_trial(node: &Arc<Node>, plan: Plan) -> Result<(), ApiError> {
    let job = node.submit(&Submission::new(Arc::new(plan), Submitter::Operator)).await?.job;
    node.coordinator.begin();
    let mut report = query::status(node, &job).await;
    while matches!(report.status, JobStatus::Starting | JobStatus::Running) {
        tokio::time::sleep(Duration::from_millis(2)).await;
        report = query::status(node, &job).await;
    }
    node.stop().await;
    if let Some(reason) = report.error {
        return Err(bad_request(reason));
    }
    print_entries(&job, &report).await?;
    summarize(node, &job, &report).await
}

async fn print_entries(job: &Job, report: &JobReport) -> Result<(), ApiError> {
    let mut out = BufWriter::new(io::stdout().lock());
    for state in &report.states {
        let every_window = WindowQuery::List { from: None, to: None, limit: Some(MAX_WINDOWS) };
        let windows = state.window.as_ref().map(|_| every_window);
        let options = ReadOptions { windows, ..ReadOptions::default() };
        let mut next = Some(Scan::default());
        while let Some(scan) = next {
            let page = Target::new(job, &state.name)?.scan(&scan, &options).await?;
            for (key, entry) in &page.entries {
                let entry = query::EntryJson::new(key, entry).in_state(&state.name);
                // A reader that has seen enough, such as `head`, is no error.
                if serde_json::to_writer(&mut out, &entry).is_err() || writeln!(out).is_err() {
                    return Ok(());
                }
            }
            next = page.next.map(|cursor| Scan { cursor: Some(cursor), ..scan });
        }
    }
    Ok(())
}

async fn summarize(node: &Node, job: &Job, report: &JobReport) -> Result<(), ApiError> {
    let events = report.events;
    tell(&format!(
        "{} records: {} accepted, {} filtered, {} rejected",
        events.received, events.accepted, events.filtered, events.rejected
    ));
    for state in &report.states {
        tell(&format!(
            "state '{}': {} applied, {} skipped, {} duplicate, {} late, {} rejected",
            state.name, state.applied, state.skipped, state.duplicate, state.late, state.rejected
        ));
    }
    report.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
    for reject in query::rejects(node, job).await?.iter().take(SHOWN_REJECTS).rev() {
        let state =
            reject.state.as_ref().map(|state| format!("state '{state}': ")).unwrap_or_default();
        tell(&format!("reject: line {}: {state}{}", reject.line, reject.reason));
    }
    Ok(())
}

fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
