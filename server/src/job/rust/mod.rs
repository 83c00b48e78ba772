//! Jobs whose logic is Rust.

mod cells;
mod declared;
mod handles;
mod kafka;
mod process;
mod rows;
mod serial;
mod settings;
mod source;
mod state;
mod stream;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use declared::Declared;
pub use handles::{Declaration, FoldState, ListState, MapState, States, ValueState};
pub use kafka::{Kafka, Registry};
pub use process::{Context, Process};
pub use rows::{Rows, Table};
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
use super::spec::{self, Destination, InputSpec, JobSpec, SinkSpec, StateSpec};
use super::user::{Outlet, Program};
use crate::expr::{Datum, Fault};
use crate::format::Format;
use crate::text::Invalid;
use crate::time::{MAX_DURATION, Millis};

fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(MAX_DURATION as u128) as Millis
}

/// A job under construction: sources, and the states that their events are folded into.
///
/// Mistakes, such as two states of one name, are reported when [`main_with`](crate::main_with)
/// starts the job.
pub struct Job {
    name: String,
    version: u32,
    partitions: u32,
    sources: Vec<(String, Source, Use)>,
    declared: Declared,
    /// They are numbered after the states that the job's code feeds.
    states_of_rows: Vec<(String, Rows)>,
}

/// What becomes of a source's records.
enum Use {
    Events(Box<dyn FnOnce() -> Arc<dyn Program>>),
    Table(Table),
}

impl Job {
    /// Starts a job. A name begins with a letter, and holds letters, digits, `_` and `-`.
    pub fn new(name: impl Into<String>) -> Self {
        let partitions = spec::DEFAULT_PARTITIONS;
        let (sources, declared, states_of_rows) = Default::default();
        Self { name: name.into(), version: 0, partitions, sources, declared, states_of_rows }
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
        self.named_source("", source)
    }

    /// Adds one of several sources, which is read as by [`Self::source`].
    pub fn named_source<T: DeserializeOwned + 'static>(
        &mut self,
        name: impl Into<String>,
        source: Source,
    ) -> Stream<T> {
        let name = name.into();
        let stream = Stream::new(self.declared.of_source(&name));
        let downstream = stream.downstream();
        self.sources.push((
            name,
            source,
            Use::Events(Box::new(|| Arc::new(Pipeline(downstream())))),
        ));
        stream
    }

    /// Adds a source whose records replace and delete rows. It is read like a state of this name.
    pub fn table(&mut self, name: impl Into<String>, source: Source, table: Table) -> &mut Self {
        self.sources.push((name.into(), source, Use::Table(table)));
        self
    }

    /// Adds a state that is kept up to date with the rows of a table or of another state.
    pub fn state(&mut self, name: impl Into<String>, rows: Rows) -> &mut Self {
        self.states_of_rows.push((name.into(), rows));
        self
    }

    pub(crate) fn into_plan(self) -> Result<Plan, Problems> {
        let version = self.version;
        let spec = self.into_spec().map_err(Problems::one)?;
        let mut rules = spec
            .sources
            .iter()
            .map(|it| it.time.as_ref().map(|it| [it.rule.max_delay, it.rule.idle_after]));
        let definition = Definition::Rust {
            version,
            watermark_rule: rules.next().flatten(),
            later_rules: rules.collect(),
        };
        compile(spec, definition, None, Problems::default())
    }

    fn into_spec(self) -> Result<JobSpec, Invalid> {
        spec::check_name(&self.name)?;
        if !(1..=spec::MAX_PARTITIONS).contains(&self.partitions) {
            return Err(format!("a job has from 1 to {} partitions", spec::MAX_PARTITIONS).into());
        }
        if !(1..=spec::MAX_SOURCES).contains(&self.sources.len()) {
            return Err(format!("a job has from 1 to {} sources", spec::MAX_SOURCES).into());
        }
        let (mut sources, count) = (Vec::<InputSpec>::new(), self.sources.len());
        for (name, source, usage) in self.sources {
            match &*name {
                "" if count == 1 => {}
                "" => return Err("a job with several sources needs Job::named_source".into()),
                _ if sources.iter().any(|it| it.name == name) => {
                    return Err(format!("two sources are named '{name}'").into());
                }
                _ => spec::check_name(&name)?,
            }
            let ((source, mut input, time), steps) =
                (source.check()?, self.declared.lookups_of(&name));
            let (program, table) = match usage {
                Use::Events(finish) => (Some(finish()), None),
                Use::Table(table) => (None, Some(table.check()?)),
            };
            input.keeps_marks = program.is_some();
            sources.push(InputSpec {
                name,
                source,
                input,
                steps,
                program,
                time,
                table,
                keep: None,
                history_of: None,
            });
        }
        for (name, rows) in self.states_of_rows {
            rows.declare(name, &self.declared)?;
        }
        let states = self.declared.check()?;
        if states.is_empty() && sources.iter().all(|it| it.table.is_none()) {
            return Err("a job needs at least one state".into());
        }
        Ok(JobSpec { name: self.name, partitions: self.partitions, sources, states })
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
    fn route(&self, slots: &[Datum], format: Format, outlet: &mut dyn Outlet) -> Result<(), Fault> {
        let [Datum::Json(record), ..] = slots else {
            unreachable!("a Rust job's first field is the whole record");
        };
        serial::contain_panic(|| {
            let event = match format {
                Format::Csv | Format::Text => cells::deserialize(record),
                _ => serde_json::from_str(record),
            };
            (self.0)(&event.map_err(|error| serial::not_a::<T>("the record", error))?, outlet)
        })
    }
}
