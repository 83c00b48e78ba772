//! One job on a cluster whose nodes pause, stall, lose their connections, crash, leave and join.
//!
//! The nodes are whole ones, from the requests down to RocksDB. Only etcd, Kafka and the network are
//! [simulated](super::services).

mod clients;
mod scheduler;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use clients::Clients;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use qstate_proto::{ApiError, ErrorCode};
use scheduler::{Process, Scheduler};

use super::services::{Link, Services};
use super::{History, run_seeds};
use crate::exec;
use crate::node::Node;
use crate::time::{self, Millis, SECOND};

const NODES: usize = 3;
/// How long the faults go on, and how long the cluster then has to get over them.
const STORM: Millis = 25 * SECOND;
const CALM: Millis = 60 * SECOND;

type Outcome = BoxFuture<'static, Result<(), ApiError>>;

/// A place for a node, with its address and its data directory.
#[derive(Default)]
struct Machine {
    process: Process,
    /// Set once the process has joined.
    node: Arc<OnceLock<Arc<Node>>>,
    link: Link,
    /// With when it ends.
    fault: Option<(Fault, Millis)>,
    /// While it hands its partitions over, so as to stop.
    leaving: Option<Outcome>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Down,
    Paused,
    /// The threads of this name get no time.
    Stalled(&'static str),
    /// Its replicas read the log only now and then.
    Lagging,
    CutOff,
}

struct Simulation {
    scheduler: Scheduler,
    machines: [Machine; NODES],
    processes: usize,
    services: Services,
    clients: Clients,
    root: PathBuf,
    partitions: u32,
    updates: usize,
}

impl Simulation {
    fn run(seed: u64) -> History {
        let root = super::scratch();
        fastrand::seed(seed);
        let mut this = Self {
            scheduler: Scheduler::new(),
            machines: Default::default(),
            processes: 0,
            services: Services::default(),
            clients: Clients::default(),
            root: root.path().to_owned(),
            partitions: fastrand::u32(1..=3),
            updates: 0,
        };
        (0..NODES).for_each(|index| this.start(index));
        this.until_done("the job is made", Self::submit);
        let end = time::now() + STORM;
        while time::now() < end {
            this.step();
            this.tick();
        }
        this.settle();
        let Services { etcd, logs, .. } = &this.services;
        this.clients.note("a lost lease", etcd.leases_lost());
        this.clients.note("a writer that was shut out", logs.writers_shut_out.load(Relaxed));
        this.clients
            .note("a replica behind a trimmed log", logs.reads_of_what_is_trimmed.load(Relaxed));
        this.clients.history()
    }

    fn step(&mut self) {
        let index = fastrand::usize(..NODES);
        match fastrand::u16(..1000) {
            0..100 => drop(self.ask(index, Clients::post)),
            100..400 => drop(self.ask(index, Clients::read)),
            400..402 => {
                self.updates += 1;
                drop(self.submit(index));
            }
            402..406 => self.machines[index].link.lock().loses_next_answer = true,
            406..426 if self.machines[index].fault.is_none() => self.break_down(index),
            _ => {}
        }
    }

    fn break_down(&mut self, index: usize) {
        let registry = self.scheduler.as_process(0, || self.services.etcd.registry());
        let owns = registry.owners.values().any(|owner| owner.value == address(index));
        let machine = &mut self.machines[index];
        let (fault, what) = match fastrand::u8(..10) {
            0..3 => (Fault::Paused, "a paused owner"),
            3..5 => (
                Fault::Stalled(fastrand::choice(["feed", "task-0", "log", "sink"]).unwrap()),
                "a stalled owner",
            ),
            5..7 => {
                machine.link.lock().etcd = true;
                (Fault::CutOff, "an owner without etcd")
            }
            7 => {
                machine.link.lock().log = true;
                (Fault::CutOff, "an owner without its log")
            }
            8 => (Fault::Down, "a crashed owner"),
            _ => {
                if machine.leaving.is_none() {
                    let stop = |_, node: Arc<Node>| async move { node.stop().map(Ok).await };
                    self.machines[index].leaving = self.ask(index, stop);
                }
                return;
            }
        };
        self.clients.note(what, owns.into());
        self.set_fault(index, fault);
        // An owner that does not know that it has been replaced is a danger only while it is ahead.
        if fault == Fault::CutOff && fastrand::bool() {
            let end = self.machines[index].fault.map_or(0, |(_, end)| end);
            self.machines
                .iter_mut()
                .for_each(|it| _ = it.fault.get_or_insert((Fault::Lagging, end)));
        }
    }

    fn set_fault(&mut self, index: usize, fault: Fault) {
        let machine = &mut self.machines[index];
        machine.fault = Some((fault, time::now() + fastrand::i64(0..6 * SECOND)));
        if fault == Fault::Down {
            (machine.node, machine.leaving) = Default::default();
            self.scheduler.kill(machine.process);
            if fastrand::u8(..4) == 0 {
                let _ = std::fs::remove_dir_all(self.root.join(address(index)));
            }
        }
    }

    fn start(&mut self, index: usize) {
        self.processes += 1;
        let machine = Machine { process: self.processes, ..Machine::default() };
        let (services, root, joined) =
            (self.services.clone(), self.root.clone(), machine.node.clone());
        self.scheduler.as_process(machine.process, || {
            let cluster = services.connect(&root, &address(index), &machine.link);
            drop(exec::spawn(async move {
                Ok(joined.set(services.join(&root, cluster).await).is_ok())
            }));
        });
        self.machines[index] = machine;
    }

    /// Lets all run for a moment, and ends the faults whose time is up.
    fn tick(&mut self) {
        for _ in 0..3 {
            self.scheduler.round(|process, worker| {
                let machine = self.machines.iter().find(|machine| machine.process == process);
                match machine.and_then(|machine| machine.fault) {
                    Some((Fault::Paused, _)) => false,
                    Some((Fault::Stalled(name), _)) => worker != Some(name),
                    Some((Fault::Lagging, _)) => worker != Some("feed") || fastrand::u8(..8) == 0,
                    _ => true,
                }
            });
        }
        self.scheduler.advance(fastrand::i64(1..40));
        for index in 0..NODES {
            let machine = &mut self.machines[index];
            if machine.leaving.as_mut().and_then(FutureExt::now_or_never).is_some() {
                self.clients.note("a node that handed over and left", 1);
                self.set_fault(index, Fault::Down);
            } else if let Some((fault, _)) = machine.fault.take_if(|(_, end)| *end <= time::now()) {
                *machine.link.lock() = Default::default();
                if fault == Fault::Down {
                    self.start(index);
                }
            }
        }
    }

    /// Makes a request of a node, if that is up. It may fail, but never because of a fault in qstate.
    fn ask<F>(
        &mut self,
        index: usize,
        request: impl FnOnce(Clients, Arc<Node>) -> F,
    ) -> Option<Outcome>
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        let Machine { process, node, .. } = &self.machines[index];
        let request = request(self.clients.clone(), node.get()?.clone()).inspect(|outcome| {
            assert!(
                outcome.as_ref().err().is_none_or(|it| it.code != ErrorCode::Internal),
                "{outcome:?}"
            );
        });
        Some(self.scheduler.as_process(*process, || exec::spawn(request).boxed()))
    }

    fn submit(&mut self, index: usize) -> Option<Outcome> {
        let (partitions, version, sink) =
            (self.partitions, self.updates, self.sink().display().to_string());
        self.ask(index, |clients, node| clients.submit(node, partitions, version, sink))
    }

    fn sink(&self) -> PathBuf {
        self.root.join("sink.jsonl")
    }

    /// Repeats a request until it succeeds.
    fn until_done(&mut self, what: &str, request: impl Fn(&mut Self, usize) -> Option<Outcome>) {
        let mut under_way = None;
        self.until(what, |this| {
            under_way = under_way.take().or_else(|| request(this, fastrand::usize(..NODES)));
            let outcome = under_way.as_mut().and_then(FutureExt::now_or_never);
            under_way.take_if(|_| outcome.is_some());
            matches!(outcome, Some(Ok(())))
        });
    }

    fn until(&mut self, what: &str, mut is_so: impl FnMut(&mut Self) -> bool) {
        let deadline = time::now() + CALM;
        while !is_so(self) {
            assert!(time::now() < deadline, "waited in vain until {what}");
            self.tick();
        }
    }

    /// Once the faults are over, every request gets through, and the sink ends with the right values.
    fn settle(&mut self) {
        let is_well =
            |it: &Machine| it.fault.is_none() && it.leaving.is_none() && it.node.get().is_some();
        self.until("all nodes are up", |this| this.machines.iter().all(is_well));
        // A node that was paused has yet to begin the posts that it was given meanwhile.
        let begun = time::now() + SECOND;
        self.until("all posts have begun", |_| time::now() > begun);
        self.until_done("a post is taken", |this, index| this.ask(index, Clients::post));
        assert!(self.clients.is_all_acknowledged());
        for _ in 0..10 {
            self.until_done("a read is answered", |this, index| this.ask(index, Clients::read));
        }
        self.until("the sink has all", |this| this.clients.has_sink_caught_up(&this.sink()));
    }
}

fn address(index: usize) -> String {
    format!("node-{index}")
}

#[test]
fn every_promise_holds_through_failovers_moves_and_updates() {
    run_seeds(30, 13, Simulation::run);
}

#[test]
fn a_seed_always_does_the_same() {
    assert_eq!(Simulation::run(0), Simulation::run(0));
}
