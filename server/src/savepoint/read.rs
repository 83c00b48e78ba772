//! Reads a savepoint, and checks each file as it comes.

use std::path::Path;

use qstate_proto::ApiError;

use super::manifest::{self, Manifest, Piece};
use super::{Location, Origin};
use crate::binary::{Corrupt, Reader};
use crate::error::bad_request;
use crate::store::keys;
use crate::task::Ledger;

pub struct Savepoint<'p> {
    pub(super) location: &'p Location,
    pub(super) manifest: Manifest,
    /// Of the whole job.
    pub ledger: Ledger,
}

/// A piece that has passed its checks.
pub(super) struct Unpacked {
    pub name: String,
    pub plain: Vec<u8>,
}

impl<'p> Savepoint<'p> {
    /// Reads the manifest and the ledger.
    pub fn open(location: &'p Location) -> Result<Self, ApiError> {
        let bytes = location.get(manifest::NAME, manifest::MAX_BYTES)?.ok_or_else(|| {
            let problem = "is missing: there is no savepoint, or it was never finished";
            bad_request(format!("{} {problem}", location.url_of(manifest::NAME)))
        })?;
        let manifest = Manifest::decode(&bytes, location)?;
        let mut savepoint = Self { location, manifest, ledger: Ledger::default() };
        let first = savepoint.pieces(0).next();
        let first =
            first.ok_or_else(|| location.damaged(manifest::NAME, "it lists no ledger"))??;
        let Some(Ok((keys::LEDGER, ledger))) = first.pairs().next() else {
            return Err(location.damaged(&first.name, "it has no ledger"));
        };
        savepoint.ledger = Ledger::decode(ledger, Path::new(&location.url_of(&first.name)))
            .map_err(bad_request)?;
        Ok(savepoint)
    }

    pub fn job(&self) -> &Origin {
        &self.manifest.job
    }

    /// Fetches one at a time.
    pub(super) fn pieces(
        &self,
        partition: usize,
    ) -> impl Iterator<Item = Result<Unpacked, ApiError>> {
        let pieces = self.manifest.partitions.get(partition).into_iter().flatten();
        pieces.enumerate().map(move |(number, piece)| {
            self.unpack(Piece::name(self.manifest.attempt, partition, number), piece)
        })
    }

    fn unpack(&self, name: String, piece: &Piece) -> Result<Unpacked, ApiError> {
        let location = self.location;
        if piece.bytes.max(piece.plain_bytes) > Piece::MAX_BYTES {
            return Err(location.damaged(manifest::NAME, format!("it makes {name} too large")));
        }
        let packed = location.get(&name, piece.bytes)?;
        let packed =
            packed.ok_or_else(|| bad_request(format!("{} is missing", location.url_of(&name))))?;
        if packed.len() as u64 != piece.bytes {
            let problem = format!("it has only {} of its {} bytes", packed.len(), piece.bytes);
            return Err(location.damaged(&name, problem));
        }
        if crc32fast::hash(&packed) != piece.checksum {
            return Err(location.damaged(&name, "it fails its checksum"));
        }
        let plain = zstd::bulk::decompress(&packed, piece.plain_bytes as usize);
        Ok(Unpacked { plain: plain.map_err(|error| location.damaged(&name, error))?, name })
    }
}

impl Unpacked {
    /// Its stored keys and their values.
    pub fn pairs(&self) -> impl Iterator<Item = Result<(&[u8], &[u8]), Corrupt>> {
        let mut reader = Reader::new(&self.plain);
        std::iter::from_fn(move || {
            (!reader.is_empty()).then(|| Ok((reader.bytes()?, reader.bytes()?)))
        })
    }
}
