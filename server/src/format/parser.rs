//! Splits a stream of bytes into records.

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::{Format, Limits, Options, Record, Unreadable, csv, json};
use crate::expr::{Datum, Fault, Fields};
use crate::units::Size;

/// A point between two records, with all that is needed to go on from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// How many bytes of the input lie before it.
    pub offset: u64,
    lines: u64,
    header: Option<Vec<String>>,
}

pub struct Parser {
    format: Format,
    options: Options,
    fields: Fields,
    limits: Limits,
    projection: json::Projection,
    buffer: Vec<u8>,
    /// Where the next record starts in `buffer`.
    start: usize,
    at: Bookmark,
    is_closed: bool,
    is_skipping: bool,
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
        Self {
            format,
            options: options.clone(),
            fields: fields.clone(),
            limits,
            projection: json::Projection::new(fields),
            buffer: Vec::new(),
            start: 0,
            at: from,
            is_closed: false,
            is_skipping: false,
        }
    }

    /// Adds input. Call it only once [`Self::next`] has nothing more, so that memory stays bounded.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    /// Says that no more input will come.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// The point after the last record that was taken.
    pub fn bookmark(&self) -> Bookmark {
        self.at.clone()
    }

    /// The next record, or `None` if more input is needed or the input has ended.
    #[inline]
    pub fn next<'a>(&'a mut self, arena: &'a Bump) -> Result<Option<Record<'a>>, Unreadable> {
        loop {
            let rest = &self.buffer[self.start..];
            let (mut lines, mut quotes, mut from) = (0, 0, 0);
            let end = memchr::memchr_iter(b'\n', rest).find(|&end| {
                lines += 1;
                if self.format == Format::Csv {
                    quotes += memchr::memchr_iter(b'"', &rest[from..end]).count();
                    from = end;
                }
                quotes % 2 == 0
            });
            let is_long = end.unwrap_or(rest.len()) > self.limits.max_record_bytes;
            let length = match end {
                Some(end) => end + 1,
                None if is_long || (self.is_closed && !rest.is_empty()) => rest.len(),
                None => return Ok(None),
            };
            let (line, is_first) = (self.at.lines + 1, self.at.offset == 0);
            let was_skipping = std::mem::replace(&mut self.is_skipping, is_long && end.is_none());
            self.start += length;
            self.at.offset += length as u64;
            self.at.lines += lines;
            let bytes = &rest[..length];
            let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").filter(|_| is_first).unwrap_or(bytes);
            let bytes = bytes.trim_ascii();
            if was_skipping || bytes.is_empty() {
                continue;
            }
            let text = simdutf8::basic::from_utf8(bytes).map_err(|_| Fault::new("not UTF-8 text"));
            if self.format == Format::Csv && self.at.header.is_none() {
                let text = text.map_err(|fault| Unreadable(format!("the header is {fault}")))?;
                self.at.header =
                    Some(csv::cells(text, arena).iter().map(|&name| name.into()).collect());
                continue;
            }
            let slots = arena.alloc_slice_fill_copy(self.fields.slot_count(), Datum::Null);
            let decoded = text.and_then(|text| match &self.at.header {
                _ if is_long => {
                    let limit = Size::of(self.limits.max_record_bytes);
                    Err(Fault::new(format!("the record is longer than {limit} (--max-record)")))
                }
                Some(header) => {
                    csv::decode(text, header, &self.fields, &self.options.nulls, slots, arena)
                }
                None => json::check_nesting(bytes, self.limits.max_nesting)
                    .and_then(|()| self.projection.decode(text, slots, arena)),
            });
            return Ok(Some(Record {
                line,
                bytes,
                format: self.format,
                slots: decoded.map(|()| slots),
            }));
        }
    }
}
