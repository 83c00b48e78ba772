//! Avro, read by its writer's schema.
//!
//! The `apache-avro` crate builds a value for every field of a record, each with an allocation for its
//! name. A job uses few of them, so this walks the schema and passes over the rest.

mod codec;
mod container;
mod decoder;
mod schema;

pub use container::{Bare, Blocks, Header, MAGIC};
pub use decoder::Decoder;
pub use schema::Schema;
