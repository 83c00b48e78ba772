//! Writes the slices of a cut as a savepoint.

use qstate_proto::{ApiError, ErrorCode};

use super::manifest::{self, Manifest, Piece};
use super::{Location, Origin};
use crate::binary::Put;
use crate::error::{conflict, internal, too_large};
use crate::store::keys;
use crate::task::{Ledger, Slice};
use crate::time;

/// Whether an earlier attempt at `request` has made the savepoint. Any other there is a `conflict`.
pub fn is_taken(location: &Location, request: Option<u128>) -> Result<bool, ApiError> {
    let Some(bytes) = location.get(manifest::NAME, manifest::MAX_BYTES)? else { return Ok(false) };
    match Manifest::decode(&bytes, location) {
        Ok(found) if request.is_some() && found.request == request => Ok(true),
        _ => Err(conflict(format!(
            "{location} already holds a savepoint, which is never overwritten"
        ))),
    }
}

/// Returns once the savepoint is whole and durable. `slices` are by partition.
pub fn write(
    location: &Location,
    job: Origin,
    request: Option<u128>,
    slices: &[Slice],
) -> Result<(), ApiError> {
    let (taken_at, attempt) = (time::timestamp(time::now()).to_string(), fastrand::u64(..));
    let manifest = Manifest { job, taken_at, request, attempt, partitions: Vec::new() };
    let mut upload = Upload { location, manifest, plain: Vec::new() };
    let encoded = upload.write_pieces(slices).and_then(|()| upload.manifest.encode());
    upload.publish(encoded.inspect_err(|_| upload.discard())?)
}

struct Upload<'p> {
    location: &'p Location,
    /// It lists the pieces so far.
    manifest: Manifest,
    /// The next piece, uncompressed.
    plain: Vec<u8>,
}

impl Upload<'_> {
    fn write_pieces(&mut self, slices: &[Slice]) -> Result<(), ApiError> {
        self.plain.put_bytes(keys::LEDGER);
        self.plain.put_bytes(&Ledger::merged(slices.iter().map(|slice| &slice.ledger)).encode());
        for (partition, slice) in slices.iter().enumerate() {
            self.manifest.partitions.push(Vec::new());
            slice.store.for_each(|key, value| {
                if key != keys::LEDGER {
                    self.plain.put_bytes(key);
                    self.plain.put_bytes(value);
                }
                let is_full = self.plain.len() >= Piece::TARGET_BYTES;
                if is_full { self.end_piece(partition) } else { Ok(()) }
            })?;
            if !self.plain.is_empty() {
                self.end_piece(partition)?;
            }
        }
        Ok(())
    }

    fn end_piece(&mut self, partition: usize) -> Result<(), ApiError> {
        if zstd::zstd_safe::compress_bound(self.plain.len()) as u64 > Piece::MAX_BYTES {
            return Err(too_large("one of the job's values is too large for a savepoint"));
        }
        let packed = zstd::bulk::compress(&self.plain, 1).map_err(internal)?;
        let piece = Piece {
            bytes: packed.len() as u64,
            checksum: crc32fast::hash(&packed),
            plain_bytes: self.plain.len() as u64,
        };
        let pieces = &mut self.manifest.partitions[partition];
        self.location.put(&Piece::name(self.manifest.attempt, partition, pieces.len()), packed)?;
        pieces.push(piece);
        self.plain.clear();
        Ok(())
    }

    fn publish(&self, manifest: Vec<u8>) -> Result<(), ApiError> {
        let Err(error) = self.location.create(manifest::NAME, manifest.clone()) else {
            return Ok(());
        };
        // An answer can be lost and a request can land late, so the pieces stay unless another
        // attempt has certainly won.
        match self.location.get(manifest::NAME, manifest::MAX_BYTES) {
            // The store's own retry met the first try's work.
            Ok(Some(found)) if found == manifest && error.code == ErrorCode::Conflict => Ok(()),
            Ok(Some(found)) if found != manifest => {
                self.discard();
                is_taken(self.location, self.manifest.request)?.then_some(()).ok_or(error)
            }
            _ => Err(error),
        }
    }

    /// Removes this attempt's pieces, as far as the location lets it.
    fn discard(&self) {
        let Manifest { attempt, partitions, .. } = &self.manifest;
        let _ = partitions.iter().enumerate().try_for_each(|(partition, pieces)| {
            (0..pieces.len()).try_for_each(|number| {
                self.location.delete(&Piece::name(*attempt, partition, number))
            })
        });
    }
}
