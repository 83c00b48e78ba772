//! `qstate read`, which the REPL has too, and `qstate ingest --read`: one key of each of several states.

use std::collections::BTreeMap;
use std::io::{self, Read as _};
use std::path::Path;

use clap::Args;
use qstate_client::{Content, Entry, Error, IngestReport, QueryableStateClient};
use serde::Serialize;
use serde_json::{Value, json};

use crate::answer::{Answer, Json, Subject, View};
use crate::ingest::note_rejects;
use crate::outcome::{Exit, Failure};
use crate::output::{escape, note, print, to_json};
use crate::read::{Read, WindowFlags};

/// More than the client sends with reads, so that it is the one to refuse.
const MAX_EVENT_BYTES: u64 = 1 << 20;

type Found = Result<Option<Entry<Content<Json>>>, Error>;

#[derive(Debug, PartialEq, Args)]
pub struct StateKeys {
    /// A state, and the key to read in it. The window flags are for the states that have windows
    #[arg(required = true, value_name = "STATE=KEY", value_parser = parse_pair)]
    pairs: Vec<(String, String)>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (state, key) = text.split_once('=').ok_or("write a state and a key, such as byCard=c1")?;
    Ok((state.to_owned(), key.to_owned()))
}

/// It serializes to the shape of the HTTP API.
#[derive(Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Entry(Option<Answer<'a>>),
    Failed { error: Value },
}

pub async fn read(
    client: &QueryableStateClient,
    job: &str,
    reads: StateKeys,
    windows: WindowFlags,
    json: bool,
) -> Result<Exit, Failure> {
    let (states, keys): (Vec<_>, Vec<_>) = reads.pairs.into_iter().unzip();
    let views = views(client, job, &states, windows).await?;
    let reads =
        Vec::from_iter(views.iter().zip(&keys).map(|(view, key)| (&view.state, key.as_str())));
    let (shown, exit) = show(&states, &views, client.get_all(&reads).await, json)?;
    if json {
        print(to_json(&BTreeMap::from([("results", shown)])))?;
    }
    Ok(exit)
}

pub async fn ingest_and_read(
    client: &QueryableStateClient,
    (job, source): (&str, Option<&str>),
    file: &Path,
    states: Vec<String>,
    windows: WindowFlags,
    json: bool,
) -> Result<Exit, Failure> {
    #[derive(Serialize)]
    struct Posted<'a> {
        #[serde(flatten)]
        report: &'a IngestReport,
        entries: BTreeMap<&'a String, Shown<'a>>,
    }

    let event = read_event(file)
        .map_err(|cause| Failure::new(format!("cannot read {}: {cause}", file.display())))?;
    let views = views(client, job, &states, windows).await?;
    let read = Vec::from_iter(views.iter().map(|it| &it.state));
    let scored = match source {
        Some(source) => client.ingest_to_source_and_read(source, event, &read).await?,
        None => client.ingest_and_read(event, &read).await?,
    };
    note_rejects(&scored.report);
    if scored.report.rejected > 0 {
        return Err(Failure::new("the event was rejected"));
    }
    let (shown, exit) = show(&states, &views, scored.entries, json)?;
    if json {
        print(to_json(&Posted {
            report: &scored.report,
            entries: states.iter().zip(shown).collect(),
        }))?;
    }
    Ok(exit)
}

fn read_event(file: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn io::Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(std::fs::File::open(file)?)
    };
    let mut event = Vec::new();
    input.take(MAX_EVENT_BYTES).read_to_end(&mut event).map(|_| event)
}

async fn views(
    client: &QueryableStateClient,
    job: &str,
    states: &[String],
    windows: WindowFlags,
) -> Result<Vec<View>, Failure> {
    let read = windows.into_read()?;
    let known = if read == Read::Plain { Vec::new() } else { client.status(job).await?.states };
    let mut views = Vec::new();
    for name in states {
        let has_windows = known.iter().any(|it| it.name == *name && it.window.is_some());
        let subject = Subject { client, job, name, state: client.state(job, name) };
        views.push(subject.view(if has_windows { read.clone() } else { Read::Plain }, &[]).await?);
    }
    Ok(views)
}

/// Prints each result under its state's name, unless it is for the caller to print them as JSON.
fn show<'v>(
    states: &[String],
    views: &'v [View],
    found: Vec<Found>,
    json: bool,
) -> Result<(Vec<Shown<'v>>, Exit), Failure> {
    let (mut shown, mut exit) = (Vec::new(), Exit::Success);
    for ((state, view), found) in states.iter().zip(views).zip(found) {
        let (state, found) = (escape(state), found.map(|entry| entry.map(|it| view.answer(it))));
        match &found {
            Ok(Some(_)) if json => {}
            Ok(Some(answer)) => {
                let gap = if answer.is_table() { '\n' } else { ' ' };
                print(format_args!("{state}:{gap}{}", answer.text()))?;
                answer.note_extent();
            }
            Ok(None) => {
                note(format_args!("{state}: unknown key"));
                exit = exit.max(Exit::UnknownKey);
            }
            Err(error) => exit = Failure::new(format!("{state}: {error}")).report(),
        }
        let failed = |error: Error| Shown::Failed {
            error: json!({ "code": error.code(), "message": error.to_string() }),
        };
        shown.push(found.map_or_else(failed, Shown::Entry));
    }
    views.first().inspect(|view| view.note_job_status());
    Ok((shown, exit))
}
