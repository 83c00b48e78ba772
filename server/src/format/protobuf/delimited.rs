//! A stream of Protobuf messages, each after its length as a varint.

use bumpalo::Bump;

use super::decoder::Decoder;
use crate::format::binary::{self, Framing, MAX_VARINT_BYTES, Next, Place, Shape, Unread};
use crate::format::{Decode, Format, Limits, Original, Record, Unreadable};

/// No writer makes a longer message, so this is no length.
const MAX_LENGTH: u64 = i32::MAX as u64;

/// A place is `within` a message that has been rejected for its length, by the bytes that are left of it.
pub struct Delimited(pub Decoder, pub Limits);

#[cold]
fn unframed(number: u64, at: &Place, problem: &str) -> Unreadable {
    Unreadable(format!(
        "Protobuf message {number} {problem} at byte {}; each message must follow its length, as a varint",
        at.offset
    ))
}

impl Framing for Delimited {
    fn next<'a>(&'a mut self, input: Unread<'a>, at: &mut Place, arena: &'a Bump) -> Next<'a> {
        let (Self(decoder, limits), skipped) = (self, at.within.min(input.bytes.len() as u64));
        (at.offset, at.within) = (at.offset + skipped, at.within - skipped);
        let all = &input.bytes[skipped as usize..];
        let (mut rest, line) = (all, at.records + 1);
        let (bytes, slots) = match binary::varint(&mut rest) {
            Some(length)
                if length <= limits.max_record_bytes as u64
                    && let Some(bytes) = rest.split_off(..length as usize) =>
            {
                (bytes, decoder.decode(bytes, arena).map(|(_, slots)| Some(slots)))
            }
            Some(length @ ..=MAX_LENGTH) if length > limits.max_record_bytes as u64 => {
                at.within = length;
                (&rest[..0], Err(limits.too_long()))
            }
            Some(length) if length > MAX_LENGTH => {
                return Err(unframed(line, at, "has no valid length"));
            }
            None if all.len() >= MAX_VARINT_BYTES => {
                return Err(unframed(line, at, "has no valid length"));
            }
            _ if input.is_closed && at.within > 0 => {
                return Err(unframed(at.records, at, "is cut off"));
            }
            _ if input.is_closed && !all.is_empty() => {
                return Err(unframed(line, at, "is cut off"));
            }
            _ => return Ok(None),
        };
        (at.offset, at.records) = (at.offset + (all.len() - rest.len()) as u64, line);
        let original =
            Original::Binary(bytes, (!bytes.is_empty()).then_some(&*decoder as &dyn Decode));
        Ok(Some(Record { line, original, format: Format::Protobuf, slots }))
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.0.for_each_seen(visit);
    }

    fn shape(&self) -> &dyn Shape {
        &self.0.root
    }
}
