//! Brings a partition's store from the schema that it is in to that of its job.
//!
//! The ledger is written last, and all that comes before can be done twice. So a crash only means
//! that the next start does it again.

use super::ledger::Ledger;
use crate::disk::DiskError;
use crate::job::{Destination, Plan, Schema, SinkSpec};
use crate::log::Point;
use crate::operator::{self, FrameProgress};
use crate::state;
use crate::store::Store;
use crate::store::keys::{self, Keyspace};

/// The log must hold nothing past `ledger` that was written under its old schema.
pub fn convert(
    ledger: &mut Ledger,
    plan: &Plan,
    schema: &Schema,
    store: &Store,
) -> Result<(), DiskError> {
    if ledger.schema.revision > schema.revision || ledger.within != FrameProgress::default() {
        let problem = "it holds another version of the job than the catalog describes";
        return Err(DiskError::damaged(store.directory(), problem));
    }
    let (old, had_ended) = (ledger.schema.clone(), ledger.watermarks.moment.has_ended);
    ledger.adopt(schema);
    let moment = ledger.watermarks.moment;
    // The end of the source fired timers that its further events will count on.
    let is_reopened = had_ended && !moment.has_ended;

    for (new, state) in schema.states.iter().zip(ledger.plans(plan)) {
        let kept = old.index_of(new.id).map(|index| &old.states[index]);
        let is_redis = |sink: &SinkSpec| matches!(sink.destination, Destination::Redis(_));
        let replaced = match (kept, &state.sink) {
            (None, _) => old.state(&new.name),
            // Redis may have keys from an earlier sink, which the state has lost since.
            (Some(kept), Some(sink)) if is_redis(sink) && state.windowing.is_none() => {
                kept.timing.sends_every.is_none().then_some(kept)
            }
            _ => None,
        };
        if let (Some(replaced), Some(sink)) = (replaced, &state.sink) {
            let point = Point::after(ledger.sequence);
            state::announce_reset(replaced, new.id, &sink.destination, point, store)
                .map_err(|error| store.blame(error))?;
        }
        let Some(old) = kept else { continue };
        let waits_for_end = state.sink.is_some() || state.windowing.is_some();
        if old.timers_since != new.timers_since || (is_reopened && waits_for_end) {
            operator::rearm(new.id, &state, old.timing, plan.time.is_some(), moment, store)
                .map_err(|error| store.blame(error))?;
        }
    }
    store.checkpoint(|writer| {
        writer.put(keys::LEDGER, &ledger.encode())?;
        for ids in schema.dropped_ids() {
            let keys = keys::of_states(ids);
            writer.delete_range(&keys.start, &keys.end)?;
        }
        // A sink that is added later must not be sent what this one left undelivered.
        let is_sinkless = |id| schema.index_of(id).is_some_and(|it| plan.states[it].sink.is_none());
        let had_sinks = old.states.iter().filter(|state| state.timing.sends_every.is_some());
        had_sinks
            .filter(|state| is_sinkless(state.id))
            .try_for_each(|state| writer.delete_all(Keyspace::outbox(state.id)))
    })
}
