//! Finds the records in a stream of Avro.
//!
//! ```text
//! file     "Obj", 1; a map with the schema and the codec; a marker of 16 random bytes; blocks
//! block    how many records; how many bytes; the records, compressed; the marker
//! ```

use std::fmt::Display;
use std::sync::Arc;

use bumpalo::Bump;

use super::codec::Codec;
use super::decoder::{Decoder, Unframed};
use super::schema::Schema;
use crate::expr::Fields;
use crate::format::binary::{self, Framing, MAX_VARINT_BYTES, Next, Place, Shape, Unread};
use crate::format::{Decode, Decoded, Format, Limits, Original, Record, RecordKind, Unreadable};
use crate::units::Size;

pub const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;
const MAX_HEADER_BYTES: usize = 4 << 20;

pub struct Header {
    schema: Arc<Schema>,
    codec: Codec,
    marker: [u8; MARKER_BYTES],
    pub length: usize,
}

fn long(input: &mut &[u8]) -> Option<i64> {
    binary::varint(input).map(binary::unzigzag)
}

impl Header {
    /// `None` if the rest of it has yet to come.
    pub fn parse(start: Unread) -> Result<Option<Self>, Unreadable> {
        let mut input = &start.bytes[MAGIC.len()..start.bytes.len().min(MAX_HEADER_BYTES)];
        let (available, mut schema, mut codec) = (input.len(), &b""[..], &b"null"[..]);
        let marker = members(&mut input, |name, value| match name {
            b"avro.schema" => schema = value,
            b"avro.codec" => codec = value,
            _ => {}
        });
        let Some(marker) = marker.and_then(|()| input.first_chunk()) else {
            if start.is_closed || start.bytes.len() >= MAX_HEADER_BYTES {
                let limit = Size::of(MAX_HEADER_BYTES);
                return Err(Unreadable(format!(
                    "its Avro header is cut off, damaged or longer than {limit}"
                )));
            }
            return Ok(None);
        };
        let schema = Schema::parse(&String::from_utf8_lossy(schema), [].into_iter());
        Ok(Some(Self {
            schema: Arc::new(
                schema.map_err(|why| Unreadable(format!("its Avro schema is invalid: {why}")))?,
            ),
            codec: Codec::named(&String::from_utf8_lossy(codec))
                .map_err(|why| Unreadable(why.0))?,
            marker: *marker,
            length: MAGIC.len() + available - input.len() + MARKER_BYTES,
        }))
    }
}

/// Passes a map of bytes.
fn members<'a>(input: &mut &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
    let bytes = |input: &mut &'a [u8]| {
        let length = usize::try_from(long(input)?).ok()?;
        input.split_off(..length)
    };
    loop {
        let count = long(input)?;
        match count {
            0 => return Some(()),
            ..0 => _ = long(input)?,
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            visit(bytes(input)?, bytes(input)?);
        }
    }
}

fn record<'a>(
    bytes: &'a [u8],
    decoded: Decoded<'a>,
    decoder: &'a Decoder,
    at: &mut Place,
) -> Next<'a> {
    at.records += 1;
    Ok(Some(Record {
        line: at.records,
        original: Original::Binary(bytes, Some(decoder)),
        format: Format::Avro,
        slots: decoded.map(|(kind, slots)| (kind == RecordKind::Event).then_some(slots)),
    }))
}

/// The records of a container file. A place is at the start of a block, and so many records within it.
pub struct Blocks {
    header: Arc<Header>,
    decoder: Decoder,
    limits: Limits,
    /// The records of the block that is open, and where the next one starts.
    records: Vec<u8>,
    start: usize,
    /// How many of them are left, and how long the block is in the file.
    left: u64,
    block_bytes: usize,
}

#[cold]
fn damaged(at: &Place, problem: impl Display) -> Unreadable {
    Unreadable(format!(
        "the Avro block at byte {}, after record {}, {problem}",
        at.offset, at.records
    ))
}

impl Blocks {
    pub fn new(header: Arc<Header>, fields: &Fields, limits: Limits) -> Self {
        let decoder = Decoder::new(header.schema.clone(), fields, limits);
        Self { header, decoder, limits, records: Vec::new(), start: 0, left: 0, block_bytes: 0 }
    }

    /// Opens the block that `input` starts with, and says whether all of it has come.
    fn open(&mut self, input: Unread, at: &Place) -> Result<bool, Unreadable> {
        let max_bytes = self.limits.max_block_bytes;
        let too_large = || {
            damaged(
                at,
                format_args!(
                    "is damaged, or larger than {} (a quarter of --memory)",
                    Size::of(max_bytes)
                ),
            )
        };
        let unfinished = || match input.is_closed && !input.bytes.is_empty() {
            true => Err(damaged(at, "is cut off")),
            false => Ok(false),
        };
        let mut rest = input.bytes;
        let (count, length) = match long(&mut rest).zip(long(&mut rest)) {
            Some((count @ 0.., length @ 0..)) => (count as u64, length as usize),
            None if input.bytes.len() < 2 * MAX_VARINT_BYTES => return unfinished(),
            _ => return Err(damaged(at, "has no valid length")),
        };
        if length > max_bytes {
            return Err(too_large());
        }
        let (Some(block), Some(marker)) =
            (rest.split_off(..length), rest.split_off(..MARKER_BYTES))
        else {
            return unfinished();
        };
        if marker != self.header.marker {
            return Err(damaged(at, "does not end with the file's marker"));
        }
        let fits = self.header.codec.decompress(block, max_bytes, &mut self.records);
        if !fits.map_err(|error| damaged(at, format_args!("cannot be decompressed: {error}")))? {
            return Err(too_large());
        }
        if count > self.records.len() as u64 || at.within > count {
            return Err(damaged(at, "has a wrong number of records"));
        }
        (self.start, self.left, self.block_bytes) =
            (0, count - at.within, input.bytes.len() - rest.len());
        let mut arena = Bump::new();
        for _ in 0..at.within {
            arena.reset();
            let taken = self.decoder.first_of(&self.records[self.start..], &arena);
            self.start += taken.map_err(|why| unframed(at, why))?.0;
        }
        Ok(true)
    }
}

fn unframed(at: &Place, why: Unframed) -> Unreadable {
    match why {
        Unframed::Unfinished => damaged(at, "ends in the middle of a record"),
        Unframed::Broken(fault) => {
            damaged(at, format_args!("has a record whose end cannot be found: {fault}"))
        }
    }
}

impl Framing for Blocks {
    fn next<'a>(&'a mut self, mut input: Unread<'a>, at: &mut Place, arena: &'a Bump) -> Next<'a> {
        while self.left == 0 {
            if self.block_bytes > 0 {
                if self.start < self.records.len() {
                    return Err(damaged(at, "has more than its records"));
                }
                input.bytes = &input.bytes[self.block_bytes..];
                (at.offset, at.within) =
                    (at.offset + std::mem::take(&mut self.block_bytes) as u64, 0);
            }
            if !self.open(input, at)? {
                return Ok(None);
            }
        }
        let rest = &self.records[self.start..];
        let (length, decoded) =
            self.decoder.first_of(rest, arena).map_err(|why| unframed(at, why))?;
        (self.start, self.left, at.within) = (self.start + length, self.left - 1, at.within + 1);
        record(&rest[..length], decoded, &self.decoder, at)
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.decoder.for_each_seen(visit);
    }

    fn shape(&self) -> &dyn Shape {
        &*self.decoder.schema
    }
}

/// Records with nothing around them, such as the body of a post. Only their schema tells where each ends.
pub struct Bare(pub Decoder, pub Limits);

impl Framing for Bare {
    fn next<'a>(&'a mut self, input: Unread<'a>, at: &mut Place, arena: &'a Bump) -> Next<'a> {
        let Self(decoder, limits) = &*self;
        let rest = &input.bytes[..input.bytes.len().min(limits.max_record_bytes)];
        let problem = match decoder.first_of(rest, arena) {
            _ if rest.is_empty() => return Ok(None),
            Ok((length @ 1.., decoded)) => {
                at.offset += length as u64;
                return record(&rest[..length], decoded, decoder, at);
            }
            Ok(_) => "its schema has no bytes".to_owned(),
            Err(Unframed::Unfinished) if rest.len() == limits.max_record_bytes => {
                limits.too_long().to_string()
            }
            Err(Unframed::Unfinished) if input.is_closed => {
                "it is cut off, or has another schema".to_owned()
            }
            Err(Unframed::Unfinished) => return Ok(None),
            Err(Unframed::Broken(fault)) => fault.to_string(),
        };
        Err(Unreadable(format!(
            "Avro record {}, at byte {}, has no end: {problem}",
            at.records + 1,
            at.offset
        )))
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.0.for_each_seen(visit);
    }

    fn shape(&self) -> &dyn Shape {
        &*self.0.schema
    }
}
