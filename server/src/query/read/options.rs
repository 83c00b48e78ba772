//! How a read is asked for. Every kind of read takes the same options, whatever its protocol.

use qstate_proto::wire::{Part, Read, ReadTarget, Request, WindowQuery};
use qstate_proto::{ApiError, Position};

use crate::error::bad_request;
pub use crate::job::MAX_WINDOWS;
use crate::runtime::Replicas;
use crate::time::MAX_DURATION;

const MAX_SPANS: usize = 32;

#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    pub after: After,
    /// For a windowed state. Without it, that gives its newest windows.
    pub windows: Option<WindowQuery>,
    /// Without it, whole values.
    pub part: Option<Part>,
    /// A standby may answer.
    pub accepts_stale: bool,
    /// Only these are read, and they must be on this node. Without it, other nodes are asked as needed.
    pub partitions: Option<Vec<u32>>,
}

impl ReadOptions {
    /// As a client or another node has sent them.
    pub fn from_wire(read: Read, part: Option<Part>) -> Self {
        let Read { job: _, state: _, after, windows, accepts_stale, partitions } = read;
        Self { after: After::ByPartition(after), windows, part, accepts_stale, partitions }
    }

    /// The same read, to send to another node.
    pub fn to_wire(&self, replicas: &Replicas, state: &str, read_target: ReadTarget) -> Request {
        let Self { after, windows, part, accepts_stale, partitions } = self.clone();
        let after = (0..replicas.plan.partitions as usize).map(|it| after.of(it)).collect();
        let (job, state) = (replicas.job, state.to_owned());
        let read = Read { job, state, after, windows, accepts_stale, partitions };
        Request::reading(Box::new(read), read_target, part.as_ref())
    }

    pub fn only(&self, partitions: Vec<u32>) -> Self {
        Self { partitions: Some(partitions), ..self.clone() }
    }
}

/// What an answer must be no older than.
#[derive(Debug, Clone, Default)]
pub enum After {
    #[default]
    Nothing,
    Position(Position),
    ByPartition(Vec<Option<Position>>),
}

impl From<Option<Position>> for After {
    fn from(position: Option<Position>) -> Self {
        position.map_or(Self::Nothing, Self::Position)
    }
}

impl After {
    pub fn of(&self, partition: usize) -> Option<Position> {
        match self {
            Self::Nothing => None,
            Self::Position(position) => Some(*position),
            Self::ByPartition(positions) => *positions.get(partition)?,
        }
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let count = if let Self::ByPartition(positions) = self { positions.len() } else { 1 };
        (0..count).filter_map(|partition| self.of(partition))
    }
}

pub fn check_limits(query: &WindowQuery) -> Result<(), ApiError> {
    let problem = match query {
        WindowQuery::List { limit: Some(limit), .. } if !(1..=MAX_WINDOWS).contains(limit) => {
            format!("'windows' must be from 1 to {MAX_WINDOWS}")
        }
        WindowQuery::List { from: Some(from), to: Some(to), .. }
        | WindowQuery::Merge { from: Some(from), to: Some(to) }
        | WindowQuery::Steps { from, to, .. }
            if from > to =>
        {
            "'from' must not be after 'to'".to_owned()
        }
        WindowQuery::Trailing { spans, .. } if !(1..=MAX_SPANS).contains(&spans.len()) => {
            format!("a read takes from 1 to {MAX_SPANS} spans")
        }
        WindowQuery::Trailing { spans, .. }
            if !spans.iter().all(|span| (1..=MAX_DURATION).contains(span)) =>
        {
            "a span must be more than zero, and at most 100 years".to_owned()
        }
        _ => return Ok(()),
    };
    Err(bad_request(problem))
}
