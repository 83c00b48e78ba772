//! What a node keeps doing for the partitions that it owns.

mod reporter;
mod uploader;

pub use reporter::{Reporter, Reports, Term};
pub use uploader::Uploader;
