//! What a plan says of its past: which input it keeps, and what a backfill of each state can and cannot do.

mod labels;

pub use labels::{LabelPlan, LabelRead, gives_a_list};
use std::sync::Arc;

use super::plan::{Plan, SourcePlan, StatePlan};

impl SourcePlan {
    /// It is the history of pushed input, so each of its frames has the clock at which the records first arrived.
    pub fn has_own_clock(&self) -> bool {
        self.history_of.is_some() && self.source.is_pushed()
    }
}

impl StatePlan {
    /// Whether what it holds depends on when its events arrive.
    pub fn goes_by_arrival(&self) -> bool {
        !self.has_event_time && (self.windowing.is_some() || self.dedup.is_some() || self.decays())
    }
}

impl Plan {
    /// Those that the job names, without the history sources of a backfill.
    pub fn declared_sources(&self) -> &[Arc<SourcePlan>] {
        &self.sources[..self.sources.partition_point(|it| it.history_of.is_none())]
    }

    pub fn is_backfilling(&self) -> bool {
        self.states.iter().any(|it| it.shadow_of.is_some())
    }

    /// The index of the shadow of the state `name`, if that is being backfilled.
    pub fn shadow_of(&self, name: &str) -> Option<usize> {
        self.states.iter().position(|it| it.shadow_of.as_deref() == Some(name))
    }

    /// Why `state` could not be backfilled, if it could not.
    pub fn backfill_refusal(&self, state: &StatePlan) -> Option<String> {
        let sources = Vec::from_iter(state.streams.iter().filter_map(|it| self.sources.get(*it)));
        sources.iter().find_map(|source| {
            let (title, live) = (source.title(), &self.sources[source.history_of.unwrap_or(source.stream)]);
            let needs_arrival = state.goes_by_arrival();
            let is_new = |name: &&String| self.states.iter().any(|it| it.name == **name && it.shadow_of.is_some());
            let mut looked_up = source.lookups.iter().filter(|it| it.job.is_none()).map(|it| &it.state.text);
            Some(match live.kept {
                None if source.source.is_pushed() => format!(
                    "{title} has no history, since its records are not kept; with a setting such as keep = \"7d\" they are from then on"
                ),
                None if needs_arrival => format!("it goes by when events arrive, which {title} cannot tell of old ones; give that a 'time'"),
                Some(_) if (needs_arrival || state.ttl.is_some()) && sources.len() > 1 => {
                    "it goes by when events arrive, and the histories of its sources are read one after another".to_owned()
                }
                _ => format!("{title} looks up '{}', which is new too; backfill that first", looked_up.find(is_new)?),
            })
        })
    }

    /// What would stop the backfill of each state that asks for one, or make it differ from having been there.
    pub fn backfill_remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for state in self.states.iter().filter(|it| it.backfills) {
            let name = &state.name;
            remarks.extend(
                self.backfill_refusal(state)
                    .map(|why| format!("state '{name}' cannot be backfilled: {why}")),
            );
            for source in state.streams.iter().filter_map(|it| self.sources.get(*it)) {
                remarks.extend(source.lookups.iter().map(|it| {
                    let looked_up = &it.state.text;
                    format!("in a backfill of state '{name}', each lookup sees '{looked_up}' as it is then, and not as it was at the event")
                }));
                if state.ttl.is_some() && !source.source.is_pushed() {
                    remarks.push(format!("in a backfill of state '{name}', 'ttl' runs from when each event is read again"));
                }
            }
        }
        remarks
    }
}
