//! What a job's stored data depends on. The catalog keeps the current schema, and each partition's
//! ledger the one that its store is in.
//!
//! A partition can miss a revision, if the node dies as it converts. So what calls for work on the
//! store is recorded as the revision that last called for it, and is not found by comparing settings.

mod conflict;
mod lineage;
mod state;
#[cfg(test)]
mod tests;
mod timing;
mod version_1;

use conflict::Comparison;
use itertools::Itertools;
use lineage::Lineage;
use qstate_proto::{ApiError, Overrides};
use serde::{Deserialize, Serialize};
pub use state::StateSchema;
use state::{Formula, Kind};
use timing::is_sooner;
pub use timing::{SinkSchema, Timing};
pub use version_1::Version1Schema;

use super::plan::Routing;
use super::{Definition, OperatorPlan, Plan, SinkSpec};
use crate::error;
use crate::format::Format;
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
    /// By slot: the field of the record that fills it, if one does.
    pub fields: Vec<Option<String>>,
    /// The expression for an event's time, unless that is its arrival.
    time: Option<String>,
    /// Watermarks from before this revision are of another time.
    pub time_since: Revision,
    source: SourceSchema,
    /// Marks from before this revision are another source's.
    pub marks_since: Revision,
    /// A source that ended before this revision may have more.
    pub source_since: Revision,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct SourceSchema {
    /// What its marks are places in.
    medium: String,
    /// Which part of that it reads.
    extent: String,
    reads_csv_files: bool,
}

impl SourceSchema {
    fn of(plan: &Plan) -> Self {
        let (medium, extent) = plan.source.medium_and_extent();
        let is_csv = |hint| plan.input.format_for(hint, &plan.fields) == Format::Csv;
        let reads_csv_files = plan.source.format_hint().is_some_and(is_csv);
        Self { medium, extent, reads_csv_files }
    }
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
        let ids = (0..).map(StateId);
        let states: Vec<_> =
            plan.states.iter().zip(ids).map(|(state, id)| StateSchema::new(state, id)).collect();
        let mut fields = vec![None; plan.fields.slot_count()];
        plan.fields.named().for_each(|(slot, path)| fields[slot] = Some(path.to_string()));
        Self {
            next_id: StateId(states.len() as u32),
            states,
            fields,
            time: plan.time.as_ref().map(|time| time.spec.field.text.clone()),
            source: SourceSchema::of(plan),
            ..Self::default()
        }
    }

    /// The schema once the job has become its `successor` at the time `now`. It is equal to this one if
    /// nothing that is stored is affected.
    ///
    /// The error is a `conflict` that names all that would lose data, or a `bad_request` for
    /// `overrides` that make no sense.
    pub fn evolve(
        &self,
        successor: Successor,
        overrides: &Overrides,
        now: Millis,
    ) -> Result<Self, ApiError> {
        let (plan, reset) = (successor.plan, &overrides.reset);
        let fresh = Self::new(&self.fitted_apart_from(reset, plan));
        let lineage = Lineage::between(successor.of, &plan.definition);
        let comparison = Comparison { old: self, new: &fresh, lineage };
        let (old, new) = (&self.source, &fresh.source);
        if new.reads_csv_files && !old.reads_csv_files && old.extent == new.extent {
            return Err(error::conflict(
                "the source's files cannot become CSV, since the job is past where their headers \
                 would be; give it other files",
            ));
        }
        comparison.check(overrides)?;
        let used_up = || error::conflict("the job has had too many updates");
        let revision = self.revision.checked_add(1).ok_or_else(used_up)?;
        let since = |has_changed: bool, before| if has_changed { revision } else { before };
        let mut next = Self {
            revision: self.revision,
            next_id: self.next_id,
            time_since: since(comparison.time().is_some(), self.time_since),
            marks_since: since(
                !super::spec::shares_marks(&old.medium, &new.medium),
                self.marks_since,
            ),
            source_since: since(old != new, self.source_since),
            ..fresh
        };
        let destinations =
            |sinks: &[SinkSpec]| Vec::from_iter(sinks.iter().map(|it| it.destination.clone()));
        let old_specs =
            if let Definition::File(file) = successor.of { file.read().0 } else { None };
        for (state, planned) in next.states.iter_mut().zip(&plan.states) {
            if let Some(old) = self.state(&state.name) {
                let old_spec =
                    old_specs.iter().flat_map(|it| &it.states).find(|it| it.name == state.name);
                let (from, to) = (
                    destinations(old_spec.map_or(&[], |it| &it.sink_specs)),
                    destinations(&planned.sink_specs),
                );
                let has_new_fields = !state.is_shown_like(old);
                state.timing.take_over_sinks(&old.timing, [&from, &to], revision, has_new_fields);
            }
            match self.state(&state.name).filter(|old| !reset.contains(&old.name)) {
                Some(old) => state.take_over(old, revision),
                None => {
                    (state.id, state.since) = (next.next_id, Some(now));
                    next.next_id.0 = state.id.0.checked_add(1).ok_or_else(used_up)?;
                }
            }
        }
        next.revision = since(next != *self, self.revision);
        Ok(next)
    }

    /// The names of the states that `successor` cannot take over unless it is told how.
    pub fn states_lost_to(&self, Successor { plan, of }: Successor) -> Vec<String> {
        let (new, lineage) =
            (Self::new(&self.fitted(plan)), Lineage::between(of, &plan.definition));
        let comparison = Comparison { old: self, new: &new, lineage };
        comparison.losses().map(|loss| loss.state.to_owned()).collect()
    }

    /// Whether the frames that were logged under this schema mean the same to `plan`'s states.
    pub fn fits(&self, plan: &Plan) -> bool {
        let fresh = Self::new(&self.fitted(plan));
        let comparison = Comparison { old: self, new: &fresh, lineage: Lineage::default() };
        let is_alike = |(old, new): (&StateSchema, &StateSchema)| {
            let is_logged =
                |it: &StateSchema| Vec::from_iter(it.columns().iter().map(|it| it.is_live));
            (&old.name, is_logged(old)) == (&new.name, is_logged(new))
                && old.timing.is_replayed_like(&new.timing)
        };
        comparison.time().is_none()
            && self.states.len() == fresh.states.len()
            && self.states.iter().zip(&fresh.states).all(is_alike)
            && comparison.losses().next().is_none()
    }

    /// `plan`, with what only its stored states can tell: since when each has counted, what its rows
    /// hold, and on which day its weeks start. A job runs by this plan.
    pub fn fitted(&self, plan: &Plan) -> Plan {
        self.fitted_apart_from(&[], plan)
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
            if let (OperatorPlan::Aggregates(all), Routing::Sql { extractors, .. }) =
                (&mut state.operator, &mut plan.routing)
            {
                let arranged = stored.and_then(|stored| all.arranged(&stored.columns()));
                *all = arranged.unwrap_or_else(|| all.as_written().clone());
                extractors[index].aggregates = all.clone();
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

    pub fn has_event_time(&self) -> bool {
        self.time.is_some()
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
