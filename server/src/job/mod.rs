//! What a job is. A job file or the Rust builder is checked into one [`Plan`], and nothing after
//! that validates it again.

mod file;
mod plan;
pub mod rust;
mod section;
mod source;

pub use file::JobFile;
pub use plan::{Definition, Emit, Folding, Plan, Routing, Selection, StatePlan, UserFold};
pub use section::Problems;
pub use source::{Generator, SourcePlan};
