//! How jobs and nodes are doing. Each owner gives its part, and the node that was asked puts them together.

mod graph;
mod owners;
mod pressure;
mod stats;
mod status;
mod survey;

pub use pressure::{CAUSES, Measured, back_pressure, bottleneck, measure, stages_here};
pub use stats::{job_stats, node_stats, nodes, usage_here};
pub use status::{rejects, status, statuses};
pub use survey::Survey;
