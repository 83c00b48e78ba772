//! A compiled job, which is all that the engine sees.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use derive_more::{Deref, DerefMut};

use super::condition::Condition;
use super::definition::Definition;
use super::extractor::Extractor;
use super::lookup::Lookup;
use super::spec::{InputSpec, OperatorPlan, SinkSpec, Socket, SourceSpec, StateSpec, TimeSpec};
use super::stage::Stage;
use super::steps::Step;
use super::user::Program;
use crate::access::Access;
use crate::aggregate::Aggregates;
use crate::expr::{Expr, Fields, Part, Parts, Path, Segment};
use crate::format::{self, debezium};
use crate::text::Invalid;
use crate::time::{Aligned, Millis, Shape, WatermarkRule};

/// A frame is of one *stream*. Those are numbered: first the sources, and then the stages.
#[derive(Clone)]
pub struct Plan {
    pub name: String,
    pub partitions: u32,
    pub definition: Definition,
    /// What its regular expressions take in memory.
    pub pattern_bytes: usize,
    pub sources: Vec<Arc<SourcePlan>>,
    /// In the order of their states.
    pub stages: Vec<Stage>,
    /// Frames know a state by its index here, and the store by its id in the job's schema.
    pub states: Vec<StatePlan>,
}

#[derive(Clone)]
pub struct SourcePlan {
    /// The name of its job.
    pub job: String,
    pub stream: usize,
    /// It is empty in the short form, for a job with one source.
    pub name: String,
    pub source: SourceSpec,
    pub input: format::Options,
    pub fields: Fields,
    /// `None` times events by their arrival.
    pub time: Option<TimePlan>,
    pub routing: Routing,
    /// Its steps know these by their indexes.
    pub lookups: Vec<Lookup>,
    pub table: Option<TablePlan>,
    /// A lookup waits for it to read what it has at the start.
    pub loads: bool,
    /// The state that has its kept input.
    pub kept: Option<usize>,
    /// In a backfill: the source whose past it reads. All such sources come last.
    pub history_of: Option<usize>,
}

/// For a source whose only state is its table.
#[derive(Clone)]
pub struct TablePlan {
    pub state: usize,
    /// The primary key, if it needs no step. A delete may have nothing else.
    pub own_key: Option<Expr>,
    pub envelope: Option<debezium::Columns>,
}

/// What a state is given.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Takes {
    Events,
    /// It is a table, so each replaces or deletes a row. Debezium may mark a column as unavailable.
    Records {
        may_lack_columns: bool,
    },
    /// A stage's [edits](super::RowEdit).
    Edits,
}

/// One of a job's edges. Their order in the job is their *edge index*.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Edge {
    /// The states that changes go from and to.
    pub from: usize,
    pub to: usize,
    /// 0 for `from`, and then the joins.
    pub number: usize,
}

/// How a record becomes events for the states.
#[derive(Clone)]
pub enum Routing {
    /// By expressions, with an extractor for each state that comes from the source.
    Sql {
        steps: Vec<Step>,
        extractors: Vec<Extractor>,
    },
    Rust(Arc<dyn Program>),
}

#[derive(Debug, Clone)]
pub struct TimePlan {
    pub spec: TimeSpec,
    pub field: Expr,
    /// The field is one that a step sets, so each event is timed after the steps. Otherwise the
    /// record is timed before them, and moves the watermark even if it is filtered out.
    pub follows_steps: bool,
}

/// A state's spec, which it dereferences to, and what has been worked out from that.
#[derive(Clone, Deref, DerefMut)]
pub struct StatePlan {
    #[deref]
    #[deref_mut]
    pub spec: StateSpec,
    pub operator: OperatorPlan,
    pub takes: Takes,
    /// Those whose frames it is given, and whose watermarks it follows.
    pub streams: Vec<usize>,
    pub has_event_time: bool,
    /// By the number of its edges: the state that each is from.
    pub upstream: Vec<usize>,
    /// Some edge is from it.
    pub has_followers: bool,
    /// Whether it has a `delete_when`.
    pub has_deletions: bool,
    /// How many parts its key has, if that is a list of them.
    pub key_parts: Option<usize>,
    pub sinks: Vec<SinkPlan>,
    /// When an update added it or reset it, if one did. It is from the job's schema.
    pub since: Option<Millis>,
    /// The event time before which it may lack some of the job's events, since it was added or reset
    /// later. Each partition fills this in from its ledger.
    pub began: Option<Millis>,
}

#[derive(Clone, Deref)]
pub struct SinkPlan {
    #[deref]
    pub spec: SinkSpec,
    /// Names its outbox and its timers in the store, wherever it stands among its state's sinks.
    pub slot: u8,
    pub condition: Option<Arc<Condition>>,
}

/// One of a job's sinks. Their order in the job is their *sink index*.
#[derive(Clone, Copy, Deref)]
pub struct JobSink<'p> {
    pub state: &'p StatePlan,
    pub state_index: usize,
    pub index_in_state: usize,
    #[deref]
    pub sink: &'p SinkPlan,
}

impl StatePlan {
    #[inline]
    pub fn aggregates(&self) -> Option<&Arc<Aggregates>> {
        if let OperatorPlan::Aggregates(all) = &self.operator { Some(all) } else { None }
    }

    /// Its windows, if they tumble or slide.
    #[inline]
    pub fn aligned(&self) -> Option<&Aligned> {
        if let Shape::Aligned(aligned) = &self.windowing.as_ref()?.shape {
            Some(aligned)
        } else {
            None
        }
    }

    /// The fields of its rows, unless it is a table, whose rows may have any.
    pub fn row_names(&self) -> Option<Vec<&str>> {
        let mut names = Vec::from_iter(self.aggregates().filter(|_| !self.is_table())?.names());
        names.extend(names.is_empty().then_some("value"));
        names.push("key");
        names.extend(self.windowing.iter().flat_map(|_| ["window_start", "window_end"]));
        Some(names)
    }

    /// The streams of `state`, and of all that it comes from.
    pub(super) fn streams_behind(states: &[Self], state: usize) -> BTreeSet<usize> {
        let (mut reached, mut left) = (BTreeSet::from([state]), vec![state]);
        while let Some(state) = left.pop() {
            left.extend(states[state].upstream.iter().filter(|it| reached.insert(**it)));
        }
        reached.into_iter().flat_map(|state| states[state].streams.clone()).collect()
    }

    pub fn is_table(&self) -> bool {
        matches!(self.takes, Takes::Records { .. })
    }

    /// Refuses a field that its values lack.
    pub fn check_parts(&self, parts: &Parts) -> Result<(), Invalid> {
        let names = Vec::from_iter(self.aggregates().into_iter().flat_map(|all| all.names()));
        parts.iter().try_for_each(|(part, _)| match part {
            Part::At(Path(path))
                if let Some(Segment::Name(name)) = path.first()
                    && !names.is_empty()
                    && !names.contains(&&**name) =>
            {
                Err(crate::text::unknown(&format!("field of '{}'", self.name), name, &names).into())
            }
            _ => Ok(()),
        })
    }

    /// Refuses a key of so many parts, if none of its own can equal that.
    pub fn check_key_parts(&self, parts: Option<usize>) -> Result<(), Invalid> {
        match self.key_parts {
            Some(own) if parts != Some(own) => {
                Err(format!("the key of '{}' is a list of {own}, so this must be too", self.name)
                    .into())
            }
            None if parts.is_some() => {
                Err(format!("the key of '{}' is not a list", self.name).into())
            }
            _ => Ok(()),
        }
    }

    /// Whether readers can have it by its name.
    pub fn is_public(&self) -> bool {
        !self.is_private && self.shadow_of.is_none()
    }

    /// Whether its values depend on the time that they are read at.
    #[inline]
    pub fn decays(&self) -> bool {
        self.aggregates().is_some_and(|all| all.decay())
    }

    /// Whether any of its settings needs timers.
    pub fn is_timed(&self) -> bool {
        let StateSpec { windowing, ttl, dedup, .. } = &self.spec;
        windowing.is_some() || ttl.is_some() || dedup.is_some() || !self.sinks.is_empty()
    }

    /// How its entries are written, by what its aggregates declare.
    pub fn write_mode(&self) -> WriteMode {
        let has_sessions =
            matches!(self.windowing.as_ref().map(|it| &it.shape), Some(Shape::Session { .. }));
        let has_alerts =
            self.windowing.is_none() && self.sinks.iter().any(|it| it.condition.is_some());
        match &self.operator {
            OperatorPlan::Process(_) => WriteMode::Never,
            _ if self.takes != Takes::Events || self.has_followers => WriteMode::Fetched,
            _ if has_sessions || has_alerts || self.dedup.is_some() => WriteMode::Fetched,
            OperatorPlan::Aggregates(all) if all.recipe().is_some() => WriteMode::Blind,
            _ => WriteMode::Fetched,
        }
    }
}

/// What an event does if its key is not in memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WriteMode {
    /// It waits for the entry to be read, since what it does depends on that. So it is with collections,
    /// sessions, `dedup`, a `when` on a plain value, a Rust job's code, and either end of an edge.
    Fetched,
    /// It is kept as it is, and folded in by whoever reads the key, or by the store's compaction.
    Blind,
    /// There are no entries, as in a process function's own state.
    Never,
}

impl SourcePlan {
    pub fn watermark_rule(&self) -> Option<WatermarkRule> {
        self.time.as_ref().map(|time| time.spec.rule)
    }

    /// Whether any thread of any node may decode it. A Rust job's steps may have effects, and so must see each
    /// record once and in order.
    pub fn decodes_anywhere(&self) -> bool {
        matches!(self.routing, Routing::Sql { .. })
    }

    /// How a message speaks of it.
    pub fn title(&self) -> String {
        match InputSpec::declared_name(&self.name) {
            "" => "the source".to_owned(),
            name => format!("source '{name}'"),
        }
    }

    fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        match &self.source {
            SourceSpec::File(files) => access.check_path(&files.path),
            SourceSpec::Socket(Socket::Connect(address) | Socket::Listen(address)) => {
                access.check_host(address)
            }
            SourceSpec::Objects(objects) => {
                access.check_host(&crate::s3::address_of(&objects.bucket).map_err(|it| it.message)?)
            }
            SourceSpec::Kafka(source) => source.check_access(access),
            SourceSpec::Http | SourceSpec::Generator(_) => Ok(()),
        }
    }
}

impl Plan {
    /// `None` for a stream that goes by the clock.
    pub fn watermark_rule(&self, stream: usize) -> Option<WatermarkRule> {
        let Some(stage) = stream.checked_sub(self.sources.len()) else {
            return self.sources[stream].watermark_rule();
        };
        // A stage is told its watermark, so it has no use for the rule itself.
        self.states[self.stages[stage].state]
            .has_event_time
            .then_some(WatermarkRule { max_delay: 0, idle_after: 0 })
    }

    /// The source that a post is for.
    pub fn source_named(&self, name: Option<&str>) -> Result<&Arc<SourcePlan>, Invalid> {
        let sources = self.declared_sources();
        let posted = Vec::from_iter(sources.iter().filter(|it| it.source.takes_posts()));
        let names = Vec::from_iter(sources.iter().map(|it| it.name.as_str()));
        match (name, &posted[..]) {
            (Some(_), _) if names == [""] => {
                Err("the job's source has no name, so give none".into())
            }
            (Some(name), _) => {
                let found = sources.iter().find(|it| it.name == name);
                found.ok_or_else(|| crate::text::unknown("source", name, &names).into())
            }
            (None, []) => Ok(&self.sources[0]),
            (None, [only]) => Ok(only),
            (None, _) => {
                let names = Vec::from_iter(posted.iter().map(|it| it.name.as_str())).join(", ");
                Err(format!(
                    "say which source the events are for, with ?source= or --source: {names}"
                )
                .into())
            }
        }
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        let edges = |(to, state): (usize, &StatePlan)| {
            Vec::from_iter(state.upstream.iter().enumerate().map(|(number, &from)| Edge {
                from,
                to,
                number,
            }))
        };
        self.states.iter().enumerate().flat_map(edges)
    }

    /// The sources whose records reach `state`, through any stages.
    pub fn sources_of(&self, state: usize) -> BTreeSet<usize> {
        let streams = StatePlan::streams_behind(&self.states, state);
        streams.into_iter().filter(|stream| *stream < self.sources.len()).collect()
    }

    /// `states`, and all that their values depend on: by an edge, or by a lookup of their sources.
    pub fn states_behind(&self, states: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let (mut found, mut left) = (BTreeSet::new(), Vec::from_iter(states));
        while let Some(state) = left.pop() {
            if found.insert(state) {
                let StatePlan { upstream, streams, .. } = &self.states[state];
                let lookups = streams
                    .iter()
                    .filter_map(|it| self.sources.get(*it))
                    .flat_map(|it| &it.lookups);
                left.extend(lookups.filter_map(|lookup| {
                    self.states.iter().position(|it| it.name == lookup.state.text)
                }));
                left.extend(upstream);
            }
        }
        found
    }

    /// The states that `state`'s rows reach, through any stages. Those that keep joins are left out.
    pub fn downstream_of(&self, state: usize) -> BTreeSet<usize> {
        let (mut reached, mut left) = (BTreeSet::new(), vec![state]);
        while let Some(from) = left.pop() {
            left.extend(
                self.edges()
                    .filter(|it| it.from == from)
                    .map(|it| it.to)
                    .filter(|it| reached.insert(*it)),
            );
        }
        reached
    }

    /// Whether a stage's keys can keep what rows gave them that are gone: in its own windows, or from a window
    /// that `retain` has dropped.
    pub fn outlives_rows(&self, state: usize) -> bool {
        let has_final_windows =
            |it: &StatePlan| it.windowing.as_ref().is_some_and(|it| it.lateness.is_some());
        let mut settling = (0..self.states.len()).filter(|it| has_final_windows(&self.states[*it]));
        self.states[state].windowing.is_some()
            || settling.any(|it| self.downstream_of(it).contains(&state))
    }

    /// Whether the records of the source `stream` go on through a stage.
    pub fn reaches_a_stage(&self, stream: usize) -> bool {
        self.states.iter().any(|it| it.has_followers && it.streams.contains(&stream))
    }

    /// Whether any result could depend on the order in which the source `stream` gives its records.
    pub fn heeds_order(&self, stream: usize) -> bool {
        let mut reached = (0..self.states.len())
            .filter(|it| StatePlan::streams_behind(&self.states, *it).contains(&stream));
        self.sources[stream].table.is_some()
            || reached.any(|index| {
                let state = &self.states[index];
                state.aggregates().is_none_or(|it| it.follow_time())
                    || state.dedup.is_some()
                    || state.has_deletions
                    || !state.sinks.is_empty()
            })
    }

    /// Checks the files and hosts that the job names.
    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        self.sources.iter().try_for_each(|source| source.check_access(access))?;
        self.sinks().try_for_each(|sink| sink.destination.check_access(access))
    }

    pub fn sinks(&self) -> impl Iterator<Item = JobSink<'_>> {
        self.states.iter().enumerate().flat_map(|(state_index, state)| {
            (state.sinks.iter().enumerate()).map(move |(index_in_state, sink)| JobSink {
                state,
                state_index,
                index_in_state,
                sink,
            })
        })
    }

    /// The state `index`, or for one of a process function's, all of that function's. Those are only of
    /// use together.
    pub fn group_of(&self, index: usize) -> RangeInclusive<usize> {
        let is_managed = |it: &&StatePlan| matches!(it.operator, OperatorPlan::Managed { .. });
        let last = index + self.states[index..].iter().take_while(is_managed).count();
        last - self.states[..last].iter().rev().take_while(is_managed).count()..=last
    }

    /// Whether a state's key is fields of the record as they are, so that a record which does not spell
    /// a key is not about it.
    pub fn has_plain_key(&self, state: usize) -> bool {
        self.declared_sources().iter().all(|source| {
            let Routing::Sql { extractors, .. } = &source.routing else { return false };
            let is_field =
                |it: &Expr| source.fields.named().any(|(slot, _)| *it == Expr::Slot(slot));
            let mut keys = extractors.iter().filter(|it| it.state == state).map(|it| &it.key);
            keys.all(|key| {
                key.key_parts().map_or(is_field(key), |parts| parts.iter().all(is_field))
            })
        })
    }

    /// Whether anything can happen in the job by time alone.
    pub fn needs_ticks(&self) -> bool {
        let is_process = |state: &StatePlan| matches!(state.operator, OperatorPlan::Process(_));
        self.sources.iter().any(|it| it.time.is_some())
            || self.states.iter().any(|state| state.is_timed() || is_process(state))
    }

    /// Signs, before any event, that the job may not do what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (index, StateSpec { name, windowing, ttl, sink_specs, .. }) in self
            .states
            .iter()
            .map(|it| &it.spec)
            .enumerate()
            .filter(|(_, it)| it.shadow_of.is_none())
        {
            let Some(windowing) = windowing else { continue };
            if windowing.grows_quickly() && ttl.is_none() {
                warnings.push(format!(
                    "state '{name}' keeps sub-hour windows for ever; set 'retain' in its window"
                ));
            }
            if matches!(&windowing.shape, Shape::Aligned(it) if it.has_unstated_offset()) {
                warnings.push(format!("the weeks of state '{name}' start on Thursday, as it has stored them; reset it for Monday, or write offset = \"3d\" in its window"));
            }
            if windowing.lateness.is_none()
                && sink_specs.iter().any(|sink| sink.only_final)
                && !self
                    .sources_of(index)
                    .into_iter()
                    .all(|it| self.sources[it].source.is_bounded())
            {
                warnings.push(format!("state '{name}' sends only final windows, and none will be; set 'allowed_lateness' in its window"));
            }
        }
        warnings
    }
}
