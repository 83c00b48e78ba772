//! Tells the strings of JSON text from its structure.

use serde::{Deserialize, Serialize};

/// It is shown the text a byte at a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct JsonStrings {
    is_inside: bool,
    is_escaped: bool,
}

impl JsonStrings {
    #[inline]
    pub fn is_inside_after(&mut self, byte: u8) -> bool {
        self.is_inside ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = self.is_inside && byte == b'\\' && !self.is_escaped;
        self.is_inside
    }
}
