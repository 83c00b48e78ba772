//! Reads of the partitions that are on this node. [`super::scatter`] adds those on others.

pub mod cursor;
mod json;
mod large;
mod options;
mod partition;
mod reader;
mod scan;
mod sweep;
mod target;
mod top;
mod watch;

pub use json::EntryJson;
pub use large::{LargePermit, keeping_permit, kept_permit};
pub use options::{MAX_WINDOWS, ReadOptions};
use qstate_proto::ApiError;
pub use reader::{check_answer_size, weight_bytes};
pub use target::Target;
pub use watch::LocalWatch;

use crate::error::bad_request;

/// The most that a page or a top-N has.
pub const MAX_ENTRIES: u32 = 10_000;

/// Checks how many entries the parameter `name` asks for.
fn entry_count(name: &str, count: u32) -> Result<usize, ApiError> {
    if (1..=MAX_ENTRIES).contains(&count) {
        return Ok(count as usize);
    }
    Err(bad_request(format!("'{name}' must be from 1 to {MAX_ENTRIES}")))
}
