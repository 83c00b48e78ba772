//! From bytes to records, and from a record to the fields that a job uses. Nothing here opens
//! anything: the caller pushes bytes into a [`Parser`] and takes out the records that are whole.

mod avro;
mod binary;
mod csv;
pub mod debezium;
mod decoder;
mod encoding;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json;
mod message;
mod parquet;
mod parser;
mod projection;
mod protobuf;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::io;

use bumpalo::Bump;
use bytes::Bytes;
pub use encoding::decode_document;
use encoding_rs::Encoding;
pub use message::{Message, MessageDecoder, SchemaId, check_kafka_field, is_of_message};
pub use parquet::is_parquet;
pub use parser::{Bookmark, KeptText, Parser};
pub use protobuf::imports_of;
use regex::Regex;
pub use schema::{MAX_SCHEMA_BYTES, MAX_SCHEMA_FILES, Schema};
pub use value::ValueDecoder;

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
    Avro,
    Protobuf,
    Parquet,
}

impl Format {
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf | Self::Parquet)
    }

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
            "avro" => Some(Self::Avro),
            "protobuf" => Some(Self::Protobuf),
            "parquet" | "parq" => Some(Self::Parquet),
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
    /// The same for all that Kafka tells of a message.
    pub embeds_metadata: bool,
    /// A message with a key and no value is a record, as it is for a table.
    pub takes_tombstones: bool,
    /// A record is kept as a row and read later, when its decimal mark is no longer known.
    pub is_table: bool,
    /// For Protobuf, and for Avro that is not in a container file.
    pub schema: Option<Schema>,
    /// Messages name their schemas, as a registry's serializers write them.
    pub has_registry: bool,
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
    fn cell<'a>(&self, cell: &'a str, decimal: DecimalMark, arena: &'a Bump) -> Datum<'a> {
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
        match fraction.flatten() {
            Some(plain) => Datum::Text(arena.alloc_str(&plain)),
            None if self.is_table => Datum::Numeral(cell, decimal).without_mark(arena),
            None => Datum::Numeral(cell, decimal),
        }
    }

    /// The whole record that has these cells.
    fn record<'a, 'c>(
        &self,
        cells: impl Iterator<Item = (&'c str, Datum<'c>)>,
        arena: &'a Bump,
    ) -> Result<Datum<'a>, Fault> {
        let (mut object, mut outcome) = (Vec::new(), Ok(()));
        crate::expr::json::write_object(cells, &mut object, |cell, out| match cell {
            _ if self.is_table && cell.is_in_doubt() => outcome = cell.to_number().map(drop),
            Datum::Numeral(text, mark) if self.keeps_marks => {
                serde_json::to_writer(out, &(text, mark)).expect("a Vec takes any write");
            }
            cell => cell.write_json(out),
        });
        let object = str::from_utf8(&object).expect("JSON is written as UTF-8");
        outcome.map(|()| Datum::Json(arena.alloc_str(object)))
    }
}

/// The most that one record may be.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub max_key_bytes: usize,
    pub max_record_bytes: usize,
    pub max_nesting: usize,
    /// For what must be held at once to read a file: a block of Avro, or a page of each Parquet column.
    pub max_block_bytes: usize,
}

impl Limits {
    #[cold]
    fn too_long(self) -> Fault {
        let limit = Size::of(self.max_record_bytes);
        Fault::new(format!("the record is longer than {limit} (--max-record)"))
    }

    #[cold]
    fn too_deep(self) -> Fault {
        Fault::new(format!(
            "the record is nested more than {} deep (--max-nesting)",
            self.max_nesting
        ))
    }

    #[cfg(any(test, fuzzing))]
    pub const SMALL: Self = Self {
        max_key_bytes: 64,
        max_record_bytes: 1024,
        max_nesting: 8,
        max_block_bytes: 64 << 10,
    };
}

/// The input as a whole cannot be read, as opposed to one of its records.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// One record of the input.
pub struct Record<'a> {
    /// Where it starts, counting from 1; or a message's offset.
    pub line: u64,
    pub original: Original<'a>,
    pub format: Format,
    /// A datum for each of the job's slots, or why the record cannot be decoded. `None` if it holds
    /// no event, and so counts as filtered.
    pub slots: Result<Option<&'a mut [Datum<'a>]>, Fault>,
}

/// A record as it came, for a reject to show.
#[derive(Clone, Copy)]
pub enum Original<'a> {
    Text(&'a [u8]),
    /// With its decoder, if its schema is known.
    Binary(&'a [u8], Option<&'a dyn Decode>),
    /// Of a row in columns, only the fields that the job uses have been read.
    Row(&'a Fields, &'a [Datum<'a>]),
    /// A message with no value, by its key.
    Tombstone(Datum<'a>),
}

impl Record<'_> {
    /// A copy that outlives its input. A binary one keeps only the `fields` that were decoded.
    pub fn copy_into<'b>(self, fields: &'b Fields, arena: &'b Bump) -> Record<'b> {
        let copy = |datum: &Datum| datum.copy_into(arena);
        let slots = self
            .slots
            .map(|it| it.map(|slots| arena.alloc_slice_fill_iter(slots.iter().map(copy))));
        let original = match (self.original, &slots) {
            (Original::Tombstone(key), _) => Original::Tombstone(copy(&key)),
            (Original::Text(bytes), _) => Original::Text(arena.alloc_slice_copy(bytes)),
            (_, Ok(Some(slots))) => Original::Row(fields, arena.alloc_slice_copy(slots)),
            (binary, _) => Original::Text(
                arena.alloc_slice_copy(binary.shown(usize::from(u16::MAX)).as_bytes()),
            ),
        };
        Record { line: self.line, original, format: self.format, slots }
    }
}

impl Original<'_> {
    /// A binary record is shown as JSON, or if it is broken, with escapes for what is not ASCII. It may
    /// end anywhere past `max_bytes`.
    #[cold]
    pub fn shown(self, max_bytes: usize) -> String {
        let (arena, mut json) = (Bump::new(), Vec::new());
        match self {
            Self::Text(bytes) => json.extend(bytes.iter().take(max_bytes + 4)),
            Self::Binary(bytes, decoder) => match decoder.map(|it| it.whole(bytes, &arena)) {
                Some(Ok(whole)) => whole.write_json(&mut json),
                _ => json.extend(bytes.escape_ascii().take(max_bytes + 1)),
            },
            Self::Tombstone(key) => {
                crate::expr::json::write_object([("_key", key)], &mut json, Datum::write_json)
            }
            Self::Row(fields, slots) if let Some(whole) = fields.whole() => {
                slots[whole].write_json(&mut json)
            }
            Self::Row(fields, slots) => {
                let named = Vec::from_iter(
                    fields.named().map(|(slot, path)| (path.to_string(), slots[slot])),
                );
                let members = named.iter().map(|(name, datum)| (name.as_str(), *datum));
                crate::expr::json::write_object(members, &mut json, Datum::write_json);
            }
        }
        String::from_utf8_lossy(&json).into_owned()
    }

    /// Whether `text` is in it, in any letter case.
    pub fn spells(self, text: &str) -> bool {
        self.shown(usize::MAX / 2).to_lowercase().contains(&text.to_lowercase())
    }

    /// About the most that one expression can take from it, given its `slots`.
    pub fn weight_bytes(self, slots: &[Datum]) -> usize {
        let weight = |datum: &Datum| match datum {
            Datum::Text(text) | Datum::Json(text) => text.len(),
            _ => size_of::<Datum>(),
        };
        if let Self::Text(bytes) = self { bytes.len() } else { slots.iter().map(weight).sum() }
    }
}

/// What a record is, and a datum for each of the job's slots.
type Decoded<'a> = Result<(RecordKind, &'a mut [Datum<'a>]), Fault>;

/// Decodes the records of one format and schema, for one job.
pub trait Decode: Send {
    /// It passes over whatever the job does not use.
    fn decode<'a>(&mut self, record: &'a [u8], arena: &'a Bump) -> Decoded<'a>;

    /// All of a record, with any compound as JSON.
    fn whole<'a>(&self, record: &'a [u8], arena: &'a Bump) -> Result<Datum<'a>, Fault>;

    /// Shows `visit` the slot of each field that some record has had, if only as NULL.
    fn for_each_seen(&self, visit: &mut dyn FnMut(usize));
}

/// Input that can be read at any place, as Parquet needs.
pub trait RandomAccess: Send + Sync {
    fn length(&self) -> u64;

    /// Exactly `length` bytes.
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes>;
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

/// What is to be passed over after a bookmark's offset: mostly the rest of a record that has been rejected
/// for its length. It is stored in bookmarks.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
enum Skipping {
    #[default]
    Nothing,
    /// A line, or a JSON value.
    Record(json::Scan),
    /// A CSV row of several lines.
    Row(csv::Scan),
    /// A binary input's [`Place::within`](binary::Place::within).
    Binary(u64),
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
