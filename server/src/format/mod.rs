//! From bytes to records, and from a record to the fields that a job uses. Nothing here does I/O:
//! the caller pushes bytes into a [`Parser`] and takes out the records that are whole.

mod csv;
mod decoder;
mod encoding;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json;
mod message;
mod parser;
#[cfg(test)]
mod tests;
mod text;

pub use encoding::decode_document;
use encoding_rs::Encoding;
pub use message::{Message, MessageDecoder};
pub use parser::{Bookmark, Parser};
use regex::Regex;

use crate::expr::{Datum, DecimalMark, Fault, Fields};
use crate::units::Size;

/// What a record has turned out to be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RecordKind {
    Event,
    /// It is a record, but holds no event: JSON's `null`, or a row of totals that is to be skipped.
    Filtered,
    /// It is no record: a row of empty cells, or the header again, as when files are joined.
    Filler,
    /// An event, unless it closes its table: its first cell is a word such as `Total`.
    MaybeTotal,
    /// An event, unless it starts another table: its cells are the columns' names, rearranged.
    MaybeHeader,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    Json,
    /// With any delimiter, so TSV too.
    Csv,
    Text,
}

impl Format {
    /// The format that a file's extension stands for. See [`Options::format_for`] about text.
    pub fn of_file(name: &str) -> Option<Self> {
        // Compression and rotation add their own endings: access.log.2.gz is a log.
        let is_added = |ending: &&str| {
            ["gz", "zst", "zstd"].contains(ending) || ending.starts_with(char::is_numeric)
        };
        let name = name.rsplit('/').next()?.split_once('.')?.1.to_ascii_lowercase();
        match name.rsplit(['.', '-']).find(|ending| !is_added(ending))? {
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" | "tsv" | "tab" | "psv" => Some(Self::Csv),
            "txt" | "text" | "log" => Some(Self::Text),
            _ => None,
        }
    }
}

/// Where a CSV's column names are.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Header {
    /// In the row that looks most like them.
    #[default]
    Find,
    /// On this line, counting from 1.
    Line(u64),
    /// Not in the file. If there are none here either, they are `column1`, `column2` and so on.
    Given(Vec<String>),
}

/// What encloses a CSV cell that holds a delimiter or a line break.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Quote {
    /// `"`, though the job has not said so. Where that makes a row doubtful, the row is a reject.
    #[default]
    Usual,
    Given(u8),
    Off,
}

impl Quote {
    pub fn character(self) -> Option<u8> {
        match self {
            Self::Usual => Some(b'"'),
            Self::Given(quote) => Some(quote),
            Self::Off => None,
        }
    }
}

/// What becomes of a CSV row that seems to add up the rows above it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum TotalRows {
    #[default]
    Reject,
    Skip,
    Count,
}

/// How a job reads its input. What is `None` is found out from the input.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub format: Option<Format>,
    /// For input with no byte order mark. `None` is UTF-8.
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub quote: Quote,
    /// Before a quote, a delimiter, a line break or itself, it makes that an ordinary character.
    pub escape: Option<u8>,
    pub total_rows: TotalRows,
    pub decimal: Option<DecimalMark>,
    pub header: Header,
    /// Splits a line of text into fields.
    pub pattern: Option<Regex>,
    /// More spellings of NULL, for formats whose fields are all text.
    pub nulls: Vec<String>,
    /// A message's key is put into its whole record, which is all that a Rust job sees.
    pub embeds_key: bool,
    /// In a whole record, a cell whose decimal mark may not be a point is the pair of its text and
    /// its [`DecimalMark`], from which a Rust job can still make the right number.
    pub keeps_marks: bool,
}

impl Options {
    /// The format of an input whose name or content type suggests `hint`.
    ///
    /// A `.log` or a `text/plain` is as often JSON as not, so it is taken for text only by a job that
    /// reads the field `line`.
    pub fn format_for(&self, hint: Option<Format>, fields: &Fields) -> Format {
        let reads_lines = || fields.named().any(|(_, path)| path.to_string() == text::LINE);
        self.format
            .or(hint.filter(|hint| *hint != Format::Text || reads_lines()))
            .unwrap_or(Format::Json)
    }

    /// The datum for a cell of CSV or a piece of text.
    #[inline]
    fn cell<'a>(&self, cell: &'a str, decimal: DecimalMark, arena: &'a bumpalo::Bump) -> Datum<'a> {
        if cell.is_empty() || self.nulls.iter().any(|null| null == cell) {
            return Datum::Null;
        }
        // A point that the job states also settles an amount such as `€1.659`.
        if (decimal == DecimalMark::Point && self.decimal.is_none()) || !cell.contains(['.', ',']) {
            return Datum::Text(cell);
        }
        // A fraction is respelt, so that it is the same key or value as in a file with points.
        let fraction = (decimal == DecimalMark::Comma && cell.contains(','))
            .then(|| crate::expr::number::respell(cell, ','));
        fraction
            .flatten()
            .map_or(Datum::Numeral(cell, decimal), |plain| Datum::Text(arena.alloc_str(&plain)))
    }

    /// The whole record that has these cells.
    fn record<'a, 'c>(
        &self,
        cells: impl Iterator<Item = (&'c str, Datum<'c>)>,
        arena: &'a bumpalo::Bump,
    ) -> Datum<'a> {
        let mut object = Vec::new();
        crate::expr::json::write_object(cells, &mut object, |cell, out| match cell {
            Datum::Numeral(text, mark) if self.keeps_marks => {
                serde_json::to_writer(out, &(text, mark)).expect("a Vec takes any write");
            }
            cell => cell.write_json(out),
        });
        Datum::Json(arena.alloc_str(str::from_utf8(&object).expect("JSON is written as UTF-8")))
    }
}

/// The most that one record may be.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub max_key_bytes: usize,
    pub max_record_bytes: usize,
    pub max_nesting: usize,
}

impl Limits {
    #[cold]
    fn too_long(self) -> Fault {
        let limit = Size::of(self.max_record_bytes);
        Fault::new(format!("the record is longer than {limit} (--max-record)"))
    }
}

/// The input as a whole cannot be read, as opposed to one of its records.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// One record of the input.
pub struct Record<'a> {
    /// Where it starts, counting from 1; or a message's offset.
    pub line: u64,
    pub bytes: &'a [u8],
    pub format: Format,
    /// A datum for each of the job's slots, or why the record cannot be decoded. `None` if it holds
    /// no event, and so counts as filtered.
    pub slots: Result<Option<&'a mut [Datum<'a>]>, Fault>,
}

/// The bytes in which a format looks for the end of a record.
#[derive(Clone, Copy)]
struct Input<'a> {
    bytes: &'a [u8],
    newline: u8,
    /// No more will follow, so a last line needs no newline.
    is_closed: bool,
}

impl Input<'_> {
    /// Where the line that holds `start` ends, after its newline, if it is whole.
    #[inline]
    fn line_end(&self, start: usize) -> Option<usize> {
        match memchr::memchr(self.newline, &self.bytes[start..]) {
            Some(newline) => Some(start + newline + 1),
            None => (self.is_closed && start < self.bytes.len()).then_some(self.bytes.len()),
        }
    }
}

/// The search for the end of a record that has been rejected for its length. It is stored in bookmarks.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
enum Skipping {
    #[default]
    Nothing,
    /// A line, or a JSON value.
    Record(json::Scan),
    /// A CSV row of several lines.
    Row(csv::Scan),
}

/// What the input starts with.
enum Span {
    /// This many bytes that are no record, such as white space or the brackets of a JSON array.
    Filler(usize),
    Record(usize),
    /// A CSV row of several lines, which may be several rows.
    Lines(usize),
    /// The start of a record whose end has not arrived, and how to search for that from its start.
    Unfinished(Skipping),
}
