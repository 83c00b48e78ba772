//! Splits a Protobuf message into its fields, which needs no schema.

use bumpalo::collections::Vec as ArenaVec;

use crate::expr::Fault;
use crate::format::binary::varint;

/// The parser of groups recurses. They are all but extinct.
const MAX_GROUP_DEPTH: usize = 16;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const BYTES: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED_32: u64 = 5;

/// A value as it is written.
#[derive(Debug, Clone, Copy)]
pub enum Raw<'a> {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    /// Text, a message, a group or a packed list.
    Bytes(&'a [u8]),
}

/// A field's number, with one of its values.
pub type Entry<'a> = (u32, Raw<'a>);

#[cold]
pub fn invalid(problem: &str) -> Fault {
    Fault::new(format!("invalid Protobuf: {problem}"))
}

/// Appends the entries of `message`.
#[inline]
pub fn split<'a>(mut message: &'a [u8], entries: &mut ArenaVec<Entry<'a>>) -> Result<(), Fault> {
    while !message.is_empty() {
        let entry = varint(&mut message).and_then(|tag| entry(tag, &mut message, 0));
        entries.push(entry.ok_or_else(|| invalid("a field is cut off, or has no valid tag"))?);
    }
    Ok(())
}

#[inline(always)]
fn entry<'a>(tag: u64, input: &mut &'a [u8], depth: usize) -> Option<Entry<'a>> {
    let number = u32::try_from(tag >> 3).ok().filter(|number| *number > 0)?;
    let raw = match tag & 7 {
        VARINT => Raw::Varint(varint(input)?),
        FIXED_32 => fixed_32(input)?,
        FIXED_64 => fixed_64(input)?,
        BYTES => {
            let length = usize::try_from(varint(input)?).ok()?;
            Raw::Bytes(input.split_off(..length)?)
        }
        GROUP_START if depth < MAX_GROUP_DEPTH => group(tag >> 3, input, depth)?,
        _ => return None,
    };
    Some((number, raw))
}

pub fn fixed_32<'a>(input: &mut &[u8]) -> Option<Raw<'a>> {
    Some(Raw::Fixed32(u32::from_le_bytes(input.split_off(..4)?.try_into().ok()?)))
}

pub fn fixed_64<'a>(input: &mut &[u8]) -> Option<Raw<'a>> {
    Some(Raw::Fixed64(u64::from_le_bytes(input.split_off(..8)?.try_into().ok()?)))
}

#[inline(never)]
fn group<'a>(number: u64, input: &mut &'a [u8], depth: usize) -> Option<Raw<'a>> {
    let all = *input;
    loop {
        let (length, tag) = (all.len() - input.len(), varint(input)?);
        if tag == number << 3 | GROUP_END {
            return Some(Raw::Bytes(&all[..length]));
        }
        entry(tag, input, depth + 1)?;
    }
}
