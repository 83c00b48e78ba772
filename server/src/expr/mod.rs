//! SQL expressions over the fields of a record: checked and compiled once, then evaluated for each
//! event without touching the heap.

mod compile;
mod datum;
mod fields;
mod number;

pub use compile::{Compiler, parse};
pub use datum::Datum;
pub use fields::{Fields, Path, Segment};
pub use number::Number;

/// Why a record or an event cannot be used. It becomes the reason of a reject.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(Box<str>);

impl Fault {
    #[cold]
    pub fn new(reason: impl ToString) -> Self {
        Self(reason.to_string().into())
    }
}

/// A compiled expression.
#[derive(Debug, Clone)]
pub enum Expr {
    /// The field in this slot of the event.
    Slot(usize),
}

/// What an expression is evaluated against.
#[derive(Clone, Copy)]
pub struct Scope<'s, 'a> {
    /// The event's fields, numbered by [`Fields`].
    pub slots: &'s [Datum<'a>],
    /// Holds the text that evaluation makes, until the record is done with.
    pub arena: &'a bumpalo::Bump,
}

impl Expr {
    #[inline]
    pub fn eval<'a>(&'a self, scope: Scope<'_, 'a>) -> Result<Datum<'a>, Fault> {
        match self {
            Self::Slot(slot) => Ok(scope.slots[*slot]),
        }
    }
}
