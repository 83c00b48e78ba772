//! Finds the records in JSON, CSV and text.

use bumpalo::Bump;

use super::{Flow, RecordReader};
use crate::expr::{Datum, Fault};
use crate::format::csv::{self, RowEnd};
use crate::format::decoder::{Decoder, decode_json};
use crate::format::encoding::{Charset, Transcoder};
use crate::format::projection::Projection;
use crate::format::{
    Format, Input, Original, Record, RecordKind, Skipping, Span, Unreadable, json, text,
};
use crate::units::Size;

/// Room for what shows that a record has ended, such as a comma, a CR and an LF.
const LINE_END_BYTES: usize = 3;

impl RecordReader {
    pub(super) fn detect(&mut self, buffer: &[u8], flow: Flow) -> Result<bool, Unreadable> {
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
            (Format::Json, _) => Decoder::Json(Projection::new(fields)),
            (Format::Text, _) => Decoder::Text(text::Decoder::new(options, fields)),
            (Format::Csv, Some(it)) => Decoder::Csv(csv::Decoder::new(it, options, fields)?),
            _ => return Ok(false),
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
    pub(super) fn next<'a>(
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
            let record = |bytes, slots| {
                Ok(Some(Record { line, original: Original::Text(bytes), format, slots }))
            };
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
    pub(super) fn take_json_line<'a>(
        &mut self,
        buffer: &'a [u8],
        arena: &'a Bump,
    ) -> Option<Record<'a>> {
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
            return Some(Record {
                line,
                original: Original::Text(bytes),
                format: Format::Json,
                slots: Ok(Some(slots)),
            });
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
