//! Purchases, what they should add up to, and the sender and reader that run through the kills.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use qstate_tests::{Background, Job, eventually, json_lines};
use serde::{Deserialize, Serialize};

const USERS_PER_SENDER: u64 = 100;
const BATCH: u64 = 200;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Purchase {
    user: String,
    item: String,
    cents: u64,
}

/// A stretch of a sender's endless purchases. Senders share no user, so each user's have one order.
pub fn purchases(sender: u64, numbers: Range<u64>) -> Vec<Purchase> {
    let purchase = |number| {
        let mut random = fastrand::Rng::with_seed(sender << 32 | number);
        let item = random.u64(1..10_000);
        let user = user(sender, random.u64(..USERS_PER_SENDER));
        // An item has one price and a price one item, so there is no tie for the dearest.
        Purchase { user, item: format!("item-{item}"), cents: item * 5 }
    };
    numbers.map(purchase).collect()
}

fn user(sender: u64, number: u64) -> String {
    format!("user-{sender}-{number}")
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Basket {
    pub items: u64,
    pub cents: u64,
    dearest: String,
    dearest_cents: u64,
}

#[derive(Default)]
pub struct User {
    pub basket: Basket,
    pub last: Purchase,
}

/// What the shop should hold.
#[derive(Default)]
pub struct Model {
    pub purchases: u64,
    pub users: BTreeMap<String, User>,
}

impl Model {
    pub fn of(purchases: impl IntoIterator<Item = Purchase>) -> Self {
        let mut model = Self::default();
        for purchase in purchases {
            model.purchases += 1;
            let user = model.users.entry(purchase.user.clone()).or_default();
            user.basket.items += 1;
            user.basket.cents += purchase.cents;
            if purchase.cents > user.basket.dearest_cents {
                user.basket.dearest_cents = purchase.cents;
                user.basket.dearest.clone_from(&purchase.item);
            }
            user.last = purchase;
        }
        model
    }
}

/// Posts one batch after another, each until it is acknowledged.
pub struct Sender {
    number: u64,
    acknowledged: Background<u64>,
}

impl Sender {
    pub fn start(shop: Job, number: u64) -> Self {
        let acknowledged = Background::repeat(0u64, move |batches| {
            post(&shop, number, *batches);
            if batches.is_multiple_of(4) {
                // A retry from long ago, as if its answer had been lost.
                post(&shop, number, *batches / 2);
            }
            *batches += 1;
        });
        Self { number, acknowledged }
    }

    /// Stops, and returns every purchase that was acknowledged.
    pub fn finish(self) -> Vec<Purchase> {
        purchases(self.number, 0..self.acknowledged.finish() * BATCH)
    }
}

fn post(shop: &Job, sender: u64, batch: u64) {
    let body = json_lines(purchases(sender, batch * BATCH..(batch + 1) * BATCH));
    let key = format!("{sender}-{batch}");
    let reply = eventually("the batch is acknowledged", || {
        match shop.events(&body).header("Idempotency-Key", &key).try_send() {
            Ok(reply) if !matches!(reply.status, 429 | 503 | 504) => Ok(reply),
            try_again => Err(Box::new(try_again)),
        }
    });
    assert_eq!(reply.expect(200)["accepted"], BATCH);
}

/// Polls some baskets, and fails if one shrinks or vanishes.
///
/// It uses HTTP, since the Rust client would hide the fault by asking for nothing older.
pub struct Reader(Background<[u64; 8]>);

impl Reader {
    pub fn start(shop: Job) -> Self {
        Self(Background::repeat([0; 8], move |highest| {
            for (number, highest) in (0..).zip(highest) {
                if let Some(items) = items_of(&shop, &user(0, number)) {
                    assert!(items >= *highest, "a basket went from {highest} items to {items}");
                    *highest = items;
                }
                thread::sleep(Duration::from_micros(500));
            }
        }))
    }

    pub fn finish(self) {
        assert!(self.0.finish().iter().any(|&items| items > 0), "the reader saw nothing");
    }
}

/// `None` if the server is down or says that it is not ready.
fn items_of(shop: &Job, user: &str) -> Option<u64> {
    let reply = shop.lookup("baskets", user).try_send().ok()?;
    match reply.status {
        404 => {
            reply.error("unknown_key");
            Some(0)
        }
        503 => {
            reply.error("not_ready");
            None
        }
        _ => Some(reply.expect(200)["value"]["items"].as_u64().unwrap()),
    }
}
