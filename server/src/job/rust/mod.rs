//! Jobs whose logic is Rust.

mod cells;
mod serial;
mod state;
mod stream;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::DeserializeOwned;
pub use state::{Fold, Last, QueryableState};
use stream::Consumer;
pub use stream::{KeyedStream, Stream};

use super::plan::{self, Definition, Emit, Plan, Program, Routing, StatePlan};
use super::{Files, Problems, SourcePlan};
use crate::expr::{Datum, Fault, Fields, Path};
use crate::format::{self, Format};

/// Where a [`Job`]'s events come from.
#[derive(Debug, Clone)]
pub struct Source {
    plan: SourcePlan,
    input: format::Options,
}

impl Source {
    fn new(plan: SourcePlan) -> Self {
        Self { plan, input: format::Options::default() }
    }

    /// Events are posted to the job, over HTTP or with a client.
    pub fn http() -> Self {
        Self::new(SourcePlan::Http)
    }

    /// Events are read from a file or a glob, in the format of its extension. The job finishes at
    /// the end.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(SourcePlan::File(Files { path: path.into(), follow: false }))
    }
}

/// A job under construction: one source, and the states that its events are folded into.
///
/// Mistakes, such as two states of one name, are reported when [`main_with`](crate::main_with)
/// starts the job.
pub struct Job {
    name: String,
    partitions: u32,
    sources: Vec<(Source, Box<FinishProgram>)>,
    states: Rc<RefCell<Vec<StatePlan>>>,
}

type FinishProgram = dyn FnOnce() -> Arc<dyn Program>;

impl Job {
    /// Starts a job. A name begins with a letter, and holds letters, digits, `_` and `-`.
    pub fn new(name: impl Into<String>) -> Self {
        let partitions = plan::DEFAULT_PARTITIONS;
        Self { name: name.into(), partitions, sources: Vec::new(), states: Rc::default() }
    }

    /// Sets how many partitions the keys are spread over. The default is 8, and the number cannot
    /// change once the job has data.
    pub fn partitions(&mut self, count: u32) -> &mut Self {
        self.partitions = count;
        self
    }

    /// Sets the job's one source, and decodes each of its records into a `T`. A record that is not
    /// a `T` is rejected.
    pub fn source<T: DeserializeOwned + 'static>(&mut self, source: Source) -> Stream<T> {
        let stream = Stream::new(self.states.clone());
        let downstream = stream.downstream();
        self.sources.push((source, Box::new(|| Arc::new(Pipeline(downstream())))));
        stream
    }

    pub(crate) fn into_plan(mut self) -> Result<Plan, Problems> {
        let states = self.states.take();
        self.check(&states).map_err(Problems::one)?;
        let (source, finish_program) = self.sources.remove(0);
        let names = states.iter().map(|state| state.name.clone()).collect();
        let mut fields = Fields::default();
        fields.slot_of(Path::default());
        Ok(Plan {
            name: self.name,
            partitions: self.partitions,
            definition: Definition::Rust { partitions: self.partitions, states: names },
            source: source.plan,
            input: source.input,
            fields,
            routing: Routing::Rust(finish_program()),
            states,
        })
    }

    fn check(&self, states: &[StatePlan]) -> Result<(), String> {
        plan::check_name(&self.name)?;
        if !(1..=plan::MAX_PARTITIONS).contains(&self.partitions) {
            return Err(format!("a job has from 1 to {} partitions", plan::MAX_PARTITIONS));
        }
        if self.sources.len() != 1 {
            return Err(format!("a job has one source, but this has {}", self.sources.len()));
        }
        if states.is_empty() {
            return Err("a job needs at least one state".to_owned());
        }
        states.iter().enumerate().try_for_each(|(index, state)| {
            let earlier = states[..index].iter().map(|state| state.name.as_str());
            plan::check_state_name(&state.name, earlier)
        })
    }
}

struct Pipeline<T>(Consumer<T>);

impl<T: DeserializeOwned> Program for Pipeline<T> {
    fn route(&self, slots: &[Datum], format: Format, emit: &mut Emit) -> Result<(), Fault> {
        let [Datum::Json(record)] = slots else {
            unreachable!("a Rust job's only field is the whole record");
        };
        serial::contain_panic(|| {
            let event = match format {
                Format::Json => serde_json::from_str(record),
                _ => cells::deserialize(record),
            };
            (self.0)(&event.map_err(|error| serial::not_a::<T>("the record", error))?, emit)
        })
    }
}
