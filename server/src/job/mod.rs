//! What a job is. A job file or the Rust builder is checked into one [`Plan`], and nothing after
//! that validates it again.

mod file;
mod plan;
pub mod rust;
mod section;
mod source;
pub mod steps;

pub use file::JobFile;
pub use plan::{Definition, Emit, Folding, Plan, Program, Routing, Selection, StatePlan, UserFold};
pub use section::Problems;
pub use source::{Files, Generator, Socket, SourcePlan};
