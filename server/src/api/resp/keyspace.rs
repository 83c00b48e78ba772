//! Turns Redis keys into reads of states, and entries into Redis values.

use std::borrow::Cow;
use std::sync::Arc;

use qstate_proto::wire::{At, Content, Entry, Part, WindowQuery};
use qstate_proto::{ApiError, ErrorCode};

use super::fault::{Fault, Outcome};
use super::frame::Arguments;
use crate::api::{Gate, Role};
use crate::node::Node;
use crate::query::{self, Found, KeyRead, ReadOptions, Target};
use crate::text::{self, Quoted};

/// A Redis key has one value, which is that of the window that holds the present.
pub const CURRENT_WINDOW: WindowQuery = WindowQuery::Holding { at: At::Default };
const NO_WINDOW: WindowQuery = WindowQuery::List { from: Some(0), to: Some(0), limit: None };
/// Gives `{}` for an object and `null` for any other value, however large that is.
pub const NO_FIELDS: Part = Part::Fields(Vec::new());

/// What a key holds, or a part of that.
pub struct Value {
    pub json: String,
}

impl Value {
    /// For a windowed state, the value of the newest of the windows that were read.
    pub fn of(entry: Entry) -> Option<Self> {
        let json = match entry.content {
            Content::Value(json) => json,
            Content::Windows { mut windows, .. } => windows.pop()?.value,
            Content::Merged(mut merged) => merged.pop()?.value,
        };
        Some(Self { json })
    }

    /// The same, or if no window was found the value of an empty one.
    fn or_empty(entry: Entry, target: &Target, part: Option<&Part>) -> Result<Self, ApiError> {
        Self::of(entry).map_or_else(|| target.empty_value(part).map(|json| Self { json }), Ok)
    }

    pub fn text(&self) -> Cow<'_, str> {
        text::bare_json(&self.json)
    }
}

/// What `TYPE` calls a key, from its entry as [`outline`] reads it.
pub fn kind_of(entry: &Entry) -> &'static str {
    match &entry.content {
        Content::Value(json) if !json.starts_with('{') => "string",
        _ => "hash",
    }
}

/// `JOB:STATE:`, and the key that follows.
pub fn split(key: &str) -> Option<(&str, &str)> {
    let second_colon = key.bytes().enumerate().filter(|(_, byte)| *byte == b':').nth(1)?.0;
    Some(key.split_at(second_colon + 1))
}

/// The state that the first part of a [`split`] names.
pub fn resolve(node: &Node, prefix: &str) -> Result<Target, ApiError> {
    let mut names = prefix.split(':');
    let job = node.job(names.next().unwrap_or_default())?;
    Target::new(&job, names.next().unwrap_or_default())
}

/// Reads each key's whole value.
fn current(target: &Target) -> ReadOptions {
    let windows = target.plan().windowing.is_some().then_some(CURRENT_WINDOW);
    ReadOptions { windows, ..ReadOptions::default() }
}

/// Reads only that a key exists, its type, and when it last changed.
pub fn outline(target: &Target) -> ReadOptions {
    let windows = target.plan().windowing.is_some().then_some(NO_WINDOW);
    ReadOptions { windows, part: Some(NO_FIELDS), ..ReadOptions::default() }
}

/// Like [`split`]. `None` if the key is not text, since no state holds such a key.
fn parse(key: &[u8]) -> Outcome<Option<(&str, &str)>> {
    let Ok(key) = str::from_utf8(key) else { return Ok(None) };
    let malformed = || Fault::bad("ERR", format!("{} is not like JOB:STATE:KEY", Quoted(key)));
    split(key).ok_or_else(malformed).map(Some)
}

pub struct Keyspace {
    node: Arc<Node>,
    gate: Arc<Gate>,
    /// The state that this batch read last, and its `JOB:STATE:`.
    recent: Option<Target>,
    recent_prefix: String,
    /// The states that this batch has waited for in vain. To wait again for each of a thousand
    /// pipelined reads would be a hang.
    unready: Vec<(String, ApiError)>,
}

impl Keyspace {
    pub fn new(node: Arc<Node>, gate: Arc<Gate>) -> Self {
        Self { node, gate, recent: None, recent_prefix: String::new(), unready: Vec::new() }
    }

    /// Forgets all that it has found, if the connection has shown another token since.
    pub fn use_node(&mut self, node: &Arc<Node>) {
        if !Arc::ptr_eq(&self.node, node) {
            *self = Self::new(node.clone(), self.gate.clone());
        }
    }

    /// Call it before any wait for the peer, during which jobs come and go.
    pub fn forget_recent(&mut self) {
        self.recent = None;
    }

    pub fn end_batch(&mut self) {
        self.unready.clear();
    }

    /// Makes the state of `key` the recent one, and splits the key.
    fn select<'k>(&mut self, key: &'k [u8]) -> Outcome<Option<(&'k str, &'k str)>> {
        let Some((prefix, key)) = parse(key)? else { return Ok(None) };
        if self.recent.is_none() || self.recent_prefix != prefix {
            self.recent = Some(resolve(&self.node, prefix)?);
            prefix.clone_into(&mut self.recent_prefix);
        }
        Ok(Some((prefix, key)))
    }

    /// The state that `key` is in. `None` if no state can have it.
    pub fn target(&mut self, key: &[u8]) -> Outcome<Option<&Target>> {
        Ok(self.select(key)?.and(self.recent.as_ref()))
    }

    /// A key's current value, or a part of it.
    pub async fn value(&mut self, key: &[u8], part: Option<Part>) -> Outcome<Option<Value>> {
        let entry = self.entry(key, CURRENT_WINDOW, part.clone()).await?;
        let Some((entry, target)) = entry.zip(self.recent.as_ref()) else { return Ok(None) };
        Ok(Some(Value::or_empty(entry, target, part.as_ref())?))
    }

    /// A key's entry as [`outline`] reads it.
    pub async fn outline(&mut self, key: &[u8]) -> Outcome<Option<Entry>> {
        self.entry(key, NO_WINDOW, Some(NO_FIELDS)).await
    }

    /// `windows` applies if the state has any.
    pub async fn entry(
        &mut self,
        key: &[u8],
        windows: WindowQuery,
        part: Option<Part>,
    ) -> Outcome<Option<Entry>> {
        let Some(((prefix, key), target)) = self.select(key)?.zip(self.recent.as_ref()) else {
            return Ok(None);
        };
        let windows = target.plan().windowing.is_some().then_some(windows);
        let options = ReadOptions { windows, part, ..ReadOptions::default() };
        let reading = match target.get_now(key, &options)? {
            Some(reading) => reading,
            None => wait(&self.gate, &mut self.unready, prefix, target.get(key, &options)).await?.0,
        };
        Ok(reading.entry)
    }

    /// `None` if no state can have the key.
    pub async fn find(&mut self, key: &[u8], options: ReadOptions) -> Outcome<Option<Found>> {
        let Some(((prefix, key), target)) = self.select(key)?.zip(self.recent.clone()) else {
            return Ok(None);
        };
        let read = KeyRead { key: target.key_of_text(key.to_owned())?, target, options };
        Ok(Some(wait(&self.gate, &mut self.unready, prefix, read.run()).await?))
    }

    /// A value for each key, in the same order.
    pub async fn values(&mut self, keys: Arguments<'_>) -> Outcome<Vec<Option<Value>>> {
        self.read_many(keys, current, |entry, target| Value::or_empty(entry, target, None)).await
    }

    /// How many of the keys exist.
    pub async fn count(&mut self, keys: Arguments<'_>) -> Outcome<usize> {
        Ok(self.read_many(keys, outline, |_, _| Ok(())).await?.iter().flatten().count())
    }

    /// Makes one multi-get for each state.
    async fn read_many<T>(
        &mut self,
        keys: Arguments<'_>,
        options: fn(&Target) -> ReadOptions,
        make: fn(Entry, &Target) -> Result<T, ApiError>,
    ) -> Outcome<Vec<Option<T>>> {
        let mut groups = Vec::<Group>::new();
        for (place, key) in keys.enumerate() {
            let Some((prefix, key)) = parse(key)? else { continue };
            let at = groups.iter().position(|group| group.prefix == prefix).unwrap_or(groups.len());
            if at == groups.len() {
                let target = resolve(&self.node, prefix)?;
                target.check_key_count(keys.len())?;
                // Most multi-gets are of one state.
                let capacity = if at == 0 { keys.len() } else { 0 };
                let (keys, places) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
                groups.push(Group { prefix, target, keys, places });
            }
            groups[at].keys.push(key);
            groups[at].places.push(place);
        }
        let (mut values, mut bytes) = (Vec::from_iter(keys.map(|_| None)), 0);
        for Group { prefix, target, keys, places } in groups {
            let options = options(&target);
            let found = match target.get_many_now(&keys, &options)? {
                Some(found) => found,
                None => {
                    let read =
                        target.get_many(keys.into_iter().map(str::to_owned).collect(), &options);
                    wait(&self.gate, &mut self.unready, prefix, read).await?
                }
            };
            for (place, entry) in places.into_iter().zip(found.entries) {
                bytes += entry.as_ref().map_or(0, |entry| query::weight_bytes("", entry));
                values[place] = entry.map(|entry| make(entry, &target)).transpose()?;
            }
            query::check_answer_size(bytes)?;
        }
        Ok(values)
    }

    /// The values of keys of one state, if memory has them all and nothing is wrong.
    pub fn values_now(&self, keys: &[&[u8]]) -> Option<Vec<Option<Value>>> {
        let (prefix, _) = split(str::from_utf8(keys.first()?).ok()?)?;
        let in_state =
            keys.iter().map(|key| str::from_utf8(key.strip_prefix(prefix.as_bytes())?).ok());
        let keys = in_state.collect::<Option<Vec<_>>>()?;
        let target = resolve(&self.node, prefix).ok()?;
        let found = target.get_many_now(&keys, &current(&target)).ok()??;
        let value = |entry| Value::or_empty(entry, &target, None);
        found.entries.into_iter().map(|entry| entry.map(value).transpose().ok()).collect()
    }
}

/// The keys of a multi-get that are in one state.
struct Group<'a> {
    prefix: &'a str,
    target: Target,
    keys: Vec<&'a str>,
    places: Vec<usize>,
}

/// Runs a read of the state `prefix` that has to wait, and so counts as in flight.
async fn wait<T>(
    gate: &Gate,
    unready: &mut Vec<(String, ApiError)>,
    prefix: &str,
    read: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    if let Some((_, error)) = unready.iter().find(|(state, _)| state == prefix) {
        return Err(error.clone());
    }
    let _in_flight = gate.admit(Role::Read)?;
    read.await.inspect_err(|error| {
        if error.code == ErrorCode::NotReady {
            unready.push((prefix.to_owned(), error.clone()));
        }
    })
}
