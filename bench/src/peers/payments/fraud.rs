//! Every feature of `examples/fraud`, beside Flink.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use qstate_client::Decimal;
use serde::Deserialize;

use super::{EVENTS_PER_SECOND, FEW_CARDS, scan, scan_minutes};
use crate::data::{cached_lines, file_source};
use crate::payments::{MINUTE_MS, Payment, Payments, cents_of};
use crate::peers::board::Board;
use crate::peers::counting::rate;
use crate::peers::digest::Digest;
use crate::peers::systems::jvm::{Backend, Flink};
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::Settings;

const JOB: &str = include_str!("../../../../examples/fraud/fraud.toml");
const EVENTS: usize = 5_000_000;
const EARTH_KM: f64 = 6371.0;

/// A payment as that job takes it. A card has 30 merchants near its home, and is seldom used far away.
pub struct Purchase {
    pub payment: Payment,
    pub merchant: usize,
    pub is_declined: bool,
    /// In degrees.
    place: [f64; 2],
}

impl Purchase {
    pub fn draw(payments: &Payments, index: usize) -> Self {
        let (payment, mut rng) = payments.draw(index);
        let (merchant, is_far) =
            ((payment.card * 7 + rng.usize(..30)) % 20_000, rng.u16(..2000) == 0);
        let east = if is_far {
            rng.i64(-120_000..-70_000)
        } else {
            (payment.card % 20_000) as i64 + rng.i64(0..300)
        };
        let place = [rng.i64(48_000..48_300), east].map(|it| it as f64 / 1000.0);
        Self { payment, merchant, is_declined: rng.u8(..20) == 0, place }
    }

    /// Its members, apart from its time and place.
    pub fn members(&self) -> String {
        let Self { payment: Payment { card, cents, .. }, merchant, is_declined, .. } = self;
        let amount = format!("{}.{:02}", cents / 100, cents % 100);
        format!(
            r#""card":"c{card:09}","merchant":"m{merchant}","amount":{amount},"declined":{is_declined}"#
        )
    }

    fn line(&self, index: usize) -> String {
        let (members, [lat, lon], at) = (self.members(), self.place, self.payment.at_ms);
        let rest = r#""currency":"EUR","name":"The corner shop by the station","device":{"os":"android","ip":"10.20.30.40"}"#;
        format!(
            r#"{{"id":"{index:016x}",{members},{rest},"lat":{lat:.3},"lon":{lon:.3},"at":{at}}}"#
        )
    }

    fn km_from(&self, other: &Self) -> f64 {
        let ([lat, lon], [lat0, lon0]) =
            (self.place.map(f64::to_radians), other.place.map(f64::to_radians));
        let [north, east] = [lat - lat0, lon - lon0].map(|it| (it / 2.0).sin().powi(2));
        2.0 * EARTH_KM * (north + lat.cos() * lat0.cos() * east).sqrt().asin()
    }
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let payments = Payments::unwritten(settings.scaled(EVENTS), FEW_CARDS);
    let path = cached_lines("purchases", payments.events, |index| {
        Purchase::draw(&payments, index).line(index)
    })?;
    let job_file = format!("source = {}\n{JOB}", file_source(&path));
    let (flink, truth, backend) =
        (Flink::prepare("fraud", &path, 0)?, truth(&payments), Backend::RocksDb("1g"));
    let scores = take_turns(settings.runs, 2, |turn| {
        if turn == 1 {
            return flink.rate(backend, payments.events, truth);
        }
        let server = Server::start(&settings.server()?, &[])?;
        let score = rate(&server, &job_file, payments.events)?;
        digest(&server)?.check(truth).map(|()| score)
    })?;
    board.add(
        "The fraud example",
        EVENTS_PER_SECOND,
        &scores[0],
        &[(backend.name(), &scores[1], 5.0)],
    );
    board.check_memory("The fraud example", &scores[0], 1024);
    Ok(())
}

/// As `Fraud.java` weighs a minute's payments, cents spent, declines and merchants.
fn of_minute(sums: [u64; 4], minute: i64) -> i64 {
    sums.iter().fold(0, |sum, it| sum * 31 + *it as i64) * minute
}

fn truth(payments: &Payments) -> Digest {
    let (mut minutes, mut merchants) = (HashMap::<_, [u64; 4]>::new(), HashSet::new());
    let (mut pairs, mut cards) = (HashMap::new(), HashMap::new());
    for it in (0..payments.events).map(|index| Purchase::draw(payments, index)) {
        let Payment { card, cents, at_ms } = it.payment;
        let (minute, declines) = (at_ms / MINUTE_MS, u64::from(it.is_declined));
        let more = [
            1,
            cents * (1 - declines),
            declines,
            merchants.insert((card, minute, it.merchant)).into(),
        ];
        minutes
            .entry((card, minute))
            .or_default()
            .iter_mut()
            .zip(more)
            .for_each(|(sum, more)| *sum += more);
        pairs.entry((card, it.merchant)).or_insert((0, at_ms)).0 += 1;
        let since = |(before, _): (Purchase, i64)| {
            (at_ms / 1000 - before.payment.at_ms / 1000) as i64 * 31
                + it.km_from(&before).round() as i64
        };
        let value = cards.remove(&card).map_or(0, since);
        cards.insert(card, (it, value));
    }
    let (mut digest, name) = (Digest::default(), payments.cards.name);
    cards.iter().for_each(|(card, (_, value))| digest.add(&name(*card), *value));
    minutes.iter().for_each(|((card, minute), sums)| {
        digest.add(&name(*card), of_minute(*sums, *minute as i64))
    });
    for ((card, merchant), (visits, first_ms)) in pairs {
        digest.add(&format!("{}m{merchant}", name(card)), (visits * first_ms) as i64);
    }
    digest
}

fn digest(server: &Server) -> Result<Digest> {
    #[derive(Deserialize)]
    struct Minute {
        payments: u64,
        spent: Option<Decimal>,
        decline_rate: f64,
        merchants: u64,
    }
    #[derive(Deserialize)]
    struct Card {
        seconds_since_last: Option<i64>,
        km_from_last: Option<f64>,
    }
    #[derive(Deserialize)]
    struct Pair {
        visits: i64,
        first_at: Timestamp,
    }

    let (client, mut digest) = (&server.client, Digest::default());
    scan_minutes(server, &client.state("pay", "velocity"), |card, it: &Minute, minute| {
        let (cents, declines) =
            (it.spent.as_ref().map_or(Ok(0), cents_of)?, it.decline_rate * it.payments as f64);
        digest.add(
            card,
            of_minute([it.payments, cents, declines.round() as u64, it.merchants], minute),
        );
        Ok(())
    })?;
    scan(server, &client.state("pay", "card"), |card, it: Card| {
        digest.add(
            card,
            it.seconds_since_last.unwrap_or(0) * 31 + it.km_from_last.unwrap_or(0.0) as i64,
        );
        Ok(())
    })?;
    scan(server, &client.state("pay", "pairs"), |key, it: Pair| {
        digest.add(
            &serde_json::from_str::<[&str; 2]>(key)?.concat(),
            it.visits * it.first_at.as_millisecond(),
        );
        Ok(())
    })?;
    Ok(digest)
}
