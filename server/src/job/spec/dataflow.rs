//! The settings that tie a job's sources and states to one another: tables, lookups and joins.

use super::Written;
use crate::format::debezium::Columns;

/// Each that is pulled has a thread.
pub const MAX_SOURCES: usize = 32;
/// For one state.
pub const MAX_JOINS: usize = 8;

/// Makes a source a table, which has one row for each key.
#[derive(Clone)]
pub struct TableSpec {
    pub primary_key: Written,
    pub delete_when: Option<Written>,
    /// Its records are in Debezium's envelope. These are the columns whose types the job states.
    pub envelope: Option<Columns>,
}

/// A step that puts an entry's value into a field.
#[derive(Clone)]
pub struct LookupSpec {
    /// `None` is its own.
    pub job: Option<String>,
    pub state: Written,
    pub key: Written,
    pub into: String,
    pub missing: Missing,
    /// The parameters that choose windows, as a read has them.
    pub windows: Vec<(&'static str, String)>,
}

/// What becomes of an event whose key has no entry.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Missing {
    #[default]
    Null,
    Drop,
    Reject,
}

/// Gives each of a state's rows the value of one entry, and keeps that up to date.
#[derive(Clone)]
pub struct JoinSpec {
    pub state: Written,
    pub on: Written,
    pub into: String,
}
