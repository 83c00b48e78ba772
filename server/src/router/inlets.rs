//! What it takes to decode a job's records, on its sequencer's node or on any other.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::batch::{Allowance, Batch, Decoders, JobDecoders, Strays};
use super::lookups::Lookups;
use crate::binary::Corrupt;
use crate::format::Limits;
use crate::job::Plan;
use crate::log::{Frame, Layout, Origin, Payload, Records, Section};

pub struct Inlets {
    pub(super) plan: Arc<Plan>,
    pub(super) limits: Limits,
    /// For all that is made of one record.
    max_expansion_bytes: usize,
    /// Held by the one post that may take much memory to expand a record.
    expansion_turn: Mutex<()>,
    /// These two are by source.
    pub(super) strays: Vec<Strays>,
    decoders: Vec<Option<JobDecoders>>,
    lookups: Option<Arc<dyn Lookups>>,
}

impl Inlets {
    pub fn new(plan: Arc<Plan>, limits: Limits, max_expansion_bytes: usize) -> Self {
        let (strays, decoders) = plan.sources.iter().map(|_| (Strays::default(), None)).unzip();
        Self {
            plan,
            limits,
            max_expansion_bytes,
            expansion_turn: Mutex::default(),
            strays,
            decoders,
            lookups: None,
        }
    }

    /// Lets a backlog be decoded on several threads, and steps look states up.
    pub fn with_services(mut self, decoders: Option<&Decoders>, lookups: Arc<dyn Lookups>) -> Self {
        self.lookups = Some(lookups);
        for (stream, own) in self.decoders.iter_mut().enumerate() {
            *own = decoders.and_then(|it| {
                it.for_source(&self.plan, stream, self.limits, self.lookups.clone())
            });
        }
        self
    }

    /// `patience` is for its [lookups](Batch::with_lookups).
    pub(super) fn batch<'r>(
        &'r self,
        stream: usize,
        is_posted: bool,
        patience: impl Fn(Duration) -> bool + 'r,
    ) -> Batch<'r> {
        let allowance =
            Allowance::new(self.max_expansion_bytes, is_posted.then_some(&self.expansion_turn));
        let batch =
            Batch::new(&self.plan, stream, self.limits, allowance, self.strays[stream].clone());
        batch
            .with_decoders(self.decoders[stream].clone())
            .with_lookups(self.lookups.clone(), patience)
    }

    /// Takes the records out of a frame that another node has made for the source `stream`.
    pub(super) fn accept(&self, stream: usize, mut frame: Bytes) -> Result<Records, Corrupt> {
        let Payload::Records(records) = Frame::decode(&mut frame, Layout::Current)?.payload else {
            return Err(Corrupt);
        };
        let fits = |it: &Section| {
            it.partition < self.plan.partitions && usize::from(it.state) < self.plan.states.len()
        };
        if records.stream != stream
            || matches!(records.origin, Origin::Forwarded(_))
            || !records.sections.iter().all(fits)
        {
            return Err(Corrupt);
        }
        records.high.into_iter().for_each(|high| self.strays[stream].note_time(high));
        Ok(*records)
    }
}

/// The other half of [`Inlets::accept`].
pub(super) fn encode(records: Records) -> Bytes {
    let mut bytes = Vec::with_capacity(records.body.len() + 1024);
    Frame { payload: records.into(), ..Frame::default() }.encode(&mut bytes);
    bytes.into()
}
