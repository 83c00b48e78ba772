//! A checked job.

use std::sync::Arc;

use qstate_proto::JobId;
use serde::{Deserialize, Serialize};

use super::steps::Step;
use super::{JobFile, SourcePlan};
use crate::aggregate::Aggregates;
use crate::expr::{Datum, Expr, Fault, Fields};
use crate::format::{self, Format};
use crate::text::Quoted;

pub const DEFAULT_PARTITIONS: u32 = 8;
pub const MAX_PARTITIONS: u32 = 256;
pub const MAX_STATES: usize = 256;
const MAX_NAME_BYTES: usize = 128;

pub struct Plan {
    pub name: String,
    pub partitions: u32,
    pub definition: Definition,
    pub source: SourcePlan,
    pub input: format::Options,
    pub fields: Fields,
    pub routing: Routing,
    /// A state is known by its index here, in frames and in the store.
    pub states: Vec<StatePlan>,
}

/// What the catalog keeps of a job, to resume it and to tell whether it has changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    File(JobFile),
    /// The logic is in a user's binary, so only its outline can be kept.
    Rust {
        partitions: u32,
        states: Vec<String>,
    },
}

/// How a record becomes events for the states.
pub enum Routing {
    /// By expressions, with a selection for each state.
    Sql {
        steps: Vec<Step>,
        selections: Vec<Selection>,
    },
    Rust(Arc<dyn Program>),
}

/// What one state takes from an event.
pub struct Selection {
    pub key: Expr,
    pub delete_when: Option<Expr>,
    /// The state's `where`.
    pub filter: Option<Expr>,
    pub aggregates: Arc<Aggregates>,
}

#[derive(Clone)]
pub struct StatePlan {
    pub name: String,
    pub ignore_case: bool,
    pub folding: Folding,
}

/// How a state's value changes with an event.
#[derive(Clone)]
pub enum Folding {
    Aggregates(Arc<Aggregates>),
    Rust(Arc<dyn UserFold>),
}

/// Takes a state's index, a key, and the input for that state.
pub type Emit<'e> = dyn FnMut(usize, &str, &[u8]) + 'e;

/// The stateless part of a Rust job. It does not panic: a panic in user code is a fault.
pub trait Program: Send + Sync {
    fn route(&self, slots: &[Datum], format: Format, emit: &mut Emit) -> Result<(), Fault>;
}

/// A state of a Rust job, over serialized values. It does not panic either.
///
/// Decoding a value is what gives user code its own copy, so readers never wait for that code and
/// a failure leaves the old value.
pub trait UserFold: Send + Sync {
    fn fold(&self, old: Option<&[u8]>, event: &[u8]) -> Result<Vec<u8>, Fault>;
    fn write_json(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), Fault>;
}

impl Plan {
    pub fn state_index(&self, name: &str) -> Option<usize> {
        self.states.iter().position(|state| state.name == name)
    }
}

/// Checks the name of a job or a state.
pub fn check_name(name: &str) -> Result<(), String> {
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
    Err(format!("the name {} must {rule}", Quoted(name)))
}

/// Checks the name of a state that follows the `earlier` ones.
pub fn check_state_name<'a>(
    name: &str,
    mut earlier: impl ExactSizeIterator<Item = &'a str>,
) -> Result<(), String> {
    if earlier.len() == MAX_STATES {
        return Err(format!("a job can have at most {MAX_STATES} states"));
    }
    if earlier.any(|taken| taken == name) {
        return Err(format!("two states are named {}", Quoted(name)));
    }
    check_name(name)
}
