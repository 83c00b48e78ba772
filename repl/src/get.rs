//! `qstate get` and `qstate delete-key`

use qstate_client::State;
use serde_json::json;

use crate::answer::{Json, View};
use crate::outcome::{Exit, Failure};
use crate::output::{escape, note, print, to_json};
use crate::table::Table;

pub async fn run(view: &View, keys: &[String], json: bool) -> Result<Exit, Failure> {
    let mut exit = Exit::Success;
    // Single values share a table, and an answer that is a table itself comes under its key.
    let mut values = Table::default();
    let mut has_tables = false;
    let entries = match keys {
        [key] => vec![view.state.entry(key).await?],
        _ => view.state.entries(keys).await?,
    };
    view.note_job_status();
    for (key, entry) in keys.iter().zip(entries) {
        let answer = entry.map(|entry| view.answer(entry));
        if answer.is_none() {
            note(format_args!("unknown key '{}'", escape(key)));
            exit = Exit::UnknownKey;
        }
        match &answer {
            answer if json => print(to_json(answer))?,
            Some(answer) if keys.len() == 1 => print(answer.text())?,
            Some(answer) if answer.is_table() => {
                let gap = if has_tables { "\n" } else { "" };
                print(format_args!("{gap}{}\n{}", escape(key), answer.text()))?;
                has_tables = true;
            }
            Some(answer) => values.row([key, &answer.text()]),
            None => values.row([key, &"(unknown key)"]),
        }
        if let Some(answer) = answer.filter(|_| !json) {
            answer.note_extent();
        }
    }
    if !json && !has_tables && keys.len() > 1 {
        print(values)?;
    }
    Ok(exit)
}

pub async fn delete(
    state: &State<Json>,
    key: &str,
    purges: bool,
    json: bool,
) -> Result<(), Failure> {
    // A slip in a request to be forgotten must not look like success.
    let is_unknown = matches!(state.any_shape::<Json>().get(key).await, Ok(None));
    let done = match purges {
        true => state.purge(key).await.map(|()| "purged")?,
        false => state.delete(key).await.map(|()| "deleted")?,
    };
    print(if json {
        to_json(&json!({ done: key }))
    } else {
        format!(
            "Key '{}' is {done}{}",
            escape(key),
            if is_unknown { ", but it had no value" } else { "" }
        )
    })
}
