//! Jobs whose logic is Rust.

mod cells;
mod handles;
mod kafka;
mod process;
mod serial;
mod settings;
mod source;
mod state;
mod stream;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use handles::{Declaration, FoldState, ListState, MapState, States, ValueState};
pub use kafka::{Kafka, Registry};
pub use process::{Context, Process};
use serde::de::DeserializeOwned;
pub(crate) use serial::{encode, quiet_contained_panics};
pub use settings::{Sink, Window};
pub use source::{EventTime, Source};
pub use state::{Fold, Last, QueryableState, Reduce};
use stream::Consumer;
pub use stream::{KeyedStream, ProcessSettings, StateSettings, Stream, WindowedStream};

use super::compile::compile;
use super::definition::Definition;
use super::plan::{Plan, StatePlan};
use super::problems::Problems;
use super::spec::{self, Destination, JobSpec, OperatorPlan, SinkSpec, StateSpec, ValueSpec};
use super::user::{Emit, Program};
use crate::expr::{Datum, Fault};
use crate::format::Format;
use crate::text::Invalid;
use crate::time::{MAX_DURATION, Millis};

fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(MAX_DURATION as u128) as Millis
}

/// The states of a job so far, shared by all of its streams. A window can be checked only once it is
/// known whether the job has event time.
#[derive(Clone, Default)]
pub(crate) struct Declared(Rc<RefCell<Vec<Unchecked>>>);

type Unchecked = (StateSpec, Option<Window>, Option<Sink>);

impl Declared {
    /// Returns the state's index.
    fn push(&self, spec: StateSpec, window: Option<Window>) -> usize {
        let mut states = self.0.borrow_mut();
        states.push((spec, window, None));
        states.len() - 1
    }

    fn set_ttl(&self, index: usize, ttl: Duration) {
        self.0.borrow_mut()[index].0.ttl = Some(millis(ttl));
    }

    fn set_sink(&self, index: usize, sink: Sink) {
        self.0.borrow_mut()[index].2 = Some(sink);
    }

    pub fn check(&self) -> Result<Vec<StateSpec>, Invalid> {
        let mut states: Vec<StateSpec> = Vec::new();
        for (mut state, window, sink) in self.0.take() {
            spec::check_state_name(&state.name, states.iter().map(|state| state.name.as_str()))?;
            let checked = check_state(&mut state, window, sink);
            checked.map_err(|problem| format!("state '{}': {problem}", state.name))?;
            states.push(state);
        }
        Ok(states)
    }
}

fn check_state(
    state: &mut StateSpec,
    window: Option<Window>,
    sink: Option<Sink>,
) -> Result<(), Invalid> {
    state.windowing = window.map(|window| window.check()).transpose()?;
    if let (ValueSpec::Rust(OperatorPlan::Fold(fold)), Some(windowing)) =
        (&state.value, &state.windowing)
        && windowing.kind() != "tumbling"
        && !fold.can_merge()
    {
        return Err(format!("a fold over {} windows needs Fold::merge", windowing.kind()).into());
    }
    if state.ttl == Some(0) {
        return Err("a ttl must be at least a millisecond".into());
    }
    if let Some(sink) = sink {
        state.sink_specs.push(sink.0?);
    }
    Ok(())
}

/// A job under construction: one source, and the states that its events are folded into.
///
/// Mistakes, such as two states of one name, are reported when [`main_with`](crate::main_with)
/// starts the job.
pub struct Job {
    name: String,
    version: u32,
    partitions: u32,
    sources: Vec<(Source, Box<FinishProgram>)>,
    declared: Declared,
}

type FinishProgram = dyn FnOnce() -> Arc<dyn Program>;

impl Job {
    /// Starts a job. A name begins with a letter, and holds letters, digits, `_` and `-`.
    pub fn new(name: impl Into<String>) -> Self {
        let partitions = spec::DEFAULT_PARTITIONS;
        let (sources, declared) = Default::default();
        Self { name: name.into(), version: 0, partitions, sources, declared }
    }

    /// Declares the version of the job's logic. Give a new one whenever a fold, a process function
    /// or the type of the events that they take changes. The default is 0.
    ///
    /// After a crash, recovery runs that code again over the job's log. A binary with another version
    /// refuses to, since it might come to other values than those that were already read.
    pub fn version(&mut self, version: u32) -> &mut Self {
        self.version = version;
        self
    }

    /// Sets how many partitions the keys are spread over. The default is 8, and once the job has
    /// data the number can change only through a savepoint.
    pub fn partitions(&mut self, count: u32) -> &mut Self {
        self.partitions = count;
        self
    }

    /// Sets the job's one source, and decodes each of its records into a `T`. A record that is not
    /// a `T` is rejected.
    pub fn source<T: DeserializeOwned + 'static>(&mut self, source: Source) -> Stream<T> {
        let stream = Stream::new(self.declared.clone());
        let downstream = stream.downstream();
        self.sources.push((source, Box::new(|| Arc::new(Pipeline(downstream())))));
        stream
    }

    pub(crate) fn into_plan(self) -> Result<Plan, Problems> {
        let version = self.version;
        let spec = self.into_spec().map_err(Problems::one)?;
        let watermark_rule =
            spec.sources[0].time.as_ref().map(|it| [it.rule.max_delay, it.rule.idle_after]);
        let definition = Definition::Rust { version, watermark_rule };
        compile(spec, definition, None, Problems::default())
    }

    fn into_spec(mut self) -> Result<JobSpec, Invalid> {
        spec::check_name(&self.name)?;
        if !(1..=spec::MAX_PARTITIONS).contains(&self.partitions) {
            return Err(format!("a job has from 1 to {} partitions", spec::MAX_PARTITIONS).into());
        }
        if self.sources.len() != 1 {
            return Err(format!("a job has one source, but this has {}", self.sources.len()).into());
        }
        let (source, finish_program) = self.sources.remove(0);
        let (source, input, time) = source.check()?;
        let states = self.declared.check()?;
        if states.is_empty() {
            return Err("a job needs at least one state".into());
        }
        let (name, partitions, program) = (self.name, self.partitions, Some(finish_program()));
        let sources = vec![spec::InputSpec { source, input, program, time, ..Default::default() }];
        Ok(JobSpec { name, partitions, sources, states })
    }
}

/// The states of one process function and then the function itself, outside any job.
pub(crate) fn lone_process<T, P>(
    make: impl FnOnce(&mut States) -> P,
) -> Result<Vec<StatePlan>, Problems>
where
    T: DeserializeOwned + 'static,
    P: Process<T>,
{
    let mut job = Job::new("function");
    job.source::<T>(Source::http().event_time(EventTime::field("time")));
    let function = make(&mut States(job.declared.clone()));
    let spec = process::Factory::spec("function".to_owned(), function);
    job.declared
        .push(StateSpec { sink_specs: vec![SinkSpec::new(Destination::Stdout)], ..spec }, None);
    Ok(job.into_plan()?.states)
}

struct Pipeline<T>(Consumer<T>);

impl<T: DeserializeOwned> Program for Pipeline<T> {
    fn route(&self, slots: &[Datum], format: Format, emit: &mut Emit) -> Result<(), Fault> {
        let [Datum::Json(record), ..] = slots else {
            unreachable!("a Rust job's first field is the whole record");
        };
        serial::contain_panic(|| {
            let event = match format {
                Format::Csv | Format::Text => cells::deserialize(record),
                _ => serde_json::from_str(record),
            };
            (self.0)(&event.map_err(|error| serial::not_a::<T>("the record", error))?, emit)
        })
    }
}
