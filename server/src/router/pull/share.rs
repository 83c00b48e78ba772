//! A share of a source's splits that another node reads for the sequencer.
//!
//! That node only makes frames, and the sequencer appends them. So a share needs no lease: if it is lost, the
//! marks say where its splits go on.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::reading::{self, Outlet, SourceStatus};
use super::stop::Stop;
use crate::access::Access;
use crate::log::{Mark, Payload, SplitId};
use crate::meter::Stages;
use crate::router::inlets::encode;
use crate::router::{Blocked, Inlets};
use crate::source::{self, Setup, Source, SourceError, Split};
use crate::time::{self, Millis};

/// Tells one division of a source among nodes from any other.
pub type Division = u64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Share {
    pub(super) splits: Vec<Split>,
    pub(super) marks: BTreeMap<SplitId, Mark>,
    pub(super) has_timely_events: bool,
}

/// What the reader of a share has done.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    Status(SourceStatus),
    Read { frame: Option<Bytes>, has_loaded: bool },
    Finished,
    Failed(String),
}

/// The other nodes that can read a job's splits. The calls block.
pub trait Readers: Sync {
    fn nodes(&self) -> Vec<String>;

    /// The next steps of the share that `node` has, which with `share` it is given first. It waits for an answer
    /// only until `stop`.
    fn steps(
        &self,
        node: &str,
        of: (usize, Division),
        share: Option<Share>,
        stop: &Stop,
    ) -> Result<Vec<Step>, String>;

    /// Lets the node drop its share.
    fn end(&self, node: &str, of: (usize, Division));
}

/// Gives each step to a function, which waits for room and says whether to go on.
struct Sending<F>(F);

impl<F: FnMut(Step) -> bool> Outlet for Sending<F> {
    fn admit(&mut self) -> Result<(), Blocked> {
        Ok(())
    }

    fn tell(&mut self, _: &dyn Source, status: SourceStatus) -> bool {
        self.0(Step::Status(status))
    }

    fn put(&mut self, payload: Option<Payload>, has_loaded: bool) -> bool {
        match payload {
            Some(Payload::Records(records)) => {
                self.0(Step::Read { frame: Some(encode(*records)), has_loaded })
            }
            None => !has_loaded || self.0(Step::Read { frame: None, has_loaded }),
            // Only the whole source can end, or forget a split.
            Some(_) => {
                self.0(Step::Finished);
                false
            }
        }
    }
}

impl Inlets {
    /// Reads a share of the source `stream` until that is finished, or `send` or `stop` ends it.
    pub fn read_share(
        &self,
        stream: usize,
        share: Share,
        (created_at, access): (Millis, Option<Access>),
        stop: &Stop,
        mut send: impl FnMut(Step) -> bool,
    ) {
        let read = || {
            let plan = self
                .plan
                .sources
                .get(stream)
                .ok_or("the job has no such source".to_owned())?
                .clone();
            access.iter().try_for_each(|it| self.plan.check_access(it))?;
            share.has_timely_events.then(|| self.strays[stream].note_time(time::now()));
            let setup = Setup { plan, limits: self.limits, marks: share.marks, created_at, access };
            let mut source = source::open(setup)?.ok_or("the source is not read".to_owned())?;
            source.keep_to(&share.splits)?;
            let unseen = Stages::new(Duration::from_secs(1), &[], 0);
            reading::read(&mut *source, (self, stream), &unseen, stop, &mut Sending(&mut send))
        };
        if let Err(SourceError(problem)) = { read }() {
            send(Step::Failed(problem));
        }
    }
}
