//! `qstate status`.

use qstate_client::{
    BackPressure, EventCounts, HotKey, JobReport, JobStats, JobStatus, PartitionStats,
    QueryableStateClient,
};
use serde_json::json;

use crate::jobs::note_warnings;
use crate::outcome::Failure;
use crate::output::{print, to_json};
use crate::table::Align::{Left, Right};
use crate::table::Table;

/// How much is shown of each end of a long hot key.
const KEY_END_CHARACTERS: usize = 60;
/// Stands for a figure that is not known.
const UNKNOWN: &str = "-";

pub async fn run(client: &QueryableStateClient, job: &str, json: bool) -> Result<(), Failure> {
    let job = client.status(job).await?;
    // A failed job may have no partitions to ask, and those of one that is starting have no figures.
    let inside = match (job.status, job.id.to_string()) {
        (JobStatus::Failed, _) => None,
        _ if job.figures_unknown.is_some() => None,
        (_, id) => Some((client.back_pressure(&id).await?, client.job_stats(&id).await?)),
    };
    if json {
        let mut all = job.to_json();
        if let Some((pressure, stats)) = &inside {
            (all["backpressure"], all["stats"]) = (json!(pressure), stats.to_json());
        }
        return print(to_json(&all));
    }
    let mut head = summary(&job);
    if let Some((pressure, stats)) = &inside {
        add_signals(pressure, stats, &mut head);
    }
    print(format_args!("{head}\n\n{}", state_counters(&job)))?;
    if let Some(graph) = &job.graph {
        print(format_args!("\n{}", crate::graph::show(graph)))?;
    }
    if !job.sinks.is_empty() {
        print(format_args!("\n{}", sinks(&job)))?;
    }
    if let Some((pressure, stats)) = inside.as_ref().filter(|it| it.1.figures_unknown.is_none()) {
        print(format_args!("\n{}\n\n{}", stages(pressure), partitions(stats)))?;
    }
    note_warnings(&job);
    Ok(())
}

/// A job's status, with what its sinks lack. While a job runs well some output is always on its way,
/// and that is left out.
pub fn standing(job: &JobReport) -> String {
    let is_failing = job.sinks.iter().any(|sink| sink.condition.is_some());
    let pending: u64 = job.sinks.iter().map(|sink| sink.pending_bytes).sum();
    let is_news = is_failing || job.status != JobStatus::Running;
    if is_news && pending > 0 && job.figures_unknown.is_none() {
        format!("{} ({} undelivered)", job.status, size(pending))
    } else {
        job.status.to_string()
    }
}

fn summary(job: &JobReport) -> Table {
    let EventCounts { received, accepted, filtered, rejected, .. } = job.events;
    let mut table = Table::default();
    table.row([&"Name", &job.name]);
    table.row([&"Id", &job.id]);
    table.row([&"Status", &standing(job)]);
    if let Some(error) = &job.error {
        table.row([&"Error", error]);
    }
    match &job.source.condition {
        Some(condition) => table.row([&"Source", &format!("{} ({condition})", job.source.kind)]),
        None => table.row([&"Source", &job.source.kind]),
    }
    job.source.kept_bytes.inspect(|bytes| table.row([&"Kept input", &size(*bytes)]));
    table.row([&"Partitions", &job.partitions]);
    if let Some(unknown) = &job.figures_unknown {
        table.row([&"Records", unknown]);
        return table;
    }
    let records = format!(
        "{received} received: {accepted} accepted, {filtered} filtered, {rejected} rejected"
    );
    table.row([&"Records", &records]);
    let watermark = job.watermark.map(|time| time.to_string());
    match (watermark, &job.watermark_held_by) {
        (watermark, Some(split)) => {
            let watermark = watermark.as_deref().unwrap_or("none yet");
            table.row([&"Watermark", &format!("{watermark} (held by {split})")]);
        }
        (Some(watermark), None) => table.row([&"Watermark", &watermark]),
        (None, None) => {}
    }
    table.row([&"Lag", &format!("{} records, {} ms", job.lag.records, job.lag.ms)]);
    table
}

fn state_counters(job: &JobReport) -> Table {
    let mut table = Table::new([
        ("STATE", Left),
        ("APPLIED", Right),
        ("SKIPPED", Right),
        ("DUPLICATE", Right),
        ("LATE", Right),
        ("REJECTED", Right),
    ]);
    for s in &job.states {
        let kind = if s.private { Some("private".to_owned()) } else { s.window.clone() };
        let offset = s.offset.as_ref().map(|offset| format!("offset {offset}"));
        let since = s.since.map(|since| format!("since {since:.0}"));
        let backfill = s.backfill.as_ref().map(|it| {
            let condition = it.condition.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            format!("backfill at {} of {}{condition}", it.done, it.total)
        });
        let name = match Vec::from_iter([kind, offset, since, backfill].into_iter().flatten())
            .join(", ")
        {
            notes if notes.is_empty() => s.name.clone(),
            notes => format!("{} ({notes})", s.name),
        };
        let [applied, skipped, duplicate, late, rejected] =
            [s.applied, s.skipped, s.duplicate, s.late, s.rejected].map(|it| figure(job, it));
        table.row([&name, &applied, &skipped, &duplicate, &late, &rejected]);
    }
    table
}

/// One of a job's figures, if they are known.
pub fn figure(job: &JobReport, figure: u64) -> String {
    job.figures_unknown.map_or_else(|| figure.to_string(), |_| UNKNOWN.to_owned())
}

fn sinks(job: &JobReport) -> Table {
    let mut table = Table::new([
        ("SINK OF", Left),
        ("TYPE", Left),
        ("PENDING BYTES", Right),
        ("CONDITION", Left),
    ]);
    for sink in &job.sinks {
        let condition = sink.condition.as_deref().unwrap_or("ok");
        table.row([&sink.state, &sink.kind, &figure(job, sink.pending_bytes), &condition]);
    }
    table
}

fn add_signals(pressure: &BackPressure, stats: &JobStats, summary: &mut Table) {
    summary.row([&"Back pressure", &pressure.level]);
    if let (Some(stage), Some(reason)) = (&pressure.bottleneck, &pressure.reason) {
        summary.row([&"Bottleneck", &format!("{stage}: {reason}")]);
    }
    summary.row([&"Log", &log(stats)]);
    for (rank, hot) in stats.hot_keys.iter().take(3).enumerate() {
        let key = format!(
            "'{}' has {} of {} in the last {} s, on partition {}",
            shortened(hot),
            percent(hot.share),
            hot.state,
            stats.recent_ms / 1000,
            hot.partition
        );
        summary.row([&if rank == 0 { "Hot keys" } else { "" }, &key]);
    }
}

fn log(JobStats { log, .. }: &JobStats) -> String {
    let (bytes, seconds) = (size(log.bytes), |ms: u64| ms.div_ceil(1000));
    match (log.trim_every_ms, log.trim_within_ms) {
        (Some(every), _) => format!("in Kafka, trimmed every {} s", seconds(every)),
        (None, Some(within)) => format!("{bytes}, trimmed within {} s", seconds(within)),
        (None, None) => format!("{bytes}, trimmed once it passes {}", size(log.segment_bytes)),
    }
}

/// Keeps both ends, since long keys tend to start alike.
fn shortened(hot: &HotKey) -> String {
    let mut key: Vec<char> = hot.key.chars().chain(hot.cut.then_some('…')).collect();
    if key.len() > 2 * KEY_END_CHARACTERS {
        key.splice(KEY_END_CHARACTERS..key.len() - KEY_END_CHARACTERS, ['…']);
    }
    key.into_iter().collect()
}

fn stages(pressure: &BackPressure) -> Table {
    let mut table = Table::new([
        ("STAGE", Left),
        ("PRESSURE", Left),
        ("BLOCKED", Right),
        ("BUSY", Right),
        ("IDLE", Right),
    ]);
    for stage in &pressure.tasks {
        let [blocked, busy, idle] = [stage.ratio, stage.busy, stage.idle].map(percent);
        table.row([&stage.name, &stage.level, &blocked, &busy, &idle]);
    }
    table
}

fn partitions(stats: &JobStats) -> Table {
    let mut table = Table::new([
        ("PARTITION", Right),
        ("TASK", Left),
        ("KEYS", Right),
        ("EVENTS", Right),
        ("RECENT", Right),
        ("MEMORY", Right),
        ("HITS", Right),
        ("DISK", Right),
        ("CHECKPOINT", Left),
    ]);
    for it in &stats.partitions {
        let PartitionStats { partition, task, keys, events, .. } = it;
        let hits = match it.hot_hits + it.hot_misses {
            0 => UNKNOWN.to_owned(),
            lookups => percent(it.hot_hits as f64 / lookups as f64),
        };
        let checkpoint = it.checkpoint.map_or(UNKNOWN.to_owned(), |last| {
            let cost = format!(", {} in {} ms", size(last.bytes), last.duration_ms);
            format!("{} s ago{}", last.age_ms / 1000, if last.is_measured() { &cost } else { "" })
        });
        let recent = format!("{} in {} s", it.recent_events, stats.recent_ms / 1000);
        let [memory, disk] = [it.memory_bytes, it.disk_bytes].map(size);
        table.row([partition, task, keys, events, &recent, &memory, &hits, &disk, &checkpoint]);
    }
    table
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, bits)| bytes >> bits > 0) {
        Some((unit, bits)) => format!("{:.1}{unit}", bytes as f64 / (1u64 << bits) as f64),
        None => format!("{bytes}B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::state_names;

    #[test]
    fn status_shows_what_a_job_is_waiting_for() {
        let job: JobReport = serde_json::from_value(json!({
            "source": { "type": "socket", "condition": "reconnecting" },
            "watermark": "2013-03-01T00:00:00Z",
            "watermark_held_by": "a\u{1b}.log",
            "states": [{ "name": "seen", "private": true }, { "name": "hits", "window": "session" }],
            "sinks": [{ "state": "hits", "type": "redis", "pending_bytes": 7, "condition": "refused" }],
        }))
        .unwrap();
        let text = format!("{}\n{}\n{}", summary(&job), state_counters(&job), sinks(&job));
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in [
            "socket (reconnecting)",
            r"2013-03-01T00:00:00Z (held by a\u{1b}.log)",
            "seen (private)",
            "hits (session)",
            "hits redis 7 refused",
        ] {
            assert!(text.contains(part), "{part:?} is not in: {text}");
        }
        assert_eq!(state_names(&job), "hits");
    }
}
