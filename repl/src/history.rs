//! `qstate export`, and the wait for a backfill.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use qstate_client::{ExportFormat, JobReport, JobStatus, OutputFile, QueryableStateClient};

use crate::outcome::Failure;
use crate::output::{escape, note, print, to_json};

const POLL: Duration = Duration::from_millis(200);

/// It draws itself on stderr, and only if that is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left {msg}")
        .expect("the template is well-formed");
    ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

pub async fn export(
    client: &QueryableStateClient,
    (job, state): (&str, &str),
    format: Option<ExportFormat>,
    path: &Path,
) -> Result<(), Failure> {
    let unwritable = |error: io::Error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::StdoutClosed,
        _ => Failure::new(format!("cannot write {}: {error}", escape(&path.display().to_string()))),
    };
    let format = format.or(ExportFormat::of_file(path)).unwrap_or(ExportFormat::JsonLines);
    let (mut file, bar) = (OutputFile::create(path).map_err(unwritable)?, progress_bar());
    let mut export = client.export(job, state, format).await?;
    while let Some(bytes) = export.next().await? {
        file.write_all(&bytes).map_err(unwritable)?;
        let (done, total) = export.progress();
        bar.set_length(total);
        bar.set_position(done);
    }
    file.finish().map_err(unwritable)?;
    drop(bar);
    note(format_args!("Exported at position {}", export.position()));
    Ok(())
}

/// Returns once none of the job's states is being backfilled.
pub async fn wait_for_backfill(
    client: &QueryableStateClient,
    mut report: JobReport,
    json: bool,
) -> Result<(), Failure> {
    let (bar, submitted) = (progress_bar(), report.submitted.take());
    while let Some(backfill) =
        report.states.iter().filter_map(|it| it.backfill.as_ref()).max_by_key(|it| it.total)
    {
        if matches!(report.status, JobStatus::Failed | JobStatus::Cancelled) {
            return Err(Failure::new(format!(
                "the job is {}, so its backfill has stopped",
                report.status
            )));
        }
        bar.set_length(backfill.total);
        bar.set_position(backfill.done);
        bar.set_message(
            backfill.condition.as_deref().map(|it| escape(it).to_string()).unwrap_or_default(),
        );
        tokio::time::sleep(POLL).await;
        report = client.status(&report.id.to_string()).await?;
    }
    drop(bar);
    let names = submitted.as_ref().map(|it| it.backfilling.clone()).unwrap_or_default();
    report.submitted = submitted;
    if json {
        print(to_json(&report.to_json()))?;
    }
    for state in report.states.iter().filter(|it| !json && names.contains(&it.name)) {
        let since = state.since.map(|it| format!(", and counts from {it}")).unwrap_or_default();
        print(format_args!("State '{}' is live{since}", escape(&state.name)))?;
    }
    Ok(())
}
