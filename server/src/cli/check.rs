//! `qstate-server check`: validates a job file, and tries it on a sample.
//!
//! The trial is a real node in a temporary directory, so it cannot disagree with a real run.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::ApiError;
use qstate_proto::report::{JobReport, JobStatus};
use qstate_proto::wire::{Scan, WindowQuery};

use super::Outcome;
use super::flags::LimitFlags;
use super::samples::{self, Sample};
use crate::catalog::Catalog;
use crate::coordinator::{Submission, Submitter};
use crate::error::bad_request;
use crate::format::Limits;
use crate::job::{Plan, SourcePlan, SourceSpec};
use crate::local::Local;
use crate::node::Node;
use crate::query::{self, MAX_WINDOWS, ReadOptions, Target};
use crate::runtime::{Job, Runtime, Settings};
use crate::source::{self, Setup};
use crate::text::printable;
use crate::time::MAX_DURATION;

/// How many of the newest rejects are shown.
const SHOWN_REJECTS: usize = 10;

pub fn check(mut plan: Plan, samples: &[PathBuf], limits: &LimitFlags) -> Outcome {
    let limits = limits.limits(Settings::TRIAL_BYTES);
    if samples.is_empty() {
        let states: Vec<_> = plan
            .states
            .iter()
            .filter(|it| !it.is_private)
            .map(|state| state.name.as_str())
            .collect();
        tell(&format!("job '{}' is valid; its states are: {}", plan.name, states.join(", ")));
        plan.warnings()
            .iter()
            .chain(&plan.backfill_remarks())
            .for_each(|warning| tell(&format!("warning: {warning}")));
        name_lacking_fields(&plan, limits);
        return Ok(());
    }
    if let Some(job) = plan.sources.iter().flat_map(|it| &it.lookups).find_map(|it| it.job.as_ref())
    {
        return Err(
            format!("a trial has no other job, so it cannot look up a state of '{job}'").into()
        );
    }
    let directory = tempfile::Builder::new().prefix("qstate-check-").tempdir();
    let directory =
        directory.map_err(|error| format!("cannot make a temporary directory: {error}"))?;
    let remarks = plan.backfill_remarks();
    let posted = samples::put_in(&mut plan, samples, directory.path())?;
    // The result does not depend on the partitions, and one is the quickest to make.
    plan.partitions = 1;
    name_lacking_fields(&plan, limits);
    remarks.iter().for_each(|remark| tell(&format!("warning: {remark}")));

    // A trial changes nothing outside, and its keys must last until they are printed.
    for state in &mut plan.states {
        (state.sinks, state.ttl) = (Vec::new(), state.ttl.map(|_| MAX_DURATION));
    }

    let settings = Settings::for_trial(directory.path().join("data"), limits);
    let catalog = Catalog::open(&settings.data_directory).map_err(|error| error.to_string())?;
    let threads = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let threads = threads.map_err(|error| format!("cannot start threads: {error}"))?;
    let runtime = threads
        .block_on(async { Runtime::start(settings, None) })
        .map_err(|error| error.to_string())?;
    let node = Node::new(runtime.clone(), Arc::new(Local::open(runtime, catalog)));
    Ok(threads.block_on(run_trial(&node, plan, posted)).map_err(|error| error.message)?)
}

/// By the schema in the first of a source's files, if that is on this machine. Other files may have another.
fn name_lacking_fields(plan: &Plan, limits: Limits) {
    let is_known = |it: &&Arc<SourcePlan>| {
        matches!(it.source, SourceSpec::File(_))
            && it.table.as_ref().is_none_or(|it| it.envelope.is_none())
    };
    for source in plan.sources.iter().filter(is_known) {
        let setup = Setup {
            plan: source.clone(),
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

async fn run_trial(node: &Arc<Node>, plan: Plan, posted: Vec<Sample>) -> Result<(), ApiError> {
    let job = node.submit(&Submission::new(Arc::new(plan), Submitter::Operator)).await?.job;
    node.coordinator.begin();
    samples::post(node, &job, posted).await?;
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
    for state in report.states.iter().filter(|it| !it.private) {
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

pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
