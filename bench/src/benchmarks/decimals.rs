//! What it costs for sums of money to be exact.

use anyhow::Result;

use crate::payments::Payments;
use crate::samples::Samples;
use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target, grouped};

const EVENTS: usize = 5_000_000;
const CARDS: usize = 50_000;

pub fn run(settings: &Settings) -> Result<Table> {
    let (events, server) = (settings.scaled(EVENTS), settings.server()?);
    let payments = Payments::generate(events, CARDS)?;
    let floats = match &settings.against {
        Some(other) => (other, Payments::generate(events, CARDS)?, other.display().to_string()),
        None => (&server, Payments::with_floats(events, CARDS)?, "Floats".to_owned()),
    };
    let contenders = [(&server, &payments), (floats.0, &floats.1)];
    let [exact, float] = Samples::alternate(settings.runs, contenders, |(binary, payments)| {
        let server = Server::start(binary, &[])?;
        let seconds = server.run_to_end(&payments.job(Payments::TOTALS))?.as_secs_f64();
        payments.check_totals(&server).map(|()| events as f64 / seconds)
    })?;
    let title = format!("a count and a sum of {} payments", grouped(events as f64));
    let mut table = Table::new(title, &["Summed as", "Events/s: median (range)"]);
    table.row(&[&"Decimals", &exact]);
    table.row(&[&floats.2, &float]);
    table.check("First / second", exact.median() / float.median(), Target::AtLeast(1.0));
    Ok(table)
}
