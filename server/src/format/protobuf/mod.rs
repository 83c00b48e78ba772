//! Protobuf. The crates compile a schema, and this reads messages by it, since `prost-reflect` would
//! build a value for every field where a job uses few.

mod compile;
mod decoder;
mod delimited;
mod schema;
mod well_known;
mod wire;

pub use compile::imports_of;
pub use decoder::Decoder;
pub use delimited::Delimited;
pub use schema::{Root, Schema};
