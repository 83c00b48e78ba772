//! Gzip and zstd, known by their first bytes and not by any name.

use std::io::{self, BufRead, BufReader};

use flate2::bufread::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// How much is read, or decompressed, at once.
pub const BLOCK_BYTES: usize = 128 << 10;

pub fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || is_zstd(start)
}

/// Parallel compressors start with a frame that is to be skipped.
fn is_zstd(start: &[u8]) -> bool {
    start.starts_with(ZSTD) || matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// The bytes of `input`, decompressed if they are compressed.
pub fn decompressed<'i>(
    mut input: impl BufRead + Send + 'i,
) -> io::Result<Box<dyn BufRead + Send + 'i>> {
    let start = input.fill_buf()?;
    Ok(if start.starts_with(GZIP) {
        Box::new(BufReader::with_capacity(BLOCK_BYTES, MultiGzDecoder::new(input)))
    } else if is_zstd(start) {
        Box::new(BufReader::with_capacity(BLOCK_BYTES, zstd::Decoder::with_buffer(input)?))
    } else {
        Box::new(input)
    })
}
