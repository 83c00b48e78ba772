//! The `qstate` command and REPL.

mod answer;
mod args;
mod connect;
mod elements;
mod gather;
mod get;
mod graph;
mod history;
mod ingest;
mod job_file;
mod jobs;
mod nodes;
mod outcome;
mod output;
mod read;
mod repl;
mod scan;
mod status;
mod table;
mod watch;

use std::process::ExitCode;

use qstate_client::{Overrides, QueryableStateClient};

use crate::answer::{Subject, View};
use crate::args::{Command, Options, Source};
use crate::outcome::{Exit, Failure, interruptible};
use crate::output::{escape, note};
use crate::read::{FieldFlags, WindowFlags};

fn main() -> ExitCode {
    let (command, options) = args::parse();
    let exit = block_on(run(command, &options)).unwrap_or_else(Failure::report);
    ExitCode::from(exit as u8)
}

/// On one thread, since a hand-off between threads would show in the time of each query.
fn block_on(work: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Failure::new(format!("cannot start: {cause}")))?;
    let outcome = runtime.block_on(work);
    // An ordinary shutdown would wait for a read of stdin that may never return.
    runtime.shutdown_background();
    outcome
}

async fn run(command: Command, options: &Options) -> Result<Exit, Failure> {
    if let Command::Completions { shell } = command {
        args::print_completions(shell);
        return Ok(Exit::Success);
    }
    let client = &connect::connect(options).await?;
    let json = options.json;
    match command {
        Command::Completions { .. } => unreachable!("it needs no client"),
        Command::Repl { job } => return repl::run(client, &job, options).await,
        Command::Get { source, keys, fields, windows } => {
            let keys = keys.of(client, &source.job, &source.state).await?;
            return get::run(&view(client, source, fields, windows).await?, &keys, json).await;
        }
        Command::Read { job, reads, windows } => {
            return gather::read(client, &job, reads, windows, json).await;
        }
        Command::DeleteKey { job, state, keys, purge } => {
            for key in keys.of(client, &job, &state).await? {
                get::delete(&client.state(&job, &state), &key, purge, json).await?;
            }
        }
        Command::Ingest { job, source, file, read, windows, .. } if !read.is_empty() => {
            return gather::ingest_and_read(
                client,
                (&job, source.as_deref()),
                &file,
                read,
                windows,
                json,
            )
            .await;
        }
        Command::Scan { source, scan, fields, windows } => {
            let next =
                scan::scan(&view(client, source, fields, windows).await?, scan, json).await?;
            if let Some(next) = next.filter(|_| !json) {
                let next = escape(&next);
                note(format_args!("[info] There are more keys: add --all, or --cursor {next}"));
            }
        }
        Command::Top { source, top, fields, windows } => {
            scan::top(&view(client, source, fields, windows).await?, top, json).await?
        }
        Command::Watch { source, watched, fields, windows } => {
            let view = view(client, source, fields, windows).await?;
            let watch = async { watch::run(&view, watched, json).await.map(|()| Exit::Success) };
            return interruptible(watch).await;
        }
        Command::Elements { source, elements, windows } => {
            let view = view(client, source, FieldFlags::default(), windows).await?;
            let (exit, next) = elements::run(&view, elements, json).await?;
            if let Some(next) = next.filter(|_| !json) {
                let next = escape(&next);
                note(format_args!("[info] There are more elements: add --all, or --cursor {next}"));
            }
            return Ok(exit);
        }
        Command::Ingest { job, source, file, format, .. } => {
            let job = source.map_or_else(|| job.clone(), |source| format!("{job}/{source}"));
            ingest::run(client, &job, &file, format, json).await?
        }
        Command::Jobs => jobs::print_list(&client.jobs().await?, json)?,
        Command::Nodes => nodes::print_list(&client.nodes().await?, json)?,
        Command::Status { job } => status::run(client, &job, json).await?,
        Command::Submit { file, reset, keep, drop_output, from_savepoint, wait } => {
            let overrides = Overrides::from_lists([reset, keep, drop_output]);
            let job = job_file::submit(client, &file, overrides, from_savepoint.as_deref()).await?;
            if !json || !wait {
                jobs::print_change(&job, json)?;
            }
            if wait {
                history::wait_for_backfill(client, job, json).await?;
            }
        }
        Command::Export { job, state, format, output } => {
            // Its draft is removed as it is dropped, which the signal's default action would not do.
            tokio::select! {
                Ok(()) = tokio::signal::ctrl_c() => return Err(Failure::new("the export was interrupted")),
                outcome = history::export(client, (&job, &state), format, &output) => outcome?,
            }
        }
        Command::Savepoint { job, url } => {
            client.savepoint(&job, &url).await?;
            jobs::print_savepoint(&url, json)?;
        }
        Command::Cancel { job } => jobs::print_change(&client.cancel(&job).await?, json)?,
        Command::Delete { job } => {
            client.delete(&job).await?;
            jobs::print_deleted(&job, json)?;
        }
        Command::Rejects { job } => jobs::print_rejects(&client.rejects(&job).await?, json)?,
    }
    Ok(Exit::Success)
}

async fn view(
    client: &QueryableStateClient,
    source: Source,
    FieldFlags { fields }: FieldFlags,
    windows: WindowFlags,
) -> Result<View, Failure> {
    let state = client.state(&source.job, &source.state);
    let state = source.after.map(|position| state.after(position)).unwrap_or(state);
    let state = if source.stale { state.stale() } else { state };
    let subject = Subject { client, job: &source.job, name: &source.state, state };
    subject.view(windows.into_read()?, &fields).await
}
