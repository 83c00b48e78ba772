//! `SCAN`, `KEYS` and `DBSIZE`: the scans of the states that a pattern can match, one after another, which
//! gives Redis keys in bytewise order.

use futures_util::future::join_all;
use qstate_proto::wire::{Page, Scan};

use super::Context;
use crate::api::Role;
use crate::api::resp::cursors::ScanPosition;
use crate::api::resp::fault::{Fault, Outcome};
use crate::api::resp::frame::{is, number};
use crate::api::resp::glob::Glob;
use crate::api::resp::keyspace;
use crate::api::resp::session::Session;
use crate::node::Node;
use crate::query::{self, MAX_ENTRIES, Target};

/// How many keys a page looks at. Redis's 10 would spend most of a scan on starting its pages.
const DEFAULT_COUNT: usize = 100;
/// `KEYS` is refused if it would have to look at more.
const MAX_KEYS: usize = 100_000;
const MAX_COUNTED_KEYS: u64 = 1_000_000;
/// A page ends once its keys come to this.
const MAX_PAGE_BYTES: usize = 8 << 20;

pub async fn scan(context: Context<'_, '_>) -> Outcome {
    let Context { session, arguments: mut options, reply, .. } = context;
    let syntax = || Fault::syntax("SCAN cursor [MATCH pattern] [COUNT count] [TYPE string | hash]");
    let cursor: u64 = options.next().and_then(number).ok_or_else(syntax)?;
    let (mut pattern, mut kind, mut count) = (&b"*"[..], None, DEFAULT_COUNT);
    while let Some(option) = options.next() {
        let value = options.next().ok_or_else(syntax)?;
        if is(option, "match") {
            pattern = value;
        } else if is(option, "count") {
            count = number(value).filter(|count| *count > 0).ok_or_else(syntax)?;
        } else if is(option, "type") {
            let known = ["string", "hash"].into_iter().find(|kind| is(value, kind));
            kind = known.or(Some("none"));
        } else {
            return Err(syntax());
        }
    }
    let cursors = &session.shared.cursors;
    let from =
        if cursor == 0 { Some(ScanPosition::default()) } else { cursors.lock().position(cursor) };
    let from = from.ok_or_else(Fault::unknown_cursor)?;
    let (keys, next) = walk(session, pattern, kind, from, count.min(MAX_ENTRIES as usize)).await?;
    reply.array(2);
    reply.string(next.map_or(0, |place| cursors.lock().add(place, cursor)).to_string());
    reply.strings(keys.iter());
    Ok(())
}

pub async fn keys(Context { session, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    let (pattern, start) = (arguments.at(0), ScanPosition::default());
    let (keys, None) = walk(session, pattern, None, start, MAX_KEYS).await? else {
        let message = format!("KEYS looks at no more than {MAX_KEYS} keys, or 8MiB; use SCAN");
        return Err(Fault::too_large(message));
    };
    reply.strings(keys.iter());
    Ok(())
}

#[derive(Default)]
pub struct KeyCount {
    pub all: u64,
    /// Those of states with a `ttl`.
    pub expiring: u64,
}

/// How many keys a whole `SCAN` would give. Past [`MAX_COUNTED_KEYS`] it is an estimate.
pub async fn count_keys(session: &Session) -> Outcome<KeyCount> {
    let _in_flight = session.gate.admit(Role::Read)?;
    let estimate = estimate_keys(&session.node).await;
    if let Some(estimate) = estimate.filter(|estimate| estimate.all > MAX_COUNTED_KEYS) {
        return Ok(estimate);
    }
    let mut count = KeyCount::default();
    for (_, target) in states(&session.node, "", "")? {
        let mut scan = Scan { limit: Some(MAX_ENTRIES), ..Scan::default() };
        loop {
            let page = target.scan(&scan, &keyspace::outline(&target)).await?;
            count.all += page.entries.len() as u64;
            count.expiring += target.plan().ttl.map_or(0, |_| page.entries.len() as u64);
            scan.cursor = page.next;
            if scan.cursor.is_none() {
                break;
            }
        }
    }
    Ok(count)
}

/// It reads no keys, and takes a job's states to be of one size. `None` while some job's figures are
/// not known.
pub async fn estimate_keys(node: &Node) -> Option<KeyCount> {
    let (jobs, mut count) = (node.jobs(), KeyCount::default());
    let stats = join_all(Vec::from_iter(jobs.iter().map(|job| query::job_stats(node, job)))).await;
    for (job, stats) in jobs.iter().zip(stats) {
        let stats = stats.ok().filter(|stats| stats.figures_unknown.is_none())?;
        let (keys, states) =
            (stats.partitions.iter().map(|it| it.keys).sum::<u64>(), Target::all(job).ok()?);
        let expiring = states.iter().filter(|state| state.plan().ttl.is_some()).count();
        count.all += keys;
        count.expiring += keys * expiring as u64 / states.len().max(1) as u64;
    }
    Some(count)
}

/// Looks at up to `count` keys. Returns those that match and are of the `kind`, if one is given,
/// and where to go on unless that was all.
async fn walk(
    session: &Session,
    pattern: &[u8],
    kind: Option<&'static str>,
    mut from: ScanPosition,
    mut count: usize,
) -> Outcome<(Vec<String>, Option<ScanPosition>)> {
    let _in_flight = session.gate.admit(Role::Read)?;
    let glob = Glob::new(pattern)?;
    let (mut keys, mut bytes) = (Vec::new(), 0);
    for (state, target) in states(&session.node, glob.prefix(), &from.state)? {
        let glob = match str::from_utf8(pattern).ok().and_then(keyspace::split) {
            Some((prefix, key)) if prefix == state => {
                Glob::new([prefix, &target.stored_form(key)].concat().as_bytes())?
            }
            _ => glob.clone(),
        };
        let mut scan = Scan {
            prefix: glob.prefix().strip_prefix(&state).unwrap_or_default().to_owned(),
            cursor: from.cursor.take().filter(|_| from.state == state),
            ..Scan::default()
        };
        loop {
            if count == 0 || bytes >= MAX_PAGE_BYTES {
                return Ok((keys, Some(ScanPosition { state, cursor: scan.cursor })));
            }
            scan.limit = Some(count.min(MAX_ENTRIES as usize) as u32);
            let mut page = target.scan(&scan, &keyspace::outline(&target)).await?;
            count -= page.entries.len();
            scan.cursor = page.next.take();
            let (state, glob) = (state.clone(), glob.clone());
            let select = move || Ok(matching_keys(page, &state, &glob, kind));
            let passed = crate::exec::blocking(select).await?;
            bytes += passed.iter().map(String::len).sum::<usize>();
            keys.extend(passed);
            if scan.cursor.is_none() {
                break;
            }
        }
    }
    Ok((keys, None))
}

/// The Redis keys of those entries that match.
fn matching_keys(page: Page, state: &str, glob: &Glob, kind: Option<&str>) -> Vec<String> {
    let passing = page.entries.into_iter().filter_map(|(key, entry)| {
        let is_of_kind = kind.is_none_or(|kind| kind == keyspace::kind_of(&entry));
        Some([state, &key].concat()).filter(|key| is_of_kind && glob.matches(key.as_bytes()))
    });
    passing.collect()
}

/// The states that can have keys that start with `prefix`, in order from the state `from`, each with
/// its `JOB:STATE:`. A prefix that spells out a state must name one that exists.
fn states(node: &Node, prefix: &str, from: &str) -> Outcome<Vec<(String, Target)>> {
    let mut states = Vec::new();
    if let Some((state, _)) = keyspace::split(prefix) {
        states.push((state.to_owned(), keyspace::resolve(node, state)?));
    } else {
        for job in node.jobs() {
            let name = format!("{}:", job.name);
            if name.starts_with(prefix) || prefix.starts_with(&name) {
                let named = |target: Target| (format!("{name}{}:", target.plan().name), target);
                states.extend(Target::all(&job)?.into_iter().map(named));
            }
        }
        states.retain(|(state, _)| state.starts_with(prefix));
    }
    states.retain(|(state, _)| **state >= *from);
    states.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(states)
}
