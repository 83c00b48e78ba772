//! The operators for rows, which unlike events can change and be taken back.

mod join;
mod retracting;
mod table;

pub use join::JoinOperator;
pub use retracting::RetractingOperator;
pub use table::TableOperator;
