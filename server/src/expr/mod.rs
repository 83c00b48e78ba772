//! SQL expressions over the fields of a record: checked and compiled once, then evaluated for each
//! event. What they make lives in the record's arena.

mod cast;
mod compile;
mod datum;
mod eval;
mod fields;
mod functions;
pub mod json;
mod json_strings;
mod like;
pub mod number;
mod operators;
pub mod order;
#[cfg(test)]
pub mod tests;
mod time_reader;

pub use compile::calls::plain_arguments;
pub use compile::parse::parse;
pub use compile::{Compiler, LaterReads};
pub use datum::Datum;
pub use eval::{Expr, Scope};
pub use fields::{Fields, Part, Parts, Path, Segment};
pub use functions::regex;
pub use json_strings::JsonStrings;
pub use number::{Decimal, DecimalMark, Number};
pub use operators::Arithmetic;
pub use time_reader::{TimeFormat, TimeReader};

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

/// Whether two expressions differ only in how they are written.
pub fn means_the_same(ours: &str, theirs: &str) -> bool {
    let compile = |text| {
        let mut compiler = Compiler::default();
        compiler.compile_text(text).map(|expr| (expr, compiler.finish()))
    };
    ours == theirs || compile(ours).is_ok_and(|ours| Ok(ours) == compile(theirs))
}

impl Fields {
    /// The fields that an expression reads.
    pub fn read_by(expression: &str) -> Self {
        let mut compiler = Compiler::default();
        let _ = compiler.compile_text(expression);
        compiler.finish()
    }
}

/// Refuses a record that has been made into `bytes`, if that is out of all proportion. A few steps
/// that split or join text could otherwise make any amount from one line.
#[inline]
pub fn check_expansion(bytes: usize) -> Result<(), Fault> {
    if bytes > 64 << 20 {
        return Err(Fault::new("the job expands this record to more than 64MiB"));
    }
    Ok(())
}
