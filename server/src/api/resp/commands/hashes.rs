//! The commands that take a key as a hash.
//!
//! An object's fields are the hash's, and a windowed key's object is that of its current window. A
//! windowed key whose values are not objects has a field for each window's start, as in the Redis
//! sink, and any windowed key answers to such a field by name.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use qstate_proto::wire::{self, Content, Part, WindowQuery};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::task::coop::consume_budget;

use super::Context;
use crate::api::resp::cursors::ScanPosition;
use crate::api::resp::fault::{Fault, Outcome};
use crate::api::resp::frame::{Arguments, is, number};
use crate::api::resp::glob::Glob;
use crate::api::resp::keyspace::{CURRENT_WINDOW, Keyspace, NO_FIELDS, Value};
use crate::api::resp::reply::Reply;
use crate::api::resp::session::Session;
use crate::error::internal;
use crate::expr::json;
use crate::query::{MAX_ENTRIES, MAX_WINDOWS};
use crate::state::Selection;
use crate::text;
use crate::time::{self, Millis};

/// As in Redis, a hash this small comes in one page whatever `COUNT` is.
const MIN_PAGE_FIELDS: u32 = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Hash {
    Get,
    GetMany,
    Exists,
    FieldLength,
    GetAll,
    Keys,
    Values,
    Length,
    Scan,
    Windows,
}

/// Names, and values as Redis would hold them.
type Fields = Vec<(String, String)>;

pub async fn read(command: Hash, context: Context<'_, '_>) -> Outcome {
    let Context { session, keyspace, mut arguments, reply } = context;
    let key = arguments.next().unwrap_or_default();
    let mut hash = HashReader { keyspace, key };
    match command {
        Hash::Get | Hash::GetMany | Hash::Exists | Hash::FieldLength => {
            if command == Hash::GetMany {
                reply.array(arguments.len());
            }
            let write = |value: Option<&str>| {
                match command {
                    Hash::Exists => reply.integer(u8::from(value.is_some())),
                    Hash::FieldLength => reply.integer(value.map_or(0, str::len)),
                    _ => reply.string_or_nil(value),
                }
                reply.check_size()
            };
            hash.each_named(arguments, write).await?;
        }
        Hash::GetAll => reply.string_map(&hash.fields().await?),
        Hash::Keys => reply.strings(hash.fields().await?.iter().map(|(name, _)| name)),
        Hash::Values => reply.strings(hash.fields().await?.iter().map(|(_, value)| value)),
        Hash::Length => reply.integer(hash.length().await?),
        Hash::Scan => scan(session, hash, arguments, reply).await?,
        Hash::Windows => reply.string_map(&hash.windows(None).await?),
    }
    Ok(())
}

async fn scan(
    session: &Session,
    mut hash: HashReader<'_>,
    mut options: Arguments<'_>,
    reply: &mut Reply<'_>,
) -> Outcome {
    let syntax =
        || Fault::syntax("HSCAN key cursor [MATCH pattern] [COUNT count] [NOVALUES] [OF field]");
    let cursor: u64 = options.next().and_then(number).ok_or_else(syntax)?;
    let (mut pattern, mut has_values) = (&b"*"[..], true);
    let mut page = wire::Elements { limit: Some(MAX_ENTRIES), ..wire::Elements::default() };
    while let Some(option) = options.next() {
        if is(option, "novalues") {
            has_values = false;
            continue;
        }
        let value = options.next().ok_or_else(syntax)?;
        if is(option, "match") {
            pattern = value;
        } else if is(option, "count") {
            let count = number::<u64>(value).filter(|count| *count > 0).ok_or_else(syntax)?;
            page.limit = Some(count.clamp(MIN_PAGE_FIELDS.into(), MAX_ENTRIES.into()) as u32);
        } else if is(option, "of") {
            page.of = Some(str::from_utf8(value).map_err(|_| syntax())?.to_owned());
        } else {
            return Err(syntax());
        }
    }
    let (glob, cursors) = (Glob::new(pattern)?, &session.shared.cursors);
    let state = String::from_utf8_lossy(hash.key).into_owned();
    if cursor != 0 {
        let place = cursors.lock().position(cursor).filter(|place| place.state == state);
        page.cursor = place.ok_or_else(Fault::unknown_cursor)?.cursor;
    }
    page.prefix = glob.prefix().to_owned();

    let (mut fields, next) = hash.page(page).await?;
    let matching = crate::exec::blocking(move || {
        fields.retain(|(name, _)| glob.matches(name.as_bytes()));
        let parts = |(name, value)| [Some(name), has_values.then_some(value)];
        Ok(Vec::from_iter(fields.into_iter().flat_map(parts).flatten()))
    });
    let next =
        next.map(|next| cursors.lock().add(ScanPosition { state, cursor: Some(next) }, cursor));
    reply.array(2);
    reply.string(next.unwrap_or(0).to_string());
    reply.strings(matching.await?.iter());
    Ok(())
}

struct HashReader<'a> {
    keyspace: &'a mut Keyspace,
    key: &'a [u8],
}

/// What a key's fields are.
#[derive(PartialEq)]
enum Shape {
    /// The key is unknown.
    Nothing,
    Object,
    Windows,
}

impl HashReader<'_> {
    async fn shape(&mut self) -> Outcome<Shape> {
        let Some(target) = self.keyspace.target(self.key)? else { return Ok(Shape::Nothing) };
        let is_windowed = target.plan().windowing.is_some();
        let is_object = match Selection::has_objects(target.plan()) {
            Some(true) => true,
            Some(false) if is_windowed => false,
            // The current window may have no value to tell by.
            _ => {
                let newest = WindowQuery::List { from: None, to: None, limit: Some(1) };
                let entry = self.keyspace.entry(self.key, newest, Some(NO_FIELDS)).await?;
                let Some(value) = entry.and_then(Value::of) else { return Ok(Shape::Nothing) };
                value.json.starts_with('{')
            }
        };
        match (is_object, is_windowed) {
            (true, _) => Ok(Shape::Object),
            (false, true) => Ok(Shape::Windows),
            (false, false) => Err(not_a_hash()),
        }
    }

    async fn fields(&mut self) -> Outcome<Fields> {
        match self.shape().await? {
            Shape::Nothing => Ok(Fields::new()),
            Shape::Windows => self.windows(None).await,
            Shape::Object => {
                let value = self.keyspace.value(self.key, None).await?;
                Ok(value.map(|value| fields_of(&value.json)).unwrap_or_default())
            }
        }
    }

    async fn length(&mut self) -> Outcome<u64> {
        match self.shape().await? {
            Shape::Nothing => Ok(0),
            Shape::Windows => Ok(self.windows(Some(NO_FIELDS)).await?.len() as u64),
            Shape::Object => {
                let count = self.keyspace.value(self.key, Some(Part::Count { of: None })).await?;
                count.map_or(Ok(0), |count| decode(&count))
            }
        }
    }

    /// Some fields, and the cursor of the rest. Windows all come at once.
    async fn page(&mut self, page: wire::Elements) -> Outcome<(Fields, Option<String>)> {
        #[derive(Deserialize)]
        struct Page<'j> {
            #[serde(borrow)]
            value: &'j RawValue,
            next: Option<String>,
        }
        match self.shape().await? {
            Shape::Nothing => return Ok(Default::default()),
            Shape::Windows if page.of.is_none() => return Ok((self.windows(None).await?, None)),
            Shape::Windows | Shape::Object => {}
        }
        let entry = self.keyspace.entry(self.key, CURRENT_WINDOW, Some(Part::Elements(page)));
        let Some(found) = entry.await?.and_then(Value::of) else { return Ok(Default::default()) };
        let Page { value, next } = decode(&found)?;
        if value.get() != "null" && !value.get().starts_with('{') {
            return Err(not_a_hash());
        }
        Ok((fields_of(value.get()), next))
    }

    /// An object's fields are all of one moment. Windows are read one after another.
    async fn each_named(
        &mut self,
        names: Arguments<'_>,
        mut take: impl FnMut(Option<&str>) -> Outcome,
    ) -> Outcome {
        let mut fields = HashMap::new();
        if self.shape().await? == Shape::Object {
            let texts = names.filter_map(|name| Some(str::from_utf8(name).ok()?.to_owned()));
            let found = self.keyspace.value(self.key, Some(Part::Fields(texts.collect()))).await?;
            fields.extend(found.iter().flat_map(|found| fields_of(&found.json)));
        }
        let windowed = self.keyspace.target(self.key)?.filter(|it| it.plan().windowing.is_some());
        let zone = windowed.map(|target| target.zone().cloned().unwrap_or(TimeZone::UTC));
        for name in names {
            let Ok(name) = str::from_utf8(name) else {
                take(None)?;
                continue;
            };
            match (fields.get(name), zone.as_ref().and_then(|zone| instant(name, zone))) {
                (None, Some(start)) => {
                    take(self.window(start).await?.as_ref().map(Value::text).as_deref())?
                }
                (field, _) => take(field.map(String::as_str))?,
            }
        }
        Ok(())
    }

    async fn window(&mut self, start: Millis) -> Outcome<Option<Value>> {
        consume_budget().await;
        let one = WindowQuery::List { from: Some(start), to: Some(start + 1), limit: Some(1) };
        Ok(self.keyspace.entry(self.key, one, None).await?.and_then(Value::of))
    }

    async fn windows(&mut self, part: Option<Part>) -> Outcome<Fields> {
        let all = WindowQuery::List { from: None, to: None, limit: Some(MAX_WINDOWS) };
        let field = |it: &wire::Window| {
            (time::timestamp(it.start).to_string(), text::bare_json(&it.value).into())
        };
        match self.keyspace.entry(self.key, all, part).await?.map(|entry| entry.content) {
            None => Ok(Fields::new()),
            Some(Content::Windows { windows, more: false }) => {
                Ok(windows.iter().map(field).collect())
            }
            Some(Content::Windows { .. }) => Err(Fault::too_large(format!(
                "the key has more than {MAX_WINDOWS} windows; ask for some by their starts"
            ))),
            Some(_) => Err(Fault::bad("WRONGTYPE", "the state has no windows")),
        }
    }
}

/// A time without an offset is in `zone`. Digits alone are more likely a name than a date.
fn instant(text: &str, zone: &TimeZone) -> Option<Millis> {
    let local = || {
        let wall: DateTime =
            text.parse().ok().filter(|_| text.contains('-') && !text.contains('['))?;
        zone.to_timestamp(wall).ok()
    };
    text.parse().ok().or_else(local).map(Timestamp::as_millisecond)
}

fn not_a_hash() -> Fault {
    Fault::bad("WRONGTYPE", "the value is not an object; read it with GET")
}

fn decode<'j, T: Deserialize<'j>>(value: &'j Value) -> Outcome<T> {
    Ok(serde_json::from_str(&value.json).map_err(internal)?)
}

/// In their order, and with their values spelt as they are. NULL has none.
fn fields_of(object: &str) -> Fields {
    let members = json::members(object).into_iter();
    members.map(|(name, value)| (name, text::bare_json(value).into())).collect()
}
