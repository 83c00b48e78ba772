//! One job on a machine whose disk and power fail.
//!
//! One thread drives the real router, log and partitions in a random order, on a disk and clocks of
//! its own.
//!
//! The sender retries in order whatever it has not had acknowledged. So the log always holds the first
//! so many of its records, and the state at any moment must be the model's for that many.

mod machine;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use machine::{Machine, Site};

use super::model::{self, Record};
use super::{History, run_seeds};
use crate::disk::faults::Disk;
use crate::log::{Failure, Frame};
use crate::task::HOME;
use crate::time::{self, Millis, SECOND};

const STEPS: usize = 400;
const KEYS: u8 = 24;

struct Simulation {
    random: Rng,
    site: Arc<Site>,
    /// `None` after a crash.
    machine: Option<Machine>,
    records: Vec<Record>,
    /// How many of them are in the log, durably or not.
    logged: usize,
    /// The highest clock in the log.
    clock: Millis,
    acknowledged: Vec<Range<usize>>,
    /// The other requests, each with the frame that its sender waits for, unless a crash cut it off.
    waiting: VecDeque<(Range<usize>, Option<u64>)>,
    /// By partition: how many records, and what clock, a read has shown.
    shown: Vec<(usize, Millis)>,
    /// Durable frames, which a stale router might deliver again.
    delivered: Vec<Frame>,
    /// How often each thing has happened.
    history: History,
}

/// An error is a fault of the disk, which ends the machine's run.
type Step = Result<(), Failure>;

impl Simulation {
    fn run(seed: u64) -> (History, usize) {
        let mut random = Rng::with_seed(seed);
        let directory = super::scratch();
        Disk::install(random.fork());
        time::SIMULATED.set(Some((1_700_000_000 * SECOND, Instant::now())));
        let partitions = random.u32(1..=3);
        let plan = model::plan(partitions, "");
        let site =
            Site::create(plan, directory.path(), 4096 << random.u8(..4), 2048 << random.u8(..6));
        let mut this = Self {
            random,
            site: Arc::new(site),
            machine: None,
            records: Vec::new(),
            logged: 0,
            clock: 0,
            acknowledged: Vec::new(),
            waiting: VecDeque::new(),
            shown: vec![(0, Millis::MIN); partitions as usize],
            delivered: Vec::new(),
            history: History::new(),
        };
        for _ in 0..STEPS {
            if let Err(error) = this.step() {
                this.crash_for(&error);
            }
        }
        this.settle().unwrap();
        (this.history, this.records.len())
    }

    fn note(&mut self, what: &'static str) {
        *self.history.entry(what).or_default() += 1;
    }

    fn machine(&mut self) -> &mut Machine {
        self.machine.as_mut().expect("the machine is up")
    }

    fn step(&mut self) -> Step {
        if self.machine.is_none() {
            return self.start();
        }
        let (partition, is_open) =
            (self.random.u32(..self.site.plan.partitions), self.machine().router.is_some());
        let most_frames = self.random.u64(1..8);
        match self.random.u16(..400) {
            0..50 if is_open => self.post(),
            50..56 if is_open => self.deliver_again(),
            56..66 if is_open => self.tick(),
            66..146 => self.machine().step_log(most_frames)?,
            146..176 => self.read(partition),
            176..186 => self.move_clocks(),
            186..188 => self.crash(),
            188..192 => Disk::with(|disk| disk.dies_in = Some(self.random.u32(..8))),
            192..194 => Disk::with(|disk| disk.next_sync_fails = true),
            194..196 => Disk::with(|disk| disk.is_full = true),
            196..212 => Disk::with(|disk| disk.is_full = false),
            _ => self.apply(partition).map(drop)?,
        }
        if Disk::with(|disk| disk.is_full) {
            self.note("a step on a full disk");
        }
        self.acknowledge();
        Ok(())
    }

    fn start(&mut self) -> Step {
        self.machine = Some(Machine::start(&self.site)?);
        self.apply(HOME).map(drop)
    }

    /// Only a fault that was made on purpose may stop a machine. A crash never leaves damage.
    fn crash_for(&mut self, error: &Failure) {
        let text = error.to_string();
        assert!(text.contains("simulated: ") || error.is_disk_full, "{text}");
        self.note(if text.contains("failed sync") {
            "a failed sync"
        } else {
            "a crash inside an operation"
        });
        Disk::with(|disk| disk.is_full = false);
        self.crash();
    }

    fn crash(&mut self) {
        self.machine = None;
        self.waiting.iter_mut().for_each(|(_, frame)| *frame = None);
        Disk::with(|disk| disk.dies_in = None);
        if self.random.bool() {
            Disk::with(Disk::lose_power);
            self.note("a power loss");
        }
    }

    fn move_clocks(&mut self) {
        let (now, instant) = time::SIMULATED.get().unwrap();
        let passed = self.random.i64(0..5 * SECOND);
        let jump =
            if self.random.u8(..4) == 0 { self.random.i64(-90 * SECOND..90 * SECOND) } else { 0 };
        time::SIMULATED
            .set(Some((now + passed + jump, instant + Duration::from_millis(passed as u64))));
        if passed + jump < 0 {
            self.note("a clock set back");
        }
    }

    fn tick(&mut self) {
        self.machine().router.as_ref().unwrap().tick().unwrap();
        self.clock = self.clock.max(time::now());
    }

    /// Sends the oldest request that a crash cut off, or else a new one.
    fn post(&mut self) {
        if self.waiting.iter().all(|(_, frame)| frame.is_some()) {
            let start = self.records.len();
            let count = self.random.usize(1..12);
            self.records.extend((0..count).map(|_| Record::random(KEYS, &mut self.random)));
            self.waiting.push_back((start..start + count, None));
        }
        let at = self.waiting.iter().position(|(_, frame)| frame.is_none()).unwrap();
        self.waiting[at].1 = Some(self.send(self.waiting[at].0.clone()));
    }

    fn send(&mut self, request: Range<usize>) -> u64 {
        let body = self.records[request.clone()].iter().map(Record::line).collect();
        let piece_bytes = self.random.usize(40..400);
        let pushed = self.machine().post(request.start as u128, body, piece_bytes);
        let told =
            (pushed.logged.records as usize, [pushed.logged.filtered, pushed.logged.rejected]);
        assert_eq!(told, (request.len(), model::refused(&self.records[request.clone()])));
        if self.logged < request.end {
            if self.logged > request.start {
                self.note("a request that a crash cut in two");
            }
            self.clock = self.clock.max(time::now());
            self.records[self.logged..request.end]
                .iter_mut()
                .for_each(|it| it.arrived_at = self.clock);
            self.logged = request.end;
        }
        pushed.sequence
    }

    fn deliver_again(&mut self) {
        if let Some(request) = self.random.choice(&self.acknowledged).cloned() {
            self.send(request);
            self.note("a repeated request");
        }
        if let Some(frame) = self.random.choice(&self.delivered).cloned() {
            self.machine().tail.append(frame).unwrap();
            self.note("a repeated frame");
        }
    }

    fn acknowledge(&mut self) {
        let Some(machine) = &self.machine else { return };
        let durable = machine.tail.progress(|log| log.durable);
        while let Some((request, _)) =
            self.waiting.pop_front_if(|(_, frame)| frame.is_some_and(|it| it <= durable))
        {
            self.acknowledged.push(request);
        }
    }

    fn apply(&mut self, partition: u32) -> Result<bool, Failure> {
        let next = self.machine().tail.next_for(partition).filter(|it| it.record_count() > 0);
        self.delivered.extend(next.as_deref().cloned());
        let worked = self.machine().step_partition(partition)?;
        if self.machine().take_over() {
            let ledger = self.machine().ledger(HOME);
            let survived = ledger.tally().received as usize;
            let acknowledged = self.acknowledged.last().map_or(0, |it| it.end);
            assert!(
                (acknowledged..=self.logged).contains(&survived),
                "acknowledged means counted, once"
            );
            if survived < self.logged {
                self.note("lost records that were not acknowledged");
            }
            (self.logged, self.clock) = (survived, ledger.clock());
        }
        Ok(worked)
    }

    /// No other part of the machine moves meanwhile, so a read that waited for one would hang.
    fn read(&mut self, partition: u32) {
        let machine = self.machine.as_ref().expect("the machine is up");
        if !machine.tail.progress(|log| log.is_serving(partition)) {
            return self.note("a read during a replay");
        }
        let ledger = machine.ledger(partition);
        let (tally, clock) = (ledger.tally(), ledger.clock());
        let applied = &self.records[..tally.received as usize];
        let before = std::mem::replace(&mut self.shown[partition as usize], (applied.len(), clock));
        assert!(before.0 <= applied.len() && before.1 <= clock, "a read is never taken back");
        assert_eq!([tally.filtered, tally.rejected], model::refused(applied), "nothing vanishes");
        let mut events = 0;
        for key in 0..KEYS {
            if qstate_proto::partition_of(&model::key(key), self.site.plan.partitions) == partition
            {
                let read =
                    |state| machine.read(partition, state, &model::key(key)).map(model::value_of);
                let values = model::values(applied, key, clock);
                assert_eq!(
                    std::array::from_fn(read),
                    values,
                    "key {key} after {} records",
                    applied.len()
                );
                events += values[0].as_ref().map_or(0, |count| count.as_u64().unwrap());
            }
        }
        assert!(
            ledger.states.iter().all(|it| it.applied == events),
            "every event is accounted for"
        );
    }

    /// Ends the faults, and lets every request through.
    fn settle(&mut self) -> Step {
        Disk::with(|disk| {
            (disk.is_full, disk.next_sync_fails, disk.dies_in) = (false, false, None)
        });
        if self.machine.is_none() {
            self.start()?;
        }
        self.drain()?;
        while self.waiting.iter().any(|(_, frame)| frame.is_none()) {
            self.post();
        }
        self.drain()?;
        // The log is trimmed after a write.
        self.tick();
        self.drain()?;
        (0..self.site.plan.partitions).for_each(|partition| self.read(partition));
        assert!(self.waiting.is_empty() && self.shown.iter().all(|it| it.0 == self.records.len()));

        let segments = std::fs::read_dir(self.site.directory.log()).unwrap().count();
        assert!(segments <= 16, "the log is bounded, yet has {segments} segments");
        assert!(self.machine().pool.hot_bytes() <= self.site.hot_bytes, "memory is bounded");
        Ok(())
    }

    fn drain(&mut self) -> Step {
        // Long enough for a checkpoint that found the disk full to be tried again.
        time::SIMULATED
            .set(time::SIMULATED.get().map(|(now, it)| (now, it + Duration::from_secs(1))));
        while self.machine().tail.progress(|log| log.durable < log.appended) {
            self.machine().step_log(1 << 32)?;
        }
        let mut worked = true;
        while std::mem::take(&mut worked) {
            for partition in 0..self.site.plan.partitions {
                worked |= self.apply(partition)?;
            }
        }
        self.acknowledge();
        Ok(())
    }
}

#[test]
fn every_promise_holds_through_crashes_power_losses_and_faults() {
    run_seeds(200, 10, |seed| Simulation::run(seed).0);
}

#[test]
fn a_seed_always_does_the_same() {
    (0..3).for_each(|seed| assert_eq!(Simulation::run(seed), Simulation::run(seed)));
}
