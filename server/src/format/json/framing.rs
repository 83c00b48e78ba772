//! Finds where a JSON record ends when it is not simply a line, and where to go on after a broken one.
//!
//! This follows only strings and brackets. Whether a record is valid is for its decoder to say.

use serde::{Deserialize, Serialize};

use crate::expr::{Fault, JsonStrings};
use crate::format::{Input, Skipping, Span};

/// The brackets and the string that are open at some point in a value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Nesting {
    depth: usize,
    strings: JsonStrings,
    /// A bit for each of the outermost 64 brackets, set if it is a brace.
    braces: u64,
    /// The last byte of structure that was not white space.
    last: u8,
}

impl Nesting {
    /// Follows one byte, and says whether it is structure, as opposed to part of a string.
    #[inline]
    fn follow(&mut self, byte: u8) -> bool {
        if self.strings.is_inside_after(byte) {
            // No string holds a raw line break, so this one has lost its closing quote.
            if matches!(byte, b'\n' | b'\r') {
                (self.strings, self.last) = (JsonStrings::default(), b'"');
            }
            return false;
        }
        if !byte.is_ascii_whitespace() {
            self.last = byte;
        }
        match byte {
            b'{' | b'[' => {
                self.depth += 1;
                let bit = self.innermost_bit();
                self.braces = if byte == b'{' { self.braces | bit } else { self.braces & !bit };
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        true
    }

    fn innermost_bit(&self) -> u64 {
        if (1..=64).contains(&self.depth) { 1 << (self.depth - 1) } else { 0 }
    }

    /// Whether `byte` can only start the next record, because this one was cut short.
    fn is_sibling(&self, byte: u8) -> bool {
        if byte != b'{' || self.innermost_bit() == 0 || self.strings != JsonStrings::default() {
            return false;
        }
        // Between two objects in a list, a lost comma is likelier, and the second is no record.
        let may_precede: &[u8] =
            if self.braces & self.innermost_bit() == 0 { b"[,}" } else { b":" };
        !may_precede.contains(&self.last)
    }
}

/// A search for the end of one record. It can go on in later input, so a record that is too long to
/// keep ends just where it would if it were kept.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    part: Part,
    nesting: Nesting,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Part {
    /// An item of an array.
    Item,
    /// An object outside any array. If it is broken, it ends at what could be the next record.
    Object(Layout),
    /// Another object may follow it. Anything else on its line spoils it.
    AfterObject,
    /// Whatever is left of the line.
    Line,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Layout {
    starts_line: bool,
    spans_lines: bool,
    is_indented: bool,
}

impl Layout {
    /// Takes note of a line that starts with `byte`, and says whether it is part of the object.
    fn takes_line(&mut self, byte: u8, nesting: &Nesting) -> bool {
        // Only output with no indentation starts a line with a nested object.
        let may_nest =
            !self.is_indented && b"[,:".contains(&nesting.last) && !nesting.is_sibling(byte);
        let is_taken = if self.spans_lines {
            byte != b'{' || may_nest
        } else {
            byte.is_ascii_whitespace() || b"\"}],".contains(&byte)
        };
        self.is_indented |= byte.is_ascii_whitespace();
        self.spans_lines = true;
        is_taken
    }
}

impl Scan {
    /// A search that ends with the line, which also suits other formats.
    pub fn line() -> Self {
        Self::of(Part::Line)
    }

    fn of(part: Part) -> Self {
        Self { part, nesting: Nesting::default() }
    }

    /// How many bytes of `input` are still the record's, if it ends there.
    pub(in crate::format) fn end(&mut self, input: Input) -> Option<usize> {
        let end = match self.part {
            Part::Item => self.end_of_item(input.bytes),
            Part::Object(layout) => self.end_of_object(layout, input),
            Part::AfterObject => self.end_after_object(input, 0),
            Part::Line => input.line_end(0),
        };
        end.or(input.is_closed.then_some(input.bytes.len()))
    }

    fn end_of_item(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, &byte) in bytes.iter().enumerate() {
            if self.nesting.is_sibling(byte) {
                return Some(index);
            }
            let was_nested = self.nesting.depth > 0;
            match (self.nesting.follow(byte), byte) {
                (true, b'}' | b']') if was_nested && self.nesting.depth == 0 => {
                    return Some(index + 1);
                }
                (true, b',' | b']') | (_, b'\n' | b'\r') if !was_nested => return Some(index),
                _ => {}
            }
        }
        None
    }

    fn end_of_object(&mut self, mut layout: Layout, input: Input) -> Option<usize> {
        for (index, &byte) in input.bytes.iter().enumerate() {
            if layout.starts_line && !layout.takes_line(byte, &self.nesting) {
                return Some(index);
            }
            layout.starts_line = byte == input.newline;
            let is_structure = self.nesting.follow(byte);
            if !is_structure && matches!(byte, b'\n' | b'\r') && !layout.spans_lines {
                self.part = Part::Line;
                return input.line_end(index);
            }
            if self.nesting.depth == 0 {
                self.part = Part::AfterObject;
                return self.end_after_object(input, index + 1);
            }
        }
        self.part = Part::Object(layout);
        None
    }

    fn end_after_object(&mut self, input: Input, end: usize) -> Option<usize> {
        match input.bytes[end..].iter().find(|&&byte| byte == input.newline || !is_filler(byte)) {
            None => input.is_closed.then_some(end),
            Some(&next) if next == input.newline || next == b'{' => Some(end),
            Some(_) => {
                self.part = Part::Line;
                input.line_end(end)
            }
        }
    }
}

/// `in_array` says whether the input starts among the items of an array, and is kept up to date.
/// The input is not empty.
pub fn next_span(input: Input, in_array: &mut bool) -> Span {
    let part = match input.bytes[0] {
        first if is_filler(first) => {
            return Span::Filler(input.bytes.iter().take_while(|byte| is_filler(**byte)).count());
        }
        b']' if *in_array => {
            *in_array = false;
            return Span::Filler(1);
        }
        _ if *in_array => Part::Item,
        b'[' if opens_array(input) => {
            *in_array = true;
            return Span::Filler(1);
        }
        b'{' => Part::Object(Layout::default()),
        _ => Part::Line,
    };
    let unfinished = Span::Unfinished(Skipping::Record(Scan::of(part)));
    Scan::of(part).end(input).map_or(unfinished, Span::Record)
}

fn is_filler(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b','
}

/// Tells an array of records from a stray line such as `[INFO] started` or `[1, 2]`. Until the line
/// is whole, only a yes is final.
fn opens_array(input: Input) -> bool {
    let mut rest = input.bytes[1..].iter();
    match rest.find(|&&byte| byte == input.newline || !byte.is_ascii_whitespace()) {
        Some(&first) if first == input.newline || b"{]".contains(&first) => true,
        // Its first item is no record, but a later one may be.
        Some(first) if b"\"-ntf".contains(first) || first.is_ascii_digit() => {
            let mut nesting = Nesting::default();
            for &byte in input.bytes.iter().take_while(|byte| **byte != input.newline) {
                let is_item = nesting.depth == 1 && nesting.last == b',';
                if nesting.follow(byte) && is_item && byte == b'{' {
                    return true;
                }
                if nesting.depth == 0 {
                    break;
                }
            }
            false
        }
        _ => false,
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
