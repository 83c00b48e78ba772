//! Tells what a table's record does, and takes a row out of its envelope.

use bumpalo::Bump;

use crate::expr::{Datum, Expr, Fault, Part, Path};
use crate::format::debezium::{Change, Envelope};
use crate::format::{self, Original, ValueDecoder};
use crate::job::{SourcePlan, SourceSpec, TablePlan};

#[derive(PartialEq)]
pub enum Action {
    /// The record goes through the steps. It may yet turn out to be a delete, by `delete_when`.
    Upsert,
    /// It may have only its key, so it goes through no step, and deletes a row of any time.
    Delete,
    Truncate,
    Nothing,
}

pub struct TableRecords<'p> {
    pub plan: &'p TablePlan,
    envelope: Option<Envelope>,
    /// Fills the slots that are not Kafka's own.
    row: ValueDecoder,
    whole: usize,
}

impl<'p> TableRecords<'p> {
    pub fn of(source: &'p SourcePlan) -> Option<Self> {
        let (plan, whole) = source.table.as_ref().zip(source.fields.whole())?;
        let is_kafkas = |path: &Path| {
            matches!(source.source, SourceSpec::Kafka(_)) && format::is_of_message(&path.0)
        };
        let named = source
            .fields
            .named()
            .filter(|(_, path)| !is_kafkas(path))
            .map(|(slot, path)| (Part::At(path.clone()), slot));
        let row = ValueDecoder::new(&named.chain([(Part::At(Path::default()), whole)]).collect());
        Some(Self { plan, envelope: plan.envelope.as_ref().map(Envelope::new), row, whole })
    }

    /// Leaves the row's fields in `slots`.
    pub fn open<'a>(
        &mut self,
        record: Original<'a>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<Action, Fault> {
        let (action, row) = match (record, &mut self.envelope) {
            (Original::Tombstone(key), _) => {
                return self.open_key(key, slots, arena).map(|()| Action::Delete);
            }
            (_, None) => return Ok(Action::Upsert),
            (_, Some(envelope)) => {
                match envelope.open(slots[self.whole].to_text(arena).unwrap_or("{}"), arena)? {
                    Change::Upsert(row) => (Action::Upsert, row),
                    Change::Delete(row) => (Action::Delete, row),
                    Change::Truncate => return Ok(Action::Truncate),
                    Change::None => return Ok(Action::Nothing),
                }
            }
        };
        self.row.decode(Some(row), slots, arena).map(|()| action)
    }

    /// A message's key has the columns of the primary key, or is itself its one column.
    fn open_key<'a>(
        &self,
        key: Datum<'a>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        let is_object = |text: &&str| serde_json::from_str::<serde_json::Map<_, _>>(text).is_ok();
        match (
            key.to_text(arena).map(str::trim).filter(is_object),
            &self.envelope,
            &self.plan.own_key,
        ) {
            (Some(object), Some(envelope), _) => {
                self.row.decode(Some(envelope.open_key(object, arena)?), slots, arena)?
            }
            (Some(object), None, _) => self.row.decode(Some(object), slots, arena)?,
            (None, _, Some(Expr::Slot(slot))) if slots[*slot] == Datum::Null => slots[*slot] = key,
            _ => {}
        }
        Ok(())
    }

    pub fn for_each_seen(&self, visit: impl FnMut(usize)) {
        self.row.for_each_seen(visit);
    }
}
