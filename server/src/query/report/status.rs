//! How a job is doing.

use futures_util::future::join_all;
use itertools::Itertools;
use jiff::fmt::temporal::DateTimePrinter;
use qstate_proto::ApiError;
use qstate_proto::report::{
    BackfillReport, FiguresUnknown, JobReport, JobStatus, Reject, RejectedEvent, SinkReport,
    StateReport,
};

use super::graph::{counts_in, graph};
use super::survey::{Intake, Survey};
use crate::error::not_ready;
use crate::expr::Part;
use crate::job::{JobSink, OperatorPlan, Plan, SourceSpec, StatePlan};
use crate::log::{Refused, SplitId};
use crate::node::Node;
use crate::runtime::Job;
use crate::source;
use crate::task::Ledger;
use crate::text::Quoted;
use crate::time::{self, Millis, Moment};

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
    plan.declared_sources().iter().any(|it| {
        let is_marked = |split| {
            survey.ledgers.iter().any(|ledger| ledger.streams[it.stream].marks.contains_key(&split))
        };
        let SourceSpec::Kafka(source) = &it.source else { return false };
        source.starts_at_latest
            && !source.topics.iter().all(|it| is_marked(source::split_of_topic(&it.name)))
    })
}

/// The job's time is that of the source whose watermark is the least.
fn describe_time(plan: &Plan, ledger: &Ledger, report: &mut JobReport) {
    let has_times = plan.sources.iter().any(|it| it.time.is_some());
    let sources = plan
        .declared_sources()
        .iter()
        .zip(&ledger.streams)
        .filter(|(it, _)| it.time.is_some() == has_times);
    let moment = sources
        .clone()
        .map(|(_, it)| it.watermarks.moment)
        .reduce(Moment::least)
        .unwrap_or_default();
    report.watermark = moment.known_watermark().map(time::timestamp);
    report.latest = (moment.latest != Millis::MIN).then(|| time::timestamp(moment.latest));
    let slowest = sources.min_by_key(|(_, it)| it.watermarks.moment.complete_until());
    report.watermark_held_by = slowest
        .and_then(|(source, it)| it.watermarks.holder(source.watermark_rule()?))
        .map(str::to_owned);
}

fn describe(plan: &Plan, survey: Survey, report: &mut JobReport) {
    let Survey { ledgers, figures_unknown, sinks, kept_bytes, intake, warnings } = survey;
    let is_replaying = figures_unknown.is_some();
    (report.partitions, report.figures_unknown) = (plan.partitions, figures_unknown);
    report.source.kind = plan.sources[0].source.kind().to_owned();
    report.states = vec![StateReport::default(); plan.states.len()];

    // The job's own counters are the slowest partition's, so all that they count can be read.
    let slowest = ledgers.iter().min_by_key(|it| it.sequence);
    let (tally, has_ended) =
        (slowest.map(Ledger::tally).unwrap_or_default(), ledgers.iter().all(Ledger::has_ended));
    slowest.inspect(|ledger| describe_time(plan, ledger, report));
    for ledger in &ledgers {
        for (state, counts) in report.states.iter_mut().zip(&ledger.states) {
            state.applied += counts.applied;
            state.duplicate += counts.duplicate;
            state.late += counts.late;
            state.rejected += counts.rejected;
        }
    }
    report.events = counts_in(&tally);
    for (index, state) in report.states.iter_mut().enumerate() {
        let routed = tally.states.get(index).copied().unwrap_or_default();
        let plan = &plan.states[index];
        (state.name, state.private) = (plan.name.clone(), plan.is_private);
        state.window = plan.windowing.as_ref().map(|windowing| windowing.kind().to_owned());
        state.offset = plan.windowing.as_ref().and_then(|it| Some(it.offset()?.to_string()));
        state.key_parts = plan.key_parts.map(|parts| parts as u32);
        state.since = slowest.map_or(plan.since, |it| it.since(index)).map(time::timestamp);
        let zone = plan.windowing.as_ref().and_then(|windowing| windowing.shape.zone());
        state.zone = zone.and_then(|zone| DateTimePrinter::new().time_zone_to_string(zone).ok());
        if let OperatorPlan::Aggregates(aggregates) = &plan.operator {
            state.fields = aggregates.names().map(str::to_owned).collect();
            state.functions = aggregates.function_names().collect();
        }
        state.skipped += routed.skipped;
        state.rejected += routed.rejected;
    }
    describe_backfills(
        plan,
        slowest,
        intake.as_ref().and_then(|it| it.backfill_condition.clone()),
        report,
    );
    let mut states = plan.states.iter();
    report.states.retain(|_| states.next().is_some_and(is_listed));
    report.source.kept_bytes =
        plan.sources.iter().any(|it| it.kept.is_some()).then(|| kept_bytes.iter().sum());

    report.sinks =
        plan.sinks().zip(sinks).map(|(sink, backlog)| sink_report(sink, backlog)).collect();
    report.warnings = slowest
        .filter(|_| !is_replaying)
        .map_or_else(|| plan.warnings(), |it| diagnose(plan, report, it));
    report.warnings.extend(warnings);

    let mut known = Default::default();
    if let Some(Intake { failure, condition, lag_records, lag_since, flows, .. }) = intake {
        known = flows;
        (report.error, report.source.condition) = (failure, condition);
        report.lag.records = lag_records;
        report.lag.ms =
            lag_since.map_or(0, |clock| u64::try_from(time::now() - clock).unwrap_or(0));
    }
    report.graph =
        slowest.and_then(|ledger| graph(plan, ledger, &known, &report.sinks, report.lag.ms));
    report.status = match (is_replaying, has_ended && !plan.is_backfilling()) {
        (true, _) => JobStatus::Starting,
        (false, false) => JobStatus::Running,
        (false, true) => JobStatus::Finished,
    };
}

/// A shadow is listed only while no old version has its name.
fn is_listed(state: &StatePlan) -> bool {
    !matches!(state.operator, OperatorPlan::Join | OperatorPlan::Kept)
        && state.shadow_of.as_ref().is_none_or(|it| *it == state.name)
}

fn describe_backfills(
    plan: &Plan,
    ledger: Option<&Ledger>,
    condition: Option<String>,
    report: &mut JobReport,
) {
    for state in &mut report.states {
        state.backfill = plan.shadow_of(&state.name).map(|shadow| {
            let mut backfill = BackfillReport::default();
            (backfill.done, backfill.total) =
                ledger.map_or((0, 0), |it| it.backfilled(plan, shadow));
            backfill.condition.clone_from(&condition);
            backfill
        });
    }
}

/// Signs that a job may not be doing what was meant.
fn diagnose(plan: &Plan, report: &JobReport, ledger: &Ledger) -> Vec<String> {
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
    let is_table = |name: &str| plan.states.iter().any(|it| it.name == name && it.is_table());
    for state in report.states.iter().filter(|state| state.late > 0 && !is_table(&state.name)) {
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
    // A state of several sources may read a field that only one of them has.
    let sources = Vec::from_iter(
        plan.declared_sources()
            .iter()
            .zip(&ledger.streams)
            .map(|(source, it)| (source, it, it.tally())),
    );
    let shares_a_state = |one: usize, other: usize| {
        one == other
            || plan.states.iter().any(|it| it.streams.contains(&one) && it.streams.contains(&other))
    };
    for (source, stream, tally) in &sources {
        let peers =
            sources.iter().filter(|(other, ..)| shares_a_state(source.stream, other.stream));
        let is_seen = |path| {
            peers.clone().any(|(it, _, tally)| {
                it.fields.named().any(|(slot, own)| own == path && tally.has_seen(slot))
            })
        };
        for (slot, path) in source.fields.named() {
            let decoded_before = stream.decoded_before.get(slot).copied().unwrap_or(0);
            if tally.decoded > decoded_before && !is_seen(path) {
                let since = if decoded_before > 0 { " since the update that added it" } else { "" };
                let of = if source.name.is_empty() {
                    String::new()
                } else {
                    format!(" of '{}'", source.name)
                };
                warnings.push(format!(
                    "no record{of} has the field {}{since}; check its spelling and letter case",
                    Quoted(&path.to_string())
                ));
            }
        }
    }
    warnings.extend(valueless_columns(plan, ledger).unique());
    warnings
}

/// A table's columns are not known ahead, so a name that is misspelt is only ever NULL.
fn valueless_columns<'p>(plan: &'p Plan, ledger: &'p Ledger) -> impl Iterator<Item = String> {
    let warning = |part: &Part, rows: String| match part {
        Part::At(path) if !path.0.is_empty() => Some(format!(
            "no {rows} has a value in {}; check its spelling",
            Quoted(&path.to_string())
        )),
        _ => None,
    };
    let carried = plan.edges().filter(|it| plan.states[it.from].is_table()).flat_map(move |edge| {
        let stage = plan.stages.iter().filter(move |it| it.state == edge.to);
        let marks = &ledger.streams[plan.states[edge.to].streams[0]].marks;
        let tally = marks.get(&SplitId::of_edge(edge.number)).map(|it| &it.tally);
        let parts = stage.flat_map(move |it| it.carried[edge.number].iter().enumerate());
        parts
            .filter(move |(index, _)| {
                tally.is_some_and(|it| it.decoded > 0 && !it.has_seen(*index))
            })
            .filter_map(move |(_, (part, _))| {
                warning(part, format!("row of '{}'", plan.states[edge.from].name))
            })
    });
    let looked_up =
        plan.declared_sources().iter().zip(&ledger.streams).flat_map(move |(source, stream)| {
            let tally = stream.tally();
            let parts =
                source.lookups.iter().flat_map(|it| it.parts.iter().map(move |part| (it, part)));
            let decoded_before =
                |slot: usize| stream.decoded_before.get(slot).copied().unwrap_or(0);
            parts
                .filter(move |(_, (_, slot))| {
                    tally.decoded > decoded_before(*slot) && !tally.has_seen(*slot)
                })
                .filter_map(move |(it, (part, _))| {
                    warning(part, format!("entry that was looked up in '{}'", it.state.text))
                })
        });
    carried.chain(looked_up)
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
        if replicas.plan.sources.iter().any(|it| it.source.has_partition_named(&reject.source)) {
            reject.source += &format!(" offset {}", kept.line);
        }
        reject.state =
            kept.refused.state.map(|state| replicas.plan.states[usize::from(state)].name.clone());
        reject
    });
    Ok(newest.collect())
}
