//! Reads a job file into a [`JobSpec`].
//!
//! Reading goes on past a problem, with a default in place of what is wrong, so that every problem is
//! found at once. A spec that came with problems is never run.

mod endpoint;
mod kafka;
mod section;
mod sink;
mod source;
mod time;

use section::{Document, Section, Setting};

use super::compile::compile;
use super::definition::{Definition, JobFile};
use super::plan::Plan;
use super::problems::Problems;
use super::spec::{self, JobSpec, SqlValue, StateSpec, StepSpec, ValueSpec, Written};
use super::steps::MAX_STEPS;
use crate::expr;

const DEFAULT_SEPARATOR: &str = r"\s+";

impl JobFile {
    pub fn check(&self) -> Result<Plan, Problems> {
        self.check_within(usize::MAX)
    }

    /// The same, and refuses patterns that take more than `max_bytes` in all.
    pub fn check_within(&self, max_bytes: usize) -> Result<Plan, Problems> {
        let (spec, problems) = self.read();
        let Some(spec) = spec else { return Err(problems) };
        compile(spec, Definition::File(self.clone()), Some(max_bytes), problems)
    }

    /// As much of the job as can be read.
    pub(super) fn read(&self) -> (Option<JobSpec>, Problems) {
        Document::read(&self.text, |job| Some(self.read_job(job)))
    }

    fn read_job(&self, job: &mut Section) -> JobSpec {
        let name = job
            .require("name", "\"clicks\"")
            .and_then(|name| name.parsed(|name| spec::check_name(name).map(|()| name.to_owned())));
        let partitions =
            job.get("partitions").and_then(|n| n.integer(1..=spec::MAX_PARTITIONS.into()));
        let source = job.get("source");
        let source = source.and_then(|it| it.section(|it| source::read(it, self)));
        let (source, input) = source.unwrap_or_default();

        let tables = job.get("step").map(|it| it.items("written [[step]]")).unwrap_or_default();
        if let Some(extra) = tables.get(MAX_STEPS) {
            extra.problem::<()>(format!("a job can have at most {MAX_STEPS} steps"));
        }
        let steps = tables.iter().filter_map(|table| table.section(read_step)).collect();
        let time = job.get("time").map(|table| table.section(|it| Some(time::read(it))));

        let tables = job.get("state").map(|it| it.items("written [[state]]")).unwrap_or_default();
        if tables.is_empty() {
            job.problem::<()>("a job needs at least one [[state]]");
        }
        let mut names = Vec::new();
        let states = tables.iter().filter_map(|table| {
            table.section(|state| Some(self.read_state(state, &mut names, time.is_some())))
        });
        JobSpec {
            name: name.unwrap_or_default(),
            partitions: partitions.map_or(spec::DEFAULT_PARTITIONS, |count| count as u32),
            source,
            input,
            steps,
            program: None,
            states: states.collect(),
            time: time.flatten(),
        }
    }

    fn read_state<'d>(
        &self,
        state: &mut Section<'d>,
        names: &mut Vec<&'d str>,
        has_event_time: bool,
    ) -> StateSpec {
        let name = state.require("name", "\"clicksByItem\"").and_then(|name| {
            name.parsed(|name| spec::check_state_name(name, names.iter().copied()).map(|()| name))
        });
        names.extend(name);
        let key =
            state.require("key", "\"itemId\"").and_then(read_key).unwrap_or_else(|| "NULL".into());
        let [delete_when, filter] = ["delete_when", "where"].map(|it| state.get(it)?.written());
        let fields = state.require("value", "\"count(*)\"").map(read_fields).unwrap_or_default();
        let ignore_case = state.get("ignore_case").and_then(Setting::flag).unwrap_or(false);
        let window = state.get("window");
        let windowing =
            window.and_then(|it| it.section(|it| time::read_window(it, has_event_time)));
        let ttl = state.get("ttl").and_then(Setting::positive_duration);
        let (dedup_by, dedup) = (state.get("dedup"))
            .and_then(|it| it.section(|it| Some(time::read_dedup(it, has_event_time))))
            .unzip();
        let sinks = state.get("sink").map(Setting::one_or_several).unwrap_or_default();
        if let Some(extra) = sinks.get(spec::MAX_SINKS) {
            extra.problem::<()>(format!("a state can have at most {} sinks", spec::MAX_SINKS));
        }
        let read_sink =
            |it: &mut Section| sink::read(it, &self.directory, window.is_some(), self.is_new);
        let sink_specs = sinks.into_iter().filter_map(|it| it.section(read_sink)).collect();
        let value = ValueSpec::Sql(SqlValue { key, delete_when, filter, fields, dedup_by });
        let name = name.unwrap_or_default().to_owned();
        StateSpec { name, value, ignore_case, windowing, ttl, dedup, sink_specs, is_private: false }
    }
}

fn read_step(step: &mut Section) -> Option<StepSpec> {
    match ["filter", "set", "split"].map(|name| step.get(name)) {
        [Some(filter), None, None] => filter.written().map(StepSpec::Filter),
        [None, Some(set), None] => {
            let members = set.members().or_else(|| {
                set.problem("'set' must be a table, such as { total = \"price * count\" }")
            })?;
            let assign = |member: Setting| Some((member.name.to_owned(), member.written()?));
            Some(StepSpec::Set(members.into_iter().filter_map(assign).collect()))
        }
        [None, None, Some(split)] => split.section(|split| {
            let field = split.expression("field", "\"line\"");
            let pattern = split.get("pattern").and_then(Setting::written);
            let into = split.require("into", "\"word\"").and_then(Setting::text);
            Some(StepSpec::Split {
                field,
                pattern: pattern.unwrap_or_else(|| DEFAULT_SEPARATOR.into()),
                into: into.unwrap_or_default().to_owned(),
            })
        }),
        _ => step.problem("a step has exactly one of filter, set and split"),
    }
}

fn read_key(key: Setting) -> Option<Written> {
    if key.kind() != "array" {
        return key.written();
    }
    let parts: Vec<_> =
        key.items("a list").into_iter().map(Setting::written).collect::<Option<_>>()?;
    let Some(first) = parts.first() else { return key.problem("'key' needs at least one part") };
    // By itself, a part cannot run into the next, and its problem has its own line.
    let texts =
        key.items("a list").into_iter().map(|it| it.parsed(|it| Ok(expr::parse(it)?.to_string())));
    let texts: Vec<_> = texts.collect::<Option<_>>()?;
    Some(Written { text: format!("[{}]", texts.join(", ")), line: first.line })
}

fn read_fields(value: Setting) -> Vec<(Option<String>, Written)> {
    let Some(members) = value.members() else {
        return value.written().map(|call| (None, call)).into_iter().collect();
    };
    if members.is_empty() {
        value.problem::<()>("'value' needs at least one aggregate");
    }
    let field = |member: Setting| Some((Some(member.name.to_owned()), member.written()?));
    members.into_iter().filter_map(field).collect()
}
