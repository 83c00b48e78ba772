//! Finds where a JSON record ends when it is not simply a line, and where to go on after a broken one.
//!
//! This follows only strings and brackets. Whether a record is valid is for its decoder to say.

use serde::{Deserialize, Serialize};

use crate::expr::Fault;
use crate::expr::json::Strings;
use crate::format::Input;

/// How far into a value a scan has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Nesting {
    depth: usize,
    strings: Strings,
    /// The outermost bracket, and the last byte of structure that was not white space.
    outer: u8,
    last: u8,
}

impl Nesting {
    /// Follows one byte, and says whether it is structure, as opposed to part of a string.
    #[inline]
    fn follow(&mut self, byte: u8) -> bool {
        if self.strings.is_inside_after(byte) {
            return false;
        }
        if self.depth == 0 {
            self.outer = byte;
        }
        if !byte.is_ascii_whitespace() {
            self.last = byte;
        }
        match byte {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        true
    }

    /// Whether `byte` can only start the next record, because this one has lost a closing brace.
    fn is_sibling(&self, byte: u8) -> bool {
        byte == b'{'
            && self.depth == 1
            && self.outer == b'{'
            && self.last != b':'
            && self.strings == Strings::default()
    }

    /// How many more bytes belong to this item of an array, if it ends in `bytes`.
    pub fn rest_of_item(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, &byte) in bytes.iter().enumerate() {
            if self.is_sibling(byte) {
                return Some(index);
            }
            let was_nested = self.depth > 0;
            match (self.follow(byte), byte) {
                (true, b'}' | b']') if was_nested && self.depth == 0 => return Some(index + 1),
                (true, b',' | b']' | b'\n') if !was_nested => return Some(index),
                // No string holds a raw newline, so this one has lost its closing quote.
                (false, b'\n') => self.strings = Strings::default(),
                _ => {}
            }
        }
        None
    }
}

/// What the input starts with.
pub enum Cut {
    /// This many bytes that are no record: white space, commas and the brackets of an array.
    Filler(usize),
    /// This many bytes that should be a record.
    Record(usize),
    /// The start of a record. Its end has not arrived.
    Unfinished,
}

/// `in_array` says whether the input starts among the items of an array, and is kept up to date.
pub fn cut(input: Input, in_array: &mut bool) -> Cut {
    let bytes = input.bytes;
    let is_filler = |byte: &&u8| byte.is_ascii_whitespace() || **byte == b',';
    let filler = bytes.iter().take_while(is_filler).count();
    let length = match bytes.first() {
        None => None,
        _ if filler > 0 => return Cut::Filler(filler),
        Some(b']') if *in_array => {
            *in_array = false;
            return Cut::Filler(1);
        }
        _ if *in_array => {
            Nesting::default().rest_of_item(bytes).or(input.is_closed.then_some(bytes.len()))
        }
        Some(b'[') => match opens_array(input) {
            Some(true) => {
                *in_array = true;
                return Cut::Filler(1);
            }
            Some(false) => input.line_end(0),
            None => None,
        },
        Some(b'{') => object(input),
        Some(_) => input.line_end(0),
    };
    length.map_or(Cut::Unfinished, Cut::Record)
}

/// Tells an array of records from a stray line such as `[INFO] started` or `[1, 2]`, once it can.
fn opens_array(input: Input) -> Option<bool> {
    let line_end = input.line_end(0);
    let first_line = input.bytes[1..line_end.unwrap_or(input.bytes.len())].trim_ascii();
    match first_line.first() {
        Some(b'{' | b']') => Some(true),
        None => line_end.map(|_| true),
        // Its first item is no record, but a later one is.
        Some(first) if b"\"-ntf".contains(first) || first.is_ascii_digit() => {
            let has_record =
                first_line.windows(2).any(|pair| pair == b"{\"") && !first_line.contains(&b']');
            line_end
                .map(|_| has_record || first_line.ends_with(b"}]"))
                .or(has_record.then_some(true))
        }
        Some(_) => Some(false),
    }
}

/// The length of the object that starts the input. If it is broken, this is as much as must be
/// given up to reach what could be the next record: a line that starts with a brace.
fn object(input: Input) -> Option<usize> {
    let bytes = input.bytes;
    let mut nesting = Nesting::default();
    let (mut lines, mut is_indented) = (1, false);
    for (index, &byte) in bytes.iter().enumerate() {
        let starts_line = index > 0 && bytes[index - 1] == input.newline;
        if starts_line {
            // Only output with no indentation starts a line with a nested object.
            let may_nest =
                !is_indented && b"[,:".contains(&nesting.last) && !nesting.is_sibling(byte);
            is_indented |= byte.is_ascii_whitespace();
            let is_foreign = lines == 1 && !byte.is_ascii_whitespace() && !b"\"}],".contains(&byte);
            if is_foreign || (byte == b'{' && !may_nest) {
                return Some(index);
            }
            lines += 1;
        }
        if !nesting.follow(byte) {
            if byte == input.newline {
                if lines == 1 {
                    return Some(index + 1);
                }
                nesting.strings = Strings::default();
            }
        } else if nesting.depth == 0 {
            return end_of_object(input, index + 1);
        }
    }
    input.is_closed.then_some(bytes.len())
}

/// An object that closes at `end` may be followed by another. Anything else on its line spoils it.
fn end_of_object(input: Input, end: usize) -> Option<usize> {
    let is_gap =
        |byte: &&u8| **byte != input.newline && (byte.is_ascii_whitespace() || **byte == b',');
    match input.bytes[end..].iter().find(|byte| !is_gap(byte)) {
        None => input.is_closed.then_some(end),
        Some(&next) if next == input.newline || next == b'{' => Some(end),
        Some(_) => input.line_end(end),
    }
}

/// Refuses a record that is nested deeper than `max_nesting`, also in parts that no one reads.
#[inline]
pub fn check_nesting(json: &[u8], max_nesting: usize) -> Result<(), Fault> {
    // Too short, or with too few brackets, it cannot be.
    if json.len() <= max_nesting
        || memchr::memchr2_iter(b'{', b'[', json).nth(max_nesting).is_none()
    {
        return Ok(());
    }
    let mut nesting = Nesting::default();
    if json.iter().any(|&byte| nesting.follow(byte) && nesting.depth > max_nesting) {
        return Err(Fault::new(format!(
            "the record is nested more than {max_nesting} deep (--max-nesting)"
        )));
    }
    Ok(())
}
