//! The quoting rules of CSV: what the cells of a row are.
//!
//! A quote is special only at the start of a cell, and a doubled quote inside is one quote. A cell
//! that goes on after its closing quote, such as `"Weird" tales`, was never quoted. Spaces around a
//! cell are padding, unless they are inside its quotes.
//!
//! The `csv` crate cannot serve: it never reports a stray quote, but reads on to the next one and so
//! swallows the rows between, and it does not tell `\N` from `"\N"`.

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use memchr::{memchr, memchr2, memchr3, memmem};

use crate::expr::Fault;
use crate::format::{Options, Quote};

const BLOCK_BYTES: usize = u64::BITS as usize;
/// How MySQL and PostgreSQL write NULL. In quotes it is text.
pub const NULL: &str = r"\N";

/// The characters that give a table its shape.
#[derive(Debug, Clone, Copy)]
pub struct Syntax {
    pub delimiter: u8,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    /// The job has said what its quote is, so a quoted cell is one whatever it holds.
    pub(super) is_quote_given: bool,
}

pub(super) enum Cell {
    /// It does not start with a quote.
    Plain { end: usize },
    /// The text is between `open` and `close`.
    Quoted { open: usize, close: usize, end: usize },
    /// No quote closes it.
    Unclosed,
    /// Something other than a delimiter follows the quote that would close it.
    GoesOn { close: usize },
}

impl Syntax {
    pub fn new(delimiter: u8, options: &Options) -> Self {
        let quote = options.quote.character().filter(|quote| *quote != delimiter);
        // A quote that escapes itself is the usual doubling.
        let escape = options.escape.filter(|it| *it != delimiter && Some(*it) != quote);
        Self { delimiter, quote, escape, is_quote_given: options.quote != Quote::Usual }
    }

    /// Whether `bytes` have a quote or an escape. If not, every delimiter in them ends a cell.
    #[inline]
    pub(super) fn has_special(self, bytes: &[u8]) -> bool {
        match (self.quote, self.escape) {
            (Some(quote), Some(escape)) => memchr2(quote, escape, bytes).is_some(),
            (Some(only), None) | (None, Some(only)) => memchr(only, bytes).is_some(),
            (None, None) => false,
        }
    }

    /// Whether `bytes` have `\"`, though the job has no escape.
    pub(super) fn seems_escaped(self, bytes: &[u8]) -> bool {
        self.escape.is_none()
            && self.quote.is_some_and(|quote| memmem::find(bytes, &[b'\\', quote]).is_some())
    }

    /// The first of two bytes, at or after `from`, that is not escaped.
    #[inline]
    fn find(self, [one, other]: [u8; 2], bytes: &[u8], mut from: usize) -> Option<usize> {
        let Some(escape) = self.escape else {
            return memchr2(one, other, &bytes[from..]).map(|at| from + at);
        };
        loop {
            let at = from + memchr3(one, other, escape, bytes.get(from..)?)?;
            if bytes[at] != escape {
                return Some(at);
            }
            from = at + 2;
        }
    }

    /// Where the cell at `start` ends if its quotes are just characters.
    pub(super) fn plain_end(self, bytes: &[u8], start: usize, newline: u8) -> usize {
        self.find([self.delimiter, newline], bytes, start).unwrap_or(bytes.len())
    }

    /// The cell at `start`. It ends at a delimiter, at a newline outside quotes, or with the bytes.
    pub(super) fn cell_at(self, bytes: &[u8], start: usize, newline: u8) -> Cell {
        let ends = [self.delimiter, newline];
        let is_padding = |byte: &&u8| matches!(byte, b' ' | b'\r') && !ends.contains(byte);
        let past_padding = |from: usize| from + bytes[from..].iter().take_while(is_padding).count();
        let open = past_padding(start);
        let Some(quote) = self.quote.filter(|quote| bytes.get(open) == Some(quote)) else {
            return Cell::Plain { end: self.plain_end(bytes, open, newline) };
        };
        let mut from = open + 1;
        while let Some(close) = self.find([quote; 2], bytes, from) {
            if bytes.get(close + 1) == Some(&quote) {
                from = close + 2;
                continue;
            }
            let end = past_padding(close + 1);
            if bytes.get(end).is_some_and(|byte| !ends.contains(byte)) {
                return Cell::GoesOn { close };
            }
            return Cell::Quoted { open, close, end };
        }
        Cell::Unclosed
    }

    /// The cells of one whole row, which has no newline at its end. `None` is [`NULL`]. About
    /// `expected` are expected.
    #[inline]
    pub fn split<'a>(
        self,
        row: &'a str,
        expected: usize,
        arena: &'a Bump,
    ) -> Result<ArenaVec<'a, Option<&'a str>>, Fault> {
        let mut cells = ArenaVec::with_capacity_in(expected + 1, arena);
        let (bytes, mut start) = (row.as_bytes(), 0);
        while start <= row.len() {
            let plain = |end: usize| {
                let cell = unless_null(row[start..end].trim_ascii());
                (cell.map(|cell| self.unescape(cell, None, arena)), end)
            };
            let (cell, end) = match self.cell_at(bytes, start, self.delimiter) {
                Cell::Plain { end } => plain(end),
                Cell::Quoted { open, close, end } => {
                    (Some(self.unescape(&row[open + 1..close], self.quote, arena)), end)
                }
                odd => match self.problem_of(&odd, bytes, start) {
                    Some(problem) => {
                        return Err(Fault::new(format!("cell {} {problem}", cells.len() + 1)));
                    }
                    None => plain(self.plain_end(bytes, start, self.delimiter)),
                },
            };
            cells.push(cell);
            start = end + 1;
        }
        Ok(cells)
    }

    /// Why a cell that starts with a quote, and is not well quoted, cannot be taken as it stands.
    #[cold]
    fn problem_of(self, cell: &Cell, row: &[u8], start: usize) -> Option<&'static str> {
        let close = if let Cell::GoesOn { close } = cell { Some(*close) } else { None };
        let is_letter = |at: usize| row[at].is_ascii_alphanumeric() || !row[at].is_ascii();
        let end = close.map_or(row.len(), |close| close + 1);
        match close {
            _ if self.seems_escaped(&row[start..end]) => Some(
                r#"has a backslash before a quote; if that escapes it, set escape = "\\" in [source], and if quotes are just text, set quote = """#,
            ),
            // Most tab-separated files know no quoting.
            _ if self.delimiter == b'\t' && !self.is_quote_given => None,
            None => Some(
                r#"opens a quote that is not closed; if quotes are just text, set quote = "" in [source]"#,
            ),
            // As in "say "hi" now", where the outer quotes may or may not belong to the text.
            Some(close) if !is_letter(close - 1) && is_letter(close + 1) => Some(
                r#"has a quote inside its quotes, which is written twice; if quotes are just text, set quote = "" in [source]"#,
            ),
            Some(_) => None,
        }
    }

    /// The text of a cell that was between `quote`s, or in none.
    ///
    /// An escape before an ordinary character stays, so `C:\temp` loses nothing. A line break is the
    /// same text whichever system saved the file.
    #[inline]
    fn unescape<'a>(self, cell: &'a str, quote: Option<u8>, arena: &'a Bump) -> &'a str {
        let has = |byte: u8| memchr(byte, cell.as_bytes()).is_some();
        if !self.escape.is_some_and(has) && !quote.is_some_and(|quote| has(quote) || has(b'\r')) {
            return cell;
        }
        let escapable = [self.quote, self.escape, Some(self.delimiter), Some(b'\n'), Some(b'\r')];
        let mut text = ArenaString::with_capacity_in(cell.len(), arena);
        let mut characters = cell.chars().peekable();
        while let Some(mut character) = characters.next() {
            let is = |byte: Option<u8>, character: char| byte.map(char::from) == Some(character);
            if is(self.escape, character) {
                let escaped = characters.next_if(|next| escapable.iter().any(|it| is(*it, *next)));
                character = escaped.unwrap_or(character);
            } else if is(quote, character) {
                characters.next_if_eq(&character);
            }
            if character == '\r' {
                characters.next_if_eq(&'\n');
                character = '\n';
            }
            text.push(character);
        }
        text.into_bump_str()
    }
}

#[inline]
fn unless_null(cell: &str) -> Option<&str> {
    (cell != NULL).then_some(cell)
}

/// A row with no quotes or escapes. Its cells are cut out only when asked for, since a job uses few
/// of them.
pub struct PlainRow<'a> {
    row: &'a str,
    ends: &'a [u32],
}

impl<'a> PlainRow<'a> {
    /// `None` unless it is such a row, with just `width` cells.
    #[inline]
    pub fn new(row: &'a str, syntax: Syntax, width: usize, arena: &'a Bump) -> Option<Self> {
        let (ends, mut cell) = (arena.alloc_slice_fill_copy(width, row.len() as u32), 0);
        for (start, block) in (0..).step_by(BLOCK_BYTES).zip(row.as_bytes().chunks(BLOCK_BYTES)) {
            let mut delimiters = positions_of(syntax.delimiter, block);
            while delimiters != 0 {
                *ends.get_mut(cell)? = start + delimiters.trailing_zeros();
                (cell, delimiters) = (cell + 1, delimiters & (delimiters - 1));
            }
        }
        (cell + 1 == width && !syntax.has_special(row.as_bytes())).then_some(Self { row, ends })
    }

    /// `None` is [`NULL`].
    #[inline]
    pub fn cell(&self, column: usize) -> Option<&'a str> {
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        unless_null(self.row[start as usize..self.ends[column] as usize].trim_ascii())
    }
}

/// A bit for each byte of `block` that is `wanted`. Cells are too short and uneven for a branch to be
/// predicted, so this has none, and takes eight bytes at a time.
#[inline]
fn positions_of(wanted: u8, block: &[u8]) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    // Multiplying by it moves the top bit of each byte into the top byte.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    let mut padded = [!wanted; BLOCK_BYTES];
    padded[..block.len()].copy_from_slice(block);
    padded.as_chunks().0.iter().rfold(0, |later, word| {
        let difference = u64::from_le_bytes(*word) ^ u64::from_le_bytes([wanted; 8]);
        let matches = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
        later << 8 | matches.wrapping_mul(GATHER) >> 56
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_row_has_the_cells_that_splitting_gives() {
        let (mut random, arena) = (fastrand::Rng::with_seed(1), Bump::new());
        let syntax = Syntax::new(b',', &Options::default());
        for length in (0..200).cycle().take(2000) {
            // The last byte of '¬' is a comma but for its top bit.
            let pieces = [",", "-", " ", "¬", NULL];
            let row = String::from_iter((0..length).map(|_| pieces[random.usize(..5)]));
            let cells = syntax.split(&row, 0, &arena).unwrap();
            let plain = |width| PlainRow::new(&row, syntax, width, &arena);
            let whole = plain(cells.len()).unwrap();
            assert!((0..cells.len()).map(|it| whole.cell(it)).eq(cells.iter().copied()), "{row}");
            assert!(plain(cells.len() - 1).is_none() && plain(cells.len() + 1).is_none(), "{row}");
        }
    }
}
