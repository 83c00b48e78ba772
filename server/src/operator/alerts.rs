//! Makes sure that a sink with a `when` hears of every key that comes to meet it.
//!
//! A key without windows is sent once in each period of `every`, and its next event may end the match
//! before then. So a value that newly meets the condition is sent just before an event replaces it.

use bumpalo::Bump;

use super::commit::next_flush;
use crate::aggregate::Aggregates;
use crate::sink::{Message, Update};
use crate::state::{Located, Locked, ReadFailure, StateWriter};
use crate::store::ReadError;

/// Whether the event `it` would replace such a value. Its entry must be whole.
#[inline]
pub fn may_be_lost(locked: &Locked, it: &Located, all: &Aggregates, arena: &mut Bump) -> bool {
    let (moment, key) = (locked.tables.moment, it.event.key);
    locked.effects.senders.iter().any(|sender| {
        let Some((condition, matched)) =
            sender.plan.condition.as_ref().zip(sender.matched.as_ref())
        else {
            return false;
        };
        let entry = locked.tables.entry(it.slot);
        let is_unsent =
            !it.has_alerted && next_flush(&sender.plan, entry.updated_at) > moment.clock;
        arena.reset();
        entry.row().is_some_and(|row| {
            is_unsent
                && !matched.is_known(key)
                && condition.is_met_by(key, all, row, moment.latest, arena)
        })
    })
}

/// Sends the value of `key` to each sink whose condition it newly meets. Any fault is left for the key's
/// flush to report.
pub fn send(state: &mut StateWriter, key: &[u8]) -> Result<(), ReadError> {
    for sender in &mut state.effects.senders {
        sender.settle()?;
        let (Some(condition), Some(matched)) = (&sender.plan.condition, &mut sender.matched) else {
            continue;
        };
        if matched.look_up(key)? {
            continue;
        }
        match state.shared.for_sink(key, None) {
            Ok(Some((_, value, point)))
                if condition
                    .holds(&String::from_utf8_lossy(key), None, &value)
                    .is_ok_and(|it| it) =>
            {
                sender.send_value(Message::new(key, None, Update::Value(value), point), true)?
            }
            Err(ReadFailure::Store(error)) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
