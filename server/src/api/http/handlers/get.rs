//! The route that reads keys of any states, of any jobs, in one request.

use std::borrow::Cow;

use qstate_proto::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::http::Shared;
use crate::api::http::body::Input;
use crate::api::http::json::{self, KeyJson};
use crate::api::http::reply::{self, MAX_QUICK_BYTES, Reply};
use crate::api::http::request::NoParameters;
use crate::api::parameters::Common;
use crate::error::{bad_request, too_large};
use crate::node::Node;
use crate::query::{self, EntryJson, Found, KeyRead, MAX_READS, Target};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reads<'j> {
    /// At most 1,000.
    #[serde(borrow)]
    #[schemars(with = "Vec<Read>")]
    reads: &'j RawValue,
}

type Given<'j> = Option<&'j RawValue>;

/// A key of a state, and any of the parameters that a read of one key takes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read<'j> {
    #[serde(borrow)]
    job: Cow<'j, str>,
    #[serde(borrow)]
    state: Cow<'j, str>,
    #[schemars(with = "KeyJson")]
    key: &'j RawValue,
    #[schemars(with = "Option<Vec<String>>")]
    field: Given<'j>,
    after: Option<String>,
    stale: Option<bool>,
    #[schemars(with = "Option<String>")]
    from: Given<'j>,
    #[schemars(with = "Option<String>")]
    to: Given<'j>,
    #[schemars(with = "Option<u32>")]
    windows: Given<'j>,
    merge: Option<bool>,
    step: Option<String>,
    last: Option<String>,
    #[schemars(with = "Option<String>")]
    spans: Given<'j>,
    #[schemars(with = "Option<String>")]
    at: Given<'j>,
}

impl Read<'_> {
    /// Also returns the names of its spans.
    fn resolve(self, node: &Node) -> Result<(KeyRead, Vec<String>), ApiError> {
        let target = Target::new(&*node.job(&self.job)?, &self.state)?;
        let text = |name, json: Given| json.map(|json| json::text(name, json)).transpose();
        let spans = self.spans.map(|list| json::texts("a span", list)).transpose()?;
        let fields = self.field.map(|list| json::texts("a field", list)).transpose()?;
        let given = [
            ("after", self.after),
            ("stale", self.stale.map(|it| it.to_string())),
            ("from", text("'from'", self.from)?),
            ("to", text("'to'", self.to)?),
            ("windows", text("'windows'", self.windows)?),
            ("merge", self.merge.map(|it| it.to_string())),
            ("step", self.step),
            ("last", self.last),
            ("spans", spans.map(|spans| spans.join(","))),
            ("at", text("'at'", self.at)?),
        ];
        let given = given.into_iter().filter_map(|(name, text)| Some((name, text?)));
        let given = given.chain(fields.into_iter().flatten().map(|field| ("field", field)));
        let parameters = given.map(|(name, text)| (name.to_owned(), text)).collect();
        let Common { options, spans } = Common::finish(parameters, &target)?;
        Ok((KeyRead { key: json::key(self.key, &target)?, target, options }, spans))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Results<'a> {
    /// In the order of the reads.
    results: Vec<ResultJson<'a>>,
}

/// An entry, null for an unknown key, or why the read failed.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Result")]
#[expect(clippy::large_enum_variant, reason = "nearly all are entries")]
pub enum ResultJson<'a> {
    Entry(Option<EntryJson<'a>>),
    Failed { error: &'a ApiError },
}

impl<'a> ResultJson<'a> {
    pub fn new(result: &'a Result<Found, ApiError>, spans: &'a [String]) -> Self {
        match result {
            Ok(found) => Self::Entry(found.json(spans)),
            Err(error) => Self::Failed { error },
        }
    }
}

pub async fn all(api: Shared, _: NoParameters, input: Input) -> Reply {
    let example = r#"{"reads": [{"job": "pay", "state": "byCard", "key": "c1"}]}"#;
    let malformed = |error| bad_request(format!("the body must be like {example}: {error}"));
    let Reads { reads } = json::parse(&input.body).map_err(malformed)?;
    let (reads, count) =
        json::first_items::<&RawValue>("reads", reads, MAX_READS).map_err(malformed)?;
    if count > MAX_READS {
        return Err(too_large(format!("a request takes at most {MAX_READS} reads")).into());
    }
    let resolve = |json: &RawValue| {
        let read = serde_json::from_str::<Read>(json.get()).map_err(bad_request);
        match read.and_then(|read| read.resolve(&api.node)) {
            Ok((read, spans)) => (Ok(read), spans),
            Err(error) => (Err(error), Vec::new()),
        }
    };
    let (reads, spans): (Vec<_>, Vec<_>) = reads.into_iter().map(resolve).unzip();
    let found = query::get_all(reads).await?;
    let bytes = found.iter().flatten().map(Found::weight_bytes).sum();
    let room = (bytes > MAX_QUICK_BYTES).then(|| api.gate.room_for_answer(bytes)).transpose()?;
    let is_quick = room.is_none();
    let write = move || {
        let _room = room;
        let results =
            found.iter().zip(&spans).map(|(result, spans)| ResultJson::new(result, spans));
        reply::json_of_size(&Results { results: results.collect() }, 2 * bytes)
    };
    if is_quick { write() } else { crate::exec::unblock(write).await? }
}
