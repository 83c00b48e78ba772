//! The shared side of one state in one partition. Any thread may read it.

use parking_lot::RecursiveRwLock;
use qstate_proto::wire::{self, Content};

use super::cache::{Cache, Cached};
use super::entry::Entry;
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::job::Folding;
use crate::log::Point;
use crate::store::{Reach, ReadError, Snapshot};

/// The hot table and the snapshot change together, so a reader sees one moment of the state.
pub(super) struct Contents {
    pub entries: Cache<Entry>,
    /// The newest checkpoint, for all that is not in the table.
    pub stored: Snapshot,
    /// The last event that is applied.
    pub point: Point,
}

pub struct State {
    pub(super) folding: Folding,
    /// It favours readers: a short read must not queue behind a task that waits for a long one.
    pub(super) contents: RecursiveRwLock<Contents>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadFailure {
    #[error(transparent)]
    Store(#[from] ReadError),
    /// A Rust job's type cannot show the value.
    #[error(transparent)]
    Value(#[from] Fault),
}

impl From<Corrupt> for ReadFailure {
    fn from(corrupt: Corrupt) -> Self {
        Self::Store(corrupt.into())
    }
}

impl State {
    /// The entry for `key`, and the last event of this state that had been applied.
    pub fn get(
        &self,
        key: &str,
        reach: Reach,
    ) -> Result<(Option<wire::Entry>, Point), ReadFailure> {
        let contents = self.contents.read();
        let (point, cache) = (contents.point, &contents.entries);
        let entry = match cache.table.get(key.as_bytes()) {
            None if !cache.is_complete => {
                let (stored, key) =
                    (contents.stored.clone(), cache.keyspace.stored(key.as_bytes()));
                drop(contents);
                stored.get(&key, reach, Entry::decode)?
            }
            hot => {
                let copy = hot.cloned();
                drop(contents);
                copy
            }
        };
        let Some(Entry { updated_at, row: Some(row) }) = entry else { return Ok((None, point)) };
        Ok((Some(wire::Entry { updated_at, content: Content::Value(self.json(&row)?) }), point))
    }

    fn json(&self, row: &[Accumulator]) -> Result<String, ReadFailure> {
        let mut json = Vec::new();
        match (&self.folding, row) {
            (Folding::Aggregates(aggregates), _) => aggregates.write_json(row, &mut json)?,
            (Folding::Rust(fold), [Accumulator::Opaque(value)]) => {
                fold.write_json(value, &mut json)?
            }
            (Folding::Rust(_), _) => return Err(Corrupt.into()),
        }
        Ok(String::from_utf8(json).map_err(|_| Corrupt)?)
    }
}
