//! The shared side of one state in one partition. Any thread may read it.

use std::ops::ControlFlow;

use parking_lot::RecursiveRwLock;
use qstate_proto::wire::{self, Content};

use super::cache::{Cache, Cached};
use super::elements::{Elements, Gathered};
use super::entry::Entry;
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::expr::Fault;
use crate::job::Folding;
use crate::log::Point;
use crate::store::{Reach, ReadError, Snapshot, keys};

/// The hot table and the snapshot change together, so a reader sees one moment of the state.
pub(super) struct Contents {
    pub entries: Cache<Entry>,
    pub elements: Elements,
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
        let Some(hot) = cache.table.get(key.as_bytes()) else {
            if cache.is_complete {
                return Ok((None, point));
            }
            // An entry is evicted only when clean, so the store has all of it, its elements too.
            let (stored, stored_key) =
                (contents.stored.clone(), cache.keyspace.stored(key.as_bytes()));
            let elements = contents.elements.cache.keyspace;
            drop(contents);
            let entry = stored.get(&stored_key, reach, Entry::decode)?.unwrap_or_default();
            let gathered =
                self.gather(&entry, |id, _| Gathered::stored(elements, key.as_bytes(), id, reach))?;
            return Ok((self.show(entry, gathered.map(|it| (it, stored)))?, point));
        };
        let entry = hot.clone();
        let gathered = self
            .gather(&entry, |id, hint| contents.elements.gather(key.as_bytes(), id, hint, reach))?;
        let gathered = gathered.map(|it| (it, contents.stored.clone()));
        drop(contents);
        Ok((self.show(entry, gathered)?, point))
    }

    /// The collections whose elements the value shows, with their columns, if there are any.
    fn gather(
        &self,
        entry: &Entry,
        gather: impl Fn(u64, u32) -> Result<Gathered, ReadError>,
    ) -> Result<Option<Vec<(usize, Gathered)>>, ReadError> {
        let (Folding::Aggregates(aggregates), Some(row)) = (&self.folding, &entry.row) else {
            return Ok(None);
        };
        let shown = row.iter().enumerate().filter_map(|(column, accumulator)| match *accumulator {
            Accumulator::Collection { id, hint, .. } if aggregates.shows_elements(column) => {
                Some(gather(id, hint).map(|it| (column, it)))
            }
            _ => None,
        });
        Ok(Some(shown.collect::<Result<Vec<_>, _>>()?).filter(|all| !all.is_empty()))
    }

    fn show(
        &self,
        entry: Entry,
        gathered: Option<(Vec<(usize, Gathered)>, Snapshot)>,
    ) -> Result<Option<wire::Entry>, ReadFailure> {
        let Entry { updated_at, row: Some(mut row) } = entry else { return Ok(None) };
        if let Some((gathered, stored)) = gathered {
            for (column, collection) in gathered {
                row[column] = collection.complete(&stored)?;
            }
        }
        Ok(Some(wire::Entry { updated_at, content: Content::Value(self.json(&row)?) }))
    }

    /// Shows `visit` each key that is in the newest checkpoint, in order, until it returns false.
    pub fn for_each_stored_key(
        &self,
        mut visit: impl FnMut(&str) -> bool,
    ) -> Result<(), ReadError> {
        let contents = self.contents.read();
        let (stored, keyspace, mut key) =
            (contents.stored.clone(), contents.entries.keyspace, Vec::new());
        drop(contents);
        let scanned = stored.scan(
            keyspace.prefix()..&keys::after_prefix(keyspace.prefix()),
            |stored_key, _| {
                let is_entry = keyspace.read(stored_key, &mut key).ok_or(Corrupt)?.is_empty();
                let goes_on = !is_entry || visit(str::from_utf8(&key).map_err(|_| Corrupt)?);
                Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            },
        );
        scanned.map(drop)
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
