//! Reads a Parquet file's metadata, which is at its end.
//!
//! The crate recurses through a schema with no bound, and reserves room for any number of children. So the
//! schema is looked at first, in Thrift's compact encoding.

use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};

use crate::format::binary::{unzigzag, varint};
use crate::format::{Limits, RandomAccess};
use crate::units::Size;

/// The footer's length, and then the letters that the file starts with.
const TAIL_BYTES: u64 = 8;
/// A list or a map is two levels of a schema. Past this, the crate's recursion would risk the stack.
const MAX_SCHEMA_DEPTH: usize = 100;
const MAX_THRIFT_DEPTH: usize = 16;
/// Decoded metadata takes several times its bytes.
const EXPANSION: usize = 4;

const SCHEMA_FIELD: i64 = 2;
const CHILDREN_FIELD: i64 = 5;

pub fn read(file: &dyn RandomAccess, limits: Limits) -> Result<ParquetMetaData, ParquetError> {
    let refuse = |why: &str| ParquetError::General(why.to_owned());
    let cut_off = || refuse("there is none, so the file is cut off or still being written");
    let end = file.length().checked_sub(TAIL_BYTES).ok_or_else(cut_off)?;
    let length = match file.read_at(end, TAIL_BYTES as usize)?.split_first_chunk() {
        Some((length, b"PAR1")) => u32::from_le_bytes(*length) as usize,
        _ => return Err(cut_off()),
    };
    let start =
        end.checked_sub(length as u64).ok_or_else(|| refuse("it is longer than the file"))?;
    if length > limits.max_block_bytes / EXPANSION {
        return Err(refuse(&format!(
            "it has {}, which is too much for --memory",
            Size::of(length)
        )));
    }
    let footer = file.read_at(start, length)?;
    check_schema(&mut &footer[..])
        .ok_or_else(|| refuse("it is damaged, or its columns are nested too deep"))?;
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
}

/// The schema is a list of nodes, each before its children.
pub fn check_schema(input: &mut &[u8]) -> Option<()> {
    fields(input, |id, kind, input| {
        if id != SCHEMA_FIELD {
            return skip(kind, input, 0);
        }
        let ((count, _), mut open) = (list(input)?, Vec::new());
        for _ in 0..count {
            let mut children = 0;
            fields(input, |id, kind, input| match id {
                CHILDREN_FIELD => varint(input).map(|it| children = unzigzag(it) as u64),
                _ => skip(kind, input, 0),
            })?;
            while open.pop_if(|left| *left == 0).is_some() {}
            open.last_mut().into_iter().for_each(|left| *left -= 1);
            open.push(children);
            (children < count && open.len() <= MAX_SCHEMA_DEPTH).then_some(())?;
        }
        Some(())
    })
}

/// Passes a struct. `take` must pass each field's value, given its id and kind.
fn fields(
    input: &mut &[u8],
    mut take: impl FnMut(i64, u8, &mut &[u8]) -> Option<()>,
) -> Option<()> {
    let mut id = 0i16;
    loop {
        let head = *input.split_off_first()?;
        id = match head >> 4 {
            _ if head & 0xf == 0 => return Some(()),
            0 => unzigzag(varint(input)?) as i16,
            step => id.checked_add(step.into())?,
        };
        take(id.into(), head & 0xf, input)?;
    }
}

/// How many items a list has, and of which kind.
fn list(input: &mut &[u8]) -> Option<(u64, u8)> {
    let head = *input.split_off_first()?;
    let count = if head >> 4 == 0xf { varint(input)? } else { (head >> 4).into() };
    (count <= input.len() as u64).then_some((count, head & 0xf))
}

fn skip(kind: u8, input: &mut &[u8], depth: usize) -> Option<()> {
    let bytes = match kind {
        _ if depth > MAX_THRIFT_DEPTH => return None,
        // A truth value is in its field's head.
        1 | 2 => 0,
        3 => 1,
        4..=6 => varint(input).map(|_| 0)?,
        7 => 8,
        8 => varint(input)?.try_into().ok()?,
        9 | 10 => {
            // In a list it is a byte.
            let (count, kind) = list(input)?;
            return (0..count).try_for_each(|_| skip(kind.max(3), input, depth + 1));
        }
        12 => return fields(input, |_, kind, input| skip(kind, input, depth + 1)),
        _ => return None,
    };
    input.split_off(..bytes).map(drop)
}

/// The length of a page once it is decompressed, which is the second field of its header.
pub fn page_length(mut header: &[u8]) -> Option<usize> {
    let mut length = None;
    fields(&mut header, |id, kind, input| match id {
        2 => {
            length = unzigzag(varint(input)?).try_into().ok();
            None
        }
        _ => skip(kind, input, 0),
    });
    length
}
