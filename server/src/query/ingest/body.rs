//! The body of a post, whatever protocol it came by.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use qstate_proto::ApiError;

use crate::error::{bad_request, too_large};
use crate::format::Format;
use crate::source::compression;
use crate::units::Size;

/// The records of a post, which may be compressed.
pub enum Body {
    /// With `max_bytes`, it is refused whole if it does not decompress, or comes to more.
    Whole { bytes: Bytes, max_bytes: Option<usize> },
    /// It may be of any length, and is read on a thread that may block.
    Stream { bytes: Box<dyn BufRead + Send>, waiting_chunks: Arc<AtomicUsize> },
}

impl Body {
    /// For a stream: tells whether it can be read with no wait.
    pub(in crate::query) fn readiness(&self) -> Option<Box<dyn Fn() -> bool + Send>> {
        let Self::Stream { waiting_chunks, .. } = self else { return None };
        let waiting_chunks = waiting_chunks.clone();
        Some(Box::new(move || waiting_chunks.load(Relaxed) > 0))
    }

    pub(in crate::query) fn into_stream(self) -> Result<Box<dyn BufRead + Send>, ApiError> {
        let (bytes, max_bytes) = match self {
            Self::Whole { bytes, max_bytes: Some(max_bytes) } => (bytes, max_bytes as u64),
            Self::Whole { bytes, max_bytes: None } => return Ok(Box::new(io::Cursor::new(bytes))),
            Self::Stream { bytes, .. } => return Ok(bytes),
        };
        // Decompressing twice costs less than holding the result, which may be a thousand times larger.
        if compression::is_compressed(&bytes) {
            let length = compression::decompressed(&*bytes)
                .and_then(|all| io::copy(&mut all.take(max_bytes + 1), &mut io::sink()))
                .map_err(|error| bad_request(format!("cannot decompress the body: {error}")))?;
            if length > max_bytes {
                let limit = Size(max_bytes);
                let message = format!("the body decompresses to more than {limit} (--max-request)");
                return Err(too_large(message));
            }
        }
        Ok(Box::new(io::Cursor::new(bytes)))
    }
}

/// What tells a retry of a request from any other. A body that is sent again as another format
/// has other records, and so is no retry.
pub fn request_hash(idempotency_key: &[u8], format: Option<Format>, body: &[u8]) -> u128 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    hasher.update(&(idempotency_key.len() as u64).to_le_bytes());
    hasher.update(idempotency_key);
    hasher.update(&[format.map_or(u8::MAX, |format| format as u8)]);
    hasher.update(body);
    hasher.digest128()
}
