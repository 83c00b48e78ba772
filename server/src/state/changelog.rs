//! Finds how a state's rows change, for the stages that come from it.
//!
//! A row is noted before it is first changed. A flush reads each again, and queues those that differ. So a key
//! that many events of a frame change makes one change. Every replica must queue the same bytes, so when it
//! flushes depends only on the log, and what it has noted is in a checkpoint.

use std::sync::Arc;

use indexmap::IndexMap;

use super::change::{Change, StateRow};
use super::outbox::Outbox;
use crate::binary::{Put, Reader};
use crate::disk::DiskError;
use crate::job::StateId;
use crate::store::{Reach, ReadError, Snapshot, Writer, keys};

/// Past this, it flushes before it notes another row.
const MAX_NOTED_BYTES: usize = 1 << 20;
const ROW_BYTES: usize = 128;

/// A key, and a window by its number or a session by its start.
type RowId = (Box<str>, Option<i64>);

#[derive(Hash)]
struct BorrowedId<'k>(&'k str, Option<i64>);

impl indexmap::Equivalent<RowId> for BorrowedId<'_> {
    fn equivalent(&self, (key, window): &RowId) -> bool {
        (self.0, self.1) == (&**key, *window)
    }
}

pub struct Changelog {
    state: StateId,
    /// Of the edges that are from this state.
    queues: Vec<Arc<Outbox>>,
    noted: IndexMap<RowId, Option<StateRow<String>>, foldhash::fast::RandomState>,
    noted_bytes: usize,
}

impl Changelog {
    pub fn open(
        state: StateId,
        queues: Vec<Arc<Outbox>>,
        stored: &Snapshot,
    ) -> Result<Self, ReadError> {
        let mut changelog = Self { state, queues, noted: IndexMap::default(), noted_bytes: 0 };
        let saved = stored
            .get(&keys::changelog(state), Reach::Disk, |bytes| Ok(bytes.to_vec()))?
            .unwrap_or_default();
        let mut reader = Reader::new(&saved);
        while !reader.is_empty() {
            let window = (reader.byte()? == 1).then(|| reader.signed()).transpose()?;
            let Change { key, rows: [before, _] } = Change::read(&mut reader)?;
            changelog.note(
                key,
                window,
                before.map(|StateRow { window, time, value }| StateRow {
                    window,
                    time,
                    value: value.to_owned(),
                }),
            );
        }
        Ok(changelog)
    }

    pub fn has_noted(&self, key: &str, window: Option<i64>) -> bool {
        self.noted.contains_key(&BorrowedId(key, window))
    }

    pub fn is_full(&self) -> bool {
        self.noted_bytes > MAX_NOTED_BYTES
    }

    pub fn note(&mut self, key: &str, window: Option<i64>, before: Option<StateRow<String>>) {
        self.noted_bytes += ROW_BYTES + key.len() + before.as_ref().map_or(0, |it| it.value.len());
        self.noted.entry((key.into(), window)).or_insert(before);
    }

    /// `read` gives a row as it is now.
    pub fn flush(
        &mut self,
        mut read: impl FnMut(&str, Option<i64>) -> Result<Option<StateRow<String>>, ReadError>,
    ) -> Result<(), ReadError> {
        self.noted_bytes = 0;
        for ((key, window), before) in self.noted.drain(..) {
            let after = read(&key, window)?;
            let Some((last, others)) = self.queues.split_last().filter(|_| before != after) else {
                continue;
            };
            let bytes = Change {
                key: &key,
                rows: [&before, &after].map(|it| it.as_ref().map(StateRow::borrowed)),
            }
            .encode();
            others.iter().for_each(|queue| queue.push_bytes(bytes.clone()));
            last.push_bytes(bytes);
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.noted_bytes
    }

    pub fn save(&self, writer: &mut Writer) -> Result<(), DiskError> {
        let mut saved = Vec::new();
        for ((key, window), before) in &self.noted {
            saved.push(window.is_some().into());
            window.inspect(|window| saved.put_signed(*window));
            saved.extend(
                Change { key, rows: [before.as_ref().map(StateRow::borrowed), None] }.encode(),
            );
        }
        writer.put_or_delete(&keys::changelog(self.state), &saved)
    }
}
