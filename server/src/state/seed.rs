//! Starts a new edge with all the rows that its state has, as if each had just been added.

use super::change::{Change, StateRow};
use super::outbox::NewOutbox;
use super::read::{KeyRange, Rows};
use super::writer::StateWriter;
use crate::job::{StateId, StatePlan};
use crate::store::keys::Keyspace;
use crate::store::{ReadError, Store};
use crate::time::Moment;

const KEYS_AT_ONCE: usize = 1024;

/// No operator may have the state open. It can be done twice.
pub fn seed_edge(
    (id, plan, moment): (StateId, &StatePlan, Moment),
    queue: Keyspace,
    store: &Store,
) -> Result<(), ReadError> {
    let state = StateWriter::open(0, id, plan, moment, store.snapshot())?.shared;
    let (mut range, mut outbox, mut writer) =
        (KeyRange::default(), NewOutbox::new(queue), store.begin()?);
    writer.delete_all(queue)?;
    while let page @ [.., last] = &state.list_keys(&range, KEYS_AT_ONCE)?.keys[..] {
        for listed in page {
            // One that is too large to read has never been sent to any edge.
            for (_, row) in state.rows(listed.into(), Rows::Retained)?.unwrap_or_default() {
                outbox.push(
                    &Change { key: &listed.key, rows: [None, Some(StateRow::borrowed(&row))] }
                        .encode(),
                    &mut writer,
                )?;
            }
        }
        range.skip_past(&last.key);
    }
    store.commit(writer)?;
    Ok(store.checkpoint(|writer| outbox.finish(writer))?)
}
