//! What a job is.
//!
//! ```text
//! a job file ───────┐
//!                   ├──> JobSpec ──compile──> Plan ──> Schema
//! the Rust builder ─┘    what was asked for   what runs   what stored data depends on
//! ```
//!
//! Nothing after [`Plan`] validates a job again.

mod checks;
mod compile;
mod condition;
mod definition;
mod extractor;
mod file;
mod history;
mod lookup;
mod plan;
mod problems;
pub mod rust;
mod schema;
mod spec;
mod stage;
pub mod steps;
pub mod user;
mod windows;

pub use checks::{MAX_WINDOWS, check_windows, starting, windows_in};
pub use definition::{Definition, JobFile};
pub use extractor::Extractor;
pub use history::{LabelPlan, LabelRead, gives_a_list};
pub use lookup::Lookup;
pub use plan::{
    Edge, JobSink, Plan, Routing, SinkPlan, SourcePlan, StatePlan, TablePlan, Takes, TimePlan,
    WriteMode,
};
pub use problems::Problems;
pub use schema::{
    Revision, Schema, SinkSchema, SourceSchema, StateId, StateSchema, Successor, Timing,
    Version1Schema,
};
pub use spec::{
    Destination, Files, Generator, KafkaSource, Objects, OperatorPlan, Properties, Role, SinkSpec,
    Socket, SourceSpec, Topic, address, check_name,
};
pub use stage::{RowEdit, Stage, deletion};
pub use windows::window_query;
