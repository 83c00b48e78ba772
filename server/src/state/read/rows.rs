//! The reads that keep stages up to date: a state's rows as they are stored, whether or not they have expired,
//! and the elements of the collections that no user sees.

use std::sync::Arc;

use qstate_proto::wire::Content;

use super::budget::{ReadBudget, ReadFailure, ReadTier};
use super::collection::{CollectionCopy, CollectionRef};
use super::keys::{KeyRange, ReadKey};
use super::newest::{CellQuery, NewestWindows};
use super::view::{ReadRequest, View};
use crate::aggregate::{Accumulator, Aggregates, Element};
use crate::binary::Corrupt;
use crate::expr::Datum;
use crate::state::change::StateRow;
use crate::state::collections::CollectionStore;
use crate::state::entry::{Body, Entry, Row};
use crate::state::shared::{State, Tables};
use crate::state::table::{Cached, Weigh};
use crate::store::keys::Keyspace;
use crate::store::{Reach, ReadError, Snapshot};
use crate::time::Millis;

/// A page of elements ends after about this much.
const PAGE_BYTES: usize = 512 << 10;

/// Which of a key's rows. Without windows it has only one.
#[derive(Clone, Copy)]
pub enum Rows {
    /// A window by its number, or a session by its start.
    Of(i64),
    /// The last two sessions that start before this time.
    SessionsBefore(Millis),
    /// All that `retain` has not dropped.
    Retained,
}

/// Each with its window, as [`Rows::Of`] names it.
pub type FoundRows = Vec<(Option<i64>, StateRow<String>)>;

/// What a join's own state has for a key.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Joined {
    /// What is carried of the entry, if there is one.
    pub entry: Option<Box<[u8]>>,
    /// How many different rows are joined to it.
    pub count: u64,
    /// The next of those, if they were asked for. It is empty once there are no more.
    pub rows: Vec<Element>,
}

impl State {
    /// The inner error says why a row is too large to be read.
    pub fn rows(&self, key: ReadKey, which: Rows) -> Result<Result<FoundRows, String>, ReadError> {
        let budget = ReadBudget::new(&ReadTier::Unbounded);
        match self.read_rows(ReadRequest::whole(key, &budget), which) {
            Err(ReadFailure::Store(error)) => Err(error),
            found => Ok(found.map_err(|failure| failure.to_string())),
        }
    }

    fn read_rows(&self, request: ReadRequest, which: Rows) -> Result<FoundRows, ReadFailure> {
        let Some(windowing) = &self.plan.windowing else {
            return Ok(Vec::from_iter(self.plain_row(request)?.map(|row| (None, row))));
        };
        let view = View::take(self, request, |moment| {
            let (range, dropped_until, limit) = match which {
                Rows::Of(window) => (window..window + 1, Millis::MIN, 1),
                Rows::SessionsBefore(time) => (Millis::MIN..time, Millis::MIN, 2),
                Rows::Retained => (
                    super::starting(windowing, None, None),
                    windowing.settled_at(moment.watermark).dropped_until,
                    u32::MAX as usize,
                ),
            };
            NewestWindows::new(windowing, range, dropped_until, limit).into_query()
        })?;
        let Content::Windows { windows, .. } = view.into_windows()? else {
            return Err(Corrupt.into());
        };
        let id_of = |start| self.plan.aligned().map_or(start, |it| it.first_starting_from(start));
        let rows = windows.into_iter().map(|it| {
            (
                Some(id_of(it.start)),
                StateRow { window: Some((it.start, it.end)), time: it.start, value: it.value },
            )
        });
        Ok(rows.collect())
    }

    fn plain_row(&self, request: ReadRequest) -> Result<Option<StateRow<String>>, ReadFailure> {
        let row = |(time, value)| StateRow { window: None, time, value };
        if self.plan.is_table() {
            return Ok(self
                .table_row(request.key.bytes, |time, json| (time, json.to_owned()))?
                .map(row));
        }
        let is_in_row = |all: &&Arc<Aggregates>| {
            all.recipe().is_some() || (all.are_small() && all.collections() == 0)
        };
        if let Some(all) = self.plan.aggregates().filter(is_in_row) {
            match self.tables.read().entries.table.get(request.key.bytes).map(|it| &it.body) {
                Some(Body::Absent) => return Ok(None),
                Some(Body::Row(hot)) if hot.heap_bytes() < PAGE_BYTES => {
                    let mut json = Vec::with_capacity(128);
                    all.write_json(hot, 0, &mut json)?;
                    return Ok(Some(row((0, String::from_utf8(json).map_err(|_| Corrupt)?))));
                }
                _ => {}
            }
        }
        Ok(View::take(self, request, |_| CellQuery::default())?
            .into_value()?
            .map(|value| row((0, value))))
    }

    /// Shows `look` a key's row, under the lock if it is hot. The state must not be written blind.
    fn with_row<T>(
        &self,
        key: &[u8],
        look: impl FnOnce(&Row, Option<&CollectionStore>, &Snapshot, Keyspace) -> Result<T, ReadError>,
    ) -> Result<Option<T>, ReadError> {
        let tables = self.tables.read();
        let (entries, elements) = (tables.entries.keyspace, tables.elements.cache.keyspace);
        match tables.entries.table.get(key) {
            Some(hot) => {
                return hot
                    .row()
                    .map(|row| look(row, Some(&tables.elements), &tables.stored, elements))
                    .transpose();
            }
            None if tables.entries.is_complete => return Ok(None),
            None => {}
        }
        let stored = tables.stored.clone();
        drop(tables);
        let entry = stored.get(&entries.stored(key), Reach::Disk, Entry::decode)?;
        entry
            .as_ref()
            .and_then(Entry::row)
            .map(|row| look(row, None, &stored, elements))
            .transpose()
    }

    /// Shows `take` the time and the JSON of a table's row. It must be quick.
    #[inline]
    pub fn table_row<T>(
        &self,
        key: &[u8],
        take: impl FnOnce(Millis, &str) -> T,
    ) -> Result<Option<T>, ReadError> {
        self.with_row(key, |row, _, _, _| match &row[0] {
            Accumulator::Pick(pick) if let Datum::Json(json) = pick.datum()? => {
                Ok(take(if self.plan.has_event_time { pick.time } else { 0 }, json))
            }
            _ => Err(Corrupt.into()),
        })
    }

    /// For a state of kept input.
    pub fn chunk(&self, key: &[u8]) -> Result<Option<bytes::Bytes>, ReadError> {
        self.with_row(key, |row, _, _, _| Ok(row.opaque().ok_or(Corrupt)?.to_vec().into()))
    }

    /// About how much its entries take in the store, or will once they are checkpointed.
    pub fn entry_bytes(&self) -> u64 {
        let tables = self.tables.read();
        let (entries, stored) = (tables.entries.keyspace, tables.stored.clone());
        let hot = tables.entries.table.memory_bytes() as u64;
        drop(tables);
        hot + stored.approximate_bytes(
            entries.prefix()..&crate::store::keys::after_prefix(entries.prefix()),
        )
    }

    /// For a join's own state. With `rows`, it also gives up to so many of those from this one on.
    pub fn joined(&self, key: &[u8], rows: Option<(&[u8], usize)>) -> Result<Joined, ReadError> {
        let found = self.with_row(key, |row, table, stored, keyspace| {
            let entry =
                if let Accumulator::Opaque(entry) = &row[0] { Some(entry.clone()) } else { None };
            let page = rows
                .map(|(from, limit)| Page::take(key, &row[1], (table, keyspace), from, limit))
                .transpose()?;
            Ok((
                Joined { entry, count: row[1].collection_len(), rows: Vec::new() },
                page.flatten().map(|it| (it, stored.clone())),
            ))
        })?;
        let (mut joined, page) = found.unwrap_or_default();
        joined.rows = page
            .map(|(page, stored)| page.read(&stored, PAGE_BYTES))
            .transpose()?
            .unwrap_or_default();
        Ok(joined)
    }
}

impl Tables {
    /// The first `limit` elements of a collection in a hot row of `key`.
    pub fn first_elements(
        &self,
        key: &[u8],
        collection: &Accumulator,
        limit: usize,
    ) -> Result<Vec<Element>, ReadError> {
        let page = Page::take(
            key,
            collection,
            (Some(&self.elements), self.elements.cache.keyspace),
            &[],
            limit,
        )?;
        page.map_or(Ok(Vec::new()), |page| page.read(&self.stored, usize::MAX))
    }
}

/// Some elements of a collection, of which the hot ones have been copied.
struct Page {
    copy: CollectionCopy,
    range: KeyRange,
    limit: usize,
}

impl Page {
    fn take(
        key: &[u8],
        collection: &Accumulator,
        (table, keyspace): (Option<&CollectionStore>, Keyspace),
        from: &[u8],
        limit: usize,
    ) -> Result<Option<Self>, ReadError> {
        let Accumulator::Collection { id, hint, .. } = *collection else { return Ok(None) };
        let range = KeyRange { from: from.to_vec(), to: None };
        let copy =
            CollectionCopy::page(CollectionRef { key, id, hint, keyspace, table }, &range, limit)?;
        Ok(Some(Self { copy, range, limit }))
    }

    fn read(self, stored: &Snapshot, max_bytes: usize) -> Result<Vec<Element>, ReadError> {
        let (mut cursor, mut elements, mut bytes) =
            (self.copy.cursor(stored, &self.range, self.limit * 128), Vec::new(), 0);
        while elements.len() < self.limit
            && bytes < max_bytes
            && let Some((element, payload)) = cursor.take()?
        {
            bytes += element.len();
            elements.push((element, payload.count()));
        }
        Ok(elements)
    }
}
