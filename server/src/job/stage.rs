//! A stage: how a state is kept up to date from the rows of a table or of another state.
//!
//! Each state that it reads from is an *edge*: first that of `from`, and then one for each join. Of an edge's
//! rows or values, it carries only the parts that it reads.
//!
//! ```text
//! row      its time; the datums that are carried of `from`, and then of each join so far
//! input    of an event: any number of edits, each a number of rows, a time and some bytes
//! ```

use super::extractor::Extractor;
use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Expr, Parts};
use crate::time::Millis;

#[derive(Clone)]
pub struct Stage {
    pub state: usize,
    /// How many stages a change goes through to reach its state, with this one.
    pub depth: usize,
    /// By edge, in an order that only the parts themselves decide.
    pub carried: Vec<Parts>,
    pub joins: Vec<Join>,
    pub slot_count: usize,
    /// The slot for `event_time()`.
    pub event_time: Option<usize>,
    pub extractor: Extractor,
}

#[derive(Clone)]
pub struct Join {
    pub on: Expr,
    /// The state that keeps each entry beside the rows that are joined to it.
    pub state: usize,
}

/// One of the changes that a frame of a stage makes to a key. They are applied as one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RowEdit<'a> {
    /// How many such rows are added, or below 0 taken back. For a join's own state, 0 replaces the entry.
    pub times: i64,
    pub time: Millis,
    /// The aggregates' inputs. For a join's own state, the row, or the entry unless there is none.
    pub bytes: &'a [u8],
}

impl<'a> RowEdit<'a> {
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_signed(self.times);
        out.put_signed(self.time);
        out.put_bytes(self.bytes);
    }

    pub fn all_in(input: &'a [u8]) -> impl Iterator<Item = Result<Self, Corrupt>> {
        let mut reader = Reader::new(input);
        let decode = |it: &mut Reader<'a>| {
            Ok(Self { times: it.signed()?, time: it.signed()?, bytes: it.bytes()? })
        };
        std::iter::from_fn(move || (!reader.is_empty()).then(|| decode(&mut reader)))
    }
}

/// The input of an event that deletes from a table. With none, it deletes a row that is no newer than itself.
pub mod deletion {
    /// Of a row of any time.
    pub const ALWAYS: &[u8] = &[1];
    /// Of every row in the partition.
    pub const TRUNCATE: &[u8] = &[2];
}
