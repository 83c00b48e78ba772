//! Five features of each card's last hour, from events that are posted over the network, beside Beava.
//!
//! Beava has no event time and refuses fields that it is not told of, so both get flat events with only what
//! the features use, timed by their arrival.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fraud::Purchase;
use super::{EVENTS_PER_SECOND, FEW_CARDS};
use crate::http::Connection;
use crate::payments::Payments;
use crate::peers::board::{Board, Score};
use crate::peers::systems::beava::Beava;
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::Settings;

const EVENTS: usize = 3_000_000;
const BATCH_EVENTS: usize = 1000;
const CONNECTIONS: usize = 4;

pub const JOB: &str = r#"
name = "pay"
[[state]]
name = "card"
key = "card"
window = { type = "tumbling", size = "1m", retain = "1h" }
[state.value]
payments = "count(*)"
spent = "sum(amount)"
declines = "count(*) FILTER (WHERE declined)"
most = "max(amount)"
merchants = "count(distinct merchant)"
"#;

pub fn pipeline() -> Value {
    let schema = |fields| json!({"fields": fields, "optional_fields": []});
    let of = |op, field| json!({"op": op, "params": {"field": field, "window": "1h"}});
    let features = json!({
        "payments": {"op": "count", "params": {"window": "1h"}},
        "spent": of("sum", "amount"),
        "declines": {"op": "count", "params": {"window": "1h", "where": "(declined == true)"}},
        "most": of("max", "amount"),
        "merchants": of("n_unique", "merchant"),
    });
    json!({"nodes": [
        {"kind": "event", "name": "Payment", "schema": schema(json!({"card": "str", "merchant": "str", "amount": "f64", "declined": "bool"}))},
        {
            "kind": "derivation", "name": "Card", "output_kind": "table", "upstreams": ["Payment"], "table_primary_key": ["card"],
            "ops": [{"op": "group_by", "keys": ["card"], "agg": features}],
            "schema": schema(json!({"card": "str", "payments": "i64", "spent": "f64", "declines": "i64", "most": "f64", "merchants": "i64"})),
        },
    ]})
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Features {
    payments: u64,
    spent: f64,
    declines: u64,
    most: f64,
    merchants: u64,
}

/// What each card's features must come to.
pub struct Truth {
    cards: Vec<String>,
    /// By card: its payments, cents, declines, most cents, and merchants.
    features: Vec<[u64; 5]>,
}

/// The events as JSON.
pub fn draw(events: usize) -> (Vec<String>, Truth) {
    let payments = Payments::unwritten(events, FEW_CARDS);
    let (mut features, mut merchants) = (vec![[0; 5]; FEW_CARDS], BTreeSet::new());
    let events = Vec::from_iter((0..events).map(|index| {
        let it = Purchase::draw(&payments, index);
        let (card, cents) = (it.payment.card, it.payment.cents);
        let [count, spent, declines, most, distinct] = features[card];
        let is_new = merchants.insert((card, it.merchant));
        features[card] = [
            count + 1,
            spent + cents,
            declines + u64::from(it.is_declined),
            most.max(cents),
            distinct + u64::from(is_new),
        ];
        format!("{{{}}}", it.members())
    }));
    (events, Truth { cards: (0..FEW_CARDS).map(payments.cards.name).collect(), features })
}

impl Truth {
    pub fn check_qstate(&self, server: &Server) -> Result<()> {
        let hour =
            server.client.state("pay", "card").last(Duration::from_secs(3600), Default::default());
        let found = server.block_on(hour.get_many(&self.cards))?;
        self.check(found.into_iter().map(|it| it.map(|it| it.value).unwrap_or_default()))
    }

    pub fn check_beava(&self, beava: &Beava) -> Result<()> {
        let mut found = Vec::new();
        for cards in self.cards.chunks(500) {
            let requests =
                Vec::from_iter(cards.iter().map(|card| json!({"table": "Card", "key": card})));
            let mut answer = beava.post("/batch_get", &json!({"requests": requests}))?;
            found.extend(serde_json::from_value::<Vec<Features>>(answer["results"].take())?);
        }
        self.check(found.into_iter())
    }

    fn check(&self, found: impl Iterator<Item = Features>) -> Result<()> {
        let cents = |amount: f64| (amount * 100.0).round() as u64;
        let found =
            Vec::from_iter(found.map(|it| {
                [it.payments, cents(it.spent), it.declines, cents(it.most), it.merchants]
            }));
        ensure!(found.len() == self.features.len(), "{} cards were read", found.len());
        let wrong = found.iter().zip(&self.features).find(|(found, truth)| found != truth);
        ensure!(wrong.is_none(), "a card has the first of these, and not the second: {wrong:?}");
        Ok(())
    }
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let (events, truth) = draw(settings.scaled(EVENTS));
    let (mut posts, mut pushes) = (Vec::new(), Vec::new());
    for batch in events.chunks(BATCH_EVENTS) {
        let mut frames = Vec::new();
        batch.iter().for_each(|event| Beava::write_push("Payment", event, &mut frames));
        posts.push(Connection::post("/v1/jobs/pay/events", (batch.join("\n") + "\n").as_bytes()));
        pushes.push((frames, batch.len()));
    }

    let scores = take_turns(settings.runs, 2, |turn| {
        if turn == 0 {
            let server = Server::start(&settings.server()?, &[])?;
            server.block_on(server.client.submit(JOB))?;
            let address = &server.process.http;
            let figure = send(events.len(), |first| {
                let mut http = Connection::open(address)?;
                posts
                    .iter()
                    .skip(first)
                    .step_by(CONNECTIONS)
                    .try_for_each(|post| http.ask(post).map(drop))
            })?;
            let usage = server.usage()?;
            return truth.check_qstate(&server).map(|()| Score { figure, usage });
        }
        let beava = Beava::start()?;
        beava.post("/register", &pipeline())?;
        let figure =
            send(events.len(), |first| beava.push(pushes.iter().skip(first).step_by(CONNECTIONS)))?;
        let usage = beava.usage()?;
        truth.check_beava(&beava).map(|()| Score { figure, usage })
    })?;
    board.add(
        "Five features, posted",
        EVENTS_PER_SECOND,
        &scores[0],
        &[("Beava", &scores[1], 2.0)],
    );
    board.check_memory("Five features, posted", &scores[0], 1024);
    Ok(())
}

/// Runs `connection` for each number, side by side, and returns the events a second.
fn send(events: usize, connection: impl Fn(usize) -> Result<()> + Sync) -> Result<f64> {
    let (began, connection) = (Instant::now(), &connection);
    thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..CONNECTIONS).map(|first| scope.spawn(move || connection(first))));
        threads.into_iter().try_for_each(|it| it.join().ok().context("a sender has panicked")?)
    })?;
    Ok(events as f64 / began.elapsed().as_secs_f64())
}
