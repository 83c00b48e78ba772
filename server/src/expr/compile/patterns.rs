//! A job's regular expressions, and the memory that they take.
//!
//! A short one can be large once it is compiled: `\w{120}` takes megabytes, since `\w` stands for
//! every letter of Unicode.

use regex::Regex;
use regex_automata::meta;

use crate::memory;
use crate::text::{Invalid, Quoted};
use crate::units::Size;

/// Compiling takes several times what the result does.
const LARGE_BYTES: usize = 1 << 20;

/// Compiles the regular expressions of one job, until they take more than it may have.
#[derive(Default)]
pub struct Patterns {
    pub bytes: usize,
    pub max_bytes: Option<usize>,
}

impl Patterns {
    pub fn compile(&mut self, pattern: &str) -> Result<Regex, Invalid> {
        let max_bytes = self.max_bytes.unwrap_or(usize::MAX);
        if self.bytes <= max_bytes {
            self.count(pattern);
        }
        if self.bytes <= max_bytes {
            let compiled = crate::expr::regex(pattern);
            self.tidy();
            return compiled;
        }
        Err(Invalid(format!(
            "with {}, the job's patterns take more than the {} that the node has for them \
             (a quarter of --memory); [a-zA-Z0-9_] takes far less than \\w, and + far less than {{100}}",
            Quoted(pattern),
            Size::of(max_bytes)
        )))
    }

    /// Counts what `pattern` takes once it is compiled, which is nothing if it is not valid.
    pub fn count(&mut self, pattern: &str) {
        // `Regex` is a wrapper of this, and does not tell its size.
        self.bytes += meta::Regex::new(pattern)
            .map_or(0, |engine| engine.memory_usage() + engine.create_cache().memory_usage());
        self.tidy();
    }

    fn tidy(&self) {
        if self.bytes > LARGE_BYTES {
            memory::give_back();
        }
    }
}
