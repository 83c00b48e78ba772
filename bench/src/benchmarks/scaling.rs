//! What a cluster's job costs with more nodes, and with more partitions. A small machine cannot show that more
//! nodes are faster, so this measures their CPU time.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::payments::{Payments, Totals, cents_of};
use crate::samples::{Samples, take_turns};
use crate::settings::{Settings, provided};
use crate::table::{Table, Target};
use crate::topic;
use crate::usage::Usage;

const EVENTS: usize = 12_000_000;
const CARDS: usize = 50_000;
const TOPIC_PARTITIONS: i32 = 8;
const POSTS: usize = 300;
/// Nodes, and the job's partitions.
const CASES: [(usize, u32); 4] = [(1, 8), (4, 8), (1, 128), (4, 128)];

struct Outcome {
    events_per_second: f64,
    cpu_ns_per_event: f64,
    busiest_share: f64,
    post_ms: f64,
    /// These two are a node's, on average, with the job idle.
    threads: f64,
    peak_mib: f64,
}

pub fn run(settings: &Settings) -> Result<Table> {
    let (payments, brokers) =
        (Payments::generate(settings.scaled(EVENTS), CARDS)?, provided("KAFKA_BROKERS")?);
    let topic = topic::fill(&brokers, TOPIC_PARTITIONS, &payments.path, payments.events, |it| {
        it.split('"').nth(7)
    })?;
    let source = format!("source = {{ type = 'kafka', brokers = '{brokers}', topic = '{topic}' }}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let runs = take_turns(settings.runs, CASES.len(), |case| {
        runtime.block_on(measure(settings, CASES[case], &source, &payments))
    })?;

    let heading = [
        "Nodes",
        "Partitions",
        "Events/s",
        "CPU ns an event",
        "Busiest node, %",
        "One post, ms",
        "Threads",
        "Peak MiB before ingest",
    ];
    let mut table = Table::new("a count and a sum of payments from one topic", &heading);
    let of = |case: usize, figure: fn(&Outcome) -> f64| Samples::of(runs[case].iter().map(figure));
    let figures: [fn(&Outcome) -> f64; 6] = [
        |it| it.events_per_second,
        |it| it.cpu_ns_per_event,
        |it| it.busiest_share,
        |it| it.post_ms,
        |it| it.threads,
        |it| it.peak_mib,
    ];
    for (case, (nodes, partitions)) in CASES.iter().enumerate() {
        let [rate, cpu, share, post, threads, memory] = figures.map(|it| of(case, it));
        table.row(&[nodes, partitions, &rate, &cpu, &share, &post, &threads, &memory]);
    }
    let [rate, cpu, share, post, ..] = figures;
    let ratio = |case, beside, figure| of(case, figure).median() / of(beside, figure).median();
    table.check(
        "four nodes: the busiest's share of the CPU time, %",
        of(1, share).median(),
        Target::Under(35.0),
    );
    table.check("four nodes: CPU time beside one node's", ratio(1, 0, cpu), Target::Under(1.5));
    for (nodes, case) in [("one node", 2), ("four nodes", 3)] {
        table.check(
            format!("{nodes}: ingest in 128 partitions beside 8"),
            ratio(case, case - 2, rate),
            Target::AtLeast(0.8),
        );
        table.check(
            format!("{nodes}: a post in 128 partitions beside 8"),
            ratio(case, case - 2, post),
            Target::Under(2.0),
        );
    }
    Ok(table)
}

async fn measure(
    settings: &Settings,
    (nodes, partitions): (usize, u32),
    source: &str,
    payments: &Payments,
) -> Result<Outcome> {
    let cluster = Cluster::start(settings, nodes).await?;
    let (client, job) = (
        &cluster.client,
        format!(
            "name = 'pay'\npartitions = {partitions}\n[[state]]\nname = 'byCard'\nkey = 'card'\n{}",
            Payments::TOTALS
        ),
    );
    let usage = || cluster.nodes.iter().map(|it| Usage::of(it.id())).collect::<Result<Vec<_>>>();
    client.submit(&job).await?;
    cluster.settle(partitions).await?;
    let mut posts = Vec::new();
    for number in 0..settings.scaled(POSTS) {
        let began = Instant::now();
        client.ingest("pay", format!(r#"{{"card": "posted{number}", "amount": 1}}"#)).await?;
        posts.push(began.elapsed().as_secs_f64() * 1e3);
    }
    let (mut threads, idle) = (0, usage()?);
    for node in &cluster.nodes {
        // The threads that serve requests come and go with those.
        let names = fs::read_dir(format!("/proc/{}/task", node.id()))?
            .flatten()
            .flat_map(|it| fs::read(it.path().join("comm")));
        threads += names.filter(|name| name != b"api\n").count();
    }
    client.delete("pay").await?;

    // The time that it takes to open the partitions is left out.
    client.submit(&format!("{source}\n{job}")).await?;
    cluster.settle(partitions).await?;
    let wait_for = async |least: u64| loop {
        let received = client.status("pay").await?.events.received;
        if received >= least {
            return anyhow::Ok((received, Instant::now(), usage()?));
        }
        sleep(Duration::from_millis(100)).await;
    };
    let ((first, began, before), (last, ended, after)) =
        (wait_for(1).await?, wait_for(payments.events as u64).await?);
    ensure!(first < last / 2, "the job had read half of the topic before it had settled");
    let cpu = Vec::from_iter(
        after.into_iter().zip(before).map(|(after, before)| after.since(before).cpu_seconds),
    );
    let (events, total) = ((last - first) as f64, cpu.iter().sum::<f64>());

    let (cards, state) = (
        Vec::from_iter((0..CARDS).map(payments.cards.name)),
        client.state::<Totals>("pay", "byCard"),
    );
    while client.status("pay").await?.states[0].applied < last {
        sleep(Duration::from_millis(10)).await;
    }
    for (found, truth) in state.get_many(&cards).await?.into_iter().zip(payments.totals()) {
        let found =
            found.map_or(Ok((0, 0)), |it| cents_of(&it.total).map(|cents| (it.count, cents)))?;
        ensure!(found == truth, "a card has {found:?}, not {truth:?}");
    }
    client.delete("pay").await?;
    Ok(Outcome {
        events_per_second: events / (ended - began).as_secs_f64(),
        cpu_ns_per_event: total * 1e9 / events,
        busiest_share: 100.0 * cpu.iter().copied().fold(0.0, f64::max) / total,
        post_ms: Samples::of(posts).median(),
        threads: threads as f64 / nodes as f64,
        peak_mib: idle.iter().map(|it| it.peak_mib).sum::<f64>() / nodes as f64,
    })
}
