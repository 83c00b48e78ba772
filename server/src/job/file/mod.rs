//! Reads a job file into a [`JobSpec`].
//!
//! Reading goes on past a problem, with a default in place of what is wrong, so that every problem is
//! found at once. A spec that came with problems is never run.

mod dataflow;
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
use super::spec::{self, InputSpec, JobSpec, SqlValue, StateSpec, StepSpec, ValueSpec, Written};
use super::steps::MAX_STEPS;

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
        let sources = self.read_sources(job);
        let tables = job.get("state").map(|it| it.items("written [[state]]")).unwrap_or_default();
        if tables.is_empty() && !sources.iter().any(|it| it.table.is_some() && !it.name.is_empty())
        {
            job.problem::<()>("a job needs at least one [[state]]");
        }
        let mut names = Vec::new();
        let states = tables.iter().filter_map(|table| {
            table.section(|state| Some(self.read_state(state, table.line(), &mut names)))
        });
        JobSpec {
            name: name.unwrap_or_default(),
            partitions: partitions.map_or(spec::DEFAULT_PARTITIONS, |count| count as u32),
            sources,
            states: states.collect(),
        }
    }

    fn read_sources(&self, job: &mut Section) -> Vec<InputSpec> {
        let Some(named) = job.get("sources") else {
            let source =
                job.get("source").and_then(|it| it.section(|it| Some(self.read_source("", it))));
            return vec![with_steps_and_time(source.unwrap_or_default(), job, "[[step]]")];
        };
        for (name, place) in [
            ("source", "[sources.NAME]"),
            ("time", "[sources.NAME]"),
            ("step", "[[sources.NAME.step]]"),
        ] {
            job.get(name).inspect(|it| {
                _ = it.problem::<()>(format!("with named sources, '{name}' goes in {place}"))
            });
        }
        let members = named.members().filter(|it| (1..=spec::MAX_SOURCES).contains(&it.len()));
        let members = members.or_else(|| {
            named.problem(format!(
                "'sources' must be from 1 to {} tables, such as [sources.orders]",
                spec::MAX_SOURCES
            ))
        });
        let read = |table: Setting| {
            spec::check_name(table.name).unwrap_or_else(|why| _ = table.problem::<()>(why));
            let source = table.section(|it| {
                Some(with_steps_and_time(
                    self.read_source(table.name, it),
                    it,
                    "[[sources.NAME.step]]",
                ))
            });
            InputSpec { name: table.name.to_owned(), ..source.unwrap_or_default() }
        };
        members
            .map_or_else(|| vec![InputSpec::default()], |all| all.into_iter().map(read).collect())
    }

    fn read_source(&self, name: &str, settings: &mut Section) -> InputSpec {
        let (source, input) = source::read(settings, self, name).unwrap_or_default();
        let table = dataflow::read_table(settings);
        let keep = settings.get("keep").and_then(|it| match (&table, source.is_pushed()) {
            (Some(_), _) => it.problem("'keep' is for events; a table keeps its rows anyway"),
            (_, false) => it
                .problem("'keep' is for posts and sockets; this source can be read again as it is"),
            _ => it.positive_duration(),
        });
        InputSpec { source, input, table, keep, ..InputSpec::default() }
    }

    fn read_state<'d>(
        &self,
        state: &mut Section<'d>,
        line: usize,
        names: &mut Vec<&'d str>,
    ) -> StateSpec {
        let name = state.require("name", "\"clicksByItem\"").and_then(|name| {
            name.parsed(|name| spec::check_state_name(name, names.iter().copied()).map(|()| name))
        });
        names.extend(name);
        let key = state
            .require("key", "\"itemId\"")
            .and_then(Setting::key)
            .unwrap_or_else(|| "NULL".into());
        let [delete_when, filter] = ["delete_when", "where"].map(|it| state.get(it)?.written());
        let fields = state.require("value", "\"count(*)\"").map(read_fields).unwrap_or_default();
        let ignore_case = state.get("ignore_case").and_then(Setting::flag).unwrap_or(false);
        let window = state.get("window");
        let windowing = window.and_then(|it| it.section(|it| time::read_window(it)));
        let ttl = state.get("ttl").and_then(Setting::positive_duration);
        let (dedup_by, dedup) =
            (state.get("dedup")).and_then(|it| it.section(|it| Some(time::read_dedup(it)))).unzip();
        let sinks = state.get("sink").map(Setting::one_or_several).unwrap_or_default();
        if let Some(extra) = sinks.get(spec::MAX_SINKS) {
            extra.problem::<()>(format!("a state can have at most {} sinks", spec::MAX_SINKS));
        }
        let read_sink =
            |it: &mut Section| sink::read(it, &self.directory, window.is_some(), self.is_new);
        let sink_specs = sinks.into_iter().filter_map(|it| it.section(read_sink)).collect();
        let value = ValueSpec::Sql(SqlValue { key, delete_when, filter, fields, dedup_by });
        let name = name.unwrap_or_default().to_owned();
        let (from, is_from_a_list) = state.get("from").map(dataflow::read_from).unwrap_or_default();
        let (line, joins) =
            (Some(line), state.get("join").map(dataflow::read_joins).unwrap_or_default());
        StateSpec {
            name,
            line,
            from,
            is_from_a_list,
            joins,
            value,
            ignore_case,
            windowing,
            ttl,
            dedup,
            sink_specs,
            is_private: false,
            backfills: state.get("backfill").and_then(Setting::flag).unwrap_or(false),
            shadow_of: None,
        }
    }
}

/// `header` is how a step is written there.
fn with_steps_and_time(source: InputSpec, section: &mut Section, header: &str) -> InputSpec {
    let tables =
        section.get("step").map(|it| it.items(&format!("written {header}"))).unwrap_or_default();
    if let Some(extra) = tables.get(MAX_STEPS) {
        extra.problem::<()>(format!("a source can have at most {MAX_STEPS} steps"));
    }
    let steps = tables.iter().filter_map(|table| table.section(read_step)).collect();
    let time = section.get("time").and_then(|table| table.section(|it| Some(time::read(it))));
    InputSpec { steps, time, ..source }
}

fn read_step(step: &mut Section) -> Option<StepSpec> {
    match ["filter", "set", "split", "lookup"].map(|name| step.get(name)) {
        [None, None, None, Some(lookup)] => {
            lookup.section(dataflow::read_lookup).map(StepSpec::Lookup)
        }
        [Some(filter), None, None, None] => filter.written().map(StepSpec::Filter),
        [None, Some(set), None, None] => {
            let members = set.members().or_else(|| {
                set.problem("'set' must be a table, such as { total = \"price * count\" }")
            })?;
            let assign = |member: Setting| Some((member.name.to_owned(), member.written()?));
            Some(StepSpec::Set(members.into_iter().filter_map(assign).collect()))
        }
        [None, None, Some(split), None] => split.section(|split| {
            let field = split.expression("field", "\"line\"");
            let pattern = split.get("pattern").and_then(Setting::written);
            let into = split.require("into", "\"word\"").and_then(Setting::text);
            Some(StepSpec::Split {
                field,
                pattern: pattern.unwrap_or_else(|| DEFAULT_SEPARATOR.into()),
                into: into.unwrap_or_default().to_owned(),
            })
        }),
        _ => step.problem("a step has exactly one of filter, set, split and lookup"),
    }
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
