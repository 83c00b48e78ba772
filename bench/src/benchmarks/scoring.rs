//! Reading ten states of a card in one request over HTTP, beside reading one.

use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::http::Connection;
use crate::payments::Payments;
use crate::samples::Samples;
use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target};

const EVENTS: usize = 1_000_000;
const CARDS: usize = 20_000;
const STATES: usize = 10;
const REQUESTS: usize = 20_000;

pub fn run(settings: &Settings) -> Result<Table> {
    let payments = Payments::generate(settings.scaled(EVENTS), settings.scaled(CARDS))?;
    let server = Server::start(&settings.server()?, &[])?;
    let state =
        |index| format!("\n[[state]]\nname = 's{index}'\nkey = 'card'\n{}", Payments::TOTALS);
    let states: String = (0..STATES).map(state).collect();
    server.run_to_end(&payments.job(&format!("value = 'count(*)'{states}")))?;

    let (truth, mut http) = (payments.totals(), Connection::open(&server.process.http)?);
    let mut rng = Rng::with_seed(1);
    let [one, ten] = Samples::alternate(settings.runs, [1, STATES], |&states| {
        let mut micros = Vec::new();
        for _ in 0..settings.scaled(REQUESTS) {
            let card = rng.usize(..payments.cards.len);
            let key = (payments.cards.name)(card);
            let read = |index| json!({"job": "pay", "state": format!("s{index}"), "key": key});
            let request = match states {
                1 => Connection::get(&format!("/v1/jobs/pay/states/s0/keys/{key}")),
                _ => Connection::post(
                    "/v1/get",
                    json!({"reads": Vec::from_iter((0..states).map(read))}).to_string().as_bytes(),
                ),
            };
            let asked = Instant::now();
            let answer = http.ask(&request)?;
            micros.push(asked.elapsed().as_secs_f64() * 1e6);

            let answer: Value = serde_json::from_slice(answer)?;
            let entries =
                answer["results"].as_array().map_or(std::slice::from_ref(&answer), |it| it);
            let is_right =
                |entry: &Value| entry["value"]["count"].as_u64().unwrap_or(0) == truth[card].0;
            ensure!(entries.len() == states && entries.iter().all(is_right), "{key} has {answer}");
        }
        Ok(Samples::of(micros).median())
    })?;
    let mut table =
        Table::new("one request at a time over HTTP", &["Request", "p50 µs: median (range)"]);
    table.row(&[&"A key of one state", &one]);
    table.row(&[&"That key of ten states", &ten]);
    table.check("Ten / one", ten.median() / one.median(), Target::Under(2.0));
    Ok(table)
}
