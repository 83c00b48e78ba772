//! JSON: an object on each line, objects that span lines, or arrays of objects of any length.

mod framing;
mod projection;
mod scanner;

pub use framing::{Scan, check_nesting, next_span};
pub use projection::checked;
