//! A job's graph, and keys of several parts.

use qstate_tests::Server;

use super::{browse, fits_the_screen};

const SHOP: &str = r#"name = "shop"
sources = { orders = { primary_key = "id" }, customers = { primary_key = "id" } }

[[state]]
name = "sales"
from = "orders"
join = { state = "customers", on = "customer_id", into = "customer" }
key = ["customer.country", "item"]
value = "count(*)"

[[state]]
name = "items"
from = "sales"
key = "key[0]"
value = "count(*)"
"#;

#[test]
fn the_graph_has_each_stage_and_a_key_is_typed_in_parts() {
    let server = Server::with_job(SHOP);
    for (source, row) in [
        ("customers", r#"{"id": 1, "country": "DE"}"#),
        ("orders", r#"{"id": 7, "customer_id": 1, "item": "tea"}"#),
    ] {
        server
            .job("shop")
            .request("POST", &format!("/events?source={source}"))
            .body(row)
            .send()
            .expect(200);
    }
    let browser = browse(&server, "#/jobs/shop");
    browser.follow("Dataflow");
    browser.sees(".graph > div:not(:first-child) h3", &["sales", "items"]);
    browser.sees_mention(".graph [aria-label=sales]", "joined to customers");
    assert!(fits_the_screen(&browser));

    browser.evaluate("location.hash = '#/jobs/shop/explore?state=sales'");
    browser.enter("#key", "DE");
    browser.sees_mention(".followed", "No such key");
    browser.enter("#key-2", "tea");
    browser.sees(".key-head h3", &[r#"["DE","tea"]"#]);
    browser.assert_clean_console(&[]);
}
