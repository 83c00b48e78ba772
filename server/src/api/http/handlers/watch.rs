//! The route that watches a key or a prefix, as server-sent events.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use qstate_proto::report::JobStatus;
use qstate_proto::wire::{Change, Changes, Watched};
use qstate_proto::{ApiError, Position};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::api::http::Shared;
use crate::api::http::reply::{EVENT_HEADERS, Refusal, Reply, bad_request};
use crate::api::http::request::{Parameters, StatePath};
use crate::api::parameters::Common;
use crate::error::internal;
use crate::query::{EntryJson, Watch};

pub async fn watch(api: Shared, path: StatePath, mut parameters: Parameters) -> Reply {
    let target = path.target(&api.node)?;
    let (key, prefix) = (parameters.key(&target)?, parameters.text("prefix"));
    let common = Common::finish(parameters, &target)?;
    let watched = match (key, prefix) {
        (Some(key), None) => Watched::Key(key),
        (None, Some(prefix)) => Watched::Prefix(prefix),
        _ => return Err(bad_request("give either 'key' or 'prefix'; 'prefix=' is every key")),
    };
    let (watch, first) = Watch::start(api.node.clone(), target, watched, common.options).await?;
    let mut events = Events { spans: common.spans, is_live: false, job_status: None };
    let first = events.write(first)?;
    let rest = stream::unfold(Some((watch, events)), async |underway| {
        let (mut watch, mut events) = underway?;
        Some(match watch.next().await.and_then(|changes| events.write(changes)) {
            Ok(text) => (text, Some((watch, events))),
            Err(error) => {
                let data = json!(Event::Error(Refusal { error }));
                (format!("event: error\ndata: {data}\n\n").into(), None)
            }
        })
    });
    let body = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    Ok((EVENT_HEADERS, Body::from_stream(body)).into_response())
}

/// An entry, a removal, the `live` that follows the current entries, the `status` of a job that has
/// stopped or runs again, or the `error` that ends the watch.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "WatchEvent")]
pub enum Event<'a> {
    Entry(&'a EntryJson<'a>),
    Removal {
        key: &'a str,
        #[schemars(extend("enum" = ["deleted", "expired"]))]
        removed: &'static str,
        position: Position,
    },
    Live {
        live: bool,
        position: Position,
    },
    Status {
        job_status: Option<JobStatus>,
    },
    Error(Refusal),
}

struct Events {
    spans: Vec<String>,
    is_live: bool,
    /// As the last `status` event had it.
    job_status: Option<JobStatus>,
}

impl Events {
    /// A comment shows that a quiet watch is alive. The end of the current entries is both a comment and
    /// an event, since an `EventSource` is never shown a comment.
    fn write(&mut self, changes: Changes) -> Result<Vec<u8>, ApiError> {
        let Changes { freshness, changes, is_live } = changes;
        let (mut text, position) = (Vec::new(), freshness.position().unwrap_or_default());
        let remarks = freshness.remarks;
        for (key, change) in &changes {
            match change {
                Change::Entry(entry) => {
                    let entry = EntryJson::new(key, entry).with_spans(&self.spans);
                    let entry = entry.remarked(remarks).read_at(position, freshness.watermark);
                    write_data(&Event::Entry(&entry), &mut text)?;
                }
                Change::Removed(why) => {
                    let removal = Event::Removal { key, removed: why.as_str(), position };
                    write_data(&removal, &mut text)?;
                }
            }
        }
        if std::mem::replace(&mut self.is_live, is_live) != is_live {
            text.extend_from_slice(b": live\n\nevent: live\n");
            write_data(&Event::Live { live: true, position }, &mut text)?;
        } else if changes.is_empty() {
            text.extend_from_slice(b": quiet\n\n");
        }
        let job_status = remarks.job_status;
        if is_live && std::mem::replace(&mut self.job_status, job_status) != job_status {
            text.extend_from_slice(b"event: status\n");
            write_data(&Event::Status { job_status }, &mut text)?;
        }
        Ok(text)
    }
}

fn write_data(data: &Event, text: &mut Vec<u8>) -> Result<(), ApiError> {
    text.extend_from_slice(b"data: ");
    let start = text.len();
    serde_json::to_writer(&mut *text, data).map_err(internal)?;
    // A value may be a user's own JSON. A line break in it is only white space, but would end the event.
    for byte in text[start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')) {
        *byte = b' ';
    }
    text.extend_from_slice(b"\n\n");
    Ok(())
}
