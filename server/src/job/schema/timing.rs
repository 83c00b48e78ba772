//! The settings that a state's timers and outboxes depend on. Any of them may change.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Revision;
use crate::expr;
use crate::job::spec::MAX_SINKS;
use crate::job::{Destination, StatePlan};
use crate::time::Millis;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub ttl: Option<Millis>,
    pub retain: Option<Millis>,
    pub lateness: Option<Millis>,
    /// In the order of the job.
    pub sinks: Vec<SinkSchema>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SinkSchema {
    pub slot: u8,
    /// What a slot has from before this revision is another sink's.
    pub since: Revision,
    /// What it was sent before this revision was chosen by another `when`, or had other fields.
    pub shown_since: Revision,
    pub every: Millis,
    pub only_final: bool,
    pub when: Option<String>,
}

impl Timing {
    pub(super) fn of(plan: &StatePlan) -> Self {
        let sinks = plan.sinks.iter().map(|sink| SinkSchema {
            slot: sink.slot,
            every: sink.every,
            only_final: sink.only_final,
            when: sink.when.as_ref().map(|when| when.text.clone()),
            ..SinkSchema::default()
        });
        let (retain, lateness) =
            plan.windowing.as_ref().map_or((None, None), |it| (it.retain, it.lateness));
        Self { ttl: plan.ttl, retain, lateness, sinks: sinks.collect() }
    }

    /// What it has of `sink`, which is from another revision of the state.
    pub fn sink_like(&self, sink: &SinkSchema) -> Option<&SinkSchema> {
        self.sinks.iter().find(|it| (it.slot, it.since) == (sink.slot, sink.since))
    }

    /// Whether the frames that were logged under one mean the same under the other.
    pub(super) fn is_replayed_like(&self, other: &Self) -> bool {
        let settings = |it: &Self| {
            let sinks =
                it.sinks.iter().map(|it| (it.slot, it.every, it.only_final, it.when.clone()));
            (it.ttl, it.retain, it.lateness, sinks.collect_vec())
        };
        settings(self) == settings(other)
    }

    /// Gives each sink the outbox of the one in `old` that it goes on from: the one with its destination
    /// and its `when`, or with its destination, or else the first that is left.
    pub(super) fn take_over_sinks(
        &mut self,
        old: &Self,
        [from, to]: [&[Destination]; 2],
        revision: Revision,
        has_new_fields: bool,
    ) {
        let mut left = Vec::from_iter(old.sinks.iter().enumerate());
        let mut take = |fits: &dyn Fn(usize) -> bool| {
            left.iter().position(|it| fits(it.0)).map(|at| left.remove(at).1)
        };
        let mut earlier = vec![None; to.len()];
        for (checks_destination, checks_when) in [(true, true), (true, false), (false, false)] {
            for (index, found) in earlier.iter_mut().enumerate().filter(|it| it.1.is_none()) {
                *found = take(&|at| {
                    (!checks_destination || from.get(at) == Some(&to[index]))
                        && (!checks_when || self.sinks[index].chooses_like(&old.sinks[at]))
                });
            }
        }
        let mut free_slots =
            (0..MAX_SINKS as u8).filter(|slot| earlier.iter().flatten().all(|it| it.slot != *slot));
        for (sink, earlier) in self.sinks.iter_mut().zip(&earlier) {
            let Some(earlier) = earlier else {
                (sink.slot, sink.since) = (free_slots.next().unwrap_or_default(), revision);
                continue;
            };
            (sink.slot, sink.since) = (earlier.slot, earlier.since);
            sink.shown_since = if sink.chooses_like(earlier) && !has_new_fields {
                earlier.shown_since
            } else {
                revision
            };
        }
    }

    /// Whether the timers set by `old` would be missing, or late. One that is early sets itself again.
    pub(super) fn needs_new_timers(&self, old: &Self) -> bool {
        let sending = |it: &SinkSchema, of: &Self| {
            (it.every, it.shown_since, it.only_final.then_some(of.lateness))
        };
        let has_changed =
            |sink| old.sink_like(sink).is_none_or(|it| sending(it, old) != sending(sink, self));
        is_sooner(self.ttl, old.ttl)
            || is_sooner(self.retain, old.retain)
            || self.sinks.iter().any(has_changed)
    }
}

impl SinkSchema {
    fn chooses_like(&self, other: &Self) -> bool {
        match (&self.when, &other.when) {
            (Some(ours), Some(theirs)) => expr::means_the_same(ours, theirs),
            (ours, theirs) => ours == theirs,
        }
    }
}

/// `None` is never.
pub fn is_sooner(one: Option<Millis>, other: Option<Millis>) -> bool {
    one.is_some_and(|one| other.is_none_or(|other| one < other))
}

/// A state of version 1 has at most one sink.
#[derive(Deserialize)]
pub struct Version1Timing {
    ttl: Option<Millis>,
    retain: Option<Millis>,
    lateness: Option<Millis>,
    sends_every: Option<Millis>,
    sends_only_final: bool,
}

impl From<Version1Timing> for Timing {
    fn from(
        Version1Timing { ttl, retain, lateness, sends_every, sends_only_final }: Version1Timing,
    ) -> Self {
        let sink = sends_every.map(|every| SinkSchema {
            every,
            only_final: sends_only_final,
            ..SinkSchema::default()
        });
        Self { ttl, retain, lateness, sinks: sink.into_iter().collect() }
    }
}
