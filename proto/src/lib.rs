//! What qstate's server and clients must agree on: the wire messages, error codes, reports and the
//! key hash. Nothing here does I/O.
//!
//! Applications should depend on `qstate-client`, which re-exports the parts that they need.

#[doc(hidden)]
pub mod codec;
mod error;
mod export;
mod id;
mod key;
mod overrides;
pub mod report;
#[cfg(feature = "schema")]
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub use error::ApiError;
pub use error::ErrorCode;
pub use export::ExportFormat;
pub use id::{InvalidId, JobId, Position};
pub use jiff::Timestamp;
#[doc(hidden)]
pub use key::{fold_case, partition_of};
pub use key::{key_of_parts, prefix_of_parts};
pub use overrides::Overrides;
#[doc(hidden)]
pub use overrides::SubmitOptions;
/// A state's value when its type is not known in advance. Values are JSON in every API.
pub use serde_json::Value;
