//! How a job is doing.

use futures_util::future::join_all;
use jiff::fmt::temporal::DateTimePrinter;
use qstate_proto::ApiError;
use qstate_proto::report::{
    FiguresUnknown, JobReport, JobStatus, Reject, RejectedEvent, SinkReport, StateReport,
};

use super::survey::{Intake, Survey};
use crate::error::not_ready;
use crate::job::{JobSink, OperatorPlan, Plan, SourceSpec};
use crate::log::{Refused, Tally};
use crate::node::Node;
use crate::runtime::Job;
use crate::source;
use crate::text::Quoted;
use crate::time::{self, Millis};

pub async fn status(node: &Node, job: &Job) -> JobReport {
    let mut report = JobReport::default();
    (report.id, report.name) = (job.id, job.name.clone());
    report.error = job.failure().map(|failure| failure.reason);
    let mut lacks_start = false;
    if let (Ok(replicas), Ok(survey)) = (job.replicas(), Survey::of_all(node, job, false).await) {
        lacks_start = has_yet_to_fix_its_start(&replicas.plan, &survey);
        describe(&replicas.plan, survey, &mut report);
    } else {
        report.figures_unknown = Some(FiguresUnknown::Failed);
    }
    if report.figures_unknown.is_some() {
        (report.watermark, report.watermark_held_by, report.latest) = (None, None, None);
    }
    if report.error.is_some() {
        report.status = JobStatus::Failed;
        report.figures_unknown = report.figures_unknown.map(|_| FiguresUnknown::Failed);
    } else if job.is_cancelled() && report.status != JobStatus::Starting {
        report.status = JobStatus::Cancelled;
    } else if lacks_start || report.status == JobStatus::Starting {
        report.status = JobStatus::Starting;
        let waits = waits(node, job, &report).await;
        report.warnings.extend(waits.iter().map(|wait| format!("the job is waiting for {wait}")));
    }
    report
}

/// Oldest first.
pub async fn statuses(node: &Node) -> Vec<JobReport> {
    let jobs = node.jobs();
    join_all(Vec::from_iter(jobs.iter().map(|job| status(node, job)))).await
}

/// What a job that is `starting` is waiting for.
async fn waits(node: &Node, job: &Job, report: &JobReport) -> Vec<String> {
    let mut waits = node.coordinator.waits(job).await;
    match report.figures_unknown {
        None => {
            let condition = report.source.condition.as_deref().unwrap_or("connecting");
            waits.insert(0, format!("Kafka to say where its topic ends: {condition}"));
        }
        Some(FiguresUnknown::Replaying) => {
            waits.push("its partitions to replay the log".to_owned())
        }
        // The nodes have come further since the survey, or are on either side of an update.
        _ if waits.is_empty() => waits.push("the owners of its partitions to report".to_owned()),
        _ => {}
    }
    waits
}

/// Once a job that starts at a topic's end is running, no message that is produced can be missed.
fn has_yet_to_fix_its_start(plan: &Plan, survey: &Survey) -> bool {
    let is_marked = |split| survey.ledgers.iter().any(|it| it.marks.contains_key(&split));
    let SourceSpec::Kafka(source) = &plan.source else { return false };
    source.starts_at_latest
        && !source.topics.iter().all(|it| is_marked(source::split_of_topic(&it.name)))
}

fn describe(plan: &Plan, survey: Survey, report: &mut JobReport) {
    let Survey { ledgers, figures_unknown, sinks, intake, warnings } = survey;
    let is_replaying = figures_unknown.is_some();
    (report.partitions, report.figures_unknown) = (plan.partitions, figures_unknown);
    report.source.kind = plan.source.kind().to_owned();
    report.states = vec![StateReport::default(); plan.states.len()];

    // The job's own counters are the slowest partition's, so all that they count can be read.
    let (mut slowest, mut tally, mut has_ended) = (u64::MAX, Tally::default(), true);
    for ledger in &ledgers {
        if ledger.sequence < slowest {
            (slowest, tally) = (ledger.sequence, ledger.tally());
            report.watermark = ledger.watermarks.moment.known_watermark().map(time::timestamp);
            let latest = ledger.watermarks.moment.latest;
            report.latest = (latest != Millis::MIN).then(|| time::timestamp(latest));
            let holder = plan.watermark_rule().and_then(|rule| ledger.watermarks.holder(rule));
            report.watermark_held_by = holder.map(str::to_owned);
        }
        has_ended &= ledger.watermarks.moment.has_ended;
        for (state, counts) in report.states.iter_mut().zip(&ledger.states) {
            state.applied += counts.applied;
            state.duplicate += counts.duplicate;
            state.late += counts.late;
            state.rejected += counts.rejected;
        }
    }
    let events = &mut report.events;
    (events.received, events.accepted) = (tally.received, tally.accepted());
    (events.filtered, events.rejected) = (tally.filtered, tally.rejected);
    for (index, state) in report.states.iter_mut().enumerate() {
        let routed = tally.states.get(index).copied().unwrap_or_default();
        let plan = &plan.states[index];
        (state.name, state.private) = (plan.name.clone(), plan.is_private);
        state.window = plan.windowing.as_ref().map(|windowing| windowing.kind().to_owned());
        state.offset = plan.windowing.as_ref().and_then(|it| Some(it.offset()?.to_string()));
        state.key_parts = plan.key_parts.map(|parts| parts as u32);
        state.since = plan.since.map(time::timestamp);
        let zone = plan.windowing.as_ref().and_then(|windowing| windowing.shape.zone());
        state.zone = zone.and_then(|zone| DateTimePrinter::new().time_zone_to_string(zone).ok());
        if let OperatorPlan::Aggregates(aggregates) = &plan.operator {
            state.fields = aggregates.names().map(str::to_owned).collect();
            state.functions = aggregates.function_names().collect();
        }
        state.skipped += routed.skipped;
        state.rejected += routed.rejected;
    }

    report.sinks =
        plan.sinks().zip(sinks).map(|(sink, backlog)| sink_report(sink, backlog)).collect();
    let decoded_before = ledgers.first().map_or(&[][..], |ledger| &ledger.decoded_before);
    report.warnings =
        if is_replaying { plan.warnings() } else { diagnose(plan, report, &tally, decoded_before) };
    report.warnings.extend(warnings);

    if let Some(Intake { failure, condition, lag_records, lag_since }) = intake {
        (report.error, report.source.condition) = (failure, condition);
        report.lag.records = lag_records;
        report.lag.ms =
            lag_since.map_or(0, |clock| u64::try_from(time::now() - clock).unwrap_or(0));
    }
    report.status = match (is_replaying, has_ended) {
        (true, _) => JobStatus::Starting,
        (false, false) => JobStatus::Running,
        (false, true) => JobStatus::Finished,
    };
}

/// Signs that a job may not be doing what was meant.
/// `decoded_before` has, by slot, how many records were decoded before the job used its field.
fn diagnose(plan: &Plan, report: &JobReport, tally: &Tally, decoded_before: &[u64]) -> Vec<String> {
    let mut warnings = plan.warnings();
    let events = report.events;
    if events.rejected > 0 {
        warnings.push(format!(
            "{} of {} records were rejected; see the job's rejects",
            events.rejected, events.received
        ));
    }
    for state in report.states.iter().filter(|state| state.rejected > 0) {
        warnings.push(format!(
            "state '{}' rejected {} of its events; see the job's rejects",
            state.name, state.rejected
        ));
    }
    for state in report.states.iter().filter(|state| state.late > 0) {
        warnings.push(format!(
            "{} events came too late for state '{}'; see max_delay and allowed_lateness",
            state.late, state.name
        ));
    }
    for sink in &report.sinks {
        if let Some(problem) = &sink.condition {
            warnings.push(format!("the sink of state '{}' is failing: {problem}", sink.state));
        }
    }
    for (slot, path) in plan.fields.named() {
        let decoded_before = decoded_before.get(slot).copied().unwrap_or(0);
        if tally.decoded > decoded_before && !tally.has_seen(slot) {
            let since = if decoded_before > 0 { " since the update that added it" } else { "" };
            let field = Quoted(&path.to_string()).to_string();
            warnings.push(format!(
                "no record has the field {field}{since}; check its spelling and letter case"
            ));
        }
    }
    warnings
}

fn sink_report(sink: JobSink, (pending_bytes, problem): (u64, Option<String>)) -> SinkReport {
    let mut report = SinkReport::default();
    (report.state, report.kind) = (sink.state.name.clone(), sink.kind().to_owned());
    (report.pending_bytes, report.condition) = (pending_bytes, problem);
    report.when = sink.when.as_ref().map(|when| when.text.clone());
    report
}

/// Newest first.
pub async fn rejects(node: &Node, job: &Job) -> Result<Vec<Reject>, ApiError> {
    let (replicas, survey) = (job.replicas()?, Survey::of_all(node, job, true).await?);
    if survey.ledgers.len() < replicas.plan.partitions as usize {
        return Err(not_ready(format!("some partitions of job '{}' have no owner now", job.name)));
    }
    let mut kept: Vec<_> = survey.ledgers.into_iter().flat_map(|ledger| ledger.rejects).collect();
    kept.sort_by_key(|it| it.order());
    let newest = kept.into_iter().rev().take(Refused::KEPT).map(|kept| {
        let mut reject = Reject::default();
        (reject.reason, reject.record) = (kept.refused.reason, kept.refused.text);
        reject.event = kept.event.map(|it| RejectedEvent::new(it.key, time::timestamp(it.time)));
        (reject.source, reject.line, reject.at) =
            (kept.source, kept.line, time::timestamp(kept.clock));
        if let SourceSpec::Kafka(_) = replicas.plan.source {
            reject.source += &format!(" offset {}", kept.line);
        }
        reject.state =
            kept.refused.state.map(|state| replicas.plan.states[usize::from(state)].name.clone());
        reject
    });
    Ok(newest.collect())
}
