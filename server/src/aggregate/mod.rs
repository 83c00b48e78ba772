//! The built-in aggregates.
//!
//! The router evaluates an aggregate's argument and writes it into the log. A task then folds
//! that input into an [`Accumulator`] with the aggregate's [`Function`]. A reader works out the
//! [`Field`]s of a value from a row of those.

mod accumulator;
mod call;
mod compile;
mod function;
mod layout;
mod recipe;
mod retract;
mod row;
mod sums;
#[cfg(test)]
mod tests;

pub use accumulator::Accumulator;
pub use accumulator::picks::{Pick, Recent};
pub use accumulator::spilled::show_input;
pub use compile::{CompiledField, aggregate_names};
pub use function::{Function, SAFE_MAGNITUDE};
pub use layout::StoredColumn;
pub use recipe::Recipe;
pub use retract::{Edit, Element};
pub use row::{Aggregates, Field};

/// Keeps the elements of one key's collections.
pub trait Collections {
    /// Adds `element` to the collection in `accumulator`, which is made if it is empty. A set counts
    /// each element once, however many `times` it comes.
    fn add(&mut self, accumulator: &mut Accumulator, element: &str, times: u64, is_set: bool);

    /// Sets or removes `element` without looking at what it was. The collection is made if it is empty.
    fn set(&mut self, accumulator: &mut Accumulator, element: &str, value: Option<Box<[u8]>>);
}
