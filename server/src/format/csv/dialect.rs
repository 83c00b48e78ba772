//! Finds out from the start of a CSV how it is written: its delimiter, header and decimal mark.
//!
//! The job's own field names are the best clue. The header is the row that has the most of them,
//! under the delimiter that reveals the most of them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::cells;
use crate::expr::number::{self, Spelling};
use crate::expr::{Decimal, Fields};
use crate::format::encoding::Charset;
use crate::format::{Header, Input, Options, Unreadable};
use crate::text::Quoted;

/// How much of an input is looked at, if there is that much.
pub const SAMPLE_BYTES: usize = 64 << 10;
const MAX_SAMPLE_ROWS: usize = 1000;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may come before the header.
const MAX_PREAMBLE_ROWS: usize = 50;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub decimal: Decimal,
    pub columns: Vec<String>,
}

/// A row of the sample that is not blank.
struct Row {
    line: u64,
    /// Where the next row starts.
    end: usize,
    cells: Vec<String>,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// The sample as one delimiter splits it.
struct Reading {
    delimiter: u8,
    rows: Vec<Row>,
}

impl Dialect {
    /// The dialect, and how many bytes come before the first record. `None` if the sample shows too
    /// little. `is_final` says that no larger sample will come.
    pub fn detect(
        sample: Input,
        is_final: bool,
        charset: Charset,
        options: &Options,
        fields: &Fields,
    ) -> Result<Option<(Self, usize)>, Unreadable> {
        let (declared, start) = sep_line(sample).unzip();
        let start = start.unwrap_or(0);
        let delimiters =
            options.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |only| vec![only]);
        let readings: Vec<_> = delimiters
            .into_iter()
            .map(|it| Reading::new(sample, start, it, charset, options))
            .collect();
        let names: Vec<_> = fields.named().map(|(_, path)| path.to_string()).collect();

        let is_candidate = |index: usize, row: &Row| match options.header {
            Header::Find => index < MAX_PREAMBLE_ROWS,
            Header::Line(line) => row.line == line,
            Header::Given(_) => index == 0,
        };
        let candidates = readings.iter().flat_map(|reading| {
            let rows =
                reading.rows.iter().enumerate().filter(|(index, row)| is_candidate(*index, row));
            rows.map(move |(index, _)| (reading, index))
        });
        // Of equals the last is taken, so going backwards prefers the commoner delimiter.
        let best = candidates
            .rev()
            .max_by_key(|(reading, index)| reading.merit(*index, &names, &options.header));
        let Some((reading, index)) = best else {
            return match options.header {
                Header::Line(line) if is_final && !sample.bytes.trim_ascii().is_empty() => {
                    Err(Unreadable(format!("'header' is {line}, but no row starts on that line")))
                }
                _ => Ok(None),
            };
        };

        let row = &reading.rows[index];
        let (columns, records, end) = match &options.header {
            Header::Given(given) => {
                let numbered =
                    || (1..=row.cells.len()).map(|number| format!("column{number}")).collect();
                (
                    if given.is_empty() { numbered() } else { given.clone() },
                    &reading.rows[..],
                    start,
                )
            }
            Header::Find if known_count(&names, &row.cells) == 0 => {
                if !is_final && reading.rows.len() < index + 3 {
                    return Ok(None);
                }
                check_is_split(row, &names)?;
                check_is_header(row, &names)?;
                (row.cells.clone(), &reading.rows[index + 1..], row.end)
            }
            _ => (row.cells.clone(), &reading.rows[index + 1..], row.end),
        };
        let used: Vec<_> = names.iter().flat_map(|name| columns_for(name, &columns)).collect();
        let decimal =
            options.decimal.unwrap_or_else(|| decimal_of(records, &used, reading.delimiter));
        Ok(Some((Self { delimiter: reading.delimiter, decimal, columns }, end)))
    }
}

impl Reading {
    fn new(
        sample: Input,
        start: usize,
        delimiter: u8,
        mut charset: Charset,
        options: &Options,
    ) -> Self {
        let (mut rows, mut end, mut line, arena) =
            (Vec::new(), start, if start > 0 { 2 } else { 1 }, Bump::new());
        while let Some((length, _)) =
            cells::row_end(Input { bytes: &sample.bytes[end..], ..sample }, delimiter, false)
            && rows.len() < MAX_SAMPLE_ROWS
        {
            let bytes = &sample.bytes[end..end + length];
            end += length;
            let text = charset
                .decode(bytes, options.encoding, &arena)
                .unwrap_or_else(|_| arena.alloc_str(&String::from_utf8_lossy(bytes)));
            let text = text.trim_end_matches(['\r', '\n']);
            let cells = cells::split(text, delimiter, 0, &arena);
            let cells = cells.map_or_else(
                |_| vec![text.to_owned()],
                |cells| cells.iter().map(|cell| cell.trim().to_owned()).collect(),
            );
            rows.extend(Some(Row { line, end, cells }).filter(|row| row.filled() > 0));
            line += memchr::memchr_iter(sample.newline, bytes).count() as u64;
        }
        Self { delimiter, rows }
    }

    /// How much the row at `index` looks like the header. More is better.
    fn merit(&self, index: usize, names: &[String], header: &Header) -> impl Ord + use<> {
        let (row, following) =
            (&self.rows[index], &self.rows[index + 1..self.rows.len().min(index + 21)]);
        let known = match header {
            Header::Given(given) => usize::from(given.len() == row.cells.len()),
            _ => known_count(names, &row.cells),
        };
        // A title is narrower than the rows under it, or is padded to their width with empty cells.
        let fits = |other: &&Row| {
            other.cells.len() == row.cells.len() && other.filled() <= row.filled() + 1
        };
        let heads_table =
            row.filled() > 1 && following.iter().filter(fits).count() * 2 >= following.len();
        (known, heads_table, Reverse(row.line), row.cells.len())
    }
}

/// Excel's way to name the delimiter: a first line such as `sep=;`. Gives it, and the line's length.
fn sep_line(sample: Input) -> Option<(u8, usize)> {
    let end = sample.line_end(0)?;
    let line = &sample.bytes[..end];
    match line.strip_prefix(b"\"").unwrap_or(line) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, rest @ ..]
            if delimiter.is_ascii() && !b"\"\r\n".contains(delimiter) =>
        {
            rest.iter()
                .all(|byte| b"\"\r\n".contains(byte) || byte == delimiter)
                .then_some((*delimiter, end))
        }
        _ => None,
    }
}

/// The columns that could be `field`: those of that very name, or else those that differ from it
/// only in letter case, spaces, hyphens and underscores.
pub fn columns_for(field: &str, columns: &[String]) -> Vec<usize> {
    fn essence(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !"_-\u{feff}".contains(*c))
            .flat_map(char::to_lowercase)
    }
    let matching = |is_it: &dyn Fn(&str) -> bool| {
        (0..columns.len()).filter(|&it| is_it(&columns[it])).collect::<Vec<_>>()
    };
    let exact = matching(&|name| name == field);
    if exact.is_empty() {
        matching(&|name| !name.is_empty() && essence(name).eq(essence(field)))
    } else {
        exact
    }
}

fn known_count(names: &[String], cells: &[String]) -> usize {
    names.iter().filter(|name| !columns_for(name, cells).is_empty()).count()
}

/// One cell that holds the job's fields between signs is a header with a delimiter that was not tried.
fn check_is_split(row: &Row, names: &[String]) -> Result<(), Unreadable> {
    let [only] = &row.cells[..] else { return Ok(()) };
    let signs: BTreeSet<_> =
        only.chars().filter(|sign| sign.is_ascii() && !sign.is_alphanumeric()).collect();
    let reveals =
        |sign: &char| known_count(names, &only.split(*sign).map(str::to_owned).collect::<Vec<_>>());
    match signs.into_iter().max_by_key(reveals).filter(|sign| reveals(sign) > 0) {
        Some(sign) => Err(Unreadable(format!(
            "line {} has only one column, {}. If {sign:?} separates the columns, set 'delimiter' to it in [source]",
            row.line,
            Quoted(only)
        ))),
        None => Ok(()),
    }
}

/// A row with none of the job's fields is still taken for the header, since the job may have
/// misspelt them and is warned of that. But numbers are data, and reading on would lose that row.
fn check_is_header(row: &Row, names: &[String]) -> Result<(), Unreadable> {
    let is_number =
        |cell: &&String| matches!(number::spelling(cell, Decimal::Either), Spelling::Number(_));
    let Some(number) = row.cells.iter().find(is_number) else { return Ok(()) };
    let wanted = names
        .first()
        .map(|name| format!("no row names the field {}, and ", Quoted(name)))
        .unwrap_or_default();
    Err(Unreadable(format!(
        "it seems to have no header: {wanted}line {} holds {}. In [source], set 'header' to the header's line or \
         to a list of the column names, or set 'delimiter'",
        row.line,
        Quoted(number)
    )))
}

/// The columns that the job uses are asked first, since another may hold versions or lists.
fn decimal_of(records: &[Row], used: &[usize], delimiter: u8) -> Decimal {
    let cells = || records.iter().flat_map(|row| row.cells.iter().enumerate());
    let marks = |is_asked: &dyn Fn(usize) -> bool| {
        let shown: Vec<_> = cells()
            .filter(|(column, _)| is_asked(*column))
            .filter_map(|(_, cell)| number::evidence(cell))
            .collect();
        (shown.contains(&Decimal::Point), shown.contains(&Decimal::Comma))
    };
    let mut shown = marks(&|column| used.contains(&column));
    if shown == (false, false) && delimiter != b',' {
        shown = marks(&|_| true);
    }
    let is_ambiguous = |cell: &str| {
        cell.contains(',') && number::spelling(cell, Decimal::Either) == Spelling::Ambiguous
    };
    match (shown, delimiter) {
        ((true, false), _) | ((_, false), b',') => Decimal::Point,
        // Between commas, "1,2" is as likely a list as a fraction, so its text is left alone.
        ((true, true), _) | (_, b',') => Decimal::Either,
        ((false, true), _) => Decimal::Comma,
        // Semicolons are the delimiter of the places that write decimal commas.
        (_, b';') => Decimal::Either,
        _ if cells().any(|(_, cell)| is_ambiguous(cell)) => Decimal::Either,
        _ => Decimal::Point,
    }
}
