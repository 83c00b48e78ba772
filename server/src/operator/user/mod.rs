//! The operators that call a Rust job's own code, which they do outside the state's lock.

mod fold;
mod process;

pub(super) use fold::Fold;
pub(super) use process::{Managed, Process};
