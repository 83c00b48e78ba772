//! Compiles a [`JobSpec`]'s expressions, which makes it a [`Plan`].
//!
//! Fields get their slots in the order in which they are first met here. The schema stores that order.

use std::sync::Arc;

use super::condition::Condition;
use super::definition::Definition;
use super::plan::{Extractor, Plan, Routing, SinkPlan, StatePlan, TimePlan};
use super::problems::Problems;
use super::spec::{
    JobSpec, OperatorPlan, SourceSpec, StateSpec, StepSpec, TimeSpec, ValueSpec, Written,
};
use super::steps::Step;
use crate::aggregate::{Aggregates, CompiledField, aggregate_names};
use crate::expr::{Compiler, Datum, Expr, Fields, Path};
use crate::format;
use crate::text::Invalid;

/// `problems` are those that were found in making `spec`. If there are any, it only adds to them.
pub fn compile(
    spec: JobSpec,
    definition: Definition,
    max_pattern_bytes: Option<usize>,
    problems: Problems,
) -> Result<Plan, Problems> {
    let JobSpec { name, partitions, source, input, steps, program, time, states } = spec;
    let (schema, reads_kafka) = (input.schema.clone(), matches!(source, SourceSpec::Kafka(_)));
    let mut job = Compilation {
        compiler: Compiler::default(),
        problems,
        extractors: Vec::new(),
        schema,
        reads_kafka,
    };
    job.compiler.patterns.max_bytes = max_pattern_bytes;
    job.compiler.aggregates = aggregate_names();
    if program.is_some() {
        job.compiler.whole_event();
    }
    let steps = steps.iter().filter_map(|step| job.step(step)).collect();
    let time = time.map(|time| job.time(time));
    let states = states.into_iter().map(|state| job.state(state)).collect();

    let Compilation { mut compiler, problems, extractors, .. } = job;
    if !problems.is_empty() {
        return Err(problems);
    }
    input.pattern.iter().for_each(|pattern| compiler.patterns.count(pattern.as_str()));
    let routing = program.map_or(Routing::Sql { steps, extractors }, Routing::Rust);
    let (pattern_bytes, fields) = (compiler.patterns.bytes, compiler.finish());
    Ok(Plan {
        name,
        partitions,
        definition,
        source,
        input,
        pattern_bytes,
        fields,
        time,
        routing,
        states,
    })
}

struct Compilation {
    compiler: Compiler,
    problems: Problems,
    extractors: Vec<Extractor>,
    schema: Option<format::Schema>,
    reads_kafka: bool,
}

impl Compilation {
    /// `None` after reporting why not.
    fn attempt<T>(
        &mut self,
        written: &Written,
        compile: impl FnOnce(&str, &mut Compiler) -> Result<T, Invalid>,
    ) -> Option<T> {
        let known = self.compiler.fields().slot_count();
        let compiled = compile(&written.text, &mut self.compiler);
        for (_, Path(path)) in self.compiler.fields().named().filter(|(slot, _)| *slot >= known) {
            let of_kafka = format::check_kafka_field(path).filter(|_| self.reads_kafka);
            let schema =
                self.schema.as_ref().filter(|_| !(self.reads_kafka && format::is_of_message(path)));
            of_kafka
                .or_else(|| schema?.lacks(path))
                .inspect(|why| self.problems.add(written.line, why));
        }
        compiled.map_err(|why| self.problems.add(written.line, why)).ok()
    }

    fn expression(&mut self, written: &Written) -> Expr {
        let compiled = self.attempt(written, |text, compiler| compiler.compile_text(text));
        compiled.unwrap_or(Expr::Constant(Datum::Null))
    }

    fn step(&mut self, step: &StepSpec) -> Option<Step> {
        Some(match step {
            StepSpec::Filter(condition) => Step::Filter(self.expression(condition)),
            StepSpec::Set(assignments) => {
                let assign = |(field, value): &(String, Written)| {
                    // The value first: in it, the field's own name still means what it did.
                    let value = self.expression(value);
                    (self.compiler.define(field), value)
                };
                Step::Set(assignments.iter().map(assign).collect())
            }
            StepSpec::Split { field, pattern, into } => {
                let whole = self.expression(field);
                // The default has no line, and is not counted against the job's patterns.
                let separator = self.attempt(pattern, |text, compiler| match pattern.line {
                    Some(_) => compiler.patterns.compile(text),
                    None => crate::expr::regex(text),
                });
                let (reread, into) = (self.compiler.later_reads(), self.compiler.define(into));
                Step::Split { whole, separator: separator?, into, reread }
            }
        })
    }

    fn time(&mut self, spec: TimeSpec) -> TimePlan {
        let (reads_before, steps_read_time) =
            (self.compiler.reads_of_set_fields, self.compiler.reads_event_time());
        let field = self.expression(&spec.field);
        let follows_steps = self.compiler.reads_of_set_fields > reads_before;
        if steps_read_time && follows_steps {
            let why = "the time comes from the steps, so they cannot use event_time(); use the field that they set";
            self.problems.add(spec.field.line, why);
        } else if Fields::read_by(&spec.field.text).event_time.is_some() {
            self.problems.add(spec.field.line, "an event's time cannot come from event_time()");
        }
        TimePlan { spec, field, follows_steps }
    }

    fn state(&mut self, spec: StateSpec) -> StatePlan {
        let (operator, has_deletions, key_parts) = match &spec.value {
            ValueSpec::Rust(operator) => (operator.clone(), false, None),
            ValueSpec::Sql(sql) => {
                let key = self.attempt(&sql.key, |text, compiler| compiler.compile_key(text));
                let key = key.unwrap_or(Expr::Constant(Datum::Null));
                let [delete_when, filter] =
                    [&sql.delete_when, &sql.filter].map(|it| Some(self.expression(it.as_ref()?)));
                let fields = sql
                    .fields
                    .iter()
                    .filter_map(|(_, it)| self.attempt(it, CompiledField::compile));
                let names = sql.fields.iter().map(|(name, _)| name.clone()).collect();
                let aggregates = Arc::new(Aggregates::of(fields.collect(), names));
                let dedup_by = sql.dedup_by.as_ref().map(|by| self.expression(by));
                let (operator, key_parts) =
                    (OperatorPlan::Aggregates(aggregates.clone()), key.key_parts().map(<[_]>::len));
                self.extractors.push(Extractor { key, delete_when, filter, dedup_by, aggregates });
                (operator, sql.delete_when.is_some(), key_parts)
            }
        };
        let mut plan = StatePlan {
            spec,
            operator,
            has_deletions,
            key_parts,
            sinks: Vec::new(),
            since: None,
            began: None,
        };
        let names =
            Vec::from_iter(plan.aggregates().iter().flat_map(|all| all.names()).map(str::to_owned));
        for (slot, spec) in (0..).zip(plan.sink_specs.clone()) {
            let compile = |text: &str, job: &mut _| {
                Condition::compile(text, &plan.spec, names.clone(), key_parts.is_some(), job)
            };
            let condition =
                spec.when.as_ref().and_then(|when| self.attempt(when, compile)).map(Arc::new);
            plan.sinks.push(SinkPlan { spec, slot, condition });
        }
        plan
    }
}
