//! How the blocks of an Avro container file are compressed.

use std::io::{self, Read};

use crate::text::{self, Invalid};

/// xz's highest preset has a dictionary of 64 MiB.
const MAX_XZ_KIB: u32 = 80 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Codec {
    Null,
    Deflate,
    Snappy,
    Bzip2,
    Xz,
    Zstandard,
}

impl Codec {
    pub fn named(name: &str) -> Result<Self, Invalid> {
        let all = [
            ("null", Self::Null),
            ("deflate", Self::Deflate),
            ("snappy", Self::Snappy),
            ("bzip2", Self::Bzip2),
            ("xz", Self::Xz),
            ("zstandard", Self::Zstandard),
        ];
        let found = all.iter().find(|(it, _)| *it == name).map(|(_, codec)| *codec);
        found.ok_or_else(|| text::unknown("Avro codec", name, &all.map(|(name, _)| name)).into())
    }

    /// Makes `out` what `block` holds, and says whether that is at most `max_bytes`.
    pub fn decompress(self, block: &[u8], max_bytes: usize, out: &mut Vec<u8>) -> io::Result<bool> {
        out.clear();
        let reader: Box<dyn Read> = match self {
            Self::Null => Box::new(block),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(block)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(block)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(block, true, MAX_XZ_KIB)),
            Self::Zstandard => Box::new(zstd::Decoder::with_buffer(block)?),
            Self::Snappy => return snappy(block, max_bytes, out),
        };
        Ok(reader.take(max_bytes as u64 + 1).read_to_end(out)? <= max_bytes)
    }
}

/// The checksum of the records follows them.
fn snappy(block: &[u8], max_bytes: usize, out: &mut Vec<u8>) -> io::Result<bool> {
    let (compressed, checksum) = block.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
    let length = snap::raw::decompress_len(compressed)?;
    if length > max_bytes {
        return Ok(false);
    }
    out.resize(length, 0);
    snap::raw::Decoder::new().decompress(compressed, out)?;
    if crc32fast::hash(out) != u32::from_be_bytes(*checksum) {
        return Err(io::Error::other("its checksum is wrong"));
    }
    Ok(true)
}
