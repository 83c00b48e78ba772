//! Splits a stream of bytes into records, in bounded memory however long a record is.

mod container;
mod kept;
mod lines;

use std::io::BufRead;
use std::sync::Arc;

use bumpalo::Bump;
use bytes::{Buf, Bytes};
use container::Container;
pub use kept::KeptText;
use serde::{Deserialize, Serialize};

use super::binary::{Framing, Place, Unread};
use super::decoder::Decoder;
use super::encoding::{Charset, Transcoder};
use super::{Format, Limits, Options, RandomAccess, Record, Skipping, Unreadable, avro, csv};
use crate::expr::Fields;

/// Enough of an input for a byte order mark, and to tell whether it is text at all.
const SIGNATURE_BYTES: usize = 8;

/// A point between two records, with all that is needed to go on from it.
///
/// It is stored in a file's mark, so the enums in it may only gain variants at their ends.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// How many bytes of the input lie before it.
    pub offset: u64,
    /// How many lines do, or in a binary format how many records.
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

impl Bookmark {
    pub fn is_binary(&self) -> bool {
        matches!(self.skipping, Skipping::Binary(_))
    }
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
    /// For a file that tells its own schema.
    container: Option<Container>,
    /// For a binary format, in place of the reader's decoder.
    framing: Option<Box<dyn Framing>>,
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
        Self {
            buffer: Bytes::new(),
            transcoder,
            flow: Flow::Open,
            reader,
            container: None,
            framing: None,
        }
    }

    /// Shows it a file's `start`, since Avro's schema is there and Parquet is read from the `whole`, which a
    /// compressed file lacks. It comes before any push.
    pub fn inspect(
        &mut self,
        start: &mut dyn BufRead,
        whole: Option<Arc<dyn RandomAccess>>,
    ) -> std::io::Result<()> {
        if self.reader.format != Format::Protobuf {
            self.container = Container::of_file(start, self.reader.at.offset, whole)?;
        }
        Ok(())
    }

    pub fn read_parquet(&mut self, file: Arc<dyn RandomAccess>) {
        self.container = Some(Container::Parquet(file));
    }

    /// Whether it is to be [pushed](Self::push) its input. If not, it reads that by itself.
    pub fn takes_pushes(&self) -> bool {
        !matches!(self.container, Some(Container::Parquet(_)))
    }

    /// Reads the rest of the input for another plan. What its start has shown stays.
    pub fn refit(&mut self, options: &Options, fields: &Fields) {
        let reader = &mut self.reader;
        (reader.decoder, reader.options, reader.fields) = (None, options.clone(), fields.clone());
        self.framing = None;
    }

    pub fn format(&self) -> Format {
        self.reader.format
    }

    /// Whether it has been given no input.
    pub fn is_unused(&self) -> bool {
        self.buffer.is_empty() && self.reader.at.charset.is_none() && self.container.is_none()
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
    pub fn for_each_seen(&self, mut visit: impl FnMut(usize)) {
        self.framing.iter().for_each(|framing| framing.for_each_seen(&mut visit));
        self.reader.decoder.iter().for_each(|decoder| decoder.for_each_seen(&mut visit));
    }

    /// A line about each of the job's fields that the input's schema lacks, if it has one.
    pub fn lacking_fields(&self) -> Vec<String> {
        self.framing.as_ref().map_or(Vec::new(), |it| it.shape().lacking(&self.reader.fields))
    }

    /// The next record, or `None` if more input is needed or the input has ended.
    #[inline(always)]
    pub fn next<'a>(&'a mut self, arena: &'a Bump) -> Result<Option<Record<'a>>, Unreadable> {
        if self.reader.decoder.is_none() && (self.framing.is_some() || !self.detect()?) {
            return self.next_binary(arena);
        }
        match self.reader.take_json_line(&self.buffer, arena) {
            Some(record) => Ok(Some(record)),
            None => self.reader.next(&self.buffer, self.flow, arena),
        }
    }

    #[inline]
    fn next_binary<'a>(&'a mut self, arena: &'a Bump) -> Result<Option<Record<'a>>, Unreadable> {
        let (RecordReader { at, start, .. }, Some(framing)) = (&mut self.reader, &mut self.framing)
        else {
            return Ok(None);
        };
        let within = if let Skipping::Binary(within) = at.skipping { within } else { 0 };
        let mut place = Place { offset: at.offset, records: at.lines, within };
        let input = Unread { bytes: &self.buffer[*start..], is_closed: self.flow == Flow::Closed };
        let next = framing.next(input, &mut place, arena);
        *start += (place.offset.saturating_sub(at.offset) as usize).min(input.bytes.len());
        (at.offset, at.lines, at.skipping) =
            (place.offset, place.records, Skipping::Binary(place.within));
        next
    }

    /// Makes the framing of binary input, if enough of it has come.
    fn detect_framing(&mut self) -> Result<(), Unreadable> {
        let RecordReader { format, options, fields, limits, start, at, .. } = &mut self.reader;
        if at.offset == 0
            && self.container.is_none()
            && *format != Format::Protobuf
            && self.buffer.starts_with(avro::MAGIC)
        {
            let input = Unread { bytes: &self.buffer, is_closed: self.flow == Flow::Closed };
            let Some(header) = avro::Header::parse(input)? else { return Ok(()) };
            (*start, at.offset) = (header.length, header.length as u64);
            self.container = Some(Container::Avro(Arc::new(header)));
        }
        self.framing =
            Some(container::framing(self.container.as_ref(), *format, options, fields, *limits)?);
        at.charset = Some(Charset::Unmarked);
        Ok(())
    }

    /// Finds out how the input is written. It says whether that is as text, and enough has come to tell how.
    #[cold]
    fn detect(&mut self) -> Result<bool, Unreadable> {
        let (is_at_start, format) = (self.reader.at.charset.is_none(), self.reader.format);
        if is_at_start && self.container.is_none() {
            let is_telling = match format.is_binary() {
                true => !avro::MAGIC.starts_with(&self.buffer),
                false => {
                    self.buffer.len() >= SIGNATURE_BYTES
                        || (self.buffer.contains(&b'\n') && self.flow == Flow::Paused)
                }
            };
            if self.buffer.is_empty() || !(is_telling || self.flow == Flow::Closed) {
                return Ok(false);
            }
        }
        if self.container.is_some()
            || format.is_binary()
            || (is_at_start && self.buffer.starts_with(avro::MAGIC))
        {
            return self.detect_framing().map(|()| false);
        }
        if is_at_start {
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
