//! The routes of one key.

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use qstate_proto::report::JobStatus;
use qstate_proto::wire::{self, Content, Entry, Part, Reading};
use qstate_proto::{ApiError, ErrorCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::Role;
use crate::api::http::reply::{self, MAX_QUICK_BYTES, Reply, bad_request};
use crate::api::http::request::{Names, Parameters, StatePath};
use crate::api::http::{Api, Shared, guard};
use crate::api::parameters::Common;
use crate::error::internal;
use crate::query::{self, EntryJson, Target};
use crate::runtime::Erase;
use crate::text::Quoted;

pub async fn by_path(
    api: Shared,
    Names((job, state, key)): Names<(String, String, String)>,
    parameters: Parameters,
) -> Reply {
    let target = Names((job, state)).target(&api.node)?;
    answer(&target, target.key_of_text(key)?, Common::finish(parameters, &target)?).await
}

pub async fn value(api: Shared, path: StatePath, mut parameters: Parameters) -> Reply {
    let target = path.target(&api.node)?;
    let key = parameters.required_key(&target)?;
    answer(&target, key, Common::finish(parameters, &target)?).await
}

pub async fn delete_by_path(
    api: Shared,
    Names((job, state, key)): Names<(String, String, String)>,
    mut parameters: Parameters,
    headers: HeaderMap,
) -> Reply {
    let purges = purges(&api, &mut parameters, &headers)?;
    let target = Names((job, state)).target(&api.node)?;
    parameters.finish()?;
    delete(&api, &target, target.key_of_text(key)?, purges).await
}

pub async fn delete_value(
    api: Shared,
    path: StatePath,
    mut parameters: Parameters,
    headers: HeaderMap,
) -> Reply {
    let purges = purges(&api, &mut parameters, &headers)?;
    let target = path.target(&api.node)?;
    let key = parameters.required_key(&target)?;
    parameters.finish()?;
    delete(&api, &target, key, purges).await
}

fn purges(api: &Api, parameters: &mut Parameters, headers: &HeaderMap) -> Result<bool, ApiError> {
    let purges = parameters.parsed("purge", str::parse)?.unwrap_or(false);
    if purges {
        guard::check(api, headers, Role::Admin)?;
    }
    Ok(purges)
}

async fn delete(api: &Api, target: &Target, key: String, purges: bool) -> Reply {
    let state = target.plan().name.clone();
    query::erase(&api.node, Erase { job: target.job(), state, key, purges }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn elements(api: Shared, path: StatePath, mut parameters: Parameters) -> Reply {
    let target = path.target(&api.node)?;
    let key = parameters.required_key(&target)?;
    let of = parameters.text("of").filter(|path| !path.is_empty());
    let page = wire::Elements {
        of: None,
        prefix: parameters.text("prefix").unwrap_or_default(),
        limit: parameters.parsed("limit", str::parse)?,
        cursor: parameters.text("cursor"),
    };
    let part = match parameters.parsed("count", str::parse)? {
        Some(true) if page == wire::Elements::default() => Part::Count { of },
        Some(true) => return Err(bad_request("'count' takes no 'prefix', 'limit' or 'cursor'")),
        _ => Part::Elements(wire::Elements { of, ..page }),
    };
    let mut common = Common::finish(parameters, &target)?;
    if common.options.part.is_some() || !common.spans.is_empty() {
        return Err(bad_request("elements are chosen by 'of' and 'last', not 'field' or 'spans'"));
    }
    common.options.part = Some(part);
    answer(&target, key, common).await
}

/// An entry, whose `value` is a page or a number if its elements were asked for.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Elements")]
pub struct Paged<'a> {
    #[serde(flatten)]
    entry: EntryJson<'a>,
    /// The `cursor` of the next page, or null at the end. A count has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Option<String>>,
}

/// The body of a 404.
#[derive(Serialize, JsonSchema)]
pub struct Unknown {
    error: ApiError,
    /// The job has failed or is cancelled, so it may have missed the key's events.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "JobStatus")]
    job_status: Option<JobStatus>,
}

async fn answer(target: &Target, key: String, common: Common) -> Reply {
    let Common { options, spans } = common;
    let (Reading { position, watermark, entry, remarks }, is_stale) =
        target.get(&key, &options).await?;
    let key = target.stored_form(&key).into_owned();
    let Some(mut entry) = entry else {
        let message = format!("state '{}' has no key {}", target.plan().name, Quoted(&key));
        let error = ApiError::new(ErrorCode::UnknownKey, message);
        let body = reply::json(&Unknown { error, job_status: remarks.job_status })?;
        // The extension is for the count of errors.
        return Ok((StatusCode::NOT_FOUND, Extension(ErrorCode::UnknownKey), body).into_response());
    };
    let bytes = query::weight_bytes(&key, &entry);
    let mut write = move || {
        let is_page = matches!(options.part, Some(Part::Elements(_)));
        let next = is_page.then(|| take_cursor(&mut entry)).transpose()?;
        let entry = EntryJson::new(&key, &entry).with_spans(&spans).read_at(position, watermark);
        let entry = entry.stale(is_stale).remarked(remarks);
        if is_page {
            reply::json(&Paged { entry, next })
        } else {
            reply::json_of_size(&entry, bytes)
        }
    };
    let is_quick = bytes <= MAX_QUICK_BYTES;
    if is_quick { write() } else { crate::exec::unblock(write).await? }
}

/// Leaves the page as the entry's value, and returns its `next`.
fn take_cursor(entry: &mut Entry) -> Result<Option<String>, ApiError> {
    #[derive(Deserialize)]
    struct Page {
        value: Box<RawValue>,
        next: Option<String>,
    }
    let malformed = || internal("a page of elements makes no sense");
    let value = match &mut entry.content {
        Content::Value(value) => value,
        Content::Merged(merged) => &mut merged.first_mut().ok_or_else(malformed)?.value,
        Content::Windows { .. } => return Err(malformed()),
    };
    let page: Page = serde_json::from_str(value).map_err(|_| malformed())?;
    *value = Box::<str>::from(page.value).into();
    Ok(page.next)
}
