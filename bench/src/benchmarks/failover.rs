//! How long a cluster's callers wait after a node is killed, what they notice of a rolling restart, and whether
//! full load is ever taken for a failure.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join4;
use qstate_client::State;
use tokio::time::sleep;

use super::generated;
use crate::cluster::Cluster;
use crate::settings::Settings;
use crate::table::{Table, Target, grouped};

const KEYS: [usize; 2] = [1_000, 5_000_000];
/// For each number of keys.
const KILLS: usize = 10;
const NODES: usize = 3;
const PARTITIONS: u32 = 8;
/// A second job's events a second, while nodes are killed.
const LOAD: &str = "rate = 100_000, count = 1_000_000_000";
const FULL_LOAD_FOR: Duration = Duration::from_secs(600);
const PACE: Duration = Duration::from_millis(5);

pub fn run(settings: &Settings) -> Result<Table> {
    let title = format!(
        "{NODES} nodes under load. The owner of partition 0, which also takes the events, is killed"
    );
    let heading = [
        "Keys",
        "Kills",
        "Median post, ms",
        "Longest stale read, ms",
        "Longest fresh read, ms",
        "Longest post, ms",
        "Rolling restart: longest call, ms",
        "Calls",
        "Failed",
    ];
    let (mut table, kills) = (Table::new(title, &heading), settings.scaled(KILLS));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for keys in KEYS.map(|keys| settings.scaled(keys).max(100)) {
        let mut trial = runtime.block_on(Trial::start(settings, keys))?;
        let killing = async |it: &mut Trial| {
            for _ in 0..kills {
                it.kill_an_owner().await?;
            }
            Ok(())
        };
        let [stale, fresh, posts] = runtime.block_on(trial.during(killing))?;
        let restart = runtime.block_on(trial.during(Trial::restart_each))?;
        runtime.block_on(trial.check(keys))?;

        let longest = restart.iter().map(Calls::longest_ms).fold(0.0, f64::max);
        let calls: usize = restart.iter().map(|it| it.times.len()).sum();
        let failed: usize = restart.iter().map(|it| it.failed).sum();
        let figures = [
            keys as f64,
            kills as f64,
            posts.median_ms(),
            stale.longest_ms(),
            fresh.longest_ms(),
            posts.longest_ms(),
            longest,
            calls as f64,
            failed as f64,
        ];
        table.row(&figures.map(grouped).each_ref().map(|it| it as _));
        ensure!(stale.failed + fresh.failed + posts.failed == 0, "a call failed during a failover");
        let keys = grouped(keys as f64);
        for (call, seen, seconds) in
            [("stale read", stale, 0.25), ("fresh read", fresh, 3.0), ("post", posts, 3.0)]
        {
            table.check(
                format!("{keys} keys: longest {call}, s"),
                seen.longest_ms() / 1e3,
                Target::Under(seconds),
            );
        }
        table.check(
            format!("{keys} keys: calls failed by the restart"),
            failed as f64,
            Target::Under(1.0),
        );
    }
    let length = settings.scaled_time(FULL_LOAD_FOR);
    let lost = runtime.block_on(leases_lost_at_full_load(settings, length))?;
    table.check(format!("leases lost in {length:?} of full load"), lost as f64, Target::Under(1.0));
    Ok(table)
}

async fn leases_lost_at_full_load(settings: &Settings, length: Duration) -> Result<usize> {
    let cluster = Cluster::start(settings, NODES).await?;
    // Trimming frees Kafka's disk only after minutes, so the job is made anew after each.
    for _ in 0..length.as_secs().div_ceil(60) {
        cluster.client.submit(&generated::job_file(generated::UNTHROTTLED)).await?;
        sleep(length.min(Duration::from_secs(60))).await;
        let events = generated::applied(&cluster.client.status(generated::JOB).await?);
        ensure!(events > 0, "there was no load");
        eprintln!("full load: {} events", grouped(events as f64));
        cluster.client.delete(generated::JOB).await?;
    }
    Ok(cluster.nodes.iter().map(|node| node.log().matches("lease has ended").count()).sum())
}

/// What one caller has seen.
#[derive(Default)]
struct Calls {
    /// Sorted.
    times: Vec<Duration>,
    failed: usize,
}

impl Calls {
    async fn until(is_over: &Cell<bool>, call: impl AsyncFn() -> Result<()>) -> Self {
        let mut calls = Self::default();
        while !is_over.get() {
            let began = Instant::now();
            calls.failed +=
                usize::from(call().await.inspect_err(|it| eprintln!("{it:#}")).is_err());
            calls.times.push(began.elapsed());
            sleep(PACE).await;
        }
        calls.times.sort();
        calls
    }

    fn longest_ms(&self) -> f64 {
        self.times.last().map_or(0.0, |it| it.as_secs_f64() * 1e3)
    }

    fn median_ms(&self) -> f64 {
        self.times.get(self.times.len() / 2).map_or(0.0, |it| it.as_secs_f64() * 1e3)
    }
}

struct Trial {
    cluster: Cluster,
    /// A key of partition 0, which the callers read and add to.
    key: String,
    posts: u64,
}

impl Trial {
    /// Its job has counted each of so many keys once.
    async fn start(settings: &Settings, keys: usize) -> Result<Self> {
        let cluster = Cluster::start(settings, NODES).await?;
        let states = "state = [{ name = 'counts', key = 'item', value = 'count(*)' }]";
        cluster
            .client
            .submit(&format!("name = 'clicks'\npartitions = {PARTITIONS}\n{states}"))
            .await?;
        let events: String = (0..keys).map(|key| format!("{{\"item\":\"k{key}\"}}\n")).collect();
        cluster.client.ingest("clicks", events).await?;
        cluster.client.submit(&generated::job_file(LOAD)).await?;
        let mut trial = Self { cluster, key: String::new(), posts: 0 };
        trial.settle().await?;
        for key in (0..).map(|number| format!("hot{number}")) {
            trial.key = key;
            if trial.counts().locate(&trial.key).await?.partition == 0 {
                break;
            }
        }
        Ok(trial)
    }

    fn counts(&self) -> State<u64> {
        self.cluster.client.state("clicks", "counts")
    }

    async fn settle(&self) -> Result<()> {
        self.cluster.settle(2 * PARTITIONS).await
    }

    /// What a stale reader, a fresh reader and a poster see of `upset`. Each is a client of its own.
    async fn during(&mut self, upset: impl AsyncFn(&mut Self) -> Result<()>) -> Result<[Calls; 3]> {
        let connect = || self.cluster.another_client();
        let (stale, fresh, poster) = (connect().await?, connect().await?, connect().await?);
        let (stale, fresh) = (
            stale.state::<u64>("clicks", "counts").stale(),
            fresh.state::<u64>("clicks", "counts"),
        );
        let (key, posts, is_over) = (self.key.clone(), Cell::new(self.posts), Cell::new(false));
        let (stale, fresh, posted, upset) = join4(
            Calls::until(&is_over, async || Ok(stale.get(&key).await.map(drop)?)),
            Calls::until(&is_over, async || {
                let least = posts.get();
                ensure!(fresh.get(&key).await?.unwrap_or(0) >= least, "an event is missing");
                Ok(())
            }),
            Calls::until(&is_over, async || {
                poster.ingest("clicks", format!("{{\"item\":\"{key}\"}}")).await?;
                posts.set(posts.get() + 1);
                Ok(())
            }),
            async {
                sleep(Duration::from_secs(3)).await;
                let outcome = upset(self).await;
                is_over.set(true);
                outcome
            },
        )
        .await;
        self.posts = posts.get();
        upset.map(|()| [stale, fresh, posted])
    }

    async fn kill_an_owner(&mut self) -> Result<()> {
        let stats = self.cluster.client.job_stats("clicks").await?;
        let owner =
            self.cluster.nodes.iter().position(|node| node.address == stats.partitions[0].owner);
        let owner = owner.context("partition 0 is on no node of ours")?;
        self.cluster.nodes[owner].kill();
        sleep(Duration::from_secs(4)).await;
        self.cluster.nodes[owner].start_again()?;
        self.settle().await?;
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    async fn restart_each(&mut self) -> Result<()> {
        for node in 0..NODES {
            self.cluster.nodes[node].ask_to_stop()?;
            while !self.cluster.nodes[node].has_stopped()? {
                sleep(PACE).await;
            }
            self.cluster.nodes[node].start_again()?;
            self.settle().await?;
        }
        Ok(())
    }

    async fn check(&self, keys: usize) -> Result<()> {
        let counts = self.counts();
        ensure!(counts.get(&self.key).await? == Some(self.posts), "a post is lost or doubled");
        for first in (0..keys).step_by(10_000) {
            let batch =
                Vec::from_iter((first..keys.min(first + 10_000)).map(|key| format!("k{key}")));
            ensure!(
                counts.get_many(&batch).await?.iter().all(|it| *it == Some(1)),
                "a count is wrong"
            );
        }
        self.cluster.client.delete(generated::JOB).await?;
        Ok(self.cluster.client.delete("clicks").await?)
    }
}
