//! Four aggregates of each route's flights in daily windows, from CSV, beside Flink.
//!
//! The year of flights is put in order of time, and repeated for as many earlier years as it takes.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use qstate_client::{Scan, WindowRange};
use serde::Deserialize;

use super::board::{Board, Unit};
use super::counting::rate;
use super::digest::Digest;
use super::systems::jvm::{Backend, Flink};
use crate::data::cached_lines;
use crate::samples::take_turns;
use crate::server::Server;
use crate::settings::{Settings, provided};

const ROWS: usize = 10_000_000;
const YEAR: SignedDuration = SignedDuration::from_hours(366 * 24);

/// One window's value.
#[derive(Default, Deserialize)]
struct Day {
    flights: i64,
    delay: Option<f64>,
    worst: Option<i64>,
    miles: i64,
}

impl Day {
    /// As `Flights.java` weighs it.
    fn add_to(&self, digest: &mut Digest, route: &str, start: Timestamp) {
        let parts = [
            self.flights,
            (self.delay.unwrap_or(0.0) * 1024.0) as i64,
            self.worst.unwrap_or(0),
            self.miles,
        ];
        digest
            .add(route, parts.iter().fold(0, |sum, it| sum * 31 + it) * (start.as_second() / 3600));
    }
}

pub fn run(settings: &Settings, board: &mut Board) -> Result<()> {
    let table = fs::read_to_string(provided("FLIGHTS_CSV")?)?;
    let (header, rows) = table.split_once('\n').context("the flights have no header")?;
    let timed = rows.lines().map(|row| {
        let (rest, time) = row.rsplit_once(',').context("a row has no time")?;
        Ok((time.parse::<Timestamp>()?, rest))
    });
    let mut year = timed.collect::<Result<Vec<_>>>()?;
    year.sort();
    let rows = settings.scaled(ROWS);
    let flight = |n: usize| {
        let (time, rest) = year[n % year.len()];
        (time - YEAR * (rows / year.len() - n / year.len()) as i32, rest)
    };
    let path = cached_lines("flights", rows + 1, |n| match n.checked_sub(1).map(flight) {
        Some((time, rest)) => format!("{rest},{time}"),
        None => header.to_owned(),
    })?;
    let job_file = format!(
        r#"
        name = "flights"
        source = {{ type = "file", path = {}, format = "csv" }}
        time = {{ field = "time_hour" }}
        [[state]]
        name = "daily"
        key = "origin || '-' || dest"
        value = {{ flights = "count(*)", delay = "avg(dep_delay)", worst = "max(CAST(arr_delay AS BIGINT))", miles = "sum(distance)" }}
        window = {{ type = "tumbling", size = "1d" }}
        "#,
        serde_json::Value::from(path.to_string_lossy())
    );

    let (truth, flink) = (truth((0..rows).map(flight))?, Flink::prepare("flights", &path, 1)?);
    let backend = Backend::RocksDb("1g");
    let scores = take_turns(settings.runs, 2, |turn| {
        if turn == 1 {
            return flink.rate(backend, rows, truth);
        }
        let server = Server::start(&settings.server()?, &[])?;
        let score = rate(&server, &job_file, rows)?;
        digest(&server, flight(0).0 - YEAR, flight(rows - 1).0)?.check(truth).map(|()| score)
    })?;
    board.add(
        "Flights in daily windows",
        Unit::PerSecond("rows"),
        &scores[0],
        &[(backend.name(), &scores[1], 5.0)],
    );
    Ok(())
}

fn truth<'t>(flights: impl Iterator<Item = (Timestamp, &'t str)>) -> Result<Digest> {
    // With each: the sum and the count of its departure delays.
    let mut days = HashMap::<_, (Day, i64, i64)>::new();
    for (time, row) in flights {
        let cells: Vec<_> = row.split(',').collect();
        let (day, sum, count) =
            days.entry((cells[12], cells[13], time.as_second() / 86_400)).or_default();
        day.flights += 1;
        day.miles += cells[15].parse::<i64>()?;
        day.worst = day.worst.max(cells[8].parse().ok());
        if let Ok(delay) = cells[5].parse::<i64>() {
            (*sum, *count) = (*sum + delay, *count + 1);
            day.delay = Some(*sum as f64 / *count as f64);
        }
    }
    let mut digest = Digest::default();
    for ((origin, destination, number), (day, ..)) in days {
        day.add_to(
            &mut digest,
            &format!("{origin}-{destination}"),
            Timestamp::from_second(number * 86_400)?,
        );
    }
    Ok(digest)
}

/// A year at a time, since a read gives only so many windows.
fn digest(server: &Server, mut from: Timestamp, last: Timestamp) -> Result<Digest> {
    let (state, mut digest) = (server.client.state::<Day>("flights", "daily"), Digest::default());
    while from <= last {
        let mut routes = state
            .windows(WindowRange::all().from(from).to(from + YEAR).newest(366))
            .scan_all(Scan::all());
        while let Some(route) = server.block_on(routes.try_next())? {
            route
                .value
                .windows
                .iter()
                .for_each(|it| it.value.add_to(&mut digest, &route.key, it.start));
        }
        from += YEAR;
    }
    Ok(digest)
}
