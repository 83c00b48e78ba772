//! Reads of a whole job, wherever its partitions are.
//!
//! A read is first tried on this node alone. If that lacks a partition, each node is asked for its share,
//! and the parts are put together. If any part fails, so does the whole.

mod keys;
mod pages;
mod shares;
mod watch;

pub use watch::Watch;
