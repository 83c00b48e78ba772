//! A backfill beside plain ingest, reads during each, and what `keep` costs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use hdrhistogram::Histogram;
use qstate_client::QueryableStateClient;

use crate::data::{Keys, SEED};
use crate::payments::{Payments, Totals};
use crate::samples::{Samples, take_turns};
use crate::server::Server;
use crate::settings::Settings;
use crate::table::{Table, Target, grouped};

const EVENTS: usize = 10_000_000;
const CARDS: usize = 50_000;
const IDLE: Duration = Duration::from_secs(2);
/// Between reads, so that the reader leaves the cores to the node.
const READ_PAUSE: Duration = Duration::from_micros(500);

/// The seconds that `work` takes, and the p99 of reads meanwhile, in microseconds.
fn with_reads(server: &Server, cards: Keys, work: impl FnOnce() -> Result<()>) -> Result<[f64; 2]> {
    let (address, is_over) = (&server.address, AtomicBool::new(false));
    let read = async || {
        let state = QueryableStateClient::connect(address).await?.state::<Totals>("pay", "first");
        let (mut latency_ns, mut rng) = (Histogram::<u64>::new(2)?, Rng::with_seed(SEED));
        while latency_ns.is_empty() || !is_over.load(Relaxed) {
            let (card, asked) = ((cards.name)(rng.usize(..cards.len)), Instant::now());
            state.get(card).await?;
            latency_ns.record(asked.elapsed().as_nanos().try_into()?)?;
            thread::sleep(READ_PAUSE);
        }
        anyhow::Ok(latency_ns.value_at_quantile(0.99) as f64 / 1e3)
    };
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(read())
        });
        let began = Instant::now();
        let seconds = work().map(|()| began.elapsed().as_secs_f64());
        is_over.store(true, Relaxed);
        Ok([seconds?, reader.join().expect("the reader does not panic")?])
    })
}

/// The figures of ingest into one state; of the backfill of another like it, if there is history; and of a pause.
fn ingest_and_backfill(
    settings: &Settings,
    payments: &Payments,
    source: Source,
) -> Result<Vec<[f64; 2]>> {
    let state = |name: &str| {
        format!("[[state]]\nname = '{name}'\nkey = 'card'\nbackfill = true\n{}\n", Payments::TOTALS)
    };
    let settings_of_source = match source {
        Source::File => crate::data::file_source(&payments.path),
        Source::Posts => "{}".to_owned(),
        Source::KeptPosts => "{ keep = '1d' }".to_owned(),
    };
    let job = format!("name = 'pay'\nsource = {settings_of_source}\n{}", state("first"));
    let server = Server::start(&settings.server()?, &[])?;
    server.block_on(server.client.submit(&job))?;
    let mut figures = vec![with_reads(&server, payments.cards, || {
        if source != Source::File {
            Server::send_file(&server.address, "pay", &payments.path)?;
        }
        server.wait_until("pay", |it| it.states[0].applied == payments.events as u64).map(drop)
    })?];
    if source != Source::Posts {
        figures.push(with_reads(&server, payments.cards, || {
            server.block_on(server.client.submit(&(job + &state("byCard"))))?;
            server
                .wait_until("pay", |it| it.states.iter().all(|it| it.backfill.is_none()))
                .map(drop)
        })?);
        payments.check_totals(&server)?;
    }
    figures.push(with_reads(&server, payments.cards, || {
        thread::sleep(settings.scaled_time(IDLE));
        Ok(())
    })?);
    Ok(figures)
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    File,
    Posts,
    KeptPosts,
}

pub fn run(settings: &Settings) -> Result<Table> {
    let (payments, sources) = (
        Payments::generate(settings.scaled(EVENTS), CARDS)?,
        [Source::File, Source::Posts, Source::KeptPosts],
    );
    let runs = take_turns(settings.runs, sources.len(), |turn| {
        ingest_and_backfill(settings, &payments, sources[turn])
    })?;
    let rate = |(source, step): (Source, usize)| {
        Samples::of(runs[source as usize].iter().map(|it| payments.events as f64 / it[step][0]))
    };
    let p99 = |(source, step): (Source, usize)| {
        Samples::of(runs[source as usize].iter().map(|it| it[step][1]))
    };
    let [file, from_file, posts, kept, from_kept, idle] = [
        (Source::File, 0),
        (Source::File, 1),
        (Source::Posts, 0),
        (Source::KeptPosts, 0),
        (Source::KeptPosts, 1),
        (Source::File, 2),
    ];

    let title = format!("a count and a sum of {} payments", grouped(payments.events as f64));
    let mut table = Table::new(title, &["Work", "Events/s: median (range)", "Read p99 µs"]);
    for (name, work) in [
        ("Ingest of a file", file),
        ("Backfill from it", from_file),
        ("Ingest of a post", posts),
        ("With keep", kept),
        ("Backfill from that", from_kept),
    ] {
        table.row(&[&name, &rate(work), &p99(work)]);
    }
    table.row(&[&"Nothing", &"", &p99(idle)]);
    for (name, work, plain) in [("a file", from_file, file), ("kept input", from_kept, posts)] {
        table.check(
            format!("Backfill from {name} / ingest"),
            rate(work).median() / rate(plain).median(),
            Target::AtLeast(0.7),
        );
        table.check(
            "Its read p99 / that under ingest",
            p99(work).median() / p99(plain).median(),
            Target::Under(2.0),
        );
    }
    table.check(
        "Read p99 in a backfill / idle",
        p99(from_file).median() / p99(idle).median(),
        Target::Under(2.0),
    );
    table.check(
        "With keep / without",
        rate(kept).median() / rate(posts).median(),
        Target::AtLeast(0.75),
    );
    Ok(table)
}
