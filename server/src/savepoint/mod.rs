//! Savepoints: self-contained copies of a job, in a directory or an object store.
//!
//! ```text
//! manifest.json                         {"version", "checksum", "savepoint"}; the checksum is the CRC-32
//!                                       of the last, which is a `Manifest`
//! <attempt>-<partition>-<number>.zst    a piece: a zstd frame of keys and values, each after its length
//! ```
//!
//! A partition's pieces hold its stored keys in order, as [`crate::store::keys`] lays them out, and
//! nothing of RocksDB. There is one ledger for the whole job, which is the first key of the first
//! piece, and whose own version covers all keys and values. It has the job's schema.
//!
//! Each attempt has a random name, so two never share a piece. The manifest is written last, and
//! only if there is none: until then the pieces are no savepoint, and afterwards nothing changes. It
//! holds no file names, only the numbers that they are made from, so it cannot lead anywhere else.

mod location;
mod manifest;
mod read;
mod repartition;
mod take;

pub use location::{Interrupt, Location};
pub use manifest::Origin;
pub use read::Savepoint;
pub use repartition::repartition;
pub use take::{is_taken, write};
