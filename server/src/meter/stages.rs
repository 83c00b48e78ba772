//! The meters of one job's stages.

use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;

use super::{Activity, ActivityTimer, Meter};

/// A sender that is refused is asked to retry after this long, and is held up meanwhile.
const REFUSAL: Duration = Duration::from_secs(1);

/// One task, as far as one job is concerned.
pub struct TaskStage {
    pub number: usize,
    pub partitions: Vec<u32>,
    pub meter: Meter,
}

pub struct Stages {
    /// For posted input, the senders.
    pub source: Meter,
    pub router: Meter,
    pub log: Meter,
    pub tasks: Vec<TaskStage>,
    /// By sink index.
    pub sinks: Vec<Meter>,
    /// By partition: an index into `tasks`.
    owners: Vec<usize>,
    paused_by_sinks: Mutex<Vec<ActivityTimer>>,
}

impl Stages {
    /// Work that waits no longer than this for its turn is merely on its way, and holds nothing up.
    pub const GRACE: Duration = Duration::from_millis(100);

    /// `owners` has the number of each partition's task.
    pub fn new(span: Duration, owners: &[usize], sinks: usize) -> Self {
        let meter = || Meter::new(span);
        let numbers: Vec<_> = owners.iter().copied().sorted().dedup().collect();
        let task = |&number: &usize| {
            let partitions = owners.iter().positions(|owner| *owner == number).map(|it| it as u32);
            TaskStage { number, partitions: partitions.collect(), meter: meter() }
        };
        Self {
            source: meter(),
            router: meter(),
            log: meter(),
            tasks: numbers.iter().map(task).collect(),
            sinks: (0..sinks).map(|_| meter()).collect(),
            owners: owners.iter().map(|owner| numbers.partition_point(|it| it < owner)).collect(),
            paused_by_sinks: Mutex::default(),
        }
    }

    pub fn task_of(&self, partition: u32) -> &TaskStage {
        &self.tasks[self.owners[partition as usize]]
    }

    /// Notes whether the job's outboxes are full, and returns that.
    ///
    /// A task never waits for a sink: the router stops in its place, so that replay cannot deadlock.
    /// The log and the tasks then stand still for want of room, not of input, and that is how their
    /// free time is counted.
    pub fn note_outboxes(&self, are_full: impl FnOnce() -> bool) -> bool {
        let mut timers = self.paused_by_sinks.lock();
        let are_full = are_full();
        if !are_full {
            timers.clear();
        } else if timers.is_empty() {
            let tasks = self.tasks.iter().map(|task| &task.meter);
            let before_sinks = [&self.router, &self.log].into_iter().chain(tasks);
            timers.extend(before_sinks.map(|meter| meter.begin(Activity::Paused)));
        }
        are_full
    }

    /// Notes that input was refused for want of disk, which itself takes no time.
    pub fn note_disk_full(&self) {
        self.source.hold_for(Activity::Blocked, REFUSAL);
        self.router.hold_for(Activity::Blocked, REFUSAL);
        self.log.hold_for(Activity::DiskFull, REFUSAL);
    }

    /// Notes that the job has stopped or failed, so that nothing in it waits any more.
    pub fn note_end(&self) {
        self.paused_by_sinks.lock().clear();
        self.tasks.iter().for_each(|task| task.meter.hold(Activity::Queued, None));
    }

    /// Counts the source and the router as waiting for room.
    pub fn wait_for_room(&self) -> [ActivityTimer; 2] {
        [&self.source, &self.router].map(|meter| meter.begin(Activity::Blocked))
    }
}
