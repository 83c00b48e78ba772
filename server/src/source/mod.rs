//! Sources that the router pulls from. A source reads; it does not know where records go.

mod file;
mod generator;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::format::{Limits, Parser, Unreadable};
use crate::job::{Plan, SourcePlan};
use crate::log::{Mark, SplitId};

/// The source cannot go on, so its job fails.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(pub String);

/// Takes records from a source.
pub trait Intake {
    /// Takes what `parser` has, and says why it stopped.
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable>;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Drained {
    /// The parser has no whole record left.
    Parser,
    /// The intake has a frame's worth. The parser may have more.
    Full,
}

/// What one [`Source::read`] came to.
pub enum Read {
    /// The intake was given the next records of this split, and nothing of any other.
    Records {
        split: SplitId,
        name: String,
        cursor: Bytes,
    },
    /// Nothing for now; ask again after this long.
    Idle(Duration),
    Finished,
}

pub trait Source: Send {
    /// It must return soon, since the job is not stopped in the middle of it.
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError>;
}

/// The job's source, going on from `marks`. `None` if its input is only pushed.
pub fn open(
    plan: &Plan,
    limits: Limits,
    marks: &BTreeMap<SplitId, Mark>,
) -> Result<Option<Box<dyn Source>>, SourceError> {
    Ok(match &plan.source {
        SourcePlan::Http => None,
        SourcePlan::File { path } => {
            Some(Box::new(file::FileSource::open(plan, path, limits, marks)?))
        }
        SourcePlan::Generator(settings) => {
            Some(Box::new(generator::GeneratorSource::new(plan, settings, limits, marks)))
        }
    })
}
