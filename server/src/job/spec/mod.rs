//! A job as it was asked for, whether in a job file or in Rust. Its settings are typed and checked, and
//! its expressions are still text.

mod dataflow;
pub mod input;
pub mod kafka;
mod properties;
pub mod schema_files;
mod sink;
mod source;

use std::sync::Arc;

pub use dataflow::{JoinSpec, LookupSpec, MAX_JOINS, MAX_SOURCES, Missing, TableSpec};
pub use kafka::{KafkaSource, Topic, address};
pub use properties::{Properties, Role};
use qstate_proto::JobId;
pub use sink::{Destination, SinkSpec, check_redis_url};
pub use source::{Files, Generator, Objects, Socket, SourceSpec, check_options, shares_marks};

use super::user::{Layout, ProcessFactory, Program, Show, UserFold};
use crate::aggregate::Aggregates;
use crate::expr::TimeReader;
use crate::format;
use crate::text::{Invalid, Quoted};
use crate::time::{Dedup, HOUR, MINUTE, Millis, WatermarkRule, Windowing};

pub const DEFAULT_PARTITIONS: u32 = 8;
pub const MAX_PARTITIONS: u32 = 256;
pub const MAX_STATES: usize = 256;
/// For one state.
pub const MAX_SINKS: usize = 8;
const MAX_NAME_BYTES: usize = 128;

pub struct JobSpec {
    pub name: String,
    pub partitions: u32,
    /// At least one.
    pub sources: Vec<InputSpec>,
    pub states: Vec<StateSpec>,
}

/// A source, with all that turns its records into events.
#[derive(Default)]
pub struct InputSpec {
    /// It is empty in the short form, for a job with one source.
    pub name: String,
    pub source: SourceSpec,
    pub input: format::Options,
    pub steps: Vec<StepSpec>,
    /// What a Rust job has in place of steps, keys and inputs.
    pub program: Option<Arc<dyn Program>>,
    /// `None` times events by their arrival.
    pub time: Option<TimeSpec>,
    pub table: Option<TableSpec>,
    /// How long its records are kept, so that they can be read again.
    pub keep: Option<Millis>,
    /// In a backfill: the source whose past it reads.
    pub history_of: Option<usize>,
}

impl InputSpec {
    const HISTORY: &str = " (history)";

    /// The history source for this one, which is the stream `of`.
    pub fn into_history(mut self, of: usize) -> Self {
        self.time.iter_mut().for_each(|time| time.advances_when_idle = false);
        Self { name: self.name + Self::HISTORY, keep: None, history_of: Some(of), ..self }
    }

    /// A source's own name, or for a history source that of the source.
    pub fn declared_name(name: &str) -> &str {
        name.strip_suffix(Self::HISTORY).unwrap_or(name)
    }

    /// Whether a lookup waits for it to read what it has at the start.
    pub fn loads(&self) -> bool {
        self.source != SourceSpec::Http
            && self.history_of.is_none()
            && (self.table.is_some() || self.source.is_bounded())
    }
}

/// An expression or a pattern, with its line if it is from a job file.
#[derive(Debug, Clone)]
pub struct Written {
    pub text: String,
    pub line: Option<usize>,
}

impl From<&str> for Written {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), line: None }
    }
}

pub enum StepSpec {
    Filter(Written),
    /// Each field with its new value, in order.
    Set(Vec<(String, Written)>),
    Split {
        field: Written,
        pattern: Written,
        into: String,
    },
    Lookup(LookupSpec),
}

/// How a job's events get their time.
#[derive(Debug, Clone)]
pub struct TimeSpec {
    pub field: Written,
    pub reader: TimeReader,
    pub rule: WatermarkRule,
    pub max_future: Millis,
    /// The watermark follows the clock while every split is idle.
    pub advances_when_idle: bool,
}

impl TimeSpec {
    pub fn new(field: Written) -> Self {
        let rule = WatermarkRule { max_delay: 0, idle_after: MINUTE };
        Self {
            field,
            reader: TimeReader::default(),
            rule,
            max_future: HOUR,
            advances_when_idle: false,
        }
    }
}

#[derive(Clone)]
pub struct StateSpec {
    pub name: String,
    /// Where a job file has it.
    pub line: Option<usize>,
    /// Some sources, or one table or state. It is empty for the job's only source.
    pub from: Vec<Written>,
    /// That was written as a list, so the field `_source` says which.
    pub is_from_a_list: bool,
    pub joins: Vec<JoinSpec>,
    pub value: ValueSpec,
    pub ignore_case: bool,
    pub windowing: Option<Windowing>,
    pub ttl: Option<Millis>,
    /// With it, each input starts with the event's id.
    pub dedup: Option<Dedup>,
    pub sink_specs: Vec<SinkSpec>,
    /// It cannot be queried.
    pub is_private: bool,
    /// When it is added or changed, it is worked out from its sources' history.
    pub backfills: bool,
    /// Meanwhile it is the shadow of the state with this name.
    pub shadow_of: Option<String>,
}

impl StateSpec {
    /// A state of a Rust job.
    pub fn new(name: String, operator: OperatorPlan) -> Self {
        Self::of(name, ValueSpec::Rust(operator))
    }

    pub fn of(name: String, value: ValueSpec) -> Self {
        let (line, from, joins, windowing, ttl, dedup, sink_specs) = Default::default();
        Self {
            name,
            line,
            from,
            is_from_a_list: false,
            joins,
            value,
            ignore_case: false,
            windowing,
            ttl,
            dedup,
            sink_specs,
            is_private: false,
            backfills: false,
            shadow_of: None,
        }
    }
}

#[derive(Clone)]
pub enum ValueSpec {
    Sql(SqlValue),
    Rust(OperatorPlan),
}

/// The expressions of a state in a job file.
#[derive(Clone)]
pub struct SqlValue {
    /// A key of several parts is a list, such as `[card, merchant.id]`.
    pub key: Written,
    pub delete_when: Option<Written>,
    /// The state's `where`.
    pub filter: Option<Written>,
    /// Each expression over aggregates, with its name if the value is a table.
    pub fields: Vec<(Option<String>, Written)>,
    pub dedup_by: Option<Written>,
}

/// How a state's value changes with an event.
#[derive(Clone)]
pub enum OperatorPlan {
    Aggregates(Arc<Aggregates>),
    Fold(Arc<dyn UserFold>),
    /// It has no entries: only timers, and the states before it that it manages.
    Process(Arc<dyn ProcessFactory>),
    /// It takes no events: a process function changes it.
    Managed {
        layout: Layout,
        show: Show,
    },
    /// It keeps one side of a join beside the other, for the state that has the join. No user reads it.
    Join,
    /// It has a source's [kept input](crate::log::Chunk). No user reads it.
    Kept,
}

/// Checks the name of a job or a state.
pub fn check_name(name: &str) -> Result<(), Invalid> {
    let is_inner = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let rule =
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_inner) {
            "start with a letter, and hold only letters, digits, '_' and '-'".to_owned()
        } else if name.len() > MAX_NAME_BYTES {
            format!("be at most {MAX_NAME_BYTES} characters long")
        } else if name.parse::<JobId>().is_ok() {
            "not be 32 hex digits, which is how a job id looks".to_owned()
        } else {
            return Ok(());
        };
    Err(format!("the name {} must {rule}", Quoted(name)).into())
}

/// Checks the name of a state that follows the `earlier` ones.
pub fn check_state_name<'a>(
    name: &str,
    mut earlier: impl ExactSizeIterator<Item = &'a str>,
) -> Result<(), Invalid> {
    if earlier.len() == MAX_STATES {
        return Err(format!("a job can have at most {MAX_STATES} states").into());
    }
    if earlier.any(|taken| taken == name) {
        return Err(format!("two states are named {}", Quoted(name)).into());
    }
    check_name(name)
}
