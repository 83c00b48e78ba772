//! Helpers that spare the processor from waiting for memory.

mod prefetch;
pub mod sort;

pub use prefetch::prefetch;
