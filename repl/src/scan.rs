//! `qstate scan` and `qstate top`, which the REPL has too.

use clap::builder::FalseyValueParser;
use clap::{Args, ValueEnum};
use futures_util::TryStreamExt;
use qstate_client::{Content, JobStatus, Page, Position, Scan, Timestamp, Top};
use serde::Serialize;

use crate::answer::{Answer, Json, PARTIAL, View};
use crate::outcome::Failure;
use crate::output::{note, print, to_json};
use crate::read::{PartFlags, parse_count};

/// The size of a page when all are printed: few round trips, and little held in memory.
const BULK_PAGE: u32 = 1000;
const MORE_WINDOWS: &str = "[info] Older windows are left out; --windows and --to reach them";
const NO_KEYS: &str = "[info] No key matches";

#[derive(Debug, Clone, PartialEq, Args)]
pub struct ScanFlags {
    /// Only keys that start with this
    #[arg(long, env = "QSTATE_PREFIX", value_name = "TEXT", allow_negative_numbers = true)]
    #[arg(conflicts_with = "parts")]
    pub prefix: Option<String>,

    #[command(flatten)]
    pub parts: PartFlags,

    /// Only this key and those after it
    #[arg(long, env = "QSTATE_FROM_KEY", value_name = "KEY", allow_negative_numbers = true)]
    pub from_key: Option<String>,

    /// Only keys before this one
    #[arg(long, env = "QSTATE_TO_KEY", value_name = "KEY", allow_negative_numbers = true)]
    pub to_key: Option<String>,

    /// How many keys a page has at most [default: 100]
    #[arg(long, env = "QSTATE_LIMIT", value_name = "N", value_parser = parse_count)]
    pub limit: Option<u32>,

    /// Go on after the page that gave this cursor
    #[arg(long, env = "QSTATE_CURSOR", allow_hyphen_values = true)]
    pub cursor: Option<String>,

    /// Print every page, and every window of each key; with --json, an entry a line
    #[arg(long, env = "QSTATE_ALL", value_parser = FalseyValueParser::new())]
    pub all: bool,
}

#[derive(Debug, PartialEq, Args)]
pub struct TopFlags {
    /// How many keys to show
    #[arg(short, long, env = "QSTATE_N", default_value = "10", value_parser = parse_count)]
    pub n: u32,

    /// The field to rank by, if values are objects
    #[arg(long, env = "QSTATE_BY", value_name = "FIELD")]
    pub by: Option<String>,

    /// Which values come first
    #[arg(long, env = "QSTATE_ORDER", default_value = "desc")]
    pub order: Order,

    /// Rank only keys that start with this
    #[arg(long, env = "QSTATE_PREFIX", value_name = "TEXT", allow_negative_numbers = true)]
    #[arg(conflicts_with = "parts")]
    pub prefix: Option<String>,

    #[command(flatten)]
    pub parts: PartFlags,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Order {
    Desc,
    Asc,
}

/// Prints one page or all, and returns the cursor of the next.
pub async fn scan(view: &View, flags: ScanFlags, json: bool) -> Result<Option<String>, Failure> {
    let ScanFlags { prefix, parts, from_key, to_key, limit, cursor, all } = flags;
    let prefix = prefix.or(parts.prefix());
    let scan = Scan::all().prefix(prefix.unwrap_or_default()).from(from_key.unwrap_or_default());
    let scan = to_key.into_iter().fold(scan, Scan::to);
    let scan = limit.or(all.then_some(BULK_PAGE)).into_iter().fold(scan, Scan::limit);
    let scan = cursor.into_iter().fold(scan, Scan::cursor);
    if all {
        return print_all(view, scan, limit.unwrap_or(BULK_PAGE), json).await.map(|()| None);
    }
    let page = view.state.scan(scan).await?;
    let next = page.next.clone();
    Listing { next: Some(next.clone()), ..Listing::new(view, page) }.print(view, json)?;
    Ok(next)
}

/// A table is printed `height` rows at a time.
async fn print_all(view: &View, scan: Scan, height: u32, json: bool) -> Result<(), Failure> {
    let mut entries = view.state.scan_all(scan);
    let (mut table, mut rows) = (None, 0);
    let (mut has_more, mut is_partial) = (false, false);
    let outcome = loop {
        let answer = match entries.try_next().await {
            Ok(Some(entry)) => view.answer(entry).without_freshness(),
            end => break end.map(drop),
        };
        (has_more, is_partial) = (has_more || answer.has_more(), is_partial || answer.is_partial());
        let table = table.get_or_insert_with(|| answer.keyed_table());
        if json {
            print(to_json(&answer))?;
            continue;
        }
        answer.add_to(table);
        rows += answer.height();
        if rows >= height as usize {
            print(std::mem::take(table))?;
            rows = 0;
        }
    };
    match table {
        Some(table) if rows > 0 => print(table)?,
        None if !json && outcome.is_ok() => note(NO_KEYS),
        _ => {}
    }
    note_gaps(has_more, is_partial);
    view.note_job_status();
    Ok(outcome?)
}

fn note_gaps(has_more_windows: bool, is_partial: bool) {
    if has_more_windows {
        note(MORE_WINDOWS);
    }
    if is_partial {
        note(PARTIAL);
    }
}

pub async fn top(view: &View, flags: TopFlags, json: bool) -> Result<(), Failure> {
    let top = match flags.order {
        Order::Desc => Top::greatest(flags.n),
        Order::Asc => Top::least(flags.n),
    };
    let top = flags
        .by
        .into_iter()
        .fold(top.prefix(flags.prefix.or(flags.parts.prefix()).unwrap_or_default()), Top::by);
    Listing::new(view, view.state.top(top).await?).print(view, json)
}

/// It serializes to the shape of the HTTP API.
#[derive(Serialize)]
struct Listing<'a> {
    entries: Vec<Answer<'a>>,
    /// Only a scan has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Option<String>>,
    position: Option<Position>,
    watermark: Option<Timestamp>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stale: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    job_status: Option<JobStatus>,
}

impl<'a> Listing<'a> {
    fn new(view: &'a View, page: Page<Content<Json>>) -> Self {
        let Page { entries, position, watermark, is_partial: partial, job_status, .. } = page;
        let stale = entries.iter().any(|entry| entry.stale);
        let entries = entries.into_iter().map(|entry| view.answer(entry).without_freshness());
        let entries = entries.collect();
        Self { entries, next: None, position, watermark, stale, partial, job_status }
    }

    fn print(&self, view: &View, json: bool) -> Result<(), Failure> {
        view.note_job_status();
        if json {
            return print(to_json(self));
        }
        if let Some(first) = self.entries.first() {
            let mut table = first.keyed_table();
            self.entries.iter().for_each(|entry| entry.add_to(&mut table));
            print(table)?;
        } else {
            note(NO_KEYS);
        }
        note_gaps(self.entries.iter().any(Answer::has_more), self.partial);
        Ok(())
    }
}
