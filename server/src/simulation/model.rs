//! The simulated job, and what its states must be after any number of its records.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use qstate_proto::wire::Content;
use serde_json::{Value, json};

use crate::job::{JobFile, Plan};
use crate::time::{MINUTE, Millis, SECOND};

const TTL: Millis = 30 * SECOND;
pub const STATES: usize = 5;

/// `more_states` follow the model's own in the job file.
pub fn job_file(partitions: u32, more_states: &str) -> String {
    format!(
        r#"name = "simulated"
        partitions = {partitions}
        step = [{{ filter = "amount > 0" }}]
        state = [
            {{ name = "counts", key = "key", value = "count(*)" }},
            {{ name = "totals", key = "key", delete_when = "amount = 9", value = {{ sum = "sum(amount)", kinds = "count(distinct amount)" }} }},
            {{ name = "kept", key = "key", delete_when = "amount = 9", value = "count(*)" }},
            {{ name = "recent", key = "key", value = "count(*)", ttl = "30s" }},
            {{ name = "minutes", key = "key", value = "count(*)", window = {{ type = "tumbling", size = "1m" }} }},
            {more_states}
        ]"#
    )
}

pub fn plan(partitions: u32, more_states: &str) -> Plan {
    JobFile::from_bytes(job_file(partitions, more_states).as_bytes()).unwrap().check().unwrap()
}

pub fn key(number: u8) -> String {
    format!("key-{number}")
}

pub struct Record {
    key: u8,
    /// `None` is a broken line, and 0 is filtered.
    amount: Option<u64>,
    /// The log's clock when it was appended.
    pub arrived_at: Millis,
}

impl Record {
    pub fn random(keys: u8, random: &mut Rng) -> Self {
        let amount = Some(random.u64(..11)).filter(|amount| *amount < 10);
        Self { key: random.u8(..keys), amount, arrived_at: 0 }
    }

    pub fn line(&self) -> String {
        match self.amount {
            Some(amount) => format!("{}\n", json!({"key": key(self.key), "amount": amount})),
            None => "broken\n".to_owned(),
        }
    }
}

/// How many are filtered, and how many rejected.
pub fn refused(records: &[Record]) -> [u64; 2] {
    [Some(0), None].map(|amount| records.iter().filter(|it| it.amount == amount).count() as u64)
}

/// What each state has for a key once `records` are applied, and the log's clock is at `clock`.
pub fn values(records: &[Record], key: u8, clock: Millis) -> [Option<Value>; STATES] {
    let (mut count, mut amounts, mut minutes) = (0, Vec::new(), BTreeMap::new());
    let (mut recent, mut expires_at) = (0, Millis::MIN);
    for record in records.iter().filter(|it| it.key == key) {
        let Some(amount @ 1..) = record.amount else { continue };
        count += 1;
        if amount == 9 {
            amounts.clear()
        } else {
            amounts.push(amount)
        }
        recent = if record.arrived_at < expires_at { recent + 1 } else { 1 };
        expires_at = record.arrived_at + TTL;
        *minutes.entry(record.arrived_at / MINUTE * MINUTE).or_insert(0) += 1;
    }
    let (sum, kinds) = (amounts.iter().sum::<u64>(), BTreeSet::from_iter(&amounts).len());
    [
        (count > 0).then(|| json!(count)),
        (kinds > 0).then(|| json!({"sum": sum, "kinds": kinds})),
        (kinds > 0).then(|| json!(amounts.len())),
        (clock < expires_at).then(|| json!(recent)),
        (count > 0).then(|| json!(Vec::from_iter(minutes))),
    ]
}

/// An answer in the form of [`values`].
pub fn value_of(content: Content) -> Value {
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    match content {
        Content::Value(json) => parse(&json),
        Content::Windows { windows, .. } => {
            windows.iter().map(|it| json!([it.start, parse(&it.value)])).collect()
        }
        Content::Merged(_) => unreachable!("no merge is asked for"),
    }
}
