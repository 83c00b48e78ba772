//! What a job and a node hold and use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use qstate_proto::ApiError;
use qstate_proto::report::{
    CheckpointStats, FiguresUnknown, HotKey, JobStats, LogStats, NodeReport, NodeStats,
    PartitionStats,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::owners::{name_at, with_others};
use super::pressure::rounded;
use crate::exec;
use crate::node::Node;
use crate::runtime::{Call, Job, Sequencer};
use crate::state::State;
use crate::store::ReadError;
use crate::task::{View, task_name};
use crate::time::{self, Millis};

const MAX_HOT_KEYS: usize = 10;
/// Below this a share may be the sample's chance.
const LEAST_HOT_SHARE: f64 = 0.005;
/// In a trickle every key has a large share, and none is hot.
const LEAST_HOT_EVENTS: u64 = 10;

/// What one node knows of the partitions that it owns.
#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    /// From the node that takes the job's events.
    log: Option<LogStats>,
    figures_unknown: Option<FiguresUnknown>,
    /// How much time the samples cover.
    recent_ms: u64,
    partitions: Vec<PartitionStats>,
    /// By state: how many of its events were sampled.
    sampled: BTreeMap<String, u64>,
    /// Each with how many of those were its own.
    hot_keys: Vec<(HotKey, u64)>,
}

/// A partition whose owner does not answer is listed with no owner and no figures.
pub async fn job_stats(node: &Node, job: &Arc<Job>) -> Result<JobStats, ApiError> {
    let (replicas, measured) = (job.replicas()?, job.clone());
    let own = exec::blocking(move || usage_here(&measured)).await?;
    let (mut whole, partitions) = (Usage::default(), 0..replicas.plan.partitions);
    let mut unowned = PartitionStats::default();
    unowned.figures_unknown = Some(FiguresUnknown::NoOwner);
    whole.partitions.resize(partitions.len(), unowned);
    for (owner, part) in with_others(replicas, own, Call::Usage { job: job.id }).await {
        whole.log = whole.log.or(part.log);
        whole.recent_ms = whole.recent_ms.max(part.recent_ms);
        whole.hot_keys.extend(part.hot_keys);
        for (state, events) in part.sampled {
            *whole.sampled.entry(state).or_default() += events;
        }
        for mut stats in part.partitions {
            stats.task = name_at(&stats.task, owner.as_deref());
            if let Some(place) = whole.partitions.get_mut(stats.partition as usize) {
                *place = stats;
            }
        }
    }
    let unknown = whole.partitions.iter().find_map(|partition| partition.figures_unknown);
    whole.figures_unknown = unknown.or(whole.log.is_none().then_some(FiguresUnknown::NoOwner));
    let trim_interval = node.coordinator.trim_interval();
    whole.log.get_or_insert_default().trim_every_ms = trim_interval.map(|it| it.as_millis() as u64);
    for (partition, stats) in partitions.zip(&mut whole.partitions) {
        stats.partition = partition;
        stats.standbys = replicas.peers.holders(job.id, partition).unwrap_or_default().standbys;
    }
    Ok(whole.into_stats())
}

/// It blocks.
pub fn usage_here(job: &Job) -> Result<Usage, ApiError> {
    let (replicas, now, mut usage) = (job.replicas()?, time::now(), Usage::default());
    let settings = &replicas.resources.settings;
    // Looked at before the figures, so that those of a replay never pass for known.
    if let Ok(sequencer) = job.sequencer() {
        if !sequencer.tail.progress(|log| log.all_are_serving()) {
            usage.figures_unknown = Some(match sequencer.failure() {
                Some(_) => FiguresUnknown::Failed,
                None => FiguresUnknown::Replaying,
            });
        }
        usage.log = Some(log_stats(&sequencer));
    }
    for replica in replicas.owned() {
        let (index, mut partition) = (replica.partition, partition_stats(&replica.view, now)?);
        (partition.partition, partition.owner) = (index, settings.address.clone());
        partition.task = task_name(replica.tail.stages.task_of(replica.lane).number);
        partition.figures_unknown = usage.figures_unknown;
        let opened_from = replica.view.gauges.lock().opened_from.unwrap_or(Millis::MIN);
        for (plan, state) in replicas.plan.states.iter().zip(&replica.view.states) {
            let since = state.usage.hot_keys.since(now).max(opened_from);
            usage.recent_ms = usage.recent_ms.max((now - since).max(0) as u64);
            partition.recent_events += state.usage.hot_keys.read(now, |_, _, _| {});
            if plan.is_public() {
                usage.sample(&plan.name, index, state, now);
            }
        }
        usage.partitions.push(partition);
    }
    Ok(usage)
}

fn log_stats(sequencer: &Sequencer) -> LogStats {
    let (mut log, settings) = (LogStats::default(), &sequencer.replicas.resources.settings);
    let condition = sequencer.replicas.log.condition();
    (log.bytes, log.max_bytes) = (condition.disk_bytes, settings.max_log_bytes as u64);
    log.lag_bytes = sequencer.tail.lag_bytes() as u64;
    log.max_lag_bytes = settings.max_lag_bytes() as u64;
    log.segment_bytes = settings.segment_bytes();
    if sequencer.failure().is_none() && condition.has_full_segment {
        // The segment goes once the last partition has checkpointed.
        let due =
            sequencer.attached.iter().filter_map(|it| it.view.gauges.lock().checkpoint_due).max();
        let wait = due.map(|due| due.saturating_duration_since(time::instant()));
        log.trim_within_ms = Some(wait.unwrap_or_default().as_millis() as u64);
    }
    log
}

fn partition_stats(view: &View, now: Millis) -> Result<PartitionStats, ReadError> {
    let (mut stats, gauges) = (PartitionStats::default(), *view.gauges.lock());
    for state in &view.states {
        stats.keys += state.estimate_keys()?;
        stats.hot_hits += state.usage.hot_hits.load(Relaxed);
        stats.hot_misses += state.usage.hot_misses.load(Relaxed);
    }
    let counts = view.ledger.lock().states.clone();
    stats.events = counts.iter().map(|it| it.applied + it.duplicate + it.late + it.rejected).sum();
    stats.memory_bytes = gauges.memory_bytes as u64;
    stats.disk_bytes = view.states.first().map_or(0, |state| state.store_bytes());
    stats.checkpoint = gauges.last_checkpoint.map(|last| {
        let mut checkpoint = CheckpointStats::default();
        (checkpoint.at, checkpoint.age_ms) =
            (time::timestamp(last.at), (now - last.at).max(0) as u64);
        checkpoint.duration_ms = last.took.as_micros().div_ceil(1000) as u64;
        (checkpoint.bytes, checkpoint.count) = (last.bytes, gauges.checkpoints);
        checkpoint
    });
    Ok(stats)
}

impl Usage {
    fn sample(&mut self, name: &str, partition: u32, state: &State, now: Millis) {
        let mut counts = BTreeMap::<u64, (Vec<u8>, u64)>::new();
        let all = state.usage.hot_keys.read(now, |hash, key, events| {
            let (longest, sum) = counts.entry(hash).or_default();
            *sum += events;
            if key.len() > longest.len() {
                key.clone_into(longest);
            }
        });
        *self.sampled.entry(name.to_owned()).or_default() += all;
        counts.retain(|_, (_, events)| *events >= LEAST_HOT_EVENTS);
        self.hot_keys.extend(counts.into_iter().map(|(hash, (key, events))| {
            let mut hot = HotKey::default();
            // The cut may be inside a character, and what is reported must still be a prefix of the key.
            let text = key.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (hot.state, hot.key) = (name.to_owned(), text.to_owned());
            (hot.partition, hot.cut) = (partition, xxh3_64(&key) != hash);
            (hot, events)
        }));
    }

    fn into_stats(self) -> JobStats {
        let mut stats = JobStats::default();
        (stats.log, stats.partitions) = (self.log.unwrap_or_default(), self.partitions);
        (stats.figures_unknown, stats.recent_ms) = (self.figures_unknown, self.recent_ms);
        if stats.figures_unknown.is_some() {
            return stats;
        }
        for (mut hot, events) in self.hot_keys {
            let all = self.sampled.get(&hot.state).map_or(events, |all| *all);
            hot.share = rounded(events as f64 / all as f64);
            stats.hot_keys.extend(Some(hot).filter(|hot| hot.share >= LEAST_HOT_SHARE));
        }
        stats.hot_keys.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| a.key.cmp(&b.key)));
        stats.hot_keys.truncate(MAX_HOT_KEYS);
        stats
    }
}

/// The nodes of the cluster, oldest first, or this one alone.
pub fn nodes(node: &Node) -> Vec<NodeReport> {
    let mut nodes = node.coordinator.nodes(&|job| node.caller.has_job(job));
    for it in &mut nodes {
        it.id = format!("{:08x}", xxh3_64(it.address.as_bytes()) as u32);
    }
    nodes
}

/// All but what only the APIs know: connections and reads.
pub fn node_stats(node: &Node) -> NodeStats {
    let (mut stats, resources, settings) = (NodeStats::default(), &node.resources, node.settings());
    stats.version = env!("CARGO_PKG_VERSION").to_owned();
    stats.started_at = time::timestamp(node.started_at);
    stats.watchers = resources.watches.count() as u64;
    let reserve = settings.bounds().reserve;
    (stats.disk.free_bytes, stats.disk.min_free_bytes) =
        (reserve.free_bytes(), reserve.min_free_bytes);
    let memory = &mut stats.memory;
    (memory.budget_bytes, memory.resident_bytes) = (settings.memory_bytes as u64, resident_bytes());
    memory.hot_bytes = resources.tasks.hot_bytes() as u64;
    memory.hot_budget_bytes = settings.hot_table_bytes() as u64;
    memory.cache_bytes = resources.engine.cache_bytes() as u64;
    stats
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(size.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
}
