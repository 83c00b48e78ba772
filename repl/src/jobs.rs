//! What the commands that manage jobs print.

use qstate_client::{EventCounts, JobReport, Reject, StateReport, SubmitReport};
use serde_json::json;

use crate::outcome::Failure;
use crate::output::{escape, note, print, to_json};
use crate::status::{figure, standing};
use crate::table::Align::{Left, Right};
use crate::table::Table;

pub fn print_list(jobs: &[JobReport], json: bool) -> Result<(), Failure> {
    if json {
        return print(to_json(
            &json!({ "jobs": Vec::from_iter(jobs.iter().map(JobReport::to_json)) }),
        ));
    }
    if jobs.is_empty() {
        note("There are no jobs. Create one with `qstate submit JOB.toml`.");
        return Ok(());
    }
    let mut table = Table::new([
        ("NAME", Left),
        ("ID", Left),
        ("STATUS", Left),
        ("ACCEPTED", Right),
        ("REJECTED", Right),
        ("STATES", Left),
    ]);
    for job in jobs {
        let EventCounts { accepted, rejected, .. } = &job.events;
        let [accepted, rejected] = [accepted, rejected].map(|it| figure(job, *it));
        table.row([&job.name, &job.id, &standing(job), &accepted, &rejected, &state_names(job)]);
    }
    print(table)?;
    for job in jobs {
        for sink in &job.sinks {
            let Some(condition) = &sink.condition else { continue };
            let warning = format!("the sink of {}/{} {condition}", job.name, sink.state);
            note(format_args!("warning: {}", escape(&warning)));
        }
    }
    Ok(())
}

pub fn queryable_states(job: &JobReport) -> impl Iterator<Item = &StateReport> {
    job.states.iter().filter(|state| !state.private)
}

pub fn state_names(job: &JobReport) -> String {
    queryable_states(job).map(|state| state.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// Where a job stands after `submit` or `cancel`.
pub fn print_change(job: &JobReport, json: bool) -> Result<(), Failure> {
    if json {
        return print(to_json(&job.to_json()));
    }
    let stands = format!("Job '{}' ({}) is {}", escape(&job.name), job.id, job.status);
    match &job.submitted {
        Some(submitted) => print(describe(job, submitted, &stands))?,
        None => print(stands)?,
    }
    note_warnings(job);
    Ok(())
}

/// What a submission did to the job, and a line for each state that it added, reset or removed.
fn describe(job: &JobReport, submitted: &SubmitReport, stands: &str) -> String {
    let mut action = submitted.action.to_string();
    action[..1].make_ascii_uppercase();
    let mut lines = vec![format!("{action}. {stands}")];
    for (names, what) in [(&submitted.added, "new"), (&submitted.reset, "reset")] {
        lines.extend(job.states.iter().filter(|it| names.contains(&it.name)).map(|state| {
            let since = state.since.map_or("now".to_owned(), |since| since.to_string());
            format!("State '{}' is {what}, and counts from {since}", escape(&state.name))
        }));
    }
    lines.extend(
        submitted
            .backfilling
            .iter()
            .map(|it| format!("State '{}' is being backfilled", escape(it))),
    );
    lines.extend(submitted.removed.iter().map(|it| format!("State '{}' is removed", escape(it))));
    lines.join("\n")
}

pub fn note_warnings(job: &JobReport) {
    for warning in &job.warnings {
        note(format_args!("warning: {}", escape(warning)));
    }
}

pub fn print_savepoint(url: &str, json: bool) -> Result<(), Failure> {
    if json { print(to_json(&json!({ "url": url }))) } else { print(escape(url)) }
}

pub fn print_deleted(job: &str, json: bool) -> Result<(), Failure> {
    if json {
        return print(to_json(&json!({ "deleted": job })));
    }
    print(format_args!("Job '{}' is deleted", escape(job)))
}

pub fn print_rejects(rejects: &[Reject], json: bool) -> Result<(), Failure> {
    if json {
        return print(to_json(&json!({ "rejects": rejects })));
    }
    if rejects.is_empty() {
        note("There are no rejects.");
        return Ok(());
    }
    let mut table = Table::new([
        ("AT", Left),
        ("SOURCE", Left),
        ("LINE", Right),
        ("STATE", Left),
        ("REASON", Left),
        ("RECORD", Left),
    ]);
    for reject in rejects {
        let at = format!("{:.0}", reject.at);
        let state = reject.state.as_deref().unwrap_or("-");
        let known = reject.event.as_ref();
        let known = known.map(|it| format!("(not kept) key '{}' at {}", it.key, it.time));
        let record = known.as_ref().unwrap_or(&reject.record);
        table.row([&at, &reject.source, &reject.line, &state, &reject.reason, record]);
    }
    print(table)
}
