//! Operators: what a partition keeps, how events change it, and how it is read.
//!
//! A state has two sides. Its [`Operator`] belongs to one task, and is the only writer. Its
//! [`State`] is shared, and readers use it from their own threads. They meet at one lock, which the
//! task holds only to change memory, and for microseconds at a time: never over I/O, user code or
//! work that grows with the table.

mod cache;
mod elements;
mod entry;
mod fold;
mod keyed;
mod receipts;
mod state;
mod table;

pub use fold::Outcome;
pub use keyed::Operator;
pub use receipts::Receipts;
pub use state::{ReadFailure, State};
