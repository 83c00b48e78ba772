//! Compiles one source: its steps, its time, and what each of its states takes from an event.

use super::expressions::Expressions;
use crate::expr::{self, Fields, Segment};
use crate::format;
use crate::job::lookup::Lookup;
use crate::job::plan::{Routing, SourcePlan, StatePlan, TablePlan, TimePlan};
use crate::job::problems::Problems;
use crate::job::spec::{InputSpec, OperatorPlan, SourceSpec, StepSpec, TimeSpec, Written};
use crate::job::steps::Step;

pub fn compile(
    job_name: &str,
    stream: usize,
    spec: InputSpec,
    states: &mut [StatePlan],
    job: &mut Expressions,
) -> SourcePlan {
    let loads = spec.loads();
    let InputSpec { name, source, mut input, steps, program, time, table, keep, history_of } = spec;
    let (envelope, reads_kafka) =
        (table.as_ref().and_then(|it| it.envelope.clone()), matches!(source, SourceSpec::Kafka(_)));
    // An envelope's schema is not that of its rows.
    let schema = input.schema.clone().filter(|_| envelope.is_none());
    job.check_field = Some(Box::new(move |path: &[Segment]| {
        let of_kafka = format::check_kafka_field(path).filter(|_| reads_kafka);
        of_kafka.or_else(|| {
            schema.as_ref().filter(|_| !(reads_kafka && format::is_of_message(path)))?.lacks(path)
        })
    }));
    if program.is_some() || keep.is_some() {
        job.compiler.whole_event();
    }
    let own_key = table
        .as_ref()
        .filter(|it| !sets_any_of(&steps, &it.primary_key))
        .map(|it| job.key(&it.primary_key));
    if let Some(table) = table.as_ref().filter(|_| envelope.is_some()) {
        if own_key.is_none() {
            job.problems.add(table.primary_key.line, "a delete in Debezium's envelope goes through no step, so the primary key cannot come from one");
        } else if steps.iter().any(|it| matches!(it, StepSpec::Split { .. })) {
            job.problems.add(
                table.primary_key.line,
                "a change in Debezium's envelope is one row, so it cannot be split",
            );
        }
    }
    let mut lookups = Vec::new();
    let steps = steps.iter().filter_map(|it| step(it, &mut lookups, job)).collect();
    let time = time.map(|it| compile_time(it, job));

    let kept = states
        .iter()
        .position(|it| matches!(it.operator, OperatorPlan::Kept) && it.streams == [stream]);
    let mut own = Vec::from_iter(
        states.iter_mut().enumerate().filter(|(_, it)| it.streams.contains(&stream)),
    );
    // A field that a state reads of several sources need not be in all of them.
    own.sort_by_key(|(_, state)| state.streams.len() > 1);
    let mut extractors = Vec::new();
    for (index, state) in own {
        if state.streams.len() > 1 {
            job.check_field = None;
        }
        job.compiler.source_name =
            state.is_from_a_list.then(|| InputSpec::declared_name(&name).to_owned());
        extractors.extend(job.extractor(index, state));
    }
    let table =
        table.and(extractors.first()).map(|it| TablePlan { state: it.state, own_key, envelope });
    input.is_table = table.is_some();
    input.takes_tombstones = table.as_ref().is_some_and(|it| it.own_key.is_some());
    input.pattern.iter().for_each(|pattern| job.compiler.patterns.count(pattern.as_str()));
    let lookups = lookups
        .into_iter()
        .map(|(slot, it)| Lookup { parts: job.compiler.parts_of(slot), ..it })
        .collect();
    let routing = program.map_or(Routing::Sql { steps, extractors }, Routing::Rust);
    SourcePlan {
        job: job_name.to_owned(),
        stream,
        name,
        source,
        input,
        fields: job.finish_stream(),
        time,
        routing,
        lookups,
        table,
        loads,
        kept,
        history_of,
    }
}

fn sets_any_of(steps: &[StepSpec], expression: &Written) -> bool {
    let fields = Fields::read_by(&expression.text);
    let is_read = |name: &String| {
        fields.named().any(|(_, path)| matches!(&path.0[0], Segment::Name(it) if it == name))
    };
    fields.event_time.is_some()
        || steps.iter().any(|step| match step {
            StepSpec::Filter(_) => false,
            StepSpec::Set(assignments) => assignments.iter().any(|(name, _)| is_read(name)),
            StepSpec::Split { into, .. } => is_read(into),
            StepSpec::Lookup(lookup) => is_read(&lookup.into),
        })
}

/// A lookup is added to `lookups`, with the slot of its entry.
fn step(
    step: &StepSpec,
    lookups: &mut Vec<(usize, Lookup)>,
    job: &mut Expressions,
) -> Option<Step> {
    Some(match step {
        StepSpec::Filter(condition) => Step::Filter(job.expression(condition)),
        StepSpec::Set(assignments) => {
            let assign = |(field, value): &(String, Written)| {
                // The value first: in it, the field's own name still means what it did.
                let value = job.expression(value);
                (job.compiler.define(field), value)
            };
            Step::Set(assignments.iter().map(assign).collect())
        }
        StepSpec::Split { field, pattern, into } => {
            let whole = job.expression(field);
            // The default has no line, and is not counted against the job's patterns.
            let separator = job.attempt(pattern, |text, compiler| match pattern.line {
                Some(_) => compiler.patterns.compile(text),
                None => expr::regex(text),
            });
            let (reread, into) = (job.compiler.later_reads(), job.compiler.define(into));
            Step::Split { whole, separator: separator?, into, reread }
        }
        StepSpec::Lookup(spec) => {
            let (key, index) = (job.key(&spec.key), lookups.len());
            let lookup = Lookup {
                spec: spec.clone(),
                key_parts: key.key_parts().map(<[_]>::len),
                parts: Vec::new(),
            };
            lookups.push((job.compiler.define_entry(&spec.into), lookup));
            Step::Lookup { index, state: spec.state.text.clone(), key, missing: spec.missing }
        }
    })
}

fn compile_time(spec: TimeSpec, job: &mut Expressions) -> TimePlan {
    let (reads_before, steps_read_time) =
        (job.compiler.reads_of_set_fields, job.compiler.reads_event_time());
    let field = job.expression(&spec.field);
    let follows_steps = job.compiler.reads_of_set_fields > reads_before;
    if steps_read_time && follows_steps {
        let why = "the time comes from the steps, so they cannot use event_time(); use the field that they set";
        job.problems.add(spec.field.line, why);
    } else if Fields::read_by(&spec.field.text).event_time.is_some() {
        job.problems.add(spec.field.line, "an event's time cannot come from event_time()");
    }
    TimePlan { spec, field, follows_steps }
}

/// Those of another job are checked against its state as they run.
pub fn check_lookups(source: &SourcePlan, states: &[StatePlan], problems: &mut Problems) {
    for lookup in &source.lookups {
        let checked =
            match states.iter().find(|it| lookup.job.is_none() && it.name == lookup.state.text) {
                Some(state) => lookup.check(state).map(drop),
                None => lookup.query(None).map(drop),
            };
        checked.unwrap_or_else(|why| problems.add(lookup.state.line, why));
    }
}
