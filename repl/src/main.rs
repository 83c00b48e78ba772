//! The `qstate` command and REPL.

mod answer;
mod args;
mod get;
mod ingest;
mod job_file;
mod jobs;
mod outcome;
mod output;
mod read;
mod repl;
mod table;

use std::process::ExitCode;

use qstate_client::QueryableStateClient;

use crate::args::{Command, Options};
use crate::outcome::{Exit, Failure};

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
    let builder = QueryableStateClient::builder(&options.server).timeout(options.timeout);
    let client = &builder.connect().await.map_err(Failure::no_server)?;
    let json = options.json;
    match command {
        Command::Repl { job } => return repl::run(client, &job, options).await,
        Command::Get { job, state, keys, windows } => {
            return get::run(&client.state(&job, &state), &keys, &windows.into_read()?, json).await;
        }
        Command::Ingest { job, file } => ingest::run(client, &job, &file, json).await?,
        Command::Jobs => jobs::print_list(&client.jobs().await?, json)?,
        Command::Status { job } => jobs::print_status(&client.status(&job).await?, json)?,
        Command::Submit { file } => {
            jobs::print_change(&job_file::submit(client, &file).await?, json)?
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
