//! `qstate get`

use qstate_client::State;
use serde_json::value::RawValue;

use crate::outcome::{Exit, Failure};
use crate::output::{escape, note, print, to_json};
use crate::table::Table;

/// Values stay the text that the server sent, so no number loses a digit on the way.
pub type AnyState = State<Box<RawValue>>;

pub async fn run(state: &AnyState, keys: &[String], json: bool) -> Result<Exit, Failure> {
    let mut exit = Exit::Success;
    let mut table = Table::without_headings();
    for key in keys {
        let entry = state.entry(key).await?;
        if entry.is_none() {
            note(format_args!("unknown key '{}'", escape(key)));
            exit = Exit::UnknownKey;
        }
        match entry {
            entry if json => print(to_json(&entry))?,
            Some(entry) if keys.len() == 1 => print(to_json(&entry.value))?,
            Some(entry) => table.row([key, &to_json(&entry.value)]),
            None => table.row([key, &"(unknown key)"]),
        }
    }
    if !json && keys.len() > 1 {
        print(table)?;
    }
    Ok(exit)
}
