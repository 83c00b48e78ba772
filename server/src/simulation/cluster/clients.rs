//! What the cluster's clients ask, and what they may be told.
//!
//! One sender posts its requests in order, and each until it is acknowledged. So the log always holds the
//! first so many records. A read must show a key as it was after some number of them: no more than were
//! sent when it ended, and no fewer than were acknowledged, or shown, when it began.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use qstate_proto::ApiError;
use qstate_proto::wire::{Entry, Scan};
use serde_json::Value;

use crate::node::Node;
use crate::query::{self, Body, ReadOptions, Submit, Target};
use crate::runtime::{Post, Wait};
use crate::simulation::History;
use crate::simulation::model::{self, Record};

const JOB: &str = "simulated";
const KEYS: u8 = 12;
/// The model's first states, which do not depend on time, and one that has the first's values after two stages.
const STATES: [&str; 4] = ["counts", "totals", "kept", "staged"];
const STAGES: &str = "{ name = 'joined', from = 'counts', join = { state = 'counts', on = 'key', into = 'it' }, \
    where = 'it IS NOT NULL', key = 'key', value = 'max(it)' }, \
    { name = 'staged', from = 'joined', key = 'key', value = 'sum(value)' },";

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<Knowledge>>);

#[derive(Default)]
struct Knowledge {
    records: Vec<Record>,
    /// The records after these are the request that is being sent.
    acknowledged: usize,
    /// By state and key: the fewest records that a read has shown.
    shown: [[usize; KEYS as usize]; STATES.len()],
    history: History,
}

impl Clients {
    pub fn note(&self, what: &'static str, times: u64) {
        if times > 0 {
            *self.0.lock().history.entry(what).or_default() += times;
        }
    }

    pub fn history(&self) -> History {
        self.0.lock().history.clone()
    }

    pub fn is_all_acknowledged(&self) -> bool {
        let knowledge = self.0.lock();
        knowledge.acknowledged == knowledge.records.len()
    }

    /// Sends the request that is not yet acknowledged, of which other attempts may be under way, or else
    /// a new one.
    pub async fn post(self, node: Arc<Node>) -> Result<(), ApiError> {
        let (request, body, refused) = {
            let Knowledge { records, acknowledged, .. } = &mut *self.0.lock();
            if *acknowledged == records.len() {
                let mut random = Rng::new();
                records.extend((0..fastrand::u8(1..8)).map(|_| Record::random(KEYS, &mut random)));
            }
            let sent = &records[*acknowledged..];
            (
                *acknowledged..records.len(),
                String::from_iter(sent.iter().map(Record::line)),
                model::refused(sent),
            )
        };
        let (name, key) = ("post".to_owned(), Some(request.start as u128));
        let (job, body) = (node.job(JOB)?.id, Body::Whole { bytes: body.into(), max_bytes: None });
        let post = Post {
            job,
            source: None,
            name,
            format: None,
            request: key,
            wait: Wait::Applied,
            decoded_by: None,
            may_forward: true,
        };
        let report = query::ingest(&node, post, body).await?;
        let told = (
            report.accepted + report.filtered + report.rejected,
            [report.filtered, report.rejected],
        );
        assert_eq!(told, (request.len() as u64, refused), "every record is accounted for");
        let acknowledged = &mut self.0.lock().acknowledged;
        *acknowledged = request.end.max(*acknowledged);
        Ok(())
    }

    /// Reads a state by a get, a multi-get or a scan.
    pub async fn read(self, node: Arc<Node>) -> Result<(), ApiError> {
        let (state, accepts_stale) = (fastrand::usize(..STATES.len()), fastrand::u8(..8) == 0);
        let floors = {
            let knowledge = self.0.lock();
            knowledge.shown[state].map(|shown| shown.max(knowledge.acknowledged))
        };
        let target = Target::new(&*node.job(JOB)?, STATES[state])?;
        let options = ReadOptions { accepts_stale, ..ReadOptions::default() };
        let (found, kind): (Vec<(u8, Option<Entry>)>, _) = match fastrand::u8(..3) {
            0 => {
                let key = fastrand::u8(..KEYS);
                (vec![(key, target.get(&model::key(key), &options).await?.0.entry)], "a get")
            }
            1 => {
                let found = target.get_many((0..KEYS).map(model::key).collect(), &options).await?;
                ((0..).zip(found.entries).collect(), "a multi-get")
            }
            _ => {
                let page = target.scan(&Scan::default(), &options).await?;
                assert!(page.next.is_none() && page.entries.is_sorted_by(|a, b| a.0 < b.0));
                let mut entries = BTreeMap::from_iter(page.entries);
                ((0..KEYS).map(|key| (key, entries.remove(&model::key(key)))).collect(), "a scan")
            }
        };
        self.note(kind, 1);
        let Knowledge { records, shown, .. } = &mut *self.0.lock();
        for (key, entry) in found {
            let value = entry.map(|entry| model::value_of(entry.content));
            let floor = if accepts_stale { 0 } else { floors[usize::from(key)] };
            let fits =
                |count: &usize| model::values(&records[..*count], key, 0)[state % 3] == value;
            let Some(count) = (floor..=records.len()).find(fits) else {
                let (state, sent) = (STATES[state], records.len());
                panic!(
                    "{kind} shows {value:?} for key {key} of {state}, after {floor} to {sent} records"
                );
            };
            if !accepts_stale {
                let shown = &mut shown[state][usize::from(key)];
                *shown = count.max(*shown);
            }
        }
        Ok(())
    }

    /// Makes the job, or updates it. Each `version` has one state more than the last.
    pub async fn submit(
        self,
        node: Arc<Node>,
        partitions: u32,
        version: usize,
        sink: String,
    ) -> Result<(), ApiError> {
        let added = (0..version)
            .map(|it| format!("{{ name = 'added-{it}', key = 'key', value = 'count(*)' }},"));
        let sent = format!(
            "{{ name = 'sent', key = 'key', delete_when = 'amount = 9', value = 'count(*)', \
             sink = {{ type = 'file', path = '{sink}', every = '100ms' }} }},"
        );
        let job_file = model::job_file(
            partitions,
            &String::from_iter([sent, STAGES.to_owned()].into_iter().chain(added)),
        )
        .into();
        let (job, overrides, from_savepoint, idempotency_key) = Default::default();
        query::submit(&node, Submit { job, job_file, overrides, from_savepoint, idempotency_key })
            .await?;
        self.note("an update", u64::from(version > 0));
        Ok(())
    }

    /// Whether the sink's last line for each key has what all the records have made of it.
    pub fn has_sink_caught_up(&self, sink: &Path) -> bool {
        let lines = std::fs::read_to_string(sink).unwrap();
        let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let last =
            BTreeMap::from_iter(lines.map(|it| (it["key"].to_string(), it.get("value").cloned())));
        let records = &self.0.lock().records;
        (0..KEYS).all(|key| {
            let sent = last.get(&Value::from(model::key(key)).to_string()).cloned().flatten();
            sent == model::values(records, key, 0)[2]
        })
    }
}
