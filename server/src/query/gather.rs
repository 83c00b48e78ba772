//! Several reads of one key each, of any states: on their own, or along with the event that they score.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use qstate_proto::ApiError;
use qstate_proto::report::IngestReport;
use qstate_proto::wire::Reading;

use super::ingest::{Body, ingest};
use super::read::{
    EntryJson, ReadOptions, Target, check_answer_size, keeping_permit, weight_bytes,
};
use crate::error::bad_request;
use crate::job::Takes;
use crate::node::Node;
use crate::router::Allowance;
use crate::runtime::Post;
use crate::{exec, router};

/// The most that one request has.
pub const MAX_READS: usize = 1000;
/// How many of them wait at once, for the disk or for other nodes.
const MAX_WAITING: usize = 32;

pub struct KeyRead {
    pub target: Target,
    pub key: String,
    pub options: ReadOptions,
}

/// The answer to a [`KeyRead`].
pub struct Found {
    /// As the state stores it.
    pub key: String,
    pub reading: Reading,
    pub is_stale: bool,
}

impl KeyRead {
    pub async fn run(self) -> Result<Found, ApiError> {
        let (reading, is_stale) = self.target.get(&self.key, &self.options).await?;
        Ok(self.found(reading, is_stale))
    }

    fn found(&self, reading: Reading, is_stale: bool) -> Found {
        Found { key: self.target.stored_form(&self.key).into_owned(), reading, is_stale }
    }
}

impl Found {
    /// `None` for an unknown key. `spans` names those that were asked for.
    pub fn json<'a>(&'a self, spans: &'a [String]) -> Option<EntryJson<'a>> {
        let Reading { position, watermark, entry, remarks } = &self.reading;
        let json = EntryJson::new(&self.key, entry.as_ref()?).with_spans(spans);
        Some(json.read_at(*position, *watermark).stale(self.is_stale).remarked(*remarks))
    }

    pub fn weight_bytes(&self) -> usize {
        self.reading.entry.as_ref().map_or(0, |entry| weight_bytes(&self.key, entry))
    }
}

/// A result for each read, in the same order. One that fails does not fail the others, but all do if
/// together they are too much for an answer.
pub async fn get_all(
    reads: Vec<Result<KeyRead, ApiError>>,
) -> Result<Vec<Result<Found, ApiError>>, ApiError> {
    let (mut results, mut waiting, mut bytes) = (Vec::with_capacity(reads.len()), Vec::new(), 0);
    let mut weighed = |result: Result<Found, ApiError>| {
        bytes += result.as_ref().map_or(0, Found::weight_bytes);
        check_answer_size(bytes).map(|()| Some(result))
    };
    for read in reads {
        let at_once =
            read.and_then(|read| Ok((read.target.get_now(&read.key, &read.options)?, read)));
        results.push(match at_once {
            Ok((Some(reading), read)) => weighed(Ok(read.found(reading, false)))?,
            Err(error) => Some(Err(error)),
            Ok((None, read)) => {
                waiting.push((results.len(), read));
                None
            }
        });
    }
    // A read that kept a permit for the whole request would hold up the others that need one.
    let run =
        |(index, read): (usize, KeyRead)| async move { (index, keeping_permit(read.run()).await) };
    let mut finished = stream::iter(waiting).map(run).buffer_unordered(MAX_WAITING);
    while let Some((index, result)) = finished.next().await {
        results[index] = weighed(result)?;
    }
    Ok(results.into_iter().flatten().collect())
}

/// Posts one event, and then reads the key that it has in each of some states, which is `None` if it
/// has none. An error is the post's. A read's own is its result, since the event counts all the same.
pub async fn ingest_and_read(
    node: &Node,
    post: Post,
    event: Bytes,
    reads: Vec<(Target, ReadOptions)>,
) -> Result<(IngestReport, Vec<Result<Option<Found>, ApiError>>), ApiError> {
    for (target, options) in &reads {
        target.check(options)?;
    }
    let (settings, format) = (node.settings(), post.format);
    let (limits, max_bytes) = (settings.limits, Some(settings.max_request_bytes));
    let max_expansion_bytes = settings.max_expansion_bytes();
    let targets = Vec::from_iter(reads.iter().map(|(target, _)| target.clone()));
    let Some(Target { replicas, .. }) = targets.first().cloned() else {
        return Ok((
            ingest(node, post, Body::Whole { bytes: event, max_bytes }).await?,
            Vec::new(),
        ));
    };
    if let Some(stage) = targets
        .iter()
        .map(|it| &replicas.plan.states[it.index()])
        .find(|it| it.takes == Takes::Edits)
    {
        return Err(bad_request(format!(
            "state '{}' comes from rows, so an event has no key in it; read it once the post is answered",
            stage.name
        )));
    }
    let (body, source) = (event.clone(), post.source.clone());
    let turn = replicas.resources.key_searches.clone().acquire_owned().await;
    let keys = exec::blocking(move || {
        let (_turn, body) = (turn, Body::Whole { bytes: body, max_bytes }.into_stream()?);
        let allowance =
            Allowance::new(max_expansion_bytes, Some(&replicas.resources.expansion_turn));
        let keys = router::keys_of_event(
            (&replicas.plan, source.as_deref()),
            replicas.resources.lookups(),
            limits,
            allowance,
            format,
            body,
        )?;
        Ok(Vec::from_iter(targets.iter().map(|it| keys[it.index()].clone())))
    });
    let keys = keys.await?;
    let report = ingest(node, post, Body::Whole { bytes: event, max_bytes }).await?;

    let has_key = Vec::from_iter(keys.iter().map(Option::is_some));
    let reads = reads.into_iter().zip(keys).filter_map(|((target, options), key)| {
        let options = ReadOptions { after: Some(report.position).into(), ..options };
        Some(Ok(KeyRead { target, key: key?, options }))
    });
    let results = match get_all(reads.collect()).await {
        Ok(found) => {
            let mut found = found.into_iter();
            has_key
                .iter()
                .map(|has_key| has_key.then(|| found.next()).flatten().transpose())
                .collect()
        }
        Err(error) => has_key.iter().map(|_| Err(error.clone())).collect(),
    };
    Ok((report, results))
}
