//! Process functions: user code with its own states and timers.

use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::serial;
use crate::expr::Fault;
use crate::job::spec::{OperatorPlan, StateSpec};
use crate::job::user::{Call, Effects, Instance, ProcessFactory, Stored, Timer};
use crate::time::{Millis, Moment};

/// A function that is called for each event of type `T`, and for each timer that it sets.
///
/// Each partition has its own clone, and the events, timers and checkpoints of a partition never
/// overlap, so it needs no lock. Only what it keeps in its [states](super::States) survives a restart.
/// Recovery calls it again, so what it does must depend only on its arguments and those states.
///
/// If a call panics, it becomes a reject and has no effect on states, timers or output.
pub trait Process<T>: Clone + Send + 'static {
    /// What it sends to its sink.
    type Output: Serialize;

    /// Called once, before anything else. A panic here fails the job.
    fn open(&mut self) {}

    /// Called for each event, in order of arrival.
    fn on_event(&mut self, event: &T, context: &mut Context<Self::Output>);

    /// Called once for each timer that comes due, in order of time.
    fn on_timer(&mut self, timer: Timer, context: &mut Context<Self::Output>) {
        let _ = (timer, context);
    }

    /// Called once when the partition stops, also after a failure.
    fn close(&mut self) {}
}

/// What a [`Process`] function can see and do during one call. Times are in epoch milliseconds.
pub struct Context<'c, Output> {
    key: &'c str,
    time: Millis,
    moment: Moment,
    pub(super) stored: &'c mut dyn Stored,
    pub(super) effects: Effects,
    output: PhantomData<fn(Output)>,
}

impl<'c, Output: Serialize> Context<'c, Output> {
    /// The key of the event or the timer. States and timers are this key's.
    pub fn key(&self) -> &'c str {
        self.key
    }

    /// The time of the event or the timer.
    pub fn time(&self) -> i64 {
        self.time
    }

    /// The watermark that the events before this one made. For an event-time timer, its own time.
    pub fn watermark(&self) -> Option<i64> {
        self.moment.known_watermark()
    }

    /// The processing time. It comes from the log, so a replay sees the same.
    pub fn clock(&self) -> i64 {
        self.moment.clock
    }

    /// Sets a timer. A key has at most one at each time, and one in the past fires after this call.
    pub fn set_timer(&mut self, timer: Timer) {
        self.effects.timers.push((timer, true));
    }

    /// Cancels a timer, if it is set.
    pub fn cancel_timer(&mut self, timer: Timer) {
        self.effects.timers.push((timer, false));
    }

    /// Sends `output` to the function's sink, under this key.
    pub fn emit(&mut self, output: Output) {
        let json = serde_json::to_string(&output)
            .map_err(|error| Fault::new(format!("the output is not JSON: {error}")));
        self.effects.outputs.push(serial::or_reject(json));
    }
}

pub(super) struct Factory<P, T>(Mutex<P>, PhantomData<fn(T)>);

impl<P: Process<T>, T: DeserializeOwned + 'static> Factory<P, T> {
    pub fn spec(name: String, function: P) -> StateSpec {
        let operator = OperatorPlan::Process(Arc::new(Self(Mutex::new(function), PhantomData)));
        StateSpec { is_private: true, ..StateSpec::new(name, operator) }
    }
}

impl<P: Process<T>, T: DeserializeOwned + 'static> ProcessFactory for Factory<P, T> {
    fn open(&self) -> Result<Box<dyn Instance>, Fault> {
        serial::contain_panic(|| {
            let mut opened = Opened(self.0.lock().clone(), PhantomData);
            opened.0.open();
            Ok(Box::new(opened) as Box<dyn Instance>)
        })
    }
}

struct Opened<P: Process<T>, T>(P, PhantomData<fn(T)>);

impl<P: Process<T>, T: DeserializeOwned> Instance for Opened<P, T> {
    fn call(
        &mut self,
        key: &str,
        call: Call,
        moment: Moment,
        stored: &mut dyn Stored,
    ) -> Result<Effects, Fault> {
        let (Call::Event { time, .. }
        | Call::Timer(Timer::EventTime(time) | Timer::ProcessingTime(time))) = call;
        let mut context =
            Context { key, time, moment, stored, effects: Effects::default(), output: PhantomData };
        serial::contain_panic(|| {
            match call {
                Call::Event { input, .. } => self.0.on_event(&serial::decode(input)?, &mut context),
                Call::Timer(timer) => self.0.on_timer(timer, &mut context),
            }
            Ok(context.effects)
        })
    }
}

impl<P: Process<T>, T> Drop for Opened<P, T> {
    fn drop(&mut self) {
        let closed = serial::contain_panic(|| {
            self.0.close();
            Ok(())
        });
        if let Err(fault) = closed {
            let fault = crate::text::printable(&fault.to_string());
            tracing::warn!("while closing a process function, {fault}");
        }
    }
}
