//! What a savepoint is of, and the pieces that it is made of.

use qstate_proto::{ApiError, JobId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Location;
use crate::disk::DiskError;
use crate::error::{bad_request, internal};
use crate::job::Definition;
use crate::time::Millis;

const VERSION: u32 = 1;
pub const NAME: &str = "manifest.json";
/// Enough for the pieces of several terabytes.
pub const MAX_BYTES: u64 = 128 << 20;

/// The job that a savepoint was taken of.
#[derive(Debug, Serialize, Deserialize)]
pub struct Origin {
    pub id: JobId,
    pub name: String,
    pub created_at: Millis,
    pub definition: Definition,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub job: Origin,
    pub taken_at: String,
    /// The hash of the request's idempotency key, if it had one.
    pub request: Option<u128>,
    pub attempt: u64,
    pub partitions: Vec<Vec<Piece>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    pub bytes: u64,
    /// The CRC-32 of those bytes.
    pub checksum: u32,
    pub plain_bytes: u64,
}

impl Piece {
    /// A piece ends with the value that takes it past this size, uncompressed.
    pub const TARGET_BYTES: usize = 4 << 20;
    /// Only one huge value can come near this.
    pub const MAX_BYTES: u64 = 1 << 30;

    pub fn name(attempt: u64, partition: usize, number: usize) -> String {
        format!("{attempt:016x}-{partition:03}-{number:05}.zst")
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u32,
    checksum: u32,
    #[serde(borrow)]
    savepoint: &'a RawValue,
}

impl Manifest {
    pub fn encode(&self) -> Result<Vec<u8>, ApiError> {
        let encoded = serde_json::value::to_raw_value(self).and_then(|savepoint| {
            let checksum = crc32fast::hash(savepoint.get().as_bytes());
            serde_json::to_vec(&Envelope { version: VERSION, checksum, savepoint: &savepoint })
        });
        encoded.map_err(internal)
    }

    /// `location` is for errors to name.
    pub fn decode(bytes: &[u8], location: &Location) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        // The parser's own message can quote the file, and that can hold a password.
        let damaged = |error: serde_json::Error| {
            let (line, column) = (error.line(), error.column());
            location.damaged(NAME, format!("it cannot be read past line {line}, column {column}"))
        };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version > VERSION {
            let newer = DiskError::Newer { path: location.url_of(NAME).into(), found: version };
            return Err(bad_request(newer));
        }
        let Envelope { checksum, savepoint, .. } =
            serde_json::from_slice(bytes).map_err(damaged)?;
        if version != VERSION || checksum != crc32fast::hash(savepoint.get().as_bytes()) {
            return Err(location.damaged(NAME, "it fails its checksum"));
        }
        serde_json::from_str(savepoint.get()).map_err(damaged)
    }
}
