//! The routes that read one key.

use axum::extract::State;
use qstate_proto::wire::{Content, Reading};
use qstate_proto::{ApiError, ErrorCode, Position, Timestamp};
use serde::Serialize;
use serde_json::value::RawValue;

use super::reply::{self, Reply, bad_request};
use super::request::{Names, Parameters};
use super::{Api, Shared};
use crate::query::{Get, Target};
use crate::text::Quoted;
use crate::time;

pub async fn by_path(
    State(api): Shared,
    Names((job, state, key)): Names<(String, String, String)>,
    parameters: Parameters,
) -> Reply {
    get(&api, &job, &state, key, parameters).await
}

pub async fn by_parameter(
    State(api): Shared,
    Names((job, state)): Names<(String, String)>,
    mut parameters: Parameters,
) -> Reply {
    let key =
        parameters.text("key").ok_or_else(|| bad_request("the parameter 'key' is missing"))?;
    get(&api, &job, &state, key, parameters).await
}

#[derive(Serialize)]
struct EntryJson<'a> {
    key: &'a str,
    value: &'a RawValue,
    updated_at: Timestamp,
    position: Position,
    watermark: Option<Timestamp>,
}

async fn get(api: &Api, job: &str, state: &str, key: String, mut parameters: Parameters) -> Reply {
    let get = Get { key, after: parameters.parsed("after", str::parse)? };
    // One node is the owner of all that it has, so its answers are never stale.
    parameters.parsed("stale", str::parse::<bool>)?;
    parameters.finish()?;
    let target = Target::new(&*api.node.job(job)?, state)?;
    let Reading { position, watermark, entry } = target.get(&get).await?;
    let key = &target.stored_form(&get.key);
    let Some(entry) = entry else {
        return Err(ApiError::new(
            ErrorCode::UnknownKey,
            format!("state '{state}' has no key {}", Quoted(key)),
        )
        .into());
    };
    let Content::Value(value) = &entry.content;
    let value = serde_json::from_str(value)
        .map_err(|error| ApiError::new(ErrorCode::Internal, error.to_string()))?;
    let (updated_at, watermark) =
        (time::timestamp(entry.updated_at), watermark.map(time::timestamp));
    reply::json(&EntryJson { key, value, updated_at, position, watermark })
}
