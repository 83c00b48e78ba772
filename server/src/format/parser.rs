//! Splits a stream of bytes into records, in bounded memory however long a record is.

use bumpalo::Bump;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::csv::{self, RowEnd};
use super::decoder::{Decoder, decode_json};
use super::encoding::{Charset, Transcoder};
use super::{
    Format, Input, Limits, Options, Record, RecordKind, Skipping, Span, Unreadable, json, text,
};
use crate::expr::{Datum, Fault, Fields};
use crate::units::Size;

/// Enough of an input for a byte order mark, and to tell whether it is text at all.
const SIGNATURE_BYTES: usize = 8;
/// Room for what shows that a record has ended, such as a comma, a CR and an LF.
const LINE_END_BYTES: usize = 3;

/// A point between two records, with all that is needed to go on from it.
///
/// It is stored in a file's mark, so the enums in it may only gain variants at their ends.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// How many bytes of the input lie before it.
    pub offset: u64,
    /// How many lines do.
    pub lines: u64,
    /// These three are found out from the start of the input, in this order.
    charset: Option<Charset>,
    newline: Option<u8>,
    dialect: Option<csv::Dialect>,
    in_array: bool,
    skipping: Skipping,
    /// A search for the end of a record has failed this far ahead, and repeating it from each record
    /// would take quadratic time. So up to there CSV rows are single lines, and JSON is not.
    searched_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flow {
    Open,
    /// More may come, but not soon enough to wait for.
    Paused,
    Closed,
}

pub struct Parser {
    /// UTF-8 if the input is UTF-16, and otherwise the input's own bytes.
    buffer: Bytes,
    transcoder: Option<Transcoder>,
    flow: Flow,
    reader: RecordReader,
}

/// All of a parser but its buffer, from which records borrow.
struct RecordReader {
    format: Format,
    options: Options,
    fields: Fields,
    limits: Limits,
    /// `None` until enough is known of the input.
    decoder: Option<Decoder>,
    /// Where the next record starts in the buffer.
    start: usize,
    at: Bookmark,
}

impl Parser {
    /// A parser for the input that follows `from`.
    pub fn new(
        format: Format,
        options: &Options,
        fields: &Fields,
        limits: Limits,
        from: Bookmark,
    ) -> Self {
        let transcoder = from.charset.and_then(Charset::transcoder);
        let (options, fields) = (options.clone(), fields.clone());
        let reader =
            RecordReader { format, options, fields, limits, decoder: None, start: 0, at: from };
        Self { buffer: Bytes::new(), transcoder, flow: Flow::Open, reader }
    }

    /// Reads the rest of the input for another plan. What its start has shown stays.
    pub fn refit(&mut self, options: &Options, fields: &Fields) {
        let reader = &mut self.reader;
        (reader.decoder, reader.options, reader.fields) = (None, options.clone(), fields.clone());
    }

    pub fn format(&self) -> Format {
        self.reader.format
    }

    /// Whether it has been given no input.
    pub fn is_unused(&self) -> bool {
        self.buffer.is_empty() && self.reader.at.charset.is_none()
    }

    /// Adds input. Call it only once [`Self::next`] has nothing more, so that memory stays bounded.
    pub fn push(&mut self, bytes: &[u8]) {
        self.flow = Flow::Open;
        self.buffer.advance(std::mem::take(&mut self.reader.start));
        let mut buffer = Vec::from(std::mem::take(&mut self.buffer));
        match &mut self.transcoder {
            Some(transcoder) => transcoder.append(bytes, &mut buffer),
            None => buffer.extend_from_slice(bytes),
        }
        self.buffer = buffer.into();
    }

    /// The same, with no copy if `block` starts between two records.
    pub fn push_block(&mut self, block: Bytes) {
        if self.reader.start < self.buffer.len() || self.transcoder.is_some() {
            return self.push(&block);
        }
        (self.flow, self.buffer, self.reader.start) = (Flow::Open, block, 0);
    }

    /// The byte that ends a line, once enough is known of the input for a [`Self::fork`].
    pub fn newline(&self) -> Option<u8> {
        // The first two lines of a table have rules of their own.
        self.reader.at.newline.filter(|_| self.transcoder.is_none() && self.reader.at.lines > 2)
    }

    /// A parser for some later line of the input, on the guess that a record starts there.
    pub fn fork(&self) -> Self {
        let RecordReader { format, options, fields, limits, at, .. } = &self.reader;
        let guess = Bookmark { skipping: Skipping::Nothing, searched_bytes: 0, ..at.clone() };
        Self::new(*format, options, fields, *limits, guess)
    }

    /// If a fork that began at `guess` was right to start where this parser's input ends: by how many
    /// lines it is behind in counting them.
    pub fn confirm(&self, guess: &Bookmark) -> Option<u64> {
        let at = &self.reader.at;
        let is_right = self.reader.start == self.buffer.len()
            && *at == Bookmark { offset: at.offset, lines: at.lines, ..guess.clone() };
        is_right.then(|| at.lines - guess.lines)
    }

    /// Goes on from where a fork has stopped, whose `guess` is [confirmed](Self::confirm).
    pub fn join(&mut self, mut fork: Self, guess: &Bookmark) {
        fork.reader.at.offset += self.reader.at.offset - guess.offset;
        fork.reader.at.lines += self.reader.at.lines - guess.lines;
        *self = fork;
    }

    /// Says that the input has no more for now, so that its start is judged on what there is.
    pub fn pause(&mut self) {
        self.flow = Flow::Paused;
    }

    /// Says that no more input will come.
    pub fn close(&mut self) {
        self.flow = Flow::Closed;
    }

    /// The point after the last record that was taken.
    pub fn bookmark(&self) -> Bookmark {
        self.reader.at.clone()
    }

    /// The [`Bookmark::offset`] of that point.
    pub fn offset(&self) -> u64 {
        self.reader.at.offset
    }

    /// Shows `visit` the slot of each field that the input has had, if only as NULL.
    pub fn for_each_seen(&self, visit: impl FnMut(usize)) {
        if let Some(decoder) = &self.reader.decoder {
            decoder.for_each_seen(visit);
        }
    }

    /// The next record, or `None` if more input is needed or the input has ended.
    #[inline(always)]
    pub fn next<'a>(&'a mut self, arena: &'a Bump) -> Result<Option<Record<'a>>, Unreadable> {
        if self.reader.decoder.is_none() && !self.detect()? {
            return Ok(None);
        }
        match self.reader.take_json_line(&self.buffer, arena) {
            Some(record) => Ok(Some(record)),
            None => self.reader.next(&self.buffer, self.flow, arena),
        }
    }

    /// Finds out how the input is written, and says whether enough of it has come to tell.
    #[cold]
    fn detect(&mut self) -> Result<bool, Unreadable> {
        if self.reader.at.charset.is_none() {
            let has_line = self.buffer.contains(&b'\n') && self.flow == Flow::Paused;
            if self.buffer.is_empty()
                || (self.buffer.len() < SIGNATURE_BYTES && self.flow != Flow::Closed && !has_line)
            {
                return Ok(false);
            }
            let (charset, mark_bytes) = Charset::of(&self.buffer, self.reader.options.encoding)?;
            (self.reader.at.charset, self.reader.at.offset) = (Some(charset), mark_bytes as u64);
            self.transcoder = charset.transcoder();
            let (raw, flow) = (std::mem::take(&mut self.buffer), self.flow);
            self.push(&raw[mark_bytes..]);
            self.flow = flow;
        }
        self.reader.detect(&self.buffer, self.flow)
    }
}

impl RecordReader {
    fn detect(&mut self, buffer: &[u8], flow: Flow) -> Result<bool, Unreadable> {
        self.advance(leading_zeros(&buffer[self.start..]), 0);
        let bytes = &buffer[self.start..];
        let (is_closed, is_long) = (flow == Flow::Closed, bytes.len() >= csv::SAMPLE_BYTES);
        let needs_dialect = self.format == Format::Csv && self.at.dialect.is_none();
        if needs_dialect && flow == Flow::Open && !is_long {
            return Ok(false);
        }
        let sample = &bytes[..bytes.len().min(csv::SAMPLE_BYTES)];
        let of_table = || csv::first_newline(sample, self.options.quote.character());
        let newline = match self.at.newline.or_else(|| needs_dialect.then(of_table).flatten()) {
            Some(known) => known,
            None if sample.contains(&b'\n') => b'\n',
            None if !is_closed && !is_long => return Ok(false),
            // As old Macs end lines.
            None if sample.trim_ascii_end().contains(&b'\r') => b'\r',
            None => b'\n',
        };
        self.at.newline = Some(newline);
        if needs_dialect {
            self.detect_dialect(Input { bytes, newline, is_closed })?;
        }
        let (options, fields) = (&self.options, &self.fields);
        self.decoder = Some(match (self.format, &self.at.dialect) {
            (Format::Json, _) => Decoder::Json(json::Projection::new(fields)),
            (Format::Text, _) => Decoder::Text(text::Decoder::new(options, fields)),
            (Format::Csv, Some(it)) => Decoder::Csv(csv::Decoder::new(it, options, fields)?),
            (Format::Csv, None) => return Ok(false),
        });
        Ok(true)
    }

    /// Finds a table's dialect and passes over its header, if enough of it has come.
    fn detect_dialect(&mut self, input: Input) -> Result<(), Unreadable> {
        let Input { bytes, newline, is_closed } = input;
        let is_past_limit = bytes.len() > self.limits.max_record_bytes + csv::SAMPLE_BYTES;
        let charset = self.at.charset.unwrap_or(Charset::Unmarked);
        let detect = |length: usize| {
            let is_closed = is_closed && length == bytes.len();
            let sample = Input { bytes: &bytes[..length], newline, is_closed };
            let is_final = is_closed || is_past_limit;
            csv::Dialect::detect(sample, is_final, charset, &self.options, &self.fields)
        };
        // The sample is the same however the input is cut up, unless a row is longer than it.
        let found = match detect(bytes.len().min(csv::SAMPLE_BYTES))? {
            None if bytes.len() > csv::SAMPLE_BYTES => detect(bytes.len())?,
            found => found,
        };
        match found {
            Some((dialect, preamble_bytes)) => {
                // A header that is refused stays unread, so that an update can name the columns.
                csv::Decoder::new(&dialect, &self.options, &self.fields)?;
                self.at.dialect = Some(dialect);
                self.consume(&bytes[..preamble_bytes], newline);
                Ok(())
            }
            None if is_past_limit => Err(Unreadable(format!(
                "it has no header in its first {} (--max-record)",
                Size::of(self.limits.max_record_bytes)
            ))),
            None => Ok(()),
        }
    }

    #[inline]
    fn next<'a>(
        &mut self,
        buffer: &'a [u8],
        flow: Flow,
        arena: &'a Bump,
    ) -> Result<Option<Record<'a>>, Unreadable> {
        let Some(newline) = self.at.newline else { return Ok(None) };
        loop {
            let is_closed = flow == Flow::Closed;
            let mut input = Input { bytes: &buffer[self.start..], newline, is_closed };
            if input.bytes.is_empty() {
                return Ok(None);
            }
            if !matches!(self.at.skipping, Skipping::Nothing) {
                self.skip(input);
                continue;
            }
            // A record is judged on as many bytes as it may have, and not on how many have arrived.
            let reach = self.limits.max_record_bytes + LINE_END_BYTES;
            let is_full = input.bytes.len() >= reach;
            if is_full {
                input = Input { bytes: &input.bytes[..reach], newline, is_closed: false };
            }
            let (line, format) = (self.at.lines + 1, self.format);
            let record = |bytes, slots| Ok(Some(Record { line, bytes, format, slots }));
            if let Some(record) = self.take_json_line(buffer, arena) {
                return Ok(Some(record));
            }
            let (length, checked) = match self.next_span(input, is_full) {
                Span::Filler(length) => {
                    self.consume(&input.bytes[..length], newline);
                    continue;
                }
                Span::Record(length) => (length, Ok(())),
                Span::Lines(length) => {
                    let check = |it: &csv::Decoder| it.check_lines(&input.bytes[..length], newline);
                    (length, self.table().map_or(Ok(()), check))
                }
                Span::Unfinished(skipping) if is_full => {
                    self.at.skipping = skipping;
                    return record(input.bytes, Err(self.limits.too_long()));
                }
                Span::Unfinished(_) => return Ok(None),
            };
            let bytes = without_newline(&input.bytes[..length]);
            let slots = match checked.and_then(|()| self.decode(bytes, arena)) {
                Ok((RecordKind::Filler, _)) => None,
                Ok((RecordKind::Filtered, _)) => Some(Ok(None)),
                // On the first two lines, it has no rows above it to add up.
                Ok((RecordKind::MaybeTotal, slots)) if line > 2 => {
                    let next_line = input.line_end(length).map(|end| &input.bytes[length..end]);
                    let is_last = match next_line {
                        Some(next) => self.table().is_none_or(|table| !table.continues_table(next)),
                        None if is_full => false,
                        None if flow == Flow::Open => return Ok(None),
                        None => true,
                    };
                    Some(if is_last { Err(csv::totals::fault()) } else { Ok(Some(slots)) })
                }
                Ok((RecordKind::MaybeHeader, _)) => return Err(other_header(line)),
                Ok((RecordKind::Event | RecordKind::MaybeTotal, slots)) => Some(Ok(Some(slots))),
                Err(fault) => Some(Err(fault)),
            };
            self.consume(&input.bytes[..length], newline);
            if let Some(slots) = slots {
                return record(bytes, slots);
            }
        }
    }

    /// Most JSON is a valid object on a line of UTF-8, and its decoder proves that without a search for
    /// its end. Whatever else there is, and any fault, is left to [`Self::next`].
    #[inline(always)]
    fn take_json_line<'a>(&mut self, buffer: &'a [u8], arena: &'a Bump) -> Option<Record<'a>> {
        let Self { decoder: Some(Decoder::Json(projection)), options, fields, limits, at, .. } =
            self
        else {
            return None;
        };
        let rest = &buffer[self.start..];
        if rest.first() != Some(&b'{')
            || at.in_array
            || at.searched_bytes > 0
            || !matches!(at.skipping, Skipping::Nothing)
            || options.encoding.is_some_and(|given| given != encoding_rs::UTF_8)
        {
            return None;
        }
        let rest = &rest[..rest.len().min(limits.max_record_bytes)];
        let line_end = Input { bytes: rest, newline: at.newline?, is_closed: false }.line_end(0);
        let whole = &rest[..line_end.unwrap_or(rest.len())];
        let bytes = without_newline(whole);
        if line_end.is_some()
            && bytes.ends_with(b"}")
            && let Ok(text) = simdutf8::basic::from_utf8(bytes)
            && let slots = arena.alloc_slice_fill_copy(fields.slot_count(), Datum::Null)
            && let Ok(RecordKind::Event) =
                decode_json(projection, text, (options, limits), slots, arena)
        {
            let line = at.lines + 1;
            self.advance(whole, 1);
            return Some(Record { line, bytes, format: Format::Json, slots: Ok(Some(slots)) });
        }
        at.searched_bytes = whole.len();
        None
    }

    /// `is_full` says that a record which does not end in `input` is too long.
    fn next_span(&mut self, input: Input, is_full: bool) -> Span {
        let unfinished_line = Span::Unfinished(Skipping::Record(json::Scan::line()));
        match &self.decoder {
            _ if input.bytes[0] == 0 => Span::Filler(leading_zeros(input.bytes).len()),
            Some(Decoder::Json(_)) => json::next_span(input, &mut self.at.in_array),
            Some(Decoder::Csv(table)) if self.at.searched_bytes == 0 => {
                match table.syntax.row_end(input) {
                    None => unfinished_line,
                    Some(RowEnd::Lines(length)) => Span::Lines(length),
                    Some(RowEnd::Open { .. }) if !is_full || !table.is_stray_quote(input) => {
                        Span::Unfinished(Skipping::Row(csv::Scan::default()))
                    }
                    Some(RowEnd::Line { length, searched } | RowEnd::Open { length, searched }) => {
                        self.at.searched_bytes = searched;
                        Span::Record(length)
                    }
                }
            }
            _ => input.line_end(0).map_or(unfinished_line, Span::Record),
        }
    }

    #[inline]
    fn decode<'a>(
        &mut self,
        bytes: &'a [u8],
        arena: &'a Bump,
    ) -> Result<(RecordKind, &'a mut [Datum<'a>]), Fault> {
        if bytes.len() > self.limits.max_record_bytes {
            return Err(self.limits.too_long());
        }
        let charset = self.at.charset.unwrap_or(Charset::Unmarked);
        let mut record = charset.decode(bytes, self.options.encoding, arena);
        // A byte order mark turns up in the middle when files are joined, and Ctrl-Z ends a DOS file.
        record.text = record.text.trim_start_matches('\u{feff}');
        match &mut self.decoder {
            Some(decoder) if !matches!(record.text.trim_ascii(), "" | "\u{1a}") => {
                decoder.decode(record, (&self.options, &self.fields, &self.limits), arena)
            }
            _ => Ok((RecordKind::Filler, Default::default())),
        }
    }

    fn table(&self) -> Option<&csv::Decoder> {
        if let Some(Decoder::Csv(table)) = &self.decoder { Some(table) } else { None }
    }

    fn skip(&mut self, input: Input) {
        let syntax = self.table().map(|table| table.syntax);
        let end = match (&mut self.at.skipping, syntax) {
            (Skipping::Record(scan), _) => scan.end(input),
            (Skipping::Row(scan), Some(syntax)) => scan.end(syntax, input),
            // An update has changed the format.
            _ => input.line_end(0),
        };
        if end.is_some() {
            self.at.skipping = Skipping::Nothing;
        }
        self.consume(&input.bytes[..end.unwrap_or(input.bytes.len())], input.newline);
    }

    #[inline]
    fn consume(&mut self, bytes: &[u8], newline: u8) {
        self.advance(bytes, memchr::memchr_iter(newline, bytes).count());
    }

    #[inline]
    fn advance(&mut self, bytes: &[u8], lines: usize) {
        self.start += bytes.len();
        self.at.lines += lines as u64;
        self.at.searched_bytes = self.at.searched_bytes.saturating_sub(bytes.len());
        self.at.offset += match self.at.charset {
            Some(Charset::Utf16 { .. }) => Transcoder::source_bytes(bytes),
            _ => bytes.len() as u64,
        };
    }
}

/// Zeros before a line are no part of it. A log starts with them if it was truncated under a writer
/// that keeps its own offset, and a power loss leaves them in the middle of one.
fn leading_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().take_while(|byte| **byte == 0).count()]
}

#[cold]
fn other_header(line: u64) -> Unreadable {
    Unreadable(format!(
        "line {line} seems to be another header, with the columns in another order. Give each table \
         a file of its own, or if the line is a record, list the column names as 'header' in [source]"
    ))
}

#[inline]
fn without_newline(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\n' | b'\r'] = line {
        line = rest;
    }
    line
}
