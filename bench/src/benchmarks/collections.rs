//! Whether an event costs the same however large the collection that it goes into.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::data::{Bumps, Keys, file_source};
use crate::samples::Samples;
use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target, grouped};

/// Distinct elements, and how often each comes. The first two inputs are equally long, and the
/// third is a tenth of the second, in events and in elements.
const INPUTS: [(usize, usize); 3] = [(10_000, 1000), (1_000_000, 10), (100_000, 10)];

struct Aggregate {
    sql: &'static str,
    check: fn(&Server, &Bumps) -> Result<()>,
}

const AGGREGATES: [Aggregate; 2] = [
    Aggregate { sql: "count(distinct itemId)", check: check_set },
    Aggregate { sql: "count_by(itemId)", check: check_map },
];

pub fn run(settings: &Settings) -> Result<Table> {
    let mut table = Table::new(
        "JSON events from a file, all for one key, their elements in shuffled order",
        &["Aggregate", "Events", "Elements", "Runs", "Events/s: median (range)"],
    );
    let [few, many, tenth] = INPUTS
        .map(|(elements, times)| Bumps::shuffled(Keys::many(settings.scaled(elements)), times));
    let inputs = [&few?, &many?, &tenth?];
    let (binary, runs) = (settings.server()?, settings.runs);

    for aggregate in &AGGREGATES {
        let sql = aggregate.sql;
        let rates = Samples::alternate(runs, inputs, |bumps| rate(&binary, aggregate, bumps))?;
        for (bumps, rate) in inputs.iter().zip(&rates) {
            let [events, elements] = [bumps.events, bumps.keys.len].map(|n| grouped(n as f64));
            table.row(&[&sql, &events, &elements, &runs, rate]);
        }
        let [few, many, tenth] = [0, 1, 2].map(|n| inputs[n].events as f64 / rates[n].median());
        table.check(
            format!("{sql}, time for 100 times the elements"),
            many / few,
            Target::Under(3.0),
        );
        table.check(
            format!("{sql}, time for 10 times the input"),
            many / tenth,
            Target::Under(12.0),
        );
    }
    Ok(table)
}

/// Events per second, on a new server with its default settings.
fn rate(binary: &Path, aggregate: &Aggregate, bumps: &Bumps) -> Result<f64> {
    let (source, sql) = (file_source(&bumps.path), aggregate.sql);
    let job = format!(
        r#"
        name = "bumps"
        source = {source}
        state = [{{ name = "items", key = "'all'", value = "{sql}" }}]
        "#
    );
    let server = Server::start(binary, &[])?;
    let rate = bumps.events as f64 / server.run_to_end(&job)?.as_secs_f64();
    (aggregate.check)(&server, bumps)?;
    eprintln!("{sql} of {} elements: {} events/s", grouped(bumps.keys.len as f64), grouped(rate));
    Ok(rate)
}

fn check_set(server: &Server, bumps: &Bumps) -> Result<()> {
    let (found, truth) = (server.get::<usize>("bumps", "items", "all")?, bumps.keys.len);
    ensure!(found == Some(truth), "the set has {found:?} elements, not {truth}");
    Ok(())
}

fn check_map(server: &Server, bumps: &Bumps) -> Result<()> {
    let Keys { len, name } = bumps.keys;
    let counts: HashMap<String, u64> =
        server.get("bumps", "items", "all")?.context("the key is unknown")?;
    ensure!(counts.len() == len, "the map has {} elements, not {len}", counts.len());
    (0..len).try_for_each(|item| bumps.check(item, counts.get(&name(item)).copied()))
}
