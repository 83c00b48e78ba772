//! From bytes to records, and from a record to the fields that a job uses. Nothing here does I/O:
//! the caller pushes bytes into a [`Parser`] and takes out the records that are whole.

mod csv;
mod json;
mod parser;

pub use parser::{Bookmark, Parser};

use crate::expr::{Datum, Fault};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
}

impl Format {
    /// The format that a file's extension stands for.
    pub fn of_file(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            _ => None,
        }
    }
}

/// How a job reads its input.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// `None` goes by each file's extension, and is otherwise JSON.
    pub format: Option<Format>,
    /// More spellings of NULL, for formats whose fields are all text.
    pub nulls: Vec<String>,
}

/// The most that one record may be.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub max_key_bytes: usize,
    pub max_record_bytes: usize,
    pub max_nesting: usize,
}

/// The input as a whole cannot be read, as opposed to one of its records.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// One record of the input.
pub struct Record<'a> {
    /// Where it starts, counting from 1.
    pub line: u64,
    pub bytes: &'a [u8],
    pub format: Format,
    /// A datum for each of the job's slots, or why the record cannot be decoded.
    pub slots: Result<&'a mut [Datum<'a>], Fault>,
}
