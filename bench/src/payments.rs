//! A day of card payments as companies have them: nested JSON of about 250 bytes, in order of time.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fastrand::Rng;
use qstate_client::Decimal;
use serde::Deserialize;

use crate::data::{Keys, SEED, cached_lines, file_source};
use crate::server::Server;

pub const MINUTE_MS: u64 = 60_000;
const START_MS: u64 = 1_735_689_600_000;
const DAY_MS: u64 = 86_400_000;

pub struct Payments {
    pub path: PathBuf,
    pub events: usize,
    pub cards: Keys,
}

/// What benchmarks compute from. The rest of a record is there to be skipped.
pub struct Payment {
    pub card: usize,
    pub cents: u64,
    pub at_ms: u64,
}

/// The value of [`Payments::TOTALS`].
#[derive(Deserialize)]
pub struct Totals {
    pub count: u64,
    pub total: Decimal,
}

impl Payments {
    pub const IN_MINUTES: &str = "window = { type = 'tumbling', size = '1m', retain = '7d' }";
    pub const TOTALS: &str = r#"value = { count = "count(*)", total = "sum(amount)" }"#;

    pub fn generate(events: usize, cards: usize) -> Result<Self> {
        Self::spelt(events, cards, "")
    }

    /// The same, with an exponent that makes each amount a float.
    pub fn with_floats(events: usize, cards: usize) -> Result<Self> {
        Self::spelt(events, cards, "e0")
    }

    /// With no file.
    pub fn unwritten(events: usize, cards: usize) -> Self {
        Self {
            path: PathBuf::new(),
            events,
            cards: Keys { len: cards, name: |card| format!("c{card:09}") },
        }
    }

    fn spelt(events: usize, cards: usize, exponent: &str) -> Result<Self> {
        let mut payments = Self::unwritten(events, cards);
        payments.path = cached_lines("payments", events, |index| payments.line(index, exponent))?;
        Ok(payments)
    }

    /// Also returns the generator for the rest of its record.
    pub fn draw(&self, index: usize) -> (Payment, Rng) {
        let mut rng = Rng::with_seed(SEED ^ (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let at_ms = START_MS + index as u64 * DAY_MS / self.events as u64;
        (Payment { card: rng.usize(..self.cards.len), cents: rng.u64(..30_000), at_ms }, rng)
    }

    fn line(&self, index: usize, exponent: &str) -> String {
        let (Payment { card, cents, at_ms }, mut rng) = self.draw(index);
        let (id, merchant, [a, b, c]) =
            (rng.u64(..), rng.u32(..20_000), [(); 3].map(|()| rng.u8(..)));
        let (card, code) = ((self.cards.name)(card), 5000 + merchant % 900);
        let status = if rng.u8(..20) == 0 { "declined" } else { "approved" };
        format!(
            "{{\"id\":\"{id:016x}-{index:08x}\",\"card\":\"{card}\",\"amount\":{}.{:02}{exponent},\"currency\":\"EUR\",\
             \"merchant\":{{\"id\":\"m{merchant}\",\"mcc\":{code},\"name\":\"The corner shop by the station\"}},\
             \"device\":{{\"os\":\"android\",\"ip\":\"10.{a}.{b}.{c}\"}},\"status\":\"{status}\",\"at\":{at_ms}}}",
            cents / 100,
            cents % 100,
        )
    }

    pub fn all(&self) -> impl Iterator<Item = Payment> {
        (0..self.events).map(|index| self.draw(index).0)
    }

    /// By card: how many payments it has, and of how many cents.
    pub fn totals(&self) -> Vec<(u64, u64)> {
        let mut totals = vec![(0, 0); self.cards.len];
        for Payment { card, cents, .. } in self.all() {
            totals[card] = (totals[card].0 + 1, totals[card].1 + cents);
        }
        totals
    }

    /// The job `pay`, with a state `byCard` that has these settings.
    pub fn job(&self, settings: &str) -> String {
        let (source, time) = (
            file_source(&self.path),
            if settings.contains("window") { "time.field = 'at'" } else { "" },
        );
        format!(
            "name = 'pay'\nsource = {source}\n{time}\n[[state]]\nname = 'byCard'\nkey = 'card'\n{settings}"
        )
    }

    /// Fails unless each card of a job with [`Self::TOTALS`] is right to the cent.
    pub fn check_totals(&self, server: &Server) -> Result<()> {
        let truth = self.totals();
        server.read_all("pay", "byCard", self.cards, |card, found: Option<Totals>| {
            let found = match found {
                Some(Totals { count, total }) => (count, cents_of(&total)?),
                None => (0, 0),
            };
            ensure!(found == truth[card], "card {card} has {found:?}, not {:?}", truth[card]);
            Ok(())
        })
    }
}

pub fn cents_of(amount: &Decimal) -> Result<u64> {
    Ok((amount.as_str().parse::<f64>()? * 100.0).round() as u64)
}
