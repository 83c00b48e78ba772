//! Several sources, a table, a lookup, and states of rows.

use qstate_server::{Fold, Job, Rows, Source, Table};
use serde::Deserialize;

#[derive(Deserialize)]
struct Click {
    customer_id: u64,
}

#[derive(Deserialize)]
struct Customer {
    country: String,
}

pub fn job() -> Job {
    let mut job = Job::new("shop");
    for table in ["customers", "orders"] {
        job.table(table, Source::http(), Table::new("id").delete_when("deleted"));
    }
    let revenue =
        Rows::of("orders", "customer.country").join("customers", "customer_id", "customer");
    job.state("revenueByCountry", revenue.field("total", "sum(amount)"));
    job.state("countriesByClicks", Rows::of("clicksByCountry", "value").field("n", "count(*)"));
    let [web, app] = ["web", "app"].map(|name| job.named_source::<Click>(name, Source::http()));
    web.union(&app)
        .lookup(
            "customers",
            |it| it.customer_id,
            |_, customer: Option<Customer>| customer.map(|it| it.country),
        )
        .key_by(|country| country.clone().unwrap_or_else(|| "none".to_owned()))
        .as_queryable_state("clicksByCountry", Fold::new(0u64, |count, _| count + 1));
    job
}
