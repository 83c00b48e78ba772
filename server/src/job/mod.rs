//! What a job is.
//!
//! ```text
//! a job file ───────┐
//!                   ├──> JobSpec ──compile──> Plan ──> Schema
//! the Rust builder ─┘    what was asked for   what runs   what stored data depends on
//! ```
//!
//! Nothing after [`Plan`] validates a job again.

mod compile;
mod condition;
mod definition;
mod file;
mod plan;
mod problems;
pub mod rust;
mod schema;
mod spec;
pub mod steps;
pub mod user;

pub use definition::{Definition, JobFile};
pub use plan::{Extractor, JobSink, Plan, Routing, SinkPlan, StatePlan, TimePlan, WriteMode};
pub use problems::Problems;
pub use schema::{
    Revision, Schema, SinkSchema, StateId, StateSchema, Successor, Timing, Version1Schema,
};
pub use spec::{
    Destination, Files, Generator, KafkaSource, Objects, OperatorPlan, Properties, Role, SinkSpec,
    Socket, SourceSpec, Topic, address, check_name,
};
