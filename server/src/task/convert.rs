//! Brings a partition's store from the schema that it is in to that of its job.
//!
//! The ledger is written last, and all that comes before can be done twice. So a crash only means
//! that the next start does it again.

use super::ledger::Ledger;
use crate::disk::DiskError;
use crate::job::{Destination, Plan, Schema, StateSchema};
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
    let (old, before) = (ledger.schema.clone(), ledger.moments());
    ledger.adopt(schema);
    let (plans, moments) = (ledger.plans(plan), ledger.moments());
    for edge in plan.edges().filter(|it| old.index_of(schema.states[it.to].id).is_none()) {
        let ([from, to], moment) =
            ([edge.from, edge.to].map(|it| schema.states[it].id), moments[edge.from]);
        state::seed_edge((from, &plans[edge.from], moment), Keyspace::edge(to, edge.number), store)
            .map_err(|error| store.blame(error))?;
    }

    for ((new, state), moment) in schema.states.iter().zip(plans).zip(moments) {
        // The end of the source fired timers that its further events will count on.
        let is_reopened =
            old.index_of(new.id).is_some_and(|was| before[was].has_ended) && !moment.has_ended;
        // A shadow that goes live has data of its own, and takes over the sinks of the state with its name.
        let data = old.index_of(new.id).map(|was| &old.states[was]);
        let Some(old) = old.state(&new.name).or(data) else { continue };
        let is_kept = old.id == new.id;
        if is_kept {
            clear_removed_sinks(old, new, store)?;
        }
        for (sink, stored) in state.sinks.iter().zip(&new.timing.sinks) {
            let earlier = old.timing.sink_like(stored);
            // Redis may have keys from an earlier sink, which the state has lost since.
            let may_have_strays =
                matches!(sink.destination, Destination::Redis(_)) && state.windowing.is_none();
            if !is_kept || (earlier.is_none() && may_have_strays) {
                let point = Point::after(ledger.sequence);
                state::announce_reset(old, earlier, new.id, sink, point, store)
                    .map_err(|error| store.blame(error))?;
            }
        }
        let waits_for_end = !state.sinks.is_empty() || state.windowing.is_some();
        if let Some(old) =
            data.filter(|it| it.timers_since != new.timers_since || (is_reopened && waits_for_end))
        {
            operator::rearm([old, new], &state, moment, store)
                .map_err(|error| store.blame(error))?;
        }
    }
    store.checkpoint(|writer| {
        writer.put(keys::LEDGER, &ledger.encode())?;
        for ids in schema.dropped_ids() {
            let keys = keys::of_states(ids);
            writer.delete_range(&keys.start, &keys.end)?;
        }
        Ok(())
    })
}

/// A sink that is given a slot later must not find there what an earlier one left.
fn clear_removed_sinks(
    old: &StateSchema,
    new: &StateSchema,
    store: &Store,
) -> Result<(), DiskError> {
    for sink in &old.timing.sinks {
        let kept = new.timing.sink_like(sink);
        if kept.is_none() {
            store.checkpoint(|writer| writer.delete_all(Keyspace::outbox(old.id, sink.slot)))?;
        }
        if sink.when.is_some() && kept.is_none_or(|it| it.when.is_none()) {
            store.checkpoint(|writer| writer.delete_all(Keyspace::matched(old.id, sink.slot)))?;
        }
    }
    Ok(())
}
