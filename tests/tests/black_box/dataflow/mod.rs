//! Several sources, tables, lookups, joins and states of states.

mod checks;
mod cluster;
mod joins;
mod lookups;
mod nexmark;
mod postgres;
mod purges;
mod random;
mod stages;
mod tables;
mod updates;

use qstate_proto::report::IngestReport;
use qstate_tests::{Job, Request, json_lines};
use serde_json::{Value, from_value, json};

const SHOP: &str = r#"name = "shop"
partitions = 4

[sources.customers]
primary_key = "id"
delete_when = "deleted"

[sources.orders]
primary_key = "id"
delete_when = "deleted"

[sources.clicks]
step = [{ lookup = { state = "customers", key = "customer_id", into = "customer" } }]

[[state]]
name = "clicksByCountry"
from = "clicks"
key = "coalesce(customer.country, 'none')"
value = "count(*)"

[[state]]
name = "revenueByCountry"
from = "orders"
join = { state = "customers", on = "customer_id", into = "customer" }
key = "customer.country"
value = { orders = "count(*)", total = "sum(amount)" }

[[state]]
name = "countriesBySize"
from = "revenueByCountry"
key = "CASE WHEN total > 1000 THEN 'large' ELSE 'small' END"
value = "count(*)"
"#;

fn posting(job: &Job, source: &str, body: impl AsRef<[u8]>) -> Request {
    job.request("POST", &format!("/events?source={source}")).body(body)
}

#[track_caller]
fn post(job: &Job, source: &str, records: impl IntoIterator<Item = Value>) -> IngestReport {
    from_value(posting(job, source, json_lines(records)).send().expect(200)).unwrap()
}

fn customer(id: u64, country: &str) -> Value {
    json!({ "id": id, "country": country })
}

fn order(id: u64, customer: u64, amount: i64) -> Value {
    json!({ "id": id, "customer_id": customer, "amount": amount })
}

fn deleted(id: u64) -> Value {
    json!({ "id": id, "deleted": true })
}

/// Each key of a state with its value, or with the value of each window by its start.
#[track_caller]
fn all(job: &Job, state: &str) -> Value {
    let page = job.request("GET", &format!("/states/{state}/keys?limit=1000")).send().expect(200);
    assert_eq!(page["next"], Value::Null);
    let by = |list: &Value, name: &str, value: &dyn Fn(&Value) -> Value| -> Value {
        list.as_array()
            .unwrap()
            .iter()
            .map(|it| (it[name].as_str().unwrap().to_owned(), value(it)))
            .collect()
    };
    by(&page["entries"], "key", &|entry| {
        entry.get("windows").map_or_else(
            || entry["value"].clone(),
            |windows| by(windows, "start", &|it| it["value"].clone()),
        )
    })
}
