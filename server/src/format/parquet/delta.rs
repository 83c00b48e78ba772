//! Checks the pages whose strings have their lengths in delta encoding.
//!
//! The crate reserves room for as many lengths as such a run states, before it reads any.
//!
//! ```text
//! run      values in a block; miniblocks in a block; how many values; the first value; blocks
//! block    the least delta; each miniblock's width in bits; the miniblocks that have values
//! ```

use parquet::basic::Encoding;
use parquet::column::page::Page;

use crate::format::binary::varint;

/// How many lengths the crate will hold for a data page whose column has so many kinds of `levels`. `None` if
/// the page is damaged.
pub fn lengths_in(page: &Page, levels: usize) -> Option<usize> {
    let runs = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        // Of the prefixes, and of the rest.
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Some(0),
    };
    let mut input = values_of(page, levels)?;
    (0..runs).map(|_| pass_run(&mut input, page.num_values().into())).sum()
}

/// What follows the levels.
fn values_of(page: &Page, levels: usize) -> Option<&[u8]> {
    match page {
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            buf.get(*def_levels_byte_len as usize + *rep_levels_byte_len as usize..)
        }
        Page::DataPage { buf, def_level_encoding, rep_level_encoding, .. } => {
            // A column that has repetition levels has both kinds.
            let mut encodings = [def_level_encoding, rep_level_encoding].into_iter().take(levels);
            encodings.try_fold(&buf[..], |input, encoding| {
                let (length, rest) = input.split_first_chunk()?;
                rest.get(u32::from_le_bytes(*length) as usize..)
                    .filter(|_| *encoding == Encoding::RLE)
            })
        }
        Page::DictionaryPage { .. } => None,
    }
}

/// Returns how many values the run has.
fn pass_run(input: &mut &[u8], max_values: u64) -> Option<usize> {
    let (in_block, miniblocks, count) = (varint(input)?, varint(input)?, varint(input)?);
    let in_miniblock = in_block.checked_div(miniblocks).filter(|it| *it > 0)?;
    (count <= max_values && miniblocks <= u16::MAX.into()).then_some(())?;
    varint(input)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        varint(input)?;
        for width in input.split_off(..miniblocks as usize)? {
            if left > 0 {
                let bytes = in_miniblock.checked_mul((*width).into())? / 8;
                // A writer may leave the padding out of a page's last miniblock.
                *input = input.get(bytes.try_into().ok()?..).unwrap_or_default();
                left = left.saturating_sub(in_miniblock);
            }
        }
    }
    Some(count as usize)
}
