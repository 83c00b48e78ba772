//! The other systems, each in a process of its own.

pub mod beava;
pub mod duckdb;
pub mod jvm;
pub mod valkey;
