//! What a Rust job's streams have declared so far.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::{Sink, Window, millis};
use crate::job::spec::{self, LookupSpec, Missing, OperatorPlan, StateSpec, StepSpec, ValueSpec};
use crate::text::Invalid;

/// One stream's handle to what all of a job's streams share.
#[derive(Clone, Default)]
pub(crate) struct Declared {
    /// A window can be checked only once it is known whether the job has event time.
    states: Rc<RefCell<Vec<Unchecked>>>,
    /// Each source's name with that of a state which it looks up.
    lookups: Rc<RefCell<BTreeSet<(String, String)>>>,
    /// The names of the sources that this stream comes from.
    sources: BTreeSet<String>,
}

type Unchecked = (StateSpec, Option<Window>, Option<Sink>);

impl Declared {
    pub(super) fn of_source(&self, name: &str) -> Self {
        Self { sources: [name.to_owned()].into(), ..self.clone() }
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        Self { sources: &self.sources | &other.sources, ..self.clone() }
    }

    pub(super) fn add_lookup(&self, state: &str) {
        self.lookups
            .borrow_mut()
            .extend(self.sources.iter().map(|it| (it.clone(), state.to_owned())));
    }

    /// The steps that stand for a source's lookups in its plan. Their keys come from the job's code.
    pub(super) fn lookups_of(&self, source: &str) -> Vec<StepSpec> {
        let step = |name: &String| {
            let (job, state) = name
                .split_once('/')
                .map_or((None, &**name), |(job, it)| (Some(job.to_owned()), it));
            let (state, key, into) = (state.into(), "NULL".into(), name.clone());
            StepSpec::Lookup(LookupSpec {
                job,
                state,
                key,
                into,
                missing: Missing::Null,
                windows: Vec::new(),
            })
        };
        self.lookups.borrow().iter().filter(|it| it.0 == source).map(|it| step(&it.1)).collect()
    }

    /// Returns the state's index among these.
    pub(super) fn push(&self, mut spec: StateSpec, window: Option<Window>) -> usize {
        spec.from
            .extend(self.sources.iter().filter(|it| !it.is_empty()).map(|it| it.as_str().into()));
        spec.is_from_a_list = spec.from.len() > 1;
        let mut states = self.states.borrow_mut();
        states.push((spec, window, None));
        states.len() - 1
    }

    pub(super) fn set_ttl(&self, index: usize, ttl: Duration) {
        self.states.borrow_mut()[index].0.ttl = Some(millis(ttl));
    }

    pub(super) fn set_sink(&self, index: usize, sink: Sink) {
        self.states.borrow_mut()[index].2 = Some(sink);
    }

    pub fn check(&self) -> Result<Vec<StateSpec>, Invalid> {
        let mut states: Vec<StateSpec> = Vec::new();
        for (mut state, window, sink) in self.states.take() {
            spec::check_state_name(&state.name, states.iter().map(|state| state.name.as_str()))?;
            let checked = check_state(&mut state, window, sink);
            checked.map_err(|problem| format!("state '{}': {problem}", state.name))?;
            states.push(state);
        }
        let is_of_process = |it: &&StateSpec| {
            matches!(
                it.value,
                ValueSpec::Rust(OperatorPlan::Process(_) | OperatorPlan::Managed { .. })
            )
        };
        let mut followed =
            states.iter().flat_map(|it| it.from.iter().chain(it.joins.iter().map(|it| &it.state)));
        match followed
            .find(|name| states.iter().filter(is_of_process).any(|it| it.name == name.text))
        {
            Some(name) => Err(format!(
                "'{}' is a process function's, so it has no rows; use a lookup",
                name.text
            )
            .into()),
            None => Ok(states),
        }
    }
}

fn check_state(
    state: &mut StateSpec,
    window: Option<Window>,
    sink: Option<Sink>,
) -> Result<(), Invalid> {
    state.windowing = window.map(|window| window.check()).transpose()?;
    if let (ValueSpec::Rust(OperatorPlan::Fold(fold)), Some(windowing)) =
        (&state.value, &state.windowing)
        && windowing.kind() != "tumbling"
        && !fold.can_merge()
    {
        return Err(format!("a fold over {} windows needs Fold::merge", windowing.kind()).into());
    }
    if state.ttl == Some(0) {
        return Err("a ttl must be at least a millisecond".into());
    }
    if let Some(sink) = sink {
        state.sink_specs.push(sink.0?);
    }
    Ok(())
}
