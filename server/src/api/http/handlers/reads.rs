//! The routes that read several keys: multi-get, scan and top-N.

use qstate_proto::report::JobStatus;
use qstate_proto::schema::Time;
use qstate_proto::wire::{Entries, Entry, Freshness, Page, Scan, Top};
use qstate_proto::{Position, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::http::body::Input;
use crate::api::http::json::{self, KeyJson};
use crate::api::http::reply::{self, Failure, MAX_QUICK_BYTES, Reply, bad_request};
use crate::api::http::request::{Parameters, StatePath};
use crate::api::http::{Api, Shared};
use crate::api::parameters::Common;
use crate::query::{self, EntryJson, Target};
use crate::time;

/// An answer with more is written on a thread that serves no other request.
const MAX_QUICK_ENTRIES: usize = 128;

pub async fn get_many(api: Shared, path: StatePath, parameters: Parameters, input: Input) -> Reply {
    let target = path.target(&api.node)?;
    let common = Common::finish(parameters, &target)?;
    let keys = parse_keys(&input.body, &target)?;
    let Entries { freshness, entries } = target.get_many(keys.clone(), &common.options).await?;
    let stored =
        |(key, entry): (&String, Option<_>)| Some((target.stored_form(key).into_owned(), entry?));
    answer(&api, keys.iter().zip(entries).map(stored).collect(), None, freshness, common).await
}

pub async fn scan(api: Shared, path: StatePath, mut parameters: Parameters) -> Reply {
    let target = path.target(&api.node)?;
    let scan = Scan {
        prefix: parameters.prefix(&target)?,
        from_key: parameters.text("from_key").unwrap_or_default(),
        // A form sends the fields that were left blank too, and no key is before the empty one.
        to_key: parameters.text("to_key").filter(|key| !key.is_empty()),
        limit: parameters.parsed("limit", str::parse)?,
        cursor: parameters.text("cursor"),
    };
    let common = Common::finish(parameters, &target)?;
    let Page { freshness, entries, next } = target.scan(&scan, &common.options).await?;
    answer(&api, entries.into_iter().map(Some).collect(), Some(next), freshness, common).await
}

#[derive(PartialEq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Order {
    Asc,
    Desc,
}

pub async fn top(api: Shared, path: StatePath, mut parameters: Parameters) -> Reply {
    let order = parameters.parsed("order", |order| match order {
        "asc" => Ok(Order::Asc),
        "desc" => Ok(Order::Desc),
        _ => Err("expected asc or desc"),
    })?;
    let target = path.target(&api.node)?;
    let top = Top {
        n: parameters.parsed("n", str::parse)?,
        by: parameters.text("by").filter(|field| !field.is_empty()),
        is_ascending: order == Some(Order::Asc),
        prefix: parameters.prefix(&target)?,
    };
    let common = Common::finish(parameters, &target)?;
    let Page { freshness, entries, .. } = target.top(&top, &common.options).await?;
    answer(&api, entries.into_iter().map(Some).collect(), None, freshness, common).await
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Entries")]
pub struct Answer<'a> {
    entries: Vec<Option<EntryJson<'a>>>,
    /// Only a scan has it: the `cursor` of the next page, or null at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Option<String>>,
    position: Option<Position>,
    #[schemars(with = "Option<Time>")]
    watermark: Option<Timestamp>,
    /// Some of it is from a standby, which may be behind.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stale: bool,
    /// A merge reaches back before what is retained, or before the state began. So a key may be
    /// missing, too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
    /// The job has failed or is cancelled, so the entries are not kept up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "JobStatus")]
    job_status: Option<JobStatus>,
}

async fn answer(
    api: &Api,
    entries: Vec<Option<(String, Entry)>>,
    next: Option<Option<String>>,
    freshness: Freshness,
    common: Common,
) -> Reply {
    let bytes: usize =
        entries.iter().flatten().map(|(key, entry)| query::weight_bytes(key, entry)).sum();
    // Writing is slower than reading, so large answers would otherwise pile up before it.
    let room = (bytes > MAX_QUICK_BYTES).then(|| api.gate.room_for_answer(bytes)).transpose()?;
    let is_quick = entries.len() <= MAX_QUICK_ENTRIES && room.is_none();
    let write = move || {
        let _room = room;
        let partial = freshness.remarks.partial_before.is_some();
        let shown = entries.iter().map(|entry| {
            let (key, entry) = entry.as_ref()?;
            Some(EntryJson::new(key, entry).with_spans(&common.spans).partial(partial))
        });
        let answer = Answer {
            entries: shown.collect(),
            next,
            position: freshness.position(),
            watermark: freshness.watermark.map(time::timestamp),
            stale: freshness.is_stale,
            partial,
            job_status: freshness.remarks.job_status,
        };
        reply::json_of_size(&answer, bytes)
    };
    if is_quick { write() } else { crate::exec::unblock(write).await? }
}

/// The body of a multi-get.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Keys<'j> {
    #[serde(borrow)]
    #[schemars(with = "Vec<KeyJson>")]
    keys: &'j RawValue,
}

fn parse_keys(body: &[u8], target: &Target) -> Result<Vec<String>, Failure> {
    let malformed =
        |error| bad_request(format!("the body must be like {{\"keys\": [\"a\", \"b\"]}}: {error}"));
    let Keys { keys } = json::parse(body).map_err(malformed)?;
    let (keys, count) =
        json::first_items::<&RawValue>("keys", keys, target.max_keys()).map_err(malformed)?;
    target.check_key_count(count)?;
    Ok(keys.into_iter().map(|key| json::key(key, target)).collect::<Result<_, _>>()?)
}
