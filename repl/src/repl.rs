//! `qstate JOB`: ask for keys, one a line.

mod complete;
mod flags;
mod input;
mod line;

use std::time::Instant;

use qstate_client::{JobReport, QueryableStateClient, State, StateReport};
use serde_json::json;

use self::flags::Flagged;
use self::input::Input;
use self::line::{HELP, Line};
use crate::answer::{Json, Subject, View};
use crate::args::Options;
use crate::elements::{self, ElementFlags};
use crate::jobs::{queryable_states, state_names};
use crate::outcome::{Exit, Failure, interruptible};
use crate::output::{escape, note, print, to_json};
use crate::read::{Range, Read};
use crate::scan::{self, ScanFlags};
use crate::{gather, get, watch};

/// How many windows a bare key shows: few enough to leave the screen readable.
const NEWEST_WINDOWS: u32 = 10;
/// And how many keys a page has, for the same reason.
const PAGE_KEYS: u32 = 20;

/// A mistake or a failed query ends nothing. With piped input, it shows in the exit status.
pub async fn run(
    client: &QueryableStateClient,
    job: &str,
    options: &Options,
) -> Result<Exit, Failure> {
    let mut session = Session::open(client, job, options).await?;
    let mut input = Input::open()?;
    let mut worst = Exit::Success;
    while let Some(text) = input.next_line(&session.known_states)? {
        let outcome = match text.and_then(|text| Line::parse(&text)) {
            Ok(Line::Quit) => break,
            Ok(line) if input.is_terminal() => interruptible(session.obey(line)).await,
            Ok(line) => session.obey(line).await,
            Err(mistake) => Err(mistake),
        };
        if outcome == Err(Failure::StdoutClosed) {
            break;
        }
        worst = worst.max(outcome.unwrap_or_else(Failure::report));
    }
    Ok(if input.is_terminal() { Exit::Success } else { worst })
}

struct Session<'a> {
    client: &'a QueryableStateClient,
    options: &'a Options,
    /// As the user gave it: a name goes on working if the job is deleted and submitted again.
    job: &'a str,
    state_name: String,
    state: State<Json>,
    is_windowed: bool,
    /// As of the last time that the job's status was read.
    known_states: Vec<String>,
    /// What `.next` shows.
    next_page: Option<(View, Paged)>,
}

#[derive(Clone)]
enum Paged {
    Keys(ScanFlags),
    Elements(ElementFlags),
}

impl<'a> Session<'a> {
    async fn open(
        client: &'a QueryableStateClient,
        job: &'a str,
        options: &'a Options,
    ) -> Result<Self, Failure> {
        let report = client.status(job).await?;
        let is_table = |name: &str| {
            report.graph.iter().flat_map(|it| &it.sources).any(|it| it.table && it.name == name)
        };
        let Some(first) = queryable_states(&report).min_by_key(|it| is_table(&it.name)) else {
            return Err(Failure::new(format!("job '{}' has no state to query", report.name)));
        };
        announce(&report, &first.name);
        Ok(Self {
            client,
            options,
            job,
            state_name: first.name.clone(),
            state: client.state(job, &first.name),
            is_windowed: first.window.is_some(),
            known_states: names_of_states(&report),
            next_page: None,
        })
    }

    async fn obey(&mut self, line: Line) -> Result<Exit, Failure> {
        match line {
            Line::Get(key, read) => {
                return self.query(&key, &self.view(read, &[], Some(NEWEST_WINDOWS)).await?).await;
            }
            Line::Flagged(command) => return self.read_many(*command).await,
            Line::Next => {
                let unasked = || Failure::new("there is no next page; .scan starts a scan");
                let (view, flags) = self.next_page.clone().ok_or_else(unasked)?;
                return self.show_page(view, flags).await;
            }
            Line::Where(key) => self.locate(&key).await?,
            Line::Delete { key, purges } => {
                get::delete(&self.state, &key, purges, self.options.json).await?
            }
            Line::Use(state) => self.switch_to(state).await?,
            Line::States => self.list_states().await?,
            Line::Help => print(HELP)?,
            Line::Blank | Line::Quit => {}
        }
        Ok(Exit::Success)
    }

    /// `newest` is how many windows of each key to show, unless `read` says otherwise.
    async fn view(
        &self,
        read: Read,
        fields: &[String],
        newest: Option<u32>,
    ) -> Result<View, Failure> {
        let read = match read {
            Read::Plain if self.is_windowed && newest.is_some() => {
                Read::Windows(Range { newest, ..Range::default() })
            }
            read => read,
        };
        let (client, job, name) = (self.client, self.job, &self.state_name);
        Subject { client, job, name, state: self.state.clone() }.view(read, fields).await
    }

    async fn read_many(&mut self, command: Flagged) -> Result<Exit, Failure> {
        let json = self.options.json;
        match command {
            Flagged::Scan { mut scan, fields, windows } => {
                scan.limit = scan.limit.or((!scan.all).then_some(PAGE_KEYS));
                self.next_page = None;
                let newest = (!scan.all).then_some(1);
                let view = self.view(windows.into_read()?, &fields.fields, newest).await?;
                return self.show_page(view, Paged::Keys(scan)).await;
            }
            Flagged::Elements { mut elements, windows } => {
                elements.limit = elements.limit.or((!elements.all).then_some(PAGE_KEYS));
                self.next_page = None;
                let view = self.view(windows.into_read()?, &[], None).await?;
                return self.show_page(view, Paged::Elements(elements)).await;
            }
            Flagged::Fields { key, fields, windows } => {
                let view = self.view(windows.into_read()?, &fields, Some(NEWEST_WINDOWS)).await?;
                return self.query(&key, &view).await;
            }
            Flagged::Read { reads, windows } => {
                return gather::read(self.client, self.job, reads, windows, json).await;
            }
            Flagged::Top { top, fields, windows } => {
                let view = self.view(windows.into_read()?, &fields.fields, None).await?;
                scan::top(&view, top, json).await?
            }
            Flagged::Watch { watched, fields, windows } => {
                let view = self.view(windows.into_read()?, &fields.fields, Some(1)).await?;
                watch::run(&view, watched, json).await?
            }
        }
        Ok(Exit::Success)
    }

    async fn show_page(&mut self, view: View, mut paged: Paged) -> Result<Exit, Failure> {
        let (json, mut exit) = (self.options.json, Exit::Success);
        let (what, cursor) = match &mut paged {
            Paged::Keys(flags) => {
                flags.cursor = scan::scan(&view, flags.clone(), json).await?;
                ("keys", &flags.cursor)
            }
            Paged::Elements(flags) => {
                (exit, flags.cursor) = elements::run(&view, flags.clone(), json).await?;
                ("elements", &flags.cursor)
            }
        };
        let has_more = cursor.is_some();
        if has_more {
            note(format_args!("[info] There are more {what}: .next shows them"));
        }
        self.next_page = has_more.then_some((view, paged));
        Ok(exit)
    }

    async fn query(&self, key: &str, view: &View) -> Result<Exit, Failure> {
        let lookups_before = self.lookups();
        // The time covers the lookup and the read, and not the printing between them.
        let start = Instant::now();
        let stored_key = self.state.locate(key).await?.key;
        let locating = start.elapsed();
        note(format_args!("[info] Querying key '{}'", escape(&stored_key)));
        let start = Instant::now();
        let answer = view.state.entry(key).await?.map(|entry| view.answer(entry));
        let ms = (locating + start.elapsed()).as_secs_f64() * 1e3;
        view.note_job_status();

        if self.options.debug {
            note(format_args!("[debug] Location {}", self.provenance(lookups_before)));
        }
        match &answer {
            answer if self.options.json => print(to_json(answer))?,
            Some(answer) => {
                let gap = if answer.is_table() { '\n' } else { ' ' };
                answer.note_extent();
                print(format_args!("{}{gap}(query took {ms:.1} ms)", answer.text()))?
            }
            None => note(format_args!("unknown key (query took {ms:.1} ms)")),
        }
        Ok(if answer.is_some() { Exit::Success } else { Exit::UnknownKey })
    }

    async fn locate(&self, key: &str) -> Result<(), Failure> {
        let lookups_before = self.lookups();
        let location = self.state.locate(key).await?;
        if self.options.json {
            return print(to_json(&location));
        }
        let standbys = match &location.standbys[..] {
            [] => String::new(),
            [one] => format!(", with a standby on {}", escape(one)),
            several => format!(", with standbys on {}", escape(&several.join(", "))),
        };
        print(format_args!(
            "Key '{}' is in partition {} of {}, on {}{standbys}; location {}",
            escape(&location.key),
            location.partition,
            location.partitions,
            escape(&location.owner),
            self.provenance(lookups_before),
        ))
    }

    fn lookups(&self) -> u64 {
        self.client.stats().location_lookups
    }

    fn provenance(&self, lookups_before: u64) -> String {
        let lookups = self.lookups();
        let how = if lookups == lookups_before { "cached" } else { "looked up" };
        format!("{how} (lookups so far: {lookups})")
    }

    async fn report(&mut self) -> Result<JobReport, Failure> {
        let report = self.client.status(self.job).await?;
        self.known_states = names_of_states(&report);
        Ok(report)
    }

    async fn switch_to(&mut self, state: String) -> Result<(), Failure> {
        let job = self.report().await?;
        let Some(found) = queryable_states(&job).find(|known| known.name == state) else {
            let (name, known) = (&job.name, state_names(&job));
            return Err(Failure::new(format!(
                "job '{name}' has no state '{state}'; it has {known}"
            )));
        };
        announce(&job, &state);
        self.state = self.client.state(self.job, &state);
        self.is_windowed = found.window.is_some();
        self.state_name = state;
        self.next_page = None;
        Ok(())
    }

    async fn list_states(&mut self) -> Result<(), Failure> {
        let job = self.report().await?;
        let states: Vec<&StateReport> = queryable_states(&job).collect();
        if self.options.json {
            return print(to_json(&json!({ "states": states })));
        }
        states.iter().try_for_each(|state| {
            let marker = if state.name == self.state_name { '*' } else { ' ' };
            let line = match &state.window {
                Some(kind) => format!("{marker} {} ({kind} windows)", state.name),
                None => format!("{marker} {}", state.name),
            };
            print(escape(&line))
        })
    }
}

fn names_of_states(job: &JobReport) -> Vec<String> {
    queryable_states(job).map(|state| state.name.clone()).collect()
}

fn announce(job: &JobReport, state: &str) {
    let (name, state) = (escape(&job.name), escape(state));
    note(format_args!("[info] Querying job '{name}' ({}), state '{state}'", job.id));
}
