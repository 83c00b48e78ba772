//! `qstate watch`, which the REPL has too.

use clap::Args;
use futures_util::TryStreamExt;
use qstate_client::Change;
use serde_json::json;

use crate::answer::{PARTIAL, View};
use crate::outcome::Failure;
use crate::output::{escape, note, print, stdout_closed, to_json};
use crate::read::PartFlags;
use crate::table::Table;

#[derive(Debug, PartialEq, Args)]
#[group(required = true, multiple = false)]
pub struct Watched {
    /// The key to follow; put -- before one that starts with a dash
    #[arg(allow_negative_numbers = true)]
    pub key: Option<String>,

    /// Follow every key that starts with this; "" is all of them
    #[arg(long, env = "QSTATE_PREFIX", value_name = "TEXT", allow_negative_numbers = true)]
    pub prefix: Option<String>,

    /// Follow a key of several parts: each of them, in order
    #[arg(long = "key", env = "QSTATE_KEY", value_name = "PART", allow_negative_numbers = true)]
    pub parts: Vec<String>,
}

/// Goes on until it fails or is dropped.
pub async fn run(view: &View, watched: Watched, json: bool) -> Result<(), Failure> {
    // A quiet key would otherwise keep `qstate watch | head` waiting for its next change.
    tokio::select! {
        outcome = follow(view, watched, json) => outcome,
        () = stdout_closed() => Err(Failure::StdoutClosed),
    }
}

async fn follow(view: &View, watched: Watched, json: bool) -> Result<(), Failure> {
    let mut watch = match watched.key.or(PartFlags { parts: watched.parts }.key()) {
        Some(key) => view.state.watch(key).await?,
        None => view.state.watch_prefix(watched.prefix.unwrap_or_default()).await?,
    };
    let (mut has_more, mut is_partial) = (false, false);
    while let Some(change) = watch.try_next().await? {
        match change {
            Change::Entry(entry) if json => print(to_json(&view.answer(entry)))?,
            Change::Entry(entry) => {
                let (mut rows, answer) = (Table::default(), view.answer(entry));
                answer.add_to(&mut rows);
                print(rows)?;
                // Each is said once, and not with every change.
                if answer.has_more() && !std::mem::replace(&mut has_more, true) {
                    answer.note_extent();
                }
                if answer.is_partial() && !std::mem::replace(&mut is_partial, true) {
                    note(PARTIAL);
                }
            }
            Change::Removed { key, reason, .. } if json => {
                print(to_json(&json!({ "key": key, "removed": reason })))?
            }
            Change::Removed { key, reason, .. } => {
                print(format_args!("{}  ({reason})", escape(&key)))?
            }
            Change::Live => note("[info] Up to date, and watching for changes"),
            Change::JobStatus(Some(_)) => view.note_job_status(),
            Change::JobStatus(None) => note("[info] The job is running again"),
            Change::Interrupted(cause) => {
                note(escape(&format!("warning: the watch was cut off, and will resume: {cause}")))
            }
            _ => {}
        }
    }
    Ok(())
}
