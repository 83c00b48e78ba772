//! CSV with any delimiter.
//!
//! This is not the `csv` crate, because a job needs what that cannot give: a stray quote must cost
//! one line and not the rest of the file, and a cell must be borrowed from the input.

mod cells;
mod dialect;
mod mark;
mod rows;
mod sample;
pub mod totals;

use bumpalo::Bump;
use cells::{NULL, PlainRow, Syntax};
pub use dialect::Dialect;
use itertools::Itertools;
pub use mark::Mark;
pub use rows::{RowEnd, Scan, first_newline};
pub use sample::SAMPLE_BYTES;

use super::{Header, Input, Options, RecordKind, TotalRows, Unreadable};
use crate::expr::{Datum, DecimalMark, Fault, Fields};
use crate::text::Quoted;

const SET_ESCAPE: &str = r#"; if a backslash escapes a quote, set escape = "\\" in [source]"#;

/// Takes the fields that a job uses out of the rows of one input.
pub struct Decoder {
    pub syntax: Syntax,
    mark: Mark,
    /// The column and the slot of each used field that the input has.
    used: Vec<(usize, usize)>,
    whole: Option<usize>,
    /// The columns up to the last named one, as the header spells them.
    columns: Vec<String>,
    /// The same, spelt as the job spells those that it uses.
    names: Vec<String>,
}

impl Decoder {
    pub fn new(dialect: &Dialect, options: &Options, fields: &Fields) -> Result<Self, Unreadable> {
        let width =
            dialect.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let columns = dialect.columns[..width].to_vec();
        let (mut names, mut used) = (columns.clone(), Vec::new());
        for (slot, path) in fields.named() {
            let field = path.to_string();
            match columns_for(&field, &columns)[..] {
                [] => {}
                [column] => {
                    used.push((column, slot));
                    names[column] = field;
                }
                [first, second, ..] => {
                    return Err(Unreadable(format!(
                        "columns {} and {} could both be the field {}; rename one, or list the names as 'header' in [source]",
                        first + 1,
                        second + 1,
                        Quoted(&field)
                    )));
                }
            }
        }
        let syntax = Syntax::new(dialect.delimiter, options);
        // A reject asks for `decimal`, so an update that gives it must reach a file that is begun.
        let mark = match options.decimal {
            Some(DecimalMark::Point) => Mark::Point,
            Some(DecimalMark::Comma) => Mark::Comma,
            Some(DecimalMark::Either) => Mark::Either,
            None => dialect.mark,
        };
        Ok(Self { syntax, mark, used, whole: fields.whole(), columns, names })
    }

    /// The slots of the fields that the header has.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.used.iter().map(|(_, slot)| *slot)
    }

    /// Refuses a row of several lines that could as well be several rows with two stray quotes.
    pub fn check_lines(&self, row: &[u8], newline: u8) -> Result<(), Fault> {
        let is_quoted = self.syntax.quote.is_some_and(|quote| row.contains(&quote));
        if self.syntax.is_quote_given || !is_quoted {
            return Ok(());
        }
        let (lines, rows) = self.count_lines(row, newline);
        // A file with stray quotes may well have a ragged row between them too.
        if lines < 2 || 4 * rows < 3 * lines {
            return Ok(());
        }
        let hint = if self.syntax.seems_escaped(row) { SET_ESCAPE } else { "" };
        Err(Fault::new(format!(
            "a quoted cell spans {lines} lines, of which {rows} could be whole rows; in [source], set \
             quote = \"\" if quotes are just text, or quote = '\"' if they enclose cells{hint}"
        )))
    }

    /// Whether a quote that stays open through the lines of `input` is a stray one, and does not
    /// start a cell that is too long.
    pub(in crate::format) fn is_stray_quote(&self, input: Input) -> bool {
        let whole_lines = memchr::memrchr(input.newline, input.bytes).unwrap_or(0);
        let (lines, rows) = self.count_lines(&input.bytes[..whole_lines], input.newline);
        !self.syntax.is_quote_given && 2 * rows >= lines
    }

    /// Whether `line` goes on with the table, as opposed to being blank or a note under it.
    pub fn continues_table(&self, line: &[u8]) -> bool {
        let cells = line.split(|byte| *byte == self.syntax.delimiter);
        cells.filter(|cell| !cell.trim_ascii().is_empty()).count() > 1
    }

    /// How many lines of `bytes` are not blank, and how many of those are whole rows.
    fn count_lines(&self, bytes: &[u8], newline: u8) -> (usize, usize) {
        let lines = bytes.split(|byte| *byte == newline).filter(|it| !it.trim_ascii().is_empty());
        lines.fold((0, 0), |(lines, rows), line| {
            (lines + 1, rows + usize::from(self.syntax.is_whole_row(line, self.columns.len())))
        })
    }

    #[inline(never)]
    pub fn decode<'a>(
        &self,
        row: &'a str,
        options: &Options,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<RecordKind, Fault> {
        let width = self.columns.len();
        if let Some(plain) = PlainRow::new(row, self.syntax, width, arena) {
            return self.take(row, width, |column| plain.cell(column), options, slots, arena);
        }
        let cells = self.syntax.split(row, width, arena)?;
        self.take(row, cells.len(), |column| cells[column], options, slots, arena)
    }

    #[inline]
    fn take<'a>(
        &self,
        row: &str,
        count: usize,
        cell: impl Fn(usize) -> Option<&'a str>,
        options: &Options,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<RecordKind, Fault> {
        let width = self.columns.len();
        let texts = || (0..count).map(|column| cell(column).unwrap_or(NULL));
        let mut filled = texts().filter(|text| !text.is_empty());
        let Some(first) = filled.next() else { return Ok(RecordKind::Filler) };
        let is_name = width > 1 && self.columns.iter().any(|it| it.eq_ignore_ascii_case(first));
        let kind = match totals::label(first) {
            Some(label) if totals::are_sums(filled) && !self.is_repeat(texts()) => {
                match (options.total_rows, label) {
                    (TotalRows::Count, _) => RecordKind::Event,
                    (TotalRows::Skip, _) => return Ok(RecordKind::Filtered),
                    (TotalRows::Reject, totals::Label::Total) => RecordKind::MaybeTotal,
                    (TotalRows::Reject, totals::Label::OnlyTotal) => return Err(totals::fault()),
                }
            }
            _ if !is_name => RecordKind::Event,
            _ if self.is_repeat(texts()) => return Ok(RecordKind::Filler),
            _ if self.is_other_header(&texts().collect::<Vec<_>>(), options) => {
                RecordKind::MaybeHeader
            }
            _ => RecordKind::Event,
        };
        if count < width || (width..count).any(|extra| cell(extra) != Some("")) {
            return Err(self.wrong_width(row, count));
        }
        let datum = |column: usize| {
            cell(column).map_or(Datum::Null, |text| options.cell(text, self.mark.of(text), arena))
        };
        for &(column, slot) in &self.used {
            slots[slot] = datum(column);
        }
        if let Some(slot) = self.whole {
            let named = self.names.iter().enumerate().filter(|(_, name)| !name.is_empty());
            slots[slot] = options
                .record(named.map(|(column, name)| (name.as_str(), datum(column))), arena)?;
        }
        Ok(kind)
    }

    /// Whether `cells` are the header again.
    #[cold]
    fn is_repeat<'c>(&self, mut cells: impl Iterator<Item = &'c str>) -> bool {
        self.columns.iter().all(|name| cells.next().is_some_and(|cell| is_same_name(cell, name)))
            && cells.all(str::is_empty)
    }

    /// Whether `cells` are mostly the columns' names, and put a used column in another place.
    #[cold]
    fn is_other_header(&self, cells: &[&str], options: &Options) -> bool {
        let place_of = |name: &String| cells.iter().position(|cell| is_same_name(cell, name));
        let is_used = |column| self.whole.is_some() || self.used.iter().any(|it| it.0 == column);
        let places: Vec<_> = (self.columns.iter().enumerate())
            .filter(|(_, name)| !name.is_empty())
            .filter_map(|(column, name)| Some((column, place_of(name)?)))
            .collect();
        !matches!(options.header, Header::Given(_))
            && 2 * places.len() > cells.len()
            && cells.iter().all(|cell| shape(cell) != Shape::Figure)
            && places.iter().any(|&(column, place)| column != place && is_used(column))
    }

    #[cold]
    fn wrong_width(&self, row: &str, count: usize) -> Fault {
        let (row, width) = (row.as_bytes(), self.columns.len());
        let hint = if self.syntax.seems_escaped(row) {
            SET_ESCAPE
        } else if count < width && self.syntax.quote.is_some_and(|quote| row.contains(&quote)) {
            r#"; if quotes are just text, set quote = "" in [source]"#
        } else if count > width {
            "; a cell that holds the delimiter must be in quotes, or else set 'delimiter' in [source]"
        } else {
            ""
        };
        Fault::new(format!("the row has {count} cells, but the header has {width}{hint}"))
    }
}

/// What a cell looks like, to tell records from the titles and totals around them.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    /// It has no letter or digit.
    Empty,
    /// Its first letter or digit is a digit, as in a number, an amount or a date.
    Figure,
    Words,
}

fn shape(cell: &str) -> Shape {
    match cell.chars().find(|character| character.is_alphanumeric()) {
        None => Shape::Empty,
        Some(first) if first.is_ascii_digit() => Shape::Figure,
        Some(_) => Shape::Words,
    }
}

/// Whether two names differ at most in letter case, spaces, hyphens and underscores.
pub fn is_same_name(one: &str, other: &str) -> bool {
    fn normalized(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !"_-\u{feff}".contains(*c))
            .flat_map(char::to_lowercase)
    }
    normalized(one).eq(normalized(other))
}

/// The columns that could be `field`: those with exactly that name, or else by [`is_same_name`].
fn columns_for(field: &str, columns: &[String]) -> Vec<usize> {
    let exact: Vec<_> = columns.iter().positions(|name| name == field).collect();
    if !exact.is_empty() {
        return exact;
    }
    columns.iter().positions(|name| !name.is_empty() && is_same_name(name, field)).collect()
}
