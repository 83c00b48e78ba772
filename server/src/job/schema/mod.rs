//! What a job's stored data depends on. The catalog keeps the current schema, and each partition's
//! ledger the one that its store is in.
//!
//! A partition can miss a revision, if the node dies as it converts. So what calls for work on the
//! store is recorded as the revision that last called for it, and is not found by comparing settings.

mod backfill;
mod conflict;
mod lineage;
mod shadows;
mod source;
mod state;
#[cfg(test)]
mod tests;
mod timing;
mod version_1;

use std::sync::Arc;

use conflict::Comparison;
use itertools::Itertools;
use qstate_proto::{ApiError, Overrides};
use serde::{Deserialize, Deserializer, Serialize};
pub use shadows::Shadows;
pub use source::SourceSchema;
pub use state::StateSchema;
use state::{Feed, Formula, Kind};
use timing::is_sooner;
pub use timing::{SinkSchema, Timing};
pub use version_1::Version1Schema;

use super::plan::Routing;
use super::spec::JobSpec;
use super::{Definition, Extractor, OperatorPlan, Plan, SinkSpec};
use crate::error;
use crate::time::{Aligned, Millis, Shape};

/// Names a state's keys in the store, wherever the state stands in its job. None is used twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StateId(pub u32);

/// Rises with each change to a job's schema.
pub type Revision = u32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub revision: Revision,
    /// By state index.
    pub states: Vec<StateSchema>,
    next_id: StateId,
    /// By stream.
    pub sources: Vec<SourceSchema>,
    #[serde(default)]
    pub shadows: Shadows,
}

/// Tells a stream from all others that the job has had.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StreamId {
    Source((Revision, usize)),
    Stage(StateId),
}

/// What a job is to become.
#[derive(Clone, Copy)]
pub struct Successor<'s> {
    pub plan: &'s Plan,
    /// The job as it is.
    pub of: &'s Definition,
}

impl Schema {
    /// The schema of a new job.
    pub fn new(plan: &Plan) -> Self {
        let states = Vec::from_iter(
            (0..plan.states.len())
                .map(|index| StateSchema::new(plan, index, StateId(index as u32))),
        );
        let sources = plan.sources.iter().map(|it| SourceSchema::of(it)).collect();
        Self {
            revision: 0,
            next_id: StateId(states.len() as u32),
            states,
            sources,
            shadows: Shadows::default(),
        }
    }

    /// The JSON records of version 1, in a catalog, a savepoint or etcd, have a [`Version1Schema`].
    pub fn deserialize_any_version<'d, D: Deserializer<'d>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Current(Schema),
            Version1(Version1Schema),
        }
        if !from.is_human_readable() {
            return Self::deserialize(from);
        }
        Ok(match Stored::deserialize(from)? {
            Stored::Current(schema) => schema,
            Stored::Version1(schema) => schema.into(),
        })
    }

    /// [`Self::evolve`], for a plan that has any shadows that it is to have. `running` is the job as it is.
    fn take_over(
        &self,
        successor: Successor,
        running: Option<&JobSpec>,
        overrides: &Overrides,
        now: Millis,
    ) -> Result<Self, ApiError> {
        let (plan, reset) = (successor.plan, &overrides.reset);
        let fresh = Self::new(&self.fitted_apart_from(reset, plan));
        let comparison = Comparison::new(self, &fresh, Some([successor.of, &plan.definition]));
        comparison.check(overrides)?;
        let used_up = || error::conflict("the job has had too many updates");
        let revision = self.revision.checked_add(1).ok_or_else(used_up)?;
        let mut next = Self { revision: self.revision, next_id: self.next_id, ..fresh.clone() };
        for (stream, source) in next.sources.iter_mut().enumerate() {
            match comparison.sources.iter().find(|it| it.new.name == source.name) {
                Some(pair) => source.take_over(pair.old, revision, pair.time().is_some())?,
                None => source.id = (revision, stream),
            }
        }
        let destinations =
            |sinks: &[SinkSpec]| Vec::from_iter(sinks.iter().map(|it| it.destination.clone()));
        for (state, planned) in next.states.iter_mut().zip(&plan.states) {
            if let Some(old) = self.state(&state.name) {
                let old_spec =
                    running.iter().flat_map(|it| &it.states).find(|it| it.name == state.name);
                let (from, to) = (
                    destinations(old_spec.map_or(&[], |it| &it.sink_specs)),
                    destinations(&planned.sink_specs),
                );
                let has_new_fields = !state.is_shown_like(old);
                state.timing.take_over_sinks(&old.timing, [&from, &to], revision, has_new_fields);
            }
            let old = match &state.feed {
                // It goes with its source, even if that is renamed.
                Feed::Kept(source) => {
                    comparison.sources.iter().find(|it| it.new.name == *source).and_then(|pair| {
                        self.states.iter().find(|it| it.feed == Feed::Kept(pair.old.name.clone()))
                    })
                }
                _ => {
                    self.state(&state.name).filter(|old| !reset.iter().any(|it| it == old.owner()))
                }
            };
            match old {
                Some(old) => state.take_over(old, revision),
                None => {
                    // A stage is given all the rows that there are.
                    (state.id, state.since) =
                        (next.next_id, matches!(state.feed, Feed::Sources(_)).then_some(now));
                    next.next_id.0 = state.id.0.checked_add(1).ok_or_else(used_up)?;
                }
            }
        }
        next.revision = if next == *self { self.revision } else { revision };
        Ok(next)
    }

    /// The names of the states that `successor` cannot take over unless it is told how.
    pub fn states_lost_to(&self, Successor { plan, of }: Successor) -> Vec<String> {
        let serving = self.without_shadows();
        let new = Self::new(&serving.fitted(plan));
        let losses = Comparison::new(&serving, &new, Some([of, &plan.definition]))
            .losses(&Overrides::default());
        losses.iter().map(|loss| loss.state.to_owned()).collect()
    }

    /// Whether the frames that were logged under this schema mean the same to `plan`'s states.
    pub fn fits(&self, plan: &Plan) -> bool {
        let fresh = Self::new(&self.fitted(plan));
        let comparison = Comparison::new(self, &fresh, None);
        let is_alike = |(old, new): (&StateSchema, &StateSchema)| {
            let is_logged =
                |it: &StateSchema| Vec::from_iter(it.columns().iter().map(|it| it.is_live));
            (&old.name, is_logged(old)) == (&new.name, is_logged(new))
                && old.timing.is_replayed_like(&new.timing)
        };
        self.sources.iter().map(|it| &it.name).eq(fresh.sources.iter().map(|it| &it.name))
            && comparison.sources.iter().all(|it| it.time().is_none())
            && self.states.len() == fresh.states.len()
            && self.states.iter().zip(&fresh.states).all(is_alike)
            && comparison.losses(&Overrides::default()).is_empty()
    }

    /// `plan`, with what only its stored states can tell: which have shadows, since when each has counted,
    /// what its rows hold, and on which day its weeks start. A job runs by this plan.
    pub fn fitted(&self, plan: &Plan) -> Plan {
        let plan = self.shadows.plan(plan).expect("it compiled when this schema was made");
        self.fitted_apart_from(&[], &plan)
    }

    fn fitted_apart_from(&self, reset: &[String], plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        for (index, state) in plan.states.iter_mut().enumerate() {
            let stored = self.state(&state.name).filter(|_| !reset.contains(&state.name));
            state.since = stored.and_then(|stored| stored.since);
            // After an update, the schema has as many sinks as the plan. Before one, the update gives them slots.
            let slots =
                stored.map(|it| &it.timing.sinks).filter(|it| it.len() == state.sinks.len());
            for (position, sink) in state.sinks.iter_mut().enumerate() {
                sink.slot = slots.map_or(position as u8, |all| all[position].slot);
            }
            let of_sources =
                plan.sources.iter_mut().filter(|it| state.streams.contains(&it.stream));
            let of_sources = of_sources.flat_map(|it| match &mut Arc::make_mut(it).routing {
                Routing::Sql { extractors, .. } => &mut extractors[..],
                Routing::Rust(_) => &mut [],
            });
            let extractors = of_sources.chain(plan.stages.iter_mut().map(|it| &mut it.extractor));
            for Extractor { aggregates: all, .. } in extractors.filter(|it| it.state == index) {
                let arranged = stored.and_then(|stored| all.arranged(&stored.columns()));
                *all = arranged.unwrap_or_else(|| all.as_written().clone());
                state.operator = OperatorPlan::Aggregates(all.clone());
            }
            let Some(Shape::Aligned(aligned)) = state.windowing.as_mut().map(|it| &mut it.shape)
            else {
                continue;
            };
            let is_stored =
                |weeks: &Aligned| stored.is_some_and(|it| it.window == Some(weeks.bounds()));
            // `plan` may be one that a job has run by, and so be fitted already.
            let written = aligned.as_written();
            *aligned = written.weeks_from_epoch().filter(is_stored).unwrap_or(written);
        }
        plan
    }

    /// The sinks that `next` takes from states that it keeps, each with its sink index here and its slot.
    pub fn sinks_removed_by<'s>(
        &'s self,
        next: &'s Self,
    ) -> impl Iterator<Item = (usize, &'s StateSchema, u8)> {
        let sinks = self
            .states
            .iter()
            .flat_map(|state| state.timing.sinks.iter().map(move |it| (state, it)));
        sinks.enumerate().filter_map(|(index, (old, sink))| {
            let new = &next.states[next.index_of(old.id)?];
            new.timing.sink_like(sink).is_none().then_some((index, old, sink.slot))
        })
    }

    /// By stream.
    pub fn streams(&self) -> Vec<StreamId> {
        let stages = self
            .states
            .iter()
            .filter(|it| matches!(it.feed, Feed::Stage { .. }))
            .map(|it| StreamId::Stage(it.id));
        self.sources.iter().map(|it| StreamId::Source(it.id)).chain(stages).collect()
    }

    /// The streams whose watermarks `state` follows.
    pub fn streams_of(&self, state: &StateSchema) -> Vec<usize> {
        if let Feed::Kept(source) = &state.feed {
            return self.sources.iter().positions(|it| it.name == *source).collect();
        }
        let Feed::Sources(names) = &state.feed else {
            let owner = self.state(state.owner()).map(|it| StreamId::Stage(it.id));
            return self.streams().into_iter().positions(|it| Some(it) == owner).collect();
        };
        self.sources.iter().positions(|it| names.contains(&it.name)).collect()
    }

    pub fn state(&self, name: &str) -> Option<&StateSchema> {
        self.states.iter().find(|state| state.name == name)
    }

    /// By state index.
    pub fn ids(&self) -> Vec<StateId> {
        self.states.iter().map(|state| state.id).collect()
    }

    pub fn index_of(&self, id: StateId) -> Option<usize> {
        self.states.iter().position(|state| state.id == id)
    }

    /// The runs of ids that states have had, and none has now.
    pub fn dropped_ids(&self) -> Vec<std::ops::Range<StateId>> {
        let mut kept = self.ids();
        kept.sort_unstable();
        let starts = [StateId(0)].into_iter().chain(kept.iter().map(|id| StateId(id.0 + 1)));
        let gaps = starts.zip(kept.iter().chain([&self.next_id])).map(|(start, end)| start..*end);
        gaps.filter(|gap| !gap.is_empty()).collect()
    }

    /// Whether some state of `old` is to keep its keys for longer.
    pub fn lengthens_a_ttl_of(&self, old: &Self) -> bool {
        let mut pairs = self.states.iter().cartesian_product(&old.states);
        pairs.any(|(new, old)| old.id == new.id && is_sooner(old.timing.ttl, new.timing.ttl))
    }
}
