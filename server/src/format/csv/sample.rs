//! The start of a table, as one delimiter splits it.

use bumpalo::Bump;

use super::cells::{NULL, Syntax};
use super::{RowEnd, Shape, shape};
use crate::format::encoding::Charset;
use crate::format::{Input, Options};

/// How much of an input is looked at, if there is that much.
pub const SAMPLE_BYTES: usize = 64 << 10;
const MAX_ROWS: usize = 1000;
/// How many of the rows under a row show whether it heads them.
const ROWS_COMPARED: usize = 20;

/// A row that is not blank.
pub struct Row {
    pub line: u64,
    /// Where the next row starts.
    pub end: usize,
    pub cells: Vec<String>,
    /// A blank row is just above it.
    pub follows_gap: bool,
    /// Some cell has a quote at its start that does not enclose it.
    has_stray_quote: bool,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.cells.iter().map(|cell| shape(cell))
    }
}

pub struct Reading {
    pub delimiter: u8,
    pub rows: Vec<Row>,
}

impl Reading {
    /// `start` is the length of a first line that is to be passed over.
    pub fn new(
        sample: Input,
        start: usize,
        delimiter: u8,
        charset: Charset,
        options: &Options,
    ) -> Self {
        let (syntax, arena) = (Syntax::new(delimiter, options), Bump::new());
        let (mut rows, mut end, mut line) = (Vec::new(), start, if start > 0 { 2 } else { 1 });
        let mut follows_gap = false;
        while let Some(RowEnd::Line { length, .. } | RowEnd::Lines(length)) =
            syntax.row_end(Input { bytes: &sample.bytes[end..], ..sample })
            && rows.len() < MAX_ROWS
        {
            let bytes = &sample.bytes[end..end + length];
            end += length;
            let text = charset.decode(bytes, options.encoding, &arena).text;
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            let cells: Vec<_> = syntax.split(text, 0, &arena).map_or_else(
                |_| vec![text.to_owned()],
                |cells| cells.iter().map(|cell| cell.unwrap_or(NULL).trim().to_owned()).collect(),
            );
            let is_quote = |byte: u8| syntax.quote == Some(byte);
            let has_stray_quote = cells.iter().any(|it| it.bytes().next().is_some_and(is_quote));
            let row = Row { line, end, cells, follows_gap, has_stray_quote };
            follows_gap = row.filled() == 0;
            rows.extend((!follows_gap).then_some(row));
            line += memchr::memchr_iter(sample.newline, bytes).count() as u64;
        }
        Self { delimiter, rows }
    }
}

/// A row that could be the header, or the first record if the job names the columns.
#[derive(Clone, Copy)]
pub struct Candidate<'r> {
    pub reading: &'r Reading,
    pub index: usize,
    /// How many of the job's fields it names.
    pub known: usize,
}

impl<'r> Candidate<'r> {
    pub fn row(self) -> &'r Row {
        &self.reading.rows[self.index]
    }

    fn below(self) -> &'r [Row] {
        let below = &self.reading.rows[self.index + 1..];
        &below[..below.len().min(ROWS_COMPARED)]
    }

    /// A title is narrower than the rows under it, or is padded to their width with empty cells.
    pub fn heads_table(self) -> bool {
        let (row, below) = (self.row(), self.below());
        let fits = |other: &&Row| {
            other.cells.len() == row.cells.len() && other.filled() <= row.filled() + 1
        };
        row.filled() > 1 && below.iter().filter(fits).count() * 2 >= below.len()
    }

    /// Whether the delimiter cuts this row, and most of those under it, into as many cells.
    pub fn splits_evenly(self) -> bool {
        let (row, below) = (self.row(), self.below());
        let alike = below.iter().filter(|other| other.cells.len() == row.cells.len()).count();
        row.cells.len() > 1 && !row.has_stray_quote && alike * 2 >= below.len()
    }

    /// A row that is above this header, with no gap between, and could be a record.
    pub fn record_above(self) -> Option<&'r Row> {
        let (rows, index) = (&self.reading.rows, self.index);
        let (header, records) = (&rows[index], &rows[index + 1..]);
        let start = rows[..=index].iter().rposition(|row| row.follows_gap).unwrap_or(0);
        rows[start..index].iter().find(|row| {
            let is_like_record = match records {
                [] => row.filled() == header.filled(),
                _ => records.iter().any(|record| record.shapes().eq(row.shapes())),
            };
            is_like_record
                && row.filled() >= header.filled().min(2)
                && !row.cells[0].starts_with('#')
        })
    }
}
