//! The scalar functions. Each family has a file, with a table that has a line for each function.

mod builtin;
mod maths;
mod patterns;
mod text;
mod times;
mod values;

pub use builtin::{Builtin, Call, Kind, Setting};
pub use patterns::{LIKE, REGEXP_EXTRACT, regex, small_regex};
pub use times::PLUS_INTERVAL;
pub use values::{IS_DISTINCT, IS_FALSE, IS_TRUE, KEY, LIST};

pub fn all() -> impl Iterator<Item = &'static Builtin> {
    [text::FUNCTIONS, patterns::FUNCTIONS, maths::FUNCTIONS, times::FUNCTIONS, values::FUNCTIONS]
        .into_iter()
        .flatten()
}

pub fn named(name: &str) -> Option<&'static Builtin> {
    all().find(|builtin| builtin.name == name)
}
