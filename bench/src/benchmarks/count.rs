//! How fast a job counts JSON events from a file, durably, from submitting it until it has finished.

use std::path::Path;

use anyhow::Result;

use crate::baseline;
use crate::data::{Bumps, Keys};
use crate::samples::Samples;
use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target, grouped};

const EVENTS: usize = 20_000_000;

pub fn run(settings: &Settings) -> Result<Table> {
    let bumps = Bumps::uniform(settings.scaled(EVENTS), Keys::THREE_CHARACTERS)?;
    let title = format!(
        "{} JSON events over {} keys, from a file",
        grouped(bumps.events as f64),
        grouped(bumps.keys.len as f64)
    );
    let mut table = Table::new(title, &["Counted by", "Runs", "Events/s: median (range)"]);
    let server = settings.server()?;
    let runs = settings.runs;

    if let Some(other) = &settings.against {
        let [this, that] = Samples::alternate(runs, [&server, other], |path| rate(path, &bumps))?;
        table.row(&[&server.display(), &runs, &this]);
        table.row(&[&other.display(), &runs, &that]);
        table.check("First / second", this.median() / that.median(), Target::AtLeast(0.9));
    } else {
        let [qstate] = Samples::alternate(runs, [&server], |path| rate(path, &bumps))?;
        // Only once, as it takes minutes where the others take seconds.
        eprintln!("running the baseline");
        let baseline = bumps.events as f64 / baseline::count(&bumps)?.as_secs_f64();
        table.row(&[&"qstate, durable", &runs, &qstate]);
        table.row(&[&"RocksDB get and put, one thread, not durable", &1, &grouped(baseline)]);
        table.check("qstate / baseline", qstate.median() / baseline, Target::AtLeast(8.0));
    }
    Ok(table)
}

/// Events per second, on a new server with its default settings.
fn rate(binary: &Path, bumps: &Bumps) -> Result<f64> {
    let server = Server::start(binary, &[])?;
    let rate = bumps.events as f64 / server.run_to_end(&bumps.counting_job())?.as_secs_f64();
    server.check_counts(bumps)?;
    eprintln!("{}: {} events/s", binary.display(), grouped(rate));
    Ok(rate)
}
