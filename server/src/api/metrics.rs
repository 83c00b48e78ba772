//! A node's metrics, for Prometheus.
//!
//! All are read afresh for each scrape, so a deleted job leaves nothing behind. A label is a name
//! from a job file, a number or a fixed word: never a key, a path or a message.

mod exposition;

use std::collections::BTreeMap;
use std::sync::Arc;

use exposition::Page;
use futures_util::future::join_all;
use qstate_proto::report::{JobReport, JobStats, JobStatus, NodeStats};

use super::Gate;
use crate::job::{Destination, Plan};
use crate::meter::Activity;
use crate::node::Node;
use crate::query::{self, Measured};
use crate::runtime::Job;
use crate::sink::has_timed_out;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Prometheus puts its own `job` on all that it scrapes.
const JOB: &str = "job_name";
const STATUSES: [JobStatus; 5] = [
    JobStatus::Starting,
    JobStatus::Running,
    JobStatus::Finished,
    JobStatus::Cancelled,
    JobStatus::Failed,
];

/// In a cluster the job manager alone speaks for the jobs, so that nothing is counted twice.
pub async fn scrape(node: &Node, gate: &Gate) -> String {
    let jobs = if node.coordinator.is_job_manager() { node.jobs() } else { Vec::new() };
    let look = |job: Arc<Job>| async move {
        let plan = job.replicas().ok().map(|replicas| replicas.plan.clone());
        let (status, stats) = (query::status(node, &job), query::job_stats(node, &job));
        (plan, tokio::join!(status, query::measure(&job), stats))
    };
    let jobs = join_all(Vec::from_iter(jobs.into_iter().map(look))).await;
    let mut page = Page::default();
    add_node(&mut page, &gate.node_stats(node));
    add_requests(&mut page, gate);
    for (what, is_broken) in gate.reloader.conditions() {
        let help = "1 while its files are broken, and the old ones are in force";
        page.labelled(&[("what", &what)]).gauge("reload_failing", help, u8::from(is_broken));
    }
    for (plan, (report, stages, stats)) in jobs {
        add_job(&mut page, &report);
        plan.iter().for_each(|plan| add_sink_failures(&mut page, plan, &report));
        // A job that cannot be read still shows by its status, and must not hide the others.
        stages.iter().for_each(|stages| add_stages(&mut page, &report.name, stages));
        stats.iter().for_each(|stats| add_partitions(&mut page, &report.name, stats));
    }
    page.into_text()
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1e3
}

fn add_node(page: &mut Page, stats: &NodeStats) {
    let NodeStats { memory, disk, .. } = stats;
    page.labelled(&[("version", &stats.version)]).gauge("build_info", "The version that runs", 1);
    let mut node = page.labelled(&[]);
    node.gauge("start_time_seconds", "When the node started", stats.started_at.as_second());
    node.gauge("memory_budget_bytes", "What --memory allows", memory.budget_bytes);
    if let Some(bytes) = memory.resident_bytes {
        node.gauge("memory_resident_bytes", "What the process has in RAM", bytes);
    }
    node.gauge("memory_hot_bytes", "What the hot tables take", memory.hot_bytes);
    node.gauge("memory_hot_budget_bytes", "What they may take", memory.hot_budget_bytes);
    node.gauge("memory_cache_bytes", "What the block cache takes", memory.cache_bytes);
    if let Some(bytes) = disk.free_bytes {
        node.gauge("disk_free_bytes", "What is free on the data directory's disk", bytes);
    }
    node.gauge("disk_min_free_bytes", "Below this, ingest is refused", disk.min_free_bytes);
    node.gauge("connections", "Open connections on all ports", stats.connections);
    node.gauge("max_connections", "What --max-connections allows", stats.max_connections);
    node.gauge("watchers", "Watches under way", stats.watchers);
}

fn add_requests(page: &mut Page, gate: &Gate) {
    for (protocol, kind, latencies) in gate.timings.latencies() {
        let help = "From a request's arrival until its answer is ready";
        let mut series = page.labelled(&[("protocol", &protocol), ("kind", &kind)]);
        series.histogram("request_duration_seconds", help, &latencies);
    }
    for (protocol, code, count) in gate.timings.errors() {
        let mut series = page.labelled(&[("protocol", &protocol), ("code", &code)]);
        series.counter("request_errors_total", "Requests that were answered with an error", count);
    }
}

fn add_job(page: &mut Page, report: &JobReport) {
    let JobReport { name, events, lag, .. } = report;
    let mut job = page.labelled(&[(JOB, name)]);
    for status in STATUSES {
        let is_current = u8::from(status == report.status);
        job.with("status", &status).gauge("job_status", "1 for the job's status", is_current);
    }
    // Such a job's counters are missing or are being replayed, and would look like a reset and a burst.
    if report.states.is_empty()
        || report.status == JobStatus::Starting
        || report.figures_unknown.is_some()
    {
        return;
    }
    job.gauge("job_lag_records", "Records that are not yet applied", lag.records);
    job.gauge("job_lag_seconds", "How long the oldest in the log has waited", seconds(lag.ms));
    if let Some(watermark) = report.watermark {
        let time = watermark.as_millisecond() as f64 / 1e3;
        job.gauge("job_watermark_timestamp_seconds", "The job's watermark", time);
    }
    for (outcome, count) in [
        ("accepted", events.accepted),
        ("filtered", events.filtered),
        ("rejected", events.rejected),
    ] {
        let help = "What became of the source's records";
        job.with("outcome", &outcome).counter("job_records_total", help, count);
    }
    for state in &report.states {
        let mut series = job.with("state", &state.name);
        for (outcome, count) in [
            ("applied", state.applied),
            ("skipped", state.skipped),
            ("duplicate", state.duplicate),
            ("late", state.late),
            ("rejected", state.rejected),
        ] {
            let help = "What became of a state's events";
            series.with("outcome", &outcome).counter("state_events_total", help, count);
        }
    }
    for sinks in report.sinks.chunk_by(|a, b| a.state == b.state) {
        let help = "Output that is not yet delivered";
        let bytes: u64 = sinks.iter().map(|sink| sink.pending_bytes).sum();
        job.with("state", &sinks[0].state).gauge("sink_pending_bytes", help, bytes);
    }
}

fn add_sink_failures(page: &mut Page, plan: &Plan, report: &JobReport) {
    // Sinks that have the same labels are one series.
    let mut failures = BTreeMap::<_, Vec<bool>>::new();
    for (report, sink) in report.sinks.iter().zip(plan.sinks()) {
        // No label is a path.
        let address = match sink.destination {
            Destination::File(_) => "file".to_owned(),
            _ => sink.destination.address(),
        };
        let timed_out = report.condition.as_ref().map(|it| has_timed_out(&sink.destination, it));
        failures.entry((&report.state, address)).or_default().extend(timed_out);
    }
    for ((state, address), timed_out) in failures {
        let mut series =
            page.labelled(&[(JOB, &report.name), ("state", state), ("address", &address)]);
        for (reason, is_timeout) in [("timed out", true), ("error", false)] {
            let help = "1 while the sink delivers nothing for this reason";
            let is_failing = u8::from(timed_out.contains(&is_timeout));
            series.with("reason", &reason).gauge("sink_failing", help, is_failing);
        }
    }
}

fn add_stages(page: &mut Page, job: &str, stages: &[Measured]) {
    let bottleneck = query::bottleneck(stages).map(|stage| &stage.recent.name);
    for Measured { recent, totals, .. } in stages {
        let mut stage =
            page.labelled(&[(JOB, &job), ("stage", &recent.stage), ("name", &recent.name)]);
        let help = "The share of the span that it was blocked";
        stage.gauge("stage_blocked_ratio", help, recent.ratio);
        stage.gauge("stage_busy_ratio", "The share of the span that it was busy", recent.busy);
        let is_bottleneck = u8::from(bottleneck == Some(&recent.name));
        stage.gauge("stage_bottleneck", "1 for the stage that holds the job up", is_bottleneck);

        let blocked = totals.seconds(Activity::Paused) + totals.seconds(Activity::Blocked);
        let free =
            [("idle".to_owned(), totals.seconds(Activity::Idle)), ("blocked".to_owned(), blocked)];
        let busy =
            query::CAUSES.map(|(cause, activity)| (cause.to_string(), totals.seconds(activity)));
        for (activity, seconds) in free.into_iter().chain(busy) {
            let help = "How it spent its time";
            stage.with("activity", &activity).counter("stage_seconds_total", help, seconds);
        }
    }
}

fn add_partitions(page: &mut Page, name: &str, stats: &JobStats) {
    let mut job = page.labelled(&[(JOB, &name)]);
    job.gauge("log_bytes", "What the log's files take", stats.log.bytes);
    job.gauge("log_max_bytes", "What --max-log allows", stats.log.max_bytes);
    if stats.figures_unknown.is_none() {
        job.gauge("log_lag_bytes", "How much of the log is not yet applied", stats.log.lag_bytes);
        let share = stats.hot_keys.first().map_or(0.0, |hot| hot.share);
        let help = "The largest share of a state's events on one key";
        job.gauge("job_hottest_key_ratio", help, share);
    }
    for it in stats.partitions.iter().filter(|it| it.figures_unknown.is_none()) {
        let mut partition = job.with("partition", &it.partition);
        let help = "How many other nodes have a warm copy";
        partition.gauge("partition_standbys", help, it.standbys.len());
        partition.gauge("partition_keys", "About how many keys it has", it.keys);
        partition.counter("partition_events_total", "Events that it was given", it.events);
        partition.gauge("partition_memory_bytes", "What its hot tables take", it.memory_bytes);
        partition.counter("partition_hot_hits_total", "Lookups that needed no read", it.hot_hits);
        let help = "Lookups of keys that were not hot";
        partition.counter("partition_hot_misses_total", help, it.hot_misses);
        partition.gauge("partition_disk_bytes", "What its store's files take", it.disk_bytes);
        let count = it.checkpoint.map_or(0, |last| last.count);
        partition.counter("checkpoints_total", "Checkpoints since the job was opened", count);
        if let Some(last) = it.checkpoint {
            let help = "When the last ended";
            partition.gauge("checkpoint_timestamp_seconds", help, last.at.as_second());
        }
        if let Some(last) = it.checkpoint.filter(|last| last.is_measured()) {
            let took = seconds(last.duration_ms);
            partition.gauge("checkpoint_duration_seconds", "How long the last took", took);
            partition.gauge("checkpoint_bytes", "How much the last wrote", last.bytes);
        }
    }
}
