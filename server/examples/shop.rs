//! A job in Rust: each user's basket, and their last purchase.
//!
//! ```sh
//! cargo run --release --example shop
//! curl -d '{"user": "u1", "item": "tea", "cents": 450}' localhost:8081/v1/jobs/shop/events
//! curl localhost:8081/v1/jobs/shop/states/baskets/keys/u1
//! ```

use std::process::ExitCode;

use qstate_server::{Fold, Job, Last, Source};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Purchase {
    user: String,
    item: String,
    cents: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Basket {
    items: u64,
    cents: u64,
    dearest: String,
    dearest_cents: u64,
}

fn add(mut basket: Basket, purchase: &Purchase) -> Basket {
    if basket.items == 0 || purchase.cents > basket.dearest_cents {
        basket.dearest.clone_from(&purchase.item);
        basket.dearest_cents = purchase.cents;
    }
    basket.items += 1;
    basket.cents += purchase.cents;
    basket
}

fn main() -> ExitCode {
    let mut job = Job::new("shop");
    job.source::<Purchase>(Source::http())
        .key_by(|purchase| purchase.user.clone())
        .as_queryable_state("baskets", Fold::new(Basket::default(), add))
        .as_queryable_state("lastPurchase", Last::new());
    qstate_server::main_with(job)
}
