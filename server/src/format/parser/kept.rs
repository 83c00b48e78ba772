//! Records as text that can be parsed again by itself, for any job's fields.
//!
//! ```text
//! text    its format, a bookmark with what the start of its input showed, and whether the rest is compressed, in
//!         the protocol's codec; then each record and a newline
//! ```
//!
//! A record of a binary format is kept as JSON, since its schema is not in it.

use bytes::Bytes;
use qstate_proto::codec;

use super::{Bookmark, Parser};
use crate::binary::Corrupt;
use crate::expr::{Datum, Fields};
use crate::format::encoding::Charset;
use crate::format::{Format, Limits, Options, Original, TotalRows};

/// Less is left to the store, which compresses many entries together.
const MIN_COMPRESSED_BYTES: usize = 4 << 10;
/// One of Zstandard's fast levels, since a post waits for it.
const LEVEL: i32 = -3;

#[derive(Default)]
pub struct KeptText {
    origin: Option<(Format, Bookmark)>,
    /// Each record's last byte is its newline, which is set once the input has shown which that is.
    lines: Vec<u8>,
    ends: Vec<usize>,
}

impl KeptText {
    pub fn bytes(&self) -> usize {
        self.lines.len()
    }

    /// `whole` is the record as JSON.
    #[inline]
    pub fn push(&mut self, record: Original, whole: Datum) {
        match record {
            Original::Text(bytes) => self.lines.extend_from_slice(bytes),
            _ => whole.write_json(&mut self.lines),
        }
        self.ends.push(self.lines.len());
        self.lines.push(b'\n');
    }

    /// Says where the records have come from.
    pub fn parsed_by(&mut self, parser: &Parser) {
        let (at, is_binary) = (&parser.reader.at, parser.framing.is_some());
        let charset = at
            .charset
            .filter(|_| !is_binary && parser.transcoder.is_none())
            .unwrap_or(Charset::Utf8);
        let newline = at.newline.filter(|_| !is_binary).unwrap_or(b'\n');
        // It is past the first lines of a table, which have rules of their own.
        let bookmark = Bookmark {
            lines: 3,
            charset: Some(charset),
            newline: Some(newline),
            dialect: at.dialect.clone(),
            ..Bookmark::default()
        };
        self.ends.drain(..).for_each(|end| self.lines[end] = newline);
        self.origin = Some((if is_binary { Format::Json } else { parser.format() }, bookmark));
    }

    /// Empties it.
    pub fn take(&mut self) -> Bytes {
        let (format, bookmark) = self.origin.take().unwrap_or((Format::Json, Bookmark::default()));
        let packed = (self.lines.len() >= MIN_COMPRESSED_BYTES)
            .then(|| zstd::bulk::compress(&self.lines, LEVEL).ok())
            .flatten();
        let mut text = Vec::new();
        codec::encode(&(format, bookmark, packed.is_some()), &mut text);
        text.extend_from_slice(packed.as_ref().unwrap_or(&self.lines));
        self.lines.clear();
        text.into()
    }

    /// A parser that has all the records of what [`Self::take`] gave.
    pub fn parser(
        text: &[u8],
        options: &Options,
        fields: &Fields,
        limits: Limits,
    ) -> Result<Parser, Corrupt> {
        let ((format, bookmark, is_packed), rest): ((_, _, bool), _) =
            codec::decode(text).map_err(|_| Corrupt)?;
        let lines =
            if is_packed { zstd::decode_all(rest).map_err(|_| Corrupt)? } else { rest.to_vec() };
        // A row of totals has been left out already, and a row that only looked like one may now be the last.
        let options = Options { total_rows: TotalRows::Count, ..options.clone() };
        let mut parser = Parser::new(format, &options, fields, limits, bookmark);
        parser.push_block(lines.into());
        parser.close();
        Ok(parser)
    }
}
