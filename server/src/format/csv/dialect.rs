//! Finds out from the start of a CSV how it is written: its delimiter, header and decimal mark.
//!
//! The job's own field names are the evidence. The header is the row that has the most of them,
//! under the delimiter that reveals the most of them. Where that leaves two readings, the input is
//! refused with the name of the setting that chooses.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::sample::{Candidate, Reading, Row};
use super::{Mark, columns_for};
use crate::expr::number::{self, Spelling};
use crate::expr::{DecimalMark, Fields};
use crate::format::encoding::{self, Charset};
use crate::format::{Header, Input, Options, Unreadable};
use crate::text::{self, Quoted};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows of titles and notes may come before the header.
const MAX_PREAMBLE_ROWS: usize = 50;
const SET_HEADER: &str =
    "In [source], set 'header' to the header's line or to a list of the column names";

/// It is stored in bookmarks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub mark: Mark,
    pub columns: Vec<String>,
}

impl Dialect {
    /// The dialect, and how many bytes come before the first record. `None` if the sample shows too
    /// little. `is_final` says that no larger sample will come.
    pub(in crate::format) fn detect(
        sample: Input,
        is_final: bool,
        charset: Charset,
        options: &Options,
        fields: &Fields,
    ) -> Result<Option<(Self, usize)>, Unreadable> {
        let (declared, start) = sep_line(sample).unzip();
        let start = start.unwrap_or(0);
        let given_delimiter = options.delimiter.or(declared);
        let delimiters = given_delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let read = |delimiter: &u8| Reading::new(sample, start, *delimiter, charset, options);
        let readings: Vec<_> = delimiters.iter().map(read).collect();
        let names: Vec<_> = fields.named().map(|(_, path)| path.to_string()).collect();
        let candidates = candidates(&readings, &options.header, &names);
        let given = if let Header::Given(given) = &options.header { Some(given) } else { None };
        let has_given_width = |it: &Candidate| {
            given.is_none_or(|given| given.is_empty() || given.len() == it.row().cells.len())
        };

        // Of equals the last is taken, so going backwards prefers the commoner delimiter.
        let best = candidates.iter().copied().rev().max_by_key(|it| {
            let Row { line, cells, .. } = it.row();
            (it.known, has_given_width(it), it.heads_table(), Reverse(*line), cells.len())
        });
        let Some(mut best) = best else {
            return match options.header {
                Header::Line(line) if is_final && !sample.bytes.trim_ascii().is_empty() => {
                    Err(Unreadable(format!("'header' is {line}, but no row starts on that line")))
                }
                _ => Ok(None),
            };
        };
        let finds_header = options.header == Header::Find;
        if finds_header && best.known == 0 && !is_final && best.reading.rows.len() < best.index + 3
        {
            return Ok(None);
        }
        let uses_all = fields.whole().is_some();
        if given.is_none() {
            check_is_text(best.row(), &names, uses_all, options)?;
        }
        if finds_header && best.known == 0 {
            check_is_split(best.row(), &names)?;
            check_is_header(best.row(), &names, uses_all)?;
        }
        if best.known == 0 {
            best = choose_delimiter(best, candidates.iter().copied().filter(has_given_width))?;
        }
        if finds_header {
            check_is_only_header(best, &candidates)?;
        }

        let Candidate { reading, index, .. } = best;
        let (columns, records, end) = match given {
            Some(given) if given.is_empty() => {
                let numbered = (1..=best.row().cells.len()).map(|number| format!("column{number}"));
                (numbered.collect(), &reading.rows[..], start)
            }
            Some(given) => (given.clone(), &reading.rows[..], start),
            None => (best.row().cells.clone(), &reading.rows[index + 1..], best.row().end),
        };
        let used: Vec<_> = names.iter().flat_map(|name| columns_for(name, &columns)).collect();
        let cells = records.iter().flat_map(|row| row.cells.iter().enumerate());
        let cells = cells.map(|(column, cell)| (cell.as_str(), uses_all || used.contains(&column)));
        let mark = Mark::shown_by(cells, reading.delimiter);
        Ok(Some((Self { delimiter: reading.delimiter, mark, columns }, end)))
    }
}

fn candidates<'r>(
    readings: &'r [Reading],
    header: &Header,
    names: &[String],
) -> Vec<Candidate<'r>> {
    let mut candidates = Vec::new();
    for reading in readings {
        for (index, row) in reading.rows.iter().enumerate() {
            let known = match header {
                Header::Find if index < MAX_PREAMBLE_ROWS => known_count(names, &row.cells),
                Header::Line(line) if row.line == *line => known_count(names, &row.cells),
                Header::Given(_) if index == 0 => 0,
                _ => continue,
            };
            candidates.push(Candidate { reading, index, known });
        }
    }
    candidates
}

/// Excel's way to name the delimiter: a first line such as `sep=;`. Gives it, and the line's length.
fn sep_line(sample: Input) -> Option<(u8, usize)> {
    let end = sample.line_end(0)?;
    let line = &sample.bytes[..end];
    match line.strip_prefix(b"\"").unwrap_or(line) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, rest @ ..]
            if delimiter.is_ascii() && !b"\"\r\n".contains(delimiter) =>
        {
            let is_padding = |byte: &u8| b"\"\r\n".contains(byte) || byte == delimiter;
            rest.iter().all(is_padding).then_some((*delimiter, end))
        }
        _ => None,
    }
}

fn known_count(names: &[String], cells: &[String]) -> usize {
    names.iter().filter(|name| !columns_for(name, cells).is_empty()).count()
}

/// With no name to go by, the delimiter is the only one that makes a table from `best`'s line on.
/// `Oslo;1,5` has two. A tab wins over the others, since cells hardly ever hold one.
fn choose_delimiter<'r>(
    best: Candidate<'r>,
    candidates: impl Iterator<Item = Candidate<'r>>,
) -> Result<Candidate<'r>, Unreadable> {
    let line = best.row().line;
    let fitting = candidates.filter(|it| it.row().line == line && it.splits_evenly()).collect_vec();
    match (fitting.iter().find(|it| it.reading.delimiter == b'\t'), &fitting[..]) {
        (Some(only), _) | (None, [only]) => Ok(*only),
        (None, []) => Ok(best),
        (None, [one, other, ..]) => Err(Unreadable(format!(
            "both {:?} and {:?} could separate the columns of line {line}; set 'delimiter' in [source]",
            char::from(one.reading.delimiter),
            char::from(other.reading.delimiter)
        ))),
    }
}

/// A name that could not be decoded does not matter, unless it could be one that the job uses.
fn check_is_text(
    header: &Row,
    names: &[String],
    uses_all: bool,
    options: &Options,
) -> Result<(), Unreadable> {
    fn ascii_part(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    let missing = || names.iter().filter(|name| columns_for(name, &header.cells).is_empty());
    let may_be_used = |cell: &String| {
        uses_all || missing().any(|name| !name.is_ascii() || ascii_part(name).eq(ascii_part(cell)))
    };
    if header.cells.iter().filter(|cell| cell.contains(encoding::DAMAGE)).any(may_be_used) {
        let what = format!("the header on line {}", header.line);
        let encoding = options.encoding.unwrap_or(encoding_rs::UTF_8);
        return Err(Unreadable(encoding::not_text(&what, encoding)));
    }
    Ok(())
}

/// One cell that holds the job's fields between signs is a header with a delimiter that was not tried.
fn check_is_split(row: &Row, names: &[String]) -> Result<(), Unreadable> {
    let [only] = &row.cells[..] else { return Ok(()) };
    let signs: BTreeSet<_> =
        only.chars().filter(|sign| sign.is_ascii() && !sign.is_alphanumeric()).collect();
    let reveals =
        |sign: &char| known_count(names, &only.split(*sign).map(str::to_owned).collect::<Vec<_>>());
    let best = signs.into_iter().max_by_key(reveals);
    let Some(sign) = best.filter(|sign| reveals(sign) > 0) else { return Ok(()) };
    Err(Unreadable(format!(
        "line {} has only one column, {}. If {sign:?} separates the columns, set 'delimiter' to it in [source]",
        row.line,
        Quoted(only)
    )))
}

/// A row that names none of the job's fields is the header only for a job that takes whatever
/// columns there are, and only if it holds no number.
fn check_is_header(row: &Row, names: &[String], uses_all: bool) -> Result<(), Unreadable> {
    let is_number =
        |cell: &&String| matches!(number::spelling(cell, DecimalMark::Either), Spelling::Number(_));
    let problem = match (names, row.cells.iter().find(is_number)) {
        ([first, ..], _) if !uses_all => {
            let near = text::nearest(first, row.cells.iter().map(String::as_str));
            let shown = Quoted(near.unwrap_or(&row.cells[0]));
            let (field, line) = (Quoted(first), row.line);
            format!(
                "no row names the field {field}, or any other that the job uses; line {line} has {shown}"
            )
        }
        (_, Some(number)) => format!("line {} holds {}", row.line, Quoted(number)),
        (_, None) => return Ok(()),
    };
    Err(Unreadable(format!(
        "it seems to have no header: {problem}. {SET_HEADER}, or set 'delimiter'"
    )))
}

/// The rows above the header are passed over, so none of them may be a record or a header itself.
fn check_is_only_header(best: Candidate, candidates: &[Candidate]) -> Result<(), Unreadable> {
    let header = best.row();
    if let Some(record) = best.record_above() {
        return Err(Unreadable(format!(
            "line {} seems to be the header, but line {} above it could be a record. {SET_HEADER}",
            header.line, record.line
        )));
    }
    // A cell of a record can happen to be a field's name, so a later row is a rival only where a
    // table could start. An earlier one is a mere title if a gap sets it apart.
    let is_rival = |other: &&Candidate| {
        let row = other.row();
        let could_head = if row.line < header.line {
            !header.follows_gap
        } else {
            row.line > header.line && row.follows_gap && other.heads_table()
        };
        best.known > 0 && other.known == best.known && could_head && row.cells != header.cells
    };
    let Some(rival) = candidates.iter().find(is_rival) else { return Ok(()) };
    let (first, last) = (rival.row().line.min(header.line), rival.row().line.max(header.line));
    Err(Unreadable(format!("line {first} or line {last} could be the header. {SET_HEADER}")))
}
