//! What a router needs in order to run `lookup` steps. The runtime provides it.

use crate::job::{Lookup, Plan, SourcePlan};

/// A state cannot be read for now. It completes "waiting for …".
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("waiting for {0}")]
pub struct Unavailable(pub String);

/// A key's value as JSON, if it has one, or why that is too much to read.
pub type Found = Result<Option<String>, String>;

pub trait Lookups: Send + Sync {
    /// The state of `lookup`, once that has loaded and has all that is acknowledged. It may block for a moment.
    fn open(
        &self,
        asker: (&Plan, &SourcePlan),
        lookup: &Lookup,
    ) -> Result<Box<dyn Entries>, Unavailable>;
}

/// It keeps its state's stores open, so it is not held for long.
pub trait Entries {
    /// Whether no read needs another node.
    fn are_local(&self) -> bool;

    /// Whether the state is a table.
    fn are_rows(&self) -> bool;

    /// Says that these keys are about to be read.
    fn prefetch(&self, keys: &[&str]);

    fn get(&self, key: &str) -> Result<Found, Unavailable>;

    /// In the order of `keys`.
    fn get_all(&self, keys: &[String]) -> Result<Vec<Found>, Unavailable>;
}
