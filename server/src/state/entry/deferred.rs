//! Entries that are changed without being read: [`WriteMode::Blind`](crate::job::WriteMode::Blind).
//!
//! The events of a key that is not hot are deferred: its entry just lists them. A reader folds them into
//! what the store has. A checkpoint gives them to the store as an [addition](super::addition), which is
//! folded in the same way.
//!
//! Events are kept, and not a partial row, so that each is added to the same accumulator in the same order
//! as if the key had been read. Then not even a float depends on when checkpoints fell.
//!
//! ```text
//! event    its time, or 0 if nothing depends on that; its inputs
//! ```

use itertools::Itertools;

use super::addition::{self, Event};
use super::{Body, Cell, CellId, Entry, INLINE_BYTES, Row};
use crate::aggregate::Recipe;
use crate::binary::{Corrupt, Put};
use crate::disk::DiskError;
use crate::job::StatePlan;
use crate::store::{Reach, ReadError, Snapshot, Writer};
use crate::time::{Aligned, Millis};

impl Entry {
    /// For a key that the store has not been asked about.
    pub const UNREAD: Self = Self { updated_at: 0, body: Body::FewDeferred(0, [0; INLINE_BYTES]) };

    /// Whether the store may have more of it.
    #[inline]
    pub fn is_partial(&self) -> bool {
        matches!(self.body, Body::FewDeferred(..) | Body::Deferred(_))
    }

    /// Its events. Once a checkpoint has stored them, they must be ignored.
    #[inline]
    pub fn deferred(&self) -> &[u8] {
        match &self.body {
            Body::FewDeferred(length, bytes) => &bytes[..usize::from(*length)],
            Body::Deferred(bytes) => bytes,
            _ => &[],
        }
    }

    /// Adds an event to an entry that [is partial](Self::is_partial). `scratch` is for any use.
    #[inline]
    pub fn defer(&mut self, time: Millis, inputs: &[u8], scratch: &mut Vec<u8>) {
        scratch.clear();
        scratch.put_signed(time);
        scratch.put_bytes(inputs);
        if let Body::FewDeferred(length, bytes) = &mut self.body
            && let Some(room) = bytes[usize::from(*length)..].get_mut(..scratch.len())
        {
            room.copy_from_slice(scratch);
            *length += scratch.len() as u8;
        } else {
            self.body = Body::Deferred([self.deferred(), scratch].concat().into());
        }
    }

    /// This stored entry, with the events of `partial` folded in. The cells that they change are made hot.
    pub fn with_deferred(
        mut self,
        partial: &Self,
        plan: &StatePlan,
        stored_key: &[u8],
        (stored, reach): (&Snapshot, Reach),
    ) -> Result<Self, ReadError> {
        for event in addition::events(partial.deferred()) {
            let (Event { time, inputs }, recipe) = (event?, recipe_of(plan));
            self.updated_at = self.updated_at.max(partial.updated_at);
            let Some(aligned) = plan.aligned() else {
                recipe.add(self.row_or_new(recipe.width()), inputs, time)?;
                continue;
            };
            let (cells, id) = (self.cells_or_new(), CellId::at(aligned.pane_of(time)));
            if cells.get(id).is_none() && id.at <= cells.stored_until {
                let mut key = stored_key.to_vec();
                id.write(&mut key);
                let cell = stored.get(&key, reach, Cell::decode)?;
                cells.update(id, |hot| *hot = cell);
            }
            if !matches!(cells.get(id), Some(Some(_))) {
                cells.insert(id, Cell::new(Row::empty(recipe.width()), aligned.last_end_of(id.at)));
            }
            cells.update(id, |cell| {
                recipe.add(&mut cell.as_mut().ok_or(Corrupt)?.row, inputs, time)
            })?;
        }
        Ok(self)
    }

    /// Writes its events as additions, under `key` and the keys of its cells. `value` is for any use.
    pub(super) fn save_deferred(
        &self,
        plan: &StatePlan,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
        writer: &mut Writer,
    ) -> Result<(), DiskError> {
        match plan.aligned() {
            _ if self.deferred().is_empty() => Ok(()),
            Some(aligned) => self.save_panes(recipe_of(plan), aligned, key, value, writer),
            None => writer.add(
                key,
                addition::to_row(self.updated_at, recipe_of(plan), self.deferred(), value),
            ),
        }
    }

    fn save_panes(
        &self,
        recipe: &Recipe,
        aligned: &Aligned,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
        writer: &mut Writer,
    ) -> Result<(), DiskError> {
        let events =
            addition::events(self.deferred()).map(|it| it.expect("they were just written"));
        let events =
            events.map(|it| (aligned.pane_of(it.time), it)).sorted_by_key(|(pane, _)| *pane);
        let panes = || events.as_slice().chunk_by(|a, b| a.0 == b.0);
        let (entry_bytes, newest) = (key.len(), panes().next_back().map_or(i64::MIN, |it| it[0].0));
        let last_end = aligned.last_end_of(newest);
        writer.add(
            key,
            addition::to_cells(self.updated_at, panes().count() as u64, last_end, newest, value),
        )?;
        panes().try_for_each(|events| {
            let (pane, events) = (events[0].0, events.iter().map(|(_, event)| *event));
            key.truncate(entry_bytes);
            CellId::at(pane).write(key);
            writer.add(key, addition::to_cell(aligned.last_end_of(pane), recipe, events, value))
        })
    }
}

fn recipe_of(plan: &StatePlan) -> &Recipe {
    plan.aggregates().and_then(|all| all.recipe()).expect("only such a state defers events")
}
