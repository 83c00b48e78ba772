//! Which stage of a job holds up the others.

use std::collections::BTreeMap;

use qstate_proto::ApiError;
use qstate_proto::report::{BackPressure, Cause, Level, Stage, StagePressure};
use serde::{Deserialize, Serialize};

use super::owners::{name_at, with_others};
use crate::error::not_ready;
use crate::meter::{Activity, Meter, Times};
use crate::node::Node;
use crate::runtime::{Address, Call, Job};
use crate::task::task_name;

/// The activities that count as busy.
pub const CAUSES: [(Cause, Activity); 6] = [
    (Cause::Work, Activity::Working),
    (Cause::Queued, Activity::Queued),
    (Cause::Checkpoint, Activity::Checkpointing),
    (Cause::Compaction, Activity::Compaction),
    (Cause::DiskFull, Activity::DiskFull),
    (Cause::Unreachable, Activity::Unreachable),
];
/// A stage that is busy for less of its time than this explains nothing.
const LEAST_BUSY: f64 = 0.1;
/// With no one waiting for it, a stage is named only if it has been in trouble for longer than this.
const MOSTLY: f64 = 0.5;

/// One stage, as of one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Measured {
    pub recent: StagePressure,
    /// Since the job was opened.
    pub totals: Times,
    /// For a sink.
    pending_bytes: u64,
    /// What is amiss with the other end of a source or a sink, or with the log's disk.
    problem: Option<String>,
    /// The node that measured it, unless that is alone.
    node: Option<Address>,
}

/// The stages of a job that run on one node.
#[derive(Serialize, Deserialize)]
pub struct NodeStages {
    stages: Vec<Measured>,
    /// From the sequencer: the share of time for which it has kept the tasks waiting on sinks.
    tasks_paused: Option<f64>,
}

impl Measured {
    /// A replica with a tail of its own has its own meters, so a task or a sink may have several.
    fn new(stage: Stage, name: String, meters: &[&Meter]) -> Self {
        let together =
            |a: (Times, Times), b: (Times, Times)| (a.0.together(b.0), a.1.together(b.1));
        let (times, totals) =
            meters.iter().map(|it| it.read()).reduce(together).unwrap_or_default();
        let share = |activities: &[Activity]| activities.iter().map(|it| times.share(*it)).sum();
        let mut recent = StagePressure::default();
        (recent.name, recent.stage) = (name, stage);
        recent.ratio = rounded(share(&[Activity::Paused, Activity::Blocked]));
        recent.busy = rounded(rounded(share(&CAUSES.map(|it| it.1))).min(1.0 - recent.ratio));
        recent.idle = rounded((1.0 - recent.ratio - recent.busy).max(0.0));
        recent.level = Level::of(recent.ratio);
        let parts = CAUSES.map(|(cause, activity)| (cause, rounded(times.share(activity))));
        recent.busy_with = parts.into_iter().filter(|(_, share)| *share > 0.0).collect();
        Self { recent, totals, ..Self::default() }
    }

    /// Counts as much as `share` of its free time as blocked.
    fn pause(&mut self, share: f64) {
        let recent = &mut self.recent;
        recent.ratio = rounded(share.min(1.0 - recent.busy).max(recent.ratio));
        recent.idle = rounded((1.0 - recent.ratio - recent.busy).max(0.0));
        recent.level = Level::of(recent.ratio);
    }

    /// Counts all of its time as busy with `cause`.
    fn stall(&mut self, cause: Cause, problem: String) {
        let recent = &mut self.recent;
        (recent.ratio, recent.busy, recent.idle, recent.level) = (0.0, 1.0, 0.0, Level::Ok);
        (recent.busy_with, self.problem) = ([(cause, 1.0)].into(), Some(problem));
    }

    fn busy_with(&self, cause: Cause) -> f64 {
        self.recent.busy_with.get(&cause).copied().unwrap_or(0.0)
    }

    fn cause(&self) -> Cause {
        let most = self.recent.busy_with.iter().max_by(|a, b| a.1.total_cmp(b.1));
        most.map_or(Cause::Work, |(cause, _)| *cause)
    }
}

pub(super) fn rounded(share: f64) -> f64 {
    (share * 1e4).round() / 1e4
}

/// A job's stages, in the order that events pass them.
pub async fn measure(job: &Job) -> Result<Vec<Measured>, ApiError> {
    let parts = with_others(job.replicas()?, stages_here(job)?, Call::Stages { job: job.id }).await;
    let paused = parts.iter().find_map(|(_, part)| part.tasks_paused);
    let paused = paused.ok_or_else(|| not_ready(job.no_sequencer().message))?;
    let mut stages = Vec::new();
    for (node, part) in parts {
        for mut stage in part.stages {
            if stage.recent.stage == Stage::Task {
                stage.pause(paused);
            }
            if stage.recent.stage >= Stage::Task {
                stage.recent.name = name_at(&stage.recent.name, node.as_deref());
                stage.node.clone_from(&node);
            }
            stages.push(stage);
        }
    }
    stages.sort_by_key(|it| it.recent.stage);
    Ok(stages)
}

pub fn stages_here(job: &Job) -> Result<NodeStages, ApiError> {
    let (replicas, mut local) =
        (job.replicas()?, NodeStages { stages: Vec::new(), tasks_paused: None });
    if let Ok(sequencer) = job.sequencer() {
        let meters = &sequencer.tail.stages;
        let own = [
            (Stage::Source, &meters.source),
            (Stage::Router, &meters.router),
            (Stage::Log, &meters.log),
        ];
        local.stages.extend(own.map(|(stage, it)| Measured::new(stage, stage.to_string(), &[it])));
        local.stages[0].problem = super::graph::Flows::of(&sequencer).condition(&replicas.plan);
        // The meters hear of this only while something is being refused, but it holds between posts too.
        if let Some(refusal) = sequencer.lack_of_disk() {
            local.stages[..2].iter_mut().for_each(|before_log| before_log.pause(1.0));
            local.stages[2].stall(Cause::DiskFull, refusal.to_string());
        }
        local.tasks_paused = Some(meters.task_of(0).meter.read().0.share(Activity::Paused));
    }
    let owned: Vec<_> = replicas.owned().collect();
    let mut logs: Vec<_> = owned.iter().map(|replica| &replica.tail).collect();
    logs.dedup_by(|a, b| std::sync::Arc::ptr_eq(a, b));

    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for replica in &owned {
        let task = replica.tail.stages.task_of(replica.lane);
        tasks.entry(task.number).or_default().push(replica.partition);
    }
    for (number, partitions) in tasks {
        let own = logs.iter().flat_map(|log| &log.stages.tasks).filter(|it| it.number == number);
        let mut stage =
            Measured::new(Stage::Task, task_name(number), &Vec::from_iter(own.map(|it| &it.meter)));
        stage.recent.partitions = partitions;
        local.stages.push(stage);
    }
    let sinks = replicas.plan.sinks().enumerate().zip(replicas.sink_problems());
    for ((index, sink), problem) in sinks.filter(|_| !owned.is_empty()) {
        let (state, number) = (&sink.state.name, sink.index_in_state + 1);
        let name =
            if number == 1 { format!("sink-{state}") } else { format!("sink-{state}.{number}") };
        let meters = Vec::from_iter(logs.iter().map(|log| &log.stages.sinks[index]));
        let mut stage = Measured::new(Stage::Sink, name, &meters);
        (stage.recent.state, stage.problem) = (Some(state.clone()), problem);
        let outboxes = owned.iter().flat_map(|replica| replica.view.outboxes().nth(index));
        stage.pending_bytes = outboxes.map(|it| it.pending_bytes()).sum();
        local.stages.push(stage);
    }
    Ok(local)
}

/// The busiest of the stages that are waited for. Failing that, one that cannot do its work.
pub fn bottleneck(stages: &[Measured]) -> Option<&Measured> {
    let waiting = || stages.iter().map(|it| &it.recent).filter(|it| it.level > Level::Ok);
    let sinks = stages.iter().filter(|it| it.recent.stage == Stage::Sink);
    let fullest_sink = sinks.map(|sink| sink.pending_bytes).max();
    let is_waited_for = |it: &&Measured| match it.recent.stage {
        // What waits for the source is outside the job.
        Stage::Source => it.recent.busy > MOSTLY,
        // Outboxes share their bound, and take up a sink's slowness until that is reached.
        Stage::Sink => {
            waiting().any(|before| before.stage == Stage::Task)
                && Some(it.pending_bytes) == fullest_sink
        }
        stage => waiting().any(|before| before.stage < stage),
    };
    let is_stuck = |it: &&Measured| {
        let causes = [Cause::Unreachable, Cause::DiskFull, Cause::Compaction];
        causes.iter().any(|cause| it.busy_with(*cause) > MOSTLY)
    };
    let candidates = stages.iter().filter(|it| it.recent.busy > LEAST_BUSY).filter(is_waited_for);
    let busiest = candidates.max_by(|a, b| a.recent.busy.total_cmp(&b.recent.busy));
    busiest.or_else(|| stages.iter().find(is_stuck))
}

pub async fn back_pressure(node: &Node, job: &Job) -> Result<BackPressure, ApiError> {
    let (stages, mut report) = (measure(job).await?, BackPressure::default());
    if let Some(stage) = bottleneck(&stages) {
        (report.bottleneck, report.cause) = (Some(stage.recent.name.clone()), Some(stage.cause()));
        report.reason = Some(reason(node, job, stage));
    }
    report.span_ms = node.settings().averaging_span.as_millis() as u64;
    report.tasks = stages.into_iter().map(|stage| stage.recent).collect();
    report.level = report.tasks.iter().map(|stage| stage.level).max().unwrap_or_default();
    Ok(report)
}

fn reason(node: &Node, job: &Job, stage: &Measured) -> String {
    let StagePressure { name, state, .. } = &stage.recent;
    let detail = stage.problem.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
    let medium = || job.replicas().map_or("", |replicas| replicas.log.condition().medium);
    match (stage.recent.stage, stage.cause()) {
        (Stage::Log, Cause::DiskFull) if stage.problem.is_some() => {
            format!("the disk is too full{detail}")
        }
        (_, Cause::DiskFull) => "the disk is full, or has less free than --min-free".to_owned(),
        (_, Cause::Compaction) => format!("{name} cannot checkpoint until compaction catches up"),
        (_, Cause::Checkpoint) => format!("{name} is busy writing checkpoints"),
        (_, Cause::Queued) if stage.node.is_some() => {
            format!("{name} is busy with standbys or other jobs, or is waiting for a core")
        }
        (_, Cause::Queued) => match busiest_other_job(node, job, name) {
            Some(other) => format!("{name} is busy with another job, '{other}'"),
            None => format!("{name} is waiting for a core to run on"),
        },
        (Stage::Source, Cause::Unreachable) => format!("the source cannot be reached{detail}"),
        (Stage::Log, Cause::Unreachable) => format!("the log cannot be written to {}", medium()),
        (Stage::Sink, cause) => {
            let sink = format!("the sink of state '{}'", state.as_deref().unwrap_or_default());
            if cause != Cause::Unreachable {
                return format!("{sink} takes output more slowly than the job makes it");
            }
            format!("{sink} is failing{detail}")
        }
        (Stage::Source, _) => "the source is busy reading".to_owned(),
        (Stage::Router, _) => "the router is busy decoding records and running steps".to_owned(),
        (Stage::Log, _) => format!("the log is busy with {}", medium()),
        _ => format!("{name} is busy applying events and firing timers"),
    }
}

/// The other job that takes the most of a task's time, if any takes much.
fn busiest_other_job(node: &Node, asking: &Job, task: &str) -> Option<String> {
    let share = |job: &Job| {
        let stages = stages_here(job).ok()?.stages;
        let stage = stages.iter().find(|stage| stage.recent.name == task)?;
        let share = stage.busy_with(Cause::Work) + stage.busy_with(Cause::Checkpoint);
        (share > LEAST_BUSY).then(|| (job.name.clone(), share))
    };
    let others = node.jobs().into_iter().filter(|job| job.id != asking.id);
    others.filter_map(|job| share(&job)).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::Cause::{Compaction, DiskFull, Unreachable, Work};
    use super::*;

    /// Of a source, a router, a log, two tasks and two sinks, of which the first has more pending.
    /// Each is given as percent blocked and busy, and `cause` is what all are busy with.
    fn named(percents: [(u8, u8); 7], cause: Cause) -> Option<usize> {
        use Stage::{Log, Router, Sink, Source, Task};
        let kinds = [Source, Router, Log, Task, Task, Sink, Sink].into_iter().zip(percents);
        let stage = |(index, (stage, (blocked, busy))): (usize, (Stage, (u8, u8)))| {
            let mut recent = StagePressure::default();
            (recent.name, recent.stage) = (index.to_string(), stage);
            (recent.level, recent.busy) =
                (Level::of(f64::from(blocked) / 100.0), f64::from(busy) / 100.0);
            recent.busy_with.insert(cause, recent.busy);
            Measured { recent, pending_bytes: u64::from(index == 5), ..Measured::default() }
        };
        let stages: Vec<_> = kinds.enumerate().map(stage).collect();
        bottleneck(&stages).map(|stage| stage.recent.name.parse().unwrap())
    }

    const IDLE: (u8, u8) = (0, 0);
    const HELD: (u8, u8) = (95, 5);
    const FULL: (u8, u8) = (0, 100);

    #[test]
    fn the_busiest_stage_that_is_waited_for_is_named() {
        assert_eq!(named([IDLE, (0, 70), (0, 90), (0, 60), IDLE, FULL, IDLE], Work), None);
        assert_eq!(named([HELD, (0, 95), (0, 30), (0, 60), IDLE, IDLE, IDLE], Work), Some(1));
        assert_eq!(named([(30, 70), (0, 30), IDLE, IDLE, IDLE, IDLE, IDLE], Work), Some(0));
        assert_eq!(named([HELD, IDLE, FULL, IDLE, IDLE, IDLE, IDLE], Work), Some(2));
        assert_eq!(named([HELD, HELD, HELD, (0, 98), (0, 20), FULL, IDLE], Work), Some(3));
        assert_eq!(named([HELD, HELD, HELD, HELD, HELD, (0, 99), FULL], Work), Some(5));
        assert_eq!(named([HELD, IDLE, IDLE, IDLE, IDLE, IDLE, IDLE], Work), None);
    }

    #[test]
    fn a_stage_that_cannot_work_is_named_before_anyone_waits() {
        assert_eq!(named([FULL, IDLE, IDLE, IDLE, IDLE, IDLE, IDLE], Unreachable), Some(0));
        assert_eq!(named([IDLE, IDLE, FULL, IDLE, IDLE, IDLE, IDLE], DiskFull), Some(2));
        assert_eq!(named([IDLE, IDLE, IDLE, IDLE, FULL, IDLE, IDLE], Compaction), Some(4));
        assert_eq!(named([IDLE, IDLE, IDLE, IDLE, IDLE, IDLE, FULL], Unreachable), Some(6));
    }
}
