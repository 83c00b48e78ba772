//! Runs the work of several processes on one thread, in a random order and by a clock of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::exec::simulated::{self, Work};
use crate::time::{self, SECOND};

/// One run of one node, from its start to its end.
pub type Process = usize;

pub struct Scheduler {
    /// Only for its timers.
    timers: Runtime,
    units: Vec<Unit>,
}

struct Unit {
    process: Process,
    work: Work,
    is_woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Scheduler {
    pub fn new() -> Self {
        simulated::started();
        time::SIMULATED.set(Some((1_700_000_000 * SECOND, std::time::Instant::now())));
        let timers =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Self { timers, units: Vec::new() }
    }

    /// Does something as `process`, which then has whatever work that starts.
    pub fn as_process<T>(&mut self, process: Process, act: impl FnOnce() -> T) -> T {
        let outcome = {
            let _timers = self.timers.enter();
            act()
        };
        let unit = |work| Unit { process, work, is_woken: Arc::new(Flag(true.into())) };
        self.units.extend(simulated::started().into_iter().map(unit));
        outcome
    }

    /// Gives a turn to most of the work that `may_run`. That is told a worker's name, and none for the rest.
    pub fn round(&mut self, may_run: impl Fn(Process, Option<&str>) -> bool) {
        let mut units = std::mem::take(&mut self.units);
        fastrand::shuffle(&mut units);
        for unit in units {
            let name = if let Work::Worker(name, _) = &unit.work { Some(&**name) } else { None };
            let is_due = unit.is_woken.0.load(Relaxed) && may_run(unit.process, name);
            let left = match is_due && fastrand::u8(..4) > 0 {
                true => self.as_process(unit.process, || unit.take_turn()),
                false => Some(unit),
            };
            self.units.extend(left);
        }
    }

    pub fn advance(&mut self, millis: i64) {
        let (passed, (now, instant)) =
            (Duration::from_millis(millis as u64), time::SIMULATED.get().unwrap());
        time::SIMULATED.set(Some((now + millis, instant + passed)));
        self.timers.block_on(async { tokio::time::advance(passed).await });
    }

    /// Ends all of its work, wherever that is.
    pub fn kill(&mut self, process: Process) {
        let _timers = self.timers.enter();
        for unit in self.units.extract_if(.., |unit| unit.process == process) {
            if let Work::Worker(_, turns) = &unit.work {
                turns.kill();
            }
        }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        while let Some(unit) = self.units.first() {
            self.kill(unit.process);
        }
    }
}

impl Unit {
    /// `None` once it is finished.
    fn take_turn(mut self) -> Option<Self> {
        let goes_on = match self.work {
            Work::Call(call) => {
                call();
                return None;
            }
            Work::Worker(_, ref turns) => turns.take(),
            Work::Task(ref mut task) => {
                self.is_woken.0.store(false, Relaxed);
                let waker = Waker::from(self.is_woken.clone());
                task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
            }
        };
        goes_on.then_some(self)
    }
}
