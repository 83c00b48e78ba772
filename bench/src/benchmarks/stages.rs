//! What a lookup costs a job, and what stages cost a post.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::data::file_source;
use crate::http::Connection;
use crate::payments::Payments;
use crate::samples::Samples;
use crate::server::Server;
use crate::settings::{Settings, scratch_dir};
use crate::table::{Table, Target};

const EVENTS: usize = 5_000_000;
const CARDS: usize = 50_000;
const POSTS: usize = 2000;

/// Events a second, without a lookup of each card's holder and with one.
fn rates(settings: &Settings) -> Result<[Samples; 2]> {
    let (payments, directory) =
        (Payments::generate(settings.scaled(EVENTS), CARDS)?, scratch_dir()?);
    let holder = |card| {
        let row = json!({"card": (payments.cards.name)(card), "name": format!("Holder {card}"), "country": "DE", "tier": card % 3});
        format!("{row}\n")
    };
    let path = directory.path().join("holders.jsonl");
    fs::write(&path, String::from_iter((0..CARDS).map(holder)))?;
    let extended = |source: String, more| source.replace(" }", &format!(", {more} }}"));
    let looking = format!(
        "name = 'pay'\nsources.holders = {}\nsources.payments = {}\n[[state]]\nname = 'byCard'\nfrom = 'payments'\n\
         key = 'card'\nwhere = 'holder.tier >= 0'\n{}",
        extended(file_source(&path), "primary_key = 'card'"),
        extended(
            file_source(&payments.path),
            "step = [{ lookup = { state = 'holders', key = 'card', into = 'holder' } }]"
        ),
        Payments::TOTALS
    );
    Samples::alternate(settings.runs, [payments.job(Payments::TOTALS), looking], |job| {
        let server = Server::start(&settings.server()?, &[])?;
        let seconds = server.run_to_end(job)?.as_secs_f64();
        payments.check_totals(&server).map(|()| payments.events as f64 / seconds)
    })
}

/// The median microseconds of a post of one event, with one stage and with three.
fn latencies(settings: &Settings) -> Result<[Samples; 2]> {
    Samples::alternate(settings.runs, [1, 3], |&stages| {
        let mut job =
            "name = 'j'\n[[state]]\nname = 's1'\nkey = 'item'\nvalue = 'count(*)'\n".to_owned();
        for (from, stage) in (1..).zip(2..=stages) {
            job += &format!(
                "[[state]]\nname = 's{stage}'\nfrom = 's{from}'\nkey = 'key'\nvalue = 'sum(value)'\n"
            );
        }
        let (server, posts) = (Server::start(&settings.server()?, &[])?, settings.scaled(POSTS));
        server.block_on(server.client.submit(&job))?;
        let (mut http, mut micros) = (Connection::open(&server.process.http)?, Vec::new());
        let post = Connection::post("/v1/jobs/j/events", br#"{"item": "tea"}"#);
        for _ in 0..posts {
            let sent = Instant::now();
            http.ask(&post)?;
            micros.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        let counted = server.get("j", &format!("s{stages}"), "tea")?;
        ensure!(counted == Some(posts), "the last stage has {counted:?} of {posts} posts");
        Ok(Samples::of(micros).median())
    })
}

pub fn run(settings: &Settings) -> Result<Table> {
    let ([plain, looking], [one, three]) = (rates(settings)?, latencies(settings)?);
    let mut table = Table::new("lookups and stages", &["Work", "Median (range)"]);
    table.row(&[&"Payments a second", &plain]);
    table.row(&[&"With a lookup", &looking]);
    table.row(&[&"A post to one stage, p50 µs", &one]);
    table.row(&[&"To three", &three]);
    table.check("With a lookup / without", looking.median() / plain.median(), Target::AtLeast(0.5));
    table.check("Three stages / one", three.median() / one.median(), Target::Under(3.0));
    Ok(table)
}
