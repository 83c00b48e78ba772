//! Compiles a [`JobSpec`]: ties its states to what they come from, and compiles its expressions. That makes
//! it a [`Plan`].
//!
//! Fields get their slots in the order in which they are first met here. The schema stores that order.

mod expressions;
mod graph;
mod source;
mod stage;

use std::sync::Arc;

use expressions::Expressions;

use super::condition::Condition;
use super::definition::Definition;
use super::plan::{Plan, SinkPlan, StatePlan};
use super::problems::Problems;
use super::spec::JobSpec;

/// `problems` are those that were found in making `spec`. If there are any, it only adds to them.
pub fn compile(
    spec: JobSpec,
    definition: Definition,
    max_pattern_bytes: Option<usize>,
    mut problems: Problems,
) -> Result<Plan, Problems> {
    let JobSpec { name, partitions, sources, states } = spec;
    let (mut states, depths) = graph::connect(&name, &sources, states, &mut problems);
    let mut job = Expressions::new(max_pattern_bytes, problems);
    let sources = sources.into_iter().enumerate();
    let sources =
        Vec::from_iter(sources.map(|(stream, it)| {
            Arc::new(source::compile(&name, stream, it, &mut states, &mut job))
        }));
    // A stage is checked against the fields of the states that it reads.
    let mut stages = Vec::from_iter(
        depths
            .into_iter()
            .map(|(depth, state)| stage::compile(state, depth, &mut states, &mut job)),
    );
    stages.sort_by_key(|stage| stage.state);
    states.iter_mut().for_each(|state| compile_sinks(state, &mut job));
    sources.iter().for_each(|source| source::check_lookups(source, &states, &mut job.problems));
    let pattern_bytes = job.compiler.patterns.bytes;
    if !job.problems.is_empty() {
        return Err(job.problems);
    }
    Ok(Plan { name, partitions, definition, pattern_bytes, sources, stages, states })
}

fn compile_sinks(state: &mut StatePlan, job: &mut Expressions) {
    let names =
        Vec::from_iter(state.aggregates().iter().flat_map(|all| all.names()).map(str::to_owned));
    for (slot, spec) in (0..).zip(state.sink_specs.clone()) {
        let compile = |text: &str, job: &mut _| {
            Condition::compile(text, &state.spec, names.clone(), state.key_parts.is_some(), job)
        };
        let condition =
            spec.when.as_ref().and_then(|when| job.attempt(when, compile)).map(Arc::new);
        state.sinks.push(SinkPlan { spec, slot, condition });
    }
}
