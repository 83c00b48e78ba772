//! The states and timers of process functions, through the harness that users have.

use std::collections::BTreeMap;
use std::time::Duration;

use qstate_server::{
    Context, FoldState, Harness, ListState, MapState, Process, States, Timer, ValueState,
};
use serde::{Deserialize, Serialize};

const TTL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Command {
    Add(u64),
    Remove(u64),
    Clear,
    /// Emits the list and the map as this call sees them.
    Report,
    /// Sets a timer that sets itself again for the same time.
    Echo(i64),
    /// Sets a timer by the clock, which adds the last number to the list again.
    RepeatAt(i64),
    Panic,
}

type Report = (Vec<u64>, Vec<(u64, u64)>);

#[derive(Clone)]
struct Everything {
    last: ValueState<u64>,
    fold: FoldState<u64, u64>,
    reduce: FoldState<u64, u64>,
    list: ListState<u64>,
    map: MapState<u64, u64>,
}

fn everything(states: &mut States) -> Everything {
    Everything {
        last: states.declare("last").ttl(TTL).value(),
        fold: states.declare("fold").fold(0, |sum, number| sum + number),
        reduce: states.declare("reduce").reduce(|sum, number| sum + number),
        list: states.declare("list").list(),
        map: states.declare("map").ttl(TTL).map(),
    }
}

impl Process<Vec<Command>> for Everything {
    type Output = Report;

    fn on_event(&mut self, commands: &Vec<Command>, context: &mut Context<Report>) {
        for command in commands {
            match *command {
                Command::Add(number) => {
                    self.last.set(context, &number);
                    self.fold.add(context, number);
                    self.reduce.add(context, number);
                    self.list.push(context, &number);
                    let sum = self.map.get(context, &(number % 10)).unwrap_or(0);
                    self.map.insert(context, &(number % 10), &(sum + number));
                }
                Command::Remove(member) => self.map.remove(context, &member),
                Command::Clear => {
                    self.list.clear(context);
                    self.map.clear(context);
                }
                Command::Report => {
                    let report = (self.list.items(context), self.map.entries(context));
                    context.emit(report);
                }
                Command::Echo(time) => context.set_timer(Timer::EventTime(time)),
                Command::RepeatAt(time) => context.set_timer(Timer::ProcessingTime(time)),
                Command::Panic => panic!("as asked"),
            }
        }
    }

    fn on_timer(&mut self, timer: Timer, context: &mut Context<Report>) {
        if let Timer::ProcessingTime(_) = timer {
            let last = self.last.get(context).unwrap_or(0);
            return self.list.push(context, &last);
        }
        self.list.push(context, &(context.time() as u64));
        context.set_timer(timer);
    }
}

#[test]
fn the_numbers_0_to_1024_reach_every_kind_of_state() {
    let mut harness = Harness::new(everything);
    for number in 0..=1024 {
        harness.event("k", &vec![Command::Add(number)], 0);
        if number % 400 == 0 {
            harness.restart();
        }
    }
    assert_eq!(harness.get("last", "k"), Some(1024));
    assert_eq!(harness.get("fold", "k"), Some(524_800));
    assert_eq!(harness.get("reduce", "k"), Some(524_800));
    assert_eq!(
        harness.get::<BTreeMap<u64, u64>>("map", "k").unwrap().values().sum::<u64>(),
        524_800
    );
    assert_eq!(harness.get("list", "k"), Some((0..=1024).collect::<Vec<_>>()));
    assert_eq!(harness.get::<u64>("fold", "other"), None);
}

#[test]
fn lists_and_maps_agree_with_a_model_through_panics_and_restarts() {
    let (mut random, mut harness) = (fastrand::Rng::with_seed(7), Harness::new(everything));
    let mut model = BTreeMap::<String, (Vec<u64>, BTreeMap<u64, u64>)>::new();
    for _ in 0..3000 {
        let key = random.choice(["a", "a\0", "ab"]).unwrap();
        let (mut list, mut map) = model.get(key).cloned().unwrap_or_default();
        let (mut commands, mut reports) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..5) {
            let number = random.u64(..100);
            commands.push(match random.u8(..20) {
                0..8 => {
                    list.push(number);
                    *map.entry(number % 10).or_default() += number;
                    Command::Add(number)
                }
                8..16 => {
                    map.remove(&(number % 10));
                    Command::Remove(number % 10)
                }
                16 => {
                    (list, map) = Default::default();
                    Command::Clear
                }
                _ => {
                    reports
                        .push((key.to_owned(), (list.clone(), map.clone().into_iter().collect())));
                    Command::Report
                }
            });
        }
        let panics = random.u8(..100) == 0;
        if panics {
            commands.extend([Command::Echo(0), Command::Panic]);
            reports.clear();
        } else {
            model.insert(key.to_owned(), (list, map));
        }
        harness.event(key, &commands, 0);
        harness.advance_watermark(1);

        let (list, map) = model.get(key).cloned().unwrap_or_default();
        assert_eq!(harness.take_rejects().len(), usize::from(panics));
        assert_eq!(harness.take_output::<Report>(), reports);
        assert_eq!(harness.get("list", key), Some(list).filter(|list| !list.is_empty()));
        assert_eq!(harness.get("map", key), Some(map).filter(|map| !map.is_empty()));
        if random.u8(..100) == 0 {
            harness.restart();
        }
    }
}

#[test]
fn a_ttl_runs_from_the_last_change_and_then_the_state_starts_empty() {
    let mut harness = Harness::new(everything);
    harness.event("k", &vec![Command::Add(1)], 0);
    harness.advance_clock(TTL / 2);
    harness.event("k", &vec![Command::Add(2)], 0);
    harness.restart();
    harness.advance_clock(TTL - Duration::from_millis(1));
    assert_eq!(harness.get("last", "k"), Some(2));

    harness.advance_clock(Duration::from_millis(1));
    assert_eq!(harness.get::<u64>("last", "k"), None);
    harness.event("k", &vec![Command::Add(3), Command::Report], 0);
    assert_eq!(harness.take_output::<Report>()[0].1, (vec![1, 2, 3], vec![(3, 3)]));
}

#[test]
fn a_timer_that_sets_itself_again_moves_on() {
    let mut harness = Harness::new(everything);
    harness.event("k", &vec![Command::Echo(5)], 0);
    harness.advance_watermark(7);
    assert_eq!(harness.get("list", "k"), Some(vec![5, 6, 7]));
}

#[test]
fn a_timer_that_fires_late_sees_its_states_as_of_its_own_time() {
    let mut harness = Harness::new(everything);
    harness.event(
        "k",
        &vec![Command::Add(7), Command::RepeatAt(9_999), Command::RepeatAt(10_000)],
        0,
    );
    harness.advance_clock(100 * TTL);
    assert_eq!(harness.get("list", "k"), Some(vec![7, 7, 0]));
    assert_eq!(harness.get::<u64>("last", "k"), None);
}
