//! A compiled job, which is all that the engine sees.

use std::ops::RangeInclusive;
use std::sync::Arc;

use derive_more::{Deref, DerefMut};

use super::condition::Condition;
use super::definition::Definition;
use super::spec::{OperatorPlan, SinkSpec, Socket, SourceSpec, StateSpec, TimeSpec};
use super::steps::Step;
use super::user::Program;
use crate::access::Access;
use crate::aggregate::Aggregates;
use crate::expr::{Expr, Fields};
use crate::format;
use crate::text::Invalid;
use crate::time::{Aligned, Millis, Shape, WatermarkRule};

#[derive(Clone)]
pub struct Plan {
    pub name: String,
    pub partitions: u32,
    pub definition: Definition,
    pub source: SourceSpec,
    pub input: format::Options,
    /// What its regular expressions take in memory.
    pub pattern_bytes: usize,
    pub fields: Fields,
    /// `None` times events by their arrival.
    pub time: Option<TimePlan>,
    pub routing: Routing,
    /// Frames know a state by its index here, and the store by its id in the job's schema.
    pub states: Vec<StatePlan>,
}

/// How a record becomes events for the states.
#[derive(Clone)]
pub enum Routing {
    /// By expressions, with an extractor for each state.
    Sql {
        steps: Vec<Step>,
        extractors: Vec<Extractor>,
    },
    Rust(Arc<dyn Program>),
}

/// What one state takes from an event.
#[derive(Clone)]
pub struct Extractor {
    pub key: Expr,
    pub delete_when: Option<Expr>,
    /// The state's `where`.
    pub filter: Option<Expr>,
    pub dedup_by: Option<Expr>,
    pub aggregates: Arc<Aggregates>,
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
    /// sessions, `dedup`, a `when` on a plain value, and a Rust job's code.
    Fetched,
    /// It is kept as it is, and folded in by whoever reads the key, or by the store's compaction.
    Blind,
    /// There are no entries, as in a process function's own state.
    Never,
}

impl Plan {
    pub fn watermark_rule(&self) -> Option<WatermarkRule> {
        self.time.as_ref().map(|time| time.spec.rule)
    }

    /// Checks the files and hosts that the job names.
    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        match &self.source {
            SourceSpec::File(files) => access.check_path(&files.path)?,
            SourceSpec::Socket(Socket::Connect(address) | Socket::Listen(address)) => {
                access.check_host(address)?
            }
            SourceSpec::Objects(objects) => access
                .check_host(&crate::s3::address_of(&objects.bucket).map_err(|it| it.message)?)?,
            SourceSpec::Kafka(source) => source.check_access(access)?,
            SourceSpec::Http | SourceSpec::Generator(_) => {}
        }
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
        let Routing::Sql { extractors, .. } = &self.routing else { return false };
        let is_field = |it: &Expr| self.fields.named().any(|(slot, _)| *it == Expr::Slot(slot));
        let key = &extractors[state].key;
        key.key_parts().map_or(is_field(key), |parts| parts.iter().all(is_field))
    }

    /// Whether anything can happen in the job by time alone.
    pub fn needs_ticks(&self) -> bool {
        let is_process = |state: &StatePlan| matches!(state.operator, OperatorPlan::Process(_));
        self.time.is_some() || self.states.iter().any(|state| state.is_timed() || is_process(state))
    }

    /// Signs, before any event, that the job may not do what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for StateSpec { name, windowing, ttl, sink_specs, .. } in
            self.states.iter().map(|it| &it.spec)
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
                && !self.source.is_bounded()
            {
                warnings.push(format!("state '{name}' sends only final windows, and none will be; set 'allowed_lateness' in its window"));
            }
        }
        warnings
    }
}
