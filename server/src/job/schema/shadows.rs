//! What a job runs while some of its states are being backfilled.
//!
//! Each of those has a *shadow*: its new version, which no reader sees. A shadow takes its events from a *history
//! source*, which is a copy of its own source that reads from the start. If the state was there before, its old
//! version goes on under its name.

use serde::{Deserialize, Serialize};

use crate::job::compile::compile;
use crate::job::spec::{InputSpec, JobSpec, StateSpec, ValueSpec, Written};
use crate::job::{Definition, JobFile, Plan, Problems};

/// No name that a user gives has a space.
const NEXT: &str = " (next)";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shadows(pub Vec<Shadow>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shadow {
    pub state: String,
    pub old: Option<OldVersion>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OldVersion {
    /// The last one that had it.
    pub file: JobFile,
    /// The steps now make events that would mean something else to it, so it takes none.
    pub is_frozen: bool,
}

impl Shadow {
    /// That of the shadow itself.
    pub fn name(&self) -> String {
        format!("{}{}", self.state, if self.old.is_some() { NEXT } else { "" })
    }

    fn old_spec(&self) -> Option<StateSpec> {
        let OldVersion { file, is_frozen } = self.old.as_ref()?;
        let mut spec = file.read().0?.states.into_iter().find(|it| it.name == self.state)?;
        if let (ValueSpec::Sql(sql), true) = (&mut spec.value, is_frozen) {
            (sql.filter, sql.delete_when) = (Some("false".into()), None);
        }
        Some(spec)
    }
}

/// The name that a shadow, the keeper of one of its joins, or a history source has once the backfill is done.
pub fn live_name(name: &str) -> String {
    InputSpec::declared_name(name).replacen(NEXT, "", 1)
}

impl Shadows {
    pub fn of(&self, state: &str) -> Option<&Shadow> {
        self.0.iter().find(|it| it.state == state)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The job of `definition`, with these shadows.
    pub fn spec(&self, definition: &Definition) -> Option<JobSpec> {
        let Definition::File(file) = definition else { return None };
        let mut job = file.read().0?;
        let declared = job.sources.len();
        for state in std::mem::take(&mut job.states) {
            let Some(shadow) = self.of(&state.name) else {
                job.states.push(state);
                continue;
            };
            let only = (state.from.is_empty()).then(|| Written::from(&*job.sources[0].name));
            let mut from = Vec::from_iter(state.from.iter().cloned().chain(only));
            for name in &mut from {
                let is_it = |it: &InputSpec| it.name == name.text && it.table.is_none();
                let Some(stream) = job.sources[..declared].iter().position(is_it) else { continue };
                if job.sources.iter().all(|it| it.history_of != Some(stream)) {
                    job.sources
                        .push(file.read().0?.sources.swap_remove(stream).into_history(stream));
                }
                name.text =
                    job.sources.iter().find(|it| it.history_of == Some(stream))?.name.clone();
            }
            // A table that has no name is found by leaving `from` out.
            from.retain(|it| !it.text.is_empty());
            let mut joins = state.joins.clone();
            for name in from.iter_mut().chain(joins.iter_mut().map(|it| &mut it.state)) {
                name.text = self.of(&name.text).map_or(name.text.clone(), Shadow::name);
            }
            let (name, shadow_of) = (shadow.name(), Some(state.name.clone()));
            job.states.extend(shadow.old_spec());
            job.states.push(StateSpec {
                name,
                shadow_of,
                from,
                joins,
                sink_specs: Vec::new(),
                ..state
            });
        }
        Some(job)
    }

    /// `plan`, which may have shadows already, with just these.
    pub fn plan(&self, plan: &Plan) -> Result<Plan, Problems> {
        match self.spec(&plan.definition).filter(|_| !self.is_empty() || plan.is_backfilling()) {
            Some(spec) => compile(spec, plan.definition.clone(), None, Problems::default()),
            None => Ok(plan.clone()),
        }
    }
}
