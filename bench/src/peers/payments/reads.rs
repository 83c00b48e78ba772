//! A top 10 and trailing spans, each beside plain reads of the same server.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use qstate_client::{At, JobStatus, Top};
use serde::Deserialize;

use super::{EVENTS, EVENTS_PER_SECOND, Job};
use crate::payments::{MINUTE_MS, Payments, Totals, cents_of};
use crate::peers::board::{Board, Score, Unit};
use crate::samples::{Samples, take_turns};
use crate::server::Server;
use crate::settings::Settings;

const RANKED_CARDS: usize = 2_000_000;
/// Between two reads under ingest.
const PAUSE: Duration = Duration::from_millis(2);
/// So many payments give each of so many cards nearly every minute of the day.
const BUSY_EVENTS: usize = 4_000_000;
const BUSY_CARDS: usize = 200;
const SPAN_READS: usize = 20_000;

fn micros<T>(
    server: &Server,
    read: impl Future<Output = Result<T, qstate_client::Error>>,
    times: &mut Vec<f64>,
) -> Result<T> {
    let asked = Instant::now();
    let answer = server.block_on(read)?;
    times.push(asked.elapsed().as_secs_f64() * 1e6);
    Ok(answer)
}

/// The payments are sent twice: once to fill the state, and then while it is read.
pub fn top(settings: &Settings, board: &mut Board) -> Result<()> {
    let payments = Payments::generate(settings.scaled(EVENTS), settings.scaled(RANKED_CARDS))?;
    let mut truth = Vec::from_iter(
        payments.totals().into_iter().enumerate().map(|(card, it)| (Reverse(2 * it.1), card)),
    );
    truth.sort_unstable();
    let truth = Vec::from_iter(
        truth.iter().take(10).map(|(cents, card)| ((payments.cards.name)(*card), cents.0)),
    );
    let job_file =
        format!("name = 'pay'\n[[state]]\nname = 'byCard'\nkey = 'card'\n{}", Payments::TOTALS);

    let runs = take_turns(settings.runs, 2, |turn| {
        let (server, is_ranked) = (Server::start(&settings.server()?, &[])?, turn == 0);
        let (client, state) = (&server.client, server.client.state::<Totals>("pay", "byCard"));
        server.block_on(client.submit(&job_file))?;
        server.block_on(client.ingest_file("pay", &payments.path, |_| {}))?;
        let top = || state.top(Top::greatest(10).by("total"));
        is_ranked.then(|| server.block_on(top())).transpose()?;

        let (before, mut rng, mut times) = (server.usage()?, Rng::with_seed(1), Vec::new());
        let seconds = std::thread::scope(|scope| {
            let ingest = scope.spawn(|| Server::send_file(&server.address, "pay", &payments.path));
            while !ingest.is_finished() {
                match is_ranked {
                    true => drop(micros(&server, top(), &mut times)?),
                    false => drop(micros(
                        &server,
                        state.get(&(payments.cards.name)(rng.usize(..payments.cards.len))),
                        &mut times,
                    )?),
                }
                std::thread::sleep(PAUSE);
            }
            ingest.join().ok().context("the sender has panicked")?
        })?;
        let usage = server.usage()?.since(before);
        let found = server
            .block_on(top())?
            .entries
            .into_iter()
            .map(|it| Ok((it.key, cents_of(&it.value.total)?)));
        ensure!(found.collect::<Result<Vec<_>>>()? == truth, "the top 10 is wrong");
        let reads = if is_ranked { 1.0 } else { 20.0 };
        let figures =
            [reads * Samples::of(times).median(), payments.events as f64 / seconds.as_secs_f64()];
        Ok(figures.map(|figure| Score { figure, usage }))
    })?;
    let scores = |turn: usize, index: usize| Vec::from_iter(runs[turn].iter().map(|it| it[index]));
    board.add(
        "Top 10 of 2 million keys under ingest, p50",
        Unit::Time("µs"),
        &scores(0, 0),
        &[("20 point reads", &scores(1, 0), 1.0)],
    );
    board.add(
        "Ingest while that is read",
        EVENTS_PER_SECOND,
        &scores(0, 1),
        &[("ingest with no index", &scores(1, 1), 0.8)],
    );
    Ok(())
}

/// Not [`Totals`], since the sum of a span with no payments is NULL.
#[derive(Deserialize)]
struct Counted {
    count: u64,
}

pub fn spans(settings: &Settings, board: &mut Board) -> Result<()> {
    let payments = Payments::generate(settings.scaled(BUSY_EVENTS), BUSY_CARDS)?;
    let mut server = Server::start(&settings.server()?, &[])?;
    let plain = format!("\n[[state]]\nname = 'plain'\nkey = 'card'\n{}", Payments::TOTALS);
    server.run_to_end(&(Job::Minutes.file(&payments) + &plain))?;
    // Old windows are mostly read from the store, and after a restart all are.
    server.process.restart()?;
    server.wait_until("pay", |report| report.status == JobStatus::Finished)?;

    let (lengths, end_ms) = ([10, 60, 24 * 60], payments.draw(payments.events - 1).0.at_ms);
    let mut truth = vec![[0; 3]; BUSY_CARDS];
    for it in payments.all() {
        let is_within = |minutes: u64| it.at_ms / MINUTE_MS + minutes >= end_ms / MINUTE_MS;
        truth[it.card]
            .iter_mut()
            .zip(lengths)
            .for_each(|(count, minutes)| *count += u64::from(is_within(minutes)));
    }
    let lengths = lengths.map(|minutes| Duration::from_millis(minutes * MINUTE_MS));
    let (spans, plain) = (
        server.client.state::<Counted>("pay", "byCard").spans(&lengths, At::Latest),
        server.client.state::<Counted>("pay", "plain"),
    );
    let scores = take_turns(settings.runs, 2, |turn| {
        let (before, mut rng, mut times) = (server.usage()?, Rng::with_seed(1), Vec::new());
        for card in (0..settings.scaled(SPAN_READS)).map(|_| rng.usize(..BUSY_CARDS)) {
            let key = (payments.cards.name)(card);
            let counts = match turn {
                0 => Vec::from_iter(
                    micros(&server, spans.get(&key), &mut times)?
                        .iter()
                        .flatten()
                        .map(|it| it.value.count),
                ),
                _ => {
                    Vec::from_iter(micros(&server, plain.get(&key), &mut times)?.map(|it| it.count))
                }
            };
            ensure!(
                counts == truth[card][2 * turn..],
                "{key} has {counts:?}, not {:?}",
                truth[card]
            );
        }
        Ok(Score {
            figure: (1 + turn) as f64 * Samples::of(times).median(),
            usage: server.usage()?.since(before),
        })
    })?;
    board.add(
        "Spans of 10m, 1h and 24h over 1,440 windows, p50",
        Unit::Time("µs"),
        &scores[0],
        &[("two plain reads", &scores[1], 1.0)],
    );
    Ok(())
}
