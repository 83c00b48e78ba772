//! Runs one process function by hand, for tests.

use std::marker::PhantomData;
use std::time::Duration;

use qstate_proto::wire::Content;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::rust::{self, Process, States};
use crate::job::{StateId, StatePlan};
use crate::log::{Event, EventWriter, Point};
use crate::operator::{Flow, FrameContext, FrameProgress, Operators, Outcomes};
use crate::sink::Update;
use crate::state::apply_additions;
use crate::store::{Engine, Store};
use crate::time::{Horizon, Millis, Moment};

/// Drives a [`Process`] function with events, a clock and a watermark that move only when told to.
///
/// It runs the engine's own operators over a temporary store, so states, timers, TTLs and panics
/// behave as in a job. Times are in epoch milliseconds, and the clock starts at 0. Being for tests,
/// it panics where a job would report an error.
pub struct Harness<T> {
    plans: Vec<StatePlan>,
    operators: Operators,
    moment: Moment,
    rejects: Vec<String>,
    store: Store,
    _directory: tempfile::TempDir,
    event: PhantomData<fn(T)>,
}

impl<T: Serialize + DeserializeOwned + 'static> Harness<T> {
    /// Opens the function that `make` returns, as [`KeyedStream::process`](crate::KeyedStream::process)
    /// would.
    pub fn new<P: Process<T>>(make: impl FnOnce(&mut States) -> P) -> Self {
        let plans = rust::lone_process(make).expect("the function's states are valid");
        let directory = tempfile::tempdir().expect("a temporary directory can be made");
        let engine = Engine::new(1 << 20, 1, apply_additions);
        let store = Store::create(&engine, &directory.path().join("store"));
        let store = store.expect("a store can be made");
        let moment = Moment { clock: 0, ..Moment::default() };
        let operators = open(&plans, moment, &store);
        let rejects = Vec::new();
        Self { plans, operators, moment, rejects, store, _directory: directory, event: PhantomData }
    }

    /// Gives the function an event with this key and event time. It does not move the watermark.
    pub fn event(&mut self, key: &str, event: &T, time: i64) {
        let input = rust::encode(event).expect("the event can be serialized");
        let mut events = EventWriter::new(true);
        events.push(Event { key: key.as_bytes(), input: &input, time, ..Event::default() });
        self.moment.latest = self.moment.latest.max(time);
        self.apply(Some(&events), 0);
    }

    /// Moves the watermark up to `time`, and fires the event-time timers that it reaches.
    pub fn advance_watermark(&mut self, time: i64) {
        self.moment.watermark = self.moment.watermark.max(time);
        self.apply(None, 0);
    }

    /// Moves the clock on, which expires states and fires processing-time timers.
    pub fn advance_clock(&mut self, by: Duration) {
        self.apply(None, Millis::try_from(by.as_millis()).expect("the clock can go that far"));
    }

    /// Closes the function and opens a fresh clone on its saved states and timers, as a restart of
    /// the job would.
    pub fn restart(&mut self) {
        let saved = self.store.checkpoint(|writer| self.operators.save(writer));
        saved.expect("the store can be written");
        self.operators.close_functions();
        self.operators = open(&self.plans, self.moment, &self.store);
    }

    /// What a state has for `key`, as a query would give it. The state need not be queryable.
    pub fn get<V: DeserializeOwned>(&self, state: &str, key: &str) -> Option<V> {
        let index = self.plans.iter().position(|plan| plan.name == state);
        let state = &self.operators.states()[index.expect("the function declares this state")];
        let reading = state.get(key, || self.moment.clock);
        let Content::Value(json) = reading.expect("the state can be read").entry?.content else {
            return None;
        };
        Some(serde_json::from_str(&json).expect("the state holds this type"))
    }

    /// What the function has emitted since this was last called, each with its key.
    pub fn take_output<Output: DeserializeOwned>(&mut self) -> Vec<(String, Output)> {
        let mut messages = Vec::new();
        for outbox in self.operators.states().iter().flat_map(|state| &state.outboxes) {
            while outbox.pending_bytes() > 0 {
                let read = outbox.read(0, u64::MAX, &mut messages);
                outbox.delivered(read.expect("the output can be read"));
            }
        }
        let outputs = messages.into_iter().filter_map(|message| {
            let Update::Value(json) = message.update else { return None };
            Some((message.key, serde_json::from_str(&json).expect("the output has this type")))
        });
        outputs.collect()
    }

    /// Why calls have been rejected since this was last called.
    pub fn take_rejects(&mut self) -> Vec<String> {
        std::mem::take(&mut self.rejects)
    }

    fn apply(&mut self, events: Option<&EventWriter>, elapsed: Millis) {
        let start_clock = self.moment.clock;
        self.moment.clock += elapsed;
        let context = FrameContext {
            is_version_1: false,
            start: Point::default(),
            start_clock,
            first_new_record: 0,
        };
        let mut progress = FrameProgress::default();
        let mut outcomes = Outcomes::new(self.plans.len());
        let section = || events.map(|events| (self.plans.len() - 1, events.events())).into_iter();
        let horizons = vec![Horizon::still(self.moment, self.moment); self.plans.len()];
        let mut step =
            || self.operators.apply(section(), &context, &horizons, &mut progress, &mut outcomes);
        while step().expect("the store can be read") == Flow::Paused {}
        self.rejects.extend(outcomes.refused.into_iter().map(|refused| refused.reason));
    }
}

fn open(plans: &[StatePlan], moment: Moment, store: &Store) -> Operators {
    let ids: Vec<_> = (0..plans.len() as u32).map(StateId).collect();
    let plans =
        Vec::from_iter(plans.iter().map(|it| StatePlan { has_event_time: true, ..it.clone() }));
    let mut operators =
        Operators::restore(&plans, &ids, &vec![moment; ids.len()], &store.snapshot())
            .expect("the store can be read");
    operators.open_functions().expect("the function opens");
    operators
}
